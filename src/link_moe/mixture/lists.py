"""Choosing the pairs to score for a list of new links, and cutting the scored pairs into lists."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from link_moe.data.negatives import among_sorted, count_non_links, every_non_link, present_nodes
from link_moe.graph import Graph, Pairs
from link_moe.graph.graph import distinct_keys
from link_moe.heuristics.candidates import PER_NODE, near_pairs, wider_near_pairs

MOST_SCORED_WHOLE = 500_000
_CANDIDATES_PER_ROW = 3


class Listing(NamedTuple):
    """Rows of a list, in order: each one's place among the scored pairs, whose list it is on, and its rank there."""

    places: np.ndarray
    owner: np.ndarray | None
    rank: np.ndarray


def is_scored_whole(graph: Graph, rows: int = 0) -> bool:
    return count_non_links(graph, with_absent=True) <= max(MOST_SCORED_WHOLE, 2 * _CANDIDATES_PER_ROW * rows)


def candidate_keys(graph: Graph, rows: int = 0) -> np.ndarray:
    """Sorted `Graph.keys` of every non-link of a small graph, and else of the near pairs, enough for `rows` rows."""
    if is_scored_whole(graph, rows):
        return every_non_link(graph)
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
    ends = np.where(present_nodes(graph)[nodes[:, ::-1]], turn[nodes], -1)[:, : 1 if graph.directed else 2]
    rows = np.nonzero(ends >= 0)[0]
    turns = ends[ends >= 0]
    grouped = np.argsort(turns, kind="stable")
    rows, turns = rows[grouped], turns[grouped]
    sizes = np.bincount(turns, minlength=len(owners))
    rank = np.arange(1, len(rows) + 1) - (sizes.cumsum() - sizes)[turns]
    kept = rank <= count
    return Listing(order[rows[kept]], owners[turns[kept]], rank[kept])
