"""Lists of new links: the pairs to score for one, cutting the scored pairs into lists, and measuring those."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch

from link_moe.graph import Graph, Pairs
from link_moe.graph.graph import distinct_keys
from link_moe.heuristics.candidates import PER_NODE, near_pairs, wider_near_pairs
from link_moe.tasks.ranking import Role
from link_moe.tasks.space import PairSpace, among_sorted, keys_that
from link_moe.tasks.split import Split

MOST_SCORED_WHOLE = 500_000
_CANDIDATES_PER_ROW = 3


class Listing(NamedTuple):
    """Rows of a list, in order: each one's place among the scored pairs, whose list it is on, and its rank there."""

    places: np.ndarray
    owner: np.ndarray | None
    rank: np.ndarray


def is_scored_whole(graph: Graph, rows: int = 0) -> bool:
    return PairSpace(graph, with_absent=True).count() <= max(MOST_SCORED_WHOLE, 2 * _CANDIDATES_PER_ROW * rows)


def candidate_keys(graph: Graph, rows: int = 0) -> np.ndarray:
    """Sorted `Graph.keys` of every non-link of a small graph, and else of the near pairs, enough for `rows` rows."""
    if is_scored_whole(graph, rows):
        return PairSpace(graph, with_absent=True).keys()
    per_node = -(-_CANDIDATES_PER_ROW * rows // graph.num_nodes)
    return (near_pairs(graph) if per_node <= PER_NODE else wider_near_pairs(graph, per_node)).keys


def keys_from(graph: Graph, nodes: np.ndarray, relations: Sequence[int]) -> np.ndarray:
    """Sorted keys of every non-link that starts at one of `nodes` and, if typed, has one of `relations`."""
    source, target = np.repeat(nodes, graph.num_nodes), np.tile(np.arange(graph.num_nodes), len(nodes))
    side = np.arange(graph.num_nodes) if graph.side is None else graph.side.cpu().numpy()
    heads, tails = (torch.from_numpy(end[side[source] != side[target]]) for end in (source, target))
    typed = [Pairs(heads, tails, torch.full_like(heads, relation)) for relation in relations]
    pairs = Pairs.concat(*typed) if graph.num_relations else Pairs(heads, tails)
    return distinct_keys(graph.keys(pairs)[~graph.contains(pairs)])


def without_pairs(graph: Graph, keys: np.ndarray, unwanted: Pairs) -> np.ndarray:
    return keys[~among_sorted(keys, np.sort(graph.keys(unwanted)))] if len(unwanted) else keys


def list_owners(graph: Graph) -> np.ndarray:
    """The nodes that get a list of their own: all, or the sources of a two-sided graph."""
    return np.arange(graph.num_nodes) if graph.side is None else np.flatnonzero(~graph.side.cpu().numpy())


def best_overall(scores: np.ndarray, count: int) -> Listing:
    """Tied pairs keep their order."""
    places = np.argsort(-scores, kind="stable")[:count]
    return Listing(places, None, np.arange(1, len(places) + 1))


def best_per_node(graph: Graph, pairs: Pairs, scores: np.ndarray, owners: np.ndarray, count: int) -> Listing:
    """In the order of `owners`. An undirected pair may stand on the lists of both its ends.

    A node that has not arrived in a timed graph has a list of its own, and is on no other.
    """
    order = np.argsort(-scores, kind="stable")
    turn = np.full(graph.num_nodes, -1)
    turn[owners] = np.arange(len(owners))
    nodes = np.stack(pairs.ends(), axis=1)[order]
    ends = np.where(PairSpace(graph).present[nodes[:, ::-1]], turn[nodes], -1)[:, : 1 if graph.directed else 2]
    rows = np.nonzero(ends >= 0)[0]
    turns = ends[ends >= 0]
    grouped = np.argsort(turns, kind="stable")
    rows, turns = rows[grouped], turns[grouped]
    sizes = np.bincount(turns, minlength=len(owners))
    rank = np.arange(1, len(rows) + 1) - (sizes.cumsum() - sizes)[turns]
    kept = rank <= count
    return Listing(order[rows[kept]], owners[turns[kept]], rank[kept])


ROWS_PER_NODE = 10
_LENGTHS = (10, 100, 1000)
_LEAST_SAMPLED_ROWS = 30


class Sample(NamedTuple):
    """Some of the nodes that have lists, every candidate for those lists, and its share of all the candidates."""

    owners: np.ndarray
    keys: np.ndarray
    share: float


def listable_keys(split: Split) -> np.ndarray:
    """The training graph's candidates that could be test links. Validation links and known non-links are not."""
    graph, keys = split.graph, candidate_keys(split.graph)
    keys = without_pairs(graph, keys, split.non_links)
    return keys[keys_that(graph, keys, lambda pairs: ~split.seen.contains(pairs) & PairSpace(graph).arrived(pairs))]


def sample_of(graph: Graph, keys: np.ndarray, most: int | None) -> Sample:
    """All of `keys`, or about `most`. The nodes are drawn at random, so every pair has the same chance."""
    owners = list_owners(graph)
    if most is None or len(keys) <= most:
        return Sample(owners, keys, 1.0)
    lists_per_pair = 1 if graph.directed or graph.side is not None else 2
    count = math.ceil(len(owners) * most / len(keys) / lists_per_pair)
    owners = np.sort(np.random.default_rng(0).choice(owners, count, replace=False))
    chosen = keys[keys_that(graph, keys, lambda pairs: _on_lists(graph, pairs, owners).max(axis=0))]
    return Sample(owners, chosen, len(chosen) / len(keys))


def list_figures(split: Split, sample: Sample, scores: Mapping[str, np.ndarray]) -> dict[str, dict[str, float]]:
    """For each model, precision and recall of its best K candidates, and of each node's best 10.

    The longest list has as many rows as there are test links. The best K of all candidates are estimated by the best
    K times `sample.share` of the sample, and a short list that would rest on a handful of rows gets no figure.
    """
    graph, test, (owners, keys, share) = split.graph, split.sets["test"], sample
    links = test.part(Role.POSITIVE)
    order = np.random.default_rng(0).permutation(len(keys))  # so that ties fall at random, not by the nodes' ids
    pairs, is_link = graph.pairs_of(keys[order]), np.isin(keys, graph.keys(links))[order]
    total, least = len(links) + test.missed, 1 if share == 1 else _LEAST_SAMPLED_ROWS
    lengths = [*(length for length in _LENGTHS if least / share <= length < total), total]
    wanted, figures = max(_on_lists(graph, links, owners).sum(), 1) * total / len(links), {}
    for model, values in scores.items():
        right, found = is_link[best_overall(values[order], total).places], {}
        for length in lengths:
            rows = math.ceil(length * share)
            found[f"precision@{length}"] = right[:rows].sum() / rows
            found[f"recall@{length}"] = right[:rows].sum() * (length / rows) / total
        right = is_link[best_per_node(graph, pairs, values[order], owners, ROWS_PER_NODE).places]
        found[f"node_precision@{ROWS_PER_NODE}"] = right.sum() / max(len(right), 1)
        found[f"node_recall@{ROWS_PER_NODE}"] = right.sum() / wanted
        figures[model] = {name: float(value) for name, value in found.items()}
    return figures


def coverage(split: Split, keys: np.ndarray) -> float:
    """The share of the test links that are among the sorted `keys`. No list can hold the others."""
    test = split.sets["test"]
    found = among_sorted(split.graph.keys(test.part(Role.POSITIVE)), keys)
    return float(found.sum() / (len(found) + test.missed))


def _on_lists(graph: Graph, pairs: Pairs, owners: np.ndarray) -> np.ndarray:
    """Booleans [1 or 2, P]: for each end on whose list a pair may stand, whether it is one of `owners`."""
    return np.isin(pairs.ends()[: 1 if graph.directed else 2], owners, kind="table")
