"""Matrix factorisation."""

from typing import Any

import torch
from torch import Tensor, nn

from link_moe.errors import require_not_negative, require_positive
from link_moe.experts.base import Expert
from link_moe.experts.memory import Footprint
from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.nn.layers import Dropout, hadamard, rows_of
from link_moe.training.batches import TrainingBatch


class MF(Expert):
    """Score a pair from a free vector for each node, learned from the links alone.

        logit(u, v) = e_u . e_v + b

    After Menon & Elkan 2011, "Link prediction via matrix factorization". On a directed graph a node has one
    vector as a source and another as a target.

    Args:
        hidden_dim: The width of the table E.
        dropout: On E.
        penalty: On |e|^2 of the ends of each training pair. Unlike weight decay, it suits graphs of every size.
    """

    supports_direction = True
    masks_targets = False  # it never sees a link

    def __init__(self, hidden_dim: int = 64, dropout: float = 0.3, penalty: float = 0.12, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_positive(hidden_dim=hidden_dim)
        require_not_negative(penalty=penalty)
        self.hidden_dim = hidden_dim
        self.dropout = Dropout(dropout)
        self.penalty = penalty

    def build(self, shape: GraphShape) -> None:
        self.first_target = shape.num_nodes if shape.directed else 0
        # Small, because what a node starts with is noise that its few links cannot wash out.
        self.table = nn.Parameter(0.01 * torch.randn(self.first_target + shape.num_nodes, self.hidden_dim))
        self.bias = nn.Parameter(torch.zeros(()))

    def encode(self, graph: Graph) -> Tensor:
        return self.dropout(self.table)

    def decode(self, state: Tensor, graph: Graph, pairs: Pairs) -> Tensor:
        return hadamard(state, self._rows(pairs)).sum(dim=1) + self.bias

    def training_step(self, batch: TrainingBatch) -> Tensor:
        pairs = self._rows(Pairs.concat(batch.positives, batch.negatives))
        size = rows_of(self.table, torch.cat([pairs.source, pairs.target])).square().sum(dim=1).mean()
        return super().training_step(batch) + self.penalty * size

    def _footprint(self, graph: Graph) -> Footprint:
        width = self.hidden_dim * (1 + graph.directed)
        return Footprint(table_width=width, per_node=3 * width, per_pair=10 * self.hidden_dim)

    def _rows(self, pairs: Pairs) -> Pairs:
        return Pairs(pairs.source, self.first_target + pairs.target)
