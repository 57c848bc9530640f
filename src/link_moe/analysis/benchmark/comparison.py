"""How far a method is from the best single expert, and how sure that is."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy.stats import bootstrap

from link_moe.analysis.benchmark.results import Trial

RESAMPLES = 2000


class Difference(NamedTuple):
    mean: float
    low: float
    high: float


def best_expert(trials: Sequence[Trial]) -> str:
    """By mean validation expected MRR, since test links choose nothing."""
    experts = [name for name, result in trials[0].results.items() if result.valid is not None]
    return max(experts, key=lambda name: fmean(trial.results[name].valid or 0 for trial in trials))


def share_test_links(trials: Sequence[Trial]) -> bool:
    return len({trial.test_links for trial in trials}) == 1


def paired_difference(trials: Sequence[Trial], method: str, expert: str, metric: str) -> Difference:
    """The mean over seeds, with its 95% percentile interval under resampling of the test links."""
    gaps = [
        np.subtract(trial.results[method].per_link[metric], trial.results[expert].per_link[metric], dtype=float)
        for trial in trials
    ]
    if share_test_links(trials):  # one link under three seeds is one observation, and not three
        gaps = [np.mean(gaps, axis=0)]
    mean = float(_mean_of_means(*gaps))
    if min(map(len, gaps)) < 2:
        return Difference(mean, np.nan, np.nan)
    found = bootstrap(gaps, _mean_of_means, n_resamples=RESAMPLES, batch=100, method="percentile", random_state=0)
    return Difference(mean, *map(float, found.confidence_interval))


def _mean_of_means(*samples: np.ndarray, axis: int = -1) -> np.ndarray:
    return np.mean([sample.mean(axis=axis) for sample in samples], axis=0)
