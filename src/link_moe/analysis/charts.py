"""The report's pictures. Each function returns an image's address."""

import base64
import io
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import cycle
from typing import Any

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import gammaincinv

from link_moe.serving.calibration import Calibration
from link_moe.training.scorer import LOSS, MONITOR

# What XML cannot hold, and the marks that turn the text after them. Joiners and spaces are part of ordinary spelling.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")

INK, MUTED, FAINT, ACCENT, GREY = "#1e2433", "#5b6478", "#e6e8ef", "#4338ca", "#98a1b3"
WIDTH = 4.8  # inches: two fit side by side on a desk, and one is still legible on a phone
_ROW, _LONGEST_NAME = 0.29, 14
_MOST_POINTS = 150  # a larger graph takes more steps, and the page must not grow with it
# Shares of the expected links at which the reliability bins are cut: finer at the top, where lists are read.
_CUTS, _FEW_CUTS, _ENOUGH_LINKS = (0.2, 0.4, 0.6, 0.75, 0.87, 0.95), (1 / 3, 2 / 3), 100
_MOST_DECADES = 9
Colours = Mapping[str, str]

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


def shown(name: str, most: int) -> str:
    """At most `most` characters, none of which breaks XML or turns the text around it."""
    if len(name) > most:
        name = f"{name[: most // 2]}…{name[len(name) - (most - 1) // 2 :]}"  # ids often differ only at the end
    return _UNSAFE.sub("\N{REPLACEMENT CHARACTER}", name)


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


def comparison_chart(table: pd.DataFrame, colours: Colours, measure: str) -> str:
    figure, axes = canvas(0.7 + _ROW * len(table), left=_room_for(table.model), right=0.55)
    _bars(axes, table.model, 100 * table.expected_mrr, colours, 100 * table.low, 100 * table.high)
    for row, value in enumerate(100 * table.expected_mrr):
        axes.text(1.13, row, f"{value:.1f}", ha="right", va="center", transform=axes.get_yaxis_transform())
    axes.set(xlabel=f"{measure}, %", xlim=(0, None))
    return picture(figure)


def contributions_chart(table: pd.DataFrame, colours: Colours, measure: str) -> str:
    height, left = 0.8 + _ROW * max(len(table), 4), _room_for(table.expert)
    figure, (gain, cost) = canvas(height, left=left, ncols=2, width_ratios=[3, 2])
    _bars(gain, table.expert, 100 * table.gain, colours, 100 * table.low, 100 * table.high)
    _bars(cost, table.expert, table.seconds.fillna(0), colours)
    gain.set(xlabel=f"gain in {measure}, points")
    cost.set(xlabel="training, seconds", yticks=[], xlim=(0, None))
    return picture(figure)


def groups_chart(table: pd.DataFrame, colours: Colours, k: int) -> str:
    """For the rows of one `by`: the Hits@K of the models in `colours`, above the gate's weights."""
    groups, weighed = table.drop_duplicates("group"), table.dropna(subset="weight").groupby("model", sort=False)
    panels = [5, 3] if len(weighed) > 1 else [5]
    figure, axes = canvas(1.3 + 0.33 * sum(panels), bottom=0.62, nrows=len(panels), height_ratios=panels, squeeze=False)
    places, top, bottom = np.arange(len(groups)), axes[0, 0], axes[-1, 0]
    for model, colour in colours.items():
        _line(top, places, 100 * table.hits[table.model == model], model, colour)
    top.set(ylabel=f"Hits@{k}, %", ylim=(-4, 104), yticks=[0, 25, 50, 75, 100])
    top.grid(axis="y")
    if bottom is not top:
        below = np.zeros(len(groups))
        for expert, rows in weighed:
            bottom.bar(places, rows.weight, 0.7, bottom=below, color=colours[expert], edgecolor="white", linewidth=0.5)
            below = below + rows.weight.to_numpy()
        bottom.set(ylabel="gate's weight", ylim=(0, 1), yticks=[0, 0.5, 1])
    for each in axes[:, 0]:
        each.set(xlim=(-0.5, len(groups) - 0.5), xticks=[])
    names = [name.replace(" to ", " to\n") if len(name) > 9 else name for name in groups.group]
    bottom.set_xticks(places, [f"{name}\n({share:.0%})" for name, share in zip(names, groups.share, strict=True)])
    bottom.tick_params(axis="x", labelsize=9)
    return picture(figure)


def precision_chart(table: pd.DataFrame, colours: Colours) -> str:
    lengths = sorted(int(name.partition("@")[2]) for name in table if name.startswith("precision@"))
    precision = table.set_index("model")[[f"precision@{length}" for length in lengths]]
    figure, axes = canvas(3.3)
    for model, colour in colours.items():
        _line(axes, np.arange(len(lengths)), 100 * precision.loc[model], model, colour)
    axes.set_xticks(range(len(lengths)), [f"{length:,}" for length in lengths])
    axes.set(xlabel="K, the length of the list", ylabel="precision@K, %", xlim=(-0.4, len(lengths) - 0.6))
    axes.set_ylim(0, max(axes.get_ylim()[1], 1))
    axes.locator_params(axis="y", nbins=5)
    axes.grid(axis="y")
    return picture(figure)


def _line(axes: Any, x: Any, y: Any, model: str, colour: str) -> None:
    # The mixture is broad and beneath, since it often runs along its best expert.
    look = {"linewidth": 3.6, "markersize": 9} if model == "mixture" else {"linewidth": 1.5, "markersize": 4}
    axes.plot(x, y, marker="o", color=colour, linestyle="--" if colour == GREY else "-", clip_on=False, **look)


def _bars(axes: Any, models: pd.Series, values: pd.Series, colours: Colours, low: Any = None, high: Any = None) -> None:
    rows = np.arange(len(models))
    axes.barh(rows, values, 0.62, color=[colours.get(model, GREY) for model in models])
    if low is not None:
        axes.hlines(rows, low, high, color=INK, linewidth=1.3)
    axes.axvline(0, color=MUTED, linewidth=0.8)
    axes.set_yticks(rows, [shown(model, _LONGEST_NAME) for model in models], color=INK)
    axes.set_ylim(len(models) - 0.4, -0.6)
    axes.locator_params(axis="x", nbins=4)
    axes.grid(axis="x")


def _room_for(names: pd.Series) -> float:
    return 0.25 + 0.08 * min(max(map(len, names)), _LONGEST_NAME)


def curves_chart(curves: pd.DataFrame, colour: str) -> str:
    figure, axes = canvas(2.1, width=3.3, left=0.55, right=0.55, bottom=0.5)
    loss, valid = (_thinned(curves[["step", name]].dropna()) for name in (LOSS, MONITOR))
    axes.plot(loss.step, loss[LOSS], color=GREY, linewidth=1.6, marker="." if len(loss) == 1 else "")
    axes.set_xlabel("step")
    axes.locator_params(nbins=3)
    axes.locator_params(axis="x", integer=True)
    axes.ticklabel_format(useOffset=False)
    axes.grid(axis="y")
    if len(valid):
        right, merit = axes.twinx(), 100 * valid[MONITOR]
        right.plot(valid.step, merit, color=colour, linewidth=1.8, marker="o", markevery=[int(merit.argmax())])
        right.locator_params(axis="y", nbins=3)
        right.ticklabel_format(axis="y", useOffset=False)
        right.tick_params(axis="y", colors=colour)
    return picture(figure)


def _thinned(points: pd.DataFrame) -> pd.DataFrame:
    """Evenly spaced rows, and the highest."""
    if len(points) <= _MOST_POINTS:
        return points
    rows = np.linspace(0, len(points) - 1, _MOST_POINTS).astype(int)
    return points.iloc[np.union1d(rows, points.iloc[:, 1].argmax())]


def reliability(calibration: Calibration, test_scores: np.ndarray, missing: float, unranked: int = 0) -> pd.DataFrame:
    """For bins of the training graph's open pairs, the `predicted` and the `observed` share that are missing links.

    The probabilities are made as for a list, but as if the test links were unknown too. Those are then a random
    sample of the missing links, so their count in a bin says how many it holds; `low` and `high` are that
    count's exact 95% Poisson interval. `unranked` further test links have no score.
    """
    tested, others, weight = len(test_scores), calibration.others, calibration.others_weight
    known, unknown = (
        calibration.num_known - tested - unranked,
        tested + unranked + calibration.expected_missing(missing),
    )
    before = replace(calibration, open_pairs=others, open_weight=weight, num_known=known, num_tested=0)
    expected = weight * before.probabilities(others, unknown / (known + unknown))
    cuts = _CUTS if tested >= _ENOUGH_LINKS else _FEW_CUTS
    edges = np.unique(np.quantile(others, cuts, weights=expected, method="inverted_cdf"))
    edges = edges[edges > others.min()]

    def totals(scores: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(np.digitize(scores, edges), weights, len(edges) + 1)

    pairs, found = totals(others, weight), totals(test_scores)
    low, high = np.nan_to_num(gammaincinv(found, 0.025)), gammaincinv(found + 1, 0.975)
    shares = {"observed": found, "low": low, "high": high}
    shares = {name: np.minimum(count * unknown / tested / pairs, 1) for name, count in shares.items()}
    return pd.DataFrame({"predicted": totals(others, expected) / pairs} | shares)


def reliability_chart(table: pd.DataFrame) -> str:
    least = max(int(np.floor(np.log10(table[table > 0].min().min()))), -_MOST_DECADES)
    powers = np.arange(0, min(least, -1) - 1, -1)
    at = np.log10(table.clip(10.0 ** powers[-1]))
    figure, axes = canvas(3.3, left=1.0, right=0.3)
    axes.plot([powers[-1], 0], [powers[-1], 0], color=GREY, linestyle="--", linewidth=1.2)
    axes.vlines(at.predicted, at.low, at.high, color=ACCENT, linewidth=1.3)
    axes.plot(at.predicted, at.observed, "o", color=ACCENT, markeredgecolor="white", markersize=7)
    ticks = powers[:: 1 + len(powers) // 6]
    labels = [f"{10.0 ** (power + 2):.{max(-power - 2, 0)}f}%" for power in ticks]
    axes.set_xticks(ticks, labels)
    axes.set_yticks(ticks, labels)
    axes.set(xlabel="predicted probability", ylabel="observed share")
    axes.grid()
    return picture(figure)
