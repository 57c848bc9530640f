"""Neo-GNN's sums over the rows of M = A + beta A^2, which is never stored: one hub would make it dense."""

import numpy as np
from scipy import sparse

from link_moe.graph import Graph, Pairs
from link_moe.kernels.compiling import Rows, in_parallel, kernel, runs_within, workers_for
from link_moe.kernels.neighbours import Groups, ends_by_degree, group_at, undirected


def entry_counts(graph: Graph, beta: float) -> tuple[np.ndarray, sparse.csr_array]:
    """The distinct non-zero values [V] of M, and how often each node's row holds each, [N, V]."""
    graph = graph.simple()
    adjacency, blocks = graph.adjacency().astype(np.int32), []
    for nodes in runs_within(np.minimum(adjacency @ graph.degree, graph.num_nodes)):
        rows = adjacency[nodes]
        codes = rows + 2 * (rows @ adjacency)  # the link in the last bit, and the two-step walks above it
        shape = (len(nodes), 2 * int(graph.degree.max()) + 2)
        blocks.append(sparse.csr_array((np.ones(codes.nnz, np.float32), codes.data, codes.indptr), shape))
        blocks[-1].sum_duplicates()
        blocks[-1] = blocks[-1].copy()  # lets go of the longer arrays
    counts = sparse.vstack(blocks, format="csr")
    used = np.unique(counts.indices)
    values = (used % 2 + beta * (used // 2)).astype(np.float32)
    return values[values > 0], counts[:, used[values > 0]]


def overlaps(graph: Graph, pairs: Pairs, beta: float, weights: np.ndarray) -> np.ndarray:
    """[P]: the sum over nodes w of M_uw M_vw weights_w."""
    sums = np.empty(len(pairs))
    in_parallel(_overlaps, len(pairs), *_grouped(graph, pairs), beta, weights.astype(np.float64), sums)
    return sums


def overlap_gradient(graph: Graph, pairs: Pairs, beta: float, gradient: np.ndarray) -> np.ndarray:
    """[N]: the sum over pairs of M_uw M_vw gradient_uv, which is the transpose of `overlaps`."""
    sums = np.zeros((workers_for(len(pairs)), graph.num_nodes))
    in_parallel(_overlap_gradient, len(pairs), *_grouped(graph, pairs), beta, gradient.astype(np.float64), sums)
    return sums.sum(axis=0)


def _grouped(graph: Graph, pairs: Pairs) -> tuple[Rows, Groups]:
    low, high = ends_by_degree(graph, pairs)
    return undirected(graph).ahead, Groups.of(high, low, graph.num_nodes)


@kernel
def _spread(rows: Rows, anchor: int, beta: float, row: np.ndarray) -> None:
    """Add the anchor's row of M to `row`."""
    indptr, indices = rows
    for first in indices[indptr[anchor] : indptr[anchor + 1]]:
        row[first] += 1.0
        for entry in range(indptr[first], indptr[first + 1]):
            row[indices[entry]] += beta


@kernel
def _clear(rows: Rows, anchor: int, row: np.ndarray) -> None:
    indptr, indices = rows
    for first in indices[indptr[anchor] : indptr[anchor + 1]]:
        row[first] = 0.0
        for entry in range(indptr[first], indptr[first + 1]):
            row[indices[entry]] = 0.0


@kernel
def _overlaps(
    worker: int, workers: int, rows: Rows, groups: Groups, beta: float, weights: np.ndarray, sums: np.ndarray
) -> None:
    """What passes through a neighbour of the other end is summed once for all the pairs of an anchor."""
    (indptr, indices), other = rows, groups.other
    row, through, summed_for = np.zeros(len(weights)), np.empty(len(weights)), np.full(len(weights), -1, np.int32)
    for turn in range(worker, len(groups.anchors), workers):
        anchor, group = group_at(groups, turn)
        _spread(rows, anchor, beta, row)
        for pair in group:
            sums[pair] = 0.0
            for first in indices[indptr[other[pair]] : indptr[other[pair] + 1]]:
                if summed_for[first] != anchor:
                    onward = 0.0
                    for entry in range(indptr[first], indptr[first + 1]):
                        onward += row[indices[entry]] * weights[indices[entry]]
                    through[first], summed_for[first] = row[first] * weights[first] + beta * onward, anchor
                sums[pair] += through[first]
        _clear(rows, anchor, row)


@kernel
def _overlap_gradient(
    worker: int, workers: int, rows: Rows, groups: Groups, beta: float, gradient: np.ndarray, sums: np.ndarray
) -> None:
    (indptr, indices), other = rows, groups.other
    own, row, owed = sums[worker], np.zeros(sums.shape[1]), np.zeros(sums.shape[1])
    for turn in range(worker, len(groups.anchors), workers):
        anchor, group = group_at(groups, turn)
        _spread(rows, anchor, beta, row)
        for pair in group:
            for first in indices[indptr[other[pair]] : indptr[other[pair] + 1]]:
                owed[first] += gradient[pair]
        for pair in group:
            for first in indices[indptr[other[pair]] : indptr[other[pair] + 1]]:
                share, owed[first] = owed[first], 0.0
                if share != 0.0:
                    own[first] += share * row[first]
                    for entry in range(indptr[first], indptr[first + 1]):
                        own[indices[entry]] += beta * share * row[indices[entry]]
        _clear(rows, anchor, row)
