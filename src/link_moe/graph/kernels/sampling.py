"""Drawing a few members of sets of nodes, at a cost that does not grow with the sets."""

from dataclasses import dataclass

import numpy as np

from link_moe.graph.kernels.hashing import uniform
from link_moe.graph.kernels.parallel import kernel
from link_moe.graph.kernels.sets import NodeSets


@dataclass(frozen=True)
class MaskedSets:
    """`whole` without the members at the sorted, distinct places `hidden`. Nothing is copied."""

    whole: NodeSets
    hidden: np.ndarray

    @classmethod
    def without(cls, whole: NodeSets, sets: np.ndarray, members: np.ndarray) -> "MaskedSets":
        places = np.unique(places_of(whole.indptr, whole.members, sets, members))
        return cls(whole, places[places >= 0])

    def hides(self, sets: np.ndarray, members: np.ndarray) -> np.ndarray:
        return np.isin(places_of(self.whole.indptr, self.whole.members, sets, members), self.hidden)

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
def places_of(indptr: np.ndarray, members: np.ndarray, sets: np.ndarray, wanted: np.ndarray) -> np.ndarray:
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
