"""The part of the validation set that chooses an epoch, which needs less precision than a reported figure."""

import numpy as np

from link_moe.data.pair_set import PairSet, Role

_POSITIVES, _POOL = 5_000, 10_000
_OWN_NEGATIVES = 200_000
_TRIPLES, _RIVAL_TRIPLES = 500, 150_000


def thinned(valid: PairSet) -> PairSet:
    rng, links = np.random.default_rng(0), valid.rows(Role.POSITIVE)
    if valid.pairs.relation is not None:
        some = valid.take(valid.rows_keeping(rng.permutation(len(links))[:_TRIPLES]))
        rivals = np.sort(rng.permutation(some.rows(Role.NEGATIVE))[:_RIVAL_TRIPLES])
        return some.take(np.concatenate([some.rows(Role.POSITIVE), rivals]))
    most = min(_POSITIVES, max(_OWN_NEGATIVES // max(valid.own_negatives, 1), 1))
    shared = 0 if valid.own_negatives else len(valid.rows(Role.NEGATIVE))
    return valid.take(valid.rows_keeping(rng.permutation(len(links))[:most], max(_POOL, 2 * shared)))
