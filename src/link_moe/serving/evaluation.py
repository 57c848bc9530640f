"""Judging a run on links that were found later."""

import logging
from typing import Any

import numpy as np
import pandas as pd

from link_moe.errors import LinkMoeError, counted
from link_moe.graph import Graph, Pairs
from link_moe.io.readers import read_pairs
from link_moe.io.triple_folder import scorable
from link_moe.progress import Progress
from link_moe.serving.lists import best_overall, without_pairs
from link_moe.serving.predictor import MIXTURE, Scores
from link_moe.serving.recommender import require_count
from link_moe.serving.session import Session
from link_moe.tasks.dataset import ReadOptions
from link_moe.tasks.space import PairSpace, keys_that

log = logging.getLogger(__name__)

_RESAMPLES, _MOST_RESAMPLED = 1000, 5000


def evaluation(
    session: Session, links: Any, written: ReadOptions, like: ReadOptions, top: int, progress: Progress
) -> pd.DataFrame:
    """As `Mixture.evaluate` returns it. Every model ranks the candidates that `recommend --top` scores."""
    require_count("--top", top or 0)
    graph, served, predictor = session.graph, session.served, session.predictor
    new, counts = _new_links(session, links, written, like)
    keys = without_pairs(
        graph, session.candidates(served.known, min(top, PairSpace(served.known, True).count())), served.non_links
    )
    if not len(keys := keys[keys_that(graph, keys, PairSpace(graph).arrived)]):
        raise LinkMoeError("the graph has no pair left to recommend")

    def by_model(pairs: Pairs, scores: Scores) -> dict[str, np.ndarray]:
        table = scores.heuristics if predictor.gate.reads_heuristics else session.heuristics.prepare(graph)(pairs)
        return predictor.by_model(scores._replace(heuristics=table))

    parts = list(session.passes(keys, by_model, progress))
    places, rows = pd.Index(keys).get_indexer(new), {}
    counts["among_candidates"], length = int((places >= 0).sum()), min(top, len(keys))
    ideal = (1 / np.log2(np.arange(min(length, len(new))) + 2)).sum()
    for model in parts[0]:
        values = np.concatenate([part[model] for part in parts])
        # The mixture's ties fall as in its list. A rule has many, and those must not go by the nodes' ids.
        order = np.arange(len(keys)) if model == MIXTURE else np.random.default_rng(0).permutation(len(keys))
        rank = np.full(len(keys) + 1, np.inf)
        rank[order[best_overall(values[order], top).places]] = np.arange(length) + 1
        is_listed = np.isfinite(rank[places])
        terms = {
            f"precision@{top}": is_listed * len(new) / length,
            f"recall@{top}": is_listed * 1.0,
            f"ndcg@{top}": len(new) / np.log2(rank[places] + 1) / ideal,
            "mrr": _reciprocal_ranks(graph, graph.pairs_of(keys), values, places),
        }
        rows[model] = {
            key: value
            for name, each in terms.items()
            for key, value in zip((name, f"{name}_low", f"{name}_high"), _with_interval(each), strict=True)
        }
    found = pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")
    found.attrs["counts"] = counts
    return found


def _new_links(
    session: Session, links: Any, written: ReadOptions, like: ReadOptions
) -> tuple[np.ndarray, dict[str, int]]:
    """Their sorted keys, and what became of the distinct links that were given."""
    served, rows = session.served, read_pairs(links, session.served.nodes, written, like, only_links=True)
    past, times = 0, served.graph.extras.event_times
    if rows.times is not None and times is not None:  # a log that has grown still holds the run's own events
        past, rows = int((rows.times <= times[-1]).sum()), rows.take(rows.times > times[-1])
    has_nodes = scorable(rows, served.nodes)
    pairs = rows.take(np.flatnonzero(has_nodes)).indexed(served.nodes, "")
    keys = np.unique(served.graph.keys(pairs))
    is_new, is_known = (
        PairSpace(served.known, True).allows(each := served.graph.pairs_of(keys)),
        served.known.settled.contains(each),
    )
    ends = (
        rows.ids[~has_nodes]
        if served.graph.directed or served.nodes.side is not None
        else np.sort(rows.ids[~has_nodes], axis=1)
    )
    strange = len({*zip(*ends.T, *([rows.relations[~has_nodes]] if len(rows.relations) else []), strict=True)})
    counts = {"new": int(is_new.sum()), "already_known": past + int(is_known.sum()), "unknown_nodes": strange}
    counts["impossible"] = int((~is_new & ~is_known).sum())
    if not counts["new"]:
        known, unknown = counted(counts["already_known"], "link"), counted(strange, "link")
        raise LinkMoeError(
            f"{rows.origin}: holds no new link: {known} known already, {unknown} with a node that the run lacks"
        )
    return keys[is_new], counts


def _reciprocal_ranks(graph: Graph, pairs: Pairs, scores: np.ndarray, links: np.ndarray) -> np.ndarray:
    """Of each link on its source's own list, or on both its ends', without the other links. Off the lists it is 0."""
    space, is_link = PairSpace(graph), np.isin(np.arange(len(pairs)), links)
    owners = space.listing_ends(pairs)[: space.lists_per_pair]
    rows = pd.DataFrame(
        {"owner": owners.ravel(), "score": np.tile(scores, len(owners)), "is_link": np.tile(is_link, len(owners))}
    )
    rows = rows[rows.owner.isin(rows.owner[rows.is_link])]
    overall, among_links = (some.groupby("owner").score.rank(ascending=False) for some in (rows, rows[rows.is_link]))
    reciprocal = 1 / (1 + overall[among_links.index] - among_links)
    return reciprocal.groupby(reciprocal.index % len(pairs)).mean().reindex(links, fill_value=0).to_numpy()


def _with_interval(terms: np.ndarray) -> tuple[float, float, float]:
    """The mean, and its 95% interval over the links: by resampling, or among many links from the normal curve."""
    if len(terms) > _MOST_RESAMPLED:
        bounds = terms.mean() + 1.96 * terms.std() / len(terms) ** 0.5 * np.array([-1, 1])
    else:
        bounds = np.quantile(
            np.random.default_rng(0).choice(terms, (_RESAMPLES, len(terms))).mean(axis=1), [0.025, 0.975]
        )
    low, high = bounds.clip(0, 1)
    return float(terms.mean()), float(low), float(high)
