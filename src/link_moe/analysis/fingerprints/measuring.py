"""A dataset's fingerprint over several seeds."""

import operator
from collections.abc import Iterable, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from link_moe.analysis.benchmark.source_code import source_digest
from link_moe.analysis.fingerprints.perturbations import FEATURES, ORIGINAL, PERTURBATIONS
from link_moe.analysis.fingerprints.trial import Trial
from link_moe.data.sources import load_split
from link_moe.data.split import Split
from link_moe.digests import digest
from link_moe.errors import LinkMoeError
from link_moe.files import read_json, write_json
from link_moe.io.options import ReadOptions
from link_moe.mixture.cache import kept
from link_moe.mixture.progress import Progress, logged_progress

_CODE = tuple(f"analysis/fingerprints/{name}.py" for name in ("perturbations", "probe", "trial"))
_LEAST_AUROC = 0.01  # keeps the logarithm finite


def fingerprint(
    data: Any,
    *,
    features: Any = None,
    directed: bool | None = None,
    bipartite: bool | None = None,
    time: str | int | None = None,
    source: str | int | None = None,
    target: str | int | None = None,
    label: str | int | None = None,
    format: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    encoding: str = "utf-8",
    seeds: Sequence[int] = (0, 1, 2),
) -> pd.DataFrame:
    """How a quick model's test AUROC changes when it is retrained under each perturbation of the graph.

    The arguments are those of `link_moe.fit`, and each of `seeds` acts as its `seed`.

    Returns:
        A row for the original graph and for each of 11 perturbations, with the columns `perturbation`, `kind`,
        `auroc` (the mean), `effect` (log2 of `auroc` over the original's), their standard deviations over the seeds
        `auroc_sd` and `effect_sd`, and `landed` (the mean number of held-out pairs that became links).
        Without features, the six rows of that kind hold NaN.
    """
    reading = ReadOptions.among(locals())
    splits = ((seed, load_split(data, features, seed, reading)) for seed in checked_seeds(seeds))
    return measure(splits, logged_progress)


def checked_seeds(seeds: Sequence[int]) -> list[int]:
    found = [operator.index(seed) for seed in seeds]
    if not found or min(found) < 0 or len(set(found)) < len(found):
        raise LinkMoeError(f"the seeds must be distinct whole numbers such as 0, 1, 2, not {found}")
    return found


def checked_split(split: Split) -> Split:
    if split.graph.num_relations:
        raise LinkMoeError(f"{split.name}: has typed links, and a fingerprint is defined for untyped ones only")
    if "test" not in split.sets:
        raise LinkMoeError(f"{split.name}: has no test links, which a fingerprint needs")
    return split


def measure(splits: Iterable[tuple[int, Split]], progress: Progress, cache: Path | None = None) -> pd.DataFrame:
    """From each seed and its split. Each training's result is kept in `cache`, under a digest of all behind it."""
    results = []
    for seed, split in splits:
        checked_split(split)
        trial, key = Trial(split, seed), [split.training_digest, split.sets["test"].digest, seed]
        names = [name for name, each in PERTURBATIONS.items() if split.graph.num_features or each.kind != FEATURES]
        with progress(f"seed {seed}", len(names)) as advance:
            for name in names:
                make = partial(trial.measure, name)
                file = f"{digest(key, name, version('link-moe'), source_digest(_CODE))[:24]}.json"
                found = make() if cache is None else kept(cache / file, read_json, write_json, make)
                results.append({"perturbation": name, "seed": seed, **found})
                advance()
    return summarised(pd.DataFrame(results))


def summarised(results: pd.DataFrame) -> pd.DataFrame:
    """From a row for each perturbation and seed. An effect compares the means, and its spread each seed with itself."""
    auroc, landed = (
        results.pivot(index="seed", columns="perturbation", values=column).reindex(columns=list(PERTURBATIONS))
        for column in ("auroc", "landed")
    )
    floored = auroc.clip(lower=_LEAST_AUROC)
    columns = {
        "kind": pd.Series({name: each.kind for name, each in PERTURBATIONS.items()}),
        "auroc": auroc.mean(),
        "auroc_sd": auroc.std(),
        "effect": np.log2(floored.mean() / floored.mean()[ORIGINAL]),
        "effect_sd": np.log2(floored.div(floored[ORIGINAL], axis=0)).std(),
        "landed": landed.mean(),
    }
    return pd.DataFrame(columns).rename_axis("perturbation").reset_index()
