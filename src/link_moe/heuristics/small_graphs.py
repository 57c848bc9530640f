"""Distances and encodings within each graph of a collection, by dense algebra on all the graphs of one size."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from link_moe.graph import Graph

FARTHEST = 31  # which also stands for any longer distance, and for no path
_CELLS_AT_ONCE = 2**21


@dataclass(frozen=True)
class SmallGraphs:
    """Whatever the links' direction. What a graph gets depends on no other graph.

    Attributes:
        first, size: for each node, the first node of its graph and how many that has.
        row: for each node, where its distances to the nodes of its graph start in `distances`.
        returns: [N, steps], the chance that a random walk is back (RWSE).
        eigen: [N, count, 2], the node's entry in each of the Laplacian's lowest eigenvectors, and the eigenvalue.
    """

    first: np.ndarray
    size: np.ndarray
    row: np.ndarray
    distances: np.ndarray
    returns: np.ndarray
    eigen: np.ndarray

    @classmethod
    def of(cls, graph: Graph, steps: int, eigenvectors: int) -> "SmallGraphs":
        part, adjacency = graph.extras.part, graph.simple().adjacency()
        assert part is not None
        first, size = part.searchsorted(part), np.bincount(part)[part]
        shapes = (len(part), steps), (len(part), eigenvectors, 2)
        found = cls(
            first,
            size,
            size.cumsum() - size,
            np.empty(size.sum(), np.uint8),
            *(np.zeros(each, np.float32) for each in shapes),
        )
        for nodes in found.batches(1):
            rows, columns = adjacency[nodes.ravel()].nonzero()
            links = np.zeros((nodes.size, nodes.shape[1]), np.float32)
            links[rows, columns - first[columns]] = 1
            found._fill(nodes, torch.from_numpy(links).view(*nodes.shape, -1))
        return found

    def batches(self, step: int) -> Iterator[np.ndarray]:
        """The nodes of some graphs, [graphs, a multiple of `step`], with -1 where a graph has no more."""
        starts = np.unique(self.first)
        widths = -(-self.size[starts] // step) * step
        for width in np.unique(widths).tolist():
            own = starts[widths == width, None]
            for some in np.array_split(own, min(len(own) * width**2 // _CELLS_AT_ONCE + 1, len(own))):
                yield np.where(np.arange(width) < self.size[some], some + np.arange(width), -1)

    def between(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """The distances of nodes that share their graph."""
        return self.distances[self.row[source] + target - self.first[source]].astype(np.int64)

    def _fill(self, nodes: np.ndarray, links: torch.Tensor) -> None:
        itself, degree = torch.eye(nodes.shape[1]).expand_as(links), links.sum(dim=2, keepdim=True).clamp(min=1)
        reached, hops = itself, torch.zeros_like(links)
        for done in range(FARTHEST):
            hops += 1 - reached
            if (wider := (reached + reached @ links).clamp_(max=1)).equal(reached):
                hops += (FARTHEST - 1 - done) * (1 - reached)
                break
            reached = wider
        self.distances[self.row[nodes][..., None] + np.arange(nodes.shape[1])] = hops.numpy()
        normalised = (links / (degree * degree.mT).sqrt()).double()
        values, vectors = (each.flip(-1) for each in torch.linalg.eigh(normalised))
        self.returns[nodes] = (
            vectors.square() @ values[..., None] ** torch.arange(1, self.returns.shape[1] + 1)
        ).numpy()
        kept = slice(1, self.eigen.shape[1] + 1)
        pairs = torch.stack([vectors[..., kept], 1 - values[:, None, kept].expand(-1, nodes.shape[1], -1)], dim=3)
        self.eigen[nodes, : pairs.shape[2]] = pairs.numpy()
