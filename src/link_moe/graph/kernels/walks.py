"""Exact counts of walks, and the Katz index that sums them.

Walks through hubs are counted by dense sweeps, many hubs at a time. The rest are counted by meeting in
the middle, which is cheap once the hubs are gone. The counts are whole numbers, exact up to 2^53, so how
the work is divided changes no result, and pairs that tie in theory tie in fact.
"""

import numpy as np
from scipy import sparse

from link_moe.graph import Graph, Pairs
from link_moe.graph.kernels.directions import Rows, from_busier_end, rows
from link_moe.graph.kernels.hubs import add_walks_through, busiest, cheapest_num_hubs, without_nodes
from link_moe.graph.kernels.parallel import ends_by_degree, for_each_worker, group_by, in_parallel, kernel
from link_moe.graph.kernels.prefetch import prefetch_rows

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
