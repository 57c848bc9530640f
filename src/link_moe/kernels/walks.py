"""Exact counts of walks, and the Katz index that sums them.

Walks through hubs are counted by dense sweeps, many hubs at a time. The rest are counted by meeting in
the middle, which is cheap once the hubs are gone. The counts are whole numbers, exact up to 2^53, so how
the work is divided changes no result, and pairs that tie in theory tie in fact.
"""

import numpy as np
from scipy import sparse

from link_moe.device import walks as on_device
from link_moe.device.current import device_for
from link_moe.graph import Graph, Pairs
from link_moe.graph.graph import remembered
from link_moe.kernels.compiling import Ends, Rows, for_each_worker, in_parallel, kernel, prefetch_rows
from link_moe.kernels.neighbours import Adjacency, Groups, ends_by_degree, from_busier_end, group_at, undirected

KATZ_DECAY = 0.005
_LANES = 16  # hubs in one sweep
_NODES_IN_CACHE = 2**19  # past about this many, a sweep waits on main memory


def katz(graph: Graph, pairs: Pairs, steps: int) -> np.ndarray:
    """[P]: the sum over l = 1..steps of KATZ_DECAY^l times the number of walks of length l."""
    return _decayed(walk_counts(graph, pairs, steps))


def directed_katz(graph: Graph, pairs: Pairs, steps: int) -> np.ndarray:
    """The same for the walks from source to target."""
    return _decayed(directed_walk_counts(graph, pairs, steps))


def walk_counts(graph: Graph, pairs: Pairs, steps: int, num_hubs: int | None = None) -> np.ndarray:
    """[P, steps]: the walks of length 1 to `steps`. `num_hubs` affects the speed alone."""
    low, high = ends_by_degree(graph, pairs)
    return _count(undirected(graph), high, low, steps, num_hubs)


def directed_walk_counts(graph: Graph, pairs: Pairs, steps: int, num_hubs: int | None = None) -> np.ndarray:
    """The same for the walks from source to target."""
    return from_busier_end(_count, graph, pairs, steps, num_hubs)


def busiest(links: Adjacency, count: int) -> np.ndarray:
    """The `count` nodes with the most links."""
    if not 0 < count < len(links.degree):
        return np.arange(min(count, len(links.degree)))
    return np.argpartition(-links.degree - np.diff(links.behind[0]), count)[:count]


def _decayed(counts: np.ndarray) -> np.ndarray:
    return np.polynomial.polynomial.polyval(KATZ_DECAY, counts.T) * KATZ_DECAY


def _count(links: Adjacency, anchor: np.ndarray, other: np.ndarray, steps: int, num_hubs: int | None) -> np.ndarray:
    """The walks from each anchor to the other end."""
    if device := device_for(len(anchor)):
        return device.run(on_device.walk_counts, links.ahead, links.behind, anchor, other, steps)
    counts, num_nodes = np.zeros((len(anchor), steps)), len(links.degree)
    groups = Groups.of(anchor, other, num_nodes)
    if len(hubs := busiest(links, _cheapest_num_hubs(links, groups, steps) if num_hubs is None else num_hubs)):
        _add_walks_through(hubs, links, (anchor, other), counts)
        onward = _without_nodes(links.ahead, hubs)
        links = Adjacency(onward, onward if links.behind is links.ahead else _without_nodes(links.behind, hubs))
    # Where the counts at the middle are small, narrow ones keep more of a large graph in the cache.
    is_small = int(links.degree.max(initial=0)) ** ((steps - 1) // 2) < 2**16
    middles = for_each_worker(np.zeros(num_nodes, np.uint16 if is_small else np.float64), len(anchor))
    in_parallel(_meet_in_middle, len(anchor), links.ahead, links.behind, middles, groups, counts)
    return counts


def _without_nodes(links: Rows, nodes: np.ndarray) -> Rows:
    (indptr, indices), gone = links, np.zeros(len(links[0]) - 1, bool)
    gone[nodes] = True
    dropped = gone[indices] | np.repeat(gone, np.diff(indptr))
    indptr, indices = indptr - np.flatnonzero(dropped).searchsorted(indptr), indices[~dropped]
    indptr.flags.writeable = indices.flags.writeable = False
    return indptr, indices


def _cheapest_num_hubs(links: Adjacency, groups: Groups, steps: int) -> int:
    """Costs are rough counts of entries visited."""
    anchors, other, num_nodes = groups.anchors, groups.other, len(links.degree)
    entry_cost = 4 if num_nodes <= _NODES_IN_CACHE else 16
    sweep_cost = entry_cost * steps * (len(links.ahead[1]) + 4 * num_nodes) + 4 * steps**2 * len(other)
    best_cost, best, num_hubs = np.inf, 0, 0
    while (cost := sweep_cost * num_hubs / _LANES) < best_cost:
        onward, back = _reach(links, steps, num_hubs) if num_hubs else _whole_reach(links, steps, 0)
        cost += 2 * float(onward[anchors].sum()) + float(back[other].sum())
        if cost < best_cost:
            best_cost, best = cost, num_hubs
        if num_hubs >= num_nodes:
            break
        num_hubs = max(_LANES, 3 * num_hubs)
    return best


def _reach(links: Adjacency, steps: int, num_hubs: int) -> tuple[np.ndarray, np.ndarray]:
    """How many entries the walks that avoid the hubs read from each node, as an anchor and as the other end."""
    kept = np.ones(len(links.degree), np.float32)
    kept[busiest(links, num_hubs)] = 0

    def walked(indptr: np.ndarray, indices: np.ndarray) -> list[np.ndarray]:
        narrow = indptr.astype(np.int32) if len(indices) < 2**31 else indptr  # or SciPy would widen `indices`
        matrix, walks = sparse.csr_array((np.ones(len(indices), np.float32), indices, narrow), 2 * kept.shape), [kept]
        for _ in range((steps + 1) // 2):
            walks.append(np.minimum(kept * (matrix @ walks[-1]), len(indices)))
        return walks

    onward = walked(*links.ahead)
    back = onward if links.behind is links.ahead else walked(*links.behind)
    return np.sum(onward, axis=0), np.sum(back[: steps // 2 + 1], axis=0)


_whole_reach = remembered(_reach)  # all that a small batch asks for


def _add_walks_through(hubs: np.ndarray, links: Adjacency, ends: Ends, counts: np.ndarray) -> None:
    """Cut each walk at its first hub: a part that meets no other hub, then a free part."""
    num_nodes, steps = len(links.degree), counts.shape[1]
    no_node, is_hub = np.zeros((2, num_nodes), dtype=bool)
    is_hub[hubs] = True
    avoiding, free = np.empty((2, steps + 1, num_nodes, _LANES))
    parts = ((avoiding, links.ahead, is_hub), (free, links.behind, no_node))
    for start in range(0, len(hubs), _LANES):
        block = hubs[start : start + _LANES]
        for walks, rows, barred in parts:
            walks[0] = 0
            walks[0, block, np.arange(len(block))] = 1
            for step in range(steps):
                in_parallel(_sweep, num_nodes, rows, barred, walks[step], walks[step + 1])
        in_parallel(_join_at_hubs, len(counts), avoiding, free, ends, counts)


@kernel
def _sweep(worker: int, workers: int, links: Rows, barred: np.ndarray, before: np.ndarray, after: np.ndarray) -> None:
    (indptr, indices), total = links, np.empty(_LANES)
    for node in range(len(barred) * worker // workers, len(barred) * (worker + 1) // workers):
        total[:] = 0.0
        if not barred[node]:
            for entry in range(indptr[node], indptr[node + 1]):
                neighbour = np.uint32(indices[entry])  # unsigned, to skip the test for a negative index
                for lane in range(_LANES):
                    total[lane] += before[neighbour, lane]
        for lane in range(_LANES):
            after[node, lane] = total[lane]


@kernel
def _join_at_hubs(
    worker: int, workers: int, avoiding: np.ndarray, free: np.ndarray, ends: Ends, counts: np.ndarray
) -> None:
    (source, target), total = ends, np.empty(_LANES)
    for pair in range(len(source) * worker // workers, len(source) * (worker + 1) // workers):
        u, v = source[pair], target[pair]
        for length in range(1, counts.shape[1] + 1):
            total[:] = 0.0
            for first in range(length + 1):
                for lane in range(_LANES):
                    total[lane] += avoiding[first, u, lane] * free[length - first, v, lane]
            for lane in range(_LANES):
                counts[pair, length - 1] += total[lane]


@kernel
def _meet_in_middle(
    worker: int, workers: int, ahead: Rows, behind: Rows, middles: np.ndarray, groups: Groups, counts: np.ndarray
) -> None:
    (indptr, indices), (back_indptr, back_indices), other = ahead, behind, groups.other
    middle, steps = middles[worker], counts.shape[1]
    half = (steps + 1) // 2
    # Rows 0 and 1 take turns to hold the anchor's walks, and rows 2 and 3 those of the other end.
    walks, reached = np.zeros((4, len(middle))), np.empty((4, len(middle)), np.uint32)
    for turn in range(worker, len(groups.anchors), workers):
        anchor, group = group_at(groups, turn)
        row, size = 0, 1
        walks[0, anchor], reached[0, 0] = 1.0, anchor
        for step in range(half - 1):
            size = _advance(indptr, indices, walks, reached, row, size)
            row ^= 1
            for pair in group:
                counts[pair, step] += walks[row, other[pair]]
        # The last step is most of the work, so it keeps no list of the nodes that it reaches.
        rim, walked = reached[row, :size], 0
        prefetch_rows(indptr, indices, rim)
        for node in rim:
            arriving, walks[row, node] = middle.dtype.type(walks[row, node]), 0.0
            walked += indptr[node + 1] - indptr[node]
            for entry in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
                middle[np.uint32(indices[entry])] += arriving
        for pair in group:
            counts[pair, half - 1] += middle[other[pair]]
            row, size = 2, 1
            walks[2, other[pair]], reached[2, 0] = 1.0, other[pair]
            for step in range(half, steps):
                if step > half:
                    size = _advance(back_indptr, back_indices, walks, reached, row, size)
                    row ^= 1
                prefetch_rows(back_indptr, back_indices, reached[row, :size])
                total = 0.0
                for node in reached[row, :size]:
                    onward = 0.0
                    for entry in range(np.uint64(back_indptr[node]), np.uint64(back_indptr[node + 1])):
                        onward += middle[np.uint32(back_indices[entry])]
                    total += walks[row, node] * onward
                counts[pair, step] += total
            for node in reached[row, :size]:
                walks[row, node] = 0.0
        if walked > len(middle):  # then one pass clears them sooner than a second walk
            middle[:] = 0
            continue
        for node in rim:
            for entry in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
                middle[np.uint32(indices[entry])] = 0


@kernel
def _advance(
    indptr: np.ndarray, indices: np.ndarray, walks: np.ndarray, reached: np.ndarray, row: int, size: int
) -> int:
    """Move the walks of `row` one step on, into the other row of its two, and return how many nodes they reach."""
    onto, onto_size = row ^ 1, 0
    for node in reached[row, :size]:
        for entry in range(indptr[node], indptr[node + 1]):
            neighbour = np.uint32(indices[entry])
            if walks[onto, neighbour] == 0.0:
                reached[onto, onto_size] = neighbour
                onto_size += 1
            walks[onto, neighbour] += walks[row, node]
        walks[row, node] = 0.0
    return onto_size
