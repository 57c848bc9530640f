import networkx as nx
import numpy as np
import pytest
import torch

from link_moe import Pairs
from link_moe.experts.buddy import BUDDY, distance_counts
from link_moe.kernels.sketches import Sketches
from tests.experts.support import GRAPH, T, built
from tests.support import all_pairs, awkward_graph, graph_of, pairs_of


def exact_overlaps(reference, pairs, radius):
    def balls(node):
        return [set(nx.single_source_shortest_path_length(reference, node, r)) for r in range(1, radius + 1)]

    return np.array([[[len(a & b) for b in balls(v)] for a in balls(u)] for u, v in pairs.array().tolist()], float)


def counts(overlaps_of, pairs):
    balls = (torch.as_tensor(overlaps_of(Pairs(end, end))).diagonal(0, 1, 2) for end in (pairs.source, pairs.target))
    return distance_counts(torch.as_tensor(overlaps_of(pairs)), *balls).numpy()


def test_the_counts_of_the_fact_sheet():
    expected = [1, 2, 2, 1, 0, 1, 0, 0]
    assert counts(lambda pairs: exact_overlaps(T, pairs, 2), pairs_of((0, 1)))[0].tolist() == expected
    assert counts(Sketches.of(GRAPH, 2).overlaps, pairs_of((0, 1)))[0] == pytest.approx(expected, abs=0.6)


@pytest.mark.parametrize("radius", [1, 2, 3])
def test_exact_overlaps_give_the_nodes_at_each_distance(radius):
    reference, pairs = awkward_graph(radius)[0], all_pairs(40)[::13]
    hops = nx.floyd_warshall_numpy(reference).clip(1, radius + 1)  # a centre counts with its neighbours
    steps = range(1, radius + 1)
    cells = [(i, j) for j in steps for i in steps] + [
        cell for r in steps for cell in ((radius + 1, r), (r, radius + 1))
    ]
    expected = [[((hops[u] == i) & (hops[v] == j)).sum() for i, j in cells] for u, v in pairs.array()]
    np.testing.assert_array_equal(counts(lambda some: exact_overlaps(reference, some, radius), pairs), expected)


def test_sketches_are_close_to_exact_counts_from_single_nodes_to_thousands():
    reference = nx.disjoint_union(nx.barabasi_albert_graph(3000, 3, seed=0), nx.empty_graph(1))
    sketches = Sketches.of(graph_of(reference.edges, 3001), 3)
    pairs = pairs_of(*list(reference.edges)[::150], *((node, 3000 - node) for node in range(0, 3000, 50)))
    exact, own = exact_overlaps(reference, pairs, 3), exact_overlaps(reference, Pairs(pairs.source, pairs.source), 3)
    theirs = exact_overlaps(reference, Pairs(pairs.target, pairs.target), 3)
    union = own.diagonal(axis1=1, axis2=2)[:, :, None] + theirs.diagonal(axis1=1, axis2=2)[:, None] - exact
    # MinHash's standard error, and HyperLogLog's of 1.04 / sqrt(256).
    error = np.hypot(np.sqrt(exact * (union - exact) / 128), 0.065 * exact)
    assert (abs(sketches.overlaps(pairs).numpy() - exact) <= 5 * error + 1e-6 * exact + (exact > 0) * union / 128).all()
    np.testing.assert_allclose(sketches.overlaps(Pairs(pairs.source, pairs.source))[:, 2, 2], own[:, 2, 2], rtol=0.25)
    assert sketches.overlaps(pairs_of((3000, 3000)))[0].numpy() == pytest.approx(np.ones((3, 3)), abs=0.01)


@pytest.mark.parametrize("directed", [False, True])
def test_the_sketches_for_a_gpu_give_the_kernels_estimates(directed):
    graph = graph_of(nx.barabasi_albert_graph(600, 3, seed=0).edges, 601, directed=directed)
    sketches, pairs = Sketches.of(graph, 2), all_pairs(601)[::701]
    torch.testing.assert_close(sketches.on(graph.device).overlaps(pairs), sketches.overlaps(pairs), rtol=1e-5, atol=0)


def test_a_training_step_reads_nothing_back_from_the_device():
    """A tensor on the meta device has no values, so any read fails."""
    expert = built(BUDDY()).train().to("meta")
    batch = expert.training_batches(GRAPH, np.random.default_rng(0))[0]
    expert.loss(*expert.training_logits(batch.to("meta"))).backward()
    assert all(each.grad.is_meta for each in expert.parameters())
