"""Losses over the logits of positives [P] and of negatives [M], which may carry sampling weights."""

import math

import scipy  # its subpackages load on first use
from torch import Tensor, ones_like
from torch.nn.functional import softplus

from link_moe.graph.features import at_least_float32

_DENIED_WEIGHT = 4.0
_MOST_LINKS, _PULL_ON_SLOPE = 20_000, 10.0


def binary_cross_entropy(positive: Tensor, negative: Tensor, weight: Tensor | None = None) -> Tensor:
    """The mean over the positives plus the mean over the negatives."""
    positive, negative = at_least_float32(positive), at_least_float32(negative)
    return softplus(-positive).mean() + (softplus(negative) * _shares(negative, weight)).sum()


def above_non_links(links: Tensor, denied: Tensor) -> Tensor:
    """Every link [..., P] against every known non-link [..., D]. Among all the negatives, those few would be lost."""
    return _DENIED_WEIGHT * softplus(denied[..., None, :] - links[..., None]).mean()


def own_softmax_ranking(positive: Tensor, negative: Tensor, weight: Tensor) -> Tensor:
    """The cross-entropy of picking each positive [..., P] from among weighted negatives of its own, [..., P, K]."""
    return softplus((negative + weight.clamp(min=1e-30).log()).logsumexp(dim=-1) - positive).mean()


def even_odds_offset(positive: Tensor, negative: Tensor, weight: Tensor | None = None) -> float:
    """What to add to scores to make them log-odds for as many links as non-links. A ranking loss leaves it open."""
    positive, negative = positive.detach().double(), negative.detach().double()
    shares = _shares(negative, weight)

    def slope(offset: float) -> float:
        return float(((negative + offset).sigmoid() * shares).sum() - (-positive - offset).sigmoid().mean())

    reach = float(max(positive.abs().max(), negative.abs().max())) + 1
    return float(scipy.optimize.brentq(slope, -reach, reach))


def even_odds_slope(positive: Tensor, negative: Tensor, weight: Tensor) -> float:
    """What to multiply scores by for the same end. A few links leave it near 1."""
    positive = positive[:: len(positive) // _MOST_LINKS + 1]

    def loss(log_slope: float) -> float:
        right, wrong = math.exp(log_slope) * positive, math.exp(log_slope) * negative
        offset = even_odds_offset(right, wrong, weight)
        fit = binary_cross_entropy(right + offset, wrong + offset, weight)
        return float(fit) + _PULL_ON_SLOPE * log_slope**2 / len(positive)

    return math.exp(scipy.optimize.minimize_scalar(loss, bounds=(-1, 1), method="bounded", options={"xatol": 0.01}).x)


def _shares(negative: Tensor, weight: Tensor | None) -> Tensor:
    weight = ones_like(negative) if weight is None else weight
    return weight / weight.sum()
