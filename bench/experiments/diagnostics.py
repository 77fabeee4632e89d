"""What a report shows of any run: a ranking, accuracy by stage and by cost, and forgetting."""

import textwrap
from collections.abc import Sequence
from dataclasses import replace
from itertools import batched

import numpy as np
import pandas as pd

from ...baselines.registry import OPTIONAL_BASELINES
from ..analysis import measures
from ..analysis.comparison import compare_with_best
from ..analysis.costs import get_setup, select_cost_seeds
from ..analysis.measures import ACCURACY, MRR, RAM, RECALL, STATE, STEPS, TIME, Measure
from ..analysis.results import ComparisonGroup, MethodResults
from ..evaluation.protocols import PROTOCOLS
from ..rendering.figure import Chart, Figure
from ..rendering.files import Block
from ..rendering.table import Number, Table
from ..storage.retention import compute_continual_accuracy
from .blocks import (
    Caption,
    Rows,
    build_stage_chart,
    create_chart,
    create_marked_cells,
    create_mean_cell,
    get_style_keys,
)
from .experiment import Artifact, Experiment
from .notes import MEANS_TEXT, Notes, describe_tests
from .sweeps import build_sweep_figures

_MIN_PLOTTED_RECALL_FRACTION = 0.25  # of the best Recall@20
_HEATMAPS_PER_ROW = 3
_MAX_LINES_PER_CHART = 10
_BWT_NOTES: Notes = {
    "backward-transfer": "Backward transfer (BWT) is the last model's change in Recall@20 on each "
    "earlier stage since that stage's own model, averaged. It includes the effect of a growing "
    "catalogue."
}
_EXEMPLARS_TEXT = "ADER may have kept some of the probed cases as exemplars."
_ACCURACY_NOTES: Notes = {
    "h-mean": "Retained accuracy is the last model's mean Recall@20 on the earlier stages. "
    "Learning accuracy is each model's on its own stage, averaged. H-mean is their harmonic mean."
}


def build_ranking_table(
    group: ComparisonGroup, columns: Sequence[Measure] = ACCURACY
) -> list[Table]:
    """The measures `columns` of every method, in descending order of Recall@20."""
    results = sorted(group.finished, key=RECALL.compute_mean, reverse=True)
    results += [each for each in group.main if not each.records]
    frame, is_incremental = compare_with_best([results], columns), group.protocol.is_incremental
    rows: Rows = [
        [e.label, *create_marked_cells(frame, e.label, columns), Number(len(e.records), ".0f")]
        for e in results
    ]
    notes: Notes = {
        "means": MEANS_TEXT if is_incremental else MEANS_TEXT.replace("the updates", "the users"),
        "ranks": "The best is bold and the second underlined." * (len(group.finished) > 1),
        "dagger": "† differs from the best." * bool(frame["p_value"].count()),
    }
    name = "ranking" if is_incremental else f"{group.protocol.label}-ranking"
    notes |= describe_tests(frame, results)
    caption = Caption(name, "Ranking by Recall@20", group, results, notes)
    return caption.create_table(["Method", *(m.title for m in columns), "Seeds"], rows)


def build_stage_figure(group: ComparisonGroup) -> list[Figure]:
    """Recall@20 and MRR@20 at each stage. Among many, the optional baselines get a second row."""
    results, notes = _select_plotted_methods(group)
    notes["test-stage"] = "Each model is tested on the next stage."
    optional_names, rows = {method.name for method in OPTIONAL_BASELINES}, [results]
    optional = [each for each in results if each.header.method in optional_names]
    if len(results) > _MAX_LINES_PER_CHART and 0 < len(optional) < len(results):
        finetune = [each for each in results if each.label == "Finetune"]
        rows = [[each for each in results if each not in optional], finetune + optional]
        notes["rows"] = "The second row has the optional baselines, on axes of its own."
    charts = ([build_stage_chart(row, measure) for measure in (RECALL, MRR)] for row in rows)
    return Caption("stages", "Accuracy by stage", group, results, notes).create_figure(*charts)


def build_cost_figure(group: ComparisonGroup) -> list[Figure]:
    """Recall@20 against time, RAM and state. If few methods share a setup, steps and state."""
    results, notes = _select_plotted_methods(group)
    if len(results) < 2:
        return []
    cost_seeds = dict(zip(results, select_cost_seeds(results), strict=True))
    setups = {each: get_setup(seeds) for each, seeds in cost_seeds.items()}
    subsets = (
        [e for e, s in setups.items() if s.is_compatible(base) and s.precisions <= base.precisions]
        for base in setups.values()
    )
    timed, reason = max(subsets, key=len), "as the hardware, PyTorch, precision or load differs"
    omitted = [each for each in results if each not in timed]
    omits_user_run = any(e.is_reference for e in timed) and not all(e.is_reference for e in omitted)
    elsewhere_count = sum(setups[each].is_compatible(setups[each]) for each in omitted)
    if is_timed := len(timed) > max(elsewhere_count, 1) and not omits_user_run:
        results, notes["other-setup"] = timed, (f"Left out, {reason}", [e.label for e in omitted])
    else:
        notes["steps-for-time"] = f"Steps replace time and RAM, {reason}."
    notes["markers"] = "One marker for each seed. Up and to the left is better."
    charts, style_keys = [], get_style_keys(results)
    for cost in (TIME, RAM, STATE) if is_timed else (STEPS, STATE):
        seeds = [cost_seeds[each] if cost.resource else each for each in results]
        values = [(e.label, cost.compute_by_seed(e), RECALL.compute_by_seed(e)) for e in seeds]
        points = [(label, x, y) for label, xs, ys in values for x, y in zip(xs, ys, strict=True)]
        chart = create_chart(points, style_keys, xlabel=cost.title, ylabel=RECALL.title)
        charts.append(replace(chart, kind="scatter"))
    return Caption("cost", "Accuracy against cost", group, results, notes).create_figure(charts)


def build_forgetting_blocks(group: ComparisonGroup) -> list[Block]:
    """Each model's Recall@20 on the earlier stages, and the summaries of those."""
    plotted, notes = _select_plotted_methods(group)
    probed, charts = [], []
    rows: Rows = []
    for each in group.finished:
        if all(0 in record.stages and record.stages[0].forgetting for record in each.records):
            retention = measures.compute_retention(each)
            transfer = create_mean_cell(measures.compute_backward_transfer(retention))
            title = f"{textwrap.fill(each.label, 24)}: BWT {transfer.value:+.3f}"
            options = {"title": title, "xlabel": "Cases of stage", "ylabel": "Model of stage"}
            if each in plotted:
                charts.append(Chart(pd.DataFrame(retention.mean(0)), {}, options, "heatmap"))
            accuracies = [compute_continual_accuracy(r)[group.last_stage] for r in each.records]
            rows.append([each.label, transfer, *map(create_mean_cell, np.transpose(accuracies))])
            probed.append(each)
    notes["probe"] = "Recall@20 on a fixed sample of each stage's validation cases."
    has_exemplars = any(each.header.method == "ader" for each in probed)
    bwt_notes = _BWT_NOTES | {"exemplars": _EXEMPLARS_TEXT * has_exemplars}
    caption = Caption("forgetting", "Forgetting", group, probed, notes | bwt_notes)
    table_caption = replace(caption, subject="Backward transfer", notes=bwt_notes | _ACCURACY_NOTES)
    figures = caption.create_figure(*batched(charts, _HEATMAPS_PER_ROW))
    header = ["Method", "BWT", "Retained accuracy", "Learning accuracy", "H-mean"]
    return [*figures, *table_caption.create_table(header, rows)]


def _select_plotted_methods(group: ComparisonGroup) -> tuple[list[MethodResults], Notes]:
    """The finished methods, without any so far behind that it would flatten the others' lines."""
    recalls = {each: RECALL.compute_mean(each) for each in group.finished}
    floor = _MIN_PLOTTED_RECALL_FRACTION * max(recalls.values(), default=0)
    if len(plotted := [each for each, recall in recalls.items() if recall >= floor]) < 2:
        return group.finished, {}
    omitted = [each.label for each in recalls if each not in plotted]
    return plotted, {"far-behind": ("Left out, as far behind in Recall@20", omitted)}


_BUILDERS = build_stage_figure, build_cost_figure, build_forgetting_blocks
_ARTIFACTS = [
    *(Artifact(None, each, is_general=True) for each in _BUILDERS),
    *(Artifact(None, build_sweep_figures, protocol=p, is_general=True) for p in PROTOCOLS.values()),
]
EXPERIMENT = Experiment("diagnostics", "Diagnostics", _ARTIFACTS)
