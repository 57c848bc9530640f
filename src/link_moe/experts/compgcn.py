"""The composition-based graph convolutional network."""

from typing import Any, Literal

import torch
from torch import Tensor, nn

from link_moe.errors import require_positive
from link_moe.experts.typed import TypedExpert
from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.nn.layers import NodeInput
from link_moe.nn.relational import Compositions, require_even, triple_product


class CompGCN(TypedExpert):
    """Score a triple from convolutions whose messages compose a neighbour with its relation.

        (x, z) = layers in which v hears f(x_u, z_r) from each link (u, r, v), inverses included
        logit(h, r, t) = Re sum of x_h * z_r * conj(x_t)

    After Vashishth et al. 2020 (arXiv:1911.03082), with the decoder of ComplEx.

    Args:
        message: f is x - z (`sub`), x * z (`mult`), or their product as complex numbers (`rotate`).
            `sub` cannot tell which neighbour came with which relation.
        hidden_dim: The width H of x and z, which is even.
        num_layers: The convolutions.
        dropout: On what a layer adds to x.
    """

    needs_edge_types = True

    def __init__(
        self,
        message: Literal["sub", "mult", "rotate"] = "rotate",
        hidden_dim: int = 64,
        num_layers: int = 1,
        dropout: float = 0.2,
        max_epochs: int = 40,
        batch_size: int | None = 256,
        **kwargs: Any,
    ) -> None:
        super().__init__(max_epochs=max_epochs, batch_size=batch_size, **kwargs)
        require_even(hidden_dim=hidden_dim)
        require_positive(num_layers=num_layers)
        self.hidden_dim = hidden_dim
        self.layers = Compositions(hidden_dim, num_layers, message, dropout)

    def build(self, shape: GraphShape) -> None:
        self.input = NodeInput(shape, self.hidden_dim)
        self.relations = nn.Parameter(nn.init.xavier_uniform_(torch.empty(2 * shape.num_relations, self.hidden_dim)))

    def encode(self, graph: Graph) -> tuple[Tensor, Tensor]:
        return self.layers(graph, self.input(graph), self.relations)

    def decode(self, state: tuple[Tensor, Tensor], graph: Graph, pairs: Pairs) -> Tensor:
        return triple_product(*state, pairs)
