"""Degrees, and counts of the short paths between two nodes."""

import numpy as np
from scipy import sparse

from link_moe.graph import Graph, Pairs
from link_moe.graph.kernels.common import common_sums
from link_moe.graph.kernels.directions import from_busier_end, out_and_in, rows
from link_moe.graph.kernels.parallel import checked_ends, ends_by_degree, group_by, in_parallel, kernel
from link_moe.graph.kernels.prefetch import prefetch_rows


def degrees(graph: Graph, pairs: Pairs) -> np.ndarray:
    """[P, 2]: the lower degree of each pair, and the higher."""
    graph = graph.simple()
    return graph.degree[np.stack(ends_by_degree(graph, pairs), axis=1)]


def directed_degrees(graph: Graph, pairs: Pairs) -> np.ndarray:
    """[P, 2]: the out-degree of each source, and the in-degree of its target."""
    ways = zip(out_and_in(graph), checked_ends(pairs, graph.num_nodes), strict=True)
    return np.stack([np.diff(links.indptr)[end] for links, end in ways], axis=1)


def neighbour_counts(graph: Graph, pairs: Pairs) -> np.ndarray:
    """[P, 3]: sums over the common neighbours w of 1 (CN), 1 / ln d_w (AA) and 1 / d_w (RA).

    A neighbour of degree 1, which only a self pair has, adds nothing to AA.
    """
    graph = graph.simple()
    links = (graph.indptr, graph.indices)
    return common_sums(links, links, graph.degree, *checked_ends(pairs, graph.num_nodes))


def directed_neighbour_counts(graph: Graph, pairs: Pairs) -> np.ndarray:
    """The same over the w with u -> w -> v, where d_w is the in-degree plus the out-degree."""

    def count(ahead: sparse.csr_array, behind: sparse.csr_array, anchor: np.ndarray, other: np.ndarray) -> np.ndarray:
        return common_sums(rows(ahead), rows(behind), np.diff(ahead.indptr) + np.diff(behind.indptr), anchor, other)

    return from_busier_end(count, graph, pairs)


def three_step_walks(graph: Graph, pairs: Pairs) -> np.ndarray:
    """[P, 2]: sums over the walks u-a-b-v of 1, and of 1 / sqrt(d_a d_b).

    Between two nodes that are not adjacent, these walks are the paths of length 3.
    """
    graph = graph.simple()
    low, high = ends_by_degree(graph, pairs)
    damping = 1 / np.sqrt(np.maximum(graph.degree, 1))
    counts = np.empty((len(pairs), 2))
    in_parallel(_count_three, graph.indptr, graph.indices, damping, *group_by(high, graph.num_nodes), low, counts)
    return counts


@kernel
def _count_three(
    worker: int,
    workers: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    damping: np.ndarray,
    starts: np.ndarray,
    members: np.ndarray,
    other: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Walk two steps from each anchor once, then one step from the other end of each of its pairs."""
    arrivals = np.zeros((len(damping), 2))
    for anchor in range(worker, len(damping), workers):
        if starts[anchor] == starts[anchor + 1]:
            continue
        firsts = indices[indptr[anchor] : indptr[anchor + 1]]
        prefetch_rows(indptr, indices, firsts)
        for first in firsts:
            share = damping[first]
            for entry in range(np.uint64(indptr[first]), np.uint64(indptr[first + 1])):
                second = np.uint32(indices[entry])
                arrivals[second, 0] += 1
                arrivals[second, 1] += share
        for pair in members[starts[anchor] : starts[anchor + 1]]:
            raw = damped = 0.0
            for entry in range(np.uint64(indptr[other[pair]]), np.uint64(indptr[other[pair] + 1])):
                second = np.uint32(indices[entry])
                raw += arrivals[second, 0]
                damped += arrivals[second, 1] * damping[second]
            counts[pair, 0], counts[pair, 1] = raw, damped
        for first in firsts:
            for entry in range(np.uint64(indptr[first]), np.uint64(indptr[first + 1])):
                second = np.uint32(indices[entry])
                arrivals[second, 0] = arrivals[second, 1] = 0.0
