"""The pairs that are worth scoring when a graph has too many to score them all."""

from dataclasses import dataclass
from itertools import chain
from weakref import WeakKeyDictionary

import numpy as np
import torch

from link_moe.device.lists import Reach
from link_moe.graph import Graph, Pairs
from link_moe.graph.keys import distinct_keys
from link_moe.heuristics.blocks import HUGE, LARGE, by_size
from link_moe.heuristics.nearest import cell_size_for, nearest_neighbours
from link_moe.heuristics.rules import rules_of
from link_moe.kernels.compiling import runs_within
from link_moe.kernels.nearby import USUAL_REACH, nearby_nodes
from link_moe.processes import job

PER_NODE = 30
_PER_NEIGHBOUR, _MOST_FOR_DEGREES, _TOP_SHARE = 2.0, 1_000_000, 0.15
_FEWEST_PARTNERS = 4
_PAIRS_AT_ONCE = 2**20


@dataclass(frozen=True)
class NearPairs:
    """Non-links, as sorted `Graph.keys`, and whether each is among the best few of one of its ends."""

    keys: np.ndarray
    is_top: np.ndarray


_usual: WeakKeyDictionary[Graph, NearPairs] = WeakKeyDictionary()


def near_pairs(graph: Graph) -> NearPairs:
    """Of the usual size. The experts, the gate and the lists of one run all ask for the same ones."""
    if not all(job().gathered(graph in _usual)):
        _usual[graph] = wider_near_pairs(graph, usual_per_node(graph))
    return _usual[graph]


def usual_per_node(graph: Graph) -> int:
    return round(by_size(graph.num_nodes, {LARGE: PER_NODE, HUGE: 8}))


def _reach_for(graph: Graph) -> Reach:
    limits = zip(USUAL_REACH, (60, 6, 4e-3), strict=True)
    longest, alike, tolerance = (by_size(graph.num_nodes, {LARGE: usual, HUGE: least}) for usual, least in limits)
    return USUAL_REACH if graph.num_nodes <= LARGE else Reach(round(longest), round(alike), tolerance)


def wider_near_pairs(graph: Graph, per_node: int) -> NearPairs:
    """Each node proposes `per_node` partners and more the more links it has, since it then lacks more too.

    The processes of a job divide the nodes among them. So all get the same pairs, however a GPU breaks ties.
    """
    if graph.extras.part is not None:  # small graphs have all their pairs scored
        return NearPairs(np.empty(0, np.int64), np.empty(0, bool))
    simple = graph.simple()
    slope = min(_PER_NEIGHBOUR, max(_MOST_FOR_DEGREES, simple.num_links) / max(simple.degree.sum(), 1))
    quota = np.minimum(per_node + (slope * simple.degree).astype(np.int64), graph.num_nodes)
    if graph.num_relations:
        triples, place = proposed_triples(graph, quota)
        return merged([2 * graph.keys(triples) + (place >= _TOP_SHARE * quota[triples.ends()[0]])])
    suggested = np.empty((graph.num_nodes, 0), np.int64)
    if graph.num_nodes <= LARGE or graph.features is not None:  # else a cell is too small a share of the graph
        suggested = nearest_neighbours(graph, usual_per_node(graph), cell_size_for(graph.num_nodes))
    quotas = [quota * (np.arange(graph.num_nodes) % job().size == rank) for rank in range(job().size)]
    marked = [*chain.from_iterable(job().mapped(lambda own: _marked_partners(graph, own, suggested), quotas))]
    if graph.directed:  # the reverse of every link that has none
        back = graph.links.flipped().to("cpu")
        marked.append(2 * graph.keys(back)[~graph.contains(back)])
    if graph.extras.repeats:
        marked.append(2 * graph.keys(graph.links))
    return merged(marked)


def _marked_partners(graph: Graph, quota: np.ndarray, suggested: np.ndarray) -> list[np.ndarray]:
    """For `merged`."""
    (indptr, target), marked = nearby_nodes(graph, quota, suggested, _reach_for(graph)), []
    for nodes in runs_within(np.diff(indptr), _PAIRS_AT_ONCE):
        source = np.repeat(nodes, indptr[nodes + 1] - indptr[nodes])
        places = indptr[nodes[0]] + np.arange(len(source))
        pairs = Pairs(torch.from_numpy(source), torch.from_numpy(target[places]).long())
        is_top = places - indptr[source] < _TOP_SHARE * quota[source]
        marked += [2 * graph.keys(way) + ~is_top for way in (pairs, pairs.flipped())[: 1 + graph.directed]]
    return marked


def few_near_pairs(graph: Graph, most: int) -> tuple[Pairs, int]:
    """The nearest partners of the best-linked nodes, `most` in all, and the count of those nodes."""
    if graph.num_relations:
        near = near_pairs(graph)
        return graph.pairs_of(_spread(near.keys[near.is_top], most)), graph.num_nodes
    simple, budget = graph.simple(), most // 3 if graph.directed else most
    owners = np.argsort(-simple.degree, kind="stable")[: budget // _FEWEST_PARTNERS]
    quota = np.zeros(graph.num_nodes, np.int64)
    quota[owners] = min(budget // len(owners), graph.num_nodes)
    indptr, partners = nearby_nodes(graph, quota, np.empty((graph.num_nodes, 0), np.int64))
    ends = np.column_stack([np.repeat(np.arange(graph.num_nodes), np.diff(indptr)), partners])
    if graph.directed:  # both ways, and reverse links
        ends = np.vstack([ends, _spread(simple.links.array(), budget // 2)])
        ends = np.vstack([ends, ends[:, ::-1]])
    pairs = Pairs.from_array(ends)
    return graph.pairs_of(distinct_keys(graph.keys(pairs)[~graph.contains(pairs)])), len(owners)


def _spread(rows: np.ndarray, most: int) -> np.ndarray:
    return rows[:: len(rows) // most + 1]


def merged(marked: list[np.ndarray]) -> NearPairs:
    """Each number is twice a key, plus 1 unless it is a top pair. So a pair's top proposal sorts first."""
    numbers = np.concatenate(marked)
    marked.clear()
    numbers.sort()
    is_top = numbers.astype(np.uint8) % 2 == 0
    numbers >>= 1
    is_first = np.ones(len(numbers), bool)
    is_first[1:] = numbers[1:] != numbers[:-1]
    return NearPairs(numbers[is_first], is_top[is_first])


def proposed_triples(graph: Graph, quota: np.ndarray) -> tuple[Pairs, np.ndarray]:
    """For each head its `quota` best non-links, by the summed confidence of their rules, and each one's place."""
    rules = rules_of(graph)
    found = (rules.paths.table.sign() @ rules.confidence).tocoo()
    rows = np.column_stack([*np.divmod(rules.paths.pairs[found.row], graph.num_nodes), found.col])
    is_open = (rows[:, 0] != rows[:, 1]) & ~graph.contains(Pairs.from_array(rows))
    rows = rows[is_open][np.lexsort((-found.data[is_open], rows[is_open, 0]))]
    place = np.arange(len(rows)) - rows[:, 0].searchsorted(rows[:, 0])
    kept = place < quota[rows[:, 0]]
    return Pairs.from_array(rows[kept]), place[kept]
