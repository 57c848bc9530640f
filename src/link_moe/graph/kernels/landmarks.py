"""Short paths through the busiest nodes, read off bit masks."""

import numpy as np

from link_moe.graph.kernels.directions import Rows
from link_moe.graph.kernels.parallel import in_parallel, kernel

NUM_LANDMARKS = 64  # a bit for each
RADIUS = 3


def lengths_through(landmarks: np.ndarray, links: Rows, source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """[P]: the shortest walk through a landmark with 1 to RADIUS links on each side, or infinity if there is none.

    So a path of at most RADIUS + 1 links is never shorter than this, if it has a landmark between its ends.
    """
    reached, lengths = np.zeros((RADIUS + 1, len(links[0]) - 1), np.uint64), np.empty(len(source))
    reached[0, landmarks] = np.uint64(1) << np.arange(len(landmarks), dtype=np.uint64)
    for step in range(RADIUS):
        in_parallel(_spread, *links, reached[step], reached[step + 1])
    in_parallel(_join, np.ascontiguousarray(reached[1:].T), source, target, lengths)
    return lengths


@kernel
def _spread(
    worker: int, workers: int, indptr: np.ndarray, indices: np.ndarray, before: np.ndarray, after: np.ndarray
) -> None:
    for node in range(len(after) * worker // workers, len(after) * (worker + 1) // workers):
        bits = np.uint64(0)
        for entry in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
            bits |= before[np.uint32(indices[entry])]
        after[node] = bits


@kernel
def _join(
    worker: int, workers: int, reached: np.ndarray, source: np.ndarray, target: np.ndarray, lengths: np.ndarray
) -> None:
    for pair in range(len(source) * worker // workers, len(source) * (worker + 1) // workers):
        u, v, shortest = np.uint64(source[pair]), np.uint64(target[pair]), np.inf
        for first in range(RADIUS):
            for second in range(RADIUS):
                shortest = min(shortest, first + second + 2.0 if reached[u, first] & reached[v, second] else np.inf)
        lengths[pair] = shortest
