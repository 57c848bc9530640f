"""The gate's negatives: the candidates that decide a list, and a few far pairs."""

import numpy as np

from link_moe.gate.inputs import CachedSet
from link_moe.serving.list_metrics import Listed
from link_moe.tasks.ranking import RankingSet, Role
from link_moe.tasks.space import among_sorted

_LEAST, _MOST, _PER_LINK, _FAR_SHARE = 6000, 80_000, 4, 0.25


def list_negatives(listed: Listed, valid: RankingSet, by_strata: CachedSet) -> CachedSet:
    """A candidate is drawn with a chance inverse to its best rank under any expert, and weighed to make up for that.

    The far pairs come from those that were drawn `by_strata`. The gate is measured against the negatives of `valid`,
    so it trains on none of those.
    """
    graph, rng = valid.graph, np.random.default_rng(0)
    count = int(np.clip(_PER_LINK * len(valid.rows(Role.POSITIVE)), _LEAST, _MOST))
    rows = np.flatnonzero(~np.isin(listed.sample.keys, graph.keys(valid.pairs)))
    if not len(rows):
        return by_strata
    near, share = _drawn(listed.inputs.logits.numpy(), rows, count, rng)
    near_weight = len(listed.keys) / len(rows) / share

    weights = by_strata.ranking_set.weight
    rows = np.flatnonzero(~among_sorted(graph.keys(by_strata.ranking_set.pairs), listed.keys))
    far, share = _drawn(by_strata.inputs.logits.numpy(), rows, int(_FAR_SHARE * count), rng)
    far_weight = weights[far] / share * max(weights.sum() - len(listed.keys), len(rows)) / max(weights[rows].sum(), 1)

    order = rng.permutation(len(near) + len(far))
    inputs = listed.inputs.take(near).followed_by(by_strata.inputs.take(far)).take(order)
    role, weight = np.full(len(order), Role.POOL, np.int8), np.append(near_weight, far_weight)[order]
    return CachedSet(RankingSet(by_strata.ranking_set.name, graph, inputs.pairs, role, weight), inputs)


def _drawn(logits: np.ndarray, rows: np.ndarray, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """About `count` of these rows, and the chance that each had."""
    if len(rows) <= count:
        return rows, np.ones(len(rows))
    best = np.full(len(rows), float(len(rows)))
    for column in logits.T:
        falling = np.sort(negated := -column[rows])
        among = np.flatnonzero(negated <= falling[min(4 * count, len(rows) - 1)])
        best[among] = np.minimum(best[among], falling.searchsorted(negated[among], side="right"))
    chance = _chances(1 / best, count)
    is_drawn = rng.random(len(rows)) < chance
    return rows[is_drawn], chance[is_drawn]


def _chances(importance: np.ndarray, count: int) -> np.ndarray:
    """In proportion to the importance, but at most 1, and adding up to `count`."""
    falling = -np.sort(-importance)
    scales = (count - np.arange(count)) / falling[::-1].cumsum()[::-1][:count]  # if the first few are certain
    return np.minimum(importance * scales[np.argmax(scales * falling[:count] <= 1)], 1)
