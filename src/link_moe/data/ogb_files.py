"""The files of a dataset in OGB's layout, read and checked.

They are read directly: ogb's dataset classes prompt on standard input and unpickle without limits.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from link_moe.errors import LinkMoeError, counted
from link_moe.files import reading
from link_moe.graph import Pairs


@dataclass(frozen=True)
class OgbPart:
    """The arrays of `train`, `valid` or `test`, whose rows keep their order."""

    origin: str
    arrays: dict[str, np.ndarray]
    num_nodes: int

    @property
    def directed(self) -> bool:
        return "source_node" in self.arrays

    def links(self) -> Pairs:
        if not self.directed:
            return Pairs.from_array(self._nodes("edge", None, 2))
        source = self._nodes("source_node", None)
        return Pairs(torch.from_numpy(source), torch.from_numpy(self._nodes("target_node", len(source))))

    def negatives(self) -> tuple[Pairs, int]:
        """And how many each link has of its own, or 0 if they are shared."""
        if not self.directed:
            return Pairs.from_array(self._nodes("edge_neg", None, 2)), 0
        source = self.links().source
        targets = self._nodes("target_node_neg", len(source), None)
        return Pairs(source.repeat_interleave(targets.shape[1]), torch.from_numpy(targets.ravel())), targets.shape[1]

    def per_link(self, name: str) -> np.ndarray:
        values = self._array(name, "iuf", len(self.arrays["edge"]))
        for row in np.flatnonzero(~np.isfinite(values))[:1]:
            raise LinkMoeError(f"{self.origin}, row {row} of {name}: not a finite number")
        return values

    def _nodes(self, name: str, *shape: int | None) -> np.ndarray:
        values = self._array(name, "iu", *shape)
        for place in np.argwhere((values < 0) | (values >= self.num_nodes))[:1]:
            raise LinkMoeError(
                f"{self.origin}, row {place[0]} of {name}: "
                f"node {values[tuple(place)]} is not among the {counted(self.num_nodes, 'node')}"
            )
        return values.astype(np.int64, copy=False)

    def _array(self, name: str, kinds: str, *shape: int | None) -> np.ndarray:
        """None in `shape` allows any size but 0."""
        if name not in self.arrays:
            raise LinkMoeError(f"{self.origin}: lacks the array {name}")
        values = self.arrays[name]
        fits = values.ndim == len(shape) and all(
            size in (None, found) for size, found in zip(shape, values.shape, strict=True)
        )
        if not (fits and values.size and values.dtype.kind in kinds):
            wanted = ", ".join(str(size or "any") for size in shape)
            raise LinkMoeError(
                f"{self.origin}: {name} must be {'numbers' if 'f' in kinds else 'integers'} of shape [{wanted}], "
                f"not {values.dtype} of {list(values.shape)}"
            )
        return values


def read_table(path: Path, dtype: type) -> np.ndarray:
    with reading(path, "CSV"):
        return pd.read_csv(path, header=None, dtype=dtype).to_numpy()


def read_parts(folder: Path, num_nodes: int) -> dict[str, OgbPart]:
    """`train`, `valid` and, if it is there, `test`: each from a file of its own, or all from `split_dict.pt`."""
    together, parts = folder / "split_dict.pt", {}
    saved = _load(together) if together.exists() else None
    for name in ("train", "valid", "test"):
        path = folder / f"{name}.pt" if saved is None else together
        with reading(path, "an OGB split"):
            if name != "test" or (path.exists() if saved is None else name in saved):
                arrays = _load(path) if saved is None else saved[name]
                origin = str(path) if saved is None else f"{path}, {name}"
                parts[name] = OgbPart(origin, {key: np.asarray(each) for key, each in arrays.items()}, num_nodes)
    return parts


def _load(path: Path) -> Any:
    rebuild = np.empty(0).__reduce__()[0]
    allowed: list[Any] = [rebuild, (rebuild, "numpy.core.multiarray._reconstruct"), np.ndarray, np.dtype]
    allowed += [type(np.dtype(kind)) for kind in ("i4", "i8", "f4", "f8")]
    with reading(path, "an OGB split"), torch.serialization.safe_globals(allowed):
        return torch.load(path, weights_only=True)
