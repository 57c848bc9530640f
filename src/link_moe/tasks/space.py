"""Which pairs may be links, and drawing those that are not."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch

from link_moe.errors import LinkMoeError
from link_moe.graph import Graph, Pairs
from link_moe.graph.keys import distinct_keys

_KEYS_AT_ONCE, _NUMBERS_AT_ONCE = 2**20, 2**18


class PairSpace:
    """The pairs that the graph `known` could link, and does not: never a self pair, nor two nodes of one side,
    nor nodes of two graphs of a collection.

    In a timed graph a node without a link has not arrived yet, and is in no pair unless `with_absent` is set.
    """

    def __init__(self, known: Graph, with_absent: bool = False) -> None:
        self.known, self._with_absent = known, with_absent

    @cached_property
    def present(self) -> np.ndarray:
        """Booleans [N]."""
        everyone = self._with_absent or self.known.link_times is None or self.known.extras.repeats
        return np.ones(self.known.num_nodes, bool) if everyone else self.known.simple().degree > 0

    def arrived(self, pairs: Pairs) -> np.ndarray:
        """Booleans [P]: whether both ends are present."""
        source, target = pairs.ends()
        return self.present[source] & self.present[target]

    def allows(self, pairs: Pairs) -> np.ndarray:
        """Booleans [P]: whether each pair is in the space."""
        source, target = pairs.ends()
        apart = source != target if self._side is None else self._side[source] != self._side[target]
        apart = apart if self._part is None else apart & (self._part[source] == self._part[target])
        return apart & self.arrived(pairs) & ~self.known.settled.contains(pairs)

    def count(self) -> int:
        known, (first, second) = self.known.settled, map(len, self._ends)
        ordered = first * (first - 1) if self._side is None else 2 * first * second
        ordered = ordered if self._part is None else int(self._sizes @ (self._sizes - 1))
        loops = int((known.links.source == known.links.target).sum()) if known.num_relations else 0
        return (ordered if known.directed else ordered // 2) * max(known.num_relations, 1) - known.num_links + loops

    def sample(self, count: int, rng: np.random.Generator, distinct: bool = False) -> Pairs:
        """Exactly `count` uniform pairs or, if they must be `distinct`, as many of those as there are."""
        available = self.count()
        if available == 0:
            raise LinkMoeError("the graph has no missing link: every pair of nodes is joined")
        if available <= 2 * count + self.known.num_links:
            # Rejection would crawl here, and listing every pair costs a small multiple of the links and the count.
            keys = self.keys()
            return self.known.pairs_of(rng.permutation(keys)[:count] if distinct else rng.choice(keys, count))
        keys = np.empty(0, np.int64)
        while len(keys) < count:
            drawn = rng.integers(math.prod(self._radix), size=(count - len(keys)) * 9 // 8 + 16)
            keys = np.concatenate([keys, self._keys_numbered(drawn)])
            if distinct:
                keys = keys[np.sort(np.unique(keys, return_index=True)[1])]
        return self.known.pairs_of(keys[:count])

    def keys(self) -> np.ndarray:
        """Every pair, as sorted `Graph.keys`."""
        size = math.prod(self._radix)
        pieces = (np.arange(start, min(start + _NUMBERS_AT_ONCE, size)) for start in range(0, size, _NUMBERS_AT_ONCE))
        return distinct_keys(np.concatenate([np.empty(0, np.int64), *map(self._keys_numbered, pieces)]))

    def keys_from(self, nodes: np.ndarray, relations: Sequence[int]) -> np.ndarray:
        """Those that start at one of `nodes` and, if typed, have one of `relations`."""
        source, target = map(torch.from_numpy, self.reach_of(nodes))
        parts = [Pairs(source, target, torch.full_like(source, each)) for each in relations] or [Pairs(source, target)]
        return distinct_keys(np.concatenate([self.known.keys(pairs)[self.allows(pairs)] for pairs in parts]))

    def reach_of(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each of `nodes` with every node of its graph, itself too."""
        part = np.zeros(len(nodes), np.int64) if self._part is None else self._part[nodes]
        sizes, first = self._sizes[part], (self._sizes.cumsum() - self._sizes)[part]
        return np.repeat(nodes, sizes), np.arange(sizes.sum()) + np.repeat(first - sizes.cumsum() + sizes, sizes)

    @property
    def most_partners(self) -> int:
        return int(self._sizes.max())

    # Lists of each node's new links.

    @property
    def owners(self) -> np.ndarray:
        """The nodes that get a list of their own: all, or the sources of a two-sided graph."""
        return np.arange(self.known.num_nodes) if self._side is None else np.flatnonzero(~self._side)

    @property
    def has_users(self) -> bool:
        """Whether the owners are a side of their own, as a recommender's users are."""
        return self._side is not None

    @property
    def lists_per_pair(self) -> int:
        return 1 if self.known.directed or self._side is not None else 2

    def listing_ends(self, pairs: Pairs) -> np.ndarray:
        """[1 or 2, P]: the nodes on whose lists each pair may stand. For an undirected pair those are both its ends."""
        return np.stack(pairs.ends()[: 1 if self.known.directed else 2])

    def from_owners(self, pairs: Pairs, owners: np.ndarray) -> Pairs:
        """Each pair with its owner as the source, unless the sides settle which end that is."""
        first = torch.from_numpy(owners)
        return Pairs(first, pairs.source + pairs.target - first, pairs.relation) if self._side is None else pairs

    @cached_property
    def _side(self) -> np.ndarray | None:
        return None if self.known.side is None else self.known.side.cpu().numpy()

    @property
    def _part(self) -> np.ndarray | None:
        return self.known.extras.part

    @cached_property
    def _sizes(self) -> np.ndarray:
        """Of the graphs of a collection, whose nodes stand in their order, or of the one graph."""
        return np.array([self.known.num_nodes]) if self._part is None else np.bincount(self._part)

    @cached_property
    def _ends(self) -> list[np.ndarray]:
        sides = (True, True) if self._side is None else (~self._side, self._side)
        return [np.flatnonzero(self.present & side) for side in sides]

    @property
    def _radix(self) -> tuple[int, ...]:
        """Numbers every (first node, second node, relation, whether reversed)."""
        if self._part is not None:
            return (int(self._sizes @ self._sizes),)
        orders = 2 if self.known.directed and self._side is not None else 1
        return *map(len, self._ends), max(self.known.num_relations, 1), orders

    def _keys_numbered(self, numbers: np.ndarray) -> np.ndarray:
        if self._part is not None:
            part = (ends := np.square(self._sizes).cumsum()).searchsorted(numbers, side="right")
            size = self._sizes[part]
            within = np.column_stack(np.divmod(numbers - ends[part] + size**2, size))
            pairs = Pairs.from_array(within + (self._sizes.cumsum()[part] - size)[:, None])
            return self.known.keys(pairs)[self.allows(pairs)]
        first, second, relation, reverse = np.unravel_index(numbers, self._radix)
        u, v = self._ends[0][first], self._ends[1][second]
        columns = [np.where(reverse, v, u), np.where(reverse, u, v), relation]
        pairs = Pairs.from_array(np.stack(columns[: 3 if self.known.num_relations else 2], axis=1))
        return self.known.keys(pairs)[(u != v) & ~self.known.settled.contains(pairs)]


def keys_that(graph: Graph, keys: np.ndarray, test: Callable[[Pairs], np.ndarray]) -> np.ndarray:
    """Booleans: whether the pair of each of these `Graph.keys` passes. Only a few are unpacked at a time."""
    pieces = np.split(keys, range(_KEYS_AT_ONCE, len(keys), _KEYS_AT_ONCE))
    return np.concatenate([test(graph.pairs_of(piece)) for piece in pieces])


def among_sorted(keys: np.ndarray, listed: np.ndarray) -> np.ndarray:
    """`np.isin`, without sorting or copying the many `listed` keys."""
    return listed.searchsorted(keys) < listed.searchsorted(keys, side="right")
