"""Shortest paths, by a search from both ends."""

import numpy as np

from link_moe.graph import Graph, Pairs
from link_moe.graph.kernels.parallel import checked_ends, in_parallel, kernel


def distances(graph: Graph, pairs: Pairs) -> np.ndarray:
    """[P]: the number of links on a shortest path, or infinity where there is none."""
    graph = graph.simple()
    source, target = checked_ends(pairs, graph.num_nodes)
    hops = np.empty(len(pairs))
    in_parallel(_search, graph.indptr, graph.indices, graph.components, source, target, hops)
    return hops


@kernel
def _search(
    worker: int,
    workers: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    components: np.ndarray,
    source: np.ndarray,
    target: np.ndarray,
    hops: np.ndarray,
) -> None:
    # Each side of each pair has its own stamp, so nothing is cleared between pairs.
    seen_by = np.full(len(components), -1, np.int64)
    queue = np.empty((2, len(components)), np.int32)
    head, tail, cost = np.empty(2, np.int64), np.empty(2, np.int64), np.empty(2, np.int64)
    for pair in range(len(hops) * worker // workers, len(hops) * (worker + 1) // workers):
        u, v = source[pair], target[pair]
        if u == v or components[u] != components[v]:
            hops[pair] = 0.0 if u == v else np.inf
            continue
        for side, node in enumerate((u, v)):
            seen_by[node], queue[side, 0] = 2 * pair + side, node
            head[side], tail[side], cost[side] = 0, 1, indptr[node + 1] - indptr[node]
        steps, met = 0, False
        while not met:
            side = 0 if cost[0] <= cost[1] else 1
            mine, theirs = 2 * pair + side, 2 * pair + 1 - side
            end, next_cost = tail[side], 0
            for place in range(head[side], tail[side]):
                for entry in range(indptr[queue[side, place]], indptr[queue[side, place] + 1]):
                    node = indices[entry]
                    if seen_by[node] == theirs:
                        met = True
                        break
                    if seen_by[node] != mine:
                        seen_by[node], queue[side, end] = mine, node
                        end += 1
                        next_cost += indptr[node + 1] - indptr[node]
                if met:
                    break
            head[side], tail[side], cost[side] = tail[side], end, next_cost
            steps += 1
        hops[pair] = steps
