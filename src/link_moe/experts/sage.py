"""GraphSAGE."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from link_moe.experts.encoders import NodeEncoder, SampledExpert
from link_moe.experts.memory import Footprint
from link_moe.graph import Graph, GraphShape
from link_moe.nn.layers import NodeInput
from link_moe.nn.propagation import Scope


class SAGE(NodeEncoder, SampledExpert):
    """Score a pair from each end's own vector and, weighted apart, the mean of its neighbours'.

        h'_i = W_1 h_i + W_2 mean of h_j over j in N(i) + b,   logit(u, v) = MLP(h_u * h_v)

    After Hamilton, Ying & Leskovec 2017 (arXiv:1706.02216), with all the neighbours where they fit in memory.
    """

    def build(self, shape: GraphShape) -> None:
        width = self.hidden_dim  # each linear map is W_1 beside W_2
        self.input = NodeInput(shape, 2 * width, self.input_dropout.p, bias=False)
        self.layers = nn.ModuleList(nn.Linear(width, 2 * width, bias=False) for _ in range(self.num_layers - 1))
        self.biases = nn.Parameter(torch.zeros(self.num_layers, width))
        super().build(shape)

    def propagate(self, scope: Scope) -> Tensor:
        mean, h = scope.mean_ways(), scope.inputs(self.input)
        for depth, bias in enumerate(self.biases):
            if depth:
                h = self.layers[depth - 1](self.dropout(h.relu()))
            own, theirs = h.chunk(2, dim=1)
            h = own + mean @ theirs + bias
        return h

    def _footprint(self, graph: Graph) -> Footprint:
        usual, width = super()._footprint(graph), self.hidden_dim
        return replace(usual, input_width=2 * width, per_node=usual.per_node + 2 * width, per_node_in_scoring=5 * width)
