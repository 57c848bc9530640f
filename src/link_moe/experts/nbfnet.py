"""The neural Bellman-Ford network."""

import logging
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from link_moe.errors import require_positive
from link_moe.experts.typed import TypedExpert
from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.kernels.frontiers import background_layer, costs, plan
from link_moe.nn.bellman_ford import BellmanFordStep, LocalPaths, RelationalPaths, mean_sizes, oriented
from link_moe.nn.layers import in_pieces, mlp, rows_of
from link_moe.training.batches import links_per_epoch

log = logging.getLogger(__name__)

_ROWS_AT_ONCE = 2**17
_ROWS_PER_MESSAGE = 1 / 32  # roughly, in time and in memory
_TYPED_COST = 3  # a triple needs two propagations, and its negatives more


class NBFNet(TypedExpert):
    """Score a pair by a learned sum over the paths between its ends, without node features.

        h_w = q if w is the source, else 0;   L Bellman-Ford steps
        logit(u, v) = MLP((h(v given u) + h(u given v)) / 2 || q)

    The pairs of a source share its propagation, and only the nodes on paths to their targets are computed.
    On a directed graph inverse links are a second relation, and h(v given u) stands alone.
    With typed links, the relation is the query of `RelationalPaths`, whose logits are s, and

        logit(h, r, t) = (s(t given h and r) + s(h given t and the inverse of r)) / 2

    After Zhu et al. 2021 (arXiv:2106.06935).

    Args:
        hidden_dim: The width H of a state; by default 16, or 32 with typed links.
        num_layers: The steps L, and so the longest path.
        rows_per_link: A dense graph gets fewer steps, down to 2, so that an average link needs no more node states.
        batch_size: Links in a step; by default 256, or 64 typed ones.
        rivals: The negatives drawn for each typed ranking group; by default 16, or fewer among under 256 entities.
        link_dropout: The share of the other typed links that a training step hides, as a sparser graph would.
    """

    supports_unseen_nodes = True
    stand_ins = ("paths", "ranker")
    pairs_per_decode = 2**20  # so that all the pairs of a source meet
    depth: Tensor

    def __init__(
        self,
        hidden_dim: int | None = None,
        num_layers: int = 6,
        rows_per_link: int = 500,
        lr: float = 0.005,
        max_epochs: int = 15,
        patience: int = 6,
        batch_size: int | None = None,
        rivals: int | None = None,
        link_dropout: float = 0.2,
        **kwargs: Any,
    ) -> None:
        super().__init__(lr=lr, max_epochs=max_epochs, patience=patience, batch_size=batch_size, **kwargs)
        require_positive(hidden_dim=hidden_dim, num_layers=num_layers, rows_per_link=rows_per_link, rivals=rivals)
        if not 0 <= link_dropout < 1:
            raise ValueError(f"link_dropout must be at least 0 and below 1, not {link_dropout}")
        self.given_rivals = rivals
        self.link_dropout = link_dropout
        self.hidden_dim = hidden_dim
        self.num_layers = num_layers
        self.rows_per_link = rows_per_link

    def build(self, shape: GraphShape) -> None:
        width = self.hidden_dim or (32 if shape.num_relations else 16)
        self.batch_size = self.batch_size or (64 if shape.num_relations else 256)
        if shape.num_relations:
            self.rivals = self.given_rivals or min(max(shape.num_nodes // 16, 4), 16)
            self.paths = RelationalPaths(shape.num_relations, width, self.num_layers)
            return
        self.register_buffer("depth", torch.tensor(self.num_layers))
        self.query = nn.Parameter(torch.randn(width))
        self.steps = nn.ModuleList(BellmanFordStep(width, shape.directed) for _ in range(self.num_layers))
        self.head = mlp([2 * width, 64, 1])

    def pretrain(self, graph: Graph) -> None:
        links = graph.links[torch.randperm(graph.num_links)[: 1000 if graph.num_relations else 200]]
        if graph.num_relations:
            self.paths.depth.fill_(depth := self._typed_depth(graph, links))
        else:
            while self.depth > 2 and self._work(graph, links).mean() > self.rows_per_link:
                self.depth -= 1
            depth = int(self.depth)
        if depth < self.num_layers:
            log.info("NBFNet takes %d steps, not %d, to stay within rows_per_link", depth, self.num_layers)

    def seconds_needed(self, graph: Graph) -> float:
        if not graph.num_relations:
            return super().seconds_needed(graph)
        steps = self.max_epochs * min(graph.num_links, links_per_epoch(graph)) / (self.batch_size or 64)
        return steps * (0.05 + 1e-5 * graph.num_nodes + 6e-7 * graph.num_links)

    def encode(self, graph: Graph) -> Any:
        """The nodes' scales, and their states before and after each step when there is no source."""
        if graph.num_relations:
            return LocalPaths(self.paths, graph)
        scales = torch.from_numpy(np.log1p(graph.simple().degree)).to(self.query)[:, None]
        scales = scales / scales.mean().clamp(min=0.01)
        [everyone] = oriented([background_layer(graph)], graph)
        background = [self.query.new_zeros(graph.num_nodes, len(self.query))]
        for step in self.steps[: int(self.depth)]:
            background.append(step(background[-1], everyone, self.query, scales))
        return scales, background

    def decode(self, state: Any, graph: Graph, pairs: Pairs) -> Tensor:
        if graph.num_relations:
            return state.both_ways(pairs).mean(dim=0)
        asked = pairs if graph.directed else Pairs.concat(pairs, pairs.flipped())
        order = asked.source.argsort(stable=True)
        by_source = asked[order]
        h = in_pieces(partial(self.propagate, state, graph), by_source, self._work(graph, by_source), _ROWS_AT_ONCE)
        h = rows_of(h, order.argsort()).unflatten(0, (-1, len(pairs))).mean(dim=0)
        return self.head(torch.cat([h, self.query.expand_as(h)], dim=1)).squeeze(-1)

    def training_views(self, graph: Graph, triples: Pairs) -> Tensor:
        """On a thinned graph. Each half learns to rank as well, so that one propagation can rank a group alone."""
        hidden = graph.links[torch.rand(graph.num_links, device=graph.device) < self.link_dropout]
        halves = self.encode(graph.without(hidden)).both_ways(triples)
        return torch.cat([halves.mean(dim=0, keepdim=True), halves])

    def propagate(self, state: Any, graph: Graph, pairs: Pairs) -> Tensor:
        """h(target given source), [P, H]."""
        (scales, background), needed, h = state, plan(graph, pairs, int(self.depth)), self.query[None]
        for step, layer, unstirred in zip(self.steps, oriented(needed.layers, graph), background, strict=False):
            h = step(torch.cat([unstirred, h]), layer, self.query, scales)
        return rows_of(torch.cat([background[-1], h]), needed.answers)

    def _work(self, graph: Graph, pairs: Pairs) -> np.ndarray:
        return costs(graph, pairs, int(self.depth)) @ np.array([1, _ROWS_PER_MESSAGE])

    def _typed_depth(self, graph: Graph, links: Pairs) -> int:
        """Counted upwards, since a deep plan of a dense graph is itself costly."""
        for depth in range(3, self.num_layers + 1):
            if _TYPED_COST * mean_sizes(graph, links, depth) @ [1, _ROWS_PER_MESSAGE] > self.rows_per_link:
                return depth - 1
        return self.num_layers
