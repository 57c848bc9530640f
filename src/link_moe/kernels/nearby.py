"""The nodes near a node, which it is likeliest to lack a link to, and the nodes that stand between two."""

import numpy as np

from link_moe.device import lists as on_device
from link_moe.device.current import device_for
from link_moe.device.lists import Reach
from link_moe.graph import Graph, Pairs
from link_moe.graph.graph import remembered
from link_moe.kernels.compiling import Rows, checked_ends, in_parallel, inner_kernel, kernel, prefetch_rows
from link_moe.kernels.neighbours import Groups, group_at
from link_moe.kernels.pagerank import RESTART, push, push_scratch
from link_moe.progress import portions

USUAL_REACH = Reach(500, 40, 2e-4)
_NODES_AT_ONCE = 2**16


def nearby_nodes(
    graph: Graph, quota: np.ndarray, suggested: np.ndarray, reach: Reach = USUAL_REACH
) -> tuple[np.ndarray, np.ndarray]:
    """Up to `quota[u]` nodes for each node u, best first, as the `indptr` and `indices` of a CSR matrix.

    Four lists take turns: by resource allocation, by the links of the nodes most like u, by personalised
    PageRank, and `suggested[u]`, in which -1 is no node. The best-linked nodes fill what room is left. None is u,
    a neighbour of u, or on u's side.
    """
    graph = graph.simple()
    by_degree = np.argsort(-graph.degree, kind="stable")
    links = _neighbours_in_order(graph, by_degree)
    # Without sides, every node is a side of its own.
    side = np.arange(graph.num_nodes) if graph.side is None else graph.side.cpu().numpy().astype(np.int64)
    popular = tuple(by_degree if graph.side is None else by_degree[side[by_degree] != own] for own in (0, 1))
    by_node, places = (side, suggested, *popular), np.concatenate([[0], quota.cumsum()])
    if device := device_for(places[-1]):
        return device.run(on_device.nearby_nodes, links, quota, by_node, reach, RESTART)
    found, degree = np.full(places[-1], -1, np.int32), graph.degree.astype(np.float64)
    for first in portions(range(0, graph.num_nodes, _NODES_AT_ONCE)):
        limits = first, min(first + _NODES_AT_ONCE, graph.num_nodes), *reach
        in_parallel(_propose, limits[1] - first, links, degree, by_node, limits, (places, found))
    return places - np.flatnonzero(found < 0).searchsorted(places), found[found >= 0]


def _neighbours_in_order(graph: Graph, order: np.ndarray) -> Rows:
    """The rows of an undirected graph, with each node's neighbours as they stand in `order`."""
    indices = order.astype(np.int32)[graph.adjacency()[order].tocsc().indices]
    indices.flags.writeable = False  # as a graph's own are, so that a kernel compiles once
    return graph.indptr, indices


@kernel
def _propose(
    worker: int,
    workers: int,
    links: Rows,
    degree: np.ndarray,
    by_node: tuple[np.ndarray, ...],
    limits: tuple[int, int, int, int, float],
    proposed: Rows,
) -> None:
    (indptr, indices), (places, found), (side, suggested), popular = links, proposed, by_node[:2], by_node[2:]
    scratch, (first, last, longest, most_alike, tolerance) = push_scratch(indptr), limits
    totals, reached, taken_by = np.zeros(len(side)), np.empty(len(side) + 1, np.uint32), np.full(len(side), -1)
    for node in range(first + worker, last, workers):
        place, end = places[node], places[node + 1]
        if place == end:
            continue
        neighbours = indices[indptr[node] : indptr[node + 1]]
        through, shares = np.empty(len(neighbours), np.int32), np.empty(len(neighbours))
        for turn, neighbour in enumerate(neighbours):
            taken_by[neighbour], through[turn], shares[turn] = node, neighbour, 1 / degree[neighbour]
        ranked = np.full((4, end - place), -1)
        shared, values = _step(links, longest, through, shares, totals, reached)
        _rank(shared, values, node, side, taken_by, ranked[0])
        for turn in range(len(shared)):
            values[turn] /= np.sqrt(degree[shared[turn]])  # now its likeness
        alike = _largest(values, most_alike)
        through, shares = np.empty(len(alike), np.int32), np.empty(len(alike))
        for turn, best in enumerate(alike):
            through[turn], shares[turn] = shared[best], values[best] * values[best]
        onward, values = _step(links, longest, through, shares, totals, reached)
        _rank(onward, values, node, side, taken_by, ranked[1])
        if len(neighbours):
            touched, values = push(links, tolerance, np.int64(node), scratch)
            _rank(touched, values, node, side, taken_by, ranked[2])
        for turn in range(min(end - place, suggested.shape[1])):
            ranked[3, turn] = suggested[node, turn]
        fillers = popular[side[node] % 2]
        for turn in range(ranked.size + len(fillers)):
            other = ranked[turn % 4, turn // 4] if turn < ranked.size else fillers[turn - ranked.size]
            if other >= 0 and taken_by[other] != node and side[other] != side[node]:
                found[place], taken_by[other] = other, node
                place += 1
                if place == end:
                    break


@inner_kernel
def _step(
    links: Rows, longest: int, nodes: np.ndarray, shares: np.ndarray, totals: np.ndarray, reached: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The neighbours of `nodes`, and the sum of the shares that each gets. `totals` is left zero."""
    (indptr, indices), count = links, 0
    prefetch_rows(indptr, indices, nodes)
    for place, node in enumerate(nodes):
        for entry in range(indptr[node], min(indptr[node + 1], indptr[node] + longest)):
            other = np.uint32(indices[entry])
            reached[count] = other
            count += totals[other] == 0.0
            totals[other] += shares[place]
    others, values = np.empty(count, np.int32), np.empty(count)
    for place in range(count):
        others[place], values[place] = reached[place], totals[reached[place]]
        totals[reached[place]] = 0.0
    return others, values


@inner_kernel
def _rank(
    others: np.ndarray, values: np.ndarray, node: int, side: np.ndarray, taken_by: np.ndarray, best: np.ndarray
) -> None:
    for place, other in enumerate(others):
        if taken_by[other] == node or side[other] == side[node]:
            values[place] *= -1  # kept, since a neighbour may still be among the nodes most alike
    for turn, place in enumerate(_largest(values, len(best))):
        best[turn] = others[place]
    for place in range(len(values)):
        values[place] = abs(values[place])


@inner_kernel
def _largest(values: np.ndarray, count: int) -> np.ndarray:
    """The places of the `count` largest positive values, in falling order."""
    kept, floor, size = np.empty(2 * count, np.int64), 0.0, 0
    for place, value in enumerate(values):
        if value > floor:
            kept[size] = place
            size += 1
            if size == len(kept):
                _sort_falling(kept, values)
                floor, size = values[kept[count - 1]], count
    _sort_falling(kept[:size], values)
    return kept[: min(size, count)]


@inner_kernel
def _sort_falling(places: np.ndarray, values: np.ndarray) -> None:
    """In loops, like all the kernels that a first command needs: an array expression takes a second to compile."""
    negated = np.empty(len(places))
    for turn in range(len(places)):
        negated[turn] = -values[places[turn]]
    order = np.argsort(negated)
    for turn in range(len(places)):
        order[turn] = places[order[turn]]
    for turn in range(len(places)):
        places[turn] = order[turn]


def path_nodes(graph: Graph, pairs: Pairs, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Common neighbours [P, count] by rising degree and, for a pair with none, the inner nodes [P, 2] of a 3-path.

    The path is the one whose inner nodes have the least product of degrees. Both are filled up with -1.
    """
    graph = graph.simple()
    source, target = checked_ends(pairs, graph.num_nodes)
    shared, inner = np.full((len(pairs), count), -1), np.full((len(pairs), 2), -1)
    in_parallel(_find, len(pairs), _by_rising_degree(graph), Groups.of(target, source, graph.num_nodes), shared, inner)
    return shared, inner


@remembered
def _by_rising_degree(graph: Graph) -> Rows:
    return _neighbours_in_order(graph, np.argsort(graph.degree, kind="stable"))


@kernel
def _find(worker: int, workers: int, links: Rows, groups: Groups, shared: np.ndarray, inner: np.ndarray) -> None:
    (indptr, indices), source = links, groups.other
    marked_by = np.full(len(indptr) - 1, -1)
    for turn in range(worker, len(groups.anchors), workers):
        target, group = group_at(groups, turn)
        for node in indices[indptr[target] : indptr[target + 1]]:
            marked_by[node] = target
        for pair in group:
            around, found, least = indices[indptr[source[pair]] : indptr[source[pair] + 1]], 0, np.inf
            for node in around:
                if marked_by[node] == target and found < shared.shape[1]:
                    shared[pair, found] = node
                    found += 1
            for first in around[: 0 if found else len(around)]:
                for second in indices[indptr[first] : indptr[first + 1]]:
                    product = (indptr[first + 1] - indptr[first]) * (indptr[second + 1] - indptr[second])
                    if product >= least:
                        break
                    if marked_by[second] == target:
                        inner[pair, 0], inner[pair, 1], least = first, second, product
