"""Lists that keep to some targets, leave out some pairs, or rank the known links too."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from link_moe.errors import LinkMoeError, counted
from link_moe.graph import Graph, Pairs
from link_moe.graph.keys import distinct_keys
from link_moe.graph.nodes import NodeIds
from link_moe.io.id_list import read_ids
from link_moe.io.readers import read_pairs
from link_moe.io.triple_folder import scorable
from link_moe.progress import Progress
from link_moe.serving.session import Scored, Session
from link_moe.tasks.dataset import ReadOptions
from link_moe.tasks.space import PairSpace
from link_moe.tasks.split import ServedGraph

log = logging.getLogger(__name__)

_MOST_PAIRS, _FOLDS, _FOLDS_IF_LARGE, _LARGE = 20_000_000, 10, 5, 50_000


def shortlist(nodes: NodeIds, among: Any, encoding: str, owners: np.ndarray | None) -> np.ndarray:
    """On a two-sided graph the ids are targets, unless the lists are for targets."""
    origin, names = str(among) if isinstance(among, str | Path) else "--among", read_ids(among, encoding, nodes)
    for_targets = nodes.side is not None and owners is not None and bool(nodes.side[owners].all())
    found = nodes.find_in_column(names, 0 if for_targets else 1)
    what = (
        "a node of the graph" if nodes.side is None else f"one of the graph's {'sources' if for_targets else 'targets'}"
    )
    if not (found >= 0).any():
        raise LinkMoeError(f"{origin}: none of its {counted(len(names), 'id')} is {what}")
    if len(strange := names[found < 0]):
        log.warning(
            "%s: passed over %s, such as %r, since each is not %s",
            origin,
            counted(len(strange), "id"),
            strange[0],
            what,
        )
    return np.unique(found[found >= 0])


def excluded(served: ServedGraph, source: Any, like: ReadOptions, encoding: str) -> Pairs:
    """A pair with an unknown node is on no list anyway."""
    if source is None or (isinstance(source, list | tuple) and not source):
        return served.graph.links[:0].to("cpu")
    rows = read_pairs(source, served.nodes, ReadOptions(encoding=encoding), like)
    if strange := int((~(has_nodes := scorable(rows, served.nodes))).sum()):
        log.warning("%s: passed over %s with a node that is not in the graph", rows.origin, counted(strange, "pair"))
    return rows.take(np.flatnonzero(has_nodes)).indexed(served.nodes, "")


def keys_between(known: Graph, sources: np.ndarray, targets: np.ndarray, relations: range) -> np.ndarray:
    """Of every pair from a source to a target that could be a new link."""
    if (size := len(sources) * len(targets) * max(len(relations), 1)) > _MOST_PAIRS:
        raise LinkMoeError(
            f"--among would score {size:,} pairs; the limit is {_MOST_PAIRS:,}, so name fewer ids or nodes"
        )
    ends = [np.repeat(sources, len(targets)), np.tile(targets, len(sources))]
    kinds = [[np.full(len(ends[0]), each)] for each in relations] or [[]]
    parts, space = (
        (Pairs.from_array(np.column_stack([*ends, *kind])) for kind in kinds),
        PairSpace(known, with_absent=True),
    )
    return distinct_keys(np.concatenate([known.keys(pairs)[space.allows(pairs)] for pairs in parts]))


def known_keys(
    served: ServedGraph, owners: np.ndarray | None, targets: np.ndarray | None, relations: range
) -> np.ndarray:
    """Of the known links that the lists could hold."""
    known = served.known
    if known.extras.repeats or known.extras.targets is not None:
        why = (
            "with --repeats, known links are listed anyway"
            if known.extras.repeats
            else "the run predicts targets, not links"
        )
        raise LinkMoeError(f"--include-known does not apply: {why}")
    links = Pairs(known.edge_index[0], known.edge_index[1], known.edge_type)
    kept = [
        np.isin(end, nodes) for end, nodes in zip(links.ends(), (owners, targets), strict=True) if nodes is not None
    ]
    kept += [np.isin(links.array()[:, 2], relations)] if len(relations) else []
    return distinct_keys(known.keys(links)[np.all([np.ones(len(links), bool), *kept], axis=0)])


def scored_when_hidden(session: Session, keys: np.ndarray, progress: Progress) -> Scored:
    """A link that an expert can see gives itself away. So each is scored with its fold of these links hidden.

    Experts with a vector for each node have learned the links by heart, and stay out if there are others.
    """
    graph, predictor = session.graph, session.predictor
    by_heart = [name for name, expert in predictor.experts.items() if not expert._scores_unseen_nodes]
    if len(by_heart) == len(predictor.experts):
        raise LinkMoeError(
            f"--include-known: the experts ({', '.join(by_heart)}) have learned the known links by heart; add ranker"
        )
    fair = Session(replace(predictor, left_out=by_heart), session.served, session.seed)
    scores, weights = np.empty(len(keys)), np.empty((len(keys), len(predictor.names)), np.float32)
    folds = np.array_split(
        np.random.default_rng(0).permutation(len(keys)), _FOLDS_IF_LARGE if graph.num_links > _LARGE else _FOLDS
    )
    with progress("known links", len(folds)) as advance:
        for rows in filter(len, folds):
            links = graph.pairs_of(keys[rows])
            thresholds = session.thresholds if predictor.gate.reads_ranks else None
            found = fair.on(replace(session.served, graph=graph.without(links)), thresholds).score(links)
            scores[rows], weights[rows] = found.score, found.weights
            advance()
    return keys, scores, weights
