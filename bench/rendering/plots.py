"""Draws figures in one colour-blind-safe style, in which a method keeps its colour."""

import io
import math
import textwrap
import zlib
from collections.abc import Iterator, Mapping
from itertools import zip_longest
from typing import Any

import matplotlib.figure
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from .figure import GROUND_TRUTH, Chart, Figure

type Styles = Mapping[str, Mapping[str, Any]]

# Indices into seaborn's "colorblind" palette. In the robustness study the colour is the loss's.
_COLOR_INDICES = {
    **{"scratch": 7, "finetune": 0, "retrain": 4, "linrec": 6, "ewc": 1, "ader": 2, "sa-caisr": 3},
    **{"finetune-b999": 9, "popularity": 8, "cooccurrence": 5, "Base": 7, "MP": 0, "MP+ML": 3},
}
# Indices into the "dark" palette, which any other key also uses, by its hash.
_DARK_COLOR_INDICES = {
    **{"frozen": 3, "window": 1, "replay": 2, "lwf": 6, "shrink-perturb": 8},
    **{"sr": 4, "vsknn": 7, "stan": 9},
}
_FIXED_STYLES: dict[str, dict[str, Any]] = {
    GROUND_TRUTH: {"color": "black", "marker": "*", "markersize": 8},
    "blend": {"color": "#222222", "marker": "p"},
}
_MARKERS = "osD^vPX<h>"
# These distinguish the variants of one method.
_DASHES, _FILLS = ("-", "--", ":", "-."), ("full", "none", "left", "right")
_CHART_INCHES = (3.1, 2.6)
_MAX_TICK_COUNT = 11
_DOTS_PER_INCH = 120


def render_figure(figure: Figure) -> dict[str, bytes]:
    """The PNG and PDF of `figure` by suffix. The same data gives the same bytes."""
    style: Any = {"text.parse_math": False, "pdf.fonttype": 42, "font.family": "DejaVu Sans"}
    with sns.plotting_context("paper"), sns.axes_style("whitegrid"), matplotlib.rc_context(style):
        canvas, files = draw_figure(figure), {}
        for suffix, metadata in (("png", {"Software": None}), ("pdf", {"CreationDate": None})):
            canvas.savefig(file := io.BytesIO(), format=suffix, metadata=metadata)
            files[suffix] = file.getvalue()
            canvas.set_layout_engine("none")  # The first file's layout serves the second.
    return files


def draw_figure(figure: Figure) -> matplotlib.figure.Figure:
    """The charts of `figure` in a grid, with one legend and one colour scale."""
    row_count, column_count = len(figure.charts), max(map(len, figure.charts))
    width, height = max(column_count * _CHART_INCHES[0], 6.2), row_count * _CHART_INCHES[1] + 0.5
    canvas = matplotlib.figure.Figure((width, height), dpi=_DOTS_PER_INCH, layout="constrained")
    legend: dict[str, Line2D] = {}
    styles = assign_styles(figure)
    grid = canvas.subplots(row_count, column_count, squeeze=False)
    for axes_row, charts in zip(grid, figure.charts, strict=True):
        for axes, chart in zip_longest(axes_row, charts):
            if chart is None:
                axes.set_axis_off()
            elif chart.kind == "heatmap":
                _draw_heatmap(axes, chart, *get_color_range(figure))
            else:
                legend |= _draw_series(axes, chart, styles)
    canvas.suptitle(textwrap.fill(figure.title, int(10 * width)), fontweight="bold")
    if legend:
        per_row = max(1, min(len(legend), int(11 * width) // (max(map(len, legend)) + 5)))
        canvas.set_figheight(height + 0.2 * math.ceil(len(legend) / per_row))
        canvas.legend(
            legend.values(), legend, loc="outside lower center", ncols=per_row, frameon=False
        )
    return canvas


def assign_styles(figure: Figure) -> Styles:
    """The line properties of each style key in `figure`.

    A key without a fixed style takes the dark colour of its hash, or else the next unused one.
    """
    charts = [chart for row in figure.charts for chart in row]
    keys = dict.fromkeys(key for chart in charts for key in chart.style_keys.values())
    indices = {key: _DARK_COLOR_INDICES[key] for key in keys if key in _DARK_COLOR_INDICES}
    styles, palette = {}, sns.color_palette("dark")
    for key in keys:
        if key in _FIXED_STYLES:
            styles[key] = _FIXED_STYLES[key]
        elif (index := _COLOR_INDICES.get(key)) is not None:
            styles[key] = {"color": sns.color_palette("colorblind")[index]}
            styles[key]["marker"] = _MARKERS[index]
        else:
            digest = zlib.crc32(key.encode())
            candidates = [(digest + offset) % len(palette) for offset in range(len(palette))]
            index = indices.setdefault(key, min(candidates, key=[*indices.values()].count))
            styles[key] = {"color": palette[index], "marker": _MARKERS[-index]}
    return styles


def iterate_series(chart: Chart) -> Iterator[tuple[str, pd.DataFrame, str, int]]:
    """For each label of `chart`: itself, its points, its style key and its variant index.

    The points have the columns x and y. On a line, y is the seeds' mean, between low and high.
    """
    used_keys: list[str] = []
    for label, key in chart.style_keys.items():
        points = chart.data[chart.data.label == label].astype({"y": float}).dropna()
        if chart.kind == "line":
            points = points.groupby("x").y.agg(y="mean", low="min", high="max").reset_index()
        if not points.empty:
            yield label, points, key, used_keys.count(key) % len(_DASHES)
        used_keys.append(key)


def get_ticks(chart: Chart) -> list[float]:
    """The x values of the line `chart`, thinned evenly if they are many numbers."""
    ticks = sorted(set(chart.data.x))
    return ticks if chart.is_categorical else ticks[:: 1 + len(ticks) // _MAX_TICK_COUNT]


def get_color_range(figure: Figure) -> tuple[float, float]:
    """The minimum and maximum over all heatmaps of `figure`, which share one colour scale."""
    matrices = [c.data.to_numpy() for row in figure.charts for c in row if c.kind == "heatmap"]
    return float(np.nanmin(matrices)), float(np.nanmax(matrices))


def _draw_heatmap(axes: Axes, chart: Chart, vmin: float, vmax: float) -> None:
    is_small, scale = len(chart.data) <= 5, {"vmin": vmin, "vmax": vmax, "cmap": "cividis"}
    sns.heatmap(chart.data, annot=is_small, fmt=".2f", cbar=not is_small, ax=axes, **scale)
    axes.set(**chart.options)
    axes.grid(visible=False)


def _draw_series(axes: Axes, chart: Chart, styles: Styles) -> dict[str, Line2D]:
    """A marker for each seed, or a line through their mean in a band from minimum to maximum."""
    lines = {}
    for label, points, key, variant in iterate_series(chart):
        style = dict(styles[key])
        if chart.kind == "scatter":
            style |= {"linestyle": "", "markersize": 7, "fillstyle": _FILLS[variant], "alpha": 0.85}
        else:
            band = points.x, points.low, points.high
            axes.fill_between(*band, color=style["color"], alpha=0.2, lw=0)
            style |= {"linestyle": _DASHES[variant], "mec": "w", "mew": 0.75}
            if len(points) == 1:  # Its band has no width.
                axes.vlines(*band, color=style["color"])
                style["markersize"] = 8
        (lines[label],) = axes.plot(points.x, points.y, **style)
    axes.set(**chart.options)
    if chart.kind == "scatter":
        axes.set_xlim(-0.03 * (right := axes.get_xlim()[1]), 1.03 * right)
    else:
        axes.set_xticks(ticks := get_ticks(chart), [str(tick) for tick in ticks])
        axes.minorticks_off()
    return lines
