"""The members of intersections and differences of neighbourhoods, for models that pool over them."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from link_moe.graph import Graph, Pairs
from link_moe.graph.kernels.directions import ways
from link_moe.graph.kernels.parallel import checked_ends, kernel


@dataclass(frozen=True)
class NodeSets:
    """Sorted sets of nodes in CSR form: set i is `members[indptr[i]:indptr[i + 1]]`."""

    indptr: np.ndarray
    members: np.ndarray

    @classmethod
    def neighbours(cls, graph: Graph, keep: np.ndarray | None = None) -> "NodeSets":
        """Every node's neighbours or, if directed, N sets of out-neighbours and then N of in-neighbours.

        `keep` says which of all their members stay.
        """
        links = sparse.vstack(ways(graph), format="csr")
        indptr, members = links.indptr.astype(np.int64), links.indices.astype(np.int32)
        if keep is None:
            return cls(indptr, members)
        return cls(np.concatenate([[0], keep.cumsum()])[indptr], members[keep])

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.indptr)

    def shared(self, pairs: Pairs) -> "NodeSets":
        """For each pair, the members of both its source's set and its target's."""
        source, target = checked_ends(pairs, len(self.indptr) - 1)
        swap = self.sizes[source] > self.sizes[target]
        shorter, longer = np.where(swap, target, source), np.where(swap, source, target)
        return NodeSets(*_select(self.indptr, self.members, shorter, self.indptr, self.members, longer, True))

    def thinned(self, most: int) -> "NodeSets":
        """Each set, or `most` evenly spaced members of a larger one."""
        sizes = np.minimum(self.sizes, most)
        indptr, owner = np.concatenate([[0], sizes.cumsum()]), np.repeat(np.arange(len(sizes)), sizes)
        rank = np.arange(len(owner)) - indptr[owner]
        return NodeSets(indptr, self.members[self.indptr[owner] + rank * self.sizes[owner] // sizes[owner]])

    def outside(self, others: "NodeSets", pairs: Pairs) -> "NodeSets":
        """For each pair, the members of its source's set that are not in its target's set of `others`."""
        source, target = checked_ends(pairs, len(self.indptr) - 1)
        return NodeSets(*_select(self.indptr, self.members, source, others.indptr, others.members, target, False))


@kernel
def _select(
    indptr: np.ndarray,
    members: np.ndarray,
    scanned: np.ndarray,
    other_indptr: np.ndarray,
    others: np.ndarray,
    looked_up: np.ndarray,
    wanted: bool,
) -> tuple[np.ndarray, np.ndarray]:
    most = 0
    for row in scanned:
        most += indptr[row + 1] - indptr[row]
    bounds, chosen, size = np.zeros(len(scanned) + 1, np.int64), np.empty(most, np.int32), 0
    marked_by, marked = np.full(len(indptr) - 1, -1, np.int64), -1
    for pair in range(len(scanned)):
        if looked_up[pair] != marked:
            marked = looked_up[pair]
            for entry in range(other_indptr[marked], other_indptr[marked + 1]):
                marked_by[others[entry]] = marked
        for entry in range(indptr[scanned[pair]], indptr[scanned[pair] + 1]):
            chosen[size] = members[entry]
            size += (marked_by[members[entry]] == marked) == wanted
        bounds[pair + 1] = size
    return bounds, chosen[:size].copy()
