"""The graph auto-encoder."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from link_moe.errors import require_positive
from link_moe.experts.base import Expert
from link_moe.experts.memory import Footprint
from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.nn.layers import Dropout, EndProduct, rows_of
from link_moe.nn.propagation import Convolutions
from link_moe.tasks.space import PairSpace
from link_moe.training.batches import TrainingBatch


class GAE(Expert):
    """Reconstruct the whole adjacency matrix from dot products of graph convolutions.

        H = GCN(X),   logit(u, v) = h_u . h_v

    The loss is the cross-entropy of all N^2 entries, with the ones weighted to count as much as the zeros.
    On a directed graph h_v passes through a linear map first. A two-sided graph has only the entries across.
    After Kipf & Welling 2016 (arXiv:1611.07308).

    Args:
        hidden_dim: The width of every layer.
        num_layers: Convolutions.
        dropout: Between layers.
        input_dropout: On X.
        block_size: On a graph with more nodes, a step takes the zeros of this many random rows and columns.
    """

    supports_direction = True
    supports_unseen_nodes = True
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
        self.product = EndProduct(shape, self.hidden_dim)

    def encode(self, graph: Graph) -> Tensor:
        return self.convolutions(graph)

    def decode(self, state: Tensor, graph: Graph, pairs: Pairs) -> Tensor:
        return self.product(state, pairs).sum(dim=1)

    def training_logits(self, batch: TrainingBatch) -> tuple[Tensor, Tensor]:
        graph = self.training_graph(batch)
        h = self.encode(graph)
        side = None if graph.side is None else graph.side.cpu().numpy()
        rows, columns = (self._drawn_nodes(PairSpace(graph).present, side) for _ in range(2))
        zeros = graph.adjacency()[rows][:, columns].toarray() == 0
        if side is not None:
            zeros &= side[rows, None] != side[columns]
        block = rows_of(h, rows) @ self.product.as_target(rows_of(h, columns)).T
        return self.decode(h, graph, batch.positives), rows_of(block.flatten(), np.flatnonzero(zeros))

    def _footprint(self, graph: Graph) -> Footprint:
        width = self.hidden_dim
        return Footprint(
            input_width=width,
            per_node=width * (1 + 3 * self.num_layers),
            per_pair=width * 4,
            passes_messages=True,
            fixed=10 * min(self.block_size, graph.num_nodes) ** 2,
        )

    def _drawn_nodes(self, present: np.ndarray, side: np.ndarray | None) -> np.ndarray:
        """From each side apart, or a block could miss a small side and hold no zero."""
        groups = [np.flatnonzero(each) for each in ([present] if side is None else [present & side, present & ~side])]
        most = math.ceil(self.block_size / len(groups))
        return np.concatenate([group[torch.randperm(len(group))[:most].numpy()] for group in groups])
