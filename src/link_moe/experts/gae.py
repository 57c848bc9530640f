"""The graph auto-encoder."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from link_moe.data.batches import TrainingBatch
from link_moe.errors import require_positive
from link_moe.experts.base import Expert
from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.nn.layers import Dropout, hadamard, rows_of
from link_moe.nn.propagation import Convolutions


class GAE(Expert):
    """Reconstruct the whole adjacency matrix from dot products of graph convolutions.

        H = GCN(X),   logit(u, v) = h_u . h_v

    The loss is the cross-entropy of all N^2 entries, with the ones weighted to count as much as the zeros.
    After Kipf & Welling 2016 (arXiv:1611.07308).

    Args:
        hidden_dim: The width of every layer.
        num_layers: Convolutions.
        dropout: Between layers.
        input_dropout: On X.
        block_size: On a graph with more nodes, a step takes the zeros of this many random rows and columns.
    """

    masks_targets = False  # an auto-encoder reconstructs what it is given

    def __init__(
        self,
        hidden_dim: int = 256,
        num_layers: int = 1,
        dropout: float = 0.3,
        input_dropout: float = 0.7,
        block_size: int = 512,
        lr: float = 0.005,
        weight_decay: float = 3e-4,
        **kwargs: Any,
    ) -> None:
        super().__init__(lr=lr, weight_decay=weight_decay, **kwargs)
        require_positive(hidden_dim=hidden_dim, num_layers=num_layers, block_size=block_size)
        self.hidden_dim = hidden_dim
        self.num_layers = num_layers
        self.dropout = Dropout(dropout)
        self.input_dropout = Dropout(input_dropout)
        self.block_size = block_size

    def build(self, shape: GraphShape) -> None:
        self.convolutions = Convolutions(shape, self.hidden_dim, self.num_layers, self.dropout.p, self.input_dropout.p)

    def encode(self, graph: Graph) -> Tensor:
        return self.convolutions(graph)

    def decode(self, state: Tensor, graph: Graph, pairs: Pairs) -> Tensor:
        return hadamard(state, pairs).sum(dim=1)

    def training_logits(self, batch: TrainingBatch) -> tuple[Tensor, Tensor]:
        graph = self.training_graph(batch)
        h = self.encode(graph)
        rows, columns = (torch.randperm(graph.num_nodes)[: self.block_size].numpy() for _ in range(2))
        zeros = np.flatnonzero(graph.adjacency()[rows][:, columns].toarray() == 0)
        block = rows_of(h, rows) @ rows_of(h, columns).T
        return self.decode(h, graph, batch.positives), rows_of(block.flatten(), zeros)
