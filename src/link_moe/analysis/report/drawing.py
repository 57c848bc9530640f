"""The look that all pictures share, and their way into the page."""

import base64
import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure

INK, MUTED, FAINT, ACCENT, GREY = "#1e2433", "#5b6478", "#e6e8ef", "#4338ca", "#98a1b3"
WIDTH = 4.8  # inches: two fit side by side on a desk, and one is still legible on a phone

_EXPERT_COLOURS = (
    *("#0d9488", "#f59e0b", "#e11d48", "#38bdf8", "#84cc16", "#c084fc", "#92400e", "#f9a8d4", "#166534"),
    *("#fde047", "#0369a1", "#ea580c", "#5eead4", "#86198f", "#a8a262", "#fca5a5", "#44403c", "#c7d2fe"),
)
_STYLE: Any = {
    "svg.fonttype": "none",  # the browser sets the text, in any script
    "svg.hashsalt": "link-moe",
    "text.parse_math": False,
    "font.size": 9.5,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "text.color": INK,
    "axes.labelcolor": MUTED,
    "axes.edgecolor": GREY,
    "axes.axisbelow": True,
    "grid.color": FAINT,
    "savefig.transparent": True,
    **{f"axes.spines.{side}": False for side in ("top", "right", "left")},
    **{f"{axis}tick.major.size": 0 for axis in "xy"},
    **{f"{axis}tick.major.pad": 5 for axis in "xy"},
    **{f"{axis}tick.color": MUTED for axis in "xy"},
}


@contextmanager
def styled() -> Iterator[None]:
    """Whatever the user's own matplotlib settings are."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        yield


def colours_of(experts: Sequence[str]) -> dict[str, str]:
    return {"mixture": ACCENT} | dict(zip(experts, cycle(_EXPERT_COLOURS)))


def canvas(
    height: float, width: float = WIDTH, left: float = 0.6, right: float = 0.15, bottom: float = 0.55, **grid: Any
) -> tuple[Figure, Any]:
    """A figure and its axes. The margins are given, in inches, because measuring them doubles the time."""
    figure = Figure((width, height))
    figure.subplots_adjust(left / width, bottom / height, 1 - right / width, 1 - 0.12 / height, 0.12, 0.14)
    return figure, figure.subplots(**grid)


def picture(figure: Figure) -> str:
    """The address of an SVG image. In an `img` it can neither run a script nor fetch anything."""
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
