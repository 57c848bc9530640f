"""Node features in the forms in which a cosine between two nodes means something."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from link_moe.graph import Graph
from link_moe.graph.features import Matrix
from link_moe.graph.kernels.rows import summed_rows, unit_rows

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
