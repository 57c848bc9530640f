"""Matrix factorisation for implicit feedback, by alternating least squares."""

from typing import Any

import numpy as np
import torch
from scipy import sparse

from link_moe.errors import require_not_negative, require_positive
from link_moe.experts.training_free import CollaborativeFilter, Factors, Interactions, Scores, rank_for
from link_moe.graph import GraphShape
from link_moe.kernels.rows import summed_by_dots, summed_rows

_CONJUGATE_STEPS, _MOST_IN_64_BITS = 3, 400_000


class ALS(CollaborativeFilter):
    """Fit every cell of R with the product of two vectors, and trust the links more than the empty cells.

        minimise the sum over all (u, i) of (1 + alpha R_ui) ([R_ui > 0] - x_u . y_i)^2 + ridge (|X|^2 + |Y|^2)

    After Hu et al. 2008, "Collaborative filtering for implicit feedback datasets". Each half step is three steps of
    conjugate gradients from the last solution, after Takács et al. 2011.

    Args:
        rank: The width of the vectors; by default up to 128, by the number of links.
        alpha: How much more a link counts.
        ridge: The penalty on the vectors.
        sweeps: How often both sides are solved.
    """

    cost = (250, 4)

    def __init__(self, rank: int | None = None, alpha: float = 10.0, ridge: float = 20.0, sweeps: int = 6) -> None:
        super().__init__()
        require_positive(rank=rank, ridge=ridge, sweeps=sweeps)
        require_not_negative(alpha=alpha)
        self.rank, self.alpha, self.ridge, self.sweeps = rank, alpha, ridge, sweeps

    def build(self, shape: GraphShape) -> None:
        self.width = self._recorded("rank", self.rank or rank_for(shape.num_nodes, shape.num_links, 0.5, 128))

    def completed(self, links: Interactions) -> list[Scores]:
        # Rounding errors grow over the sweeps, so the scores repeat more closely where 64 bits cost little.
        kind: Any = np.float64 if len(links.place) * self.width <= _MOST_IN_64_BITS else np.float32
        left = np.zeros((len(links.sources), self.width), kind)
        right = 0.1 * np.random.default_rng(0).standard_normal((len(links.targets), self.width), np.float32).astype(
            kind
        )
        for _ in range(self.sweeps):
            left = self._improved(left, right, links.matrix)
            right = self._improved(right, left, links.transposed)
        return [Factors(left.astype(np.float32), right.astype(np.float32))]

    def _improved(self, own: np.ndarray, other: np.ndarray, links: sparse.csr_array) -> np.ndarray:
        """The rows' systems are solved side by side."""
        confidence = sparse.csr_array((self.alpha * links.data, links.indices, links.indptr), links.shape)
        gram = torch.from_numpy(other).T @ torch.from_numpy(other) + self.ridge * torch.eye(self.width)

        def applied(vectors: torch.Tensor) -> torch.Tensor:
            extra = summed_by_dots(confidence, vectors.numpy(), other)
            return torch.from_numpy(extra).addmm_(vectors, gram)

        found = torch.from_numpy(own)
        trust = sparse.csr_array(
            ((1 + self.alpha * links.data) / (1 + self.alpha), links.indices, links.indptr), links.shape
        )
        residual = (1 + self.alpha) * torch.from_numpy(summed_rows(trust, other)) - applied(found)
        direction, error = residual.clone(), residual.square().sum(1, keepdim=True)
        for _ in range(_CONJUGATE_STEPS):
            bent = applied(direction)
            step = error / ((direction * bent).sum(1, keepdim=True) + 1e-20)
            found.addcmul_(step, direction)
            error, before = residual.addcmul_(step, bent, value=-1).square().sum(1, keepdim=True), error
            direction.mul_(error / (before + 1e-20)).add_(residual)
        return own
