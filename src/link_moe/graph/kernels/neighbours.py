"""Degrees, and counts of the short paths between two nodes."""

import numpy as np
from scipy import sparse

from link_moe.graph import Graph, Pairs
from link_moe.graph.kernels.directions import from_busier_end, out_and_in, rows
from link_moe.graph.kernels.parallel import checked_ends, ends_by_degree, group_by, in_parallel, kernel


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
    low, high = ends_by_degree(graph, pairs)
    links = (graph.indptr, graph.indices)
    return _common(links + links, graph.degree, high, low)


def directed_neighbour_counts(graph: Graph, pairs: Pairs) -> np.ndarray:
    """The same over the w with u -> w -> v, where d_w is the in-degree plus the out-degree."""

    def count(ahead: sparse.csr_array, behind: sparse.csr_array, anchor: np.ndarray, other: np.ndarray) -> np.ndarray:
        return _common(rows(ahead) + rows(behind), np.diff(ahead.indptr) + np.diff(behind.indptr), anchor, other)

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


def _common(links: tuple[np.ndarray, ...], degree: np.ndarray, anchor: np.ndarray, other: np.ndarray) -> np.ndarray:
    shares = np.stack([(degree > 1) / np.log(np.maximum(degree, 2)), 1 / np.maximum(degree, 1)], axis=1)
    counts = np.empty((len(anchor), 3))
    in_parallel(_count_common, *links, shares, *group_by(anchor, len(degree)), other, counts)
    return counts


@kernel
def _count_common(
    worker: int,
    workers: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    back_indptr: np.ndarray,
    back_indices: np.ndarray,
    shares: np.ndarray,
    starts: np.ndarray,
    members: np.ndarray,
    other: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Mark the neighbours of each anchor once, then scan the shorter row of each of its pairs."""
    marked_by = np.full(len(shares), -1, np.int32)
    for anchor in range(worker, len(shares), workers):
        if starts[anchor] == starts[anchor + 1]:
            continue
        for entry in range(indptr[anchor], indptr[anchor + 1]):
            marked_by[indices[entry]] = anchor
        for pair in members[starts[anchor] : starts[anchor + 1]]:
            common = adamic_adar = resource = 0.0
            for entry in range(back_indptr[other[pair]], back_indptr[other[pair] + 1]):
                node = back_indices[entry]
                if marked_by[node] == anchor:
                    common += 1
                    adamic_adar += shares[node, 0]
                    resource += shares[node, 1]
            counts[pair, 0], counts[pair, 1], counts[pair, 2] = common, adamic_adar, resource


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
    reached_by = np.full(len(damping), -1, np.int32)
    arrivals = np.empty((len(damping), 2))
    for anchor in range(worker, len(damping), workers):
        if starts[anchor] == starts[anchor + 1]:
            continue
        for first in indices[indptr[anchor] : indptr[anchor + 1]]:
            for entry in range(indptr[first], indptr[first + 1]):
                second = indices[entry]
                if reached_by[second] != anchor:
                    reached_by[second] = anchor
                    arrivals[second, 0] = arrivals[second, 1] = 0.0
                arrivals[second, 0] += 1
                arrivals[second, 1] += damping[first]
        for pair in members[starts[anchor] : starts[anchor + 1]]:
            raw = damped = 0.0
            for entry in range(indptr[other[pair]], indptr[other[pair] + 1]):
                second = indices[entry]
                if reached_by[second] == anchor:
                    raw += arrivals[second, 0]
                    damped += arrivals[second, 1] * damping[second]
            counts[pair, 0], counts[pair, 1] = raw, damped
