"""Links as sorted integers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

Columns = Sequence[np.ndarray]  # sources, targets and, in a typed graph, relations


@dataclass(frozen=True)
class KeySpace:
    """Numbers each (source, target, relation) in mixed radix, so that links are merged and found in one array."""

    num_nodes: int
    num_relations: int
    directed: bool

    def pack(self, columns: Columns) -> np.ndarray:
        if (len(columns) == 3) != (self.num_relations > 0):
            raise ValueError("Pairs need a relation exactly when the graph has edge types.")
        radix = (self.num_nodes, self.num_nodes, self.num_relations)[: len(columns)]
        try:
            return np.asarray(np.ravel_multi_index(tuple(columns), radix), np.int64)
        except ValueError as error:
            raise ValueError(f"An index lies outside {self.num_nodes} nodes or their relations.") from error

    def unpack(self, keys: np.ndarray) -> np.ndarray:
        """[2, E], or [3, E] with the relations."""
        columns = np.empty((3 if self.num_relations else 2, len(keys)), np.int64)
        if self.num_relations:
            keys, columns[2] = np.divmod(keys, self.num_relations)
        # NumPy divides by a constant in vector lanes, but takes remainders one by one.
        np.floor_divide(keys, self.num_nodes, out=columns[0])
        np.subtract(keys, np.multiply(columns[0], self.num_nodes, out=columns[1]), out=columns[1])
        return columns

    def require_sorted(self, keys: np.ndarray) -> None:
        """The kernels check no bounds, and rely on this."""
        end = self.num_nodes**2 * max(self.num_relations, 1)
        is_rising = keys.dtype == np.int64 and keys.ndim == 1 and (keys[1:] > keys[:-1]).all()
        if not is_rising or (len(keys) and not 0 <= keys[0] <= keys[-1] < end):
            raise ValueError(f"The links are not sorted, or lie outside {self.num_nodes} nodes.")

    def both_ways(self, columns: Columns) -> np.ndarray:
        """The keys of links and, if undirected, of their mirror copies."""
        keys = self.pack(columns)
        return keys if self.directed else np.concatenate([keys, self.pack(mirrored(columns))])

    def row_starts(self, keys: np.ndarray) -> np.ndarray:
        """[N + 1]: where the entries of each source begin among sorted `keys`."""
        return keys.searchsorted(np.arange(self.num_nodes + 1) * self.num_nodes * max(self.num_relations, 1))

    def targets(self, keys: np.ndarray, degree: np.ndarray) -> np.ndarray:
        """As int32, with no wide copy on the way: both terms wrap around, and their difference fits."""
        targets = (keys // self.num_relations if self.num_relations else keys).astype(np.int32)
        targets -= np.repeat((np.arange(self.num_nodes) * self.num_nodes).astype(np.int32), degree)
        return targets

    def merge(
        self, columns: Columns, weights: np.ndarray | None, times: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
        """The sorted keys of the entries that listed links make, and each entry's weight and time."""
        keys = self.both_ways(columns)
        keys.sort()  # in place: this is the largest array of a large graph
        keys = _without_repeats(keys)
        if weights is not None or times is not None:
            place = find(keys, self.pack(columns))[0]
        if weights is not None:
            listed = np.bincount(place, minlength=len(keys)) > 0
            totals = np.where(listed, np.bincount(place, weights, len(keys)), -np.inf)
            weights = self._larger_way(keys, totals).astype(np.float32)
        if times is not None:
            negated = np.full(len(keys), -np.inf)
            np.maximum.at(negated, place, -times)
            times = -self._larger_way(keys, negated)
        if self.num_relations or not (looped := columns[0][columns[0] == columns[1]]).size:
            return keys, weights, times
        return dropped(self.pack([looped, looped]), keys, weights, times)

    def _larger_way(self, keys: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Each entry's value or, if undirected and it is larger, its mirror copy's."""
        if self.directed:
            return values
        # The mirror copies are the same keys in another order, and mirroring undoes itself.
        return np.maximum(values, values[self.pack(mirrored(list(self.unpack(keys)))).argsort()])


def mirrored(columns: Columns) -> Columns:
    return [columns[1], columns[0], *columns[2:]]


def find(keys: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each of `wanted` belongs among sorted `keys`, and whether it is there."""
    # Searches in rising order stay in the cache, which repays the sort several times.
    order, places = wanted.argsort(), np.empty(len(wanted), np.int64)
    places[order] = keys.searchsorted(wanted[order])
    return places, keys.take(places, mode="clip") == wanted if len(keys) else np.zeros(len(wanted), bool)


def dropped(
    unwanted: np.ndarray, keys: np.ndarray, weights: np.ndarray | None, times: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
    """The entries whose keys are not `unwanted`."""
    places, found = find(keys, unwanted)
    keep = np.ones(len(keys), dtype=bool)
    keep[places[found]] = False
    return keys[keep], None if weights is None else weights[keep], None if times is None else times[keep]


def distinct_keys(keys: np.ndarray) -> np.ndarray:
    """`np.unique`, which hashes when asked for the values alone, and is then many times slower."""
    return _without_repeats(np.sort(keys, axis=None))


def _without_repeats(keys: np.ndarray) -> np.ndarray:
    first = np.ones(len(keys), dtype=bool)
    np.not_equal(keys[1:], keys[:-1], out=first[1:])
    return keys if first.all() else keys[first]
