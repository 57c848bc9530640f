"""The small graphs on which `check_expert` trains an expert."""

from functools import cache

import numpy as np
import torch

from link_moe.data.edge_list import split_graph
from link_moe.data.rivals import ranking_set
from link_moe.data.split import Split
from link_moe.graph import Graph
from link_moe.graph.nodes import NodeIds

_GROUPS, _GROUP_SIZE = 10, 12
NUM_NODES = _GROUPS * _GROUP_SIZE + 1  # the last is isolated
_RELATIONS, _HELD_OUT = 5, 30


@cache
def planted(with_features: bool, directed: bool = False) -> Split:
    return split_graph("planted groups", NodeIds.numbered(NUM_NODES), _groups(with_features, directed), seed=0)


@cache
def planted_triples(with_features: bool) -> Split:
    """The directed groups, each with a relation that it shares with one other."""
    groups = _groups(with_features, directed=True)
    relation = groups.links.source // _GROUP_SIZE % _RELATIONS
    whole = Graph(groups.edge_index, NUM_NODES, x=groups.features, directed=True, edge_type=relation)
    held_out = whole.links[torch.from_numpy(np.random.default_rng(0).permutation(whole.num_links)[: 2 * _HELD_OUT])]
    graph, parts = whole.without(held_out), zip(("valid", "test"), held_out.chunks(_HELD_OUT), strict=True)
    nodes = NodeIds(list(map(str, range(NUM_NODES))), relations=map(str, range(_RELATIONS)))
    sets = {name: ranking_set(name, graph, links, whole) for name, links in parts}
    return Split("planted triples", nodes, graph, sets, graph, negatives="filtered")


def _groups(with_features: bool, directed: bool) -> Graph:
    """Dense groups with a few links between them, and noisy features that name the group.

    Directed links run from a group's earlier members to its later ones, and more features then name that place.
    """
    rng, group = np.random.default_rng(0), np.arange(NUM_NODES - 1) // _GROUP_SIZE
    linked = rng.random((len(group), len(group))) < np.where(group[:, None] == group, 0.7, 0.003)
    x = rng.random((NUM_NODES, 3 * _GROUPS)) < 0.03
    x[:-1] |= (np.arange(3 * _GROUPS) // 3 == group[:, None]) & (rng.random(x[:-1].shape) < 0.8)
    if directed:
        x = np.hstack([x, np.arange(NUM_NODES)[:, None] % _GROUP_SIZE > np.arange(_GROUP_SIZE)])
    return Graph(np.triu(linked, 1).nonzero(), NUM_NODES, x=x if with_features else None, directed=directed)
