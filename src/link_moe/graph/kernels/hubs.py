"""The walks that pass through hubs, counted by dense sweeps of many hubs at a time."""

import numpy as np
from scipy import sparse

from link_moe.graph.kernels.directions import Rows
from link_moe.graph.kernels.parallel import in_parallel, kernel

_LANES = 16  # hubs in one sweep
_NODES_IN_CACHE = 2**19  # past about this many, a sweep waits on main memory


def busiest(ahead: Rows, behind: Rows, count: int) -> np.ndarray:
    """The `count` nodes with the most links."""
    degree = np.diff(ahead[0]) + np.diff(behind[0])
    return np.argpartition(-degree, count)[:count] if count < len(degree) else np.arange(len(degree))


def without_nodes(links: Rows, nodes: np.ndarray) -> Rows:
    if len(nodes) == 0:
        return links
    (indptr, indices), gone = links, np.zeros(len(links[0]) - 1, bool)
    gone[nodes] = True
    dropped = gone[indices] | np.repeat(gone, np.diff(indptr))
    indptr, indices = indptr - np.flatnonzero(dropped).searchsorted(indptr), indices[~dropped]
    indptr.flags.writeable = indices.flags.writeable = False
    return indptr, indices


def cheapest_num_hubs(ahead: Rows, behind: Rows, anchor: np.ndarray, other: np.ndarray, steps: int) -> int:
    """Costs are rough counts of entries visited."""
    num_nodes, num_entries = len(ahead[0]) - 1, len(ahead[1])
    entry_cost = 4 if num_nodes <= _NODES_IN_CACHE else 16
    sweep_cost = entry_cost * steps * (num_entries + 4 * num_nodes) + 4 * steps**2 * len(other)
    visits = [2.0 * (np.bincount(anchor, minlength=num_nodes) > 0), np.bincount(other, minlength=num_nodes)]
    best_cost, best, num_hubs = np.inf, 0, 0
    while (cost := sweep_cost * num_hubs / _LANES) < best_cost:
        kept = np.ones(num_nodes, np.float32)
        kept[busiest(ahead, behind, num_hubs)] = 0
        onward = _reach(ahead, kept, (steps + 1) // 2)
        back = onward if behind is ahead else _reach(behind, kept, steps // 2)
        cost += sum(visits[0] @ walks for walks in onward) + sum(visits[1] @ walks for walks in back[: steps // 2])
        if cost < best_cost:
            best_cost, best = cost, num_hubs
        if num_hubs >= num_nodes:
            break
        num_hubs = max(_LANES, 3 * num_hubs)
    return best


def _reach(links: Rows, kept: np.ndarray, steps: int) -> list[np.ndarray]:
    """For each step, how many entries the walks among `kept` nodes read from each node."""
    indptr, indices = links
    narrow = indptr.astype(np.int32) if len(indices) < 2**31 else indptr  # or SciPy would widen a copy of `indices`
    matrix = sparse.csr_array((np.ones(len(indices), np.float32), indices, narrow), (len(kept), len(kept)))
    walks = [kept]
    for _ in range(steps):
        walks.append(np.minimum(kept * (matrix @ walks[-1]), len(indices)))
    return walks[1:]


def add_walks_through(
    hubs: np.ndarray,
    ahead: Rows,
    behind: Rows,
    source: np.ndarray,
    target: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Cut each walk at its first hub: a part that meets no other hub, then a free part."""
    num_nodes, steps = len(ahead[0]) - 1, counts.shape[1]
    no_node, is_hub = np.zeros((2, num_nodes), dtype=bool)
    is_hub[hubs] = True
    avoiding, free = np.empty((2, steps + 1, num_nodes, _LANES))
    parts = ((avoiding, ahead, is_hub), (free, behind, no_node))
    for start in range(0, len(hubs), _LANES):
        block = hubs[start : start + _LANES]
        for walks, links, barred in parts:
            walks[0] = 0
            walks[0, block, np.arange(len(block))] = 1
            for step in range(steps):
                in_parallel(_sweep, *links, barred, walks[step], walks[step + 1])
        in_parallel(_join_at_hubs, avoiding, free, source, target, counts)


@kernel
def _sweep(
    worker: int,
    workers: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    barred: np.ndarray,
    before: np.ndarray,
    after: np.ndarray,
) -> None:
    total = np.empty(_LANES)
    for node in range(len(barred) * worker // workers, len(barred) * (worker + 1) // workers):
        total[:] = 0.0
        if not barred[node]:
            for entry in range(indptr[node], indptr[node + 1]):
                neighbour = np.uint32(indices[entry])  # unsigned, to skip the test for a negative index
                for lane in range(_LANES):
                    total[lane] += before[neighbour, lane]
        for lane in range(_LANES):
            after[node, lane] = total[lane]


@kernel
def _join_at_hubs(
    worker: int,
    workers: int,
    avoiding: np.ndarray,
    free: np.ndarray,
    source: np.ndarray,
    target: np.ndarray,
    counts: np.ndarray,
) -> None:
    total = np.empty(_LANES)
    for pair in range(len(source) * worker // workers, len(source) * (worker + 1) // workers):
        u, v = source[pair], target[pair]
        for length in range(1, counts.shape[1] + 1):
            total[:] = 0.0
            for first in range(length + 1):
                for lane in range(_LANES):
                    total[lane] += avoiding[first, u, lane] * free[length - first, v, lane]
            for lane in range(_LANES):
                counts[pair, length - 1] += total[lane]
