"""Rewrites the manual's result tables from the reference records. `nox -s figures` runs it.

A page marks a table with the lines `<!-- table: NAME -->` and `<!-- end table -->`.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from isrbench.baselines.registry import ADDITIONAL_BASELINES, OPTIONAL_BASELINES, PAPER_METHODS
from isrbench.bench.analysis.comparison import summarize_seeds
from isrbench.bench.analysis.costs import get_setup, select_cost_seeds
from isrbench.bench.analysis.measures import (
    ACCURACY,
    MRR,
    RAM,
    RECALL,
    TIME,
    Measure,
    compute_backward_transfer,
    compute_retention,
)
from isrbench.bench.analysis.published import get_published_row
from isrbench.bench.analysis.results import ComparisonGroup, MethodResults
from isrbench.bench.evaluation.metrics import FloatArray
from isrbench.bench.experiments.registry import build_groups
from isrbench.bench.rendering.table import Number
from isrbench.bench.storage.store import Store

ROOT = Path(__file__).parents[1]
PAGES = (ROOT / "README.md", ROOT / "docs/results.md")
_TABLE_PATTERN = re.compile(r"(<!-- table: ([\w-]+) -->\n).*?(<!-- end table -->)", re.DOTALL)

type Groups = Mapping[str, ComparisonGroup]  # by dataset name


def load_reference_groups() -> Groups:
    """Return the comparison groups of `results/reference`."""
    records = Store(ROOT / "results/reference").require_records()
    return {group.dataset.name: group for group in build_groups(records)}


def update_page(text: str, groups: Groups) -> str:
    """Return `text` with each marked table rebuilt from `groups`."""
    return _TABLE_PATTERN.sub(lambda m: f"{m[1]}\n{_BUILDERS[m[2]](groups)}\n\n{m[3]}", text)


def _build_headline(groups: Groups) -> str:
    group = groups["diginetica"]
    results = _find_default_results(group)
    costs = select_cost_seeds(results)
    setups = list(map(get_setup, costs))
    usual_setup = max(setups, key=setups.count)
    rows = []
    for each, seeds, setup in zip(results, costs, setups, strict=True):
        minutes = TIME.compute_mean(seeds)
        time = "under 1" if minutes < 1 else f"{minutes:,.0f}"
        time += "‡" * (not setup.is_compatible(usual_setup))
        ram = f"{RAM.compute_mean(seeds):,.0f}"
        ram += "‡" * (not setup.is_compatible(usual_setup, for_time=False))
        rows.append([*_format_accuracy(each), time, ram])
    caption = (
        f"**DIGINETICA, mean of {len(group.stages)} weekly updates.** Italics mark our additional "
        "baselines, and ± is the standard deviation over seeds.\n"
        f"Costs are from {'; '.join(usual_setup.machines)}."
    )
    if any("‡" in row[-2] for row in rows):
        caption += " Those with ‡ [do not compare](docs/reports.md#costs) with the rest."
    header = [*_ACCURACY_HEADER, TIME.title, RAM.title]
    return f"{_format_table(header, rows)}\n\n{caption}"


def _build_yoochoose_table(groups: Groups) -> str:
    rows = map(_format_accuracy, _find_default_results(groups["yoochoose"]))
    (published,) = get_published_row("table2", "yoochoose", "sa-caisr", [RECALL])
    caption = f"The paper's best Recall@20 is SA-CAISR's {published:.4f}."
    return f"{_format_table(_ACCURACY_HEADER, rows)}\n\n{caption}"


def _build_optional_table(groups: Groups) -> str:
    def create_slice_measure(name: str) -> Measure:
        return replace(RECALL, read=lambda stage: stage.slices["repeat"][name].metrics[RECALL.key])

    measures = [RECALL, MRR, *map(create_slice_measure, ("repeat", "new"))]
    rows = [
        [each.label, *(_format_seeds(measure.compute_by_seed(each)) for measure in measures)]
        for each in groups["diginetica"].find_methods(m.name for m in OPTIONAL_BASELINES)
    ]
    slice_titles = [f"{RECALL.title}, {name} targets" for name in ("repeated", "new")]
    return _format_table(["Method", RECALL.title, MRR.title, *slice_titles], rows)


def _build_globo_table(groups: Groups) -> str:
    rows = [
        [each.label, *(_format_seeds(m.compute_by_seed(each)) for m in (RECALL, MRR))]
        for each in groups["globo"].finished
    ]
    return _format_table(["Method", RECALL.title, MRR.title], rows)


def _build_run_table(groups: Groups) -> str:
    rows = []
    for name, group in sorted(
        groups.items(), key=lambda item: item[1].dataset.origin, reverse=True
    ):
        labels = defaultdict(list)
        for each in group.finished:
            labels[len(each.records)].append(each.label)
        data = f"`{name}`" + " (stand-in)" * (group.dataset.origin == "imported")
        for seed_count, names in sorted(labels.items(), reverse=True):
            rows.append([data, ", ".join(names), str(seed_count)])
    return _format_table(["Dataset", "Methods with every stage", "Seeds"], rows, text_columns=2)


def _build_difference_table(groups: Groups) -> str:
    results = groups["diginetica"].find_methods(method.name for method in PAPER_METHODS)
    differences = [
        max((m.compute_mean(each) - _get_published(each, m) for m in ACCURACY), key=abs)
        for each in results
    ]
    row = ["Measured − published", *(f"{difference:+.4f}" for difference in differences)]
    return _format_table(["Largest of 6 metrics", *(each.header.label for each in results)], [row])


def _build_beta2_table(groups: Groups) -> str:
    """Compare the methods that ran under both values of β₂, and Retrain, which forgets least."""
    results = groups["diginetica"].finished
    methods = {each.header.method for each in results if "beta2" in each.header.changes}
    rows = [
        [
            each.header.label,
            str(each.header.settings["beta2"]),
            str(each.header.settings["dropout"]),
            _format_seeds(RECALL.compute_by_seed(each)),
            _format_seeds(compute_backward_transfer(compute_retention(each)), "+.3f"),
        ]
        for each in results
        if each.header.method in {"finetune", "finetune-b999", "retrain", *methods}
    ]
    return _format_table(["Method", "β₂", "Dropout", RECALL.title, "Backward transfer"], rows)


def _find_default_results(group: ComparisonGroup) -> list[MethodResults]:
    results = group.find_methods(method.name for method in (*PAPER_METHODS, *ADDITIONAL_BASELINES))
    return [each for each in results if each.is_reproduction]


def _format_accuracy(results: MethodResults) -> list[str]:
    """Return the cells under `_ACCURACY_HEADER`."""
    is_additional = math.isnan(_get_published(results, RECALL))
    cells = [f"*{results.header.label}*" if is_additional else results.header.label]
    for measure in (RECALL, MRR):
        cells.append(_format_seeds(measure.compute_by_seed(results)))
        cells.append(str(Number(_get_published(results, measure))))
    return cells


def _get_published(results: MethodResults, measure: Measure) -> float:
    header = results.header
    return get_published_row("table2", header.dataset.name, header.method, [measure])[0]


def _format_seeds(by_seed: FloatArray, style: str = ".4f") -> str:
    mean, deviation = summarize_seeds(by_seed)
    return str(Number(mean, style, deviation))


def _format_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1
) -> str:
    rule = ["---" if index < text_columns else "---:" for index in range(len(header))]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rule, *rows])


_ACCURACY_HEADER = ("Method", RECALL.title, "Published", MRR.title, "Published")
_BUILDERS: dict[str, Callable[[Groups], str]] = {
    "headline": _build_headline,
    "runs": _build_run_table,
    "differences": _build_difference_table,
    "optional": _build_optional_table,
    "beta2": _build_beta2_table,
    "yoochoose": _build_yoochoose_table,
    "globo": _build_globo_table,
}

if __name__ == "__main__":
    reference_groups = load_reference_groups()
    for page in PAGES:
        page.write_text(update_page(page.read_text("utf-8"), reference_groups), "utf-8")
