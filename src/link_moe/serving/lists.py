"""Choosing the pairs to score for a list of new links, and cutting the scored pairs into lists."""

from typing import NamedTuple

import numpy as np

from link_moe.device.current import device_for
from link_moe.device.lists import best_of_each
from link_moe.graph import Graph, Pairs
from link_moe.heuristics.candidates import near_pairs, usual_per_node, wider_near_pairs
from link_moe.tasks.space import PairSpace, among_sorted

MOST_SCORED_WHOLE = 120_000
ROWS_PER_USER = 20
_CANDIDATES_PER_ROW, _PROPOSALS, _PROPOSALS_PER_LINK = 3, 100_000, 0.6


class Listing(NamedTuple):
    """Rows of a list, in order: each one's place among the scored pairs, whose list it is on, and its rank there."""

    places: np.ndarray
    owner: np.ndarray | None
    rank: np.ndarray


def candidate_keys(graph: Graph, rows: int = 0) -> np.ndarray:
    """Sorted `Graph.keys` of every non-link of a small graph, and else of the near pairs, enough for `rows` rows."""
    space = PairSpace(graph, with_absent=True)
    if graph.extras.part is not None or space.count() <= max(MOST_SCORED_WHOLE, 2 * _CANDIDATES_PER_ROW * rows):
        return space.keys()
    per_node = -(-_CANDIDATES_PER_ROW * rows // graph.num_nodes)
    return (near_pairs(graph) if per_node <= usual_per_node(graph) else wider_near_pairs(graph, per_node)).keys


def proposals_per_node(graph: Graph, rows: int = 0) -> int:
    """How many each expert proposes. A user's list is read far down, and a large graph cannot afford many.

    The nodes of a dense graph lack more links.
    """
    usual = ROWS_PER_USER if PairSpace(graph).has_users else int(np.clip(_PROPOSALS // graph.num_nodes, 1, 10))
    return max(usual, -(-rows // graph.num_nodes), int(_PROPOSALS_PER_LINK * graph.num_links / graph.num_nodes))


def without_pairs(graph: Graph, keys: np.ndarray, unwanted: Pairs) -> np.ndarray:
    return keys[~among_sorted(keys, np.sort(graph.keys(unwanted)))] if len(unwanted) else keys


def best_overall(scores: np.ndarray, count: int) -> Listing:
    """Tied pairs keep their order."""
    if device := device_for(len(scores)):
        places, rank = device.run(best_of_each, np.zeros(len(scores), np.int32), scores, int(count))
        return Listing(places, None, rank + 1)
    last = np.partition(scores, -count)[-count] if count < len(scores) else -np.inf
    places = np.flatnonzero(scores >= last)
    places = places[np.argsort(-scores[places], kind="stable")[:count]]
    return Listing(places, None, np.arange(1, len(places) + 1))


def best_per_node(
    graph: Graph, pairs: Pairs, scores: np.ndarray, owners: np.ndarray, count: int, targets: np.ndarray | None = None
) -> Listing:
    """In the order of `owners`. An undirected pair may stand on the lists of both its ends.

    A node that has not arrived in a timed graph has a list of its own, and is on no other, unless it is
    among the `targets` that the lists are kept to.
    """
    device = device_for(len(scores))
    order = np.arange(len(scores)) if device else np.argsort(-scores, kind="stable")
    turn = np.full(graph.num_nodes, -1)
    turn[owners] = np.arange(len(owners))
    space = PairSpace(graph)
    nodes = space.listing_ends(pairs).T[order]
    others = np.add(*pairs.ends())[order, None] - nodes
    allowed = space.present if targets is None else np.isin(np.arange(graph.num_nodes), targets)
    ends = np.where(allowed[others], turn[nodes], -1)
    rows = np.nonzero(ends >= 0)[0]
    turns = ends[ends >= 0]
    if device:
        best, rank = device.run(best_of_each, turns, scores[rows], int(count))
        return Listing(rows[best], owners[turns[best]], rank + 1)
    grouped = np.argsort(turns.astype(np.min_scalar_type(len(owners))), kind="stable")  # 16 bits sort in linear time
    rows, turns = rows[grouped], turns[grouped]
    sizes = np.bincount(turns, minlength=len(owners))
    rank = np.arange(1, len(rows) + 1) - (sizes.cumsum() - sizes)[turns]
    kept = rank <= count
    return Listing(order[rows[kept]], owners[turns[kept]], rank[kept])
