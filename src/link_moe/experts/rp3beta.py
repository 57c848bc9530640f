"""RP3beta: a random walk of three steps, with popular targets held back."""

from scipy import sparse

from link_moe.errors import require_not_negative, require_positive
from link_moe.experts.training_free import CollaborativeFilter, Interactions, Neighbourhoods, Scores, powers, scaled
from link_moe.kernels.products import best_of_product
from link_moe.kernels.rows import kept_rows


class RP3Beta(CollaborativeFilter):
    """Score a pair by the walks source - target - source - target, against the last one's popularity.

        W(j, i) = d_i^-beta times the sum over the sources w of both of (d_j d_w)^-alpha,   score = R W

    After Paudel et al. 2016, "Updatable, accurate, diverse, and scalable recommendations for interactive
    applications". As is usual, each row of W keeps only its largest entries. The first step's chance is left out:
    it changes no source's list, and would put the sources with the fewest links first.

    Args:
        alpha: The power of each step's chance.
        beta: The power of the target's degree.
        neighbours: How many entries a row of W keeps.
    """

    unit = 0.001

    def __init__(self, alpha: float = 0.8, beta: float = 0.3, neighbours: int = 100) -> None:
        super().__init__()
        require_not_negative(alpha=alpha, beta=beta)
        require_positive(neighbours=neighbours)
        self.alpha, self.beta, self.neighbours = alpha, beta, neighbours

    def completed(self, links: Interactions) -> list[Scores]:
        back = scaled(links.transposed, powers(links.column_degree, -self.alpha))
        onward = scaled(links.matrix, powers(links.row_degree, -self.alpha), powers(links.column_degree, -self.beta))
        walks = best_of_product(back, onward, self.neighbours, sparse.eye_array(len(links.targets), format="csr"))
        return [Neighbourhoods(links.matrix, kept_rows(walks.T.tocsr()))]
