"""The graph attention network."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from link_moe.experts.encoders import NodeEncoder, SampledExpert
from link_moe.experts.memory import Footprint
from link_moe.graph import Graph, GraphShape
from link_moe.graph.features import Pattern, SparseMatrix
from link_moe.nn.layers import NodeInput, rows_of
from link_moe.nn.propagation import Scope, Ways


class GAT(NodeEncoder, SampledExpert):
    """Score a pair from its ends' neighbourhoods, weighted by attention.

        h'_i = sum of alpha_ij W h_j over j in N(i) and i, + b,   logit(u, v) = MLP(h_u * h_v)
        alpha_ij = softmax over j of LeakyReLU(a . [W h_i || W h_j])

    After Velickovic et al. 2018 (arXiv:1710.10903), with one head.
    """

    def build(self, shape: GraphShape) -> None:
        width = self.hidden_dim
        self.input = NodeInput(shape, width, self.input_dropout.p, bias=False)
        self.layers = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(self.num_layers - 1))
        self.attend = nn.ModuleList(nn.Linear(width, 2, bias=False) for _ in range(self.num_layers))
        self.biases = nn.Parameter(torch.zeros(self.num_layers, width))
        super().build(shape)

    def propagate(self, scope: Scope) -> Tensor:
        with_loops, h = scope.with_loops(), scope.inputs(self.input)
        for depth, bias in enumerate(self.biases):
            if depth:
                h = self.layers[depth - 1](self.dropout(h.relu()))
            halves = self.attend[depth](h)
            h = Ways([attention(pattern, halves, log_counts) for pattern, log_counts in with_loops]) @ h + bias
        return h

    def _footprint(self, graph: Graph) -> Footprint:
        usual, depth = super()._footprint(graph), self.num_layers
        return replace(usual, per_node=usual.per_node + depth * self.hidden_dim, per_entry=4 + 6 * depth)


def attention(pattern: Pattern, halves: Tensor, log_counts: Tensor | float = 0.0) -> SparseMatrix:
    """alpha, from each node's share [N, 2] of the dot product as i and as j. A drawn link counts for several."""
    votes = rows_of(halves[:, 0], pattern.rows) + rows_of(halves[:, 1], pattern.columns)
    return SparseMatrix(pattern, leaky_relu(votes, 0.2) + log_counts).row_softmax()
