"""The pairs that are worth scoring when a graph has too many to score them all."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
import torch

from link_moe.graph import Graph, Pairs
from link_moe.graph.kernels.nearby import nearby_nodes
from link_moe.graph.kernels.parallel import runs_within
from link_moe.heuristics.lookalikes import lookalikes
from link_moe.heuristics.typed.candidates import proposed_triples

PER_NODE = 30
_PER_NEIGHBOUR = 2.0
_MOST_FOR_DEGREES = 1_000_000
_TOP_SHARE = 0.15
_PAIRS_AT_ONCE = 2**20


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
    if graph.num_relations:
        triples, place = proposed_triples(graph, quota)
        return _merged([2 * graph.keys(triples) + (place >= _TOP_SHARE * quota[triples.ends()[0]])])
    indptr, target = nearby_nodes(graph, quota, lookalikes(graph, PER_NODE, graph.shape.budget.cell_size))
    marked = []
    for nodes in runs_within(np.diff(indptr), _PAIRS_AT_ONCE):
        source = np.repeat(nodes, indptr[nodes + 1] - indptr[nodes])
        places = indptr[nodes[0]] + np.arange(len(source))
        pairs = Pairs(torch.from_numpy(source), torch.from_numpy(target[places]).long())
        is_top = places - indptr[source] < _TOP_SHARE * quota[source]
        marked += [2 * graph.keys(way) + ~is_top for way in (pairs, pairs.flipped())[: 1 + graph.directed]]
    if graph.directed:  # the way back along every link that has none
        back = graph.links.flipped().to("cpu")
        marked.append(2 * graph.keys(back)[~graph.contains(back)])
    return _merged(marked)


def _merged(marked: list[np.ndarray]) -> NearPairs:
    """Each number is twice a key, plus 1 unless it is a top pair. So a pair's top proposal sorts first."""
    numbers = np.concatenate(marked)
    marked.clear()
    numbers.sort()
    is_top = numbers.astype(np.uint8) % 2 == 0
    numbers >>= 1
    is_first = np.ones(len(numbers), bool)
    is_first[1:] = numbers[1:] != numbers[:-1]
    return NearPairs(numbers[is_first], is_top[is_first])
