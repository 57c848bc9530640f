"""SEAL's enclosing subgraphs, with their double-radius node labels."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from link_moe.graph import Graph, Pairs
from link_moe.kernels.compiling import Ends, Rows, checked_ends, kernel

_SHUFFLE = 0x9E3779B1  # odd, so that it permutes the nodes and no two merits are equal


@dataclass(frozen=True)
class Subgraphs:
    """One graph of disjoint parts. Pair i's rows are `bounds[i]:bounds[i + 1]`, with its ends first.

    Attributes:
        nodes: the node of the whole graph that each row stands for.
        labels: 1 for an end, 0 for a node that one end cannot reach, else a code of its distances to both.
        adjacency: among the rows, without the link between a pair's ends.
    """

    bounds: np.ndarray
    nodes: np.ndarray
    labels: np.ndarray
    adjacency: sparse.csr_array


def enclosing_subgraphs(graph: Graph, pairs: Pairs, hops: int, nodes_per_hop: int) -> Subgraphs:
    """The nodes within `hops` of either end. The result is the same for (u, v) and (v, u).

    Where a hop reaches too many, it keeps those with most links to the hop before, and draws among equals.
    """
    graph = graph.simple()
    source, target = checked_ends(pairs, graph.num_nodes)
    links, ends = (graph.indptr, graph.indices), (np.minimum(source, target), np.maximum(source, target))
    bounds, nodes = _gather(links, ends, hops, nodes_per_hop)
    room = np.minimum(graph.degree[nodes], np.repeat(np.diff(bounds), np.diff(bounds))).sum()
    indptr, indices = _induce(links, bounds, nodes, room)
    adjacency = sparse.csr_array((np.ones(len(indices), np.float32), indices, indptr), (len(nodes), len(nodes)))
    return Subgraphs(bounds, nodes, _label(bounds, indptr, indices), adjacency)


@kernel
def _gather(links: Rows, ends: Ends, hops: int, most: int) -> Rows:
    (indptr, indices), (first, second) = links, ends
    num_nodes = len(indptr) - 1
    bounds, nodes = np.zeros(len(first) + 1, np.int64), np.empty(len(first) * (2 + hops * most), np.int32)
    seen_by, merit = np.full(num_nodes, -1, np.int32), np.empty(num_nodes, np.int64)
    found = np.empty(num_nodes, np.int32)
    for pair in range(len(first)):
        start, end = bounds[pair], bounds[pair] + 2
        nodes[start], nodes[start + 1] = first[pair], second[pair]
        seen_by[first[pair]] = seen_by[second[pair]] = pair
        for _ in range(hops):
            count = 0
            for node in nodes[start:end]:
                for neighbour in indices[indptr[node] : indptr[node + 1]]:
                    if seen_by[neighbour] != pair:
                        seen_by[neighbour], merit[neighbour], found[count] = pair, 0, neighbour
                        count += 1
                    merit[neighbour] += 1
            lowest = 0
            if count > most:
                for node in found[:count]:
                    merit[node] = (merit[node] << 32) + node * _SHUFFLE % 2**32
                lowest = np.partition(merit[found[:count]], count - most)[count - most]
            start = end
            for node in found[:count]:
                if merit[node] >= lowest:
                    nodes[end] = node
                    end += 1
        bounds[pair + 1] = end
    return bounds, nodes[: bounds[-1]]


@kernel
def _induce(links: Rows, bounds: np.ndarray, nodes: np.ndarray, room: int) -> Rows:
    indptr, indices = links
    starts, columns, size = np.zeros(len(nodes) + 1, np.int32), np.empty(room + 1, np.int32), 0
    row_of = np.full(len(indptr) - 1, -1, np.int32)
    for pair in range(len(bounds) - 1):
        for row in range(bounds[pair], bounds[pair + 1]):
            row_of[nodes[row]] = row
        for row in range(bounds[pair], bounds[pair + 1]):
            least = bounds[pair] + 2 * (row < bounds[pair] + 2)  # an end skips the other end
            for entry in range(indptr[nodes[row]], indptr[nodes[row] + 1]):
                columns[size] = row_of[indices[entry]]
                size += columns[size] >= least
            starts[row + 1] = size
    return starts, columns[:size]


@kernel
def _label(bounds: np.ndarray, indptr: np.ndarray, indices: np.ndarray) -> np.ndarray:
    distance, queue = np.full((2, bounds[-1]), -1, np.int32), np.empty(bounds[-1], np.int32)
    labels = np.zeros(bounds[-1], np.int64)
    for pair in range(len(bounds) - 1):
        for side in range(2):
            distance[side, bounds[pair] : bounds[pair] + 2] = 0  # so that no path passes the other end
            queue[0], head, tail = bounds[pair] + side, 0, 1
            while head < tail:
                for row in indices[indptr[queue[head]] : indptr[queue[head] + 1]]:
                    if distance[side, row] < 0:
                        distance[side, row], queue[tail] = distance[side, queue[head]] + 1, row
                        tail += 1
                head += 1
        for row in range(bounds[pair], bounds[pair + 1]):
            nearer, total = min(distance[0, row], distance[1, row]), distance[0, row] + distance[1, row]
            if nearer >= 0:
                labels[row] = 1 + nearer + total // 2 * (total // 2 + total % 2 - 1)
    return labels


@kernel
def highest_rows(bounds: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """[P, count]: each part's rows by falling value, padded with `len(values)`."""
    rows = np.full((len(bounds) - 1, count), len(values), np.int64)
    for part in range(len(rows)):
        best, size = rows[part], 0
        for row in range(bounds[part], bounds[part + 1]):
            if size == count and values[row] <= values[best[-1]]:
                continue
            size = min(size + 1, count)
            place = size - 1
            while place and values[best[place - 1]] < values[row]:
                best[place] = best[place - 1]
                place -= 1
            best[place] = row
    return rows
