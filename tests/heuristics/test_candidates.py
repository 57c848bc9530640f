from itertools import combinations

import networkx as nx
import numpy as np
import pytest

from link_moe.heuristics.candidates import near_pairs
from link_moe.heuristics.nearest import nearest_neighbours
from link_moe.heuristics.scores import Heuristics
from link_moe.kernels.nearby import nearby_nodes
from link_moe.tasks.negatives import Strata
from link_moe.tasks.space import PairSpace
from tests.support import as_set, awkward_graph, graph_of


@pytest.mark.parametrize("seed", range(4))
def test_each_node_gets_its_quota_of_non_neighbours_and_its_best_by_resource_allocation_first(seed):
    reference, graph = awkward_graph(seed)
    quota = np.random.default_rng(seed).integers(45, size=40)
    indptr, found = nearby_nodes(graph, quota, np.full((40, 2), -1))
    for node, row in enumerate(np.split(found, indptr[1:-1])):
        possible = set(nx.non_neighbors(reference, node))
        assert len(set(row) & possible) == len(row) == min(quota[node], len(possible))
        shares = {v: share for _, v, share in nx.resource_allocation_index(reference, [(node, v) for v in possible])}
        assert not len(row) or shares[row[0]] == pytest.approx(max(shares.values()))


@pytest.mark.parametrize("leaf", [4096, 150])
def test_a_node_without_links_finds_its_double_in_the_features(leaf):
    x = np.tile(np.random.default_rng(0).normal(size=(300, 16)), (2, 1))
    graph = graph_of([(0, 1), (1, 2)], x=x)
    found = nearest_neighbours(graph, 3, leaf)
    assert (found[3:300, 0] == np.arange(303, 600)).mean() > 0.97
    assert all(len(set(row[row >= 0]) - {node}) == (row >= 0).sum() for node, row in enumerate(found))
    assert len({(node, node + 300) for node in range(3, 300)} - as_set(graph.pairs_of(near_pairs(graph).keys))) < 9


def test_the_cells_keep_most_of_the_true_nearest_neighbours_and_split_equal_rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 64)).repeat(50, axis=0) + rng.normal(size=(3000, 64))
    x[-500:] = x[-1]
    found = nearest_neighbours(graph_of([(0, 1)], x=x), 5, 100)
    rows = (x - x.mean(axis=0)) / x.std(axis=0)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    nearest = (rows @ rows.T - 2 * np.eye(3000)).argmax(axis=1)
    assert (found[2:2500] == nearest[2:2500, None]).any(axis=1).mean() > 0.95
    assert (found[2500:, 0] >= 2500).mean() > 0.95


def kinds():
    edges = np.array(nx.powerlaw_cluster_graph(400, 3, 0.5, seed=0).edges)
    crossing = edges[edges.sum(axis=1) % 2 == 1]
    return {
        "plain": graph_of(edges),
        "directed": graph_of(edges, directed=True),
        "two-sided": graph_of(crossing, 400, side=np.arange(400) % 2 == 1),
        "timed": graph_of(edges, 450, edge_time=np.arange(len(edges))),
    }


@pytest.mark.parametrize("kind", kinds())
def test_strata_hold_distinct_non_links_whose_weights_add_up_to_all_of_them(kind):
    graph = kinds()[kind]
    pairs, weight = Strata(graph).draw(2000, np.random.default_rng(0))
    source, target = pairs.ends()
    assert len(set(graph.keys(pairs))) == len(pairs) == pytest.approx(2000, rel=0.05)
    assert not (graph.contains(pairs) | (source == target) | (np.maximum(source, target) >= 400)).any()
    assert kind != "two-sided" or ((source + target) % 2).all()
    assert weight.sum() == pytest.approx(PairSpace(graph).count())


def test_weighted_strata_estimate_what_unweighted_ones_get_wrong():
    graph, reference = kinds()["plain"], nx.powerlaw_cluster_graph(400, 3, 0.5, seed=0)
    counts = [len(list(nx.common_neighbors(reference, *pair))) for pair in nx.non_edges(reference)]
    pairs, weight = Strata(graph).draw(8000, np.random.default_rng(0))
    plausible = np.expm1(Heuristics(graph, pairs).cn()) > 1.5
    assert np.average(plausible, weights=weight) == pytest.approx(np.mean(np.array(counts) > 1), rel=0.1)
    assert plausible.mean() > 3 * np.mean(np.array(counts) > 1)


def test_a_small_graphs_strata_are_all_its_non_links():
    reference, graph = awkward_graph(0)
    pairs, weight = Strata(graph).draw(5000, np.random.default_rng(0))
    assert as_set(pairs) == {pair for pair in combinations(range(40), 2) if not reference.has_edge(*pair)}
    assert (weight == 1).all()
