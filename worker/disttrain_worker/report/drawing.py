"""Matplotlib figures as inline SVG, in the page's colours.

Text stays text in the SVG. The browser sets it in its own fonts, so every script shows.
"""

import io
import re
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib.style
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from rich.cells import cell_len, set_cell_size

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
    "xtick.color": MUTED,
    "xtick.major.size": 0,
    "ytick.color": MUTED,
    "ytick.major.size": 0,
}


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
