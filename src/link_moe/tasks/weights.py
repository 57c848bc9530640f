"""Whether a graph's weights say anything about its missing links."""

import logging
import math
from dataclasses import replace

import numpy as np
import torch
from torch.nn.functional import softplus

from link_moe.graph import Graph, Pairs
from link_moe.heuristics.link_values import Weights
from link_moe.heuristics.regression import ridge_logistic
from link_moe.heuristics.structure import Structure
from link_moe.tasks.negatives import Strata
from link_moe.tasks.split import Parts, seen_in_training

log = logging.getLogger(__name__)

_SHUFFLES, _MOST_LINKS, _NEGATIVES, _ODDS = 3, 3000, 10_000, 500
_CLEAR_FACTOR, _CLEAR_GAIN = 1.5, 8.0  # over the best shuffle, and in nats


def with_useful_weights(parts: Parts, seed: int) -> Parts:
    """Without its weights, unless they explain the validation links clearly better than shuffled weights do."""
    if parts.graph.link_weights is None or len(parts.valid.positives) < 2 or not parts.graph.num_links:
        return parts
    is_kept = _are_useful(parts.graph, parts.valid.positives, np.random.default_rng(seed))
    verdict = (
        "help on the validation links, and are kept"
        if is_kept
        else "do not help on the validation links, and are dropped"
    )
    log.info("%s: the weights %s", parts.name, verdict)
    if is_kept:
        return parts
    graph = parts.graph.with_weights(None)
    return replace(
        parts,
        graph=graph,
        serving_graph=graph if parts.serving_graph is parts.graph else parts.serving_graph.with_weights(None),
    )


def _are_useful(graph: Graph, valid: Pairs, rng: np.random.Generator) -> bool:
    weights = graph.link_weights
    if weights is None or not np.ptp(weights):
        return False
    links = valid[rng.permutation(len(valid))[:_MOST_LINKS]]
    others, stands_for = Strata(graph, seen_in_training(graph, valid)).draw(_NEGATIVES, rng)
    pairs, odds = Pairs.concat(links, others), min(stands_for.sum() / len(valid), _ODDS)
    counts = torch.from_numpy(np.append(np.ones(len(links)), stands_for / stands_for.sum() * odds * len(links)))
    plain, sign = Structure().prepare(graph)(pairs), torch.where(torch.arange(len(pairs)) < len(links), -1, 1)

    def loss(*more: np.ndarray) -> float:
        rows = torch.from_numpy(np.hstack([plain, *more])).double()
        rows = (rows - rows.mean(dim=0)) / (rows.std(dim=0) + 1e-9)
        offset = torch.full((len(rows),), -math.log(odds))
        slopes = ridge_logistic(rows, offset, len(links), counts, torch.ones(rows.shape[1]), steps=10)
        return float(counts @ softplus(sign * (offset + rows @ slopes[:-1] + slopes[-1])))

    without, graphs = loss(), [graph, *(graph.with_weights(rng.permutation(weights)) for _ in range(_SHUFFLES))]
    gain, *by_chance = (without - loss(Weights().prepare(each)(pairs)) for each in graphs)
    log.debug("the weights gain %.1f nats, and shuffled ones %s", gain, np.round(by_chance, 1))
    return gain > _CLEAR_FACTOR * max(by_chance) + _CLEAR_GAIN
