"""The figures of a large graph's lists, from a sample of its nodes."""

import networkx as nx
import numpy as np
import pytest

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
