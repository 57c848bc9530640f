"""What a held-out triple is ranked against: every other answer to its two questions that is not known to be true."""

import logging
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from link_moe.data.pair_set import PairSet, Role
from link_moe.graph import Graph, Pairs
from link_moe.graph.graph import distinct_keys

log = logging.getLogger(__name__)

_MOST_LISTED, _MOST_FOR_VALIDATION, _MOST_FOR_TESTING = 100_000_000, 4_000_000, 20_000_000
_LISTED_AT_ONCE = 2**21
_HUB_DEGREE, _POPULAR, _LEAST_POPULAR = 50, 5, 5


def ranking_set(name: str, graph: Graph, links: Pairs, known: Graph, missed: int = 0) -> PairSet:
    """A large graph's figures come from a sample of `links`, and for validation from a sample of the rivals too."""
    most = _MOST_FOR_TESTING if name == "test" else _MOST_LISTED
    count, total = max(most // (2 * graph.num_nodes), 2), len(links)
    if count < total:
        log.warning("the %s figures are for %s of its %s triples, drawn at random", name, f"{count:,}", f"{total:,}")
        links = links[torch.from_numpy(np.sort(np.random.default_rng(0).permutation(total)[:count]))]
    listed = 2 * graph.num_nodes * len(links)
    sample = RivalSample(graph, 1.0 if name == "test" else _MOST_FOR_VALIDATION / listed)
    if sample.share < 1:
        log.info("the %s figures are estimates, from the likely rivals and a weighted sample of the others", name)
    found = [graph.keys(each)[sample.weights(each) > 0] for each in _rivals(graph, links, known)]
    rivals = graph.pairs_of(distinct_keys(np.concatenate(found)))
    role = np.repeat([Role.POSITIVE, Role.NEGATIVE], [len(links), len(rivals)]).astype(np.int8)
    weight = np.concatenate([np.ones(len(links)), sample.weights(rivals)])
    return PairSet(name, graph, Pairs.concat(links, rivals), role, weight, missed=missed * len(links) // total)


class RivalSample:
    """Keeps each likely triple, and the share `share` of the others. The choice depends on the triple alone."""

    def __init__(self, graph: Graph, share: float) -> None:
        self.graph, self.share = graph, min(share, 1.0)
        if share < 1:
            simple = graph.simple()
            adjacency, (heads, tails) = simple.adjacency(), graph.links.ends()
            through = adjacency[:, np.flatnonzero(simple.degree <= _HUB_DEGREE)]
            self._near = Graph(np.stack((adjacency + through @ through.T).nonzero()), graph.num_nodes)
            self._popular = [self._most_frequent(end) for end in (heads, tails)]

    def weights(self, triples: Pairs) -> np.ndarray:
        """How many triples each stands for, and 0 for one that is not kept."""
        if self.share == 1:
            return np.ones(len(triples))
        likely = self._near.contains(Pairs(triples.source, triples.target))
        for end, popular in zip(triples.ends(), self._popular, strict=True):
            likely |= np.isin(self._roles(end, triples), popular)
        mixed = self.graph.keys(triples).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        drawn = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15) < self.share * 2.0**64
        return np.where(likely, 1.0, drawn / self.share)

    def _roles(self, end: np.ndarray, triples: Pairs) -> np.ndarray:
        assert triples.relation is not None
        return triples.relation.numpy() * self.graph.num_nodes + end

    def _most_frequent(self, end: np.ndarray) -> np.ndarray:
        """Of each relation, the few entities that stand most often at this end."""
        roles, counts = np.unique(self._roles(end, self.graph.links), return_counts=True)
        relation = roles // self.graph.num_nodes
        order = np.lexsort((-counts, relation))
        first = order[np.arange(len(roles)) - relation.searchsorted(relation) < _POPULAR]
        return roles[first[counts[first] >= _LEAST_POPULAR]]


class Questions(NamedTuple):
    """Q links, each with K rivals [Q * K], and how many rivals each of those stands for, [Q, K]."""

    links: Pairs
    rivals: Pairs
    weight: np.ndarray

    @classmethod
    def concat(cls, parts: list["Questions"]) -> "Questions":
        links, rivals, weight = zip(*parts, strict=True)
        return cls(Pairs.concat(*links), Pairs.concat(*rivals), np.concatenate(weight))


def drawn_by_importance(importance: np.ndarray, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """`count` distinct columns of each row, with weights under which a sum over them is unbiased. Both are [Q, count].

    Priority sampling (Duffield, Lund & Thorup 2007). A row with too few columns is filled up with weights of 0.
    """
    width = importance.shape[1]
    padded = np.pad(importance, ((0, 0), (0, max(count + 1 - width, 0))))
    priority = padded / (1 - rng.random(padded.shape, np.float32))
    order = np.argpartition(-priority, count, axis=1)
    kept, threshold = (
        np.take_along_axis(padded, order[:, :count], 1),
        np.take_along_axis(priority, order[:, [count]], 1),
    )
    return order[:, :count] % width, np.maximum(threshold / np.where(kept > 0, kept, 1), 1) * (kept > 0)


def corruptions(links: Pairs, entities: np.ndarray, end: int) -> Pairs:
    """[P * K]: each link with its head (`end` 0) or its tail (1) replaced by each of `entities`, [K] or [P, K]."""
    rows = np.repeat(links.array()[:, None], entities.shape[-1], axis=1)
    rows[..., end] = entities
    return Pairs.from_array(rows.reshape(-1, 3))


def _rivals(graph: Graph, links: Pairs, known: Graph) -> Iterator[Pairs]:
    for some in links.chunks(max(_LISTED_AT_ONCE // graph.num_nodes, 1)):
        for end in (0, 1):
            triples = corruptions(some, np.arange(graph.num_nodes), end)
            yield triples[torch.from_numpy(~known.contains(triples))]
