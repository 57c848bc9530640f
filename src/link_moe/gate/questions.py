"""What the gate learns from on a typed graph: each held-out triple against rival answers to its two questions."""

import numpy as np
from scipy.stats import rankdata

from link_moe.data.pair_set import PairSet, Role
from link_moe.data.rivals import drawn_by_importance
from link_moe.gate.inputs import CachedSet

_RIVALS = 48


def drawn_questions(held_out: CachedSet, usable: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Among the `usable` rows: those of the links [Q], of their rivals [Q, K], and the rivals' weights [Q, K].

    A rival that any expert ranks high is nearly sure to be drawn.
    """
    rng, logits, found = np.random.default_rng(0), held_out.inputs.logits.numpy(), []
    for link, rows in held_out.pair_set.rivals():
        if usable[link] and len(rows := rows[usable[rows]]):
            importance = (1 / rankdata(-logits[rows], axis=0)).max(axis=1)
            [drawn], [weight] = drawn_by_importance(importance[None], _RIVALS, rng)
            found.append((link, rows[drawn], weight * held_out.pair_set.weight[rows[drawn]]))
    links, rivals, weights = (np.array([each[part] for each in found]) for part in range(3))
    return links.astype(np.int64), rivals.astype(np.int64).reshape(-1, _RIVALS), weights.reshape(-1, _RIVALS)


def owning_links(pair_set: PairSet) -> np.ndarray:
    """For each row, that of a link which it is or rivals, so that a question's rows tend to share a fold."""
    owner = np.zeros(len(pair_set), np.int64)
    for link, rows in pair_set.rivals():
        owner[rows] = link
    links = pair_set.rows(Role.POSITIVE)
    owner[links] = links
    return owner
