"""GraphGPS within each graph of a collection, and its training batches."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention, softplus

from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.graph.graph import remembered
from link_moe.heuristics.small_graphs import FARTHEST, SmallGraphs
from link_moe.kernels.sets import NodeSets
from link_moe.nn.layers import FeatureLinear, mlp, rows_of, sum_over
from link_moe.tasks.space import PairSpace

_WALK_STEPS, _HEADS, _PADDING, _PLACES, _MOST_DEGREE = 16, 4, 16, 3, 15
_NODES_PER_STEP, _PAIRS_PER_STEP, _STEPS_PER_EPOCH = 700, 6000, 60
_HIDDEN_SHARE, _POINTWISE_SHARE, _POINTWISE_OFFSET = 0.1, 0.2, 3.0


class Padded(NamedTuple):
    """Some graphs side by side: their nodes [G, n], which of those are real, and their distances [G, n, n]."""

    nodes: Tensor
    is_real: Tensor
    distances: Tensor


class Layer(nn.Module):
    """GINE's message passing beside attention that is biased by distance, and then a feed-forward network."""

    def __init__(self, width: int, link_width: int, attends: bool) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.of_link, self.local = nn.Linear(link_width, width), mlp([width, width, width])
        self.feed_forward, self.attends = mlp([width, 2 * width, width]), attends
        if attends:
            self.project, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
            self.bias = nn.Parameter(-torch.arange(FARTHEST + 1)[:, None] / 2.0 ** torch.arange(_HEADS))

    def forward(self, h: Tensor, ends: Tensor, links: Tensor, batches: list[Padded]) -> Tensor:
        normed = self.norms[0](h)
        messages = (rows_of(normed, ends[1]) + self.of_link(links)).relu()
        h = h + self.local(normed.index_add(0, ends[0], messages.to(normed.dtype)))
        if self.attends:
            projected, mixed = self.project(normed), torch.zeros_like(h)
            for nodes, is_real, distances in batches:
                query, key, value = (
                    rows_of(projected, nodes.flatten()).view(*nodes.shape, 3, _HEADS, -1).permute(2, 0, 3, 1, 4)
                )
                bias = rows_of(self.bias, distances.flatten().long()).view(*distances.shape, -1).permute(0, 3, 1, 2)
                found = scaled_dot_product_attention(
                    query, key, value, bias.masked_fill(~is_real[:, None, None], -torch.inf).to(query.dtype)
                )
                mixed = mixed.index_add(
                    0,
                    nodes.flatten(),
                    (found.transpose(1, 2).flatten(2) * is_real[..., None]).flatten(0, 1).to(h.dtype),
                )
            h = h + self.merge(mixed)
        return h + self.feed_forward(self.norms[1](h))


class CollectionNetwork(nn.Module):
    """logit(u, v) = MLP(h_u * h_v, h_u + h_v, their distance, the sums of h over the shortest paths between them)."""

    def __init__(self, shape: GraphShape, width: int, num_layers: int, eigenvectors: int, attends: bool) -> None:
        super().__init__()
        self.eigenvectors, wide = eigenvectors, 3 * width // 2
        self.of_features = FeatureLinear(shape.num_features, width) if shape.num_features else None
        self.of_degree = nn.Parameter(0.1 * torch.randn(_MOST_DEGREE + 1, width))
        self.of_returns, self.of_eigen = nn.Linear(_WALK_STEPS, width), nn.Sequential(mlp([2, 16, 16]), nn.ReLU())
        self.of_position = nn.Linear(16, width)
        self.layers = nn.ModuleList(Layer(width, shape.num_link_attributes + 2, attends) for _ in range(num_layers))
        self.norm, self.of_product = nn.LayerNorm(width), nn.Linear(width, wide)
        self.of_node = nn.Linear(width, (_PLACES + 2) * wide, bias=False)  # on a path by its place, or at either end
        self.of_distance = nn.Parameter(torch.zeros(FARTHEST + 1, wide))
        self.decoder = mlp([wide, width, 1])

    def prepare(self, graph: Graph) -> Graph:
        small, simple, batches = SmallGraphs.of(graph, _WALK_STEPS, self.eigenvectors), graph.simple(), []
        for nodes in small.batches(_PADDING):
            real = np.where(nodes < 0, nodes[:, :1], nodes)
            parts = real, nodes >= 0, small.between(real[..., None], real[:, None]).astype(np.uint8)
            batches.append(Padded(*(torch.from_numpy(each).to(graph.device) for each in parts)))
        ends = Pairs(*simple.edge_index.cpu())
        ways = (
            torch.from_numpy(np.column_stack([graph.contains(ends), graph.contains(ends.flipped())]))
            .float()
            .to(graph.device)
        )
        links = ways if simple.edge_attr is None else torch.cat([simple.edge_attr, ways], dim=1)
        return graph.attach(small=small, batches=batches, ends=simple.edge_index, links=links)

    def encode(self, graph: Graph) -> tuple[Tensor, Tensor]:
        small = graph.attached["small"]
        returns, eigen = (torch.from_numpy(each).to(graph.device) for each in (small.returns, small.eigen))
        # An eigenvector's sign is arbitrary, so both are read.
        position = sum(self.of_eigen(eigen * eigen.new_tensor([3 * sign, 1])).mean(dim=1) for sign in (1, -1))
        h = (
            rows_of(self.of_degree, graph.simple().degree.clip(max=_MOST_DEGREE))
            + self.of_returns(4 * returns)
            + self.of_position(position)
        )
        if self.of_features is not None and graph.features is not None:
            h = h + self.of_features(graph.features.operand(graph.device))
        for layer in self.layers:
            h = layer(h, graph.attached["ends"], graph.attached["links"], graph.attached["batches"])
        return (h := self.norm(h)), self.of_node(h).view(len(h) * (_PLACES + 2), -1)

    def decode(self, state: tuple[Tensor, Tensor], graph: Graph, pairs: Pairs) -> Tensor:
        (h, table), small, (source, target) = state, graph.attached["small"], pairs.ends()
        length, (start, node) = small.between(source, target), PairSpace(graph).reach_of(source)
        pair = np.repeat(np.arange(len(pairs)), small.size[source])
        ahead, behind = small.between(start, node), small.between(target[pair], node)
        on_path = np.flatnonzero((ahead + behind == length[pair]) & (ahead > 0) & (behind > 0))
        members = node[on_path] * (_PLACES + 2) + np.minimum(ahead, behind)[on_path].clip(max=_PLACES) - 1
        paths = NodeSets(pair[on_path].searchsorted(np.arange(len(pairs) + 1)), members)
        ends = [
            rows_of(table, end * (_PLACES + 2) + _PLACES + turn * graph.directed)
            for turn, end in enumerate((source, target))
        ]
        hidden = (
            self.of_product(rows_of(h, source) * rows_of(h, target))
            + (ends[0] + ends[1])
            + rows_of(self.of_distance, length)
        )
        return self.decoder((hidden + sum_over(paths, table) / 2).relu()).squeeze(-1)


class Questions(NamedTuple):
    """Some graphs, and for a few sources a pair with every node of their graph."""

    graph: Graph
    pairs: Pairs
    is_link: np.ndarray

    def loss(self, logits: Tensor) -> Tensor:
        """A softmax of each link against its source's other nodes, and a little cross-entropy to compare sources."""
        logits, group = logits.float(), np.unique(self.pairs.ends()[0], return_inverse=True)[1]
        links, others = (rows_of(logits, np.flatnonzero(rows)) for rows in (self.is_link, ~self.is_link))
        own = torch.from_numpy(group[~self.is_link]).to(logits.device)
        rivals = logits.new_full((group.max() + 1,), 1e-20).index_add(0, own, others.clamp(max=50).exp()).log()
        pointwise = softplus(_POINTWISE_OFFSET - links).sum() + softplus(others - _POINTWISE_OFFSET).sum()
        return (softplus(rows_of(rivals, group[self.is_link]) - links).sum() + _POINTWISE_SHARE * pointwise) / len(
            links
        )


def questions_of(graph: Graph, rng: np.random.Generator) -> Iterator[Questions]:
    """One epoch. Without targets, some links of each step's graphs are hidden before anything is computed."""
    pieces = _pieces(graph)
    for place in rng.permutation(len(pieces))[:_STEPS_PER_EPOCH]:
        if (piece := pieces[place]).extras.targets is not None:
            links = Pairs.from_array(piece.extras.targets)
        else:
            links = piece.links[rng.permutation(piece.num_links)[: math.ceil(_HIDDEN_SHARE * piece.num_links)]]
            piece = piece.without(links)
        answers, space = Graph(np.stack(links.ends()), piece.num_nodes, directed=piece.directed), PairSpace(piece)
        sources = rng.permutation(np.flatnonzero(answers.degree))[: _PAIRS_PER_STEP // space.most_partners + 1]
        pairs = Pairs.from_array(np.column_stack(space.reach_of(sources)))
        yield Questions(piece, pairs, answers.contains(pairs))


@remembered
def _pieces(graph: Graph) -> list[Graph]:
    """The graphs that have something to predict, a few at a time. They stay together, to be prepared only once."""
    part, targets = graph.extras.part, graph.extras.targets
    assert part is not None
    usable = np.random.default_rng(0).permutation(
        np.unique(part[graph.links.ends()[0] if targets is None else targets[:, 0]])
    )
    turn = np.full(part.max() + 1, -1)
    turn[usable] = np.bincount(part)[usable].cumsum() // _NODES_PER_STEP
    return [graph.among(np.flatnonzero(turn[part] == each)) for each in np.unique(turn[usable])]
