"""The task on typed links, or triples."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from link_moe.digests import derived_seed
from link_moe.errors import LinkMoeError, counted
from link_moe.graph import Graph, Pairs
from link_moe.graph.graph import distinct_keys
from link_moe.graph.nodes import NodeIds
from link_moe.tasks.ranking import RankingSet, Role
from link_moe.tasks.space import PairSpace
from link_moe.tasks.split import UNRANKED, Split, require_non_links
from link_moe.tasks.triple_negatives import NegativeSample, corruptions

log = logging.getLogger(__name__)

_LEAST_TRIPLES, _LEAST_HELD_OUT = 20, 2


def cut_triples(name: str, nodes: NodeIds, whole: Graph, seed: int) -> Split:
    """Hold out 5% and 10% of the triples, and serve on them all."""
    if whole.num_links < _LEAST_TRIPLES:
        found = counted(whole.num_links, "triple")
        raise LinkMoeError(f"{name}: found {found}; at least {_LEAST_TRIPLES} are needed")
    order = np.random.default_rng(derived_seed(seed, "split")).permutation(whole.num_links)
    sizes = [max(whole.num_links * percent // 100, _LEAST_HELD_OUT) for percent in (5, 10)]
    valid, test = (whole.links[torch.from_numpy(np.sort(part))] for part in np.split(order, np.cumsum(sizes))[:2])
    return assemble_triples(name, nodes, whole.without(Pairs.concat(valid, test)), valid, test, 0, whole)


def assemble_triples(
    name: str, nodes: NodeIds, graph: Graph, valid: Pairs, test: Pairs | None, missed: int, serving: Graph
) -> Split:
    if min(graph.num_links, len(valid)) < _LEAST_HELD_OUT:
        found = f"{counted(graph.num_links, 'training triple')} and {counted(len(valid), 'validation triple')}"
        raise LinkMoeError(f"{name}: found {found}; at least {_LEAST_HELD_OUT} of each are needed")
    seen = graph.plus(valid)
    require_non_links(name, PairSpace(seen if test is None else seen.plus(test)).count())
    sets = triple_sets("valid", graph, valid, seen)
    if test is not None:
        sets |= triple_sets("test", graph, test, seen.plus(test), missed)
    if not all(len(sets[part].rows(Role.NEGATIVE)) for part in UNRANKED if part in sets):
        raise LinkMoeError(f"{name}: every entity answers every held-out question, so there is nothing to rank")
    return Split(name, nodes, graph, sets, serving, negatives="filtered")


def triple_sets(part: str, graph: Graph, links: Pairs, known: Graph, missed: int = 0) -> dict[str, RankingSet]:
    """The triples that are ranked and, where those are a sample, the others."""
    ranked = ranked_triples(part, graph, links, known, missed)
    others = links[~np.isin(graph.keys(links), graph.keys(ranked.part(Role.POSITIVE)))]
    if not len(others):
        return {part: ranked}
    unranked = RankingSet.of(UNRANKED[part], graph, {Role.POSITIVE: others})
    return {part: ranked, unranked.name: replace(unranked, missed=missed - ranked.missed)}


_MOST_LISTED, _MOST_FOR_VALIDATION, _MOST_FOR_TESTING = 100_000_000, 4_000_000, 20_000_000


_LISTED_AT_ONCE = 2**21


def ranked_triples(name: str, graph: Graph, links: Pairs, known: Graph, missed: int = 0) -> RankingSet:
    """A large graph's figures come from a sample of `links`, and for validation from a sample of the rivals too."""
    most = _MOST_FOR_TESTING if name == "test" else _MOST_LISTED
    count, total = max(most // (2 * graph.num_nodes), 2), len(links)
    if count < total:
        log.warning("the %s figures are for %s of its %s triples, drawn at random", name, f"{count:,}", f"{total:,}")
        links = links[torch.from_numpy(np.sort(np.random.default_rng(0).permutation(total)[:count]))]
    listed = 2 * graph.num_nodes * len(links)
    sample = NegativeSample(graph, 1.0 if name == "test" else _MOST_FOR_VALIDATION / listed)
    if sample.share < 1:
        log.info("the %s figures are estimates, from the likely rivals and a weighted sample of the others", name)
    found = [graph.keys(each)[sample.weights(each) > 0] for each in _rivals(graph, links, known)]
    rivals = graph.pairs_of(distinct_keys(np.concatenate(found)))
    role = np.repeat([Role.POSITIVE, Role.NEGATIVE], [len(links), len(rivals)]).astype(np.int8)
    weight = np.concatenate([np.ones(len(links)), sample.weights(rivals)])
    return RankingSet(name, graph, Pairs.concat(links, rivals), role, weight, missed=missed * len(links) // total)


def _rivals(graph: Graph, links: Pairs, known: Graph) -> Iterator[Pairs]:
    for some in links.chunks(max(_LISTED_AT_ONCE // graph.num_nodes, 1)):
        for end in (0, 1):
            triples = corruptions(some, np.arange(graph.num_nodes), end)
            yield triples[torch.from_numpy(~known.contains(triples))]
