"""The pairs that are worth scoring when a graph has too many to score them all."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
import torch

from link_moe.graph import Graph, Pairs
from link_moe.graph.kernels.nearby import nearby_nodes
from link_moe.heuristics.lookalikes import lookalikes

PER_NODE = 30
_PER_NEIGHBOUR = 2.0
_MOST_FOR_DEGREES = 1_000_000
_TOP_SHARE = 0.15


@dataclass(frozen=True)
class NearPairs:
    """Non-links, as sorted `Graph.keys`, and whether each is among the best few of one of its ends."""

    keys: np.ndarray
    is_top: np.ndarray


_found: WeakKeyDictionary[Graph, NearPairs] = WeakKeyDictionary()


def near_pairs(graph: Graph) -> NearPairs:
    """Of the usual size. The experts, the gate and the lists of one run all ask for the same ones."""
    if graph not in _found:
        _found[graph] = wider_near_pairs(graph, PER_NODE)
    return _found[graph]


def wider_near_pairs(graph: Graph, per_node: int) -> NearPairs:
    """Each node proposes `per_node` partners and more the more links it has, since it then lacks more too."""
    simple = graph.simple()
    slope = min(_PER_NEIGHBOUR, max(_MOST_FOR_DEGREES, simple.num_links) / max(simple.degree.sum(), 1))
    quota = np.minimum(per_node + (slope * simple.degree).astype(np.int64), graph.num_nodes)
    indptr, target = nearby_nodes(graph, quota, lookalikes(graph, PER_NODE))
    source = np.repeat(np.arange(graph.num_nodes), np.diff(indptr))
    is_top = np.arange(len(source)) - indptr[source] < _TOP_SHARE * quota[source]
    pairs = Pairs(torch.from_numpy(source), torch.from_numpy(target).long())
    if graph.directed:  # both ways, and the way back along every link that has none
        back = graph.links.flipped().to("cpu")
        back = back[torch.from_numpy(~graph.contains(back))]
        pairs = Pairs.concat(pairs, pairs.flipped(), back)
        is_top = np.concatenate([is_top, is_top, np.ones(len(back), bool)])
    proposed = graph.keys(pairs)
    keys, places = np.unique(proposed, return_inverse=True)
    return NearPairs(keys, np.bincount(places, is_top, len(keys)) > 0)
