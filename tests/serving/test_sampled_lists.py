"""The figures of a large graph's lists, from a sample of its nodes."""

import networkx as nx
import numpy as np
import pytest

from link_moe.graph import Pairs
from link_moe.graph.nodes import NodeIds
from link_moe.serving.list_metrics import list_metrics, listable_keys, sample_of
from link_moe.serving.lists import candidate_keys
from link_moe.tasks.choice import split_graph
from link_moe.tasks.ranking import Role
from tests.support import as_set, graph_of

EDGES = nx.planted_partition_graph(30, 20, 0.8, 0.002, seed=0).edges


@pytest.mark.parametrize("directed", [False, True])
def test_a_sample_holds_its_nodes_whole_lists_and_estimates_the_figures_of_all(directed):
    split = split_graph("groups", NodeIds.numbered(600), graph_of(EDGES, directed=directed), 0)
    graph, keys = split.graph, listable_keys(split, candidate_keys(split.graph))
    whole, sample = (sample_of(graph, keys, most) for most in (None, len(keys) // 4))
    owners, links = set(sample.owners), graph.keys(split.sets["test"].part(Role.POSITIVE))
    expected = {(u, v) for u, v in as_set(graph.pairs_of(keys)) if u in owners or (v in owners and not directed)}
    assert as_set(graph.pairs_of(sample.keys)) == expected
    assert sample.share == len(expected) / len(keys) == pytest.approx(0.25, abs=0.03)
    noisy = 3 * np.isin(keys, links) + np.random.default_rng(0).normal(size=len(keys))
    exact, estimated = (
        list_metrics(split, each, {"noisy": noisy[keys.searchsorted(each.keys)]})["noisy"] for each in (whole, sample)
    )
    assert set(exact) - set(estimated) == {f"{name}@{k}" for name in ("precision", "recall") for k in (10, 100)}
    assert estimated == pytest.approx({name: exact[name] for name in estimated}, rel=0.3)


def test_a_hub_that_is_everyones_candidate_does_not_swamp_the_sample():
    graph = graph_of(nx.cycle_graph(3000).edges)
    near = [(node, (node + 2) % 3000) for node in range(3000)]
    hub = sample_of(graph, np.unique(graph.keys(Pairs.from_array(np.array(near)))), 300).owners[0]
    pairs = near + [(hub, node) for node in range(3000) if abs(node - hub) > 2]
    keys = np.unique(graph.keys(Pairs.from_array(np.array(pairs))))
    sample = sample_of(graph, keys, len(keys) // 10)  # as many owners as before, and so the same ones
    assert hub not in sample.owners
    assert 0.05 < sample.share < 0.1
