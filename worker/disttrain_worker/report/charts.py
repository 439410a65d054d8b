"""The kinds of chart, drawn by Matplotlib as inline SVG in the page's colours.

Text stays text in the SVG. The browser sets it in its own fonts, so every script shows.
"""

import io
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator
from rich.cells import cell_len, set_cell_size

from disttrain_worker.report.wording import brief

COLOURS = ("#3461d1", "#e8963a", "#2a9d8f", "#9b6bcc", "#d1546b", "#8a94a6")
INK, MUTED, RULE = "#1c2433", "#5d687b", "#e3e7ee"
HALF, WHOLE = 4.9, 10.4  # inches that fill a card at the page's size of type

_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "text.color": INK,
    "font.size": 9,
    "axes.prop_cycle": f"cycler(color={[colour[1:] for colour in COLOURS]})",
    "axes.axisbelow": True,
    "axes.edgecolor": RULE,
    "axes.labelcolor": MUTED,
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.color": RULE,
    "legend.frameon": False,
    "lines.linewidth": 1.8,
    "xtick.color": MUTED,
    "xtick.major.size": 0,
    "ytick.color": MUTED,
    "ytick.major.size": 0,
}
_SHADES = LinearSegmentedColormap.from_list("shades", ["#f4f6fb", COLOURS[0]])
_DASHED: dict[str, Any] = {"color": MUTED, "linewidth": 0.8, "linestyle": (0, (4, 3))}
_MAX_BARS = 48  # more would be thinner than their gaps

Format = Callable[[float], str]
Line = tuple[Sequence[float], Sequence[float]]  # x and y


def svg(title: str, draw: Callable[[Axes], None], width: float, height: float) -> Markup:
    # The title salts the ids inside, which all figures of a page share.
    style: list[Any] = ["default", _STYLE | {"svg.hashsalt": title}]
    with matplotlib.style.context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(figsize=(width, height), layout="constrained")
        draw(figure.add_subplot())
        text = io.StringIO()
        blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(text, format="svg", transparent=True, metadata=blank)
    body = text.getvalue().partition("<svg ")[2].partition(">")[2]
    body = re.sub(r'<g id="[^"]*"', "<g", body)  # numbered alike in every figure
    opening = Markup('<svg role="img" aria-label="{0}" viewBox="0 0 {1} {2}" style="--inches:{3}">')
    return opening.format(title, round(width * 72), round(height * 72), width) + Markup(body)


def label(name: object, width: int = 28) -> str:
    """A user's name on one line of bounded width. Long names tend to differ at their ends."""
    text = "".join(c if c.isprintable() else " " for c in str(name))
    if cell_len(text) <= width:
        return text
    tail = width // 3
    start, end = set_cell_size(text, width - tail - 1), set_cell_size(text[::-1], tail)[::-1]
    return f"{start.rstrip()}…{end.lstrip()}"


def learning_curves(
    axes: Axes,
    unit: str,
    steps: Sequence[int],
    tables: Mapping[str, Sequence[float | None]],
    kept: int | None,
) -> None:
    """A table's line joins the steps at which it was measured."""
    for table, values in tables.items():
        heights = np.array(values, float)
        measured = ~np.isnan(heights)
        marker = "o" * bool(measured.sum() < 25)
        axes.plot(np.array(steps)[measured], heights[measured], marker=marker, ms=3, label=table)
    if kept in steps[:-1]:
        axes.axvline(kept or 0, **_DASHED)
    if len(tables) > 1:
        _legend(axes, axes.lines[: len(tables)], list(tables))
    axes.set_xlabel(unit)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.xaxis.set_major_formatter("{x:,.0f}")


def trade_off(
    axes: Axes,
    names: tuple[str, str],
    lines: Mapping[str, Line],
    chance: Line | None,
    point: tuple[float, float] | None = None,
) -> None:
    """Curves in the unit square, as ROC's are. `names` are those of the axes."""
    drawn = [axes.plot(*line, clip_on=False)[0] for line in lines.values()]
    if chance:
        axes.plot(*chance, **_DASHED)
    if point:
        axes.plot(*point, "o", color=COLOURS[1], ms=7, mec="white", clip_on=False)
    if len(lines) > 1:
        _legend(axes, drawn, list(lines))
    axes.grid(axis="x")
    axes.set(xlabel=names[0], ylabel=names[1], xlim=(0, 1), ylim=(0, 1))


def reliability(axes: Axes, names: tuple[str, str], points: Line) -> None:
    axes.plot(*points, marker="o", ms=4.5)
    ends = (np.min(points), np.max(points))
    axes.plot(ends, ends, zorder=1.8, **_DASHED)
    axes.grid(axis="x")
    axes.set(xlabel=names[0], ylabel=names[1])
    axes.locator_params(nbins=6)


def estimates(
    axes: Axes,
    names: Sequence[str],
    values: Sequence[float],
    intervals: Sequence[tuple[float, float] | None],
    baselines: Sequence[float | None],
) -> None:
    """A dot on its interval for each name, the first at the top, and a tick at its baseline."""
    for place, (value, interval) in enumerate(zip(values, intervals, strict=True)):
        colour = COLOURS[place % len(COLOURS)]
        axes.plot(interval or [value] * 2, [place] * 2, color=colour, alpha=0.4, linewidth=5)
        axes.plot(value, place, "o", color=colour)
    places = range(len(names))
    axes.plot(np.array(baselines, float), places, "|", color=INK, ms=14)
    _name_rows(axes, names, 24)


def search_progress(
    axes: Axes, metric: str, values: Mapping[int, float], best: Sequence[float]
) -> None:
    """`values` are by trial, and `best` has the best one up to each of them."""
    axes.step(list(values), best, where="post", color=COLOURS[0])
    axes.plot(list(values), list(values.values()), "o", ms=4, color=COLOURS[1])
    axes.set_xlabel("trial")
    axes.set_ylabel(label(metric))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))


def _legend(axes: Axes, handles: Sequence[Any], names: Sequence[str]) -> None:
    shown = [label(name, 24) for name in names]
    abreast = 3 if max(len(name.encode()) for name in shown) <= 14 else 2
    axes.legend(
        handles, shown, loc="lower left", bbox_to_anchor=(0, 1), ncols=abreast, handlelength=0.8
    )


def matrix(axes: Axes, names: Sequence[str], counts: Sequence[Sequence[int]]) -> None:
    cells = np.array(counts)
    shares = cells / np.maximum(cells.sum(axis=1, keepdims=True), 1)
    axes.grid(False)
    axes.pcolormesh(shares, cmap=_SHADES, vmin=0, vmax=1, edgecolors="white", linewidth=1.5)
    few = len(names) <= 4
    for (row, column), count in np.ndenumerate(cells):
        if count or few:
            colour = "white" if shares[row, column] > 0.65 else INK
            text, size = (f"{count:,}", 10) if few else (brief(count), 8)
            axes.text(
                column + 0.5, row + 0.5, text, ha="center", va="center", color=colour, size=size
            )
    centres, shown = np.arange(len(names)) + 0.5, [label(name, 20) for name in names]
    if len(names) * max(len(name.encode()) for name in shown) > 40:
        axes.set_xticks(centres, shown, rotation=35, ha="right", rotation_mode="anchor")
    else:
        axes.set_xticks(centres, shown)
    axes.set_yticks(centres, shown)
    axes.tick_params(labelcolor=INK)
    axes.set(xlabel="predicted", ylabel="actual")
    axes.invert_yaxis()
    axes.spines["bottom"].set_visible(False)


def histogram(axes: Axes, low: float, high: float, counts: Sequence[int]) -> None:
    edges = np.linspace(low, high, len(counts) + 1)
    axes.bar(edges[:-1], counts, np.diff(edges), align="edge", edgecolor="white", linewidth=0.6)
    if low < 0 < high:
        axes.axvline(0, color=INK, linewidth=0.8)
    axes.set(xlabel="label − prediction", ylabel="rows")
    axes.xaxis.set_major_locator(MaxNLocator(6))
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: brief(value)))


def ranked_bars(
    axes: Axes, names: Sequence[str], values: Sequence[float], notes: Sequence[str]
) -> None:
    """A bar for each name, the first at the top."""
    places = range(len(names))
    axes.bar_label(axes.barh(places, values, 0.68), list(notes), padding=4, color=MUTED)
    axes.set_yticks(places, [label(name) for name in names], color=INK)
    axes.set(xticks=[], xlim=(0, max(values) * 1.15 or 1), ylim=(len(names) - 0.4, -0.6))
    axes.grid(False)
    axes.spines["bottom"].set_visible(False)


def signed_bars(
    axes: Axes, names: Sequence[str], values: Sequence[float], spreads: Sequence[float]
) -> None:
    """A bar from 0 for each name, the first at the top, with a line for its spread."""
    colours = [COLOURS[value < 0] for value in values]
    line = {"ecolor": INK, "elinewidth": 0.8}
    axes.barh(range(len(names)), values, 0.68, xerr=spreads, color=colours, error_kw=line)
    axes.axvline(0, color=INK, linewidth=0.8)
    axes.use_sticky_edges = False
    _name_rows(axes, names)


def paired_shares(axes: Axes, names: Sequence[str], series: Mapping[str, Sequence[float]]) -> None:
    """Two bars for each name, the first in grey."""
    places = np.arange(len(names))
    handles = [
        axes.barh(places + shift, shares, 0.36, color=colour)
        for shares, shift, colour in zip(
            series.values(), (-0.19, 0.19), (COLOURS[-1], COLOURS[0]), strict=True
        )
    ]
    _legend(axes, handles, list(series))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:.3g}%"))
    _name_rows(axes, names)


def _name_rows(axes: Axes, names: Sequence[str], width: int = 42) -> None:
    axes.set_yticks(range(len(names)), [label(name, width) for name in names], color=INK)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.grid(axis="x")
    axes.grid(False, axis="y")


def columns(
    axes: Axes, unit: str, series: Mapping[str, Sequence[float]], form: Format = brief
) -> None:
    """A stack of the series for each rank or part."""
    floor = np.zeros(len(next(iter(series.values()))))
    places, handles = np.arange(len(floor)), list[Any]()
    for values in series.values():
        if len(floor) <= _MAX_BARS:
            handles.append(axes.bar(places, values, 0.7, bottom=floor))
        else:
            edges = np.arange(len(floor) + 1) - 0.5
            handles.append(axes.stairs(floor + values, edges, baseline=floor, fill=True))
        floor = floor + values
    if len(series) > 1:
        _legend(axes, handles, list(series))
    axes.set(xlabel=unit, xlim=(-0.7, len(floor) - 0.3), ylim=(0, floor.max() * 1.06 or 1))
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=bool(floor.max() >= 5), steps=[1, 2, 5]))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: form(value)))
