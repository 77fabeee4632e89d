"""The paper's tables and figures."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, product

from ...analysis.comparison import compare_with_best
from ...analysis.measures import Ranking, create_perturbation_measure
from ...analysis.results import ComparisonGroup, MethodResults
from ...evaluation.perturbation import MAX_REMOVED_EVENTS
from ...rendering.figure import Chart, Figure
from ...rendering.table import Number, Table
from ..blocks import Caption, Rows, create_chart, create_marked_cells
from ..notes import Notes, describe_tests
from ..sweeps import build_sweep_figure
from .design import METHOD_PARTS, find_positives_sweep, select_by_validation

RANKINGS: dict[Ranking, str] = {"sampled": "100 sampled negatives", "full": "the full catalogue"}
ACCURACY_QUANTITIES, _SIMILARITIES = ("hit_rate", "ndcg"), ("rbo", "frbo", "jaccard")
_RLS_NOTES: Notes = {
    "rls": "Rank list similarity (RLS) is the mean similarity of the top 10 to that for the intact "
    "input. With p = 0.9, rank-biased overlap (RBO) is at most 0.651; FRBO is RBO divided by that."
}
_RANKING_NOTES: Notes = {"rankings": "The paper ranks against sampled negatives only."}
# By name: the subject, the notes, and the quantity and ranking of each row of charts.
_FIGURES: dict[str, tuple[str, Notes, Sequence[tuple[str, Ranking]]]] = {
    "2a": ("rank drop of the top item", _RANKING_NOTES, [("rank_drop", r) for r in RANKINGS]),
    "2b": ("rank list similarity", _RLS_NOTES, [(each, "sampled") for each in _SIMILARITIES]),
    "3": ("accuracy with events missing", _RANKING_NOTES, [("ndcg", r) for r in RANKINGS]),
}
_FIGURE4_MEASURES = [
    ("rank_drop", 1, "Rank drop without the last event"),
    ("ndcg", 0, "NDCG@10, intact"),
    ("ndcg", MAX_REMOVED_EVENTS, f"NDCG@10, {MAX_REMOVED_EVENTS} events missing"),
]


def build_dataset_table(groups: Sequence[ComparisonGroup]) -> list[Table]:
    """The size of each dataset that has a finished run."""
    rows: Rows = []
    for group in (group for group in groups if group.finished):
        stage, events = group.finished[0].stage_records[0], sum(group.dataset.stage_events)
        users, items = stage.test_cases, stage.items
        ratios = Number(events / users, ".1f"), Number(events / users / items, ".2%")
        rows.append([group.label, *(Number(n, ",.0f") for n in (users, items, events)), *ratios])
    header = ["Dataset", "Users tested", "Items", "Events", "Per user", "Density"]
    table = Table("The robustness study's datasets", header, rows, name="robustness-datasets")
    return [table] if rows else []


def _build_tables(
    name: str, subject: str, quantities: Sequence[str], first_count: int, group: ComparisonGroup
) -> list[Table]:
    """For each ranking, `quantities` with `first_count` or more of the last events removed."""
    tables, counts = [], range(first_count, MAX_REMOVED_EVENTS + 1)
    probe = group.finished[0].stage_records[0].robustness if group.finished else None
    short_counts = [removal.shortened_less for removal in probe.removals[1:]] if probe else []
    results = _select_shown_variants(group)
    backbones = _group_by_backbone(results).values()
    for ranking, candidates in RANKINGS.items():
        series = [[create_perturbation_measure(q, ranking, n) for n in counts] for q in quantities]
        frame = compare_with_best(backbones, [*chain(*series)])
        frame["rank"] = frame["rank"].where(frame["rank"] == 1, 0)
        rows: Rows = [
            [measures[0].title, each.label, *create_marked_cells(frame, each.label, measures)]
            for measures, each in product(series, chain(*backbones))
        ]
        notes: Notes = {
            "columns": "Columns count the events removed from the end of the input.",
            "few-negatives": "A user with fewer than 100 unseen items is ranked against them all."
            * (ranking == "sampled"),
            "ranks": "For each backbone the best method is bold, and † differs from it."
            * bool(frame["rank"].any()),
            "short-inputs": (
                "An input keeps one event. Too short to lose 1, 2, 3, 4 and 5 events",
                [f"{' / '.join(map(str, short_counts))} inputs"] * any(short_counts),
            ),
        }
        notes |= (_RLS_NOTES if name == "rls" else {}) | describe_tests(frame, results)
        title = f"{subject} with events missing, against {candidates},"
        caption = Caption(f"robustness-{name}-{ranking}", title, group, results, notes)
        tables += caption.create_table(
            ["Measure", "Method", *map(str, counts)], rows, text_columns=2
        )
    return tables


build_accuracy_tables = partial(_build_tables, "accuracy", "Accuracy", ACCURACY_QUANTITIES, 0)
build_similarity_tables = partial(_build_tables, "rls", "Rank list similarity", _SIMILARITIES, 1)


def build_paper_figures(group: ComparisonGroup) -> list[Figure]:
    """Figures 2a, 2b and 3, with a column of charts for each backbone, and Figure 4."""
    shown = [each for each in _select_shown_variants(group) if each.records]
    figures, columns = [], _group_by_backbone(shown).items()
    for name, (subject, notes, rows) in _FIGURES.items():
        title = f"Figure {name}: {subject}"
        charts = ([_build_chart(e, *row, backbone) for backbone, e in columns] for row in rows)
        caption = Caption(f"robustness-{name}", title, group, shown, notes)
        figures += caption.create_figure(*charts)
    notes = {"sweep": "There are as many negatives as positives, and the ranking is sampled."}
    results = [*find_positives_sweep(group).values()]
    caption = Caption("robustness-4", "Figure 4: the number of positives", group, results, notes)
    measures = [
        replace(create_perturbation_measure(quantity, "sampled", count), title=title)
        for quantity, count, title in _FIGURE4_MEASURES
    ]
    if len({each.header.settings["positives"] for each in results} - {1}) > 1:
        keys = ["positives", "negatives"]
        figures += build_sweep_figure(
            caption, keys, measures, lambda e: _get_backbone_and_loss(e)[1]
        )
    return figures


def build_incremental_figure(group: ComparisonGroup) -> list[Figure]:
    """The same plots for the incremental methods."""
    probed = [each for each in group.finished if any(s.robustness for s in each.stage_records)]
    results = [each for each in probed if each.header.method not in ("popularity", "sr")]
    rows = ("rank_drop", "median_rank_drop", "ndcg"), _SIMILARITIES
    notes: Notes = {
        "probe": "Up to 1,000 test cases of six events or more at each update, ranked against the "
        "full catalogue and averaged over the updates.",
        "no-sequence": (
            "Left out, as they read at most the last event and would only stretch the axes",
            [each.label for each in probed if each not in results],
        ),
    }
    title = "Incremental methods with events missing"
    caption = Caption("missing-events", title, group, results, notes | _RLS_NOTES)
    return caption.create_figure(*([_build_chart(results, q, "full") for q in row] for row in rows))


def _select_shown_variants(group: ComparisonGroup) -> list[MethodResults]:
    """The main variants, and those that the verdicts use."""
    labels = {each.label for each in [*group.main, *select_by_validation(group).values()]}
    return [each for each in group.results if each.label in labels]


def _build_chart(
    results: Sequence[MethodResults], quantity: str, ranking: Ranking, backbone: str = ""
) -> Chart:
    labels = {each: each.label.removeprefix(f"{backbone} ") for each in results}
    counts = range(quantity != "ndcg", MAX_REMOVED_EVENTS + 1)
    measures = {count: create_perturbation_measure(quantity, ranking, count) for count in counts}
    return create_chart(
        [(labels[e], n, y) for e in labels for n in counts for y in measures[n].compute_by_seed(e)],
        {label: _get_backbone_and_loss(each)[1] for each, label in labels.items()},
        title=f"{backbone}, {ranking} ranking" if backbone else "",
        xlabel="Event removed, from the end" if "rank_drop" in quantity else "Last events removed",
        ylabel=measures[1].title,
    )


def _get_backbone_and_loss(results: MethodResults) -> tuple[str, str]:
    """Their labels. Any other method is its own backbone and loss."""
    return METHOD_PARTS.get(results.header.method, (results.header.label, results.header.method))


def _group_by_backbone(results: Sequence[MethodResults]) -> dict[str, list[MethodResults]]:
    groups = defaultdict(list)
    for each in results:
        groups[_get_backbone_and_loss(each)[0]].append(each)
    return groups
