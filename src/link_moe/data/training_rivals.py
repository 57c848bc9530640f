"""A weighted sample of the wrong answers to a training triple's two questions."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse

from link_moe.data.rivals import corruptions
from link_moe.graph import Graph, Pairs

_NEAR, _USUAL = 0.4, 0.3  # shares of the draws; the rest are uniform


class Rivals(NamedTuple):
    """`triples` are in the order of the weights that are not zero, in `weights` [2, P, draws]: heads, then tails."""

    triples: Pairs
    weights: np.ndarray


def draw_rivals(graph: Graph, links: Pairs, draws: int, rng: np.random.Generator) -> Rivals:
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
    return Rivals(Pairs.concat(*triples), np.stack(weights))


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
