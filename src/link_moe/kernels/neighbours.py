"""A node's neighbours in either direction, its degrees, and counts of the short paths between two nodes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros
from scipy import sparse

from link_moe.device import walks as on_device
from link_moe.device.current import device_for
from link_moe.graph import Graph, Pairs
from link_moe.graph.graph import remembered
from link_moe.kernels.compiling import (
    Ends,
    Rows,
    checked_ends,
    for_each_worker,
    in_parallel,
    inner_kernel,
    kernel,
    prefetch,
    prefetch_rows,
)


def out_and_in(graph: Graph) -> tuple[sparse.csr_array, sparse.csr_array]:
    """A and its transpose, with sorted rows and a one for each pair of linked nodes, whatever the types."""
    if graph.num_relations:
        graph = Graph(graph.edge_index, graph.num_nodes, directed=graph.directed)
    out = graph.adjacency()
    return out, out.T.tocsr()


def ways(graph: Graph) -> list[sparse.csr_array]:
    """A matrix for each way to follow the links: out and in, or the one way of an undirected graph."""
    return list(out_and_in(graph)) if graph.directed else [graph.simple().adjacency()]


def rows(matrix: sparse.csr_array) -> Rows:
    """`indptr` and `indices` with the types that a `Graph` gives them, so that a kernel compiles once."""
    indptr, indices = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32)
    indptr.flags.writeable = indices.flags.writeable = False
    return indptr, indices


@dataclass(frozen=True, eq=False)
class Adjacency:
    """The rows that a walk follows, and their transpose. Without direction they are one object."""

    ahead: Rows
    behind: Rows

    @cached_property
    def degree(self) -> np.ndarray:
        """Of the rows ahead."""
        return np.diff(self.ahead[0])

    @cached_property
    def shares(self) -> np.ndarray:
        """[N, 2]: what a common neighbour adds to AA and to RA."""
        degree = self.degree if self.ahead is self.behind else self.degree + np.diff(self.behind[0])
        return np.stack([(degree > 1) / np.log(np.maximum(degree, 2)), 1 / np.maximum(degree, 1)], axis=1)

    @cached_property
    def damping(self) -> np.ndarray:
        return 1 / np.sqrt(np.maximum(self.degree, 1))


@remembered
def undirected(graph: Graph) -> Adjacency:
    both = graph.simple().indptr, graph.simple().indices
    return Adjacency(both, both)


@remembered
def forwards_and_backwards(graph: Graph) -> tuple[Adjacency, Adjacency]:
    out, into = map(rows, out_and_in(graph))
    return Adjacency(out, into), Adjacency(into, out)


class Groups(NamedTuple):
    """Pairs by their anchor, the end whose work they share. Group i is `members[starts[i]:starts[i + 1]]`."""

    anchors: np.ndarray
    starts: np.ndarray
    members: np.ndarray
    other: np.ndarray  # each pair's other end

    @classmethod
    def of(cls, anchor: np.ndarray, other: np.ndarray, num_nodes: int) -> "Groups":
        if 100 * len(anchor) < num_nodes:  # a few pairs do not repay a pass over the nodes
            members = anchor.argsort(kind="stable")
            ordered = np.concatenate([[-1], anchor[members], [-1]])
            starts = (ordered[1:] != ordered[:-1]).nonzero()[0]
            return cls(ordered[starts[:-1] + 1], starts, members, other)
        starts, members = group_by(anchor, num_nodes)
        anchors = np.flatnonzero(starts[1:] != starts[:-1])
        return cls(anchors, np.append(starts[anchors], len(anchor)), members, other)


@inner_kernel
def group_at(groups: Groups, turn: int) -> tuple[int, np.ndarray]:
    """An anchor and its pairs."""
    return groups.anchors[turn], groups.members[groups.starts[turn] : groups.starts[turn + 1]]


@kernel
def group_by(anchor: np.ndarray, num_nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """A counting sort: `members[starts[a]:starts[a + 1]]` are the pairs whose anchor is node `a`."""
    starts = np.zeros(num_nodes + 2, np.int64)
    for node in anchor:
        starts[node + 2] += 1
    for node in range(num_nodes):
        starts[node + 2] += starts[node + 1]
    members = np.empty_like(anchor)
    for pair, node in enumerate(anchor):
        members[starts[node + 1]] = pair
        starts[node + 1] += 1
    return starts[:-1], members


def from_busier_end(measure: Callable[..., np.ndarray], graph: Graph, pairs: Pairs, *settings: Any) -> np.ndarray:
    """`measure(links, anchor, other, *settings)` of the paths from each source to its target.

    A kernel does an anchor's work once for all its pairs. So where the target has more links to follow than
    the source, it becomes the anchor, and the paths are followed backwards.
    """
    (out, into), (source, target) = forwards_and_backwards(graph), checked_ends(pairs, graph.num_nodes)
    back = into.degree[target] > out.degree[source]
    forwards = measure(out, source[~back], target[~back], *settings)
    found = np.empty((len(pairs), *forwards.shape[1:]))
    found[~back], found[back] = forwards, measure(into, target[back], source[back], *settings)
    return found


def ends_by_degree(graph: Graph, pairs: Pairs) -> Ends:
    """Each pair's end of lower degree and its end of higher degree, the same for (u, v) and (v, u)."""
    return _order_ends(graph.simple().degree, *checked_ends(pairs, graph.num_nodes))


@kernel
def _order_ends(degree: np.ndarray, source: np.ndarray, target: np.ndarray) -> Ends:
    low, high = np.empty_like(source), np.empty_like(source)
    for pair in range(len(source)):
        u, v = min(source[pair], target[pair]), max(source[pair], target[pair])
        low[pair], high[pair] = (v, u) if degree[u] > degree[v] else (u, v)
    return low, high


def degrees(graph: Graph, pairs: Pairs) -> np.ndarray:
    """[P, 2]: the lower degree of each pair, and the higher."""
    return graph.simple().degree[np.stack(ends_by_degree(graph, pairs), axis=1)]


def directed_degrees(graph: Graph, pairs: Pairs) -> np.ndarray:
    """[P, 2]: the out-degree of each source, and the in-degree of its target."""
    ways = zip(forwards_and_backwards(graph), checked_ends(pairs, graph.num_nodes), strict=True)
    return np.stack([links.degree[end] for links, end in ways], axis=1)


def neighbour_counts(graph: Graph, pairs: Pairs) -> np.ndarray:
    """[P, 3]: sums over the common neighbours w of 1 (CN), 1 / ln d_w (AA) and 1 / d_w (RA).

    A neighbour of degree 1, which only a self pair has, adds nothing to AA.
    """
    return _common_sums(undirected(graph), *checked_ends(pairs, graph.num_nodes))


def directed_neighbour_counts(graph: Graph, pairs: Pairs) -> np.ndarray:
    """The same over the w with u -> w -> v, where d_w is the in-degree plus the out-degree."""
    return from_busier_end(_common_sums, graph, pairs)


_WORDS = 4  # of 64 bits, in a signature
_TURNS = 8  # runs of pairs for each thread: several even out the work, and long ones keep the threads' pages apart
_AHEAD = 8  # pairs between asking for a row and reading it


def _common_sums(links: Adjacency, source: np.ndarray, target: np.ndarray) -> np.ndarray:
    (indptr, indices), shares, symmetric = links.ahead, links.shares, links.ahead is links.behind
    if device := device_for(len(source)):
        if symmetric:  # the rows that are scanned for every pair should be the short ones
            source, target = _order_ends(links.degree, source, target)[::-1]
        return device.run(on_device.common_sums, links.ahead, links.behind, shares, source, target)
    sums = np.empty((len(source), 3))
    # Signing reads every link, which only a large batch repays.
    signatures = np.zeros((len(shares) if symmetric and len(source) > len(indices) // 2 else 0, _WORDS), np.uint64)
    _sign(indptr, indices, signatures)

    def work(worker: int, workers: int) -> None:
        pairs, anchor, other = _chosen(worker, workers, signatures, indptr, symmetric, (source, target), sums)
        anchors, starts, members, _ = Groups.of(anchor, other, len(shares))
        _add_up(
            links.ahead, links.behind, shares, Groups(anchors, starts, pairs.take(members), other.take(members)), sums
        )

    in_parallel(work, len(source))
    return sums


@kernel
def _sign(indptr: np.ndarray, indices: np.ndarray, signatures: np.ndarray) -> None:
    """Each neighbour sets one bit, so two nodes whose signatures share no bit share no neighbour."""
    for node in range(len(signatures)):
        for entry in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
            bit = np.uint64(indices[entry]) % np.uint64(64 * _WORDS)
            signatures[node, bit // np.uint64(64)] |= np.uint64(1) << bit % np.uint64(64)


@kernel
def _chosen(
    worker: int, workers: int, signatures: np.ndarray, indptr: np.ndarray, symmetric: bool, ends: Ends, sums: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A thread's pairs that may share a neighbour, their anchors and their other ends. A hub is the better anchor."""
    source, target = ends
    run = len(source) // (workers * _TURNS) + 1
    pairs, size = np.empty(run * _TURNS, np.int64), np.uint64(0)
    possible = np.ones(run, np.uint8)
    for first in range(worker * run, len(source), workers * run):
        sources, targets = source[first : first + run], target[first : first + run]
        sums[first : first + run] = 0  # here, so that the threads share the cost of fresh memory
        for place in range(len(sources) if len(signatures) else 0):
            u, v, shared = np.uint64(sources[place]), np.uint64(targets[place]), np.uint64(0)
            for word in range(_WORDS):
                shared |= signatures[u, word] & signatures[v, word]
            possible[place] = shared != 0
        for place in range(len(sources)):
            pairs[size] = first + place
            size += possible[place]
    anchor, other = np.empty(size, np.int64), np.empty(size, np.uint32)
    for place in range(size):
        u, v, one = np.uint64(source[pairs[place]]), np.uint64(target[pairs[place]]), np.uint64(1)
        exchange = (u ^ v) * np.uint64(symmetric & (indptr[u + one] - indptr[u] < indptr[v + one] - indptr[v]))
        anchor[place], other[place] = u ^ exchange, v ^ exchange
    return pairs[:size], anchor, other


@kernel
def _add_up(ahead: Rows, behind: Rows, shares: np.ndarray, groups: Groups, sums: np.ndarray) -> None:
    """Mark the neighbours of each anchor once, then scan the other row of each of its pairs.

    Here the other ends stand in the order of the pairs' list, so that the next rows can be fetched ahead.
    """
    (indptr, indices), (back_indptr, back_indices), (anchors, starts, pairs, other) = ahead, behind, groups
    marked, one = np.zeros(len(shares), np.uint8), np.uint64(1)
    for turn, anchor in enumerate(anchors):
        row = indices[indptr[anchor] : indptr[anchor + 1]]
        for node in row:
            marked[np.uint32(node)] = 1
        for place in range(starts[turn], starts[turn + 1]):
            prefetch(back_indices, back_indptr[other[min(place + _AHEAD, len(other) - 1)]])
            first, end = np.uint64(back_indptr[other[place]]), np.uint64(back_indptr[other[place] + one])
            common = adamic_adar = resource = 0.0
            while first < end:
                # The hits are gathered as the bits of a word, since a branch on each mark is often mispredicted.
                last, hits = min(end, first + np.uint64(64)), np.uint64(0)
                for entry in range(first, last):
                    hits = (hits << one) + marked[np.uint32(back_indices[entry])]
                while hits:
                    back = np.uint64(63) - np.uint64(leading_zeros(hits))
                    hits ^= one << back
                    via = np.uint32(back_indices[last - one - back])
                    common += 1
                    adamic_adar += shares[via, 0]
                    resource += shares[via, 1]
                first = last
            if common:
                pair = np.uint64(pairs[place])
                sums[pair, 0], sums[pair, 1], sums[pair, 2] = common, adamic_adar, resource
        for node in row:
            marked[np.uint32(node)] = 0


def three_step_walks(graph: Graph, pairs: Pairs) -> np.ndarray:
    """[P, 2]: sums over the walks u-a-b-v of 1, and of 1 / sqrt(d_a d_b).

    Between two nodes that are not adjacent, these walks are the paths of length 3.
    """
    links, (low, high), counts = undirected(graph), ends_by_degree(graph, pairs), np.empty((len(pairs), 2))
    if device := device_for(len(pairs)):
        return device.run(on_device.three_steps, links.ahead, links.damping, high, low)
    tables = for_each_worker(np.zeros(2 * graph.num_nodes), len(pairs)).reshape(-1, graph.num_nodes, 2)
    groups = Groups.of(high, low, graph.num_nodes)
    in_parallel(_count_three, len(pairs), links.ahead, links.damping, tables, groups, counts)
    return counts


@kernel
def _count_three(
    worker: int, workers: int, links: Rows, damping: np.ndarray, tables: np.ndarray, groups: Groups, counts: np.ndarray
) -> None:
    """Walk two steps from each anchor once, then one step from the other end of each of its pairs."""
    (indptr, indices), other, arrivals = links, groups.other, tables[worker]
    for turn in range(worker, len(groups.anchors), workers):
        anchor, group = group_at(groups, turn)
        firsts = indices[indptr[anchor] : indptr[anchor + 1]]
        prefetch_rows(indptr, indices, firsts)
        walked = 0
        for first in firsts:
            share, walked = damping[first], walked + indptr[first + 1] - indptr[first]
            for entry in range(np.uint64(indptr[first]), np.uint64(indptr[first + 1])):
                second = np.uint32(indices[entry])
                arrivals[second, 0] += 1
                arrivals[second, 1] += share
        for pair in group:
            raw = damped = 0.0
            for entry in range(np.uint64(indptr[other[pair]]), np.uint64(indptr[other[pair] + 1])):
                second = np.uint32(indices[entry])
                raw += arrivals[second, 0]
                damped += arrivals[second, 1] * damping[second]
            counts[pair, 0], counts[pair, 1] = raw, damped
        if walked > len(arrivals):  # then one pass clears them sooner than a second walk
            arrivals[:] = 0.0
            continue
        for first in firsts:
            for entry in range(np.uint64(indptr[first]), np.uint64(indptr[first + 1])):
                second = np.uint32(indices[entry])
                arrivals[second, 0] = arrivals[second, 1] = 0.0
