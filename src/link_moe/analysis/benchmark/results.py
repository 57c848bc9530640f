"""What one model scored on one dataset with one seed, link by link."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from link_moe.data.pair_set import PairSet
from link_moe.errors import LinkMoeError
from link_moe.files import read_arrays, reading, write_arrays
from link_moe.metrics import link_terms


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


def per_link_values(pair_set: PairSet, scores: np.ndarray) -> dict[str, np.ndarray]:
    """The terms that `metrics.figures` averages, with a zero for each link that no model can score."""
    if not np.isfinite(scores).all():
        raise LinkMoeError("a score is not finite")
    return link_terms(pair_set, torch.tensor(scores))


def write_result(path: Path, result: Result) -> None:
    facts = {name: value for name, value in vars(result).items() if name != "per_link"}
    write_arrays(path, result.per_link | {"facts": json.dumps(facts)})


def read_result(path: Path) -> Result:
    with reading(path, "a benchmark's result"):
        arrays = read_arrays(path)
        facts = json.loads(arrays.pop("facts"))
        return Result(arrays, **facts)
