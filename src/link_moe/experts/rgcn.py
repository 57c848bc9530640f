"""The relational graph convolutional network."""

from typing import Any

import torch
from torch import Tensor, nn

from link_moe.errors import require_positive
from link_moe.experts.typed import TypedExpert
from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.nn.layers import Dropout, NodeInput
from link_moe.nn.relational import BasisConvolution, RelationMeans, triple_product


class RGCN(TypedExpert):
    """Score a triple from convolutions that have a matrix for each relation.

        x_v <- W_0 x_v + sum over r of the mean of W_r x_u over the links (u, r, v),   W_r = sum over b of a_rb V_b
        logit(h, r, t) = sum of x_h * w_r * x_t

    r runs over the relations and their inverses, and ReLU stands between the layers. The decoder is DistMult,
    so a triple and its reverse get one logit. After Schlichtkrull et al. 2018 (arXiv:1703.06103).

    Args:
        hidden_dim: The width H of a node's vector.
        num_layers: The convolutions.
        num_bases: The matrices V_b of a layer, which all relations share.
        dropout: Between the layers.
    """

    needs_edge_types = True

    def __init__(
        self,
        hidden_dim: int = 64,
        num_layers: int = 2,
        num_bases: int = 4,
        dropout: float = 0.2,
        max_epochs: int = 40,
        batch_size: int | None = 256,
        clip_norm: float | None = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(max_epochs=max_epochs, batch_size=batch_size, clip_norm=clip_norm, **kwargs)
        require_positive(hidden_dim=hidden_dim, num_layers=num_layers, num_bases=num_bases)
        self.hidden_dim = hidden_dim
        self.num_layers = num_layers
        self.num_bases = num_bases
        self.dropout = Dropout(dropout)

    def build(self, shape: GraphShape) -> None:
        sizes = shape.num_relations, self.hidden_dim
        self.input = NodeInput(shape, self.hidden_dim)
        self.layers = nn.ModuleList(BasisConvolution(*sizes, self.num_bases) for _ in range(self.num_layers))
        self.relations = nn.Parameter(nn.init.xavier_uniform_(torch.empty(sizes)))

    def encode(self, graph: Graph) -> Tensor:
        x, means = self.input(graph), RelationMeans(graph, self.num_bases)
        for depth, layer in enumerate(self.layers):
            x = layer(self.dropout(x.relu()) if depth else x, means)
        return x

    def decode(self, state: Tensor, graph: Graph, pairs: Pairs) -> Tensor:
        return triple_product(state, self.relations, pairs, torch.mul)
