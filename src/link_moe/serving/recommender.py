"""Ranked, explained lists of the links that a graph lacks."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import torch

from link_moe.errors import LinkMoeError, counted, nearest_name
from link_moe.graph import Pairs
from link_moe.graph.nodes import NodeIds
from link_moe.io.cells import as_text
from link_moe.io.output import scored_columns
from link_moe.processes import job
from link_moe.progress import SLOW_ABOVE, Progress
from link_moe.serving.lists import Listing, best_overall, without_pairs
from link_moe.serving.narrowing import excluded, keys_between, known_keys, scored_when_hidden, shortlist
from link_moe.serving.session import Session
from link_moe.tasks.dataset import PLAIN, ReadOptions
from link_moe.tasks.space import keys_that

log = logging.getLogger(__name__)

Piece = TypeVar("Piece")
_DEFAULT_TOP, _DEFAULT_PER_NODE = 100, 10
_MOST_SEARCHED = 100_000
_MOST_ROWS, _MOST_STREAMED, _MOST_OF_ONE_RELATION = 10_000_000, 50_000_000, 500_000
_ROWS_AT_ONCE = 2**18
_MOST_PAIRS_FOR_NODES, _MOST_PAIRS_IN_GRAPHS = 20_000_000, 100_000_000
_MOST_EXPERTS, _LEAST_WEIGHT = 3, 0.1


@dataclass(frozen=True)
class Wanted:
    """The arguments of `Mixture.recommend` that say what to list. `like` is how the run's links were read."""

    top: int | None = None
    per_node: int | None = None
    for_nodes: Any = None
    relation: Any = None
    missing: float = 0.1
    among: Any = None
    exclude: Any = None
    include_known: bool = False
    like: ReadOptions = PLAIN
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        for flag, count in (("--top", self.top), ("--per-node", self.per_node)):
            require_count(flag, count)
        if not (isinstance(self.missing, Real) and 0 < float(self.missing) < 1):
            raise LinkMoeError(f"--missing must be a share above 0 and below 1, such as 0.1, not {self.missing!r}")


def require_count(flag: str, count: Any) -> None:
    if count is not None and not (isinstance(count, Integral) and int(count) > 0):
        raise LinkMoeError(f"{flag} must be a whole number above 0, not {count!r}")


def recommendations(session: Session, wanted: Wanted, progress: Progress) -> pd.DataFrame:
    first, *others = recommended_pieces(session, wanted, progress, lambda rows, _: rows, _MOST_ROWS)
    return pd.concat([first, *others], ignore_index=True) if others else first


def recommended_pieces(
    session: Session,
    wanted: Wanted,
    progress: Progress,
    as_piece: Callable[[pd.DataFrame, bool], Piece],
    most_rows: int = _MOST_STREAMED,
) -> Iterator[Piece]:
    """The list in order. `as_piece` gets some rows, and whether they are the first. Any refusal comes before those."""
    served, task, top, missing = session.served, session.predictor.task, wanted.top, wanted.missing
    graph, space, is_for_some = served.graph, task.space(served.graph), wanted.for_nodes is not None
    owners: np.ndarray | None
    if is_for_some:
        owners, count = found_nodes(served.nodes, wanted.for_nodes), wanted.per_node or top or _DEFAULT_PER_NODE
    else:
        owners, count = (None, top or _DEFAULT_TOP) if wanted.per_node is None else (space.owners, wanted.per_node)
    relations = task.relations(served.nodes, None if wanted.relation is None else as_text(wanted.relation))
    targets = (
        None
        if wanted.among is None
        else shortlist(served.nodes, wanted.among, wanted.encoding, owners if is_for_some else None)
    )
    unwanted = excluded(served, wanted.exclude, wanted.like, wanted.encoding)
    if targets is None:
        keys = _candidates(session, owners, count, is_for_some, relations, most_rows, progress)
    else:
        keys = keys_between(served.known, space.owners if owners is None else owners, targets, relations)
    keys = without_pairs(graph, keys, Pairs.concat(served.non_links.at(None), unwanted))
    if (
        owners is None and targets is None
    ):  # no model of a timed graph has learned when a node without links will get one
        keys = keys[keys_that(graph, keys, space.arrived)]
    known = None
    if wanted.include_known:
        known = scored_when_hidden(
            session, without_pairs(graph, known_keys(served, owners, targets, relations), unwanted), progress
        )
    listing, pairs, scores, weights = session.top(keys, count, owners, progress, targets, known)
    if owners is not None and top is not None:
        listing = _best_of(listing, scores, top)
    pairs = pairs[torch.from_numpy(listing.places)]
    if listing.owner is not None:
        pairs = space.from_owners(pairs, listing.owner)
    elif targets is not None and space.lists_per_pair == 2:
        source, target = pairs.ends()
        pairs = space.from_owners(pairs, np.where(np.isin(target, targets), source, target))
    is_known, chances = served.known.contains(pairs) if wanted.include_known else None, []
    _ = session.calibration  # before the processes of a job part ways

    def piece(rows: slice) -> tuple[Piece, np.ndarray]:
        places = listing.places[rows]
        table = explained(session, pairs[rows], scores[places], weights[places], listing.rank[rows], missing)
        if is_known is not None:
            table.insert(table.columns.get_loc("experts"), "known", is_known[rows])
        return as_piece(table, not rows.start), table.probability.to_numpy()

    pieces = job().cut(len(pairs), _ROWS_AT_ONCE)
    with progress("writing", 1) if len(pairs) > _ROWS_AT_ONCE and most_rows > _MOST_ROWS else nullcontext():
        for found, probabilities in job().each(piece, pieces):
            chances.append(probabilities)
            yield found
    _tell_of_trust(session, pairs, np.concatenate(chances), is_known, listing, missing)


def _tell_of_trust(
    session: Session, pairs: Pairs, chances: np.ndarray, is_known: np.ndarray | None, listing: Listing, missing: float
) -> None:
    served, calibration = session.served, session.calibration
    if unlinked := int((served.known.simple().degree[np.stack(pairs.ends())] == 0).any(axis=0).sum()):
        log.warning("for %s with a node that has no links, trust the order only", counted(unlinked, "row"))
    once, num_missing = np.unique(listing.places, return_index=True)[1], calibration.expected_missing(missing)
    once = once if is_known is None else once[~is_known[once]]
    share = 100 * num_missing / (num_missing + calibration.num_known)
    assumed = f"{share:.3g}% of all links, about {num_missing:,.0f}, are missing (--missing)"
    log.info(
        "The probabilities assume that %s. Then about %s of the %s listed are right.",
        f"these graphs have about {num_missing:,.0f} targets, at the run's rate" if calibration.lacks_all else assumed,
        f"{chances[once].sum():,.1f}",
        counted(len(once), "distinct link"),
    )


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


def found_nodes(nodes: NodeIds, for_nodes: Any) -> np.ndarray:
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
    session: Session,
    owners: np.ndarray | None,
    count: int,
    every_pair: bool,
    relations: range,
    most_rows: int,
    progress: Progress,
) -> np.ndarray:
    task, served = session.predictor.task, session.served
    space, size = task.space(served.known, with_absent=True), served.graph.num_nodes
    possible = space.count()
    rows = min(count, possible) if owners is None else min(count, size) * len(owners)
    if rows > most_rows:
        more = f", or {_MOST_STREAMED:,} in a text file" * (most_rows < _MOST_STREAMED)
        raise LinkMoeError(f"that would list {rows:,} links; the limit is {most_rows:,}{more}")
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
    with progress("candidates", 1) if served.known.num_links > SLOW_ABOVE else nullcontext():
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
