"""A low-rank model of the adjacency matrix."""

import numpy as np

from link_moe.errors import require_not_negative, require_positive
from link_moe.experts.training_free import (
    CollaborativeFilter,
    Factors,
    Interactions,
    Scores,
    leading_subspace,
    powers,
    rank_for,
    scaled,
)
from link_moe.graph import GraphShape
from link_moe.kernels.rows import summed_rows

_ROUNDS = 8


class Spectral(CollaborativeFilter):
    """Score a pair by its entry in the best low-rank approximation of R, once that is normalised by degree.

        score = P^1/2 [P^-1/2 R Q^-1/2]_k Q^1/2,   P and Q = the rows' and columns' degrees + tau

    [ ]_k is the truncated singular value decomposition, as in PureSVD (Cremonesi et al. 2010). The term tau keeps
    small, loose parts of the graph from taking all the vectors (Qin & Rohe 2013, arXiv:1309.4111).

    Args:
        rank: k; by default up to 128, by the number of links.
        regularisation: tau, in mean degrees.
    """

    cost = (70, 0)

    def __init__(self, rank: int | None = None, regularisation: float = 1.0) -> None:
        super().__init__()
        require_positive(rank=rank)
        require_not_negative(regularisation=regularisation)
        self.rank, self.regularisation = rank, regularisation

    def build(self, shape: GraphShape) -> None:
        self.width = self._recorded("rank", self.rank or rank_for(shape.num_nodes, shape.num_links, 0.2, 128))

    def completed(self, links: Interactions) -> list[Scores]:
        return [low_pass(links, self.width, self.regularisation)]


def low_pass(links: Interactions, rank: int, regularisation: float, weight: float = 1.0) -> Factors:
    """R Q^-1/2 V V^T Q^1/2 times `weight`, with V from the normalised matrix."""
    degrees = links.row_degree, links.column_degree
    by_row, by_column = (powers(degree + regularisation * degree.mean(), -0.5) for degree in degrees)
    basis = leading_subspace(scaled(links.matrix, by_row, by_column), rank, _ROUNDS)
    left = summed_rows(scaled(links.matrix, weight, by_column), basis)
    return Factors(left.astype(np.float32), (basis / by_column[:, None]).astype(np.float32))
