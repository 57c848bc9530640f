"""From a link predictor's logits to truths."""

import math

from torch import Tensor

_MISSING_PER_QUESTION, _SUREST = 0.1, 1 - 1e-4


def prior_log_odds(num_entities: int) -> float:
    """That any one entity is a missing answer, if one question in ten lacks one."""
    return math.log(_MISSING_PER_QUESTION / num_entities)


def link_truths(logits: Tensor) -> Tensor:
    """Float64 chances from `logits` [S, N] at even odds.

    They lie strictly between 0 and 1: only a known link is certain, and only a known link rules an answer out.
    """
    return _SUREST * (logits.double() + prior_log_odds(logits.shape[1])).clamp(min=-100).sigmoid()
