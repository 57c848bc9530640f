"""Pair features from the features of two nodes and of their surroundings."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse

from link_moe.graph import Budget, Graph, Pairs
from link_moe.graph.features import Matrix
from link_moe.heuristics.blocks import Description, both_ways, view_of
from link_moe.kernels.rows import row_dots, summed_rows, unit_rows

_POWER_STEPS = 6


@dataclass(frozen=True)
class Content:
    """Unit rows: `words` [N, F] has a weight for each feature, and `topics` [N, T] is its dense summary."""

    words: Matrix
    topics: np.ndarray

    @classmethod
    def of(cls, features: Matrix, shift: np.ndarray, scale: np.ndarray, basis: np.ndarray) -> "Content":
        words = weighted(features, shift, scale)
        topics = words @ basis
        topics -= topics.mean(axis=0)
        return cls(words, unit_rows(topics))


def column_weights(features: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """A shift and a scale for each column: IDF for sparse features, and z-scores for dense ones."""
    if isinstance(features, np.ndarray):
        spread = features.std(axis=0, dtype=np.float64)
        return features.mean(axis=0, dtype=np.float64), 1 / np.where(spread > 0, spread, 1)
    holders = np.bincount(features.indices, minlength=features.shape[1])
    return np.zeros(len(holders)), 1 + np.log((1 + features.shape[0]) / (1 + holders))


def weighted(features: Matrix, shift: np.ndarray, scale: np.ndarray) -> Matrix:
    return unit_rows(scaled_columns(features - shift if shift.any() else features, scale.astype(np.float32)))


def scaled_columns(matrix: Matrix, scale: np.ndarray) -> Matrix:
    return matrix * scale if isinstance(matrix, np.ndarray) else matrix @ sparse.diags_array(scale)


def smoothed(graph: Graph, rows: Matrix, steps: int) -> Matrix:
    """S^steps rows, with S = (D + I)^-1/2 (A + I) (D + I)^-1/2."""
    scale = sparse.diags_array(((graph.degree + 1) ** -0.5).astype(np.float32))
    smooth = scale @ (graph.adjacency() + sparse.eye_array(graph.num_nodes, dtype=np.float32)) @ scale
    for _ in range(steps):
        rows = summed_rows(smooth, rows)
    return rows


def topic_basis(words: Matrix, count: int) -> np.ndarray:
    """[F, count]: an orthonormal basis near the top singular vectors (LSA), by subspace iteration."""
    basis = np.random.default_rng(0).standard_normal((words.shape[1], count), dtype=np.float32)
    for _ in range(_POWER_STEPS):
        basis = np.linalg.qr(words.T @ (words @ basis))[0]
    return basis


_NEAREST, _ROWS_AT_ONCE = 10, 4096


class Similarity:
    width = 8 + 2 * 8

    def __init__(self, graph: Graph, content: Content, budget: Budget) -> None:
        """Each view takes its final form as soon as it has been read, so that few are held in full."""
        assert graph.features is not None
        words, topics, stored = content.words, content.topics, graph.features.matrix
        held = words if isinstance(stored, np.ndarray) else (stored != 0).astype(np.float32)
        telling = view_of(unit_rows(scaled_columns(held, np.sqrt(link_lift(graph, held), dtype=np.float32))), budget)
        like_neighbours = (words * unit_rows(summed_rows(graph.adjacency(), words))).sum(axis=1)
        words_near, typical = unit_rows(smoothed(graph, words, 1)), words.mean(axis=0)
        facts = [words @ typical, words_near @ typical, like_neighbours, np.log1p((words != 0).sum(axis=1))]
        words_near = view_of(words_near, budget)
        topics_near = smoothed(graph, topics, 2)
        topics_far = view_of(unit_rows(smoothed(graph, topics_near, 2)), budget)
        topics_near = unit_rows(topics_near)
        facts += [_crowding(view, budget.references) for view in (topics, topics_near)]
        self.node_facts = np.stack(facts).astype(np.float32)
        words, topics, topics_near = (view_of(view, budget) for view in (words, topics, topics_near))
        self.held = words if isinstance(stored, np.ndarray) else held
        self.alike = [words, words_near, topics, topics_near, topics_far, telling, view_of(unit_rows(stored), budget)]
        self.across = [(words, words_near), (topics, topics_near)]  # one end's own view, and the other's surroundings

    def describe(self, pairs: Pairs) -> Description:
        whole = [row_dots(view, view, pairs) for view in self.alike]
        whole.append(np.arcsinh(row_dots(self.held, self.held, pairs)))
        source, target = (
            [*self.node_facts[:, way.ends()[0]], *(row_dots(own, around, way) for own, around in self.across)]
            for way in both_ways(pairs)
        )
        return Description(whole, source, target)


def link_lift(graph: Graph, features: Matrix) -> np.ndarray:
    """How much more the two ends of a link agree in each column than chance would have them, and 0 if less.

    For sparse ones and zeros, the logarithm of that ratio. For dense, centred columns, the correlation.
    """
    agreeing = (features * summed_rows(graph.adjacency(), features)).sum(axis=0, dtype=np.float64)
    if isinstance(features, np.ndarray):
        return (agreeing / (graph.degree @ features**2 + 1e-9)).clip(0)
    by_chance = (features.T @ graph.degree) ** 2 / max(graph.degree.sum(), 1)
    return np.log((agreeing + 2) / (by_chance + 2)).clip(0)


def _crowding(view: np.ndarray, sample_size: int) -> np.ndarray:
    """Each node's mean cosine with its nearest in a sample. In a crowded region a high cosine says little."""
    rows = torch.from_numpy(view)
    references = rows[:: -(-len(rows) // sample_size)]
    nearest = min(_NEAREST + 1, len(references))
    found = [(some @ references.T).topk(nearest).values[:, 1:].mean(dim=1) for some in rows.split(_ROWS_AT_ONCE)]
    return torch.cat(found).numpy()
