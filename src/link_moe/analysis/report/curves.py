"""A picture of one model's training."""

import numpy as np
import pandas as pd

from link_moe.analysis.report.drawing import GREY, canvas, picture
from link_moe.nn.curves import LOSS
from link_moe.nn.scorer import MONITOR

_MOST_POINTS = 150  # a larger graph takes more steps, and the page must not grow with it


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
        twin, merit = axes.twinx(), 100 * valid[MONITOR]
        twin.plot(valid.step, merit, color=colour, linewidth=1.8, marker="o", markevery=[int(merit.argmax())])
        twin.locator_params(axis="y", nbins=3)
        twin.ticklabel_format(axis="y", useOffset=False)
        twin.tick_params(axis="y", colors=colour)
    return picture(figure)


def _thinned(points: pd.DataFrame) -> pd.DataFrame:
    """Evenly spaced rows, and the highest."""
    if len(points) <= _MOST_POINTS:
        return points
    rows = np.linspace(0, len(points) - 1, _MOST_POINTS).astype(int)
    return points.iloc[np.union1d(rows, points.iloc[:, 1].argmax())]
