"""The task on links without types: plain, directed, two-sided or timed."""

import logging
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch

from link_moe.digests import derived_seed
from link_moe.errors import LinkMoeError
from link_moe.graph import Graph, Pairs
from link_moe.graph.nodes import NodeIds
from link_moe.heuristics.scores import HEURISTICS, LinkHeuristics
from link_moe.kernels.distance import distances
from link_moe.kernels.nearby import path_nodes
from link_moe.kernels.neighbours import neighbour_counts
from link_moe.kernels.rows import row_dots, unit_rows
from link_moe.tasks.by_time import parts_by_time, without_newcomers
from link_moe.tasks.ranking import RankingSet, Role
from link_moe.tasks.space import PairSpace
from link_moe.tasks.split import (
    UNRANKED,
    HeldOut,
    Parts,
    Task,
    before,
    in_one_cell,
    require_non_links,
    seen_in_training,
)

log = logging.getLogger(__name__)

_TRAIN, _VALID, _TEST = range(3)
_LEAST_POOL, _MOST_POOL = 20_000, 200_000
_MOST_NAMES = 5
_MOST_RANKED = {"valid": 75_000, "test": 150_000}  # links, and so also their fixed negatives


class LinkTask(Task):
    """A held-out link is ranked against fixed negatives, and against a large pool for the expected MRR."""

    name = "links"
    heuristics = LinkHeuristics
    default_experts: ClassVar[tuple[str, ...]] = (
        "ranker",
        *HEURISTICS,
        "popularity",
        "itemknn",
        "gfcf",
        "rp3beta",
        "spectral",
        "als",
        "ease",
        "pretrained",
    )
    optional_experts: ClassVar[tuple[str, ...]] = ("buddy", "lightgcn")
    link_noun, pair_noun = "link", "pair"
    candidates = "those near in the graph or in an embedding, and those that the experts propose"

    def experts_for(self, graph: Graph) -> tuple[str, ...]:
        return (*super().experts_for(graph), *("wcn", "wra") * graph.shape.weighted)

    def describe(self, graph: Graph) -> str:
        return f"{graph.num_features:,} features"

    def evidence(self, graph: Graph, nodes: NodeIds, pairs: Pairs) -> dict[str, Any]:
        """Neighbours, paths and distances ignore the links' direction."""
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

    def relations(self, nodes: NodeIds, name: str | None) -> range:
        if name is not None:
            raise LinkMoeError("the run's links have no types; leave out --relation")
        return range(0)

    def _cut(self, name: str, nodes: NodeIds, whole: Graph, sizes: list[int], rng: np.random.Generator) -> Parts:
        require_non_links(name, whole)
        times = whole.link_times
        part = _at_random(whole, sizes, rng) if times is None else parts_by_time(name, times, sizes)
        valid, test = (whole.links[torch.from_numpy(part == each)] for each in (_VALID, _TEST))
        held_out = Pairs.concat(valid, test)
        graph, known, left_out = before(whole, held_out), whole, None
        if times is not None:
            left_out = held_out[torch.from_numpy(~PairSpace(graph).arrived(held_out))]
            valid, test = without_newcomers(name, graph, valid, test)
            known = graph.plus(Pairs.concat(valid, test))
            require_non_links(f"{name}, among the nodes that have training links", known)
        wanted = [min(len(links), most) for links, most in zip((valid, test), _MOST_RANKED.values(), strict=True)]
        negatives = known.keys(PairSpace(known).sample(sum(wanted), rng, distinct=True))
        cut = max(len(negatives) * wanted[0] // sum(wanted), 1)  # fewer only where non-links run out
        # Sorted, as a split folder's are, so that the folder of this split trains the same models.
        for_valid, for_test = (graph.pairs_of(np.sort(keys)) for keys in np.split(negatives, [cut]))
        return Parts(name, nodes, graph, HeldOut(valid, for_valid), HeldOut(test, for_test), whole, left_out=left_out)

    def _ranking_sets(self, parts: Parts, seed: int) -> dict[str, RankingSet]:
        graph, valid, test = parts.graph, parts.valid, parts.test
        seen = seen_in_training(graph, valid.positives)
        available = require_non_links(parts.name, seen)
        rng = np.random.default_rng(derived_seed(seed, "validation pool"))
        pool = PairSpace(seen).sample(min(_pool_size(valid, 20), available // 2), rng, distinct=True)
        sets = {"valid": _ranking_set("valid", graph, valid, pool, available)}
        if test is not None:
            known = (test.graph or seen).plus(test.positives)
            available, rng = (
                require_non_links(parts.name, known),
                np.random.default_rng(derived_seed(seed, "test pool")),
            )
            pool = test.pool or PairSpace(known).sample(_pool_size(test, 100), rng, distinct=True)
            sets["test"] = _ranking_set("test", test.graph or graph, test, pool, available)
        for part in list(sets) if parts.official is None else ():
            sets |= _with_sampled_links(sets[part])
        return sets

    def _held_out(self, graph: Graph, links: Pairs, rng: np.random.Generator) -> HeldOut:
        return HeldOut(links, PairSpace(graph.plus(links)).sample(len(links), rng, distinct=True))


def _at_random(whole: Graph, wanted: list[int], rng: np.random.Generator) -> np.ndarray:
    """Each link's part. A link and its reverse go together, since either gives the other away."""
    pair, sizes = np.arange(whole.num_links), np.ones(whole.num_links, np.int64)
    if whole.directed:
        ends = np.sort(np.stack(whole.links.ends()), axis=0)
        _, pair, sizes = np.unique(ends[0] * whole.num_nodes + ends[1], return_inverse=True, return_counts=True)
    order = rng.permutation(len(sizes))
    dealt = np.cumsum(sizes[order])
    num_valid, num_test = wanted
    last_valid = dealt.searchsorted(num_valid)
    last_test = dealt.searchsorted(dealt[last_valid] + num_test)
    part = np.full(len(sizes), _TRAIN, np.int8)
    part[order[: last_test + 1]] = _TEST
    part[order[: last_valid + 1]] = _VALID
    return part[pair]


def _pool_size(held_out: HeldOut, per_negative: int) -> int:
    negatives = held_out.own_negatives or len(held_out.negatives or ())
    return int(np.clip(per_negative * negatives, _LEAST_POOL, _MOST_POOL))


def _ranking_set(name: str, graph: Graph, held_out: HeldOut, pool: Pairs, num_non_links: int) -> RankingSet:
    assert held_out.negatives is not None
    parts = {Role.POSITIVE: held_out.positives, Role.NEGATIVE: held_out.negatives, Role.POOL: pool}
    ranking_set = RankingSet.of(name, graph, parts, num_non_links)
    return replace(ranking_set, own_negatives=held_out.own_negatives, missed=held_out.missed)


def _with_sampled_links(whole: RankingSet) -> dict[str, RankingSet]:
    """Of a large graph, the links that are ranked and the others."""
    count, total = _MOST_RANKED[whole.name], len(whole.rows(Role.POSITIVE))
    if total <= count or whole.own_negatives:
        return {}
    log.info("the %s metrics are for %s of its %s links, drawn at random", whole.name, f"{count:,}", f"{total:,}")
    chosen, others = map(np.sort, np.split(np.random.default_rng(0).permutation(total), [count]))
    ranked = replace(whole.take(whole.rows_keeping(chosen)), missed=whole.missed * count // total)
    rest = RankingSet.of(UNRANKED[whole.name], whole.graph, {Role.POSITIVE: whole.part(Role.POSITIVE)[others]})
    return {whole.name: ranked, rest.name: replace(rest, missed=whole.missed - ranked.missed)}


def _named(nodes: NodeIds, rows: np.ndarray) -> list[str]:
    ids = nodes.within_graphs[0]
    return [in_one_cell(ids[node] for node in row if node >= 0) for row in rows.tolist()]
