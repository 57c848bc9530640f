"""Node2Vec."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from link_moe.errors import require_positive
from link_moe.experts.encoders import NodeEncoder
from link_moe.experts.memory import Footprint
from link_moe.graph import Graph, GraphShape
from link_moe.kernels.compiling import drawn_seed
from link_moe.kernels.random_walks import biased_walks, skip_gram
from link_moe.kernels.rows import unit_rows
from link_moe.nn.layers import Dropout, NodeInput

_WALKS_AT_ONCE = 2**16
_FIRST_RATE = 0.05


class Node2Vec(NodeEncoder):
    """Score a pair from vectors that were learned from random walks and then frozen, and from the features.

        Z = skip-gram(walks),   H = MLP(X || Z),   logit(u, v) = MLP(h_u * h_v)

    After Grover & Leskovec 2016 (arXiv:1607.00653). The rows of Z have length 1, or 0 for an isolated node.
    The walks ignore direction, so that no dead end cuts them short.

    Args:
        embedding_dim: The width of Z.
        walks_per_node: Walks that start at each node.
        walk_length: Nodes in a walk.
        window: How far along a walk a node's context reaches.
        p: A step back weighs 1 / p.
        q: A step away from the node before weighs 1 / q.
        embedding_dropout: On Z, where `input_dropout` is on X.
    """

    masks_targets = False  # as published: the walks are taken once, on all the training links
    embedding: Tensor

    def __init__(
        self,
        embedding_dim: int = 128,
        walks_per_node: int = 20,
        walk_length: int = 20,
        window: int = 10,
        p: float = 1.0,
        q: float = 1.0,
        embedding_dropout: float = 0.9,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_positive(embedding_dim=embedding_dim, walks_per_node=walks_per_node, walk_length=walk_length)
        require_positive(window=window, p=p, q=q)
        self.embedding_dim = embedding_dim
        self.walks_per_node = walks_per_node
        self.walk_length = walk_length
        self.window = window
        self.p = p
        self.q = q
        self.embedding_dropout = Dropout(embedding_dropout)

    def build(self, shape: GraphShape) -> None:
        width = self.hidden_dim
        self.register_buffer("embedding", torch.zeros(shape.num_nodes, self.embedding_dim))
        self.from_embedding = nn.Linear(self.embedding_dim, width)
        self.from_features = NodeInput(shape, width, self.input_dropout.p, bias=False) if shape.num_features else None
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(self.num_layers - 1))
        super().build(shape)

    def pretrain(self, graph: Graph) -> None:
        graph, rng = graph.simple(), np.random.default_rng(drawn_seed())
        linked = np.flatnonzero(graph.degree)
        nodes, contexts = np.zeros((2, *self.embedding.shape), np.float32)
        nodes[linked] = (rng.random((len(linked), self.embedding_dim)) - 0.5) / self.embedding_dim
        for done in range(self.walks_per_node):
            rate = _FIRST_RATE * (1 - done / self.walks_per_node)
            for starts in np.array_split(rng.permutation(linked), len(linked) // _WALKS_AT_ONCE + 1):
                walks = biased_walks(graph, starts, self.walk_length, self.p, self.q, int(rng.integers(2**61)))
                skip_gram(walks, self.window, linked, rate, int(rng.integers(2**61)), nodes, contexts)
        self.embedding.copy_(torch.from_numpy(unit_rows(nodes - (graph.degree > 0)[:, None] * nodes[linked].mean(0))))

    def encode(self, graph: Graph) -> Tensor:
        h = self.from_embedding(self.embedding_dropout(self.embedding))
        if self.from_features is not None:
            h = h + self.from_features(graph)
        for layer in self.layers:
            h = layer(self.dropout(h.relu()))
        return h

    def _footprint(self, graph: Graph) -> Footprint:
        usual, width = super()._footprint(graph), self.embedding_dim
        return replace(
            usual,
            input_width=self.hidden_dim if graph.num_features else 0,
            per_node=usual.per_node + 2 * width,
            fixed=3 * width * graph.num_nodes + _WALKS_AT_ONCE * self.walk_length,
        )
