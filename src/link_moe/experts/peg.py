"""The positional-encoding graph network."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from link_moe.errors import require_positive
from link_moe.experts.folded import FoldedExpert
from link_moe.experts.memory import Footprint
from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.graph.features import SparseMatrix
from link_moe.kernels.rows import row_dots
from link_moe.kernels.spectral import laplacian_eigenvectors
from link_moe.nn.layers import Dropout, NodeInput, hadamard
from link_moe.nn.propagation import normalised_ways


class PEG(FoldedExpert):
    """Weigh a GCN's links by the distance between spectral positions, which no rotation of them can change.

        H' = (S * Xi) H W + b,   Xi_ij = sigmoid(Lin(Lin(|z_i - z_j|^2)))
        logit(u, v) = w_1 h_u . h_v + w_2 |z_u - z_v|^2 + b,   w_1 > 0

    Z holds the Laplacian's lowest eigenvectors, with rows of length 1. After Wang et al. 2022 (arXiv:2203.00199).

    Args:
        hidden_dim: The width of every layer.
        num_layers: Convolutions, with no activation between them.
        num_eigenvectors: The width of Z.
        input_dropout: On X.
    """

    masks_targets = False  # as published; the folds hide the links instead

    def __init__(
        self,
        hidden_dim: int = 128,
        num_layers: int = 1,
        num_eigenvectors: int = 32,
        input_dropout: float = 0.7,
        lr: float = 0.005,
        weight_decay: float = 3e-4,
        **kwargs: Any,
    ) -> None:
        super().__init__(lr=lr, weight_decay=weight_decay, **kwargs)
        require_positive(hidden_dim=hidden_dim, num_layers=num_layers, num_eigenvectors=num_eigenvectors)
        self.hidden_dim = hidden_dim
        self.num_layers = num_layers
        self.num_eigenvectors = num_eigenvectors
        self.input_dropout = Dropout(input_dropout)

    def build(self, shape: GraphShape) -> None:
        width, depth = self.hidden_dim, self.num_layers
        self.input = NodeInput(shape, width, self.input_dropout.p, bias=False)
        self.layers = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(depth - 1))
        self.biases = nn.Parameter(torch.zeros(depth, width))
        self.xi = nn.ModuleList(nn.Sequential(nn.Linear(1, 32), nn.Linear(32, 1), nn.Sigmoid()) for _ in range(depth))
        self.log_w_1, self.w_2, self.bias = (nn.Parameter(torch.zeros(())) for _ in range(3))

    def prepare(self, graph: Graph) -> Graph:
        return self.positioned(graph, laplacian_eigenvectors(graph, self.num_eigenvectors)[1])

    def positioned(self, graph: Graph, positions: np.ndarray) -> Graph:
        [smooth] = normalised_ways(graph).matrices
        # The floor keeps rounding noise from becoming a position, in a component that no eigenvector reaches.
        length = np.linalg.norm(positions, axis=1, keepdims=True).clip(min=1e-5)
        graph = graph.attach(z=positions / length, smooth=smooth)
        return graph.attach(gaps=_gaps(graph, Pairs(smooth.pattern.rows, smooth.pattern.columns))[:, None])

    def encode(self, graph: Graph) -> Tensor:
        smooth, h = graph.attached["smooth"], self.input(graph)
        for depth, bias in enumerate(self.biases):
            weights = smooth.values * self.xi[depth](graph.attached["gaps"]).squeeze(-1)
            h = SparseMatrix(smooth.pattern, weights) @ (self.layers[depth - 1](h) if depth else h) + bias
        return h

    def decode(self, state: Tensor, graph: Graph, pairs: Pairs) -> Tensor:
        return self.log_w_1.exp() * hadamard(state, pairs).sum(dim=1) + self.w_2 * _gaps(graph, pairs) + self.bias

    def _footprint(self, graph: Graph) -> Footprint:
        width, depth, nodes = self.hidden_dim, self.num_layers, graph.num_nodes
        prepared = self.num_eigenvectors * nodes + 16 * (2 * graph.num_links + nodes)
        return Footprint(
            input_width=width,
            per_node=max(width * (2 + 2 * depth), 14 * self.num_eigenvectors),  # the second, while Z is found
            per_pair=width * 6,
            passes_messages=True,
            per_entry=32 * (depth + 1),
            fixed=prepared * self._graphs_held(graph),
        )


def _gaps(graph: Graph, pairs: Pairs) -> Tensor:
    """|z_u - z_v|^2 of unit rows. A node without a position stands at right angles to all."""
    z = graph.attached["z"]
    return torch.from_numpy(2 - 2 * row_dots(z, z, pairs)).float().to(graph.device)
