"""Drawing pairs that are not links."""

from collections.abc import Callable

import numpy as np
import torch

from link_moe.errors import LinkMoeError
from link_moe.graph import Graph, Pairs
from link_moe.graph.graph import distinct_keys

_KEYS_AT_ONCE = 2**20


def present_nodes(graph: Graph) -> np.ndarray:
    """Booleans [N]. In a timed graph, a node that has no link has not arrived yet, and is in no negative."""
    return np.ones(graph.num_nodes, bool) if not graph.shape.timed else graph.simple().degree > 0


def both_present(graph: Graph, pairs: Pairs) -> np.ndarray:
    """Booleans [P]: whether both ends have arrived."""
    present, (source, target) = present_nodes(graph), pairs.ends()
    return present[source] & present[target]


def keys_that(graph: Graph, keys: np.ndarray, test: Callable[[Pairs], np.ndarray]) -> np.ndarray:
    """Booleans: whether the pair of each of these `Graph.keys` passes. Only a few are unpacked at a time."""
    pieces = np.split(keys, range(_KEYS_AT_ONCE, len(keys), _KEYS_AT_ONCE))
    return np.concatenate([test(graph.pairs_of(piece)) for piece in pieces])


def among_sorted(keys: np.ndarray, listed: np.ndarray) -> np.ndarray:
    """`np.isin`, without sorting or copying the many `listed` keys."""
    return listed.searchsorted(keys) < listed.searchsorted(keys, side="right")


def count_non_links(graph: Graph, with_absent: bool = False) -> int:
    """How many pairs of present nodes could be links and are not: never a self pair, nor two nodes of one side."""
    space = _PairSpace(graph, with_absent)
    first, second = len(space.first), len(space.second)
    ordered = first * (first - 1) if graph.side is None else 2 * first * second
    loops = int((graph.links.source == graph.links.target).sum()) if graph.num_relations else 0
    return (ordered if graph.directed else ordered // 2) * max(graph.num_relations, 1) - graph.num_links + loops


def sample_non_links(graph: Graph, count: int, rng: np.random.Generator, distinct: bool = False) -> Pairs:
    """Exactly `count` uniform non-links or, if they must be `distinct`, as many of those as there are."""
    available = count_non_links(graph)
    if available == 0:
        raise LinkMoeError("the graph has no missing link: every pair of nodes is joined")
    space = _PairSpace(graph)
    if available <= 2 * count + graph.num_links:
        # Rejection would crawl here, and listing every pair costs a small multiple of the links and the count.
        keys = space.every_non_link_key()
        return graph.pairs_of(rng.permutation(keys)[:count] if distinct else rng.choice(keys, count))
    keys = np.empty(0, np.int64)
    while len(keys) < count:
        drawn = rng.integers(space.size, size=(count - len(keys)) * 9 // 8 + 16)
        keys = np.concatenate([keys, space.non_link_keys(drawn)])
        if distinct:
            keys = keys[np.sort(np.unique(keys, return_index=True)[1])]
    return graph.pairs_of(keys[:count])


def every_non_link(graph: Graph) -> np.ndarray:
    """As sorted `Graph.keys`, among absent nodes too."""
    return _PairSpace(graph, with_absent=True).every_non_link_key()


class _PairSpace:
    """Numbers every (first node, second node, relation, whether reversed) that the graph's kind allows."""

    def __init__(self, graph: Graph, with_absent: bool = False) -> None:
        self.graph, present = graph, present_nodes(graph) | with_absent
        if graph.side is None:
            self.first = self.second = np.flatnonzero(present)
        else:
            side = graph.side.cpu().numpy()
            self.first, self.second = np.flatnonzero(present & ~side), np.flatnonzero(present & side)
        orders = 2 if graph.directed and graph.side is not None else 1
        self.radix = (len(self.first), len(self.second), max(graph.num_relations, 1), orders)
        self.size = int(np.prod(self.radix))

    def every_non_link_key(self) -> np.ndarray:
        pieces = (np.arange(start, min(start + 2**18, self.size)) for start in range(0, max(self.size, 1), 2**18))
        return distinct_keys(np.concatenate([self.non_link_keys(numbers) for numbers in pieces]))

    def non_link_keys(self, numbers: np.ndarray) -> np.ndarray:
        first, second, relation, reverse = np.unravel_index(numbers, self.radix)
        u, v = self.first[first], self.second[second]
        columns = [np.where(reverse, v, u), np.where(reverse, u, v), relation]
        pairs = Pairs.from_array(np.stack(columns[: 3 if self.graph.num_relations else 2], axis=1))
        return self.graph.keys(pairs[torch.from_numpy((u != v) & ~self.graph.contains(pairs))])
