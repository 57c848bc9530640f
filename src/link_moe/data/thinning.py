"""The part of the validation set that chooses an epoch, which needs less precision than a reported figure."""

from dataclasses import replace

import numpy as np

from link_moe.data.pair_set import PairSet, Role
from link_moe.data.rivals import RivalSample

_POSITIVES, _POOL = 5_000, 10_000
_OWN_NEGATIVES = 200_000
_TRIPLES, _RIVAL_TRIPLES = 500, 100_000


def thinned(valid: PairSet) -> PairSet:
    rng, links = np.random.default_rng(0), valid.rows(Role.POSITIVE)
    if valid.pairs.relation is not None:
        some = valid.take(valid.rows_keeping(rng.permutation(len(links))[:_TRIPLES]))
        weight = RivalSample(some.graph, _RIVAL_TRIPLES / some.weight.sum()).weights(some.pairs)
        weight = np.where(some.role == Role.POSITIVE, 1.0, np.maximum(weight, some.weight) * (weight > 0))
        return replace(some, weight=weight).take(np.flatnonzero(weight))
    most = min(_POSITIVES, max(_OWN_NEGATIVES // max(valid.own_negatives, 1), 1))
    shared = 0 if valid.own_negatives else len(valid.rows(Role.NEGATIVE))
    return valid.take(valid.rows_keeping(rng.permutation(len(links))[:most], max(_POOL, 2 * shared)))
