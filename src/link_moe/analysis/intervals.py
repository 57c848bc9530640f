"""What a model scored link by link, how far it is from another, and how sure that is."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from scipy.stats import bootstrap

from link_moe.errors import LinkMoeError
from link_moe.files import read_arrays, reading, write_arrays
from link_moe.tasks.metrics import link_terms
from link_moe.tasks.ranking import RankingSet


@dataclass(frozen=True)
class Result:
    """A figure is the mean of its values in `per_link`.

    Attributes:
        per_link: by metric, [test links]. Empty if the method cannot apply, and then `reason` says why.
        seconds: to train and to score. None for a heuristic, and for a model that was found already trained.
        valid: an expert's validation expected MRR.
        routing: the end-to-end model's loads and entropies in its last epoch.
    """

    per_link: dict[str, np.ndarray] = field(default_factory=dict)
    seconds: float | None = None
    valid: float | None = None
    routing: dict[str, float] = field(default_factory=dict)
    reason: str | None = None

    @property
    def figures(self) -> dict[str, float]:
        return {metric: float(values.mean()) for metric, values in self.per_link.items()}


@dataclass(frozen=True)
class Trial:
    """One dataset with one seed. `results` has the methods, then the experts, then the heuristics."""

    dataset: str
    seed: int
    negatives: str
    test_links: str  # a digest, to tell whether two seeds share them
    results: dict[str, Result]
    protocol: str = ""
    official_metric: str | None = None


def per_link_values(ranking_set: RankingSet, scores: np.ndarray) -> dict[str, np.ndarray]:
    """The terms that `metrics.figures` averages, with a zero for each link that no model can score."""
    if not np.isfinite(scores).all():
        raise LinkMoeError("a score is not finite")
    return link_terms(ranking_set, torch.tensor(scores))


def write_result(path: Path, result: Result) -> None:
    facts = {name: value for name, value in vars(result).items() if name != "per_link"}
    write_arrays(path, result.per_link | {"facts": json.dumps(facts)})


def read_result(path: Path) -> Result:
    with reading(path, "a benchmark's result"):
        arrays = read_arrays(path)
        facts = json.loads(arrays.pop("facts"))
        return Result(arrays, **facts)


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
