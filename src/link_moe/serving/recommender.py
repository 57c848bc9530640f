"""Ranked, explained lists of the links that a graph lacks."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
import torch

from link_moe.errors import LinkMoeError, counted, nearest_name
from link_moe.graph import Graph, Pairs
from link_moe.graph.graph import distinct_keys
from link_moe.graph.nodes import NodeIds
from link_moe.heuristics.rules import Path, best_paths
from link_moe.io.cells import as_text
from link_moe.kernels.distance import distances
from link_moe.kernels.nearby import path_nodes
from link_moe.kernels.neighbours import neighbour_counts
from link_moe.kernels.rows import row_dots, unit_rows
from link_moe.progress import Progress
from link_moe.serving.calibration import Calibration
from link_moe.serving.lists import (
    MOST_SCORED_WHOLE,
    Listing,
    best_overall,
    best_per_node,
    candidate_keys,
    keys_from,
    list_owners,
    without_pairs,
)
from link_moe.serving.predictor import Predictor, count_passes
from link_moe.tasks.space import PairSpace, keys_that

log = logging.getLogger(__name__)

_DEFAULT_TOP, _DEFAULT_PER_NODE = 100, 10
_MOST_SEARCHED = 100_000
_MOST_ROWS = 10_000_000
_MOST_PAIRS_FOR_NODES = 20_000_000
_LEAST_TO_THIN = 2_000_000


@dataclass(frozen=True)
class Recommender:
    """`graph` is scored on. `known` has the held-out links too. Neither those nor `non_links` are ever listed."""

    predictor: Predictor
    calibration: Calibration
    nodes: NodeIds
    graph: Graph
    known: Graph
    non_links: Pairs

    def table(
        self,
        top: int | None,
        per_node: int | None,
        for_nodes: Any,
        missing: float,
        progress: Progress,
        relation: Any = None,
    ) -> pd.DataFrame:
        _check(top, per_node, missing)
        if for_nodes is not None:
            owners, per_node = self._found(for_nodes), per_node or top or _DEFAULT_PER_NODE
        elif per_node is not None:
            owners = list_owners(self.graph)
        else:
            owners, top = None, top or _DEFAULT_TOP
        keys = self._keys(owners, per_node or top or 0, for_nodes is not None, self._relations(relation))
        keys = without_pairs(self.graph, keys, self.non_links)
        if owners is None:  # no model of a timed graph has learned when a node without links will get one
            keys = keys[keys_that(self.graph, keys, PairSpace(self.graph).arrived)]

        def listed(keys: np.ndarray, scores: np.ndarray) -> Listing:
            if owners is None or per_node is None:
                return best_overall(scores, top or 0)
            return best_per_node(self.graph, self.graph.pairs_of(keys), scores, owners, per_node)

        keys, scores, weights = self._contenders(keys, listed, progress)
        listing = listed(keys, scores)
        if owners is not None and top is not None:
            listing = _best_of(listing, scores, top)
        return self._explained(listing, self.graph.pairs_of(keys), scores, weights, missing)

    def _contenders(
        self, keys: np.ndarray, listed: Callable[[np.ndarray, np.ndarray], Listing], progress: Progress
    ) -> list[np.ndarray]:
        """Keys, scores and the gate's weights. Beaten pairs are dropped on the way, so memory follows the list."""
        held = [[keys[:0], np.empty(0), np.empty((0, len(self.predictor.experts)), np.float32)]]
        with progress("scoring", count_passes(keys)) as advance:
            for pairs, opinions in self.predictor.passes(self.graph, keys, advance):
                held.append([self.graph.keys(pairs), opinions.score, opinions.weights])
                if sum(len(part[0]) for part in held[1:]) > max(len(held[0][0]), _LEAST_TO_THIN):
                    columns = _joined(held)
                    kept = distinct_keys(listed(*columns[:2]).places)  # in the keys' order, which settles ties
                    held = [[column[kept] for column in columns]]
        return _joined(held)

    def _found(self, for_nodes: Any) -> np.ndarray:
        """An id on both sides of a two-sided graph means the source."""
        given = for_nodes.tolist() if hasattr(for_nodes, "tolist") else for_nodes
        names = given if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]
        found = {name: self.nodes.find_one(name) for name in map(as_text, names)}
        for name, nodes in found.items():
            if not nodes:
                raise LinkMoeError(
                    f"node {name!r} is not in the graph{nearest_name(name, self.nodes.ids[:_MOST_SEARCHED])}"
                )
            if len(nodes) > 1:
                log.info("%r is a source and a target; the list is for the source", name)
        return np.array([nodes[0] for nodes in found.values()], dtype=np.int64)

    def _relations(self, relation: Any) -> range:
        if relation is None:
            return range(self.graph.num_relations)
        if not self.graph.num_relations:
            raise LinkMoeError("the run's links have no types; leave out --relation")
        [index] = self.nodes.find_relations(np.array([name := as_text(relation)], object))
        if index < 0:
            raise LinkMoeError(f"the relation {name!r} is not in the graph{nearest_name(name, self.nodes.relations)}")
        return range(index, index + 1)

    def _keys(self, owners: np.ndarray | None, count: int, every_pair: bool, relations: range) -> np.ndarray:
        possible = PairSpace(self.known, with_absent=True).count()
        rows = min(count, possible) if owners is None else min(count, self.graph.num_nodes) * len(owners)
        if rows > _MOST_ROWS:
            raise LinkMoeError(f"that would list {rows:,} links; the limit is {_MOST_ROWS:,}")
        each, is_narrowed = self.graph.num_nodes * max(len(relations), 1), len(relations) < self.graph.num_relations
        if owners is not None and every_pair:
            if len(owners) * each > max(_MOST_PAIRS_FOR_NODES, self.graph.num_nodes):
                most = _MOST_PAIRS_FOR_NODES // each
                fewer = "one --relation" if not most and len(relations) > 1 else f"at most {counted(most or 1, 'node')}"
                raise LinkMoeError(f"name {fewer} at once, or list for every node")
            return keys_from(self.known, owners, relations)
        if is_narrowed and self.graph.num_nodes * each <= MOST_SCORED_WHOLE:
            return keys_from(self.known, np.arange(self.graph.num_nodes), relations)
        keys = candidate_keys(self.known, rows if owners is None else count * self.graph.num_nodes)
        if is_narrowed:
            keys = keys[self.known.pairs_of(keys).array()[:, 2] == relations[0]]
        if len(keys) < possible and self.graph.num_relations:
            log.info("scoring %s that paths in the graph suggest", counted(len(keys), "triple"))
        elif len(keys) < possible:
            log.info(
                "scoring %s of the %s possible pairs: those near in the graph, by PageRank or in an embedding",
                *map("{:,}".format, (len(keys), possible)),
            )
        return keys

    def _explained(
        self, listing: Listing, pairs: Pairs, scores: np.ndarray, weights: np.ndarray, missing: float
    ) -> pd.DataFrame:
        source, target = (end[listing.places] for end in pairs.ends())
        if listing.owner is not None and self.graph.side is None:
            source, target = listing.owner, source + target - listing.owner
        relation = pairs[torch.from_numpy(listing.places)].relation
        probability = self.calibration.probabilities(scores[listing.places], missing)
        once = np.unique(listing.places, return_index=True)[1]
        if unlinked := int((self.known.simple().degree[[source, target]] == 0).any(axis=0).sum()):
            log.warning("for %s with a node that has no links, trust the order only", counted(unlinked, "row"))
        num_missing = self.calibration.expected_missing(missing)
        log.info(
            "The probabilities assume that %.3g%% of all links, about %s, are missing (--missing). "
            "Then about %s of the %s listed are right.",
            100 * num_missing / (num_missing + self.calibration.num_known),
            f"{num_missing:,.0f}",
            f"{probability[once].sum():,.1f}",
            counted(len(once), "distinct link"),
        )
        columns = {
            "source": self.nodes.ids[source],
            "target": self.nodes.ids[target],
            "score": scores[listing.places],
            **({} if relation is None else {"relation": self.nodes.relations[relation.numpy()]}),
            "rank": listing.rank,
            "probability": [float(f"{value:.4g}") for value in probability],
            "experts": carrying_experts(list(self.predictor.experts), weights[listing.places]),
        }
        listed = Pairs(torch.from_numpy(source), torch.from_numpy(target), relation)
        return pd.DataFrame(columns | checkable_evidence(self.known, self.nodes, listed))


def _joined(parts: list[list[np.ndarray]]) -> list[np.ndarray]:
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


def _best_of(listing: Listing, scores: np.ndarray, top: int) -> Listing:
    """The nodes' lists as one, in which a pair stands once."""
    assert listing.owner is not None
    once = np.unique(listing.places, return_index=True)[1]
    best = best_overall(scores[listing.places[once]], top)
    return Listing(listing.places[once[best.places]], listing.owner[once[best.places]], best.rank)


def _check(top: Any, per_node: Any, missing: Any) -> None:
    for flag, count in (("--top", top), ("--per-node", per_node)):
        if count is not None and not (isinstance(count, Integral) and int(count) > 0):
            raise LinkMoeError(f"{flag} must be a whole number above 0, not {count!r}")
    if not (isinstance(missing, Real) and 0 < float(missing) < 1):
        raise LinkMoeError(f"--missing must be a share above 0 and below 1, such as 0.1, not {missing!r}")


_MOST_NAMES, _MOST_EXPERTS, _LEAST_WEIGHT = 5, 3, 0.1


def carrying_experts(names: Sequence[str], weights: np.ndarray) -> list[str]:
    """For each row of the gate's weights, the heaviest: `ranker 0.82; buddy 0.18`."""
    order = np.argsort(-weights, axis=1, kind="stable")[:, :_MOST_EXPERTS]
    return [
        "; ".join(f"{names[each]} {row[each]:.2f}" for each in best if row[each] >= _LEAST_WEIGHT or each == best[0])
        for row, best in zip(weights.tolist(), order.tolist(), strict=True)
    ]


def checkable_evidence(graph: Graph, nodes: NodeIds, pairs: Pairs) -> dict[str, Any]:
    """Neighbours, paths and distances ignore the links' direction. A triple gets the path of its best rule."""
    if graph.num_relations:
        paths, confidence = best_paths(graph, pairs)
        spelled = [_spelled(nodes, head, path) for head, path in zip(pairs.source.tolist(), paths, strict=True)]
        return {"path": spelled, "path_confidence": confidence.round(3)}
    (shared, inner), hops = path_nodes(graph, pairs, _MOST_NAMES), distances(graph, pairs)
    columns = {
        "distance": pd.array(np.where(np.isfinite(hops), hops, np.nan), dtype="Int64"),
        "num_shared_neighbours": neighbour_counts(graph, pairs)[:, 0].astype(np.int64),
        "shared_neighbours": _named(nodes, shared),
        "path_through": _named(nodes, np.where(hops[:, None] == 3, inner, -1)),
    }
    if graph.directed:
        columns["reverse_is_link"] = graph.contains(pairs.flipped())
    if graph.features is not None:
        rows = unit_rows(graph.features.matrix)
        columns["feature_similarity"] = row_dots(rows, rows, pairs).round(3)
    return columns


def _spelled(nodes: NodeIds, head: int, path: Path) -> str:
    """`ann -[works_in]-> sales; bo -[heads]-> sales`."""
    count, links = len(nodes.relations), []
    for (_, start), (relation, end) in pairwise([(0, head), *path]):
        first, second = nodes.ids[[start, end] if relation < count else [end, start]]
        links.append(f"{first} -[{nodes.relations[relation % count]}]-> {second}")
    return _listed(links)


def _named(nodes: NodeIds, rows: np.ndarray) -> list[str]:
    return [_listed(nodes.ids[node] for node in row if node >= 0) for row in rows.tolist()]


def _listed(names: Iterable[str]) -> str:
    """A name that holds a semicolon or a quote is quoted as in CSV."""
    return "; ".join('"' + name.replace('"', '""') + '"' if ";" in name or '"' in name else name for name in names)
