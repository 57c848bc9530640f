"""Common neighbours, counts of walks, and personalised PageRank."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from link_moe.device.current import Device
from link_moe.device.tables import Links, Table, batches, with_table

Rows = tuple[np.ndarray, np.ndarray]
_MOST_SWEPT = 2**23  # entries; in a larger graph a sweep of them all costs more than following the few that matter


def common_sums(
    device: Device, ahead: Rows, behind: Rows, shares: np.ndarray, source: np.ndarray, target: np.ndarray
) -> np.ndarray:
    out, into, sums = Links.of(device, ahead), Links.of(device, behind), device.zeros(len(source), 3)
    worth = torch.nn.functional.pad(device.kept(shares), (1, 0), value=1.0)
    for batch, marked in with_table(device, source, target, len(shares), dtype=torch.uint8):
        marked.put(*out.all_followed(batch.anchors), 1)
        sums[batch.pairs] = marked.pulled(into, batch.slot, batch.other, worth)
    return sums.cpu().numpy()


def three_steps(device: Device, rows: Rows, damping: np.ndarray, anchor: np.ndarray, other: np.ndarray) -> np.ndarray:
    links, counts = Links.of(device, rows), device.zeros(len(anchor), 2)
    worth = torch.nn.functional.pad(device.kept(damping)[:, None], (1, 0), value=1.0)
    for batch, arrivals in with_table(device, anchor, other, len(damping), 2):
        slot, first = links.all_followed(batch.anchors)
        arrivals.spread(links, slot, first, worth[first])
        counts[batch.pairs] = arrivals.pulled(links, batch.slot, batch.other, worth)
    return counts.cpu().numpy()


def walk_counts(
    device: Device, ahead: Rows, behind: Rows, anchor: np.ndarray, other: np.ndarray, steps: int
) -> np.ndarray:
    out, into, counts = Links.of(device, ahead), Links.of(device, behind), device.zeros(len(anchor), steps)
    count = _by_sweeps if len(ahead[1]) <= _MOST_SWEPT else _by_meeting
    for pairs, step, found in count(device, out, into, anchor, other, steps):
        counts[:, step].index_copy_(0, pairs, found)
    return counts.cpu().numpy()


Counted = Iterator[tuple[Tensor, int, Tensor]]  # some pairs, a length less 1, and their walks of that length


def _by_sweeps(device: Device, out: Links, into: Links, anchor: np.ndarray, other: np.ndarray, steps: int) -> Counted:
    size, starts = len(out.degree), into.indptr[:-1].to(into.indices.dtype)
    for batch in batches(device, anchor, other, 2 * size):
        walks = device.zeros(size, len(batch.anchors))
        walks[batch.anchors, batch.slots] = 1
        for step in range(steps):
            walks = embedding_bag(into.indices, walks, starts, mode="sum")
            yield batch.pairs, step, walks[batch.other, batch.slot]


def _by_meeting(device: Device, out: Links, into: Links, anchor: np.ndarray, other: np.ndarray, steps: int) -> Counted:
    """All but the last two steps are taken from the anchor."""
    middle = max(steps - 2, 0)
    for batch, walks in with_table(device, anchor, other, len(out.degree)):
        walks.put(*(reached := (batch.slots, batch.anchors)), 1)
        for step in range(middle):
            values = walks[reached]
            walks.clear()
            reached = walks.spread(out, *reached, values)
            yield batch.pairs, step, walks[batch.slot, batch.other][:, 0]
        yield batch.pairs, middle, walks.pulled(into, batch.slot, batch.other)[:, 0]
        if steps > 1:
            last = device.zeros(len(batch.pairs))
            for owner, before, _ in into.followed(batch.other):
                last.index_add_(0, owner, walks.pulled(into, batch.slot[owner], before)[:, 0])
            yield batch.pairs, middle + 1, last


def pushed(
    table: Table, links: Links, slot: Tensor, start: Tensor, tolerance: float, restart: float
) -> tuple[Tensor, Tensor]:
    """In whole rounds, as on the host. Plane 0 gets PageRank / `restart`. Returns the cells that got any."""
    degree, cells = links.degree.double(), [slot * table.width + start]
    table.put(slot, start, 1)
    node, is_active = start, degree[start] > 0
    while len(slot := slot[is_active]):
        node = node[is_active]
        held = table[slot, node]
        table.put(slot, node, torch.stack([held[:, 0], 0 * held[:, 1]], dim=1))
        shares = (1 - restart) * held[:, 1] / degree[node]
        slot, node = table.spread(links, slot, node, shares[:, None].expand(-1, 2))
        is_active = (table[slot, node][:, 1] >= tolerance * degree[node]) & (degree[node] > 0)
        cells.append(slot * table.width + node)
    reached = torch.cat(cells).unique()
    return reached // table.width, reached % table.width


def pagerank_per_degree(
    device: Device, ahead: Rows, behind: Rows, start: np.ndarray, end: np.ndarray, tolerance: float, restart: float
) -> np.ndarray:
    out, into, found = Links.of(device, ahead), Links.of(device, behind), device.zeros(len(start))
    degree = out.degree
    share = 1 / degree.clamp(min=1).double()
    for batch, table in with_table(device, start, end, len(degree), 2):
        pushed(table, out, batch.slots, batch.anchors, tolerance, restart)
        inflow, own = (
            table.pulled(into, batch.slot, batch.other, share[:, None].expand(-1, 2)),
            batch.anchors[batch.slot],
        )
        rank = restart * ((own == batch.other) + (1 - restart) * inflow[:, 0]) * share[batch.other]
        found[batch.pairs] = rank * (degree[own] > 0)
    return found.cpu().numpy()
