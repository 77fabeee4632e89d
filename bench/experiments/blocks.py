"""Turns the numbers of `analysis` into the cells, tables and figures of `rendering`."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import pandas as pd

from ..analysis.comparison import summarize_seeds
from ..analysis.measures import Measure
from ..analysis.results import ComparisonGroup, MethodResults
from ..evaluation.metrics import FloatArray
from ..rendering.figure import Chart, Figure
from ..rendering.table import Cell, Note, Number, Table
from .notes import Notes, create_notes, describe_caveats

type Rows = list[list[Cell]]

NOT_RUN = "not run"


def format_scope(group: ComparisonGroup, stages: range) -> str:
    """Which updates of the dataset of `group` these `stages` are. Empty if it has no updates."""
    if not group.protocol.is_incremental:
        return ""
    if len(stages) == (total := group.dataset.updates):
        return f", all {total} updates"
    if stages.start > 1:
        return f", PARTIAL: updates {stages.start} to {stages.stop - 1} of {total}"
    return f", PARTIAL: {len(stages)} of {total} updates"


def format_title(group: ComparisonGroup, subject: str) -> str:
    """`subject` with the dataset and the updates of `group`."""
    return f"{subject} on {group.label}{format_scope(group, group.stages)}"


@dataclass(frozen=True)
class Caption:
    """What labels a table or figure of `results`: its file `name`, its `subject` and its `notes`.

    The name and the title gain the dataset of `group`, and the notes gain its caveats.
    """

    name: str
    subject: str
    group: ComparisonGroup
    results: Sequence[MethodResults]
    notes: Notes

    def create_table(self, header: Sequence[str], rows: Rows, **options: Any) -> list[Table]:
        """The table, with short `rows` padded, or none without rows. `options` are its fields."""
        rows = [row + [""] * (len(header) - len(row)) for row in rows]
        name, title, notes = self._format_parts({})
        return [Table(title, header, rows, notes, name=name, **options)] if rows else []

    def create_figure(self, *rows: Sequence[Chart]) -> list[Figure]:
        """The figure with these `rows` of charts, or none if there is nothing to plot."""
        has_lines = any(chart.kind == "line" for charts in rows for chart in charts)
        parts = self._format_parts({"seed-band": "A band spans the seeds." * has_lines})
        return [Figure(*parts, rows)] if rows and self.results else []

    def _format_parts(self, extra_notes: Notes) -> tuple[str, str, list[Note]]:
        notes = create_notes(self.notes | extra_notes | describe_caveats(self.group, self.results))
        return f"{self.name}-{self.group.slug}", format_title(self.group, self.subject), notes


def create_mean_cell(by_seed: FloatArray, style: str = ".4f") -> Number:
    """The mean of `by_seed` ± its standard deviation."""
    mean, deviation = summarize_seeds(by_seed)
    return Number(mean, style, deviation)


def create_change_cell(value: float, baseline: float) -> Number:
    """The relative change from `baseline` to `value`."""
    return Number(value / baseline - 1 if baseline > 0 else math.nan, "+.1%")


def create_marked_cells(frame: pd.DataFrame, label: str, measures: Sequence[Measure]) -> list[Cell]:
    """The cells of `label` in a `frame` from `compare_with_best`, with rank and significance."""
    if (label, measures[0].key) not in frame.index:
        return [NOT_RUN] * len(measures)
    rows = frame.loc[[label]].droplevel("label").to_dict("index")
    fields = itemgetter("deviation", "rank", "is_significant", "p_value")
    return [Number(rows[m.key]["mean"], m.style, *fields(rows[m.key])) for m in measures]


def create_chart(
    points: Iterable[tuple[str, Any, Any]], style_keys: Mapping[str, str], **options: Any
) -> Chart:
    """A line chart of the (label, x, y) `points`. `options` are axes properties."""
    return Chart(pd.DataFrame(points, columns=["label", "x", "y"]), style_keys, options)


def get_style_keys(results: Sequence[MethodResults]) -> dict[str, str]:
    """Colour each of `results` by its method."""
    return {each.label: each.header.method for each in results}


def build_stage_chart(results: Sequence[MethodResults], measure: Measure) -> Chart:
    """`measure` at each stage that tuning has not seen, with a line for each of `results`."""
    points = [
        (each.label, index, measure.read(stage))
        for each in results
        for record in each.records
        for index, stage in record.stages.items()
        if each.first_held_out_stage <= index < each.stages.stop
    ]
    options = {"xlabel": "Trained through stage", "ylabel": measure.title}
    return create_chart(points, get_style_keys(results), **options)
