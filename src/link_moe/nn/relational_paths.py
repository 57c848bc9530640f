"""NBFNet's propagation over typed links."""

from typing import cast

import torch
from torch import Tensor, nn

from link_moe.graph import Graph
from link_moe.graph.kernels.typed_sums import Inbox
from link_moe.nn.relational_sum import relational_sum


class RelationalPaths(nn.Module):
    """Score every node as the answer to a relation that is asked of a fuzzy set of sources.

        b_v = sources_v q,   x = b
        x_v <- x_v + ReLU(LN(Lin(x_v || b_v + sum over the links (u, r, v) of x_u * w_r))),   `depth` times
        logit_v = <ReLU(Lin(x_v || q)), o + o_q>

    q is the vector of the relation asked. Each step has its own w_r, for every relation r and its inverse r + R.
    No weight belongs to a node. `depth` is saved with the weights, and may be set below `num_layers`.
    """

    depth: Tensor

    def __init__(self, num_relations: int, hidden_dim: int = 32, num_layers: int = 6) -> None:
        super().__init__()
        self.register_buffer("depth", torch.tensor(num_layers))
        self.query = nn.Embedding(2 * num_relations, hidden_dim)
        self.steps = nn.ModuleList(PathStep(2 * num_relations, hidden_dim) for _ in range(num_layers))
        self.from_state = nn.Linear(hidden_dim, 2 * hidden_dim, bias=False)
        self.from_query = nn.Linear(hidden_dim, 2 * hidden_dim)
        self.output = nn.Linear(2 * hidden_dim, 1)
        self.own_output = nn.Parameter(torch.zeros(2 * num_relations, 2 * hidden_dim))

    def forward(self, graph: Graph, sources: Tensor, relation: Tensor) -> Tensor:
        """Logits [B, N], from memberships `sources` [B, N] and `relation` [B], which is below 2 R."""
        inbox = self.inbox(graph)
        x = boundary = sources.T.contiguous()[:, :, None] * self.query(relation)  # [N, B, H]
        for step in self.steps_taken():
            heard = relational_sum(inbox, x.flatten(1), step.scales.repeat(1, len(relation))).view_as(x)
            x = x + step.activate(step.mix(x, heard + boundary) + step.bias)
        return self.read(x, relation).T

    def steps_taken(self) -> list["PathStep"]:
        return cast(list[PathStep], list(self.steps)[: int(self.depth)])

    def inbox(self, graph: Graph) -> Inbox:
        if 2 * graph.num_relations != self.query.num_embeddings:
            raise ValueError(f"The graph has {graph.num_relations} relations, not {self.query.num_embeddings // 2}.")
        return Inbox.of(graph)

    def read(self, x: Tensor, relation: Tensor) -> Tensor:
        """Logits [..., B] of the states x [..., B, H]."""
        hidden = self.from_state(x) + self.from_query(self.query.weight).index_select(0, relation)
        output = (self.output.weight + self.own_output).index_select(0, relation)
        return (hidden.relu() * output).sum(dim=-1) + self.output.bias


class PathStep(nn.Module):
    """The weights of one step. `mix` is linear, so it also turns a change of its inputs into that of its output."""

    def __init__(self, num_kinds: int, width: int) -> None:
        super().__init__()
        self.scales = nn.Parameter(torch.randn(num_kinds, width))
        self.from_self = nn.Linear(width, width, bias=False)
        self.from_others = nn.Linear(width, width, bias=False)
        self.bias = nn.Parameter(0.1 * torch.randn(width))
        self.norm = nn.LayerNorm(width)

    def mix(self, x: Tensor, heard: Tensor) -> Tensor:
        return self.from_self(x) + self.from_others(heard)

    def activate(self, mixed: Tensor) -> Tensor:
        return self.norm(mixed).relu()
