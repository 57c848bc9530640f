"""The nodes that stand between the two ends of a pair, for a person to check."""

import numpy as np

from link_moe.graph import Graph, Pairs
from link_moe.graph.kernels.nearby import neighbours_in_order
from link_moe.graph.kernels.parallel import checked_ends, group_by, in_parallel, kernel


def witnesses(graph: Graph, pairs: Pairs, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Common neighbours [P, count] by rising degree and, for a pair with none, the inner nodes [P, 2] of a 3-path.

    The path is the one whose inner nodes have the least product of degrees. Both are filled up with -1.
    """
    graph = graph.simple()
    source, target = checked_ends(pairs, graph.num_nodes)
    indices = neighbours_in_order(graph, np.argsort(graph.degree, kind="stable"))
    shared, inner = np.full((len(pairs), count), -1), np.full((len(pairs), 2), -1)
    in_parallel(_find, graph.indptr, indices, *group_by(target, graph.num_nodes), source, shared, inner)
    return shared, inner


@kernel
def _find(
    worker: int,
    workers: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    starts: np.ndarray,
    members: np.ndarray,
    source: np.ndarray,
    shared: np.ndarray,
    inner: np.ndarray,
) -> None:
    degree, marked_by = indptr[1:] - indptr[:-1], np.full(len(indptr) - 1, -1)
    for target in range(worker, len(degree), workers):
        for node in indices[indptr[target] : indptr[target + 1]]:
            marked_by[node] = target
        for pair in members[starts[target] : starts[target + 1]]:
            around, found, least = indices[indptr[source[pair]] : indptr[source[pair] + 1]], 0, np.inf
            for node in around:
                if marked_by[node] == target and found < shared.shape[1]:
                    shared[pair, found] = node
                    found += 1
            for first in around[: 0 if found else len(around)]:
                for second in indices[indptr[first] : indptr[first + 1]]:
                    if degree[first] * degree[second] >= least:
                        break
                    if marked_by[second] == target:
                        inner[pair, 0], inner[pair, 1], least = first, second, degree[first] * degree[second]
