"""Holding back training links, so that the gate needs no validation link."""

from dataclasses import replace

import numpy as np
import torch

from link_moe.data.negatives import present_nodes, sample_non_links
from link_moe.data.split import HeldOut, Split, assemble
from link_moe.data.triples import assemble_triples
from link_moe.digests import derived_seed
from link_moe.errors import LinkMoeError
from link_moe.graph import Graph

_PERCENT, _LEAST, _MOST = 5, 4, 100_000
_LARGEST_SHARE = 0.25


def held_back_split(split: Split, seed: int) -> Split:
    """A split of the training graph alone, whose `valid` links are the held-back ones.

    The experts train on it, so those links are in none of their graphs, labels or precomputation.
    """
    rng, whole = np.random.default_rng(derived_seed(seed, "held-back links")), split.graph
    links = whole.links[torch.from_numpy(np.sort(_chosen(whole, rng)))]
    rest = whole.without(links)
    present = torch.from_numpy(present_nodes(rest))
    links = links[present[links.source] & present[links.target]]
    if min(len(links), rest.num_links) < 2:
        raise LinkMoeError(f"{split.name}: too few training links can be held back; use --gate-links valid")
    if whole.num_relations:
        return assemble_triples(split.name, split.nodes, rest, links, None, 0, whole)
    negatives = sample_non_links(rest.plus(links), len(links), rng, distinct=True)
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
