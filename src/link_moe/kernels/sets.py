"""Sets of nodes, such as intersections of neighbourhoods, and drawing a few members of each."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from link_moe.graph import Graph, Pairs
from link_moe.kernels.compiling import Ends, Rows, checked_ends, kernel, uniform
from link_moe.kernels.neighbours import ways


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

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.diff(self.indptr)

    @property
    def rows(self) -> Rows:
        return self.indptr, self.members

    def shared(self, pairs: Pairs) -> "NodeSets":
        """For each pair, the members of both its source's set and its target's."""
        source, target = checked_ends(pairs, len(self.indptr) - 1)
        swap = self.sizes[source] > self.sizes[target]
        shorter, longer = np.where(swap, target, source), np.where(swap, source, target)
        return NodeSets(*_select(self.rows, self.rows, (shorter, longer), True))

    def thinned(self, most: int) -> "NodeSets":
        """Each set, or `most` evenly spaced members of a larger one."""
        sizes = np.minimum(self.sizes, most)
        indptr, owner = np.concatenate([[0], sizes.cumsum()]), np.repeat(np.arange(len(sizes)), sizes)
        rank = np.arange(len(owner)) - indptr[owner]
        return NodeSets(indptr, self.members[self.indptr[owner] + rank * self.sizes[owner] // sizes[owner]])

    def outside(self, others: "NodeSets", pairs: Pairs) -> "NodeSets":
        """For each pair, the members of its source's set that are not in its target's set of `others`."""
        return NodeSets(*_select(self.rows, others.rows, checked_ends(pairs, len(self.sizes)), False))


@kernel
def _select(own: Rows, other: Rows, ends: Ends, wanted: bool) -> Rows:
    (indptr, members), (other_indptr, others), (scanned, looked_up) = own, other, ends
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


@dataclass(frozen=True)
class MaskedSets:
    """`whole` without the members at the sorted, distinct places `hidden`. Nothing is copied."""

    whole: NodeSets
    hidden: np.ndarray

    @classmethod
    def without(cls, whole: NodeSets, sets: np.ndarray, members: np.ndarray) -> "MaskedSets":
        places = np.unique(_places(*whole.rows, sets, members))
        return cls(whole, places[places >= 0])

    def hides(self, sets: np.ndarray, members: np.ndarray) -> np.ndarray:
        return np.isin(_places(*self.whole.rows, sets, members), self.hidden)

    def sizes(self, sets: np.ndarray) -> np.ndarray:
        return self._starts(sets + 1) - self._starts(sets)

    def drawn(self, sets: np.ndarray, most: int, seed: int) -> NodeSets:
        """Each of `sets` or, of a larger one, `most` distinct members, all equally likely."""
        indptr, ranks = _draw(self._starts(sets), self.sizes(sets), most, seed)
        skipped = (self.hidden - np.arange(len(self.hidden))).searchsorted(ranks, side="right")
        return NodeSets(indptr, self.whole.members[ranks + skipped])

    def _starts(self, sets: np.ndarray) -> np.ndarray:
        """Counted in the members that are left."""
        starts = self.whole.indptr[sets]
        return starts - self.hidden.searchsorted(starts)


@kernel
def _places(indptr: np.ndarray, members: np.ndarray, sets: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where each wanted member is in its set, or -1."""
    places = np.full(len(sets), -1, np.int64)
    for row in range(len(sets)):
        start, end = indptr[sets[row]], indptr[sets[row] + 1]
        place = start + np.searchsorted(members[start:end], wanted[row])
        if place < end and members[place] == wanted[row]:
            places[row] = place
    return places


@kernel
def _draw(starts: np.ndarray, sizes: np.ndarray, most: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Floyd's sampling of each range, kept sorted by insertion."""
    indptr = np.zeros(len(sizes) + 1, np.int64)
    for row in range(len(sizes)):
        indptr[row + 1] = indptr[row] + min(sizes[row], most)
    ranks = np.empty(indptr[-1], np.int64)
    for row in range(len(sizes)):
        first, end = indptr[row], indptr[row + 1]
        for place in range(first, end):
            choices = sizes[row] - (end - place) + 1
            rank = choices - 1 if sizes[row] <= most else int(uniform(seed + place) * choices)
            slot = place
            while slot > first and ranks[slot - 1] >= starts[row] + rank:
                slot -= 1
            if slot < place and ranks[slot] == starts[row] + rank:
                slot, rank = place, choices - 1
            for later in range(place, slot, -1):
                ranks[later] = ranks[later - 1]
            ranks[slot] = starts[row] + rank
    return indptr, ranks
