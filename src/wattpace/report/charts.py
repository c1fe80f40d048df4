"""A chart as inline SVG."""

import io
import math
import warnings
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from wattpace.files.results import Row
from wattpace.report.content import Chart, number

# Okabe and Ito's colours, which stay apart for colour-blind readers, and then greys and wine.
_COLOURS = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"),
    *("#555555", "#b8a800", "#882255", "#aaaaaa"),
)
_MARKERS = "osD^vP*Xh<>"
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # labels hold users' text
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 10,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
}
_WIDTH_INCHES = 9.6
_MOST_COLUMNS = 3
_MOST_POINTS = 1200
_MOST_MARKED_POINTS = 15


def draw(chart: Chart, neighbours: Sequence[object] = ()) -> str:
    """The chart as an `<svg>` element. A series keeps its colour across `neighbours`."""
    panels = _grouped(chart.rows, chart.panel)
    columns = 2 if len(panels) == 4 else min(len(panels), _MOST_COLUMNS)
    rows = math.ceil(len(panels) / columns)
    names = _series_names(chart, neighbours)
    # The browser draws the text, so glyphs that matplotlib's own font lacks do no harm.
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        height_inches = 3.1 if len(panels) == 1 else 0.4 + 2.1 * rows
        figure = Figure(figsize=(_WIDTH_INCHES, height_inches), layout="constrained")
        handles: dict[str, Any] = {}
        for position, (title, panel_rows) in enumerate(panels.items(), start=1):
            axes = figure.add_subplot(rows, columns, position, title=title)
            handles |= _draw_panel(axes, chart, panel_rows, names)
        figure.supxlabel(chart.x_label, size="medium")
        figure.supylabel(chart.y_label, size="medium")
        if labels := [name for name in handles if name]:
            figure.legend([handles[name] for name in labels], labels, loc="outside right upper")
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Type"]))
    return text.getvalue()[text.getvalue().index("<svg") :]


def _series_names(chart: Chart, neighbours: Sequence[object]) -> list[str]:
    alike = [n for n in (*neighbours, chart) if isinstance(n, Chart) and n.series == chart.series]
    shared = list(_grouped([row for other in alike for row in other.rows], chart.series))
    return shared if len(shared) <= len(_COLOURS) else list(_grouped(chart.rows, chart.series))


def _grouped(rows: Sequence[Row], column: str | None) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[number(row[column]) if column else ""].append(row)
    return groups


def _column(rows: Sequence[Row], name: str) -> np.ndarray[Any, Any]:
    return np.array([row[name] for row in rows], dtype=float)


def _draw_panel(axes: Axes, chart: Chart, rows: list[Row], names: list[str]) -> dict[str, Any]:
    is_named = chart.chart == "bars" or any(isinstance(row[chart.x], str) for row in rows)
    categories = list(_grouped(rows, chart.x)) if is_named else []
    groups = _grouped(rows, chart.series)
    handles: dict[str, Any] = {}
    for slot, (name, series) in enumerate(groups.items()):
        order = names.index(name)
        colour, marker = _COLOURS[order % len(_COLOURS)], _MARKERS[order % len(_MARKERS)]
        y, error = _column(series, chart.y), _column(series, chart.error) if chart.error else None
        if categories:
            x = np.array([categories.index(number(row[chart.x])) for row in series], dtype=float)
        else:
            x = _column(series, chart.x)
        if chart.chart == "bars":
            width = 0.8 / len(groups)
            x += (slot + 0.5) * width - 0.4
            handles[name] = axes.bar(x, y, width, yerr=error, color=colour, error_kw={"lw": 0.7})
        elif chart.chart == "scatter":
            handles[name] = axes.errorbar(x, y, error, fmt=marker, color=colour, ms=7, lw=0.8)
        else:
            if error is not None:
                axes.fill_between(x, y - error, y + error, color=colour, alpha=0.2, lw=0)
            is_sparse = len(x) <= _MOST_MARKED_POINTS
            (handles[name],) = axes.plot(
                *_thinned(x, y),
                color=colour,
                lw=1.3,
                marker=marker if is_sparse else "",
                ms=4,
                drawstyle="steps-pre" if chart.chart == "steps" else "default",
            )
    if chart.limit:
        longest = max(groups.values(), key=len)
        limit = _thinned(_column(longest, chart.x), _column(longest, chart.limit))
        (handles[chart.limit_name],) = axes.plot(
            *limit, "--", color="#b00020", lw=1.2, drawstyle="steps-pre"
        )
    if chart.limit or chart.chart == "steps":
        axes.set_ylim(bottom=0, top=axes.get_ylim()[1] * 1.05)
    if categories:
        is_crowded = len(categories) * max(map(len, categories)) > (30 if chart.panel else 80)
        slant: dict[str, Any] = {"rotation": 35, "ha": "right"} if is_crowded else {}
        axes.set_xticks(range(len(categories)), categories, **slant)
        axes.grid(visible=False, axis="x")
    return handles


def _thinned(x: np.ndarray[Any, Any], y: np.ndarray[Any, Any]) -> tuple[Any, Any]:
    """A long series by the lowest and highest point of each stretch, so that no spike is lost."""
    if len(x) <= _MOST_POINTS:
        return x, y
    starts = np.linspace(0, len(x), _MOST_POINTS // 2, endpoint=False).astype(int)
    extremes = np.column_stack([np.fmin.reduceat(y, starts), np.fmax.reduceat(y, starts)])
    return np.repeat(x[starts], 2), extremes.ravel()
