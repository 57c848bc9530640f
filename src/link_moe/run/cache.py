"""Logits and heuristics on disk, keyed by digests of the graph, the ordered pairs and the model.

A cache is a `.npy` file of float64 rows, with its key after them as JSON, so that one rename commits both.
"""

import hashlib
import json
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from link_moe.errors import LinkMoeError
from link_moe.files import reading, writing
from link_moe.tasks.ranking import RankingSet

log = logging.getLogger(__name__)

Value = TypeVar("Value")

ROWS_PER_CHUNK = 2**21
_MAPPED = os.name != "nt"  # Windows can neither replace nor delete a file that is mapped
_MISMATCHES = {
    "graph": "another graph",
    "pairs": "other pairs, or another order of them",
    "model": "another model",
}


class StaleCacheError(LinkMoeError):
    """The file is sound, but was made for something else."""


def read_cache(path: Path, ranking_set: RankingSet, model: str) -> np.ndarray:
    """Mapped into memory, except on Windows. Writing to the array never reaches the file."""
    with reading(path, "a cache"), path.open("rb") as file:
        if _MAPPED:
            values: Any = np.lib.format.open_memmap(path, "c")
            file.seek(values.offset + values.nbytes)
        else:
            values = np.lib.format.read_array(file)
        saved = json.load(file)
        for part, expected in _key(ranking_set, model).items():
            if saved[part] != expected:
                raise StaleCacheError(f"{path}: the cache was made for {_MISMATCHES[part]}")
        if values.dtype != np.float64 or saved["contents"] != hashlib.sha256(values.data).hexdigest():
            raise LinkMoeError(f"{path}: the cache is damaged; its digest has changed")
    return np.asarray(values)


def cached(path: Path, ranking_set: RankingSet, model: str, compute: Callable[[slice], np.ndarray]) -> np.ndarray:
    """The values in `path` if they are the right ones; else `compute(rows)` fills the file, some rows at a time."""
    if path.exists():
        try:
            return read_cache(path, ranking_set, model)
        except StaleCacheError:
            pass
        except LinkMoeError as error:
            log.warning("%s; computing it again", error)
    contents = hashlib.sha256()
    # Through the file and not a map: on a full disk, writing to a map kills the process.
    with writing(path) as file:
        for start in range(0, max(len(ranking_set), 1), ROWS_PER_CHUNK):
            chunk = np.ascontiguousarray(compute(slice(start, start + ROWS_PER_CHUNK)), np.float64)
            if not start:
                header = np.lib.format.header_data_from_array_1_0(chunk)
                np.lib.format.write_array_header_1_0(file, header | {"shape": (len(ranking_set), *chunk.shape[1:])})
            file.write(chunk.data)
            contents.update(chunk.data)
        file.write(json.dumps(_key(ranking_set, model) | {"contents": contents.hexdigest()}).encode())
    return read_cache(path, ranking_set, model)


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


def _key(ranking_set: RankingSet, model: str) -> dict[str, str]:
    return {"graph": ranking_set.graph.digest, "pairs": ranking_set.pairs.digest, "model": model}
