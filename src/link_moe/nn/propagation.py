"""Message passing as a sparse product. Never cache these matrices across steps: masking changes the degrees."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from link_moe.graph import Graph, GraphShape
from link_moe.graph.kernels.directions import ways
from link_moe.graph.sparse import SparseMatrix
from link_moe.nn.layers import Dropout, NodeInput


@dataclass(frozen=True)
class Ways:
    """A matrix for each way to follow the links. `ways @ h` gives each its own share of the columns of h.

    So on a directed graph, half of a node's vector gathers along its out-links and half along its in-links.
    """

    matrices: list[SparseMatrix]

    def __matmul__(self, h: Tensor) -> Tensor:
        shares = [matrix @ share for matrix, share in zip(self.matrices, h.chunk(len(self.matrices), 1), strict=False)]
        return shares[0] if len(shares) == 1 else torch.cat(shares, dim=1)


def normalised_adjacency(graph: Graph) -> SparseMatrix:
    """(D + I)^-1/2 (A + I) (D + I)^-1/2, whatever the direction."""
    return SparseMatrix.from_scipy(smoothing(graph.simple().adjacency()), graph.device)


def normalised_ways(graph: Graph) -> Ways:
    """(D_out + I)^-1/2 (A + I) (D_in + I)^-1/2 and its transpose, or the one matrix of an undirected graph."""
    matrices = (smoothing(links, symmetric=not graph.directed) for links in ways(graph))
    return Ways([SparseMatrix.from_scipy(matrix, graph.device) for matrix in matrices])


def smoothing(adjacency: sparse.csr_array, symmetric: bool = True) -> sparse.csr_array:
    """The same from a SciPy matrix of ones with an empty diagonal."""
    matrix = adjacency + sparse.eye_array(adjacency.shape[0], dtype=np.float32, format="csr")
    sizes = np.diff(matrix.indptr)
    by_row = sizes.astype(np.float32) ** -0.5
    by_column = by_row if symmetric else np.bincount(matrix.indices).astype(np.float32) ** -0.5
    matrix.data = np.repeat(by_row, sizes) * by_column[matrix.indices]
    return matrix


def mean_ways(graph: Graph) -> Ways:
    """D^-1 A for each way. An isolated node's row is empty."""
    matrices = ways(graph)
    for matrix in matrices:
        degree = np.diff(matrix.indptr)
        matrix.data /= np.repeat(degree, degree)
    return Ways([SparseMatrix.from_scipy(matrix, graph.device) for matrix in matrices])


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
