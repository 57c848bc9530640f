"""BUDDY."""

from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from link_moe.errors import require_positive
from link_moe.experts.folded import FoldedExpert
from link_moe.experts.memory import Footprint
from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.kernels.sketches import Sketches
from link_moe.nn.layers import Dropout, EndProduct, NodeInput
from link_moe.nn.propagation import normalised_ways

_VALUES_PER_SKETCH = 192  # of 4 bytes: 128 minima, and 256 registers of one byte


class BUDDY(FoldedExpert):
    """Score a pair from sketched counts of the nodes at each distance from its ends, and from smoothed features.

        logit(u, v) = Lin(B(log(1 + counts(u, v))) || B(g_u * g_v)),   g = Lin(S X)

    B is Lin, BatchNorm, ReLU, dropout. The structure branch is averaged over (u, v) and (v, u).
    On a directed graph it is not: each end has its balls along out-links and along in-links, which give four
    sets of counts.
    After Chamberlain et al. 2023 (arXiv:2209.15486).

    Args:
        hidden_dim: The width of the feature branch.
        radius: The largest distance k that is counted.
        dropout: In both branches.
        input_dropout: On X.
    """

    supports_direction = True
    masks_targets = False  # it reads only what `prepare` attached
    stand_ins = ("cosine",)

    def __init__(
        self, hidden_dim: int = 64, radius: int = 2, dropout: float = 0.3, input_dropout: float = 0.7, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        require_positive(hidden_dim=hidden_dim, radius=radius)
        self.hidden_dim = hidden_dim
        self.radius = radius
        self.dropout = Dropout(dropout)
        self.input_dropout = Dropout(input_dropout)

    def build(self, shape: GraphShape) -> None:
        width, num_counts = self.hidden_dim, self.radius * (self.radius + 2) * (4 if shape.directed else 1)
        self.input = NodeInput(shape, width, self.input_dropout.p)
        self.product = EndProduct(shape, width)
        self.structure = self._branch(num_counts, num_counts)
        self.content = self._branch(width, width)
        self.head = nn.Linear(num_counts + width, 1)

    def prepare(self, graph: Graph) -> Graph:
        sketches, nodes = Sketches.of(graph, self.radius), torch.arange(graph.num_nodes)
        balls = sketches.overlaps(Pairs(nodes, nodes)).diagonal(dim1=1, dim2=2).to(graph.device)
        on_device = sketches if graph.device.type == "cpu" else sketches.on(graph.device)
        return graph.attach(sketches=on_device, balls=balls, smooth=normalised_ways(graph))

    def encode(self, graph: Graph) -> Tensor:
        return graph.attached["smooth"] @ self.input(graph)  # S (X W) keeps a sparse X sparse

    def decode(self, state: Tensor, graph: Graph, pairs: Pairs) -> Tensor:
        counts = self.counts(graph, pairs).clamp(min=0).log1p()
        if not self.folds:  # as published: the counts near one end alone would give away a training link
            counts[..., self.radius**2 : self.radius**2 + 2 * max(self.radius - 1, 1)] = 0
        structure = self.structure(counts.flatten(1)).unflatten(0, (-1, len(pairs))).mean(dim=0)
        return self.head(torch.cat([structure, self.content(self.product(state, pairs))], dim=1)).squeeze(-1)

    def counts(self, graph: Graph, pairs: Pairs) -> Tensor:
        """[2 P, 1, k (k + 2)] for both orders of the ends or, if directed, [P, 4, k (k + 2)] for their ways."""
        overlaps = graph.attached["sketches"].overlaps(pairs)
        source, target = (graph.attached["balls"][end] for end in (pairs.source, pairs.target))
        if graph.directed:
            ways = product([slice(self.radius), slice(self.radius, None)], repeat=2)
            return torch.stack([distance_counts(overlaps[:, i, j], source[:, i], target[:, j]) for i, j in ways], dim=1)
        both = torch.cat([overlaps, overlaps.mT]), torch.cat([source, target]), torch.cat([target, source])
        return distance_counts(*both)[:, None]

    def _footprint(self, graph: Graph) -> Footprint:
        width, sketches = self.hidden_dim, _VALUES_PER_SKETCH * self.radius * (1 + graph.directed) * graph.num_nodes
        prepared = (sketches + 40 * graph.num_links) * self._graphs_held(graph)
        return Footprint(input_width=width, per_node=4 * width, per_pair=12 * width, fixed=prepared)

    def _branch(self, inputs: int, outputs: int) -> nn.Sequential:
        return nn.Sequential(nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs), nn.ReLU(), Dropout(self.dropout.p))


def distance_counts(overlaps: Tensor, source_balls: Tensor, target_balls: Tensor) -> Tensor:
    """[P, k (k + 2)], from the sizes of the balls [P, k] and of their overlaps [P, k, k].

    First c_ij, the nodes at distance i from the source and j from the target, with i running fastest. Then
    for each r the nodes at distance r from the target and beyond k from the source, and the reverse.
    """
    alone = torch.stack([target_balls - overlaps[:, -1, :], source_balls - overlaps[:, :, -1]], dim=2)
    return torch.cat([_rings(_rings(overlaps).mT).flatten(1), _rings(alone).flatten(1)], dim=1)


def _rings(balls: Tensor) -> Tensor:
    """From the counts within each radius, along dimension 1, those at each radius."""
    return balls.diff(dim=1, prepend=torch.zeros_like(balls[:, :1]))
