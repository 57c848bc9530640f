import math
from itertools import product

import networkx as nx
import numpy as np
import pytest
import torch
from scipy import sparse
from scipy.spatial.distance import cdist

from link_moe.kernels.distance import directed_distances, distances
from link_moe.kernels.neighbours import degrees, neighbour_counts, three_step_walks
from link_moe.kernels.pagerank import pagerank
from link_moe.kernels.rows import row_dots, unit_rows
from link_moe.kernels.sets import NodeSets
from link_moe.kernels.walks import katz, walk_counts
from tests.support import T_EDGES, all_pairs, awkward_graph, graph_of, pairs_of

PAIRS = all_pairs(40)
LISTED = list(product(range(40), repeat=2))
KERNELS = {
    "degrees": degrees,
    "counts": neighbour_counts,
    "three": three_step_walks,
    "distances": distances,
    "katz": lambda graph, pairs: katz(graph, pairs, 6),
    "pagerank": lambda graph, pairs: pagerank(graph, pairs, 1e-3),
}


@pytest.fixture(params=range(6))
def graphs(request):
    return awkward_graph(request.param)


def test_degrees(graphs):
    reference, graph = graphs
    assert degrees(graph, PAIRS).tolist() == [sorted((reference.degree[u], reference.degree[v])) for u, v in LISTED]


def test_common_neighbour_counts(graphs):
    reference, graph = graphs
    apart = [(u, v) for u, v in LISTED if u != v]
    found = neighbour_counts(graph, pairs_of(*apart))
    assert found[:, 0].tolist() == [len(nx.common_neighbors(reference, u, v)) for u, v in apart]
    np.testing.assert_allclose(found[:, 1], [score for *_, score in nx.adamic_adar_index(reference, apart)])
    np.testing.assert_allclose(found[:, 2], [score for *_, score in nx.resource_allocation_index(reference, apart)])


def test_a_self_pair_beside_a_leaf_is_finite():
    assert neighbour_counts(graph_of([(0, 1)]), pairs_of((0, 0))).tolist() == [[1, 0, 1]]


def test_three_step_walks(graphs):
    reference, graph = graphs
    a = nx.to_numpy_array(reference, range(40))
    damping = np.diag(np.maximum(a.sum(axis=0), 1) ** -0.5)
    expected = np.stack([(a @ a @ a).ravel(), (a @ damping @ a @ damping @ a).ravel()], axis=1)
    np.testing.assert_allclose(three_step_walks(graph, PAIRS), expected)


def test_distances(graphs):
    reference, graph = graphs
    lengths = dict(nx.shortest_path_length(reference))
    assert distances(graph, PAIRS).tolist() == [lengths[u].get(v, math.inf) for u, v in LISTED]


@pytest.mark.parametrize("num_hubs", [None, 0, 3, 17, 40])
def test_walk_counts_are_exact_however_the_work_is_divided(graphs, num_hubs):
    reference, graph = graphs
    a = nx.to_numpy_array(reference, range(40), dtype=int)
    powers = np.stack([np.linalg.matrix_power(a, length).ravel() for length in range(1, 8)], axis=1)
    for steps in (1, 2, 3, 4, 6, 7):
        np.testing.assert_array_equal(walk_counts(graph, PAIRS, steps, num_hubs), powers[:, :steps])


def test_katz_approaches_the_inverse_where_that_exists(graphs):
    reference, graph = graphs
    exact = np.linalg.inv(np.eye(40) - 0.005 * nx.to_numpy_array(reference, range(40))) - np.eye(40)
    np.testing.assert_allclose(katz(graph, PAIRS, 6), exact.ravel(), atol=1e-10)


def test_katz_stays_positive_where_the_inverse_diverges():
    dense = graph_of(nx.complete_graph(300).edges)
    walks = [(299**length - (-1) ** length) // 300 for length in range(1, 7)]
    expected = sum(count * 0.005**length for length, count in enumerate(walks, 1))
    assert katz(dense, pairs_of((0, 1)), 6) == pytest.approx([expected])


@pytest.mark.parametrize("tolerance", [1e-2, 1e-4, 1e-9])
def test_pagerank_is_within_its_bound(graphs, tolerance):
    reference, graph = graphs
    ranks = [nx.pagerank(reference, 0.85, {u: 1}, max_iter=1000, tol=1e-14) for u in range(40)]
    exact = np.array([[ranks[u][v], ranks[v][u]] for u, v in LISTED])
    shortfall = exact - pagerank(graph, PAIRS, tolerance)
    assert shortfall.min() > -1e-11
    assert (shortfall <= tolerance * graph.degree[np.array(LISTED)[:, ::-1]] + 1e-11).all()


def test_the_values_of_the_fact_sheet():
    graph, pair = graph_of(T_EDGES, 9), pairs_of((0, 1))
    np.testing.assert_allclose(neighbour_counts(graph, pair), [[1, 0.91024, 1 / 3]], rtol=1e-5)
    np.testing.assert_allclose(katz(graph, pair, 6), [2.51288e-5], rtol=1e-5)
    np.testing.assert_allclose(pagerank(graph, pair, 1e-9), [[0.08497, 0.12746]], atol=1e-5)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_cosines(form):
    rng = np.random.default_rng(0)
    left, right = (
        (rng.normal(size=(40, 9)) * (rng.random((40, 9)) < share)).astype(np.float32) for share in (0.2, 0.7)
    )
    assert not left.any(axis=1).all()
    for first, second in ((left, right), (right, left)):
        expected = np.nan_to_num(1 - cdist(first, second, "cosine"))
        found = row_dots(unit_rows(form(first)), unit_rows(form(second)), PAIRS)
        np.testing.assert_allclose(found, expected.ravel(), atol=1e-6)


def test_neighbour_sets(graphs):
    _, graph = graphs
    keep = np.random.default_rng(0).random(len(graph.indices)) < 0.7
    kept = nx.DiGraph(graph.edge_index.T[keep].tolist())
    kept.add_nodes_from(range(40))
    sets = NodeSets.neighbours(graph, keep)
    for found, combine in ((sets.shared(PAIRS), set.intersection), (sets.outside(sets, PAIRS), set.difference)):
        listed = [members.tolist() for members in np.split(found.members, found.indptr[1:-1])]
        assert listed == [sorted(combine(set(kept[u]), set(kept[v]))) for u, v in LISTED]


@pytest.mark.parametrize("name", KERNELS)
def test_a_result_ignores_the_batch_the_threads_and_the_numbering(name):
    kernel, (reference, graph) = KERNELS[name], awkward_graph(1)
    whole = kernel(graph, PAIRS)
    some = np.random.default_rng(0).integers(len(PAIRS), size=50)
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(3)
        np.testing.assert_array_equal(kernel(graph, PAIRS[some]), whole[some])
    finally:
        torch.set_num_threads(threads)
    assert len(kernel(graph, PAIRS[:0])) == 0
    renamed = np.random.default_rng(0).permutation(40)
    other = graph_of(renamed[np.array(reference.edges)], 40)
    np.testing.assert_allclose(kernel(other, pairs_of(*renamed[PAIRS.array()])), whole, rtol=1e-9)


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("node", [-1, 9])
def test_an_index_outside_the_graph_is_refused(name, node):
    with pytest.raises(IndexError):
        KERNELS[name](graph_of(T_EDGES, 9), pairs_of((0, node)))


def test_a_graph_too_large_for_a_dense_matrix():
    nodes = np.arange(300_000)
    cycle, pair = graph_of(np.stack([nodes, np.roll(nodes, 1)], axis=1)), pairs_of((5, 7))
    found = {name: kernel(cycle, pair)[0] for name, kernel in KERNELS.items()}
    assert (found["counts"][0], found["distances"]) == (1, 2)
    assert found["katz"] == pytest.approx(0.005**2 + 4 * 0.005**4 + 15 * 0.005**6)


@pytest.mark.parametrize("directed", [False, True])
def test_a_search_gives_up_past_the_longest_path(directed):
    path, pairs = graph_of([(node, node + 1) for node in range(19)], directed=directed), all_pairs(20)
    steps = (pairs.target - pairs.source).numpy()
    steps = np.where(steps < 0, np.inf, steps) if directed else abs(steps)
    found = (directed_distances if directed else distances)(path, pairs, 6)
    np.testing.assert_array_equal(found, np.where(steps <= 6, steps, np.inf))
