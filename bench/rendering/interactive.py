"""All pages as one HTML file that needs no network. It embeds Plotly and DataTables."""

import html
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import itables.options
import jinja2
from matplotlib.colors import to_hex
from plotly.offline import get_plotlyjs

from .figure import Chart, Figure
from .files import Page, format_anchor
from .plots import assign_styles, get_color_range, get_ticks, iterate_series

# Plotly's names for matplotlib's markers.
_SYMBOLS = {
    **{"o": "circle", "s": "square", "D": "diamond", "P": "cross", "X": "x", "*": "star"},
    **{"^": "triangle-up", "v": "triangle-down", "<": "triangle-left", ">": "triangle-right"},
    **{"h": "hexagon", "p": "pentagon"},
}
_DASHES, _FILLS = ("solid", "dash", "dot", "dashdot"), ("", "-open", "-open-dot", "-dot")
_CHART_PIXELS, _LEGEND_ROW_PIXELS = 280, 8


def format_html(pages: Sequence[Page]) -> str:
    """The HTML of `pages`, of which the first is shown at first."""
    source = Path(__file__).with_name("page.html").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    bundle = Path(itables.options.dt_bundle)
    return environment.from_string(source).render(
        pages=pages,
        build_plot=build_plot,
        format_anchor=format_anchor,
        plotly_script=get_plotlyjs(),
        table_script=bundle.read_text("utf-8"),
        table_style=bundle.with_suffix(".css").read_text("utf-8"),
    )


def build_plot(chart: Chart, figure: Figure) -> dict[str, Any]:
    """The `data` and `layout` that Plotly needs to draw `chart`, which belongs to `figure`."""
    options = chart.options
    traces = (_build_heatmap if chart.kind == "heatmap" else _build_series)(chart, figure)
    x_axis: dict[str, Any] = {"title": {"text": _escape_text(options["xlabel"])}, "zeroline": False}
    y_axis: dict[str, Any] = {"title": {"text": _escape_text(options["ylabel"])}, "zeroline": False}
    if chart.kind == "heatmap":
        x_axis |= {"showgrid": False, "dtick": 1 + len(chart.data) // 9}
        y_axis |= {"showgrid": False, "dtick": x_axis["dtick"], "autorange": "reversed"}
    elif chart.is_categorical:
        x_axis |= {"type": "category"}
    elif chart.kind == "line":
        x_axis |= {"tickvals": get_ticks(chart), "type": options.get("xscale", "linear")}
        y_axis |= {"range": options.get("ylim")}
    layout = {
        "title": {"text": _escape_text(options.get("title", "")), "font": {"size": 13}},
        "xaxis": x_axis | {"automargin": True, "tickangle": 0},
        "yaxis": y_axis | {"automargin": True},
        "legend": {
            "orientation": "h",
            "yref": "container",
            "y": 0,
            "maxheight": 0.6,
            "tracegroupgap": 0,
        },
        "margin": {"l": 10, "r": 10, "t": 36, "b": 10},
        "height": _CHART_PIXELS + _LEGEND_ROW_PIXELS * len(chart.style_keys),
        "font": {"family": "system-ui, sans-serif", "size": 11},
        "dragmode": False,  # so that a touch scrolls the page
    }
    return {"data": traces, "layout": layout}


def _build_heatmap(chart: Chart, figure: Figure) -> list[dict[str, Any]]:
    low, high = get_color_range(figure)
    values = [[None if math.isnan(v) else v for v in row] for row in chart.data.to_numpy().tolist()]
    trace = {"type": "heatmap", "z": values, "zmin": low, "zmax": high, "colorscale": "Cividis"}
    hover = "Model %{y}, cases %{x}: %{z:.4f}<extra></extra>"
    return [trace | {"hovertemplate": hover, "hoverongaps": False, "colorbar": {"thickness": 10}}]


def _build_series(chart: Chart, figure: Figure) -> list[dict[str, Any]]:
    traces, styles = [], assign_styles(figure)
    for label, points, key, variant in iterate_series(chart):
        style = styles[key]
        color, xs = to_hex(style["color"]), points.x.tolist()
        xs = list(map(_escape_text, xs)) if chart.is_categorical else xs
        shared = {"name": _escape_text(label), "legendgroup": label, "showlegend": True}
        if chart.kind == "line" and (points.low < points.high).any():
            band = {"x": xs + xs[::-1], "y": points.low.tolist() + points.high.tolist()[::-1]}
            fill: dict[str, Any] = {"mode": "none", "fill": "toself", "fillcolor": f"{color}33"}
            fill |= {"mode": "lines", "line": {"color": color}} if len(xs) == 1 else {}
            traces.append(shared | band | fill | {"showlegend": False, "hoverinfo": "skip"})
        series = {
            "x": xs,
            "y": points.y.tolist(),
            "mode": "lines+markers" if chart.kind == "line" else "markers",
            "line": {"color": color, "dash": _DASHES[variant], "width": 1.5},
            "marker": {
                "symbol": _SYMBOLS[style["marker"]] + _FILLS[variant],
                "color": color,
                "size": 8,
            },
            "hovertemplate": "%{fullData.name}<br>%{x:,.4~f}: %{y:.4f}<extra></extra>",
        }
        traces.append(shared | series)
    return traces


def _escape_text(text: str) -> str:
    """Plotly interprets HTML tags and entities in any text."""
    return html.escape(text, quote=False).replace("\n", "<br>")
