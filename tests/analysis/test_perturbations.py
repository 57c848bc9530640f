import networkx as nx
import numpy as np
import pytest

from link_moe.analysis.perturbations import PERTURBATIONS, fragments
from tests.support import as_set, awkward_graph, graph_of

SEEDS = range(4)


def featured(seed):
    reference = awkward_graph(seed)[0]
    x = np.random.default_rng(seed).standard_normal((40, 5)).astype(np.float32)
    return reference, x, graph_of(reference.edges, 40, x=x)


def perturbed(name, graph, seed=0, whole=None):
    return PERTURBATIONS[name].apply(graph, whole or graph, np.random.default_rng(seed))


@pytest.mark.parametrize("name", list(PERTURBATIONS)[1:])
def test_each_changes_its_own_kind_alone_and_repeats_with_its_seed(name):
    _, x, graph = featured(0)
    found = perturbed(name, graph)
    same = {"features": np.array_equal(found.x, x), "structure": as_set(found.links) == as_set(graph.links)}
    assert [kind for kind in same if not same[kind]] == [PERTURBATIONS[name].kind]
    assert (found.num_nodes, found.digest) == (40, perturbed(name, graph).digest)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_bands_match_dense_maths_and_add_up_to_the_features(seed):
    reference, x, graph = featured(seed)
    a = nx.to_numpy_array(reference, range(40))
    degree = np.maximum(a.sum(axis=0), 1)
    p = (np.eye(40) + a / np.sqrt(np.outer(degree, degree))) / 2
    bands = [perturbed(name, graph).x.numpy() for name in ("LowPass", "MidPass", "HighPass")]
    np.testing.assert_allclose(bands, [p @ p @ x, (p - p @ p) @ x, (np.eye(40) - p) @ x], atol=1e-5)
    np.testing.assert_allclose(sum(bands), x, atol=1e-5)


def test_the_features_that_replace_the_real_ones():
    reference, _, graph = featured(2)
    assert perturbed("NoNodeFtrs", graph).x.tolist() == [[1]] * 40
    random = perturbed("RandFtrs", graph).x
    assert random.shape == (40, 1)
    assert -1 <= random.min() < -0.5 < 0.5 < random.max() <= 1
    degrees = np.array([reference.degree[node] for node in range(40)])
    one_hot = degrees[:, None] == np.unique(degrees)
    np.testing.assert_array_equal(perturbed("NodeDeg", graph).x, one_hot)
    assert perturbed("NodeDeg", graph.without(graph.links[:30]), whole=graph).x.shape == one_hot.shape


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", ["plain", "directed", "two-sided"])
def test_rewiring_replaces_half_the_links_and_keeps_every_degree(kind, seed):
    if kind == "two-sided":
        order = np.random.default_rng(seed).permutation(40)  # so that a side is not a range of indices
        edges = order[np.array(nx.bipartite.gnmk_random_graph(15, 25, 90, seed).edges)]
        graph = graph_of(edges, 40, side=np.isin(np.arange(40), order[:15]))
    else:
        graph = graph_of(nx.gnm_random_graph(40, 90, seed, kind == "directed").edges, 40, directed=kind == "directed")
    found = perturbed("RandRewire", graph, seed)
    for before, after in zip(graph.edge_index, found.edge_index, strict=True):
        assert sorted(before.tolist()) == sorted(after.tolist())
    assert len(as_set(found.links) - as_set(graph.links)) == 2 * (90 // 4)


def test_a_graph_that_cannot_be_rewired_stays_as_it_is():
    for reference in (nx.complete_graph(6), nx.star_graph(9)):
        graph = graph_of(reference.edges)
        assert as_set(perturbed("RandRewire", graph).links) == as_set(graph.links)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("hops", [1, 2, 3])
def test_fragments_match_networkx(hops, seed):
    reference, _, graph = featured(seed)
    free, centres, links = reference.copy(), {}, set()
    for centre in np.random.default_rng(seed).permutation(40).tolist():
        if centre in free:
            fragment = nx.ego_graph(free, centre, hops)
            centres |= dict.fromkeys(fragment, centre)
            links |= {tuple(sorted(edge)) for edge in fragment.edges}
            free.remove_nodes_from(list(fragment))
    assert dict(enumerate(fragments(graph, hops, np.random.default_rng(seed)))) == centres
    assert as_set(perturbed(f"Frag-k{hops}", graph, seed).links) == links
