"""Plots accuracy against a setting that varies between runs, as `--grid` makes them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import batched
from typing import Any

from ..analysis.grouping import format_label
from ..analysis.measures import MRR, RECALL, VALIDATION, Measure, create_perturbation_measure
from ..analysis.results import ComparisonGroup, MethodResults
from ..analysis.variants import drop_keys, format_changes
from ..rendering.figure import Figure
from ..storage.export import get_setting
from .blocks import Caption, create_chart
from .notes import Notes

_MAX_LINE_COUNT = 8
_DASH_COUNT = 4  # More lines than this need a colour each.
_MIN_LOG_SCALE_RATIO = 10  # of the largest value to the smallest
_CHARTS_PER_ROW = 3
_SAMPLED_NDCG = replace(create_perturbation_measure("ndcg", "sampled", 0), title="Sampled NDCG@10")


def select_swept(results: Sequence[MethodResults], key: str) -> list[MethodResults]:
    """Those of `results` that differ from another in the setting `key` alone."""
    lines = {each: _get_line_key(each, key) for each in results}
    counts = Counter(lines.values())
    return [each for each, line in lines.items() if counts[line] > 1]


def build_sweep_figure(
    caption: Caption,
    keys: Sequence[str],
    measures: Sequence[Measure],
    get_style_key: Callable[[MethodResults], str] = lambda each: each.header.method,
) -> list[Figure]:
    """A chart for each of `measures` of `caption.results`, over the updates that those share.

    Args:
        keys: The first is the setting on the x axis. Any others vary along with it. There is a
            line for each method and combination of the remaining settings.
        get_style_key: The method or loss that sets a line's colour.
    """
    results = [replace(each, swept_keys=keys) for each in caption.results]
    sweep = replace(caption.group, results=results, sweep_keys={})
    sweep = sweep.select_stages(sweep.last_stage).select_shared_stages()
    labels = {each: format_label(each, sweep.finished) for each in sweep.finished}
    lines = list(dict.fromkeys(labels.values()))
    plotted = {each: label for each, label in labels.items() if label in lines[:_MAX_LINE_COUNT]}
    values: dict[MethodResults, Any] = {each: get_setting(each.header, keys[0]) for each in plotted}
    if len(set(map(str, values.values()))) < 2:
        return []
    if all(type(value) in (int, float) for value in values.values()):
        is_wide = 0 < _MIN_LOG_SCALE_RATIO * min(values.values()) <= max(values.values())
        options = {"xlabel": keys[0], "xscale": "log" if is_wide else "linear"}
    else:
        options, values = {"xlabel": keys[0]}, {each: str(value) for each, value in values.items()}
    style_keys = {
        label: get_style_key(each) if len(lines) <= _DASH_COUNT else label
        for each, label in plotted.items()
    }
    charts = []
    for measure in measures:
        points = [(plotted[e], values[e], y) for e in plotted for y in measure.compute_by_seed(e)]
        charts.append(create_chart(points, style_keys, ylabel=measure.title, **options))
    omission = f"Only {_MAX_LINE_COUNT} of {len(lines)} lines are shown. `export` has every run."
    notes = {"omitted-lines": omission * (len(lines) > _MAX_LINE_COUNT)}
    caption = replace(caption, group=sweep, results=[*plotted], notes=caption.notes | notes)
    return caption.create_figure(
        *batched([c for c in charts if c.data.y.notna().any()], _CHARTS_PER_ROW)
    )


def build_sweep_figures(group: ComparisonGroup) -> list[Figure]:
    """A figure for each setting in which two variants of a method differ, all else being equal."""
    is_incremental, figures = group.protocol.is_incremental, []
    test_measures = [RECALL, MRR] if is_incremental else [_SAMPLED_NDCG]
    # The SA-CAISR paper's sweeps have their own tables and figure.
    excluded = group.sweep_keys if is_incremental else {}
    local_results = [each for each in group.results if not each.is_reference]
    for key in sorted({key for each in local_results for key in each.header.changes}):
        results = [e for e in local_results if key not in excluded.get(e.header.method, ())]
        name, results = f"{group.protocol.label}-sweep-{key}", select_swept(results, key)
        measures = [VALIDATION, *test_measures]
        notes: Notes = {"choice": "Choose a value by validation, not by the test metrics."}
        if _changes_validation_cases(results, key):
            measures = test_measures
            notes["no-validation"] = f"Validation scores are left out: {key} changes their cases."
        caption = Caption(name, f"Accuracy by {key}", group, results, notes)
        figures += build_sweep_figure(caption, [key], measures)
    return figures


def _get_line_key(results: MethodResults, key: str) -> tuple[str, str]:
    return results.header.method, format_changes(drop_keys(results.header.changes, [key]))


def _changes_validation_cases(results: Sequence[MethodResults], key: str) -> bool:
    """Whether the setting `key`, such as `window`, changes the stages that an update gets."""
    case_counts = defaultdict(set)
    for each in results:
        for record in each.all_records:
            for index, stage in record.stages.items():
                line_key = _get_line_key(each, key)
                case_counts[line_key, record.header.seed, index].add(stage.train_cases)
    return any(len(counts) > 1 for counts in case_counts.values())
