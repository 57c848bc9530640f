"""Pairs of nodes, as an expert is asked about them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from link_moe.digests import digest


@dataclass(frozen=True, eq=False)
class Pairs:
    """P ordered pairs of node indices, each with a relation if the graph is typed, and never a label.

    Where events repeat, a pair may have the `time` at which it is asked about. Without one, that is after all events.
    """

    source: Tensor
    target: Tensor
    relation: Tensor | None = None
    time: Tensor | None = None

    def __post_init__(self) -> None:
        shapes = [list(column.shape) for column in self._columns()]
        if self.source.ndim != 1 or any(shape != shapes[0] for shape in shapes):
            raise ValueError(f"Pairs needs columns of one shape [P], but got {shapes}.")

    @classmethod
    def from_array(cls, rows: np.ndarray) -> "Pairs":
        """From integers of shape [P, 2], or [P, 3] with the relation last."""
        return cls(*torch.from_numpy(np.array(rows.T, dtype=np.int64, order="C")))

    @classmethod
    def concat(cls, *parts: "Pairs") -> "Pairs":
        times = [part.time for part in parts if part.time is not None]
        joined = cls(*map(torch.cat, zip(*(part._columns() for part in parts), strict=True)))
        return joined.at(torch.cat(times)) if len(times) == len(parts) else joined

    def at(self, time: Any) -> "Pairs":
        return Pairs(self.source, self.target, self.relation, None if time is None else torch.as_tensor(time))

    def __len__(self) -> int:
        return self.source.shape[0]

    def __getitem__(self, rows: Any) -> "Pairs":
        some = Pairs(*(column[rows] for column in self._columns()))
        return some if self.time is None else some.at(self.time[rows])

    def to(self, device: torch.device | str, non_blocking: bool = False) -> "Pairs":
        return Pairs(*(column.to(device, non_blocking=non_blocking) for column in self._columns())).at(self.time)

    def flipped(self) -> "Pairs":
        """Each pair with its ends exchanged."""
        return Pairs(self.target, self.source, self.relation, self.time)

    def chunks(self, size: int) -> Iterator["Pairs"]:
        return (self[start : start + size] for start in range(0, len(self), size))

    def array(self) -> np.ndarray:
        """The inverse of `from_array`."""
        return torch.stack(self._columns(), dim=1).long().cpu().numpy()

    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        """Sources and targets in the form that the kernels take."""
        return self._ends

    @cached_property
    def _ends(self) -> tuple[np.ndarray, np.ndarray]:
        source, target = (np.ascontiguousarray(end.cpu().numpy(), np.int64) for end in (self.source, self.target))
        return source, target

    @cached_property
    def digest(self) -> str:
        return digest(self.array(), *([] if self.time is None else [self.time.numpy()]))

    def _columns(self) -> list[Tensor]:
        return [self.source, self.target] + ([] if self.relation is None else [self.relation])
