"""Following the links of many nodes at once.

The nodes of a batch each get a slot, which is a row of one dense table. Only the cells that a step reaches are
written, read and cleared, so the work follows the links walked and not the size of the graph.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from link_moe.device.current import Device


class Links(NamedTuple):
    """The rows of a CSR matrix. Without `data`, each entry is 1."""

    device: Device
    indptr: Tensor
    indices: Tensor
    data: Tensor | None = None
    longest: int | None = None  # the entries of a row beyond so many are left out

    @classmethod
    def of(cls, device: Device, rows: Any) -> "Links":
        """From a SciPy matrix, or from `indptr` and `indices`."""
        if isinstance(rows, tuple):
            return cls(device, device.kept(rows[0]), device.kept(rows[1]))
        return cls(device, device.kept(rows.indptr), device.kept(rows.indices), device.kept(rows.data))

    @property
    def degree(self) -> Tensor:
        return self.indptr.diff()

    def followed(self, rows: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor | float]]:
        """In order and in bounded pieces: each entry's place among `rows`, its column, and its value as [P, 1]."""
        first = self.indptr[rows].long()
        sizes = (self.indptr[rows + 1] - first).clamp(max=self.longest or 2**62)
        for owner, rank in ragged(sizes, self.device.entries):
            place = first[owner] + rank
            yield owner, self.indices[place].long(), 1.0 if self.data is None else self.data[place, None]

    def all_followed(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        owners, columns, _ = zip((rows[:0], rows[:0], 1.0), *self.followed(rows), strict=True)
        return torch.cat(owners), torch.cat(columns)


def ragged(sizes: Tensor, most: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Each (i, j) with j below `sizes[i]`, at most `most` at a time."""
    ends, total = sizes.cumsum(0), int(sizes.sum())
    for start in range(0, total, most):
        numbers = torch.arange(start, min(start + most, total), device=sizes.device)
        owner = torch.searchsorted(ends, numbers, right=True)
        yield owner, numbers - (ends - sizes)[owner]


class Table:
    """[slots, width, planes] of zeros. A cell is named by its slot and its node."""

    def __init__(self, device: Device, slots: int, width: int, planes: int, dtype: torch.dtype) -> None:
        self.width, self.values = width, device.zeros(slots * width, planes, dtype=dtype)
        self._written: list[Tensor] = []

    def __getitem__(self, cells: tuple[Tensor, Tensor]) -> Tensor:
        return self.values[cells[0] * self.width + cells[1]]

    def put(self, slot: Tensor, node: Tensor, values: Tensor | float) -> None:
        self._written.append(cells := slot * self.width + node)
        self.values[cells] = torch.as_tensor(values, device=cells.device).to(self.values.dtype)

    def spread(self, links: Links, slot: Tensor, node: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Add `values` [P, planes] along the links of each node, within its slot. Returns the cells reached, sorted."""
        reached = [slot[:0]]
        for owner, column, weight in links.followed(node):
            cells = slot[owner] * self.width + column
            self.values.index_add_(0, cells, (values[owner] * weight).to(self.values.dtype))
            reached.append(cells.unique())
        self._written.append(cells := reached[-1] if len(reached) <= 2 else torch.cat(reached).unique())
        return cells // self.width, cells % self.width

    def pulled(self, links: Links, slot: Tensor, node: Tensor, scale: Tensor | None = None) -> Tensor:
        """[P, planes]: the sums of the cells along the links of each node. `scale` has a row for each cell's node."""
        sums = links.device.zeros(len(node), self.values.shape[1] if scale is None else scale.shape[1])
        for owner, column, weight in links.followed(node):
            found = self[slot[owner], column].double() * weight
            sums.index_add_(0, owner, found if scale is None else found * scale[column])
        return sums

    def clear(self) -> None:
        while self._written:
            self.values.index_fill_(0, self._written.pop(), 0)


class Batch(NamedTuple):
    """Some distinct anchors, in the order of their slots, and the pairs that have one of them."""

    anchors: Tensor
    slots: Tensor  # 0, 1, 2 and so on
    pairs: Tensor  # places among all the pairs
    slot: Tensor  # of each of those
    other: Tensor


def batches(device: Device, anchor: np.ndarray, other: np.ndarray, width: int) -> Iterator[Batch]:
    """Of as many anchors as a table of this `width` has slots."""
    ordered, order = device.sent(anchor).long().sort(stable=True)
    anchors, slot, counts = ordered.unique_consecutive(return_inverse=True, return_counts=True)
    others, bounds = device.sent(other).long()[order], np.append(0, counts.cpu().numpy().cumsum())
    for start in range(0, len(anchors), size := max(device.cells // max(width, 1), 1)):
        some = anchors[start : start + size]
        rows = slice(bounds[start], bounds[start + len(some)])
        yield Batch(some, device.numbers(len(some)), order[rows], slot[rows] - start, others[rows])


def with_table(
    device: Device,
    anchor: np.ndarray,
    other: np.ndarray,
    width: int,
    planes: int = 1,
    dtype: torch.dtype = torch.float64,
) -> Iterator[tuple[Batch, Table]]:
    """One table serves every batch, and is empty at the start of each."""
    table = None
    for batch in batches(device, anchor, other, width * planes):
        table = table or Table(device, len(batch.anchors), width, planes, dtype)
        yield batch, table
        table.clear()


def best_in_slots(slot: Tensor, values: Tensor, count: Tensor | int) -> tuple[Tensor, Tensor]:
    """The places of each slot's largest values, by slot and then falling, and their ranks from 0.

    `count` is for all slots, or has an entry for each. Tied values keep their order.
    """
    order = values.argsort(descending=True, stable=True)
    slot, within = slot[order].sort(stable=True)
    rank = torch.arange(len(slot), device=slot.device) - torch.searchsorted(slot, slot)
    kept = rank < (count if isinstance(count, int) else count[slot])
    return order[within][kept], rank[kept]
