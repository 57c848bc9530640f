"""What message passing runs on: a whole graph, or the sampled neighbourhood of some of its nodes."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from link_moe.data.batches import drawn_seed
from link_moe.graph import Graph, Pairs
from link_moe.graph.kernels.sampling import MaskedSets
from link_moe.graph.kernels.sets import NodeSets
from link_moe.graph.sparse import Pattern, SparseMatrix
from link_moe.nn.layers import NodeInput, rows_of
from link_moe.nn.propagation import Ways, mean_ways, normalised_ways


@dataclass(frozen=True)
class Scope:
    """The whole graph, with a row for each node."""

    graph: Graph

    def inputs(self, layer: NodeInput) -> Tensor:
        return layer(self.graph)

    def normalised_ways(self) -> Ways:
        return normalised_ways(self.graph)

    def mean_ways(self) -> Ways:
        return mean_ways(self.graph)

    def with_loops(self) -> list[tuple[Pattern, Tensor | float]]:
        """For each way, the entries of A + I, and the logarithm of how many each stands for."""
        return [(way.pattern, 0.0) for way in self.normalised_ways().matrices]


@dataclass(frozen=True)
class Sample(Scope):
    """A row for each of the sorted `nodes`. A sum over a row's drawn links is unbiased for the sum over all of them.

    Attributes:
        links: for each way, ones for the drawn links. The rows of the outermost nodes are empty.
        degrees: for each way, the degrees of the nodes in the whole masked graph.
    """

    nodes: np.ndarray
    links: list[sparse.csr_array]
    degrees: list[np.ndarray]

    def renumbered(self, pairs: Pairs) -> Pairs:
        return Pairs(*(torch.from_numpy(self.nodes.searchsorted(end)) for end in pairs.ends())).to(self.graph.device)

    def inputs(self, layer: NodeInput) -> Tensor:
        if self.graph.features is None:
            return rows_of(layer.table, self.nodes)
        x = self.graph.features.matrix[self.nodes]
        return layer.project(torch.from_numpy(x).to(self.graph.device) if isinstance(x, np.ndarray) else self._sent(x))

    def normalised_ways(self) -> Ways:
        scales = [sparse.diags_array((degree + 1.0) ** -0.5) for degree in self.degrees]
        ways = zip(scales, self._standing_for_all(), reversed(scales), strict=True)
        return Ways([self._sent(by_row @ matrix @ by_column) for by_row, matrix, by_column in ways])

    def mean_ways(self) -> Ways:
        return Ways([self._sent(_rows_adding_to(1, links)) for links in self.links])

    def with_loops(self) -> list[tuple[Pattern, Tensor | float]]:
        return [(way.pattern, way.values.log()) for way in map(self._sent, self._standing_for_all())]

    def _standing_for_all(self) -> list[sparse.csr_array]:
        loops = sparse.eye_array(len(self.nodes), format="csr")
        return [_rows_adding_to(*way) + loops for way in zip(self.degrees, self.links, strict=True)]

    def _sent(self, matrix: sparse.sparray) -> SparseMatrix:
        return SparseMatrix.from_scipy(matrix.tocsr(), self.graph.device)


class Sampler:
    """Draws at most `fan_out` links of a node along each way, from the graph without the links `hidden`.

    After Hamilton, Ying & Leskovec 2017 (arXiv:1706.02216). `neighbours` is `NodeSets.neighbours(graph)`.
    """

    def __init__(self, graph: Graph, neighbours: NodeSets, hidden: Pairs, fan_out: int) -> None:
        self.graph, self.fan_out = graph, fan_out
        self.first_sets = [0, graph.num_nodes] if graph.directed else [0]  # of each way
        source, target = hidden.ends()
        sets = np.concatenate([source, target + self.first_sets[-1]])
        self.neighbours = MaskedSets.without(neighbours, sets, np.concatenate([target, source]))

    def around(self, seeds: np.ndarray, hops: int) -> Sample:
        """All that the seeds read in `hops` layers. A node draws its links once, for every layer."""
        reached, grown = np.zeros((2, self.graph.num_nodes), bool)
        reached[seeds] = True
        ways: list[list[np.ndarray]] = [[] for _ in self.first_sets]
        for _ in range(hops):
            frontier = np.flatnonzero(reached & ~grown)
            grown[frontier] = True
            for first, entries in zip(self.first_sets, ways, strict=True):
                drawn = self.neighbours.drawn(first + frontier, self.fan_out, drawn_seed())
                entries.append(np.stack([np.repeat(frontier, drawn.sizes), drawn.members]))
                reached[drawn.members] = True
        nodes, row_of = np.flatnonzero(reached), reached.cumsum() - 1
        links = [_ones_at(row_of[np.hstack(entries)], len(nodes)) for entries in ways]
        return Sample(self.graph, nodes, links, [self.neighbours.sizes(first + nodes) for first in self.first_sets])

    def common(self, pairs: Pairs) -> tuple[NodeSets, np.ndarray]:
        """At most `fan_out` of each pair's w with u -> w -> v, and for how many each of them stands."""
        sets, every = Pairs(pairs.source, pairs.target + self.first_sets[-1]), np.arange(len(pairs))
        shared = self.neighbours.whole.shared(sets)
        members = shared.members.astype(np.int64)
        cut = [self.neighbours.hides(np.repeat(end, shared.sizes), members) for end in sets.ends()]
        left = MaskedSets(shared, np.flatnonzero(cut[0] | cut[1]))
        drawn = left.drawn(every, self.fan_out, drawn_seed())
        return drawn, np.repeat(np.maximum(left.sizes(every) / self.fan_out, 1), drawn.sizes)


def _ones_at(entries: np.ndarray, size: int) -> sparse.csr_array:
    return sparse.csr_array((np.ones(entries.shape[1]), tuple(entries)), (size, size))


def _rows_adding_to(totals: np.ndarray | int, ones: sparse.csr_array) -> sparse.csr_array:
    return sparse.diags_array(totals / np.maximum(np.diff(ones.indptr), 1)) @ ones
