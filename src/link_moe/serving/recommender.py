"""Ranked, explained lists of the links that a graph lacks."""

import logging
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
import torch

from link_moe.errors import LinkMoeError, counted, nearest_name
from link_moe.graph import Pairs
from link_moe.graph.nodes import NodeIds
from link_moe.io.cells import as_text
from link_moe.io.output import scored_columns
from link_moe.progress import Progress
from link_moe.serving.lists import Listing, best_overall, without_pairs
from link_moe.serving.session import Session
from link_moe.tasks.space import keys_that

log = logging.getLogger(__name__)

_DEFAULT_TOP, _DEFAULT_PER_NODE = 100, 10
_MOST_SEARCHED = 100_000
_MOST_ROWS, _MOST_OF_ONE_RELATION = 10_000_000, 500_000
_MOST_PAIRS_FOR_NODES, _MOST_PAIRS_IN_GRAPHS = 20_000_000, 100_000_000
_MOST_EXPERTS, _LEAST_WEIGHT = 3, 0.1


def recommendations(
    session: Session,
    top: int | None,
    per_node: int | None,
    for_nodes: Any,
    relation: Any,
    missing: float,
    progress: Progress,
) -> pd.DataFrame:
    """The arguments are those of `Mixture.recommend`."""
    _check(top, per_node, missing)
    served, task, calibration = session.served, session.predictor.task, session.calibration
    space = task.space(served.graph)
    owners: np.ndarray | None
    if for_nodes is not None:
        owners, count = _found(served.nodes, for_nodes), per_node or top or _DEFAULT_PER_NODE
    else:
        owners, count = (None, top or _DEFAULT_TOP) if per_node is None else (space.owners, per_node)
    relations = task.relations(served.nodes, None if relation is None else as_text(relation))
    keys = _candidates(session, owners, count, for_nodes is not None, relations)
    keys = without_pairs(served.graph, keys, served.non_links)
    if owners is None:  # no model of a timed graph has learned when a node without links will get one
        keys = keys[keys_that(served.graph, keys, space.arrived)]
    listing, pairs, scores, weights = session.top(keys, count, owners, progress)
    if owners is not None and top is not None:
        listing = _best_of(listing, scores, top)
    pairs = pairs[torch.from_numpy(listing.places)]
    pairs = pairs if listing.owner is None else space.from_owners(pairs, listing.owner)
    table = explained(session, pairs, scores[listing.places], weights[listing.places], listing.rank, missing)

    if unlinked := int((served.known.simple().degree[np.stack(pairs.ends())] == 0).any(axis=0).sum()):
        log.warning("for %s with a node that has no links, trust the order only", counted(unlinked, "row"))
    once, num_missing = np.unique(listing.places, return_index=True)[1], calibration.expected_missing(missing)
    log.info(
        "The probabilities assume that %.3g%% of all links, about %s, are missing (--missing). "
        "Then about %s of the %s listed are right.",
        100 * num_missing / (num_missing + calibration.num_known),
        f"{num_missing:,.0f}",
        f"{table.probability[once].sum():,.1f}",
        counted(len(once), "distinct link"),
    )
    return table


def explained(
    session: Session, pairs: Pairs, scores: np.ndarray, weights: np.ndarray, rank: np.ndarray, missing: float
) -> pd.DataFrame:
    """A row for each pair, with its probability, the experts that carry it, and the evidence."""
    predictor, nodes = session.predictor, session.served.nodes
    columns = scored_columns(nodes, pairs, scores) | {
        "rank": rank,
        "probability": [float(f"{value:.4g}") for value in session.calibration.probabilities(scores, missing)],
        "experts": carrying_experts(predictor.names, weights),
    }
    return pd.DataFrame(columns | predictor.task.evidence(session.served.known, nodes, pairs))


def carrying_experts(names: Sequence[str], weights: np.ndarray) -> list[str]:
    """For each row of the gate's weights, the heaviest: `ranker 0.82; buddy 0.18`."""
    order = np.argsort(-weights, axis=1, kind="stable")[:, :_MOST_EXPERTS]
    return [
        "; ".join(f"{names[each]} {row[each]:.2f}" for each in best if row[each] >= _LEAST_WEIGHT or each == best[0])
        for row, best in zip(weights.tolist(), order.tolist(), strict=True)
    ]


def _found(nodes: NodeIds, for_nodes: Any) -> np.ndarray:
    """An id on both sides of a two-sided graph means the source."""
    given = for_nodes.tolist() if hasattr(for_nodes, "tolist") else for_nodes
    names = given if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]
    found = {name: nodes.find_one(name) for name in map(as_text, names)}
    for name, indices in found.items():
        if not indices:
            raise LinkMoeError(f"node {name!r} is not in the graph{nearest_name(name, nodes.ids[:_MOST_SEARCHED])}")
        if len(indices) > 1:
            log.info("%r is a source and a target; the list is for the source", name)
    return np.array([indices[0] for indices in found.values()], dtype=np.int64)


def _candidates(
    session: Session, owners: np.ndarray | None, count: int, every_pair: bool, relations: range
) -> np.ndarray:
    task, served = session.predictor.task, session.served
    space, size = task.space(served.known, with_absent=True), served.graph.num_nodes
    possible = space.count()
    rows = min(count, possible) if owners is None else min(count, size) * len(owners)
    if rows > _MOST_ROWS:
        raise LinkMoeError(f"that would list {rows:,} links; the limit is {_MOST_ROWS:,}")
    each, is_narrowed = space.most_partners * max(len(relations), 1), len(relations) < len(served.nodes.relations)
    if owners is not None and every_pair:
        if len(owners) * each > max(_MOST_PAIRS_FOR_NODES, size):
            most = _MOST_PAIRS_FOR_NODES // each
            fewer = "one --relation" if not most and len(relations) > 1 else f"at most {counted(most or 1, 'node')}"
            raise LinkMoeError(f"name {fewer} at once, or list for every node")
        return space.keys_from(owners, relations)
    if served.graph.extras.part is not None and possible > _MOST_PAIRS_IN_GRAPHS:
        raise LinkMoeError(
            f"the graphs have {possible:,} pairs; the limit is {_MOST_PAIRS_IN_GRAPHS:,}, so give fewer with --graph"
        )
    if is_narrowed and size * each <= _MOST_OF_ONE_RELATION:
        return space.keys_from(np.arange(size), relations)
    keys = session.candidates(served.known, rows if owners is None else count * size)
    if is_narrowed:
        keys = keys[served.known.pairs_of(keys).array()[:, 2] == relations[0]]
    if len(keys) < possible:
        log.info(
            "scoring %s of the %s: %s",
            f"{len(keys):,}",
            counted(possible, f"possible {task.pair_noun}"),
            task.candidates,
        )
    return keys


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
