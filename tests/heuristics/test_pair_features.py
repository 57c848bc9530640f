from itertools import combinations

import networkx as nx
import numpy as np
import pytest
from scipy import sparse

from link_moe.experts.ranker_methods import LinkMethod
from link_moe.heuristics.pair_features import PairFeatures
from link_moe.heuristics.resemblance import Direction, Resemblance
from link_moe.heuristics.similarity import Content, content_weights, link_lift
from link_moe.heuristics.structure import Recency, node_facts
from link_moe.kernels.votes import VOTES, votes
from tests.support import all_pairs, awkward_graph, graph_of, pairs_of

WORDS = sparse.random_array((40, 30), density=0.15, random_state=0, format="csr", dtype=np.float32)


@pytest.mark.parametrize("x", [None, WORDS, WORDS.toarray() + 1], ids=["bare", "sparse", "dense"])
@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("directed", [False, True])
def test_the_features_have_their_columns_and_only_direction_breaks_their_symmetry(x, timed, directed):
    edges, pairs = np.array(awkward_graph(2)[0].edges), all_pairs(40)
    graph = graph_of(edges, 40, x=x, directed=directed, edge_time=np.arange(len(edges)) if timed else None)
    features = PairFeatures(LinkMethod.blocks_for(graph.shape))
    table = features.prepare(graph, None if x is None else Content.of(x, *content_weights(x, 5)))
    found = table(pairs)
    assert found.shape == (1600, len(set(features.columns)))
    assert np.isfinite(found).all()
    assert np.allclose(table(pairs.flipped()), found, atol=1e-5) != directed
    np.testing.assert_array_equal(table(pairs[::7]), found[::7])
    for block in features.blocks[:2]:
        places = [features.columns.index(f"{block.name}.{column}") for column in block.columns]
        np.testing.assert_array_equal(found[:, places], block.prepare(graph)(pairs))


def test_the_facts_about_a_node_match_networkx():
    reference, graph = awkward_graph(2)
    for node, found in enumerate(np.stack(node_facts(graph), axis=1)):
        around = np.log1p([reference.degree[other] for other in reference[node]] or [0])
        size = len(nx.node_connected_component(reference, node))
        expected = [np.log1p(reference.degree[node]), around.mean(), nx.clustering(reference, node), np.log(size)]
        np.testing.assert_allclose(found[:7], [*expected, around.max(), around.min(), around.std()], atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_votes_match_set_arithmetic(seed):
    reference, graph = awkward_graph(seed)
    near = {node: set(reference[node]) for node in reference}
    for (u, v), found in zip(all_pairs(40)[::3].array().tolist(), votes(graph, all_pairs(40)[::3]), strict=True):
        common = {b: near[u] & near[b] if b != u else set() for b in near}
        alike = {b: len(common[b]) / max(len(near[u] | near[b]), 1) for b in near}
        shared, voters = near[u] & near[v], [alike[b] for b in near[v]]
        expected = {
            "resource": sum(1 / len(near[w]) / len(near[b]) for b in near[v] for w in common[b]),
            "likeness": sum(voters),
            "sharp_likeness": sum(each**4 for each in voters),
            "best_likeness": max(voters, default=0),
            "best_overlap": max((len(common[b]) for b in near[v]), default=0),
            "shared_likeness": sum(alike[b] for b in shared),
            "best_shared_likeness": max((alike[b] for b in shared), default=0),
            "shared_triangles": sum(len(common[b]) for b in shared),
            "shared_openness": sum(1 / (1 + len(common[b])) for b in shared),
            "links_among_shared": np.mean([len(near[b] & shared) for b in sorted(shared)[:12]] or [0]),
            "all_likeness": sum(alike.values()),
            "all_sharp_likeness": sum(each**4 for each in alike.values()),
            "best_of_all": max(alike.values()),
        }
        assert dict(zip(VOTES, found, strict=True)) == pytest.approx(expected, abs=1e-4)


def test_a_hubs_prediction_is_a_ridge_regression_on_the_other_columns():
    reference, graph = awkward_graph(1)
    adjacency, hub = nx.to_numpy_array(reference, nodelist=range(40)), int(graph.degree.argmax())
    others = np.delete(adjacency, hub, axis=1)
    weights = np.linalg.solve(others.T @ others + 3 * graph.degree.mean() * np.eye(39), others.T @ adjacency[:, hub])
    found = Resemblance().describer(graph)(pairs_of(*[(node, hub) for node in range(40)])).from_source[-4]
    np.testing.assert_allclose(found, others @ weights, atol=1e-5)


def test_a_word_has_lift_only_if_linked_nodes_share_it():
    graph = graph_of([*combinations(range(6), 2), *combinations(range(6, 12), 2)])
    words = np.stack([np.arange(12) < 6, np.arange(12) % 6 == 0], axis=1).astype(np.float32)
    assert link_lift(graph, sparse.csr_array(words)) == pytest.approx([np.log(32 / 17), 0])
    assert link_lift(graph, words - words.mean(axis=0)) == pytest.approx([1, 0])


def test_direction_counts_each_kind_of_triangle():
    reference = nx.gnp_random_graph(20, 0.2, seed=0, directed=True)
    a = nx.to_numpy_array(reference)
    whole = Direction().describer(graph_of(reference.edges, 20, directed=True))(all_pairs(20)).whole
    np.testing.assert_array_equal(whole[0], a.T.ravel())
    np.testing.assert_allclose(np.expm1(whole[1::2]), np.reshape([a @ a, a.T @ a.T, a @ a.T, a.T @ a], (4, -1)))


def test_recency_reads_the_order_of_the_times_and_not_their_unit():
    edges, pairs = [(0, 1), (1, 2), (3, 4), (4, 5)], pairs_of((0, 2), (3, 5))
    found, other = (
        Recency().describer(graph_of(edges, edge_time=times))(pairs) for times in ([1, 2, 3, 4], [-5, 0, 1e9, 2e9])
    )
    np.testing.assert_array_equal(
        np.vstack([*found.whole, *found.from_source]), np.vstack([*other.whole, *other.from_source])
    )
    np.testing.assert_allclose(np.exp(found.whole[-1]) - 1e-3, np.exp(-np.array([0.75 + 0.5, 0.25]) / 0.2), rtol=1e-4)
