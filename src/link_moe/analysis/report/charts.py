"""Pictures of the analyses. Each function returns an image's address."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from link_moe.analysis.names import shown
from link_moe.analysis.report.drawing import GREY, INK, MUTED, canvas, picture

Colours = Mapping[str, str]
_ROW, _LONGEST_NAME = 0.29, 14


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
