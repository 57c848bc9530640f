"""PEG and GPS, and the encodings that they read."""

import networkx as nx
import numpy as np
import pytest
import torch
from scipy.stats import ortho_group
from torch.nn.functional import elu

from link_moe.experts.gps import GPS
from link_moe.experts.peg import PEG
from link_moe.graph import GraphShape
from link_moe.kernels import spectral
from link_moe.kernels.spectral import laplacian_eigenvectors, return_probabilities
from link_moe.nn.layers import GlobalAttention
from tests.experts.support import GRAPH, T, X, built, logits
from tests.support import T_EDGES, all_pairs, awkward_graph, graph_of, pairs_of


@pytest.mark.parametrize(
    ("reference", "count"),
    [
        (nx.ring_of_cliques(8, 10), 7),
        (nx.disjoint_union_all([nx.karate_club_graph(), nx.path_graph(2), nx.complete_graph(3)]), 3),
    ],
)
def test_the_eigenvectors_span_numpys(reference, count):
    exact_values, exact = np.linalg.eigh(nx.normalized_laplacian_matrix(reference, weight=None).toarray())
    wanted = nx.number_connected_components(reference) + np.arange(count)
    values, vectors = laplacian_eigenvectors(graph_of(reference.edges), count)
    np.testing.assert_allclose(vectors @ vectors.T, exact[:, wanted] @ exact[:, wanted].T, atol=1e-3)
    np.testing.assert_allclose(values, exact_values[wanted], atol=0.02)  # close ones are mixed, which keeps their sum
    assert values.sum() == pytest.approx(exact_values[wanted].sum(), abs=1e-4)


def test_a_repeated_eigenvalue_is_found_every_time_and_spare_columns_are_zero():
    triangles = graph_of(nx.disjoint_union_all([nx.complete_graph(3)] * 6).edges, 20)
    values, vectors = laplacian_eigenvectors(triangles, 30)
    assert values[:12] == pytest.approx(1.5, abs=1e-5)
    assert not vectors[18:].any()
    np.testing.assert_allclose(vectors.T @ vectors, np.diag(np.arange(30) < 12), atol=1e-5)


def test_return_probabilities_match_dense_powers(monkeypatch):
    assert return_probabilities(GRAPH, 5)[0] == pytest.approx([0, 0.6111, 0, 0.4522, 0.0278], abs=1e-4)
    reference, graph = awkward_graph(1)
    a = nx.to_numpy_array(reference)
    walk = a / np.maximum(a.sum(axis=1, keepdims=True), 1)
    expected = np.stack([np.linalg.matrix_power(walk, steps).diagonal() for steps in range(1, 8)], axis=1)
    np.testing.assert_allclose(return_probabilities(graph, 7), expected, atol=1e-6)
    monkeypatch.setattr(spectral, "_MOST_EXACT_ENTRIES", 0)
    error = abs(return_probabilities(graph, 7) - expected)
    assert error.any()
    assert (error <= 5 * np.sqrt(expected * (1 - expected) / 400) + 0.01).all()


def peg_logits(expert, z):
    graph = expert.positioned(GRAPH, z.astype(np.float32))
    return expert.decode(expert.encode(graph), graph, all_pairs(9))


def test_peg_ignores_a_rotation_of_the_positions_but_not_a_shuffle():
    expert, z = built(PEG(hidden_dim=8)), np.random.default_rng(0).standard_normal((9, 4))
    for turn in (ortho_group.rvs(4, random_state=0), np.diag([1, -1, 1, -1])):
        torch.testing.assert_close(peg_logits(expert, z @ turn), peg_logits(expert, z))
    assert not torch.allclose(peg_logits(expert, z[::-1]), peg_logits(expert, z), atol=1e-3)


def test_peg_matches_its_equation():
    expert, z = built(PEG(hidden_dim=8, num_layers=2)), torch.nn.functional.normalize(torch.randn(9, 4))
    a, gaps = torch.tensor(nx.to_numpy_array(T) + np.eye(9)).float(), (z[:, None] - z).square().sum(dim=2)
    first, second = (a / (a.sum(0)[:, None] * a.sum(0)).sqrt() * xi(gaps[..., None])[..., 0] for xi in expert.xi)
    h = second @ expert.layers[0](first @ X @ expert.input.project.weight + expert.biases[0]) + expert.biases[1]
    expected = expert.log_w_1.exp() * h @ h.T + expert.w_2 * gaps + expert.bias
    torch.testing.assert_close(peg_logits(expert, z.numpy()), expected.flatten())


@pytest.mark.parametrize("attention", ["softmax", "linear"])
def test_in_gps_a_node_without_a_path_to_the_pair_changes_its_score(attention):
    expert, x = built(GPS(attention=attention)), X.clone()
    x[8] += 3
    before, after = (logits(expert, graph, pairs_of((0, 1))) for graph in (GRAPH, graph_of(T_EDGES, x=x)))
    assert abs(before - after) > 1e-4


def test_gps_turns_to_linear_attention_on_a_large_graph():
    for num_nodes, linear in ((2000, False), (2001, True)):
        expert = GPS()
        expert.build(GraphShape(num_nodes, 3))
        assert expert.layers[0].attention.linear == linear


@pytest.mark.parametrize("linear", [False, True])
def test_attention_matches_its_dense_form(linear):
    layer, h = GlobalAttention(8, 2, linear), torch.randn(11, 8)
    q, k, v = (part.view(11, 2, 4).transpose(0, 1) for part in layer.project(h).chunk(3, dim=1))
    kernel = (elu(q) + 1) @ (elu(k) + 1).mT if linear else (q @ k.mT / 2).exp()
    mixed = kernel / kernel.sum(dim=2, keepdim=True) @ v
    torch.testing.assert_close(layer(h), layer.merge(torch.cat(list(mixed), dim=1)))
