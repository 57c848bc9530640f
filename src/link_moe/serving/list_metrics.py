"""How many of the links that `recommend` would list, were the test links missing, are test links."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from link_moe.graph import Graph, Pairs
from link_moe.progress import Progress
from link_moe.serving.lists import best_overall, best_per_node, candidate_keys, without_pairs
from link_moe.serving.session import Session
from link_moe.tasks.ranking import Role
from link_moe.tasks.space import PairSpace, among_sorted, keys_that
from link_moe.tasks.split import Split

ROWS_PER_NODE = 10
_LENGTHS = (10, 100, 1000)
_LEAST_SAMPLED_ROWS, _LEAST_SAMPLED_CANDIDATES = 30, 250_000


def measure_lists(session: Session, split: Split, progress: Progress) -> dict[str, Any]:
    """`metrics` by model, and the `counts` behind them. The session is on the training graph."""
    keys, heuristics = listable_keys(split), session.predictor.heuristics.reported
    names = ["mixture", *session.experts, *heuristics]
    sample, columns = sample_of(split.graph, keys, most_measured(split.graph)), [np.empty((len(names), 0))]
    for pairs, scores in session.passes(sample.keys, "lists", progress):
        logits = [
            session.logits(pairs, name) if np.isnan(column).any() else column
            for name, column in zip(session.experts, scores.logits.T, strict=True)
        ]
        columns.append(np.vstack([scores.score, *logits, scores.heuristics.T[: len(heuristics)]]))
    counts = {"candidates": len(keys), "possible": PairSpace(split.seen).count(), "coverage": coverage(split, keys)}
    if sample.share < 1:
        counts |= {"sampled_nodes": len(sample.owners), "sampled_candidates": len(sample.keys)}
    return {"metrics": list_metrics(split, sample, dict(zip(names, np.hstack(columns), strict=True))), "counts": counts}


def most_measured(graph: Graph) -> int:
    """Candidates. Each costs more in a larger graph, so their number falls until it has a million links."""
    return int(_LEAST_SAMPLED_CANDIDATES * max(1e6 / graph.num_links, 1) ** 2)


class Sample(NamedTuple):
    """Some of the nodes that have lists, every candidate for those lists, and its share of all the candidates."""

    owners: np.ndarray
    keys: np.ndarray
    share: float


def listable_keys(split: Split) -> np.ndarray:
    """The training graph's candidates that could be test links. Validation links and known non-links are not."""
    graph, keys, arrived = split.graph, candidate_keys(split.graph), PairSpace(split.graph).arrived
    keys = without_pairs(graph, keys, split.non_links)
    return keys[keys_that(graph, keys, lambda pairs: ~split.seen.contains(pairs) & arrived(pairs))]


def sample_of(graph: Graph, keys: np.ndarray, most: int | None) -> Sample:
    """All of `keys`, or about `most`. The nodes are drawn at random, so every pair has the same chance."""
    owners = PairSpace(graph).owners
    if most is None or len(keys) <= most:
        return Sample(owners, keys, 1.0)
    count = math.ceil(len(owners) * most / len(keys) / PairSpace(graph).lists_per_pair)
    owners = np.sort(np.random.default_rng(0).choice(owners, count, replace=False))
    chosen = keys[keys_that(graph, keys, lambda pairs: _on_lists(graph, pairs, owners).max(axis=0))]
    return Sample(owners, chosen, len(chosen) / len(keys))


def list_metrics(split: Split, sample: Sample, scores: Mapping[str, np.ndarray]) -> dict[str, dict[str, float]]:
    """For each model, precision and recall of its best K candidates, and of each node's best 10.

    The longest list has as many rows as there are test links. The best K of all candidates are estimated by the best
    K times `sample.share` of the sample, and a short list that would rest on a handful of rows gets no metric.
    """
    graph, test, (owners, keys, share) = split.graph, split.sets["test"], sample
    links = test.part(Role.POSITIVE)
    order = np.random.default_rng(0).permutation(len(keys))  # so that ties fall at random, not by the nodes' ids
    pairs, is_link = graph.pairs_of(keys[order]), np.isin(keys, graph.keys(links))[order]
    total, least = len(links) + test.missed, 1 if share == 1 else _LEAST_SAMPLED_ROWS
    lengths = [*(length for length in _LENGTHS if least / share <= length < total), total]
    wanted, metrics = max(_on_lists(graph, links, owners).sum(), 1) * total / len(links), {}
    for model, values in scores.items():
        right, found = is_link[best_overall(values[order], total).places], {}
        for length in lengths:
            rows = math.ceil(length * share)
            found[f"precision@{length}"] = right[:rows].sum() / rows
            found[f"recall@{length}"] = right[:rows].sum() * (length / rows) / total
        right = is_link[best_per_node(graph, pairs, values[order], owners, ROWS_PER_NODE).places]
        found[f"node_precision@{ROWS_PER_NODE}"] = right.sum() / max(len(right), 1)
        found[f"node_recall@{ROWS_PER_NODE}"] = right.sum() / wanted
        metrics[model] = {name: float(value) for name, value in found.items()}
    return metrics


def coverage(split: Split, keys: np.ndarray) -> float:
    """The share of the test links that are among the sorted `keys`. No list can hold the others."""
    test = split.sets["test"]
    found = among_sorted(split.graph.keys(test.part(Role.POSITIVE)), keys)
    return float(found.sum() / (len(found) + test.missed))


def _on_lists(graph: Graph, pairs: Pairs, owners: np.ndarray) -> np.ndarray:
    """Booleans [1 or 2, P]: for each end on whose list a pair may stand, whether it is one of `owners`."""
    return np.isin(PairSpace(graph).listing_ends(pairs), owners, kind="table")
