"""GF-CF: a linear graph filter plus an ideal low-pass one."""

from link_moe.errors import require_not_negative, require_positive
from link_moe.experts.spectral import low_pass
from link_moe.experts.training_free import CollaborativeFilter, Interactions, Paths, Scores, rank_for
from link_moe.graph import GraphShape


class GFCF(CollaborativeFilter):
    """Smooth each source's row of R over the graph of the targets.

        score = R (N^T N + alpha D^-1/2 V V^T D^1/2),   N = R with both sides divided by the roots of their degrees

    After Shen et al. 2021, "How powerful is graph convolution for recommendation?" (arXiv:2108.07567). D holds the
    targets' degrees, and V the leading right singular vectors of N.

    Args:
        alpha: The weight of the low-pass filter.
        rank: How many vectors V has; by default up to 256, by the number of links.
    """

    cost = (90, 12)

    def __init__(self, alpha: float = 0.3, rank: int | None = None) -> None:
        super().__init__()
        require_not_negative(alpha=alpha)
        require_positive(rank=rank)
        self.alpha, self.rank = alpha, rank

    def build(self, shape: GraphShape) -> None:
        self.width = self._recorded("rank", self.rank or rank_for(shape.num_nodes, shape.num_links, 0.3, 256))

    def completed(self, links: Interactions) -> list[Scores]:
        return [Paths(links, -0.5, -1, -0.5), low_pass(links, self.width, 0, self.alpha)]
