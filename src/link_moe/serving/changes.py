"""Changing the graph that a predictor serves on, without training."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from link_moe.errors import LinkMoeError, counted
from link_moe.graph import Graph, Pairs
from link_moe.graph.features import Features
from link_moe.graph.nodes import NodeIds
from link_moe.io.changes import Changes
from link_moe.serving.session import Session
from link_moe.tasks.dataset import knowing_non_links
from link_moe.tasks.split import ServedGraph

log = logging.getLogger(__name__)


class Tally(NamedTuple):
    links_added: int = 0
    links_removed: int = 0
    nodes_added: int = 0
    feature_rows: int = 0
    non_links_added: int = 0
    links_repeated: int = 0  # where that adds a weight or an event

    def plus(self, other: "Tally") -> "Tally":
        return Tally(*(ours + theirs for ours, theirs in zip(self, other, strict=True)))

    def since(self, earlier: "Tally | None") -> "Tally":
        return self if earlier is None else self.plus(Tally(*(-count for count in earlier)))

    def __bool__(self) -> bool:
        return any(self)

    def __str__(self) -> str:
        nouns = ("new link", "removed link", "new node", "changed feature row", "new non-link", "repeated link")
        return ", ".join(counted(count, noun) for count, noun in zip(self, nouns, strict=True) if count) or "no change"


@dataclass(frozen=True)
class Update:
    """A run's graph after some changes, and what its experts' ranks are taken against."""

    served: ServedGraph
    thresholds: np.ndarray | None
    tally: Tally


def changed(served: ServedGraph, thresholds: np.ndarray | None, changes: Changes) -> Update:
    """Links are removed before others are added. The nodes are numbered anew, as a fresh reading would number them."""
    old, nodes = served.graph, _all_nodes(served.nodes, changes)
    place = _places(served.nodes, nodes)
    graph, known = (each.renumbered(place, len(nodes), nodes.side) for each in (old, served.known))
    non_links, gone = _moved(served.non_links, place), changes.removed_among(nodes)
    gone = gone[known.contains(gone)] if len(gone) else gone
    if (strange := len(changes.remove or ()) - len(gone)) > 0:
        log.warning("--remove: passed over %s, as the graph has no such link", counted(strange, "row"))
    graph, known = graph.without(gone), known.without(gone)
    num_left, (links, weights, times), denied = (
        known.num_links,
        changes.links_among(nodes),
        changes.non_links_among(nodes),
    )
    graph, known = (each.with_rows(links, weights, times) for each in (graph, known))
    if not graph.num_links:
        raise LinkMoeError("--remove would leave the graph without a link")
    if stated := int(known.contains(denied).sum()):
        log.warning("%s labelled as no link stayed, being known; --remove takes links out", counted(stated, "link"))
    still = graph.keys(non_links)[~known.contains(non_links)]
    keys = np.union1d(still, graph.keys(denied)[~known.contains(denied)])
    if graph.shape.has_non_links and not graph.shape.timed:
        graph = knowing_non_links(graph.having(denied=np.empty((0, 2), np.int64)), graph.pairs_of(keys))
    features, rows = _features(old, place, nodes, changes)
    graph, known = graph.with_features(features), known.with_features(features)
    added = known.num_links - num_left
    repeated = (len(links) - added) * (graph.shape.weighted or graph.shape.has_events)
    tally = Tally(
        added, served.known.num_links - num_left, len(nodes) - len(place), rows, len(keys) - len(still), repeated
    )
    served = ServedGraph(nodes, graph, graph if known.num_links == graph.num_links else known, graph.pairs_of(keys), {})
    return Update(served, None if thresholds is None else _thresholds(thresholds, place, len(nodes)), tally)


def session_after(session: Session, update: Update, label: str, has_new_nodes: bool) -> Session:
    """The probabilities keep the run's curve."""
    predictor = session.predictor.for_unseen_nodes(label) if has_new_nodes else session.predictor
    other = Session(replace(predictor, calibration=session.calibration), update.served, session.seed)
    if update.thresholds is not None:
        other.thresholds = update.thresholds
    return other


def _all_nodes(nodes: NodeIds, changes: Changes) -> NodeIds:
    sources, targets = (changes.ids_at(end, nodes) for end in (0, 1))
    if nodes.side is None:
        found = NodeIds.collected([*nodes.ids, *sources, *targets], nodes.relations)
    else:
        found = NodeIds.two_sided([*nodes.ids[~nodes.side], *sources], [*nodes.ids[nodes.side], *targets])
    return nodes if len(found) == len(nodes) else found


def _places(old: NodeIds, nodes: NodeIds) -> np.ndarray:
    sides = [nodes.find_in_column(old.ids, end) for end in (0, 1)]
    return sides[0] if old.side is None else np.where(old.side, sides[1], sides[0])


def _moved(pairs: Pairs, place: np.ndarray) -> Pairs:
    rows = pairs.array()
    rows[:, :2] = place[rows[:, :2]]
    return Pairs.from_array(rows)


def _features(graph: Graph, place: np.ndarray, nodes: NodeIds, changes: Changes) -> tuple[Features | None, int]:
    """And how many rows were given. A new node without a row resembles no other."""
    if graph.features is None or (len(place) == len(nodes) and changes.features is None):
        return graph.features, 0
    old, (given, rows) = graph.features.matrix, changes.feature_rows(nodes)
    is_dense, origin = isinstance(old, np.ndarray), np.full(len(nodes), old.shape[0] + len(given))
    origin[place], origin[given] = np.arange(len(place)), old.shape[0] + np.arange(len(given))
    parts: Sequence[Any] = [old, *([] if rows is None else [rows]), np.zeros((1, old.shape[1]), np.float32)]
    return Features(sparse.vstack([*map(sparse.csr_array, parts)], format="csr")[origin], dense=is_dense), len(given)


def _thresholds(old: np.ndarray, place: np.ndarray, size: int) -> np.ndarray:
    """A new node gets the usual ones. A directed graph has two rows for each node."""
    if len(place) == size:
        return old
    ways = old.reshape(-1, len(place), *old.shape[1:])
    found = np.repeat(np.quantile(ways, 0.5, axis=1, method="lower", keepdims=True), size, axis=1)
    found[:, place] = ways
    return found.reshape(-1, *old.shape[1:])
