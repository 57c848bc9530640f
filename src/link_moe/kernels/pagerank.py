"""Personalised PageRank: the push of Andersen, Chung & Lang (2006) from one end, and one pull step at the other.

A push reaches few nodes of a large graph. Each gets a slot as it is reached, and the amounts are kept by slot, so
they stay in the cache. One array is indexed by node: `state` holds a node's degree or, once it is reached, ~slot.
"""

import numpy as np
from scipy import sparse

from link_moe.device.current import device_for
from link_moe.device.walks import pagerank_per_degree
from link_moe.graph import Graph, Pairs
from link_moe.graph.graph import remembered
from link_moe.kernels.compiling import (
    Rows,
    checked_ends,
    for_each_worker,
    in_parallel,
    inner_kernel,
    kernel,
    prefetch,
    prefetch_rows,
    runs_within,
)
from link_moe.kernels.neighbours import (
    Adjacency,
    Groups,
    ends_by_degree,
    forwards_and_backwards,
    group_at,
    out_and_in,
    undirected,
)

RESTART = 0.15
_LONGEST_WALK = 100  # one walk in ten million is longer
_BATCH = 256  # links whose far ends are fetched together

Ways = tuple[Rows, Rows]  # ahead and behind
# Amounts and lists. Rows 0 and 1 are by slot: what is pushed and what is left, and the node and its degree.
Slots = tuple[np.ndarray, np.ndarray]


def pagerank(graph: Graph, pairs: Pairs, tolerance: float) -> np.ndarray:
    """[P, 2]: the PageRank of each target from its source, and of each source from its target.

    A value falls short of the exact one by at most `tolerance` times the degree of the node ranked.
    One push serves both, since ppr(u, v) / d(v) = ppr(v, u) / d(u).
    """
    graph = graph.simple()
    last, asked = _last_answer(graph), (pairs.digest, tolerance)
    if (found := last.get(asked)) is None:
        last.clear()
        found = last[asked] = _pagerank(graph, pairs, tolerance)
    return found.copy()


@remembered
def _last_answer(graph: Graph) -> dict[tuple[str, float], np.ndarray]:
    """The gate's heuristics and the pair features ask about the same pairs, one after the other."""
    return {}


def _pagerank(graph: Graph, pairs: Pairs, tolerance: float) -> np.ndarray:
    low, high = ends_by_degree(graph, pairs)
    # Ends of equal degree both push, so that how the nodes are numbered does not matter.
    tied = np.flatnonzero(graph.degree[low] == graph.degree[high])
    start, end = np.concatenate([low, high[tied]]), np.concatenate([high, low[tied]])
    estimates = _per_degree(undirected(graph), start, end, tolerance)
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
    (links, _), (source, target) = forwards_and_backwards(graph), checked_ends(pairs, graph.num_nodes)
    ranks = _per_degree(links, source, target, tolerance) * np.maximum(links.degree[target], 1) / _kept(graph)[source]
    ranks[(source == target) & (links.degree[source] == 0)] = 1
    return ranks


@remembered
def _kept(graph: Graph) -> np.ndarray:
    """[N]: a push loses the walkers who reach a dead end. To restart them is to divide by the share that is kept."""
    out, kept = out_and_in(graph)[0], np.ones(graph.num_nodes)
    step = sparse.diags_array((1 - RESTART) / np.maximum(np.diff(out.indptr), 1)) @ out
    for _ in range(_LONGEST_WALK):
        kept = RESTART + step @ kept
    return kept


def _per_degree(links: Adjacency, start: np.ndarray, end: np.ndarray, tolerance: float) -> np.ndarray:
    if device := device_for(len(start)):
        return device.run(pagerank_per_degree, links.ahead, links.behind, start, end, tolerance, RESTART)
    found, states = np.zeros(len(start)), for_each_worker(links.degree.astype(np.int32), len(start))
    groups = Groups.of(start, end, len(links.degree))
    in_parallel(_push_and_pull, len(start), (links.ahead, links.behind), states, tolerance, groups, found)
    return found


def pagerank_rows(graph: Graph, floor: float, tolerance: float) -> sparse.csr_array:
    """[N, N]: from each node, the PageRank of its neighbours and of the at most 1 / floor others that reach `floor`.

    A value falls short of the exact one by at most `tolerance` times the degree of the node ranked.
    """
    graph, blocks = graph.simple(), []
    most = graph.degree + min(int(1 / floor), graph.num_nodes) + 1
    for nodes in runs_within(most):
        places = np.concatenate([[0], most[nodes].cumsum()])
        columns, values = np.zeros(places[-1], np.int32), np.zeros(places[-1], np.float32)
        in_parallel(_push_rows, len(nodes), undirected(graph).ahead, tolerance, floor, nodes, (places, columns, values))
        block = sparse.csr_array((values, columns, places), (len(nodes), graph.num_nodes))
        block.eliminate_zeros()
        blocks.append(block.sorted_indices())
    return sparse.vstack(blocks, format="csr")


@kernel
def _push_and_pull(
    worker: int, workers: int, ways: Ways, states: np.ndarray, tolerance: float, groups: Groups, found: np.ndarray
) -> None:
    ahead, (back_indptr, back_indices) = ways
    indptr, other = ahead[0], groups.other
    state, slots = states[worker], _empty_slots(len(indptr) - 1)
    pushed, residual, degree = slots[0][0], slots[0][1], slots[1][1]
    for turn in range(worker, len(groups.anchors), workers):
        start, group = group_at(groups, turn)
        if state[start] == 0:
            continue
        filled = _settle(ahead, tolerance, start, state, slots)
        for pair in group:
            end, inflow = other[pair], 0.0
            for node in back_indices[back_indptr[end] : back_indptr[end + 1]]:
                slot = ~state[np.uint32(node)]
                if slot >= 0:
                    inflow += (pushed[slot] + residual[slot]) / degree[slot]
            end_degree = max(indptr[end + 1] - indptr[end], 1)
            found[pair] = RESTART * ((end == start) + (1 - RESTART) * inflow) / end_degree
        _release(state, slots, filled)


@kernel
def _push_rows(
    worker: int,
    workers: int,
    links: Rows,
    tolerance: float,
    floor: float,
    nodes: np.ndarray,
    found: tuple[np.ndarray, ...],
) -> None:
    indptr, (places, columns, values) = links[0], found
    scratch = push_scratch(indptr)
    for row in range(worker, len(nodes), workers):
        start, place = nodes[row], places[row]
        degree = indptr[start + 1] - indptr[start]
        if degree == 0:
            columns[place], values[place] = start, 1.0
            continue
        reached, totals = push(links, tolerance, start, scratch)
        for order in range(len(reached)):
            value = RESTART * totals[order]
            if order <= degree or value >= floor:
                columns[place], values[place] = reached[order], value
                place += 1


@kernel
def push_scratch(indptr: np.ndarray) -> tuple[np.ndarray, Slots]:
    """For any number of pushes on one thread."""
    state = np.empty(len(indptr) - 1, np.int32)
    for node in range(len(state)):
        state[node] = indptr[node + 1] - indptr[node]
    return state, _empty_slots(len(state))


@kernel
def push(links: Rows, tolerance: float, start: int, scratch: tuple[np.ndarray, Slots]) -> tuple[np.ndarray, np.ndarray]:
    """The nodes reached from a linked `start`, and PageRank / RESTART of each: it, its neighbours, then the rest."""
    state, (amounts, lists) = scratch
    filled = _settle(links, tolerance, start, state, scratch[1])
    _release(state, scratch[1], filled)
    reached, totals = np.empty(filled, np.int32), np.empty(filled)
    for slot in range(filled):
        reached[slot], totals[slot] = lists[0, slot], amounts[0, slot] + amounts[1, slot]
    return reached, totals


@inner_kernel
def _empty_slots(num_nodes: int) -> Slots:
    """A batch may end with a row of any length. Only the part that a push fills takes up memory."""
    return np.empty((4, num_nodes + _BATCH)), np.empty((5, num_nodes + _BATCH), np.uint32)


@inner_kernel
def _settle(links: Rows, tolerance: float, start: int, state: np.ndarray, slots: Slots) -> np.int64:
    """Push from `start`. Returns how many slots it filled: `start`, its neighbours, and then the rest."""
    (indptr, indices), (amounts, lists) = links, slots
    pushed, residual, shares, gifts = amounts[0], amounts[1], amounts[2], amounts[3]
    nodes, degree, active, senders, receivers = lists[0], lists[1], lists[2], lists[3], lists[4]
    nodes[0], degree[0], pushed[0], residual[0], active[0] = start, state[start], 0.0, 1.0, 0
    state[start], filled, num_active = ~0, np.int64(1), np.uint64(1)  # typed, or callees compile for each literal
    # Whole rounds, not a queue: the result then does not depend on the order of the nodes.
    while num_active:
        for place in range(num_active):
            slot = active[place]
            senders[place], shares[place] = nodes[slot], (1 - RESTART) * residual[slot] / degree[slot]
            pushed[slot] += residual[slot]
            residual[slot] = 0.0
        sending, size, num_active = senders[:num_active], np.uint64(0), np.uint64(0)
        prefetch_rows(indptr, indices, sending)
        for turn, node in enumerate(sending):
            share = shares[turn]
            for entry in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
                receivers[size], gifts[size] = indices[entry], share
                prefetch(state, indices[entry])
                size += np.uint64(1)
            if size < _BATCH and turn + 1 < len(sending):
                continue
            filled = _give_slots(receivers, size, state, slots, filled)
            for place in range(size):
                slot, gift = receivers[place], gifts[place]
                before, limit = residual[slot], tolerance * degree[slot]
                residual[slot], active[num_active] = before + gift, slot
                num_active += np.uint64((before < limit) & (before + gift >= limit))
            size = np.uint64(0)
    return filled


@inner_kernel
def _release(state: np.ndarray, slots: Slots, filled: int) -> None:
    """Undo `_settle`."""
    for slot in range(filled):
        state[slots[1][0, slot]] = slots[1][1, slot]


@inner_kernel
def _give_slots(receivers: np.ndarray, size: int, state: np.ndarray, slots: Slots, filled: int) -> np.int64:
    """Replace the first `size` nodes by their slots. To need no branch, it writes and then decides whether to keep."""
    (amounts, lists), free = slots, np.uint64(filled)
    for place in range(size):
        node = receivers[place]
        found = state[node]
        lists[0, free], lists[1, free] = node, found
        slot = min(free, np.uint64(np.uint32(~found)))  # unsigned, ~degree is larger than any slot
        state[node], receivers[place] = ~slot, slot
        free += np.uint64(found >= 0)
    for fresh in range(np.uint64(filled), free):
        amounts[0, fresh] = amounts[1, fresh] = 0.0
    return np.int64(free)
