"""Shortest paths, by a search from both ends."""

import numpy as np
from scipy import sparse

from link_moe.graph import Graph, Pairs
from link_moe.graph.kernels.directions import from_busier_end, rows
from link_moe.graph.kernels.parallel import checked_ends, group_by, in_parallel, kernel


def distances(graph: Graph, pairs: Pairs, longest: float = np.inf) -> np.ndarray:
    """[P]: the number of links on a shortest path, or infinity where there is none of at most `longest` links."""
    graph = graph.simple()
    source, target = checked_ends(pairs, graph.num_nodes)
    hops = np.empty(len(pairs))
    in_parallel(_search, graph.indptr, graph.indices, graph.components, source, target, float(longest), hops)
    return hops


def directed_distances(graph: Graph, pairs: Pairs, longest: float = np.inf) -> np.ndarray:
    """The same for the paths from source to target."""

    def search(ahead: sparse.csr_array, behind: sparse.csr_array, anchor: np.ndarray, other: np.ndarray) -> np.ndarray:
        hops = np.empty(len(anchor))
        groups = group_by(anchor, graph.num_nodes)
        in_parallel(_search_by_anchor, *rows(ahead), *rows(behind), *groups, other, float(longest), hops)
        return hops

    return from_busier_end(search, graph, pairs)


@kernel
def _search(
    worker: int,
    workers: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    components: np.ndarray,
    source: np.ndarray,
    target: np.ndarray,
    longest: float,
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
        while not met and steps < longest:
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
        hops[pair] = steps if met else np.inf


@kernel
def _search_by_anchor(
    worker: int,
    workers: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    back_indptr: np.ndarray,
    back_indices: np.ndarray,
    starts: np.ndarray,
    members: np.ndarray,
    other: np.ndarray,
    longest: float,
    hops: np.ndarray,
) -> None:
    """An anchor's pairs share its half of the search, because only a search that runs out shows there is no path."""
    num_nodes = len(indptr) - 1
    near_to, seen_by = np.full(num_nodes, -1, np.int64), np.full(num_nodes, -1, np.int64)
    ball, queue, depth = np.empty(num_nodes, np.int32), np.empty(num_nodes, np.int32), np.empty(num_nodes, np.int32)
    for anchor in range(worker, num_nodes, workers):
        near_to[anchor], depth[anchor], ball[0] = anchor, 0, anchor
        rim, size, radius, ball_cost = 0, 1, 0, indptr[anchor + 1] - indptr[anchor]
        for place in range(starts[anchor], starts[anchor + 1]):
            pair, pairs_left = members[place], starts[anchor + 1] - place
            end = other[pair]
            if near_to[end] == anchor:
                hops[pair] = depth[end]
                continue
            seen_by[end], queue[0] = pair, end
            head, tail, steps, cost, met = 0, 1, 0, back_indptr[end + 1] - back_indptr[end], False
            while not met and cost and ball_cost and radius + steps < longest:
                if ball_cost <= cost * pairs_left:
                    level, rim, radius, ball_cost = ball[rim:size], size, radius + 1, 0
                    for inner in level:  # to its end, for the pairs that follow
                        for node in indices[indptr[inner] : indptr[inner + 1]]:
                            if near_to[node] != anchor:
                                near_to[node], depth[node], ball[size] = anchor, radius, node
                                size += 1
                                ball_cost += indptr[node + 1] - indptr[node]
                                met |= seen_by[node] == pair
                    continue
                level, head, steps, cost = queue[head:tail], tail, steps + 1, 0
                for inner in level:
                    for node in back_indices[back_indptr[inner] : back_indptr[inner + 1]]:
                        if near_to[node] == anchor:
                            met = True
                            break
                        if seen_by[node] != pair:
                            seen_by[node], queue[tail] = pair, node
                            tail += 1
                            cost += back_indptr[node + 1] - back_indptr[node]
                    if met:
                        break
            hops[pair] = radius + steps if met else np.inf
