"""Matrix factorisation."""

from typing import Any

import torch
from torch import Tensor, nn

from link_moe.experts.node_encoder import NodeEncoder
from link_moe.graph import Graph, GraphShape


class MF(NodeEncoder):
    """Score a pair from a free vector for each node, learned from the links alone.

        logit(u, v) = MLP(e_u * e_v)

    After Menon & Elkan 2011. `input_dropout` acts on the table E, and more layers put an MLP on it.
    """

    masks_targets = False  # it never sees a link

    def __init__(self, input_dropout: float = 0.5, **kwargs: Any) -> None:
        super().__init__(input_dropout=input_dropout, **kwargs)

    def build(self, shape: GraphShape) -> None:
        width = self.hidden_dim
        # Small, because what a node starts with is noise that its few links cannot wash out.
        self.table = nn.Parameter(0.01 * torch.randn(shape.num_nodes, width))
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(self.num_layers - 1))
        super().build(shape)

    def encode(self, graph: Graph) -> Tensor:
        h = self.input_dropout(self.table)
        for layer in self.layers:
            h = layer(self.dropout(h.relu()))
        return h
