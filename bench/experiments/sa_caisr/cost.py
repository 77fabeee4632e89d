"""Table 3: each method's costs, and SA-CAISR's changes from the baselines' costs."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ....datasets.declarations import PAPER_DATASETS
from ....datasets.staged import DatasetInfo
from ...analysis import costs
from ...analysis.costs import Pair, get_setup, select_cost_seeds
from ...analysis.measures import (
    ACCURACY_AT_20,
    BEST_EPOCH,
    GPU_MEMORY,
    RAM,
    RECALL,
    STATE,
    STEPS,
    TIME,
    Measure,
)
from ...analysis.published import STEP_COSTS_PATH, get_published_row
from ...analysis.results import ComparisonGroup, MethodResults
from ...rendering.table import Cell, Note, Number, Table, TextCell
from ..blocks import NOT_RUN, Caption, Rows, create_change_cell, create_mean_cell, format_title
from ..notes import Notes
from .accuracy import add_published
from .design import BASELINES, PROPOSED

_SAME_STEP_AS_FINETUNE = ("scratch", "retrain", "finetune-b999", "blend")
_MODELLED = replace(STEPS, key="modelled", title="Modelled (min)", style=TIME.style)
_CHANGE_TITLES = {TIME: "ΔTime", _MODELLED: "ΔModelled", RAM: "ΔRAM"}
_CHANGE_NOTE = Note(
    "delta",
    "A positive Δ means that SA-CAISR has more. Time and RAM compare only on the same hardware and "
    "PyTorch at the same precision, and time only if no other work competed for the hardware.",
)


def build_table3(group: ComparisonGroup) -> list[Table]:
    """The cost of every method and, if `group` cites the papers, SA-CAISR's changes.

    A row's time and memory are those of its seeds of one setup.
    """
    cost_seeds = dict(zip(group.finished, select_cost_seeds(group.finished), strict=True))
    setups = {each: get_setup(seeds) for each, seeds in cost_seeds.items()}
    machines = dict.fromkeys(machine for setup in setups.values() for machine in setup.machines)
    codes = {machine: f"M{number}" for number, machine in enumerate(machines, 1)}
    is_mixed = len(codes) > 1
    has_gpu = any(GPU_MEMORY.compute_mean(seeds) > 0 for seeds in cost_seeds.values())
    times = [TIME, *[_MODELLED] * is_mixed]
    measures = [*times, RAM, *[GPU_MEMORY] * has_gpu, STATE, STEPS, BEST_EPOCH, RECALL]

    def create_cell(results: MethodResults, measure: Measure) -> Cell:
        if not results.records:
            return NOT_RUN
        cell = _create_cost_cell(cost_seeds[results] if measure.resource else results, measure)
        is_published = group.cites_papers and measure.resource
        return add_published(cell, results, "table3", measure) if is_published else cell

    rows: Rows = []
    for each in group.main:
        used = [m for m in codes if each.records and m in setups[each].machines]
        machine = TextCell(" + ".join(codes[m] for m in used), " + ".join(used))
        rows.append([each.label, *[machine] * is_mixed, *(create_cell(each, m) for m in measures)])

    legend = [f"{code} is {machine}" for machine, code in codes.items()]
    contended = [each.label for each, setup in setups.items() if setup.is_contended]
    subsets = [f"{s.label} ({len(s.records)})" for s in cost_seeds.values() if s.excluded_seeds]
    conditions = _load_step_minutes(group.dataset)[1]
    has_published = any(getattr(cell, "published", None) for row in rows for cell in row)
    notes: Notes = {
        "columns": "Time is summed over the updates, with validation and end-of-stage work but no "
        "testing. State is the most that the method must keep between two stages.",
        "machine": ("Measured on", [] if is_mixed else codes),
        "machines": ("Measured costs are NOT comparable between machines", legend * is_mixed),
        "modelled": f"Modelled time is steps × benchmarked step costs ({conditions})." * is_mixed,
        "contended": ("Times too high, as other work shared the core or GPU", contended),
        "cost-seeds": ("Time and memory are from the seeds of one setup, for", subsets),
        "authors": "Published costs are on the authors' hardware." * has_published,
    }
    header = ["Method", *["Machine"] * is_mixed, *(measure.title for measure in measures)]
    name, subject = ("table3", "Table 3: cost") if group.cites_papers else ("cost", "Cost")
    caption = Caption(name, subject, group, group.main, notes)
    tables = caption.create_table(header, rows, text_columns=1 + is_mixed)
    if proposed := group.cites_papers and group.by_method.get(PROPOSED):
        pairs = {each.header.method: [(proposed, each)] for each in group.find_methods(BASELINES)}
        title = format_title(group, "Table 3: SA-CAISR's changes")
        name, measures = f"table3-changes-{group.slug}", [*times, RAM, RECALL]
        tables += _build_change_table(name, title, pairs, measures)
    return tables


def build_overall_table3(groups: Sequence[ComparisonGroup]) -> list[Table]:
    """The paper's Δ columns, which are ratios of sums over its four datasets."""
    pairs = {method: find_reproduction_pairs(groups, method) for method in BASELINES}
    title = "Table 3: SA-CAISR's changes over the paper's four datasets"
    return _build_change_table("table3-all", title, pairs, [TIME, RAM, *ACCURACY_AT_20])


def find_reproduction_pairs(groups: Sequence[ComparisonGroup], baseline: str) -> list[Pair]:
    """SA-CAISR and `baseline` on each of the paper's datasets, or nothing if any is missing."""
    candidates = ((g.dataset.name, g.find_methods([PROPOSED, baseline])) for g in groups)
    pairs = {name: pair for name, pair in candidates if sum(r.is_reproduction for r in pair) == 2}
    return [pairs[name] for name in PAPER_DATASETS] if pairs.keys() >= {*PAPER_DATASETS} else []


def _create_cost_cell(seeds: MethodResults, measure: Measure) -> Number:
    scale = 1.0
    if measure is _MODELLED:
        scale = _load_step_minutes(seeds.header.dataset)[0].get(seeds.header.method, math.nan)
    if measure.resource and len({stage.environment.gpu for stage in seeds.stage_records}) > 1:
        scale = math.nan  # A sum or a peak over different devices describes none of them.
    if measure is BEST_EPOCH and not seeds.is_neural:
        scale = math.nan
    return create_mean_cell(scale * measure.compute_by_seed(seeds), measure.style)


def _build_change_table(
    name: str, title: str, pairs: Mapping[str, Sequence[Pair]], measures: Sequence[Measure]
) -> list[Table]:
    """For each baseline, the ratio of sums over its `pairs`, which have SA-CAISR first."""

    def create_cell(method: str, measure: Measure) -> Cell:
        selected, is_comparable = costs.select_pair_seeds(pairs[method], measure)
        sides = zip(*selected, strict=True)
        cell = create_change_cell(
            *(sum(_create_cost_cell(each, measure).value for each in side) for side in sides)
        )
        if len(selected) > 1:  # The paper gives a Δ only over all its datasets.
            (percent,) = get_published_row("table3", "all", method, [measure])
            cell = replace(cell, published=percent / 100)
        return cell if is_comparable else "not comparable"

    rows: Rows = [
        [f"SA-CAISR against {each[0][1].label}", *(create_cell(method, m) for m in measures)]
        for method, each in pairs.items()
        if each
    ]
    header = ["Comparison", *(_CHANGE_TITLES.get(m, f"Δ{m.title}") for m in measures)]
    return [Table(title, header, rows, [_CHANGE_NOTE], name=name)] if rows else []


def _load_step_minutes(dataset: DatasetInfo) -> tuple[dict[str, float], str]:
    """Each benchmarked method's minutes per step, and the benchmark's conditions."""
    benchmark, family = json.loads(STEP_COSTS_PATH.read_text()), dataset.family
    shape = family if family in benchmark["seconds"] else "diginetica"
    minutes = {method: seconds / 60 for method, seconds in benchmark["seconds"][shape].items()}
    minutes |= dict.fromkeys(_SAME_STEP_AS_FINETUNE, minutes["finetune"])
    return minutes, f"default settings on {shape}, {benchmark['machine']}"
