"""The degree-corrected stochastic block model."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import normalize

from link_moe.errors import require_positive
from link_moe.experts.spectral import low_pass
from link_moe.experts.training_free import CollaborativeFilter, Factors, Interactions, Scores, rank_for
from link_moe.graph import GraphShape
from link_moe.kernels.rows import summed_rows

_SHARPNESS, _PRIOR_LINKS = 8.0, 0.1


class BlockModel(CollaborativeFilter):
    """Put the nodes in blocks, and score a pair by its degrees and by how densely its two blocks are linked.

        R_ui ~ Poisson(d_u d_i omega(block of u, block of i))

    After Karrer & Newman 2011, "Stochastic blockmodels and community structure in networks" (arXiv:1008.3926). Rows
    and columns have their own blocks, so that direction and two sides need nothing more. Each fit is mean-field EM
    from a spectral start. The score is the mean of several fits, which predicts better than the likeliest one
    (Vallès-Català et al. 2018, arXiv:1705.07967).

    Args:
        blocks: In the finest fit; by default up to 64, by the number of links. Each further fit has a third fewer.
        fits: How many are averaged.
        sweeps: Of EM, in each fit.
    """

    cost = (250, 0)

    def __init__(self, blocks: int | None = None, fits: int = 4, sweeps: int = 6) -> None:
        super().__init__()
        require_positive(blocks=blocks, fits=fits, sweeps=sweeps)
        self.blocks, self.fits, self.sweeps = blocks, fits, sweeps

    def build(self, shape: GraphShape) -> None:
        self.width = self._recorded("blocks", self.blocks or rank_for(3 * shape.num_nodes, shape.num_links, 0.4, 64))

    def completed(self, links: Interactions) -> list[Scores]:
        start, rng, lefts, rights = low_pass(links, self.width, 1.0), np.random.default_rng(0), [], []
        degrees = [torch.from_numpy(each[:, None]).double() for each in (links.row_degree, links.column_degree)]
        for fit in range(self.fits):
            count = max(round(self.width * (2 / 3) ** fit), 1)
            rows, columns = (
                _around_centres(*each, count, rng) for each in zip((start.left, start.right), degrees, strict=True)
            )
            for _ in range(self.sweeps):
                rows = _memberships(links.matrix, rows, columns, *degrees)[0]
                columns, rates = _memberships(links.transposed, columns, rows, *degrees[::-1])
            lefts.append((degrees[0] * rows @ rates.T / self.fits).float())
            rights.append((degrees[1] * columns).float())
        return [Factors(torch.cat(lefts, 1).numpy(), torch.cat(rights, 1).numpy())]


def _around_centres(embedding: np.ndarray, degree: Tensor, count: int, rng: np.random.Generator) -> Tensor:
    """Memberships [nodes, count] by the cosines with random nodes, of which the busier are the likelier."""
    chances, unit = degree.numpy()[:, 0] + 1e-9, normalize(torch.from_numpy(embedding).double(), eps=1e-4)
    centres = rng.choice(len(unit), count, replace=count > len(unit), p=chances / chances.sum())
    return (_SHARPNESS * unit @ unit[centres].T).softmax(dim=1)


def _memberships(
    links: sparse.csr_array, own: Tensor, other: Tensor, degree: Tensor, other_degree: Tensor
) -> tuple[Tensor, Tensor]:
    """One side's next memberships, and the omega that they come from."""
    counts = torch.from_numpy(summed_rows(links, other.numpy()))
    own_mass, other_mass = (own * degree).sum(dim=0), (other * other_degree).sum(dim=0)
    # The prior pulls a pair of nearly empty blocks to the rate of a graph without blocks.
    rates = (own.T @ counts + _PRIOR_LINKS) / (own_mass.outer(other_mass) + _PRIOR_LINKS * max(links.nnz, 1))
    evidence = counts @ rates.log().T - degree * (rates @ other_mass) + (own.sum(dim=0) + 1).log()
    return evidence.softmax(dim=1), rates
