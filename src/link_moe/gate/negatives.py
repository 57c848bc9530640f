"""The non-links that the gate trains against."""

import numpy as np
import torch

from link_moe.data.negatives import count_non_links
from link_moe.data.pair_set import PairSet, Role
from link_moe.data.split import Split
from link_moe.digests import derived_seed
from link_moe.errors import LinkMoeError
from link_moe.heuristics.strata import Strata

NEGATIVES = 40_000
_MOST_AS_GRAPH = 2**21


def gate_negatives(split: Split, seed: int) -> PairSet:
    """By strata. The gate is measured against the validation set's negatives and pool, so it trains on neither.

    On typed links it learns from each link's own rivals, and these serve only to turn scores into probabilities.
    """
    measured = split.sets["valid"].pairs[: 0 if split.graph.num_relations else None]
    # Those of a large set are dropped after the draw, since a graph of them all would take gigabytes.
    taken = split.seen.plus(measured) if len(measured) <= _MOST_AS_GRAPH else split.seen
    if not count_non_links(taken):
        raise LinkMoeError(f"{split.name}: the graph is too dense: the validation negatives leave none for training")
    rng = np.random.default_rng(derived_seed(seed, "gate negatives"))
    pairs, weight = Strata(split.graph, taken).draw(NEGATIVES, rng)
    if taken is split.seen:
        keys = taken.keys(pairs)
        free = ~np.any([np.isin(keys, taken.keys(chunk)) for chunk in measured.chunks(_MOST_AS_GRAPH)], axis=0)
        pairs, weight = pairs[torch.from_numpy(free)], weight[free]
    weight *= count_non_links(split.seen) / weight.sum()
    return PairSet("gate", split.graph, pairs, np.full(len(pairs), Role.POOL, np.int8), weight)
