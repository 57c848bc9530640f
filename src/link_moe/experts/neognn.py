"""Neighbourhood overlap-aware graph neural network."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from link_moe.errors import require_not_negative
from link_moe.experts.encoders import NodeEncoder
from link_moe.experts.folded import FoldedExpert
from link_moe.experts.memory import Footprint
from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.graph.features import SparseMatrix, at_least_float32
from link_moe.kernels.overlap import entry_counts, overlap_gradient, overlaps
from link_moe.nn.layers import mlp
from link_moe.nn.propagation import Convolutions
from link_moe.training.batches import TrainingBatch


class NeoGNN(NodeEncoder, FoldedExpert):
    """Mix a GCN with the overlap of two neighbourhoods, in which each node has a learned weight.

        M = A + beta A^2,   s_w = f_node(sum over k of f_edge(M_kw)),   o_uv = sum over w of M_uw M_vw s_w^2
        p = alpha_0 sigmoid(g(o_uv)) + alpha_1 sigmoid(GCN's logit)

    The inputs of f_node and g pass through asinh, since a hub's are thousands of times a leaf's.
    The loss is that of p and of both its parts. After Yun et al. 2021 (arXiv:2206.04216).

    Args:
        beta: The worth of a two-step walk beside a link.
    """

    supports_direction = False  # the overlap has none
    supports_unseen_nodes = True

    def __init__(self, beta: float = 0.1, hidden_dim: int = 64, **kwargs: Any) -> None:
        super().__init__(hidden_dim=hidden_dim, **kwargs)
        require_not_negative(beta=beta)
        self.beta = beta

    def build(self, shape: GraphShape) -> None:
        self.convolutions = Convolutions(shape, self.hidden_dim, self.num_layers, self.dropout.p, self.input_dropout.p)
        super().build(shape)
        self.f_edge, self.f_node, self.g = mlp([1, 8, 1]), mlp([1, 32, 1]), mlp([1, 32, 1])
        self.alpha = nn.Parameter(torch.zeros(2))

    def prepare(self, graph: Graph) -> Graph:
        values, counts = entry_counts(graph, self.beta)
        values_of_m = torch.from_numpy(values).to(graph.device)[:, None]
        return graph.attach(unmasked=graph, values=values_of_m, counts=SparseMatrix.from_scipy(counts, graph.device))

    def encode(self, graph: Graph) -> Any:
        s = self.f_node((graph.attached["counts"] @ self.f_edge(graph.attached["values"])).asinh()).squeeze(-1)
        return self.convolutions(graph), s

    def decode(self, state: Any, graph: Graph, pairs: Pairs) -> Tensor:
        return self.all_logits(state, graph, pairs)[:, -1]

    def all_logits(self, state: Any, graph: Graph, pairs: Pairs) -> Tensor:
        """[P, 3]: of the structural part, of the GCN, and of p."""
        h, s = state
        overlap = Overlap.apply(at_least_float32(s).square(), graph.attached["unmasked"], pairs, self.beta)
        parts = torch.stack([self.g(overlap.asinh()[:, None]).squeeze(-1), super().decode(h, graph, pairs)], dim=1)
        link, no_link = ((logsigmoid(sign * parts) + self.alpha).logsumexp(dim=1) for sign in (1, -1))
        return torch.column_stack([parts, link - no_link])

    def training_logits(self, batch: TrainingBatch) -> tuple[Tensor, Tensor]:
        graph = self.training_graph(batch)
        logits = self.all_logits(self.encode(graph), graph, Pairs.concat(batch.positives, batch.negatives))
        return logits[: len(batch.positives)].flatten(), logits[len(batch.positives) :].flatten()

    def _footprint(self, graph: Graph) -> Footprint:
        usual, entries = super()._footprint(graph), 2 * graph.num_links + graph.num_nodes
        prepared = 12 * entries * self._graphs_held(graph)
        return replace(usual, per_node=usual.per_node + 100, per_pair=usual.per_pair + 100, fixed=prepared)


class Overlap(torch.autograd.Function):
    """o [P] from s^2 [N]. Neither pass keeps the members of a neighbourhood."""

    @staticmethod
    def forward(context: Any, weights: Tensor, graph: Graph, pairs: Pairs, beta: float) -> Tensor:
        context.arguments = graph, pairs, beta
        return torch.from_numpy(overlaps(graph, pairs, beta, weights.detach().cpu().numpy())).to(weights)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        graph, pairs, beta = context.arguments
        summed = overlap_gradient(graph, pairs, beta, gradients[0].cpu().numpy())
        return torch.from_numpy(summed).to(gradients[0]), None, None, None
