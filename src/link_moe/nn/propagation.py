"""Message passing as a sparse product, on a whole graph or on a sampled neighbourhood.

Never cache these matrices across steps: masking changes them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.graph.features import Pattern, SparseMatrix
from link_moe.kernels.compiling import drawn_seed
from link_moe.kernels.neighbours import ways
from link_moe.kernels.sets import MaskedSets, NodeSets
from link_moe.nn.layers import Dropout, NodeInput, rows_of


@dataclass(frozen=True)
class Ways:
    """A matrix for each way to follow the links. `ways @ h` gives each its own share of the columns of h.

    So on a directed graph, half of a node's vector gathers along its out-links and half along its in-links.
    """

    matrices: list[SparseMatrix]

    def __matmul__(self, h: Tensor) -> Tensor:
        shares = [matrix @ share for matrix, share in zip(self.matrices, h.chunk(len(self.matrices), 1), strict=False)]
        return shares[0] if len(shares) == 1 else torch.cat(shares, dim=1)


def normalised_ways(graph: Graph) -> Ways:
    """(D_out + I)^-1/2 (A + I) (D_in + I)^-1/2 and its transpose, or the one matrix of an undirected graph."""
    matrices = (smoothing(links, symmetric=not graph.directed) for links in ways(graph))
    return Ways([SparseMatrix.from_scipy(matrix, graph.device) for matrix in _by_strength(graph, list(matrices))])


def _by_strength(graph: Graph, matrices: list[Any], nodes: np.ndarray | None = None) -> list[Any]:
    """Each way's entries, between all the nodes or these, times the strength of their links. A loop's stays."""
    if not graph.shape.weighted:
        return matrices
    strengths = graph.weighted_adjacency() + sparse.eye_array(graph.num_nodes, dtype=np.float32, format="csr")
    strengths = strengths if nodes is None else strengths[nodes][:, nodes]
    return [(matrix * way).tocsr() for matrix, way in zip(matrices, (strengths, strengths.T), strict=False)]


def smoothing(adjacency: sparse.csr_array, symmetric: bool = True) -> sparse.csr_array:
    """One such matrix, from a SciPy matrix of ones with an empty diagonal."""
    matrix = adjacency + sparse.eye_array(adjacency.shape[0], dtype=np.float32, format="csr")
    sizes = np.diff(matrix.indptr)
    by_row = sizes.astype(np.float32) ** -0.5
    by_column = by_row if symmetric else np.bincount(matrix.indices).astype(np.float32) ** -0.5
    matrix.data = np.repeat(by_row, sizes) * by_column[matrix.indices]
    return matrix


class Convolutions(nn.Module):
    """GCN layers H' = S H W + b, with ReLU and dropout between them. Without features, a table is the first H W."""

    def __init__(self, shape: GraphShape, width: int, num_layers: int, dropout: float, input_dropout: float) -> None:
        super().__init__()
        self.input = NodeInput(shape, width, input_dropout, bias=False)
        self.layers = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(num_layers - 1))
        self.biases = nn.Parameter(torch.zeros(num_layers, width))
        self.dropout = Dropout(dropout)

    def forward(self, graph: Graph) -> Tensor:
        return self.convolved(normalised_ways(graph), self.input(graph))

    def convolved(self, smooth: Ways, inputs: Tensor) -> Tensor:
        h = smooth @ inputs + self.biases[0]
        for layer, bias in zip(self.layers, self.biases[1:], strict=True):
            h = smooth @ layer(self.dropout(h.relu())) + bias
        return h


@dataclass(frozen=True)
class Scope:
    """The whole graph, with a row for each node."""

    graph: Graph

    def inputs(self, layer: NodeInput) -> Tensor:
        return layer(self.graph)

    def normalised_ways(self) -> Ways:
        return normalised_ways(self.graph)

    def mean_ways(self) -> Ways:
        """D^-1 A for each way. An isolated node's row is empty."""
        matrices = ways(self.graph)
        for matrix in matrices:
            degree = np.diff(matrix.indptr)
            matrix.data /= np.repeat(degree, degree)
        return Ways([*map(self._sent, _by_strength(self.graph, matrices))])

    def with_loops(self) -> list[tuple[Pattern, Tensor | float]]:
        """For each way, the entries of A + I, and the logarithm of how many each stands for."""
        if not self.graph.shape.weighted:
            return [(way.pattern, 0.0) for way in self.normalised_ways().matrices]
        ones = [way + sparse.eye_array(self.graph.num_nodes, format="csr") for way in ways(self.graph)]
        return [(way.pattern, way.values.log()) for way in map(self._sent, _by_strength(self.graph, ones))]

    def _sent(self, matrix: sparse.sparray) -> SparseMatrix:
        return SparseMatrix.from_scipy(matrix.tocsr(), self.graph.device)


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
        means = [_rows_adding_to(1, links) for links in self.links]
        return Ways([*map(self._sent, _by_strength(self.graph, means, self.nodes))])

    def with_loops(self) -> list[tuple[Pattern, Tensor | float]]:
        return [(way.pattern, way.values.log()) for way in map(self._sent, self._standing_for_all())]

    def _standing_for_all(self) -> list[sparse.csr_array]:
        loops = sparse.eye_array(len(self.nodes), format="csr")
        scaled = [_rows_adding_to(*way) + loops for way in zip(self.degrees, self.links, strict=True)]
        return _by_strength(self.graph, scaled, self.nodes)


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
        places = (row_of[np.hstack(entries)] for entries in ways)
        links = [sparse.csr_array((np.ones(each.shape[1]), tuple(each)), 2 * nodes.shape) for each in places]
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


def _rows_adding_to(totals: np.ndarray | int, ones: sparse.csr_array) -> sparse.csr_array:
    return sparse.diags_array(totals / np.maximum(np.diff(ones.indptr), 1)) @ ones
