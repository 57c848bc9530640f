"""Whether the probabilities come true, on the test links, which took no part in fitting them."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import gammaincinv

from link_moe.analysis.report.drawing import ACCENT, GREY, canvas, picture
from link_moe.mixture.calibration import Calibration

# Shares of the expected links at which the bins are cut: finer at the top, where lists are read.
_CUTS, _FEW_CUTS, _ENOUGH_LINKS = (0.2, 0.4, 0.6, 0.75, 0.87, 0.95), (1 / 3, 2 / 3), 100
_MOST_DECADES = 9


def reliability(calibration: Calibration, test_scores: np.ndarray, missing: float) -> pd.DataFrame:
    """For bins of the training graph's open pairs, the `predicted` and the `observed` share that are missing links.

    The probabilities are made as for a list, but as if the test links were unknown too. Those are then a random
    sample of the missing links, so their count in a bin says how many it holds; `low` and `high` are that
    count's exact 95% Poisson interval.
    """
    tested, others, weight = len(test_scores), calibration.others, calibration.others_weight
    known, unknown = calibration.num_known - tested, tested + calibration.expected_missing(missing)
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
