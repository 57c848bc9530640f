"""Components, and shortest paths by a search from both ends and by bit masks of the paths through the busiest nodes."""

import numpy as np

from link_moe.graph import Graph, Pairs
from link_moe.graph.graph import remembered
from link_moe.kernels.compiling import Ends, Rows, checked_ends, in_parallel, inner_kernel, kernel, prefetch
from link_moe.kernels.neighbours import Adjacency, Groups, from_busier_end, group_at, undirected
from link_moe.kernels.walks import busiest

NUM_LANDMARKS = 64  # a bit for each
RADIUS = 3
_BLOCK = 256  # threads take turns at runs of this many pairs
# `indptr`, `indices`, and where each row ends, [2, N]. By the second ends a landmark's row is empty.
CutRows = tuple[np.ndarray, np.ndarray, np.ndarray]


def distances(graph: Graph, pairs: Pairs, longest: float = np.inf) -> np.ndarray:
    """[P]: the number of links on a shortest path, or infinity where there is none of at most `longest` links."""
    graph, links, ends = graph.simple(), undirected(graph), checked_ends(pairs, graph.num_nodes)
    row_ends, hops = np.tile(graph.indptr[1:], (2, 1)), np.full(len(pairs), np.inf)
    if 100 * len(pairs) > len(graph.indices):  # landmarks read every link, which a small batch does not repay
        landmarks = busiest(links, NUM_LANDMARKS)
        hops = _lengths_through(landmarks, links.ahead, ends)
        row_ends[1, landmarks] = graph.indptr[landmarks]
    in_parallel(_search, len(pairs), (*links.ahead, row_ends), components(graph), ends, float(longest), hops)
    return hops


def directed_distances(graph: Graph, pairs: Pairs, longest: float = np.inf) -> np.ndarray:
    """The same for the paths from source to target."""

    def search(links: Adjacency, anchor: np.ndarray, other: np.ndarray) -> np.ndarray:
        hops, groups = np.empty(len(anchor)), Groups.of(anchor, other, graph.num_nodes)
        in_parallel(_search_by_anchor, len(anchor), links.ahead, links.behind, groups, float(longest), hops)
        return hops

    return from_busier_end(search, graph, pairs)


@remembered
def components(graph: Graph) -> np.ndarray:
    """[N]: the number of each node's component, whatever the direction, in the order of their first nodes."""
    return _merge_sets(*undirected(graph).ahead, np.arange(graph.num_nodes, dtype=np.int32))


@kernel
def _merge_sets(indptr: np.ndarray, indices: np.ndarray, parent: np.ndarray) -> np.ndarray:
    """A parent is never larger than its node. SciPy's search takes over ten times as long, and a wide copy."""
    for node in range(len(parent)):
        for entry in range(indptr[node], indptr[node + 1]):
            first, second = node, int(indices[entry])
            if second > first:
                break  # the mirror copy will do
            while parent[first] != parent[second]:
                if parent[first] < parent[second]:
                    first, second = second, first
                above = int(parent[first])
                parent[first], first = parent[second], above
    count = 0
    for node in range(len(parent)):
        is_first = parent[node] == node
        parent[node] = count if is_first else parent[parent[node]]
        count += is_first
    return parent


def _lengths_through(landmarks: np.ndarray, links: Rows, ends: Ends) -> np.ndarray:
    """[P]: the shortest walk through a landmark with 1 to RADIUS links on each side, or infinity if there is none.

    So a path of at most RADIUS + 1 links is never shorter than this, if it has a landmark between its ends.
    """
    reached, lengths = np.zeros((RADIUS + 1, len(links[0]) - 1), np.uint64), np.empty(len(ends[0]))
    reached[0, landmarks] = np.uint64(1) << np.arange(len(landmarks), dtype=np.uint64)
    for step in range(RADIUS):
        in_parallel(_spread, reached.shape[1], links, reached[step], reached[step + 1])
    in_parallel(_join, len(lengths), np.ascontiguousarray(reached[1:].T), ends, lengths)
    return lengths


@kernel
def _spread(worker: int, workers: int, links: Rows, before: np.ndarray, after: np.ndarray) -> None:
    indptr, indices = links
    for node in range(len(after) * worker // workers, len(after) * (worker + 1) // workers):
        bits = np.uint64(0)
        for entry in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
            bits |= before[np.uint32(indices[entry])]
        after[node] = bits


@kernel
def _join(worker: int, workers: int, reached: np.ndarray, ends: Ends, lengths: np.ndarray) -> None:
    source, target = ends
    for pair in range(len(source) * worker // workers, len(source) * (worker + 1) // workers):
        u, v, shortest = np.uint64(source[pair]), np.uint64(target[pair]), np.inf
        for first in range(RADIUS):
            for second in range(RADIUS):
                shortest = min(shortest, first + second + 2.0 if reached[u, first] & reached[v, second] else np.inf)
        lengths[pair] = shortest


@kernel
def _search(
    worker: int, workers: int, links: CutRows, components: np.ndarray, ends: Ends, longest: float, hops: np.ndarray
) -> None:
    """Look for a path shorter than `hops`. Where that counts the paths through landmarks, the search avoids them."""
    (indptr, indices, row_ends), (source, target) = links, ends
    seen_by, stamp = np.zeros(len(components), np.uint8), 0
    queues = np.empty((2, len(components) + 1), np.uint32)  # the loop writes before it knows whether to keep
    for first in range(worker * _BLOCK, len(hops), workers * _BLOCK):
        last = min(first + _BLOCK, len(hops))
        for pair in range(first, last):
            prefetch(indices, indptr[np.uint64(source[pair])])
            prefetch(indices, indptr[np.uint64(target[pair])])
        for pair in range(first, last):
            u, v, known = np.uint64(source[pair]), np.uint64(target[pair]), hops[pair]
            if u == v or components[u] != components[v]:
                hops[pair] = 0.0 if u == v else np.inf
                continue
            # Each side of each pair has its own stamp. Bytes fit in the cache, and are cleared when stamps run out.
            if stamp == 254:
                seen_by[:], stamp = 0, 0
            stamp += 2
            around = (known <= RADIUS + 2) & (row_ends[0, u] == row_ends[1, u]) & (row_ends[0, v] == row_ends[1, v])
            limit, way = min(longest, known - 1), np.uint64(around)
            found = _meet(links, way, seen_by, queues, stamp, u, v, limit)
            hops[pair] = min(found, known if known <= longest else np.inf)


@inner_kernel
def _meet(
    links: CutRows, way: int, seen_by: np.ndarray, queues: np.ndarray, stamp: int, u: int, v: int, longest: float
) -> float:
    """Widen the side with fewer links to follow, a whole level at a time, until it meets the other."""
    indptr, indices, row_ends = links
    mine, theirs, side, steps = np.uint8(stamp - 1), np.uint8(stamp), np.uint64(0), 0
    seen_by[u], seen_by[v], queues[0, 0], queues[1, 0] = mine, theirs, u, v
    # A side's level is queue[head:tail]. Its links are counted only until they outnumber the other side's.
    head, tail, counted, cost = 0, 1, 1, row_ends[way, u] - indptr[u]
    far = (head, tail, counted, row_ends[way, v] - indptr[v])
    while steps < longest:
        while counted < tail and cost <= far[3]:
            node = queues[side, np.uint64(counted)]
            prefetch(indices, indptr[node])
            counted, cost = counted + 1, cost + row_ends[way, node] - indptr[node]
        if cost > far[3]:
            (head, tail, counted, cost), far = far, (head, tail, counted, cost)
            mine, theirs, side = theirs, mine, side ^ np.uint64(1)
            continue
        steps, end = steps + 1, np.uint64(tail)
        for place in range(np.uint64(head), np.uint64(tail)):
            node = queues[side, place]
            for entry in range(np.uint64(indptr[node]), np.uint64(row_ends[way, node])):
                neighbour = np.uint32(indices[entry])
                seen = seen_by[neighbour]
                if seen == theirs:
                    return float(steps)
                if steps < longest:
                    seen_by[neighbour], queues[side, end] = mine, neighbour
                    end += np.uint64(seen != mine)
        head, tail, counted, cost = tail, np.int64(end).item(), tail, 0
    return np.inf


@kernel
def _search_by_anchor(
    worker: int, workers: int, ahead: Rows, behind: Rows, groups: Groups, longest: float, hops: np.ndarray
) -> None:
    """An anchor's pairs share its half of the search, because only a search that runs out shows there is no path."""
    (indptr, indices), (back_indptr, back_indices), other = ahead, behind, groups.other
    num_nodes = len(indptr) - 1
    near_to, seen_by = np.full(num_nodes, -1, np.int64), np.full(num_nodes, -1, np.int64)
    ball, queue, depth = np.empty(num_nodes, np.int32), np.empty(num_nodes, np.int32), np.empty(num_nodes, np.int32)
    for turn in range(worker, len(groups.anchors), workers):
        anchor, group = group_at(groups, turn)
        near_to[anchor], depth[anchor], ball[0] = anchor, 0, anchor
        rim, size, radius, ball_cost = 0, 1, 0, indptr[anchor + 1] - indptr[anchor]
        for place, pair in enumerate(group):
            end, pairs_left = other[pair], len(group) - place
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
