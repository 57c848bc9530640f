"""Neural Common Neighbour."""

from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from link_moe.errors import require_positive
from link_moe.experts.encoders import SampledExpert
from link_moe.experts.memory import Footprint
from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.kernels.sets import NodeSets
from link_moe.nn.layers import Dropout, EndProduct, NodeInput, rows_of, sum_mapped_over, sum_over
from link_moe.nn.propagation import Sampler, Scope

_ZERO_ROWS = 64


class NCN(SampledExpert):
    """Score a pair from its ends and from learned vectors of its common neighbours.

        H = sum_l gamma_l S^l Lin(X),   t = h + B(B'(h)),   c = sum of t_w over w in N(u) & N(v)
        logit(u, v) = Lin(B(beta B(B'(c)) + B(h_u * h_v)))

    S is GCN's adjacency. B is Lin, LayerNorm, dropout, ReLU, and B' the same without the norm.
    On a directed graph the w are those with u -> w -> v, and h_v passes through a linear map first.
    After Wang, Yang & Zhang 2024 (arXiv:2302.00890).

    Args:
        hidden_dim: The width H of every layer.
        num_layers: Steps of propagation.
        dropout: In every block, and on Lin(X).
        input_dropout: On X.
        output_dropout: On the last step of propagation.
        neighbour_dropout: On each entry of the neighbour sets.
    """

    supports_direction = True

    def __init__(
        self,
        hidden_dim: int = 128,
        num_layers: int = 2,
        dropout: float = 0.3,
        input_dropout: float = 0.7,
        output_dropout: float = 0.3,
        neighbour_dropout: float = 0.2,
        lr: float = 0.005,
        **kwargs: Any,
    ) -> None:
        super().__init__(lr=lr, **kwargs)
        require_positive(hidden_dim=hidden_dim, num_layers=num_layers)
        self.hidden_dim = hidden_dim
        self.num_layers = num_layers
        self.dropout = Dropout(dropout)
        self.input_dropout = Dropout(input_dropout)
        self.output_dropout = Dropout(output_dropout)
        self.neighbour_dropout = Dropout(neighbour_dropout)

    def build(self, shape: GraphShape) -> None:
        self.input = NodeInput(shape, self.hidden_dim, self.input_dropout.p)
        self.product = EndProduct(shape, self.hidden_dim)
        self.gamma = nn.Parameter(torch.ones(self.num_layers))  # random signs could cancel the steps out
        self.beta = nn.Parameter(torch.ones(()))
        self.node_blocks = nn.Sequential(self._block(norm=False), self._block())
        self.common_blocks = nn.Sequential(self._block(norm=False), self._block())
        self.ends_block = self._block()
        self.head = nn.Sequential(self._block(), nn.Linear(self.hidden_dim, 1))

    def propagate(self, scope: Scope) -> Tensor:
        smooth = scope.normalised_ways()
        steps = [self.dropout(scope.inputs(self.input))]
        for _ in range(self.num_layers):
            steps.append(smooth @ steps[-1])
        steps[-1] = self.output_dropout(steps[-1])
        return cast(Tensor, sum(gamma * step for gamma, step in zip(self.gamma, steps[1:], strict=True)))

    def encode(self, graph: Graph) -> Any:
        h = super().encode(graph)
        kept = self.neighbour_dropout(torch.ones(2 * graph.num_links)).numpy() > 0
        return h, NodeSets.neighbours(graph, kept)

    def decode(self, state: Any, graph: Graph, pairs: Pairs) -> Tensor:
        h, neighbours = state
        common = neighbours.shared(sets_of(pairs, graph))
        return self.combine(self.product(h, pairs), sum_mapped_over(common, h, self.transform), common.sizes > 0)

    def sampled_logits(self, sampler: Sampler, pairs: Pairs) -> Tensor:
        common, stands_for = sampler.common(pairs)
        sample = sampler.around(np.concatenate([*pairs.ends(), common.members]), self.num_layers)
        h = self.propagate(sample)
        t = self.transform(rows_of(h, sample.nodes.searchsorted(common.members)))
        kept = self.neighbour_dropout(torch.ones(2, len(t))).all(dim=0)  # in the sets of both ends
        pooled = sum_over(NodeSets(common.indptr, np.arange(len(t))), t, (kept * torch.from_numpy(stands_for)).to(h))
        return self.combine(self.product(h, sample.renumbered(pairs)), pooled, common.sizes > 0)

    def transform(self, h: Tensor) -> Tensor:
        return h + self.node_blocks(h)

    def combine(self, ends: Tensor, pooled: Tensor, filled: np.ndarray) -> Tensor:
        """Logits from h_u * h_v and from c, which is zero wherever it is not `filled`."""
        # Most pairs share no neighbour. They take turns with a few zero rows, which only dropout tells apart.
        zeros = pooled.new_zeros(_ZERO_ROWS, pooled.shape[1])
        common = self.common_blocks(torch.cat([zeros, rows_of(pooled, np.flatnonzero(filled))]))
        common = rows_of(
            common, np.where(filled, _ZERO_ROWS + filled.cumsum() - 1, np.arange(len(filled)) % _ZERO_ROWS)
        )
        return self.head(self.beta * common + self.ends_block(ends)).squeeze(-1)

    def _seeds_per_pair(self, fan_out: int) -> int:
        return 2 + fan_out

    def _footprint(self, graph: Graph) -> Footprint:
        width, steps = self.hidden_dim, self.num_layers
        return Footprint(
            input_width=width,
            per_node=width * (12 + steps),
            per_pair=width * 20,
            per_node_in_scoring=width * (4 + steps),
            passes_messages=True,
            per_entry=6,
        )

    def _block(self, norm: bool = True) -> nn.Sequential:
        width = self.hidden_dim
        normalise = nn.LayerNorm(width) if norm else nn.Identity()
        return nn.Sequential(nn.Linear(width, width), normalise, Dropout(self.dropout.p), nn.ReLU(inplace=True))


def sets_of(pairs: Pairs, graph: Graph) -> Pairs:
    """Which of `NodeSets.neighbours` each pair compares: if directed, u's out-neighbours and v's in-neighbours."""
    return Pairs(pairs.source, pairs.target + graph.num_nodes) if graph.directed else pairs
