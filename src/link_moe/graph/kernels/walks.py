"""Exact counts of walks, and the Katz index that sums them.

Walks through hubs are counted by dense sweeps, many hubs at a time. The rest are counted by meeting in
the middle, which is cheap once the hubs are gone. The counts are whole numbers, exact up to 2^53, so how
the work is divided changes no result, and pairs that tie in theory tie in fact.
"""

import numpy as np
from scipy import sparse

from link_moe.graph import Graph, Pairs
from link_moe.graph.kernels.parallel import ends_by_degree, group_by, in_parallel, kernel

KATZ_DECAY = 0.005
_LANES = 16  # hubs in one sweep


def katz(graph: Graph, pairs: Pairs, steps: int) -> np.ndarray:
    """[P]: the sum over l = 1..steps of KATZ_DECAY^l times the number of walks of length l."""
    index = np.zeros(len(pairs))
    for count in walk_counts(graph, pairs, steps).T[::-1]:
        index = (index + count) * KATZ_DECAY
    return index


def walk_counts(graph: Graph, pairs: Pairs, steps: int, num_hubs: int | None = None) -> np.ndarray:
    """[P, steps]: the walks of length 1 to `steps`. `num_hubs` affects the speed alone."""
    graph = graph.simple()
    low, high = ends_by_degree(graph, pairs)
    by_degree = np.argsort(-graph.degree, kind="stable")
    if num_hubs is None:
        num_hubs = _cheapest_num_hubs(graph, by_degree, low, high, steps)
    counts = np.zeros((len(pairs), steps))
    if num_hubs:
        _add_walks_through(by_degree[:num_hubs], graph, low, high, counts)
    rest = _without_nodes(graph, by_degree[:num_hubs])
    indptr, indices = rest.indptr.astype(np.int64), rest.indices.astype(np.int32)
    in_parallel(_meet_in_middle, indptr, indices, *group_by(high, graph.num_nodes), low, counts)
    return counts


def _without_nodes(graph: Graph, nodes: np.ndarray) -> sparse.csr_array:
    kept = np.ones(graph.num_nodes, np.float32)
    kept[nodes] = 0
    rest = graph.adjacency().copy()
    rest.data = kept[graph.indices] * np.repeat(kept, graph.degree)
    rest.eliminate_zeros()
    return rest


def _cheapest_num_hubs(graph: Graph, by_degree: np.ndarray, low: np.ndarray, high: np.ndarray, steps: int) -> int:
    """Costs are rough counts of entries visited."""
    sweep_cost = 4 * steps * (len(graph.indices) + 4 * graph.num_nodes) + 4 * steps**2 * len(low)
    anchors = np.unique(high)
    best_cost, best, num_hubs = np.inf, 0, 0
    while (cost := sweep_cost * num_hubs / _LANES) < best_cost:
        rest = _without_nodes(graph, by_degree[:num_hubs])
        visits = np.ones(graph.num_nodes, np.float32)
        for step in range((steps + 1) // 2):
            visits = np.minimum(rest @ visits, rest.nnz)
            cost += 2 * visits[anchors].sum() + (visits[low].sum() if step < steps // 2 else 0)
        if cost < best_cost:
            best_cost, best = cost, num_hubs
        if num_hubs >= graph.num_nodes:
            break
        num_hubs = max(_LANES, 3 * num_hubs)
    return best


def _add_walks_through(hubs: np.ndarray, graph: Graph, low: np.ndarray, high: np.ndarray, counts: np.ndarray) -> None:
    """Cut each walk at its first hub: a part that meets no other hub, then a free part."""
    steps = counts.shape[1]
    no_node, is_hub = np.zeros((2, graph.num_nodes), dtype=bool)
    is_hub[hubs] = True
    avoiding, free = np.empty((2, steps + 1, graph.num_nodes, _LANES))
    for start in range(0, len(hubs), _LANES):
        block = hubs[start : start + _LANES]
        for walks, barred in ((avoiding, is_hub), (free, no_node)):
            walks[0] = 0
            walks[0, block, np.arange(len(block))] = 1
            for step in range(steps):
                in_parallel(_sweep, graph.indptr, graph.indices, barred, walks[step], walks[step + 1])
        in_parallel(_join_at_hubs, avoiding, free, low, high, counts)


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


@kernel
def _meet_in_middle(
    worker: int,
    workers: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    starts: np.ndarray,
    members: np.ndarray,
    other: np.ndarray,
    counts: np.ndarray,
) -> None:
    num_nodes, steps = len(indptr) - 1, counts.shape[1]
    half = (steps + 1) // 2
    # Rows 0 and 1 take turns to hold the anchor's walks, and rows 2 and 3 those of the other end.
    walks, reached = np.zeros((4, num_nodes)), np.empty((4, num_nodes), np.int32)
    for anchor in range(worker, num_nodes, workers):
        group = members[starts[anchor] : starts[anchor + 1]]
        if len(group) == 0:
            continue
        middle, middle_size = 0, 1
        walks[0, anchor], reached[0, 0] = 1.0, anchor
        for step in range(half):
            middle_size = _advance(indptr, indices, walks, reached, middle, middle_size)
            middle ^= 1
            for pair in group:
                counts[pair, step] += walks[middle, other[pair]]
        for pair in group:
            row, size = 2, 1
            walks[2, other[pair]], reached[2, 0] = 1.0, other[pair]
            for step in range(half, steps):
                if step > half:
                    size = _advance(indptr, indices, walks, reached, row, size)
                    row ^= 1
                for node in reached[row, :size]:
                    onward = 0.0
                    for entry in range(indptr[node], indptr[node + 1]):
                        onward += walks[middle, indices[entry]]
                    counts[pair, step] += walks[row, node] * onward
            for node in reached[row, :size]:
                walks[row, node] = 0.0
        for node in reached[middle, :middle_size]:
            walks[middle, node] = 0.0


@kernel
def _advance(
    indptr: np.ndarray, indices: np.ndarray, walks: np.ndarray, reached: np.ndarray, row: int, size: int
) -> int:
    """Move the walks of `row` one step on, into its twin row, and return how many nodes they reach."""
    twin, twin_size = row ^ 1, 0
    for node in reached[row, :size]:
        for entry in range(indptr[node], indptr[node + 1]):
            neighbour = indices[entry]
            if walks[twin, neighbour] == 0.0:
                reached[twin, twin_size] = neighbour
                twin_size += 1
            walks[twin, neighbour] += walks[row, node]
        walks[row, node] = 0.0
    return twin_size
