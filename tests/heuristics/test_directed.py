import networkx as nx
import numpy as np
import pytest

from link_moe.heuristics.scores import COLUMNS, Heuristics, LinkHeuristics
from link_moe.kernels.pagerank import directed_pagerank
from link_moe.kernels.walks import directed_walk_counts
from tests.support import all_pairs, awkward_graph, graph_of

PAIRS = all_pairs(40)


def awkward_directed_graph(seed):
    """With dead ends and isolated nodes. Every fourth has no cycle, and the others have links both ways."""
    rng, reference = np.random.default_rng(seed), nx.empty_graph(40, nx.DiGraph)
    for u, v in awkward_graph(seed)[0].edges:
        ways = [[(u, v)], [(v, u)], [(u, v), (v, u)]]
        reference.add_edges_from(ways[rng.integers(3) if seed % 4 else int(u > v)])
    return reference, graph_of(reference.edges, 40, directed=True)


def exact_pagerank(reference):
    ranks = (nx.pagerank(reference, 0.85, {node: 1}, max_iter=500, tol=1e-12) for node in reference)
    return np.array([list(row.values()) for row in ranks])


@pytest.mark.parametrize("seed", range(8))
def test_every_column_matches_networkx_and_dense_maths(seed):
    reference, graph = awkward_directed_graph(seed)
    a = nx.to_numpy_array(reference)
    degree = np.maximum(a.sum(axis=0) + a.sum(axis=1), 2)
    walks = sum(np.linalg.matrix_power(0.005 * a, length) for length in range(1, 7))
    expected = {
        "cn": np.log1p(a @ a),
        "aa": np.log(a / np.log(degree) @ a + 0.1),
        "ra": np.log(a / degree @ a + 1e-3),
        "sp": np.log(1 / np.maximum(nx.floyd_warshall_numpy(reference), 0.5) + 0.05),
        "katz": np.log(walks + 0.005**7),
        "low_degree": np.log1p(a @ np.ones((40, 40))),
        "high_degree": np.log1p(np.ones((40, 40)) @ a),
    }
    table = Heuristics(graph, PAIRS, LinkHeuristics(ppr_tolerance=1e-9)).table().T.reshape(-1, 40, 40)
    found = dict(zip(COLUMNS, table, strict=True))
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=1e-6, err_msg=name)
    np.testing.assert_allclose(np.exp(found["ppr"]), exact_pagerank(reference), atol=1e-6)


@pytest.mark.parametrize("num_hubs", [0, 3, 17, 40])
@pytest.mark.parametrize("steps", [1, 4, 5])
def test_walk_counts_are_exact_however_the_work_is_divided(steps, num_hubs):
    reference, graph = awkward_directed_graph(2)
    powers = [np.linalg.matrix_power(nx.to_numpy_array(reference), length + 1).ravel() for length in range(steps)]
    np.testing.assert_array_equal(directed_walk_counts(graph, PAIRS, steps, num_hubs).T, powers)


def test_a_coarse_pagerank_falls_short_by_no_more_than_was_left_unmoved():
    reference, graph = awkward_directed_graph(2)
    shortfall = exact_pagerank(reference) - directed_pagerank(graph, PAIRS, 1e-4).reshape(40, 40)
    assert shortfall.min() > -1e-6
    assert 0 < shortfall.sum(axis=1).max() < 1e-4 * graph.num_links / 0.15


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("size", [0, 1, 60, 400])
def test_a_pair_does_not_depend_on_its_batch(seed, size):
    graph, some = awkward_directed_graph(seed)[1], np.random.default_rng(seed).integers(1600, size=size)
    whole = Heuristics(graph, PAIRS).table()
    np.testing.assert_array_equal(Heuristics(graph, PAIRS[some]).table(), whole[some])


def test_types_are_ignored():
    reference, graph = awkward_directed_graph(1)
    edges = [*reference.edges, *reference.edges, (3, 3)]
    typed = graph_of(edges, 40, directed=True, edge_type=np.arange(len(edges)) // graph.num_links)
    np.testing.assert_array_equal(*(Heuristics(each, PAIRS).table() for each in (typed, graph)))
