"""Personalised PageRank, by pushing from one end and, for a pair, pulling one step at the other."""

import numpy as np
from scipy import sparse

from link_moe.graph import Graph, Pairs
from link_moe.graph.kernels.directions import out_and_in, rows
from link_moe.graph.kernels.parallel import checked_ends, ends_by_degree, group_by, in_parallel, kernel, runs_within

RESTART = 0.15
_LONGEST_WALK = 100  # one walk in ten million is longer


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
    links = (graph.indptr, graph.indices)
    in_parallel(_push_and_pull, *links, *links, tolerance, *group_by(start, graph.num_nodes), end, estimates)
    per_degree = estimates[: len(pairs)]
    per_degree[tied] = (per_degree[tied] + estimates[len(pairs) :]) / 2
    source, target = pairs.ends()
    ranks = per_degree[:, None] * graph.degree[np.stack([target, source], axis=1)]
    ranks[(source == target) & (graph.degree[source] == 0)] = 1  # the walker has nowhere to go
    return ranks


def directed_pagerank(graph: Graph, pairs: Pairs, tolerance: float) -> np.ndarray:
    """[P]: the PageRank of each target for a walker who follows out-links from its source.

    At a node without out-links the walker restarts, as in NetworkX. A value never exceeds the exact one: the
    push leaves less than `tolerance` unmoved on each link.
    """
    (out, into), (source, target) = out_and_in(graph), checked_ends(pairs, graph.num_nodes)
    degree, per_degree = np.diff(out.indptr), np.zeros(len(pairs))
    groups = group_by(source, graph.num_nodes)
    in_parallel(_push_and_pull, *rows(out), *rows(into), tolerance, *groups, target, per_degree)
    # The push loses the walkers who reach a dead end. To restart them is to divide by the share that is kept.
    step, kept = sparse.diags_array((1 - RESTART) / np.maximum(degree, 1)) @ out, np.ones(graph.num_nodes)
    for _ in range(_LONGEST_WALK):
        kept = RESTART + step @ kept
    ranks = per_degree * np.maximum(degree[target], 1) / kept[source]
    ranks[(source == target) & (degree[source] == 0)] = 1
    return ranks


def pagerank_rows(graph: Graph, floor: float, tolerance: float) -> sparse.csr_array:
    """[N, N]: from each node, the PageRank of its neighbours and of the at most 1 / floor others that reach `floor`.

    A value falls short of the exact one by at most `tolerance` times the degree of the node ranked.
    """
    graph, blocks = graph.simple(), []
    most = graph.degree + min(int(1 / floor), graph.num_nodes) + 1
    for nodes in runs_within(most):
        places = np.concatenate([[0], most[nodes].cumsum()])
        columns, values = np.zeros(places[-1], np.int32), np.zeros(places[-1], np.float32)
        in_parallel(_push_rows, graph.indptr, graph.indices, tolerance, floor, nodes, places, columns, values)
        block = sparse.csr_array((values, columns, places), (len(nodes), graph.num_nodes))
        block.eliminate_zeros()
        blocks.append(block.sorted_indices())
    return sparse.vstack(blocks, format="csr")


@kernel
def _push_and_pull(
    worker: int,
    workers: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    back_indptr: np.ndarray,
    back_indices: np.ndarray,
    tolerance: float,
    starts: np.ndarray,
    members: np.ndarray,
    other: np.ndarray,
    per_degree: np.ndarray,
) -> None:
    amounts, lists, seen_by = push_scratch(indptr)
    degree, pushed, residual = amounts[0], amounts[1], amounts[2]
    for start in range(worker, len(degree), workers):
        if starts[start] == starts[start + 1] or degree[start] == 0:
            continue
        touched = push(indptr, indices, tolerance, start, amounts, lists, seen_by)
        for pair in members[starts[start] : starts[start + 1]]:
            end, inflow = other[pair], 0.0
            for node in back_indices[back_indptr[end] : back_indptr[end + 1]]:
                inflow += (pushed[node] + residual[node]) / degree[node]
            per_degree[pair] = RESTART * ((end == start) + (1 - RESTART) * inflow) / max(degree[end], 1.0)
        for node in touched:
            pushed[node] = residual[node] = 0.0


@kernel
def _push_rows(
    worker: int,
    workers: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    tolerance: float,
    floor: float,
    nodes: np.ndarray,
    places: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
) -> None:
    amounts, lists, seen_by = push_scratch(indptr)
    degree, pushed, residual = amounts[0], amounts[1], amounts[2]
    for row in range(worker, len(nodes), workers):
        start, place = nodes[row], places[row]
        if degree[start] == 0:
            columns[place], values[place] = start, 1.0
            continue
        for order, node in enumerate(push(indptr, indices, tolerance, start, amounts, lists, seen_by)):
            value = RESTART * (pushed[node] + residual[node])
            if order <= degree[start] or value >= floor:
                columns[place], values[place] = node, value
                place += 1
            pushed[node] = residual[node] = 0.0


@kernel
def push_scratch(indptr: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    num_nodes = len(indptr) - 1
    amounts = np.zeros((4, num_nodes))
    amounts[0] = indptr[1:] - indptr[:-1]
    # One spare place in each list, because the inner loop writes before it knows whether to keep.
    return amounts, np.empty((3, num_nodes + 1), np.uint32), np.full(num_nodes, -1, np.int32)


@kernel
def push(
    indptr: np.ndarray,
    indices: np.ndarray,
    tolerance: float,
    start: int,
    amounts: np.ndarray,
    lists: np.ndarray,
    seen_by: np.ndarray,
) -> np.ndarray:
    """Returns the nodes whose amounts the caller must clear: `start`, its neighbours, and then the rest."""
    degree, pushed, residual, shares = amounts[0], amounts[1], amounts[2], amounts[3]
    touched, active, waiting = lists[0], lists[1], lists[2]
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
    return touched[:num_touched]
