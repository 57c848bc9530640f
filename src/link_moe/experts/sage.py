"""GraphSAGE."""

import torch
from torch import Tensor, nn

from link_moe.experts.node_encoder import NodeEncoder
from link_moe.graph import Graph, GraphShape
from link_moe.nn.layers import NodeInput
from link_moe.nn.propagation import mean_ways


class SAGE(NodeEncoder):
    """Score a pair from each end's own vector and, weighted apart, the mean of its neighbours'.

        h'_i = W_1 h_i + W_2 mean of h_j over j in N(i) + b,   logit(u, v) = MLP(h_u * h_v)

    After Hamilton, Ying & Leskovec 2017 (arXiv:1706.02216), with all the neighbours, not a sample.
    """

    def build(self, shape: GraphShape) -> None:
        width = self.hidden_dim  # each linear map is W_1 beside W_2
        self.input = NodeInput(shape, 2 * width, self.input_dropout.p, bias=False)
        self.layers = nn.ModuleList(nn.Linear(width, 2 * width, bias=False) for _ in range(self.num_layers - 1))
        self.biases = nn.Parameter(torch.zeros(self.num_layers, width))
        super().build(shape)

    def encode(self, graph: Graph) -> Tensor:
        mean, h = mean_ways(graph), self.input(graph)
        for depth, bias in enumerate(self.biases):
            if depth:
                h = self.layers[depth - 1](self.dropout(h.relu()))
            own, theirs = h.chunk(2, dim=1)
            h = own + mean @ theirs + bias
        return h
