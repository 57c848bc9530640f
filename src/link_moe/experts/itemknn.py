"""The two baselines of recommenders: item-kNN and popularity."""

import numpy as np
from scipy import sparse

from link_moe.errors import require_positive
from link_moe.experts.training_free import (
    CollaborativeFilter,
    Factors,
    Interactions,
    Neighbourhoods,
    Scores,
    powers,
    scaled,
)
from link_moe.kernels.products import best_of_product
from link_moe.kernels.rows import kept_rows


class ItemKNN(CollaborativeFilter):
    """Score a pair by how like the target is to the source's other targets.

        score(u, i) = the sum over u's targets j of cos(R_j, R_i), if i is among the k columns nearest to j

    After Deshpande & Karypis 2004, "Item-based top-N recommendation algorithms".

    Args:
        neighbours: k.
    """

    def __init__(self, neighbours: int = 100) -> None:
        super().__init__()
        require_positive(neighbours=neighbours)
        self.neighbours = neighbours

    def completed(self, links: Interactions) -> list[Scores]:
        return [Neighbourhoods(links.matrix, kept_rows(nearest_columns(links, self.neighbours).T.tocsr()))]


def nearest_columns(links: Interactions, count: int) -> sparse.csr_array:
    """For each column, the cosines of the `count` others that are most like it, in falling order."""
    norms, itself = (
        powers(links.transposed.power(2).sum(axis=1), -0.5),
        sparse.eye_array(len(links.targets), format="csr"),
    )
    return best_of_product(scaled(links.transposed, norms), scaled(links.matrix, 1.0, norms), count, itself)


class Popularity(CollaborativeFilter):
    """The product of the two degrees, or preferential attachment. Each source gets the targets with the most links."""

    unit = 1.0
    cost = (0, 0)

    def completed(self, links: Interactions) -> list[Scores]:
        return [Factors(*(each[:, None].astype(np.float32) for each in (links.row_degree, links.column_degree)))]
