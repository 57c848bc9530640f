"""Smaller and differently sampled graphs from each graph of the corpus. A few dozen alone would be learned by heart."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.sparse.csgraph import connected_components

from link_moe.graph import Graph

_LEAST_LINKS, _MOST_LINKS, _MOST_WHOLE = 150, 20_000, 130_000
_LEAST_OPEN = 3  # non-links for each link

Sampling = Callable[[Graph, int, np.random.Generator], Graph]


def variants_of(graph: Graph, count: int, rng: np.random.Generator) -> Iterator[Graph]:
    """The graph itself, unless it is large, and up to `count` samples of it. A small graph yields fewer."""
    if graph.num_links <= _MOST_WHOLE:
        yield graph
    for _ in range(count if graph.num_links > 1000 else count // 2):
        most = min(graph.num_links, _MOST_LINKS)
        size = int(np.exp(rng.uniform(np.log(min(2 * _LEAST_LINKS, most)), np.log(most))))
        sampling = (_region, _region, _thinned, _surveyed, _two_sided)[rng.integers(5)]
        found = sampling(graph, size, rng)
        if _LEAST_LINKS <= found.num_links <= found.num_nodes**2 / 2 / (1 + _LEAST_OPEN):
            yield found


def _region(graph: Graph, size: int, rng: np.random.Generator) -> Graph:
    """The links among the nodes that are nearest to a few seeds, by a noisy PageRank."""
    ends = np.stack(graph.links.ends())
    return _of_first(ends, _order_around(graph, rng)[ends].max(axis=0), size)


def _thinned(graph: Graph, size: int, rng: np.random.Generator) -> Graph:
    """A region of which only some links were seen."""
    share = rng.uniform(0.2, 0.8)
    ends = np.stack(_region(graph, int(size / share), rng).links.ends())
    return linked(ends[:, rng.random(ends.shape[1]) < share])


def _surveyed(graph: Graph, size: int, rng: np.random.Generator) -> Graph:
    """Every link of some nodes, as a crawl or a screen gives them."""
    ends = np.stack(graph.links.ends())
    order = _order_around(graph, rng) if rng.random() < 0.5 else rng.permutation(graph.num_nodes)
    return _of_first(ends, order[ends].min(axis=0), size)


def _two_sided(graph: Graph, size: int, rng: np.random.Generator) -> Graph:
    """A region with its own two sides, if it has any, or else its links across a random cut."""
    region = _region(graph, 2 * size, rng)
    side = _own_sides(region)
    side = rng.random(region.num_nodes) < rng.uniform(0.15, 0.5) if side is None else side ^ (rng.random() < 0.5)
    ends = np.stack(region.links.ends())
    return linked(ends[:, side[ends[0]] != side[ends[1]]], side if rng.random() < 0.7 else None)


def _own_sides(graph: Graph) -> np.ndarray | None:
    """A graph has two sides if no node meets its own copy in the double cover."""
    size, (source, target) = graph.num_nodes, graph.links.ends()
    cover = Graph(np.hstack([[source, target + size], [target, source + size]]), 2 * size)
    first, second = connected_components(cover.adjacency())[1].reshape(2, size)
    return None if (first == second).any() else first < second


def _order_around(graph: Graph, rng: np.random.Generator) -> np.ndarray:
    """Each node's place in an order that starts at the seeds."""
    adjacency, seeds = graph.adjacency(), np.zeros(graph.num_nodes)
    seeds[rng.integers(graph.num_nodes, size=int(np.exp(rng.uniform(0, 4))))] = 1
    rank = seeds
    for _ in range(40):
        rank = 0.1 * seeds + 0.9 * (adjacency @ (rank / graph.degree))
    nearness = np.log(rank + 1e-30) - rng.uniform(0.3, 1) * np.log(graph.degree) + 0.5 * rng.normal(size=len(rank))
    return np.argsort(np.argsort(-nearness))


def _of_first(ends: np.ndarray, turn: np.ndarray, size: int) -> Graph:
    return linked(ends[:, np.argsort(turn, kind="stable")[:size]])


def linked(ends: np.ndarray, side: np.ndarray | None = None) -> Graph:
    """Without the nodes that have no link, as an edge list would have it."""
    nodes, renumbered = np.unique(ends, return_inverse=True)
    return Graph(renumbered.reshape(ends.shape), len(nodes), side=None if side is None else side[nodes])
