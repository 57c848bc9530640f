"""The non-links that the gate trains against."""

import numpy as np

from link_moe.data.negatives import count_non_links
from link_moe.data.pair_set import PairSet, Role
from link_moe.data.split import Split
from link_moe.digests import derived_seed
from link_moe.errors import LinkMoeError
from link_moe.heuristics.strata import Strata

NEGATIVES = 40_000


def gate_negatives(split: Split, seed: int) -> PairSet:
    """By strata. The gate is measured against the validation set's negatives and pool, so it trains on neither."""
    taken = split.seen.plus(split.sets["valid"].pairs)
    if not count_non_links(taken):
        raise LinkMoeError(f"{split.name}: the graph is too dense: the validation negatives leave none for training")
    rng = np.random.default_rng(derived_seed(seed, "gate negatives"))
    pairs, weight = Strata(split.graph, taken).draw(NEGATIVES, rng)
    weight *= count_non_links(split.seen) / weight.sum()
    return PairSet("gate", split.graph, pairs, np.full(len(pairs), Role.POOL, np.int8), weight)
