"""The negatives of a triple: the same triple with another head or another tail, all of them or a weighted sample."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse

from link_moe.graph import Graph, Pairs

_HUB_DEGREE, _POPULAR, _LEAST_POPULAR = 50, 5, 5


class NegativeSample:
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


_NEAR, _USUAL = 0.4, 0.3  # shares of the draws; the rest are uniform


class SampledNegatives(NamedTuple):
    """`triples` are in the order of the weights that are not zero, in `weights` [2, P, draws]: heads, then tails."""

    triples: Pairs
    weights: np.ndarray


def draw_negatives(graph: Graph, links: Pairs, draws: int, rng: np.random.Generator) -> SampledNegatives:
    """A weighted sum over a question's rivals is an unbiased estimate of the sum over all that are not links.

    Uniform draws seldom find the rivals that decide a rank. So most are entities within two links of the end
    that is kept, or entities that often stand at the other end of this relation.
    """
    asked, known, adjacency = links.array(), graph.links.array(), graph.simple().adjacency()
    step, triples, weights = _shares(adjacency), [], []
    for end in (0, 1):
        shape = graph.num_relations, graph.num_nodes
        usual = _shares(sparse.csr_array((np.ones(len(known)), (known[:, 2], known[:, end])), shape))[asked[:, 2]]
        near = step[asked[:, 1 - end]]
        entities, chances = _draw(_NEAR / 2 * (near + near @ step) + _USUAL * usual, draws, rng)
        drawn = corruptions(links.to("cpu"), entities, end)
        kept = (np.diff(entities, prepend=-1) > 0) & ~graph.contains(drawn).reshape(entities.shape)
        triples.append(drawn[torch.from_numpy(kept.ravel())])
        weights.append(kept / (1 - (1 - chances) ** draws))
    return SampledNegatives(Pairs.concat(*triples), np.stack(weights))


def _shares(counts: sparse.csr_array) -> sparse.csr_array:
    totals = np.repeat(counts.sum(axis=1), np.diff(counts.indptr)).astype(np.float64)
    return sparse.csr_array((counts.data / totals, counts.indices, counts.indptr), counts.shape)


def _draw(favoured: sparse.csr_array, draws: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Sorted columns [P, draws], and the chance of each in one draw. What a row lacks of 1 is spread evenly."""
    (num_rows, num_columns), below = favoured.shape, np.concatenate([[0], favoured.data.cumsum()])
    start, end = below[favoured.indptr[:-1], None], below[favoured.indptr[1:], None]
    points, columns = start + rng.random((num_rows, draws)), rng.integers(num_columns, size=(num_rows, draws))
    columns[points < end] = favoured.indices[below.searchsorted(points[points < end], side="right") - 1]
    columns.sort()
    chances = favoured[np.arange(num_rows).repeat(draws), columns.ravel()].reshape(columns.shape)
    return columns, chances + (1 - (end - start)) / num_columns
