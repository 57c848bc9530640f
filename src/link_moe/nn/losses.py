"""Losses over the logits of positives [P] and of negatives [M], which may carry sampling weights."""

import math

from scipy.optimize import brentq
from torch import Tensor, ones_like
from torch.nn.functional import softplus

from link_moe.graph.features import at_least_float32


def binary_cross_entropy(positive: Tensor, negative: Tensor, weight: Tensor | None = None) -> Tensor:
    """The mean over the positives plus the mean over the negatives."""
    positive, negative = at_least_float32(positive), at_least_float32(negative)
    return softplus(-positive).mean() + (softplus(negative) * _shares(negative, weight)).sum()


def softmax_ranking(
    positive: Tensor, negative: Tensor, rivals: int, weight: Tensor | None = None, capped: int = 0
) -> Tensor:
    """The cross-entropy of picking each positive from among `rivals` negatives, in O(P + M).

    The `capped` strongest negatives count only as much as the next one.
    """
    positive, negative = at_least_float32(positive), at_least_float32(negative)
    strength = negative + _shares(negative, weight).log()
    if 0 < capped < len(negative):
        strength = strength.minimum(strength.topk(capped + 1).values[-1])
    return softplus(strength.logsumexp(dim=0) + math.log(rivals) - positive).mean()


def own_softmax_ranking(positive: Tensor, negative: Tensor, weight: Tensor) -> Tensor:
    """The same where each positive [..., P] has weighted negatives of its own, [..., P, K]."""
    return softplus((negative + weight.clamp(min=1e-30).log()).logsumexp(dim=-1) - positive).mean()


def even_odds_offset(positive: Tensor, negative: Tensor, weight: Tensor | None = None) -> float:
    """What to add to scores to make them log-odds for as many links as non-links. A ranking loss leaves it open."""
    positive, negative = positive.detach().double(), negative.detach().double()
    shares = _shares(negative, weight)

    def slope(offset: float) -> float:
        return float(((negative + offset).sigmoid() * shares).sum() - (-positive - offset).sigmoid().mean())

    reach = float(max(positive.abs().max(), negative.abs().max())) + 1
    return float(brentq(slope, -reach, reach))


def _shares(negative: Tensor, weight: Tensor | None) -> Tensor:
    weight = ones_like(negative) if weight is None else weight
    return weight / weight.sum()
