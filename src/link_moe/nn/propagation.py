"""Message passing as a sparse product. Never cache these matrices across steps: masking changes the degrees."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from link_moe.graph import Graph, GraphShape
from link_moe.graph.sparse import SparseMatrix
from link_moe.nn.layers import Dropout, NodeInput


def normalised_adjacency(graph: Graph) -> SparseMatrix:
    """(D + I)^-1/2 (A + I) (D + I)^-1/2."""
    return SparseMatrix.from_scipy(smoothing(graph.simple().adjacency()), graph.device)


def smoothing(adjacency: sparse.csr_array) -> sparse.csr_array:
    """The same from a SciPy matrix of ones with an empty diagonal."""
    matrix = adjacency + sparse.eye_array(adjacency.shape[0], dtype=np.float32, format="csr")
    sizes = np.diff(matrix.indptr)
    scale = sizes.astype(np.float32) ** -0.5
    matrix.data = np.repeat(scale, sizes) * scale[matrix.indices]
    return matrix


def mean_adjacency(graph: Graph) -> SparseMatrix:
    """D^-1 A. An isolated node's row is empty."""
    graph = graph.simple()
    matrix = graph.adjacency()
    matrix.data /= np.repeat(graph.degree, graph.degree)
    return SparseMatrix.from_scipy(matrix, graph.device)


class Convolutions(nn.Module):
    """GCN layers H' = S H W + b, with ReLU and dropout between them. Without features, a table is the first H W."""

    def __init__(self, shape: GraphShape, width: int, num_layers: int, dropout: float, input_dropout: float) -> None:
        super().__init__()
        self.input = NodeInput(shape, width, input_dropout, bias=False)
        self.layers = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(num_layers - 1))
        self.biases = nn.Parameter(torch.zeros(num_layers, width))
        self.dropout = Dropout(dropout)

    def forward(self, graph: Graph) -> Tensor:
        smooth = normalised_adjacency(graph)
        h = smooth @ self.input(graph) + self.biases[0]
        for layer, bias in zip(self.layers, self.biases[1:], strict=True):
            h = smooth @ layer(self.dropout(h.relu())) + bias
        return h
