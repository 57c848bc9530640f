"""Which of the held-out links a gate learns from."""

import numpy as np
import torch

from link_moe.gate.inputs import CachedSet
from link_moe.tasks.ranking import RankingSet, Role

FOLDS = 4
HELD_BACK = {"valid": "held_back", "gate": "held_back_gate"}  # where a run has them, the gate learns from these instead


def fold_of(rows: np.ndarray) -> np.ndarray:
    return rows % FOLDS


def folds_of(ranking_set: RankingSet, rows: slice = slice(None)) -> np.ndarray:
    return fold_of(ranking_set.groups.owners(rows))


def without_repeats(held_out: CachedSet) -> CachedSet:
    ranking_set = held_out.ranking_set
    new = is_new(ranking_set, ranking_set.rows(Role.POSITIVE))
    return held_out if new.all() else held_out.take(ranking_set.rows_keeping(np.flatnonzero(new)))


def is_new(ranking_set: RankingSet, rows: np.ndarray) -> np.ndarray:
    """A held-out link may repeat a training link. The experts saw that one, so the gate must not learn from it."""
    return ~ranking_set.graph.contains(ranking_set.pairs[torch.from_numpy(rows)])
