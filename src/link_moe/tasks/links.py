"""The task on links without types: plain, directed, two-sided or timed."""

import logging
from dataclasses import replace

import numpy as np
import torch

from link_moe.digests import derived_seed
from link_moe.errors import LinkMoeError, counted
from link_moe.graph import Graph, Pairs
from link_moe.graph.nodes import NodeIds
from link_moe.tasks.dataset import Dataset, graph_and_non_links
from link_moe.tasks.space import PairSpace
from link_moe.tasks.split import HeldOut, Parts, Split, assemble, require_non_links
from link_moe.tasks.triples import assemble_triples

log = logging.getLogger(__name__)

_VALID_PERCENT, _TEST_PERCENT = 5, 10
_LEAST_LINKS, _LEAST_HELD_OUT = 20, 2
_TRAIN, _VALID, _TEST = range(3)


def cut_dataset(data: Dataset, seed: int) -> Parts:
    whole, non_links = graph_and_non_links(data)
    parts = cut_graph(data.origin, data.nodes, whole, seed)
    return replace(parts, non_links=non_links, feature_encoder=data.feature_encoder)


def split_graph(name: str, nodes: NodeIds, whole: Graph, seed: int) -> Split:
    return cut_graph(name, nodes, whole, seed).assembled(seed)


def cut_graph(name: str, nodes: NodeIds, whole: Graph, seed: int) -> Parts:
    """Hold out 5% and 10% of the links, each with one fixed negative, and serve on them all."""
    if whole.num_links < _LEAST_LINKS:
        raise LinkMoeError(f"{name}: found {counted(whole.num_links, 'link')}; at least {_LEAST_LINKS} are needed")
    require_non_links(name, PairSpace(whole).count())
    rng = np.random.default_rng(derived_seed(seed, "split"))
    part = _at_random(whole, rng) if whole.link_times is None else _by_time(name, whole.link_times)
    valid, test = (whole.links[torch.from_numpy(part == each)] for each in (_VALID, _TEST))
    held_out = Pairs.concat(valid, test)
    graph, known, left_out = whole.without(held_out), whole, None
    if whole.link_times is not None:
        left_out = held_out[torch.from_numpy(~PairSpace(graph).arrived(held_out))]
        valid, test = _without_newcomers(name, graph, valid, test)
        known = graph.plus(Pairs.concat(valid, test))
        require_non_links(f"{name}, among the nodes that have training links", PairSpace(known).count())
    negatives = known.keys(PairSpace(known).sample(len(valid) + len(test), rng, distinct=True))
    cut = max(len(negatives) * len(valid) // (len(valid) + len(test)), 1)  # fewer only where non-links run out
    # Sorted, as a split folder's are, so that the folder of this split trains the same models.
    for_valid, for_test = (graph.pairs_of(np.sort(keys)) for keys in np.split(negatives, [cut]))
    return Parts(name, nodes, graph, HeldOut(valid, for_valid), HeldOut(test, for_test), whole, left_out=left_out)


def _held_out_sizes(num_links: int) -> list[int]:
    return [max(num_links * percent // 100, _LEAST_HELD_OUT) for percent in (_VALID_PERCENT, _TEST_PERCENT)]


def _at_random(whole: Graph, rng: np.random.Generator) -> np.ndarray:
    """Each link's part. A link and its reverse go together, since either gives the other away."""
    pair, sizes = np.arange(whole.num_links), np.ones(whole.num_links, np.int64)
    if whole.directed:
        ends = np.sort(np.stack(whole.links.ends()), axis=0)
        _, pair, sizes = np.unique(ends[0] * whole.num_nodes + ends[1], return_inverse=True, return_counts=True)
    order = rng.permutation(len(sizes))
    dealt = np.cumsum(sizes[order])
    num_valid, num_test = _held_out_sizes(whole.num_links)
    last_valid = dealt.searchsorted(num_valid)
    last_test = dealt.searchsorted(dealt[last_valid] + num_test)
    part = np.full(len(sizes), _TRAIN, np.int8)
    part[order[: last_test + 1]] = _TEST
    part[order[: last_valid + 1]] = _VALID
    return part[pair]


def _by_time(name: str, times: np.ndarray) -> np.ndarray:
    """Each link's part. The cuts fall between two times, as near to their shares as ties allow."""
    moments, counts = np.unique(times, return_counts=True)
    if len(moments) < 3:
        raise LinkMoeError(
            f"{name}: the links first appear at {counted(len(moments), 'distinct time')}; "
            "at least 3 are needed to train, validate and test in order of time"
        )
    later = len(times) - np.cumsum(counts)
    num_valid, num_test = _held_out_sizes(len(times))
    last_train = np.abs(later[:-2] - num_valid - num_test).argmin()
    last_valid = last_train + 1 + np.abs(later[last_train + 1 : -1] - num_test).argmin()
    part = moments[[last_train, last_valid]].searchsorted(times)
    log.info(
        "%s: by first appearance, %s links train, %s validate and %s test", name, *map("{:,}".format, np.bincount(part))
    )
    return part


def _without_newcomers(name: str, graph: Graph, valid: Pairs, test: Pairs) -> list[Pairs]:
    kept = [links[torch.from_numpy(PairSpace(graph).arrived(links))] for links in (valid, test)]
    lost = (
        f"{len(valid) - len(kept[0]):,} of {counted(len(valid), 'validation link')} and "
        f"{len(test) - len(kept[1]):,} of {counted(len(test), 'test link')} touch a node with no training link"
    )
    if len(kept[0]) < 2 or not len(kept[1]):
        raise LinkMoeError(f"{name}: too few later links to evaluate: {lost}; 2 and 1 must remain")
    if sum(map(len, kept)) < len(valid) + len(test):
        log.warning("%s: %s, and are left out of the evaluation", name, lost)
    return kept


_PERCENT, _LEAST, _MOST = 5, 4, 100_000
_LARGEST_SHARE = 0.25


def held_back_split(split: Split, seed: int) -> Split:
    """A split of the training graph alone, whose `valid` links are the held-back ones.

    The experts train on it, so those links are in none of their graphs, labels or precomputation.
    """
    rng, whole = np.random.default_rng(derived_seed(seed, "held-back links")), split.graph
    links = whole.links[torch.from_numpy(np.sort(_chosen(whole, rng)))]
    rest = whole.without(links)
    present = torch.from_numpy(PairSpace(rest).present)
    links = links[present[links.source] & present[links.target]]
    if min(len(links), rest.num_links) < 2:
        raise LinkMoeError(f"{split.name}: too few training links can be held back; use --gate-links valid")
    if whole.num_relations:
        return assemble_triples(split.name, split.nodes, rest, links, None, 0, whole)
    negatives = PairSpace(rest.plus(links)).sample(len(links), rng, distinct=True)
    inner = assemble(split.name, split.nodes, rest, HeldOut(links, negatives), None, seed)
    return replace(inner, serving_graph=whole)


def _chosen(graph: Graph, rng: np.random.Generator) -> np.ndarray:
    """Rows of `graph.links`: at random, or in a timed graph the latest."""
    count = min(max(graph.num_links * _PERCENT // 100, _LEAST), _MOST)
    order, times = rng.permutation(graph.num_links), graph.link_times
    if times is None:
        return order[:count]
    latest = order[np.argsort(-times[order], kind="stable")[:count]]
    # Links of one moment, such as the co-authors of a paper, give each other away. So they go together if they can.
    together = np.flatnonzero(times >= times[latest[-1]])
    return together if len(together) <= _LARGEST_SHARE * graph.num_links else latest
