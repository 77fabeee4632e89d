"""Table 2, the ablations in Tables 4 and 5, and the results of ADER's authors."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from ....baselines.registry import ADDITIONAL_BASELINES, OPTIONAL_BASELINES
from ...analysis.comparison import compare_with_best
from ...analysis.measures import ACCURACY, ACCURACY_AT_20, RECALL, Measure
from ...analysis.published import get_published_row, load_published
from ...analysis.results import ComparisonGroup, MethodResults
from ...analysis.variants import Changes
from ...rendering.table import Cell, Note, Number, Table, TextCell
from ..blocks import NOT_RUN, Caption, Rows, create_change_cell, create_marked_cells
from ..notes import MEANS_TEXT, Notes, describe_tests
from .design import BASELINES, PROPOSED


def build_table2(group: ComparisonGroup) -> list[Table]:
    """The accuracy of every method. The additional baselines are tested but not ranked."""
    names = [method.name for method in ADDITIONAL_BASELINES + OPTIONAL_BASELINES]
    additional = [each for each in group.main if each.header.method in names]
    ranked = [each for each in group.main if each not in additional]
    by_label, notes = _build_marked_rows("table2", ranked, additional, ACCURACY)
    rows: Rows = [[each.label, *by_label[each.label]] for each in ranked]
    rows += [[TextCell(f"{e.label}‡", e.label), *by_label[e.label]] for e in additional]
    if additional:
        notes["unranked"] = "‡ marks an additional baseline: not in the paper, and not ranked."
    proposed, baselines, footer = group.by_method.get(PROPOSED), group.find_methods(BASELINES), []
    if proposed and baselines:
        means = [(m.compute_mean(proposed), max(map(m.compute_mean, baselines))) for m in ACCURACY]
        cells = [create_change_cell(*pair) for pair in means]
        has_all = len(baselines) == len(BASELINES)
        if has_all and all(each.is_reproduction for each in [proposed, *baselines]):
            gains = get_published_row("table2", group.dataset.name, "imp", ACCURACY)
            cells = [replace(c, published=g / 100) for c, g in zip(cells, gains, strict=True)]
        footer = [["SA-CAISR's Imp.", *cells]]
        text = "Imp. is SA-CAISR's change over the best of the paper's baselines"
        notes["improvement"] = f"{text}{'' if has_all else ' that have run'}."
    base_values = [
        f"{each.label} {fmean(stage.metrics[RECALL.key] for stage in stages):.4f}"
        for each in group.main
        if not each.first_held_out_stage
        and (stages := [r.stages[0] for r in each.records or each.all_records if 0 in r.stages])
    ]
    notes["base"] = "Recall@20 at stage 0, which the means leave out", base_values
    caption = Caption("table2", "Table 2: accuracy", group, group.main, notes)
    return caption.create_table(
        ["Method", *(measure.title for measure in ACCURACY)], rows, footer=footer
    )


def build_ablation_table(
    name: str, subject: str, variants: Mapping[str, Changes], group: ComparisonGroup
) -> list[Table]:
    """The paper's table `name`, with a row for each of SA-CAISR's `variants`."""
    sweep = group.select_sweep(PROPOSED, variants)
    is_expected = any(each.header.method == PROPOSED for each in group.results)
    if not (sweep.finished or (is_expected and group.dataset.origin != "imported")):
        return []
    by_label, notes = _build_marked_rows(name, sweep.finished, [], ACCURACY_AT_20)
    missing = [NOT_RUN] * len(ACCURACY_AT_20)
    rows: Rows = [[label, *by_label.get(label, missing)] for label in variants]
    header = ["With", *(measure.title for measure in ACCURACY_AT_20)]
    return Caption(name, subject, sweep, sweep.main, notes).create_table(header, rows)


def build_published_ader_table(group: ComparisonGroup) -> list[Table]:
    """What ADER's authors published on the dataset of `group`."""
    values, name = load_published("ader"), group.dataset.name
    measures = [measure for measure in ACCURACY if not measure.key.startswith("ndcg")]
    methods = dict.fromkeys(method for dataset, method, _ in values if dataset == name)
    rows: Rows = [[row, *(Number(values[name, row, m.key]) for m in measures)] for row in methods]
    text = "Not measured here, nor comparable: another model, β₂ = 0.999, a mean over 16 stages."
    title, notes = f"Published by ADER's authors on {group.label}", [Note("published", text)]
    header = ["Method", *(measure.title for measure in measures)]
    return [Table(title, header, rows, notes, name=f"published-ader-{group.slug}")] if rows else []


def add_published(cell: Cell, results: MethodResults, table: str, measure: Measure) -> Cell:
    """`cell` with the value of `measure` in the paper's `table`, if `results` is a reproduction."""
    row = results.label if results.swept_keys else results.header.method
    value = load_published(f"sa-caisr-{table}").get((results.header.dataset.name, row, measure.key))
    if isinstance(cell, Number) and results.is_reproduction:
        return replace(cell, published=value)
    return cell


def _build_marked_rows(
    table: str,
    ranked: Sequence[MethodResults],
    unranked: Sequence[MethodResults],
    measures: Sequence[Measure],
) -> tuple[dict[str, list[Cell]], Notes]:
    """By label, the cells with any values of the paper's `table`; and the notes."""
    frame = compare_with_best([ranked], measures, unranked)
    rows = {}
    for each in [*ranked, *unranked]:
        pairs = zip(create_marked_cells(frame, each.label, measures), measures, strict=True)
        rows[each.label] = [add_published(cell, each, table, measure) for cell, measure in pairs]
    contenders = [each.label for each in ranked if each.records]
    is_tested, is_ranked = bool(frame["p_value"].count()), len(contenders) > 1
    notes: Notes = {
        "means": MEANS_TEXT,
        "ranks": "The best is bold and the second underlined." * is_ranked,
        "dagger": "† differs from the best." * (is_tested and is_ranked),
        "reference-row": ("† marks a difference from", contenders * (is_tested and not is_ranked)),
    }
    return rows, notes | describe_tests(frame, [*ranked, *unranked])
