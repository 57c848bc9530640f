"""Caches with two planted link mechanisms."""

from dataclasses import replace

import numpy as np
import torch
from scipy.stats import mannwhitneyu

from link_moe import Pairs
from link_moe.gate.inputs import CachedSet, GateInputs
from link_moe.heuristics.scores import COLUMNS
from link_moe.tasks.ranking import RankingSet, Role
from tests.support import graph_of

GRAPH = graph_of([(99_998, 99_999)], 100_000)


def planted(name, links, pool, seed, negatives=50, own_negatives=0, distort=lambda logits: logits):
    """Two regions that the first heuristic tells apart. In each, one expert knows the links and the other guesses."""
    rng = np.random.default_rng(seed)
    negatives = links * own_negatives or negatives
    size = links + negatives + pool
    pairs = Pairs(torch.arange(size) + 20_000 * seed, torch.zeros(size, dtype=torch.long))
    parts = dict(zip(Role, (pairs[:links], pairs[links : size - pool], pairs[size - pool :]), strict=True))
    heuristics = np.zeros((size, len(COLUMNS)))
    heuristics[:, :2] = np.stack([rng.integers(2, size=size), rng.normal(size=size)], axis=1)
    logits = rng.normal(size=(size, 2))
    logits[np.arange(links), heuristics[:links, 0].astype(int)] += 3
    ranking_set = replace(RankingSet.of(name, GRAPH, parts), own_negatives=own_negatives if links else 0)
    return CachedSet(ranking_set, GateInputs.of(GRAPH, pairs, list(distort(logits).T), heuristics))


def planted_sets(**kwargs):
    sizes = {"valid": (600, 100), "gate": (0, 12_000), "test": (2000, 4000)}
    return {name: planted(name, *size, seed, **kwargs) for seed, (name, size) in enumerate(sizes.items())}


def auroc(cached, scores):
    scores, is_link = np.asarray(scores), cached.ranking_set.role == Role.POSITIVE
    return mannwhitneyu(scores[is_link], scores[~is_link]).statistic / is_link.sum() / (~is_link).sum()


def best_global_auroc(cached):
    """Only the direction of two weights affects the ranking, so this tries them all, negative ones too."""
    angles = np.radians(np.arange(0, 360, 3))
    return max(auroc(cached, cached.inputs.logits.numpy() @ [np.cos(angle), np.sin(angle)]) for angle in angles)
