"""Exact counts of walks, and the Katz index that sums them. Walks through hubs are counted by dense sweeps.

Walks through hubs are counted by dense sweeps, many hubs at a time. The rest are counted by meeting in
the middle, which is cheap once the hubs are gone. The counts are whole numbers, exact up to 2^53, so how
the work is divided changes no result, and pairs that tie in theory tie in fact.
"""

import numpy as np
from scipy import sparse

from link_moe.graph import Graph, Pairs
from link_moe.kernels.compiling import ends_by_degree, for_each_worker, group_by, in_parallel, kernel, prefetch_rows
from link_moe.kernels.neighbours import Rows, from_busier_end, rows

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


KATZ_DECAY = 0.005


def katz(graph: Graph, pairs: Pairs, steps: int) -> np.ndarray:
    """[P]: the sum over l = 1..steps of KATZ_DECAY^l times the number of walks of length l."""
    return _decayed(walk_counts(graph, pairs, steps))


def directed_katz(graph: Graph, pairs: Pairs, steps: int) -> np.ndarray:
    """The same for the walks from source to target."""
    return _decayed(directed_walk_counts(graph, pairs, steps))


def walk_counts(graph: Graph, pairs: Pairs, steps: int, num_hubs: int | None = None) -> np.ndarray:
    """[P, steps]: the walks of length 1 to `steps`. `num_hubs` affects the speed alone."""
    graph = graph.simple()
    links, (low, high) = (graph.indptr, graph.indices), ends_by_degree(graph, pairs)
    return _count(links, links, high, low, steps, num_hubs)


def directed_walk_counts(graph: Graph, pairs: Pairs, steps: int, num_hubs: int | None = None) -> np.ndarray:
    """The same for the walks from source to target."""

    def count(ahead: sparse.csr_array, behind: sparse.csr_array, anchor: np.ndarray, other: np.ndarray) -> np.ndarray:
        return _count(rows(ahead), rows(behind), anchor, other, steps, num_hubs)

    return from_busier_end(count, graph, pairs)


def _decayed(counts: np.ndarray) -> np.ndarray:
    index = np.zeros(len(counts))
    for count in counts.T[::-1]:
        index = (index + count) * KATZ_DECAY
    return index


def _count(
    ahead: Rows, behind: Rows, anchor: np.ndarray, other: np.ndarray, steps: int, num_hubs: int | None
) -> np.ndarray:
    """The walks from each anchor to the other end along `ahead`, whose transpose is `behind`."""
    if num_hubs is None:
        num_hubs = cheapest_num_hubs(ahead, behind, anchor, other, steps)
    counts, hubs = np.zeros((len(anchor), steps)), busiest(ahead, behind, num_hubs)
    if num_hubs:
        add_walks_through(hubs, ahead, behind, anchor, other, counts)
    onward = without_nodes(ahead, hubs)
    back, degree = onward if behind is ahead else without_nodes(behind, hubs), np.diff(onward[0])
    # Where the counts at the middle are small, narrow ones keep more of a large graph in the cache.
    is_small = int(degree.max(initial=0)) ** ((steps - 1) // 2) < 2**16
    middles = for_each_worker(np.zeros(len(degree), np.uint16 if is_small else np.float64))
    in_parallel(_meet_in_middle, *onward, *back, middles, *group_by(anchor, len(degree)), other, counts)
    return counts


@kernel
def _meet_in_middle(
    worker: int,
    workers: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    back_indptr: np.ndarray,
    back_indices: np.ndarray,
    middles: np.ndarray,
    starts: np.ndarray,
    members: np.ndarray,
    other: np.ndarray,
    counts: np.ndarray,
) -> None:
    middle, steps = middles[worker], counts.shape[1]
    half = (steps + 1) // 2
    # Rows 0 and 1 take turns to hold the anchor's walks, and rows 2 and 3 those of the other end.
    walks, reached = np.zeros((4, len(middle))), np.empty((4, len(middle)), np.uint32)
    for anchor in range(worker, len(middle), workers):
        group = members[starts[anchor] : starts[anchor + 1]]
        if len(group) == 0:
            continue
        row, size = 0, 1
        walks[0, anchor], reached[0, 0] = 1.0, anchor
        for step in range(half - 1):
            size = _advance(indptr, indices, walks, reached, row, size)
            row ^= 1
            for pair in group:
                counts[pair, step] += walks[row, other[pair]]
        # The last step is most of the work, so it keeps no list of the nodes that it reaches.
        rim = reached[row, :size]
        prefetch_rows(indptr, indices, rim)
        for node in rim:
            arriving, walks[row, node] = middle.dtype.type(walks[row, node]), 0.0
            for entry in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
                middle[np.uint32(indices[entry])] += arriving
        for pair in group:
            counts[pair, half - 1] += middle[other[pair]]
            row, size = 2, 1
            walks[2, other[pair]], reached[2, 0] = 1.0, other[pair]
            for step in range(half, steps):
                if step > half:
                    size = _advance(back_indptr, back_indices, walks, reached, row, size)
                    row ^= 1
                prefetch_rows(back_indptr, back_indices, reached[row, :size])
                total = 0.0
                for node in reached[row, :size]:
                    onward = 0.0
                    for entry in range(np.uint64(back_indptr[node]), np.uint64(back_indptr[node + 1])):
                        onward += middle[np.uint32(back_indices[entry])]
                    total += walks[row, node] * onward
                counts[pair, step] += total
            for node in reached[row, :size]:
                walks[row, node] = 0.0
        for node in rim:
            for entry in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
                middle[np.uint32(indices[entry])] = 0


@kernel
def _advance(
    indptr: np.ndarray, indices: np.ndarray, walks: np.ndarray, reached: np.ndarray, row: int, size: int
) -> int:
    """Move the walks of `row` one step on, into its twin row, and return how many nodes they reach."""
    twin, twin_size = row ^ 1, 0
    for node in reached[row, :size]:
        for entry in range(indptr[node], indptr[node + 1]):
            neighbour = np.uint32(indices[entry])
            if walks[twin, neighbour] == 0.0:
                reached[twin, twin_size] = neighbour
                twin_size += 1
            walks[twin, neighbour] += walks[row, node]
        walks[row, node] = 0.0
    return twin_size
