"""Positional and structural encodings of the nodes, from the normalised adjacency D^-1/2 A D^-1/2."""

import numpy as np
from scipy import sparse

from link_moe.graph import Graph
from link_moe.kernels.compiling import runs_within
from link_moe.kernels.distance import components
from link_moe.kernels.random_walks import biased_walks

_ROUNDS, _FILTER_DEGREE = 8, 12
_MOST_EXACT_ENTRIES, _WALKS_PER_NODE = 2**24, 400


def laplacian_eigenvectors(graph: Graph, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The lowest eigenvalues [count] of I - D^-1/2 A D^-1/2 that are not zero, and their vectors [N, count].

    The zero ones only name the components, of which a graph may have hundreds. Isolated nodes, and columns
    that a small graph cannot fill, are zero. Where eigenvalues repeat, Lanczos finds other vectors on each
    machine. So this filters a seeded block a fixed number of times, which leaves close ones somewhat mixed,
    and does not tell apart those above 1, which only a graph of few nodes reaches.
    """
    graph = graph.simple()
    linked = np.flatnonzero(graph.degree)
    values, vectors = np.zeros(count, np.float32), np.zeros((graph.num_nodes, count), np.float32)
    if len(linked):
        matrix, degree = _normalised(graph)[linked][:, linked], graph.degree[linked]
        part = np.unique(components(graph)[linked], return_inverse=True)[1]
        trivial = sparse.csr_array((np.sqrt(degree / np.bincount(part, degree)[part]), (np.arange(len(part)), part)))
        block = np.random.default_rng(0).standard_normal((len(linked), min(count + 4, len(linked) - part.max() - 1)))
        for done in range(_ROUNDS + 1):
            if done:
                block = _damp_below(np.clip((block * (matrix @ block)).sum(axis=0).min(), 0, 0.99), matrix, block)
            block = _orthonormal(block - trivial @ (trivial.T @ block))
        block = block[:, :count]
        values[: block.shape[1]] = 1 - (block * (matrix @ block)).sum(axis=0)
        vectors[linked, : block.shape[1]] = block
    return values, vectors


def return_probabilities(graph: Graph, steps: int) -> np.ndarray:
    """[N, steps]: the chance that a random walk from a node is back after 1 to `steps` steps (RWSE).

    It is exact, unless that would take a large dense product, as beside a hub. Then seeded walks estimate it.
    """
    graph = graph.simple()
    matrix, found = _normalised(graph), np.zeros((graph.num_nodes, steps), np.float32)
    reach = np.ones(graph.num_nodes)
    for _ in range((steps + 1) // 2):
        reach = np.minimum(graph.adjacency() @ reach, graph.num_nodes)
    if reach.sum() > _MOST_EXACT_ENTRIES:
        linked = np.flatnonzero(graph.degree)
        for seed in range(_WALKS_PER_NODE):
            found[linked] += biased_walks(graph, linked, steps + 1, 1, 1, seed << 20)[:, 1:] == linked[:, None]
        return found / _WALKS_PER_NODE
    for nodes in runs_within(reach):
        near = far = matrix[nodes]  # the matrix is symmetric, so a walk out and a walk back can meet halfway
        for step in range(2, steps + 1):
            near, far = (far, far @ matrix) if step % 2 else (far, far)
            found[nodes, step - 1] = (near * far).sum(axis=1)
    return found


def _normalised(graph: Graph) -> sparse.csr_array:
    scale = sparse.diags_array(np.maximum(graph.degree, 1) ** -0.5)
    return (scale @ graph.adjacency() @ scale).tocsr()


def _damp_below(cut: float, matrix: sparse.csr_array, block: np.ndarray) -> np.ndarray:
    """A Chebyshev polynomial of the matrix, which is small from -1 to `cut` and grows fast above."""
    stretched = (2 * matrix + (1 - cut) * sparse.eye_array(len(block))) / (1 + cut)
    before, now = block, stretched @ block
    for _ in range(_FILTER_DEGREE - 1):
        before, now = now, 2 * (stretched @ now) - before
    return now


def _orthonormal(block: np.ndarray) -> np.ndarray:
    basis, triangle = np.linalg.qr(block)
    return basis * np.where(triangle.diagonal() < 0, -1, 1)
