"""NBFNet's learned, generalised Bellman-Ford algorithm, over plain links and over typed ones."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from link_moe.graph import Graph, Pairs
from link_moe.kernels.frontiers import Layer, moments, moments_gradient
from link_moe.kernels.neighbours import out_and_in
from link_moe.kernels.sets import NodeSets
from link_moe.kernels.typed import Inbox, TypedPlan, typed_plans
from link_moe.nn.layers import rows_of
from link_moe.nn.relational import relational_sum


class BellmanFordStep(nn.Module):
    """h <- h + ReLU(LN(Lin(h || PNA of the messages h_x * Lin(q) and of the boundary value))).

    PNA is the mean, maximum, minimum and spread, each times 1, s and 1 / s for the node's scale s.
    On a directed graph a link and its inverse each have a Lin(q), and a link that goes both ways has their sum.
    """

    def __init__(self, width: int, directed: bool = False) -> None:
        super().__init__()
        self.directed = directed
        self.relation = nn.Linear(width, 2 * width if directed else width)
        self.from_self = nn.Linear(width, width)
        self.from_moments = nn.Linear(4 * width, 3 * width, bias=False)  # scaling afterwards needs no 12 H inputs
        self.norm = nn.LayerNorm(width)

    def forward(self, table: Tensor, layer: Layer, query: Tensor, scales: Tensor) -> Tensor:
        """The states [R, H] of the layer's rows, from the table before and every node's scale [N, 1]."""
        boundary = torch.from_numpy(layer.is_source).to(query)[:, None] * query
        gathered = _Moments.apply(self._messages(table, query), boundary, layer.inputs).flatten(1)
        plain, raised, lowered = self.from_moments(gathered).chunk(3, dim=1)
        h, scale = rows_of(table, layer.own), rows_of(scales, layer.nodes)
        return h + self.norm(self.from_self(h) + plain + raised * scale + lowered / scale.clamp(min=0.01)).relu()

    def _messages(self, table: Tensor, query: Tensor) -> Tensor:
        if not self.directed:
            return table * self.relation(query)
        along, against = self.relation(query).chunk(2)
        return (table[:, None] * torch.stack([along, against, along + against])).flatten(0, 1)


def oriented(layers: list[Layer], graph: Graph) -> list[Layer]:
    """On a directed graph each state sends three messages. Point each input at the one for its link's direction."""
    if not graph.directed:
        return layers
    out, into = out_and_in(graph)
    kinds = (into + 2 * out).astype(np.int32)  # it has the entries of the simple graph, in their order
    return [
        replace(each, inputs=NodeSets(each.inputs.indptr, 3 * each.inputs.members + kinds[each.nodes].data - 1))
        for each in layers
    ]


class _Moments(torch.autograd.Function):
    """Holds no vector for each message, in either pass."""

    @staticmethod
    def forward(context: Any, table: Tensor, extra: Tensor, sets: NodeSets) -> Tensor:
        found = torch.from_numpy(moments(sets.indptr, sets.members, _host(table), _host(extra))).to(table.device)
        context.sets = sets
        context.save_for_backward(table, extra, found)
        return found

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        arrays = map(_host, (*context.saved_tensors, gradients[0]))
        parts = moments_gradient(context.sets.indptr, context.sets.members, *arrays)
        for_table, for_extra = (torch.from_numpy(part).to(gradients[0].device) for part in parts)
        return for_table, for_extra, None


def _host(values: Tensor) -> np.ndarray:
    return values.detach().cpu().contiguous().numpy()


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


class LocalPaths:
    """Holds the background: what each step does on `graph` when there is no source, whatever is asked."""

    def __init__(self, paths: RelationalPaths, graph: Graph) -> None:
        self.paths, self.inbox = paths, paths.inbox(graph)
        self.steps = []
        x = paths.query.weight.new_zeros(graph.num_nodes, paths.query.embedding_dim)
        for step in paths.steps_taken():
            mixed = step.mix(x, relational_sum(self.inbox, x, step.scales)) + step.bias
            gain = step.activate(mixed)
            self.steps.append((step, torch.cat([step.scales, x.new_ones(1, x.shape[1])]), mixed, gain))
            x = x + gain
        self.background = x

    def both_ways(self, triples: Pairs) -> Tensor:
        """[2, P]: the logit of each tail from its head, and of each head from its tail by the inverse relation."""
        assert triples.relation is not None
        inverse = triples.relation + self.paths.query.num_embeddings // 2
        return self.logits(Pairs.concat(triples, Pairs(triples.target, triples.source, inverse))).view(2, -1)

    def logits(self, pairs: Pairs) -> Tensor:
        """[P], for pairs whose relations are below 2 R."""
        assert pairs.relation is not None
        keys = (pairs.source * self.paths.query.num_embeddings + pairs.relation).cpu().numpy()
        order = torch.from_numpy(keys.argsort()).to(pairs.source.device)
        pairs = pairs[order]
        found = torch.cat([self._read(plan, pairs[plan.span]) for plan in self._plans(pairs)])
        return torch.empty_like(found).index_copy(0, order, found)

    def _plans(self, pairs: Pairs) -> Iterator[TypedPlan]:
        return typed_plans(self.inbox, self.paths.query.num_embeddings, pairs, len(self.steps))

    def _read(self, plan: TypedPlan, pairs: Pairs) -> Tensor:
        assert pairs.relation is not None
        table = start = torch.nn.functional.pad(self.paths.query.weight, (0, 0, 1, 0))
        for (step, scales, mixed, gain), layer in zip(self.steps, plan.layers, strict=True):
            change = rows_of(table, layer.own)
            stirred = rows_of(mixed, layer.nodes) + step.mix(change, relational_sum(layer.inbox, table, scales))
            table = torch.cat([start, change + step.activate(stirred) - rows_of(gain, layer.nodes)])
        return self.paths.read(rows_of(self.background, pairs.target) + rows_of(table, plan.answers), pairs.relation)


def mean_sizes(graph: Graph, pairs: Pairs, depth: int) -> np.ndarray:
    """The rows and the messages that an average one of `pairs` needs."""
    plans = typed_plans(Inbox.of(graph), 2 * graph.num_relations, pairs, depth)
    sizes = [(len(layer.nodes), len(layer.inbox.senders)) for plan in plans for layer in plan.layers]
    return np.sum(sizes, axis=0) / len(pairs)
