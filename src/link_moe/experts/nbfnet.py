"""The neural Bellman-Ford network."""

import logging
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from link_moe.errors import require_positive
from link_moe.experts.base import Expert
from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.graph.kernels.frontiers import background_layer, costs, plan
from link_moe.nn.bellman_ford import BellmanFordStep, oriented
from link_moe.nn.layers import mlp, rows_of
from link_moe.nn.pieces import in_pieces

log = logging.getLogger(__name__)

_ROWS_AT_ONCE = 2**17
_ROWS_PER_MESSAGE = 1 / 32  # roughly, in time and in memory


class NBFNet(Expert):
    """Score a pair by a learned sum over the paths between its ends, without node features.

        h_w = q if w is the source, else 0;   L Bellman-Ford steps
        logit(u, v) = MLP((h(v given u) + h(u given v)) / 2 || q)

    The pairs of a source share its propagation, and only the nodes on paths to their targets are computed.
    On a directed graph inverse links are a second relation, and h(v given u) stands alone.
    After Zhu et al. 2021 (arXiv:2106.06935).

    Args:
        hidden_dim: The width H of a state.
        num_layers: The steps L, and so the longest path.
        rows_per_link: A dense graph gets fewer steps, down to 2, so that an average link needs no more node states.
    """

    supports_direction = True
    supports_unseen_nodes = True
    pairs_per_decode = 2**20  # so that all the pairs of a source meet
    depth: Tensor

    def __init__(
        self,
        hidden_dim: int = 16,
        num_layers: int = 6,
        rows_per_link: int = 500,
        lr: float = 0.005,
        max_epochs: int = 15,
        patience: int = 6,
        batch_size: int | None = 256,
        **kwargs: Any,
    ) -> None:
        super().__init__(lr=lr, max_epochs=max_epochs, patience=patience, batch_size=batch_size, **kwargs)
        require_positive(hidden_dim=hidden_dim, num_layers=num_layers, rows_per_link=rows_per_link)
        self.hidden_dim = hidden_dim
        self.num_layers = num_layers
        self.rows_per_link = rows_per_link

    def build(self, shape: GraphShape) -> None:
        width = self.hidden_dim
        self.register_buffer("depth", torch.tensor(self.num_layers))
        self.query = nn.Parameter(torch.randn(width))
        self.steps = nn.ModuleList(BellmanFordStep(width, shape.directed) for _ in range(self.num_layers))
        self.head = mlp([2 * width, 64, 1])

    def pretrain(self, graph: Graph) -> None:
        links = graph.links[torch.randperm(graph.num_links)[:200]]
        while self.depth > 2 and self._work(graph, links).mean() > self.rows_per_link:
            self.depth -= 1
        if self.depth < self.num_layers:
            log.info("NBFNet takes %d steps, not %d, to stay within rows_per_link", self.depth, self.num_layers)

    def encode(self, graph: Graph) -> Any:
        """The nodes' scales, and their states before and after each step when there is no source."""
        scales = torch.from_numpy(np.log1p(graph.simple().degree)).to(self.query)[:, None]
        scales = scales / scales.mean().clamp(min=0.01)
        [everyone] = oriented([background_layer(graph)], graph)
        background = [self.query.new_zeros(graph.num_nodes, self.hidden_dim)]
        for step in self.steps[: int(self.depth)]:
            background.append(step(background[-1], everyone, self.query, scales))
        return scales, background

    def decode(self, state: Any, graph: Graph, pairs: Pairs) -> Tensor:
        asked = pairs if graph.directed else Pairs.concat(pairs, pairs.flipped())
        order = asked.source.argsort(stable=True)
        by_source = asked[order]
        h = in_pieces(partial(self.propagate, state, graph), by_source, self._work(graph, by_source), _ROWS_AT_ONCE)
        h = rows_of(h, order.argsort()).unflatten(0, (-1, len(pairs))).mean(dim=0)
        return self.head(torch.cat([h, self.query.expand_as(h)], dim=1)).squeeze(-1)

    def propagate(self, state: Any, graph: Graph, pairs: Pairs) -> Tensor:
        """h(target given source), [P, H]."""
        (scales, background), needed, h = state, plan(graph, pairs, int(self.depth)), self.query[None]
        for step, layer, unstirred in zip(self.steps, oriented(needed.layers, graph), background, strict=False):
            h = step(torch.cat([unstirred, h]), layer, self.query, scales)
        return rows_of(torch.cat([background[-1], h]), needed.answers)

    def _work(self, graph: Graph, pairs: Pairs) -> np.ndarray:
        return costs(graph, pairs, int(self.depth)) @ np.array([1, _ROWS_PER_MESSAGE])
