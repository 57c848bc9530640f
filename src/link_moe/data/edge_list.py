"""Splitting a plain list of links at random."""

import logging
from dataclasses import replace

import numpy as np
import torch

from link_moe.data.id_pairs import IdPairs
from link_moe.data.negatives import count_non_links, sample_non_links
from link_moe.data.nodes import NodeIds
from link_moe.data.split import HeldOut, Split, assemble, require_non_links
from link_moe.digests import derived_seed
from link_moe.errors import LinkMoeError, counted
from link_moe.graph import Graph, Pairs
from link_moe.graph.features import Features

log = logging.getLogger(__name__)

_VALID_PERCENT, _TEST_PERCENT = 5, 10
_LEAST_LINKS = 40  # which gives two validation links


def split_edge_list(rows: IdPairs, features: Features | None, seed: int) -> Split:
    nodes = NodeIds.collected(rows.ids.ravel()) if features is None else NodeIds.numbered(features.matrix.shape[0])
    for twin in sorted({name[:-2] for name in nodes.ids if name.endswith(".0")}.intersection(nodes.ids))[:1]:
        log.warning("%s: ids are text, so %r and %r are different nodes", rows.origin, twin, f"{twin}.0")
    graph = graph_of(rows.indexed(nodes, no_feature_row(nodes)), rows.origin, len(nodes), features)
    return split_graph(rows.origin, nodes, graph, seed)


def no_feature_row(nodes: NodeIds) -> str:
    return f"has no row in the feature matrix, whose rows belong to the ids 0 to {len(nodes) - 1}"


def graph_of(links: Pairs, origin: str, num_nodes: int, features: Features | None = None) -> Graph:
    """The undirected graph of some rows, with a notice of those that it drops."""
    graph = Graph(np.stack(links.ends()), num_nodes, x=features)
    loops = int((links.source == links.target).sum())
    repeats = len(links) - loops - graph.num_links
    if loops:
        log.info("%s: dropped %s", origin, counted(loops, "self-loop"))
    if repeats:
        log.info("%s: merged %s that repeat a link, in either direction", origin, counted(repeats, "row"))
    return graph


def split_graph(name: str, nodes: NodeIds, whole: Graph, seed: int) -> Split:
    """Hold out 5% and 10% of the links, each with one fixed negative, and serve on them all."""
    if whole.num_links < _LEAST_LINKS:
        raise LinkMoeError(f"{name}: found {counted(whole.num_links, 'link')}; at least {_LEAST_LINKS} are needed")
    available = count_non_links(whole)
    require_non_links(name, available)
    rng = np.random.default_rng(derived_seed(seed, "split"))
    num_valid, num_test = (whole.num_links * percent // 100 for percent in (_VALID_PERCENT, _TEST_PERCENT))
    held = whole.links[torch.from_numpy(rng.permutation(whole.num_links)[: num_valid + num_test])]
    negatives = sample_non_links(whole, len(held), rng, distinct=True)
    cut = len(negatives) * num_valid // len(held)  # below `num_valid` only where non-links run out
    valid, test = HeldOut(held[:num_valid], negatives[:cut]), HeldOut(held[num_valid:], negatives[cut:])
    return replace(assemble(name, nodes, whole.without(held), valid, test, seed), serving_graph=whole)
