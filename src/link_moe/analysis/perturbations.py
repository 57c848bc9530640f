"""The 11 single-graph perturbations of GTaxoGym, the code of "Taxonomy of Benchmarks in Graph Representation Learning".

Filters, degrees and fragments ignore direction. Rewiring keeps it, and keeps the two sides apart.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from link_moe.graph import Graph, Pairs

ORIGINAL, FEATURES, STRUCTURE = "Original", "features", "structure"
_MOST_REDRAWS = 100


@dataclass(frozen=True)
class Perturbation:
    """`change(graph, whole, rng)` gives new features [N, F] or new links [L, 2], by its `kind`.

    `graph` is `whole` or a part of it, and all parts get the same feature columns.
    """

    kind: str
    meaning: str
    change: Callable[[Graph, Graph, np.random.Generator], Any]

    def apply(self, graph: Graph, whole: Graph, rng: np.random.Generator) -> Graph:
        changed = self.change(graph, whole, rng)
        if self.kind == FEATURES:
            return rebuilt(graph, graph.links.array(), changed)
        return rebuilt(graph, changed, graph.features)


def rebuilt(graph: Graph, links: np.ndarray, x: Any) -> Graph:
    """A graph of the same nodes and kind, without times or weights."""
    return Graph(links.T, graph.num_nodes, x=x, directed=graph.directed, side=graph.side)


def _one_hot_degree(graph: Graph, whole: Graph, rng: np.random.Generator) -> sparse.csr_array:
    degrees = np.unique(whole.simple().degree)
    column = degrees.searchsorted(graph.simple().degree)
    rows = np.arange(graph.num_nodes)
    return sparse.csr_array((np.ones(len(rows)), (rows, column)), (len(rows), len(degrees)))


def _band(band: int, graph: Graph, whole: Graph, rng: np.random.Generator) -> np.ndarray:
    """P²X, (P - P²)X or (I - P)X, with P = (I + D^-1/2 A D^-1/2) / 2."""
    graph = graph.simple()
    scale = sparse.diags_array(np.maximum(graph.degree, 1) ** -0.5)
    step = (sparse.eye_array(graph.num_nodes) + scale @ graph.adjacency() @ scale) / 2
    x = graph.x.numpy()
    once = step @ x
    twice = step @ once
    return (twice, once - twice, x - once)[band]


def _rewired(graph: Graph, whole: Graph, rng: np.random.Generator) -> np.ndarray:
    """A quarter as many swaps as links: (a, b), (c, d) become (a, d), (c, b). A dense graph may allow fewer."""
    links = graph.links.array()
    if graph.side is not None:
        links = np.where(graph.side.numpy()[links[:, :1]], links[:, ::-1], links)
    untouched, taken, wanted = np.ones(len(links), bool), graph.keys(graph.links), len(links) // 4
    for _ in range(_MOST_REDRAWS):
        if not wanted:
            break
        free = rng.permutation(np.flatnonzero(untouched))
        swaps = free[: len(free) // 2 * 2].reshape(-1, 2)
        ends = links[swaps]  # [swaps, 2 links, 2 ends]
        if not graph.directed and graph.side is None:
            turned = rng.random(len(ends)) < 0.5
            ends[turned, 1] = ends[turned, 1, ::-1]
        ends[:, :, 1] = ends[:, ::-1, 1].copy()
        keys = graph.keys(Pairs.from_array(ends.reshape(-1, 2)))
        _, place, repeats = np.unique(keys, return_inverse=True, return_counts=True)
        new = ((repeats[place] == 1) & ~np.isin(keys, taken)).reshape(-1, 2)
        made = np.flatnonzero((new & (ends[:, :, 0] != ends[:, :, 1])).all(axis=1))[:wanted]
        links[swaps[made]], untouched[swaps[made]] = ends[made], False
        taken, wanted = np.append(taken, keys.reshape(-1, 2)[made]), wanted - len(made)
    return links


def fragments(graph: Graph, hops: int, rng: np.random.Generator) -> np.ndarray:
    """[N]: the centre of each node's fragment. A random free node takes all within `hops` through free nodes."""
    graph = graph.simple()
    starts, neighbours, centres = graph.indptr.tolist(), graph.indices.tolist(), [-1] * graph.num_nodes
    for centre in rng.permutation(graph.num_nodes).tolist():
        reached = {centre} if centres[centre] < 0 else set()
        for hop in range(hops + 1):
            for node in reached:
                centres[node] = centre
            if hop < hops:
                reached = {v for u in reached for v in neighbours[starts[u] : starts[u + 1]] if centres[v] < 0}
    return np.array(centres)


def _within_fragments(hops: int, graph: Graph, whole: Graph, rng: np.random.Generator) -> np.ndarray:
    links = graph.links.array()
    first, second = fragments(graph, hops, rng)[links].T
    return links[first == second]


PERTURBATIONS = {
    ORIGINAL: Perturbation("none", "nothing changed", lambda graph, whole, rng: graph.links.array()),
    "NoNodeFtrs": Perturbation(FEATURES, "no features", lambda graph, whole, rng: np.ones((graph.num_nodes, 1))),
    "RandFtrs": Perturbation(
        FEATURES, "one random feature", lambda graph, whole, rng: rng.uniform(-1, 1, (graph.num_nodes, 1))
    ),
    "NodeDeg": Perturbation(FEATURES, "the degree as the only feature", _one_hot_degree),
    "LowPass": Perturbation(FEATURES, "features smoothed over the links", partial(_band, 0)),
    "MidPass": Perturbation(FEATURES, "the features' middle band", partial(_band, 1)),
    "HighPass": Perturbation(FEATURES, "features less the neighbours'", partial(_band, 2)),
    "NoEdges": Perturbation(STRUCTURE, "no links", lambda graph, whole, rng: np.empty((0, 2), int)),
    "RandRewire": Perturbation(STRUCTURE, "half the links rewired", _rewired),
    "Frag-k1": Perturbation(STRUCTURE, "cut into 1-hop fragments", partial(_within_fragments, 1)),
    "Frag-k2": Perturbation(STRUCTURE, "cut into 2-hop fragments", partial(_within_fragments, 2)),
    "Frag-k3": Perturbation(STRUCTURE, "cut into 3-hop fragments", partial(_within_fragments, 3)),
}
