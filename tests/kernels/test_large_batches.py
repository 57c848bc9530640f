"""The routes that only a large batch, a hub or a graph of more than 64 nodes takes."""

import networkx as nx
import numpy as np
import pytest
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components, shortest_path

from link_moe.graph import Graph
from link_moe.heuristics import scores
from link_moe.kernels.distance import components, distances
from link_moe.kernels.neighbours import Groups, group_at, neighbour_counts
from link_moe.kernels.pagerank import pagerank
from link_moe.kernels.walks import walk_counts
from tests.support import all_pairs, graph_of, pairs_of

SIZE = 300
PAIRS = all_pairs(SIZE)
REFERENCES = {
    "hubs": nx.powerlaw_cluster_graph(SIZE, 3, 0.5, seed=0),
    "sparse": nx.gnm_random_graph(SIZE, 400, seed=0),
    "ring": nx.watts_strogatz_graph(SIZE, 4, 0.05, seed=0),
    "long rows": nx.gnp_random_graph(SIZE, 0.45, seed=0),
}


@pytest.fixture(params=[1, 3])
def _threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


@pytest.mark.usefixtures("_threads")
@pytest.mark.parametrize("name", REFERENCES)
def test_counts_and_distances_are_exact_in_a_large_batch_and_alone(name):
    graph, a = graph_of(REFERENCES[name].edges, SIZE), nx.to_numpy_array(REFERENCES[name], range(SIZE))
    counts, lengths = neighbour_counts(graph, PAIRS), shortest_path(a, unweighted=True).ravel()
    np.testing.assert_array_equal(counts[:, 0], (a @ a).ravel())
    np.testing.assert_allclose(counts[:, 2], (a / np.maximum(a.sum(axis=0), 1) @ a).ravel())
    np.testing.assert_array_equal(distances(graph, PAIRS), lengths)
    np.testing.assert_array_equal(distances(graph, PAIRS, 3), np.where(lengths <= 3, lengths, np.inf))
    for few in np.random.default_rng(0).integers(len(PAIRS), size=(10, 5)):
        np.testing.assert_array_equal(neighbour_counts(graph, PAIRS[few]), counts[few])
        np.testing.assert_array_equal(distances(graph, PAIRS[few]), lengths[few])


def test_a_push_of_many_links_a_round_reaches_the_exact_ranks():
    a = nx.to_numpy_array(REFERENCES["hubs"], range(SIZE))
    exact = 0.15 * np.linalg.inv(np.eye(SIZE) - 0.85 * a / a.sum(axis=1, keepdims=True))
    found = pagerank(graph_of(REFERENCES["hubs"].edges), PAIRS[:20], 1e-10)
    np.testing.assert_allclose(found, np.stack([exact[0, :20], exact[:20, 0]], axis=1), atol=1e-7)


@pytest.mark.parametrize("leaves", [2**16 - 1, 2**16])
def test_the_walks_from_a_hub_do_not_overflow(leaves):
    star = Graph(np.stack([np.zeros(leaves), np.arange(leaves) + 1]))
    assert walk_counts(star, pairs_of((0, 0)), 4, num_hubs=0).tolist() == [[0, leaves, 0, leaves**2]]


@pytest.mark.parametrize("directed", [False, True])
def test_components_and_rows_match_scipy_where_keys_pass_32_bits(directed):
    rng = np.random.default_rng(0)
    ends = rng.choice(100_000, 500, replace=False)[rng.integers(500, size=(2, 400))]
    graph, (u, v) = Graph(ends, 100_000, directed=directed), ends[:, ends[0] != ends[1]]
    matrix = sparse.csr_array((np.ones(len(u)), (u, v)), (100_000, 100_000))
    np.testing.assert_array_equal(components(graph), connected_components(matrix, directed=False)[1])
    np.testing.assert_array_equal(graph.indices, (matrix if directed else matrix + matrix.T).sorted_indices().indices)


@pytest.mark.parametrize("size", [0, 1, 7, 5000])
def test_few_pairs_and_many_are_grouped_alike(size):
    anchor = np.random.default_rng(0).integers(3, size=size) * 400
    groups = Groups.of(anchor, anchor, 1000)
    found = [group_at(groups, turn) for turn in range(len(groups.anchors))]
    assert {node: pairs.tolist() for node, pairs in found} == {n: np.flatnonzero(anchor == n).tolist() for n in anchor}


@pytest.mark.parametrize("density", [0.1, 0.9])
def test_the_table_is_the_same_in_chunks(monkeypatch, density):
    x = sparse.random_array((SIZE, 40), density=density, random_state=0)
    graph, pairs = graph_of(REFERENCES["hubs"].edges, x=x), PAIRS[::401]
    whole = scores.Heuristics(graph, pairs).table()
    monkeypatch.setattr(scores, "_PAIRS_AT_ONCE", 50)
    np.testing.assert_array_equal(scores.Heuristics(graph, pairs).table(), whole)
    assert scores.Heuristics(graph, pairs[:0]).table().shape == (0, len(scores.COLUMNS))
