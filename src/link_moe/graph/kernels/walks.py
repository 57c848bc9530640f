"""Exact counts of walks, and the Katz index that sums them.

Walks through hubs are counted by dense sweeps, many hubs at a time. The rest are counted by meeting in
the middle, which is cheap once the hubs are gone. The counts are whole numbers, exact up to 2^53, so how
the work is divided changes no result, and pairs that tie in theory tie in fact.
"""

from functools import partial

import numpy as np
from scipy import sparse

from link_moe.graph import Graph, Pairs
from link_moe.graph.kernels.directions import from_busier_end, rows
from link_moe.graph.kernels.parallel import ends_by_degree, group_by, in_parallel, kernel

KATZ_DECAY = 0.005
_LANES = 16  # hubs in one sweep


def katz(graph: Graph, pairs: Pairs, steps: int) -> np.ndarray:
    """[P]: the sum over l = 1..steps of KATZ_DECAY^l times the number of walks of length l."""
    return _decayed(walk_counts(graph, pairs, steps))


def directed_katz(graph: Graph, pairs: Pairs, steps: int) -> np.ndarray:
    """The same for the walks from source to target."""
    return _decayed(directed_walk_counts(graph, pairs, steps))


def walk_counts(graph: Graph, pairs: Pairs, steps: int, num_hubs: int | None = None) -> np.ndarray:
    """[P, steps]: the walks of length 1 to `steps`. `num_hubs` affects the speed alone."""
    graph = graph.simple()
    links, (low, high) = graph.adjacency(), ends_by_degree(graph, pairs)
    return _count(links, links, high, low, steps, num_hubs)


def directed_walk_counts(graph: Graph, pairs: Pairs, steps: int, num_hubs: int | None = None) -> np.ndarray:
    """The same for the walks from source to target."""
    return from_busier_end(partial(_count, steps=steps, num_hubs=num_hubs), graph, pairs)


def _decayed(counts: np.ndarray) -> np.ndarray:
    index = np.zeros(len(counts))
    for count in counts.T[::-1]:
        index = (index + count) * KATZ_DECAY
    return index


def _count(
    ahead: sparse.csr_array,
    behind: sparse.csr_array,
    anchor: np.ndarray,
    other: np.ndarray,
    steps: int,
    num_hubs: int | None,
) -> np.ndarray:
    """The walks from each anchor to the other end along `ahead`, whose transpose is `behind`."""
    by_degree = np.argsort(-np.diff(ahead.indptr) - np.diff(behind.indptr), kind="stable")
    if num_hubs is None:
        num_hubs = _cheapest_num_hubs(ahead, by_degree, anchor, other, steps)
    counts, hubs = np.zeros((len(anchor), steps)), by_degree[:num_hubs]
    if num_hubs:
        _add_walks_through(hubs, ahead, behind, anchor, other, counts)
    rest = rows(_without_nodes(ahead, hubs)) + rows(_without_nodes(behind, hubs))
    in_parallel(_meet_in_middle, *rest, *group_by(anchor, len(by_degree)), other, counts)
    return counts


def _without_nodes(links: sparse.csr_array, nodes: np.ndarray) -> sparse.csr_array:
    kept = np.ones(links.shape[0], np.float32)
    kept[nodes] = 0
    rest = links.copy()
    rest.data = kept[links.indices] * np.repeat(kept, np.diff(links.indptr))
    rest.eliminate_zeros()
    return rest


def _cheapest_num_hubs(
    ahead: sparse.csr_array, by_degree: np.ndarray, anchor: np.ndarray, other: np.ndarray, steps: int
) -> int:
    """Costs are rough counts of entries visited."""
    num_nodes, anchors = len(by_degree), np.unique(anchor)
    sweep_cost = 4 * steps * (ahead.nnz + 4 * num_nodes) + 4 * steps**2 * len(other)
    best_cost, best, num_hubs = np.inf, 0, 0
    while (cost := sweep_cost * num_hubs / _LANES) < best_cost:
        rest = _without_nodes(ahead, by_degree[:num_hubs])
        onward = back = np.ones(num_nodes, np.float32)
        for step in range((steps + 1) // 2):
            onward, back = np.minimum(rest @ onward, rest.nnz), np.minimum(back @ rest, rest.nnz)
            cost += 2 * onward[anchors].sum() + (back[other].sum() if step < steps // 2 else 0)
        if cost < best_cost:
            best_cost, best = cost, num_hubs
        if num_hubs >= num_nodes:
            break
        num_hubs = max(_LANES, 3 * num_hubs)
    return best


def _add_walks_through(
    hubs: np.ndarray,
    ahead: sparse.csr_array,
    behind: sparse.csr_array,
    source: np.ndarray,
    target: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Cut each walk at its first hub: a part that meets no other hub, then a free part."""
    num_nodes, steps = ahead.shape[0], counts.shape[1]
    no_node, is_hub = np.zeros((2, num_nodes), dtype=bool)
    is_hub[hubs] = True
    avoiding, free = np.empty((2, steps + 1, num_nodes, _LANES))
    parts = ((avoiding, rows(ahead), is_hub), (free, rows(behind), no_node))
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


@kernel
def _meet_in_middle(
    worker: int,
    workers: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    back_indptr: np.ndarray,
    back_indices: np.ndarray,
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
                    size = _advance(back_indptr, back_indices, walks, reached, row, size)
                    row ^= 1
                for node in reached[row, :size]:
                    onward = 0.0
                    for entry in range(back_indptr[node], back_indptr[node + 1]):
                        onward += walks[middle, back_indices[entry]]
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
