"""The graph convolutional network."""

from typing import Any

import torch
from torch import Tensor, nn

from link_moe.errors import require_positive
from link_moe.experts.base import Expert
from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.nn.layers import Dropout, NodeInput, hadamard, mlp
from link_moe.nn.propagation import normalised_adjacency


class GCN(Expert):
    """Score a pair from the graph convolutions at its ends.

        H' = S H W + b,   S = (D + I)^-1/2 (A + I) (D + I)^-1/2,   logit(u, v) = MLP(h_u * h_v)

    ReLU and dropout stand between layers. Without features, a learned table is the first H W.
    After Kipf & Welling 2017 (arXiv:1609.02907), with the decoder of the HeaRT benchmark.

    Args:
        hidden_dim: The width H of every layer.
        num_layers: Convolutions.
        decoder_layers: Linear layers in the decoder.
        dropout: Between layers.
        input_dropout: On X.
    """

    def __init__(
        self,
        hidden_dim: int = 128,
        num_layers: int = 1,
        decoder_layers: int = 3,
        dropout: float = 0.3,
        input_dropout: float = 0.7,
        clip_norm: float | None = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(clip_norm=clip_norm, **kwargs)
        require_positive(hidden_dim=hidden_dim, num_layers=num_layers, decoder_layers=decoder_layers)
        self.hidden_dim = hidden_dim
        self.num_layers = num_layers
        self.decoder_layers = decoder_layers
        self.dropout = Dropout(dropout)
        self.input_dropout = Dropout(input_dropout)

    def build(self, shape: GraphShape) -> None:
        width = self.hidden_dim
        self.input = NodeInput(shape, width, self.input_dropout.p, bias=False)
        self.layers = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(self.num_layers - 1))
        self.biases = nn.Parameter(torch.zeros(self.num_layers, width))
        self.decoder = mlp([width] * self.decoder_layers + [1], self.dropout.p)

    def encode(self, graph: Graph) -> Tensor:
        smooth = normalised_adjacency(graph)
        h = smooth @ self.input(graph) + self.biases[0]
        for layer, bias in zip(self.layers, self.biases[1:], strict=True):
            h = smooth @ layer(self.dropout(h.relu())) + bias
        return h

    def decode(self, state: Tensor, graph: Graph, pairs: Pairs) -> Tensor:
        return self.decoder(hadamard(state, pairs)).squeeze(-1)
