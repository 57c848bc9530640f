"""The task on typed links, or triples."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from link_moe.errors import LinkMoeError, counted, nearest_name
from link_moe.graph import Graph, Pairs
from link_moe.graph.keys import distinct_keys
from link_moe.graph.nodes import NodeIds
from link_moe.heuristics.rules import best_paths
from link_moe.heuristics.triple_scores import TripleHeuristics
from link_moe.tasks.by_time import parts_by_time
from link_moe.tasks.ranking import RankingSet, Role
from link_moe.tasks.split import UNRANKED, HeldOut, Parts, Split, Task, in_one_cell, require_non_links
from link_moe.tasks.triple_negatives import NegativeSample, corruptions

log = logging.getLogger(__name__)

_MOST_LISTED, _MOST_FOR_VALIDATION, _MOST_FOR_TESTING = 100_000_000, 4_000_000, 20_000_000
_LISTED_AT_ONCE, _MOST_FOR_NBFNET = 2**21, 30_000


class TripleTask(Task):
    """A held-out triple is ranked against every other head and every other tail that makes no known triple."""

    name = "triples"
    heuristics = TripleHeuristics
    default_experts = ("ranker", "nbfnet", "complex")
    link_noun = pair_noun = "triple"
    candidates = "those that paths in the graph suggest, and those that the experts propose"

    def split(self, parts: Parts, seed: int) -> Split:
        return super().split(replace(parts, negatives="filtered"), seed)

    def optional_for(self, graph: Graph) -> tuple[str, ...]:
        """Each step of NBFNet passes over the whole graph."""
        return ("nbfnet",) if graph.num_links > _MOST_FOR_NBFNET else ()

    def describe(self, graph: Graph) -> str:
        return counted(graph.num_relations, "relation")

    def evidence(self, graph: Graph, nodes: NodeIds, pairs: Pairs) -> dict[str, Any]:
        """The path of each triple's best rule."""
        paths, confidence = best_paths(graph, pairs)
        spelled = [_spelled(nodes, head, path) for head, path in zip(pairs.source.tolist(), paths, strict=True)]
        return {"path": spelled, "path_confidence": confidence.round(3)}

    def relations(self, nodes: NodeIds, name: str | None) -> range:
        if name is None:
            return range(len(nodes.relations))
        [index] = nodes.find_relations(np.array([name], object))
        if index < 0:
            raise LinkMoeError(f"the relation {name!r} is not in the graph{nearest_name(name, nodes.relations)}")
        return range(index, index + 1)

    def _cut(self, name: str, nodes: NodeIds, whole: Graph, sizes: list[int], rng: np.random.Generator) -> Parts:
        parts = np.split(rng.permutation(whole.num_links), np.cumsum(sizes))
        if whole.link_times is not None:
            part = parts_by_time(name, whole.link_times, sizes)
            parts = [np.flatnonzero(part == each) for each in (1, 2)]
        valid, test = (whole.links[torch.from_numpy(np.sort(part))] for part in parts[:2])
        return Parts(name, nodes, whole.without(Pairs.concat(valid, test)), HeldOut(valid), HeldOut(test), whole)

    def _ranking_sets(self, parts: Parts, seed: int) -> dict[str, RankingSet]:
        graph, test, seen = parts.graph, parts.test, parts.graph.plus(parts.valid.positives)
        require_non_links(parts.name, known := seen if test is None else seen.plus(test.positives))
        sets = triple_sets("valid", graph, parts.valid.positives, seen)
        if test is not None:
            sets |= triple_sets("test", graph, test.positives, known, test.missed)
        if not all(len(sets[part].rows(Role.NEGATIVE)) for part in UNRANKED if part in sets):
            raise LinkMoeError(
                f"{parts.name}: every entity answers every held-out question, so there is nothing to rank"
            )
        return sets


def triple_sets(part: str, graph: Graph, links: Pairs, known: Graph, missed: int = 0) -> dict[str, RankingSet]:
    """The triples that are ranked and, where those are a sample, the others."""
    ranked = ranked_triples(part, graph, links, known, missed)
    others = links[~np.isin(graph.keys(links), graph.keys(ranked.part(Role.POSITIVE)))]
    if not len(others):
        return {part: ranked}
    unranked = RankingSet.of(UNRANKED[part], graph, {Role.POSITIVE: others})
    return {part: ranked, unranked.name: replace(unranked, missed=missed - ranked.missed)}


def ranked_triples(name: str, graph: Graph, links: Pairs, known: Graph, missed: int = 0) -> RankingSet:
    """A large graph's metrics come from a sample of `links`, and for validation from a sample of the negatives too."""
    most = _MOST_FOR_TESTING if name == "test" else _MOST_LISTED
    count, total = max(most // (2 * graph.num_nodes), 2), len(links)
    if count < total:
        log.warning("the %s metrics are for %s of its %s triples, drawn at random", name, f"{count:,}", f"{total:,}")
        links = links[torch.from_numpy(np.sort(np.random.default_rng(0).permutation(total)[:count]))]
    listed = 2 * graph.num_nodes * len(links)
    sample = NegativeSample(graph, 1.0 if name == "test" else _MOST_FOR_VALIDATION / listed)
    if sample.share < 1:
        log.info("the %s metrics are estimates, from the likely negatives and a weighted sample of the others", name)
    found = [graph.keys(each)[sample.weights(each) > 0] for each in _negatives(graph, links, known)]
    negatives = graph.pairs_of(distinct_keys(np.concatenate(found)))
    role = np.repeat([Role.POSITIVE, Role.NEGATIVE], [len(links), len(negatives)]).astype(np.int8)
    weight = np.concatenate([np.ones(len(links)), sample.weights(negatives)])
    return RankingSet(name, graph, Pairs.concat(links, negatives), role, weight, missed=missed * len(links) // total)


def _negatives(graph: Graph, links: Pairs, known: Graph) -> Iterator[Pairs]:
    for some in links.chunks(max(_LISTED_AT_ONCE // graph.num_nodes, 1)):
        for end in (0, 1):
            triples = corruptions(some, np.arange(graph.num_nodes), end)
            yield triples[torch.from_numpy(~known.contains(triples))]


def _spelled(nodes: NodeIds, head: int, path: list[tuple[int, int]]) -> str:
    """`ann -[works_in]-> sales; bo -[heads]-> sales`."""
    count, links = len(nodes.relations), []
    for (_, start), (relation, end) in pairwise([(0, head), *path]):
        first, second = nodes.ids[[start, end] if relation < count else [end, start]]
        links.append(f"{first} -[{nodes.relations[relation % count]}]-> {second}")
    return in_one_cell(links)
