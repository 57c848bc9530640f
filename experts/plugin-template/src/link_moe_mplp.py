"""The Message Passing Link Predictor, written with link-moe's public names alone."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from link_moe import Expert, Graph, GraphShape, Pairs


class MPLP(Expert):
    """Count the walks between two nodes by passing random signatures, which are nearly orthogonal.

        eta = A Y,   omega = A^2 Y,   E[y_a . y_b] = 1 if a = b, else 0
        logit(u, v) = Lin(B(B(h_u * h_v)) || B(asinh(counts(u, v))))

    H mixes two linear GCN steps, and B is Lin, BatchNorm, dropout, ReLU. The counts are the eight of MPLP+,
    with each end's own ones sorted. After Dong, Guo & Chawla 2024 (arXiv:2309.00976).

    Args:
        signature_dim: The width F of Y. A count's variance falls as 1 / F.
        hidden_dim: The width of H.
        dropout: In every block.
    """

    signatures: Tensor

    def __init__(
        self, signature_dim: int = 256, hidden_dim: int = 64, dropout: float = 0.5, lr: float = 0.005, **kwargs: Any
    ) -> None:
        super().__init__(lr=lr, **kwargs)
        self.signature_dim = signature_dim
        self.hidden_dim = hidden_dim
        self.dropout = dropout

    def build(self, shape: GraphShape) -> None:
        width = self.hidden_dim
        # Scoring must be repeatable, so one draw is saved with the weights.
        self.register_buffer("signatures", self._draw(torch.empty(shape.num_nodes, self.signature_dim)))
        self.table = nn.Parameter(nn.init.xavier_uniform_(torch.empty(shape.num_features or shape.num_nodes, width)))
        self.mix = nn.Parameter(torch.ones(2))
        self.content = nn.Sequential(self._block(width, width), self._block(width, width))
        self.structure = self._block(8, 32)
        self.head = nn.Linear(width + 32, 1)

    def encode(self, graph: Graph) -> Any:
        source, target = graph.edge_index  # sorted by source, and without the links that this step learns
        degree = source.bincount(minlength=graph.num_nodes)[:, None]
        starts = degree.cumsum(dim=0)[:, 0] - degree[:, 0]

        def from_neighbours(values: Tensor) -> Tensor:
            return embedding_bag(target, values, starts, mode="sum")

        def smooth(h: Tensor) -> Tensor:
            h = h * (degree + 1).rsqrt()
            return (h + from_neighbours(h)) * (degree + 1).rsqrt()

        once = smooth(graph.x @ self.table if graph.num_features else self.table)
        y = self._draw(torch.empty_like(self.signatures)) if self.training else self.signatures
        eta = from_neighbours(y)
        omega = from_neighbours(eta)
        own = torch.cat([degree, (eta * omega).sum(dim=1, keepdim=True)], dim=1)
        return self.mix[0] * once + self.mix[1] * smooth(once), (eta, omega, omega - degree * y, own)

    def decode(self, state: Any, graph: Graph, pairs: Pairs) -> Tensor:
        h, walks = state
        content = self.content(h.index_select(0, pairs.source) * h.index_select(0, pairs.target))
        return self.head(torch.cat([content, self.structure(self.counts(walks, pairs).asinh())], dim=1)).squeeze(-1)

    def counts(self, walks: tuple[Tensor, ...], pairs: Pairs) -> Tensor:
        """[P, 8]: walks of 2 steps, of 4 that turn back at neither end, of 3 (twice); degrees; closed walks of 3."""
        (eta_u, omega_u, far_u, own_u), (eta_v, omega_v, far_v, own_v) = (
            [values[end] for values in walks] for end in (pairs.source, pairs.target)
        )
        dot = torch.linalg.vecdot
        one_way, other_way = (
            torch.column_stack([dot(eta_u, omega_v), own_u]),
            torch.column_stack([dot(omega_u, eta_v), own_v]),
        )
        ends = torch.stack([one_way.minimum(other_way), one_way.maximum(other_way)], dim=2).flatten(1)
        return torch.column_stack([dot(eta_u, eta_v), dot(far_u, far_v), ends])

    def _draw(self, empty: Tensor) -> Tensor:
        return empty.uniform_(-1, 1).sign_() / self.signature_dim**0.5

    def _block(self, inputs: int, outputs: int) -> nn.Sequential:
        return nn.Sequential(nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs), nn.Dropout(self.dropout), nn.ReLU())
