"""Logits and heuristics on disk, keyed by digests of the graph, the ordered pairs and the model."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np

from link_moe.data.pair_set import PairSet
from link_moe.digests import digest
from link_moe.errors import LinkMoeError
from link_moe.files import read_arrays, write_arrays

log = logging.getLogger(__name__)

Value = TypeVar("Value")

_MISMATCHES = {
    "graph": "another graph",
    "pairs": "other pairs, or another order of them",
    "model": "another model",
}


class StaleCacheError(LinkMoeError):
    """The file is sound, but was made for something else."""


def read_cache(path: Path, pair_set: PairSet, model: str) -> np.ndarray:
    saved = read_arrays(path)
    for part, expected in _key(pair_set, model).items():
        if saved.get(part) != expected:
            raise StaleCacheError(f"{path}: the cache was made for {_MISMATCHES[part]}")
    values = saved.get("values")
    if not isinstance(values, np.ndarray) or saved.get("contents") != digest(values):
        raise LinkMoeError(f"{path}: the cache is damaged; its digest has changed")
    return values


def cached(path: Path, pair_set: PairSet, model: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """The values in `path` if they are the right ones; else `compute()`, which is then saved there."""
    if path.exists():
        try:
            return read_cache(path, pair_set, model)
        except StaleCacheError:
            pass
        except LinkMoeError as error:
            log.warning("%s; computing it again", error)
    values = compute()
    write_arrays(path, {"values": values, "contents": digest(values), **_key(pair_set, model)})
    return values


def kept(
    path: Path, read: Callable[[Path], Value], write: Callable[[Path, Value], None], make: Callable[[], Value]
) -> Value:
    """For a file whose name holds its recipe."""
    if path.exists():
        try:
            return read(path)
        except LinkMoeError as error:
            log.warning("%s; computing it again", error)
    write(path, value := make())
    return value


def _key(pair_set: PairSet, model: str) -> dict[str, str]:
    return {"graph": pair_set.graph.digest, "pairs": pair_set.pairs.digest, "model": model}
