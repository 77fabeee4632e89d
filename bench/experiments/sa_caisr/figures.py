"""Figure 3, the sweep over hard negatives, and Figure 4, the category shares."""

from collections import Counter
from functools import partial

from ....baselines.registry import METHODS
from ...analysis.measures import ACCURACY
from ...analysis.results import ComparisonGroup
from ...rendering.figure import GROUND_TRUTH, Figure
from ..blocks import Caption, create_chart, get_style_keys
from ..notes import Notes
from ..sweeps import build_sweep_figure, select_swept
from .design import PROPOSED, TOP_KS

FIGURE4_METHODS = ("ewc", "ader", "sa-caisr")
_CATEGORY_COUNT = 4


def build_figure3(group: ComparisonGroup) -> list[Figure]:
    """Each metric against the number of hard negatives."""
    results = select_swept([e for e in group.results if e.header.method == PROPOSED], "top_k")
    present = [each.header.settings["top_k"] for each in results if each.completed_update_count]
    notes: Notes = {
        "axes": "The axes are absolute, where the paper normalises each curve.",
        "not-run": ("Not run", [k for k, each in TOP_KS.items() if each["top_k"] not in present]),
    }
    caption = Caption("figure3", "Figure 3: hard negatives", group, results, notes)
    return build_sweep_figure(caption, ["top_k"], ACCURACY)


def build_figure4(group: ComparisonGroup) -> list[Figure]:
    """For each probed user, the recommended and the true shares of their main categories."""
    hidden = METHODS.keys() - FIGURE4_METHODS
    results = [e for e in group.finished if e.header.method not in hidden] or group.finished
    probes = [
        (each.label, index + 1, shares)
        for each in results
        for record in each.records
        for index, stage in record.stages.items()
        for shares in stage.categories
        if index <= group.last_stage
    ]
    rows, style_keys = [], get_style_keys(results) | {GROUND_TRUTH: GROUND_TRUTH}
    plot = partial(create_chart, xlabel="Stage", ylabel="Share", ylim=(-0.04, 1.04))
    for letter, user in zip("ABCD", dict.fromkeys(s.user for *_, s in probes), strict=False):
        series = [(label, stage, s.predicted) for label, stage, s in probes if s.user == user]
        truth = {stage: shares.true for _, stage, shares in probes if shares.user == user}
        series += [(GROUND_TRUTH, stage, shares) for stage, shares in truth.items()]
        totals, charts = sum(map(Counter, truth.values()), Counter[str]()), []
        for name, _ in totals.most_common(_CATEGORY_COUNT):
            points = [(label, stage, shares.get(name, 0)) for label, stage, shares in series]
            charts.append(plot(points, style_keys, title=f"User {letter}: {name[:30]}"))
        rows.append(charts)
    notes: Notes = {
        "shares": "For the most regular users: a category's share of their top-20 lists, and of "
        "the items that they chose. The paper does not identify its users, so these are others."
    }
    caption = Caption("figure4", "Figure 4: category shares", group, results, notes)
    return caption.create_figure(*rows)
