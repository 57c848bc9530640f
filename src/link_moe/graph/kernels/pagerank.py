"""Personalised PageRank, by pushing from one end and pulling one step at the other."""

import numpy as np

from link_moe.graph import Graph, Pairs
from link_moe.graph.kernels.parallel import ends_by_degree, group_by, in_parallel, kernel

RESTART = 0.15


def pagerank(graph: Graph, pairs: Pairs, tolerance: float) -> np.ndarray:
    """[P, 2]: the PageRank of each target from its source, and of each source from its target.

    A value falls short of the exact one by at most `tolerance` times the degree of the node ranked.
    One push serves both, since ppr(u, v) / d(v) = ppr(v, u) / d(u).
    """
    graph = graph.simple()
    low, high = ends_by_degree(graph, pairs)
    # Ends of equal degree both push, so that how the nodes are numbered does not matter.
    tied = np.flatnonzero(graph.degree[low] == graph.degree[high])
    start, end = np.concatenate([low, high[tied]]), np.concatenate([high, low[tied]])
    estimates = np.zeros(len(start))
    in_parallel(
        _push_and_pull,
        graph.indptr,
        graph.indices,
        tolerance,
        *group_by(start, graph.num_nodes),
        end,
        estimates,
    )
    per_degree = estimates[: len(pairs)]
    per_degree[tied] = (per_degree[tied] + estimates[len(pairs) :]) / 2
    source, target = pairs.ends()
    ranks = per_degree[:, None] * graph.degree[np.stack([target, source], axis=1)]
    ranks[(source == target) & (graph.degree[source] == 0)] = 1  # the walker has nowhere to go
    return ranks


@kernel
def _push_and_pull(
    worker: int,
    workers: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    tolerance: float,
    starts: np.ndarray,
    members: np.ndarray,
    other: np.ndarray,
    per_degree: np.ndarray,
) -> None:
    num_nodes = len(indptr) - 1
    degree = (indptr[1:] - indptr[:-1]).astype(np.float64)
    pushed, residual, shares = np.zeros(num_nodes), np.zeros(num_nodes), np.empty(num_nodes)
    # One spare place each, because the inner loop writes before it knows whether to keep.
    touched, active = np.empty(num_nodes + 1, np.uint32), np.empty(num_nodes + 1, np.uint32)
    waiting = np.empty(num_nodes + 1, np.uint32)
    seen_by = np.full(num_nodes, -1, np.int32)
    for start in range(worker, num_nodes, workers):
        if starts[start] == starts[start + 1] or degree[start] == 0:
            continue
        residual[start], touched[0], active[0], seen_by[start] = 1.0, start, start, start
        num_touched, num_active = 1, 1
        # Whole rounds, not a queue: the result then does not depend on the order of the nodes.
        while num_active:
            for place in range(num_active):
                node = active[place]
                shares[place] = (1 - RESTART) * residual[node] / degree[node]
                pushed[node] += residual[node]
                residual[node] = 0.0
            num_waiting = 0
            for place in range(num_active):
                node, share = active[place], shares[place]
                for entry in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
                    neighbour = np.uint32(indices[entry])
                    before, limit = residual[neighbour], tolerance * degree[neighbour]
                    residual[neighbour] = before + share
                    touched[num_touched] = waiting[num_waiting] = neighbour
                    num_touched += seen_by[neighbour] != start
                    num_waiting += (before < limit) & (before + share >= limit)
                    seen_by[neighbour] = start
            active, waiting, num_active = waiting, active, num_waiting
        for pair in members[starts[start] : starts[start + 1]]:
            end, inflow = other[pair], 0.0
            for node in indices[indptr[end] : indptr[end + 1]]:
                inflow += (pushed[node] + residual[node]) / degree[node]
            per_degree[pair] = RESTART * ((end == start) + (1 - RESTART) * inflow) / max(degree[end], 1.0)
        for node in touched[:num_touched]:
            pushed[node] = residual[node] = 0.0
