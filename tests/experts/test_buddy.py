import networkx as nx
import numpy as np
import pytest

from link_moe import Pairs
from link_moe.experts.buddy import distance_counts
from link_moe.graph.kernels.sketches import Sketches
from tests.experts.support import GRAPH, T
from tests.support import all_pairs, awkward_graph, graph_of, pairs_of


def exact_overlaps(reference, pairs, radius):
    def balls(node):
        return [set(nx.single_source_shortest_path_length(reference, node, r)) for r in range(1, radius + 1)]

    return np.array([[[len(a & b) for b in balls(v)] for a in balls(u)] for u, v in pairs.array().tolist()], float)


def counts(overlaps_of, pairs):
    balls = (overlaps_of(Pairs(end, end)).diagonal(axis1=1, axis2=2) for end in (pairs.source, pairs.target))
    return distance_counts(overlaps_of(pairs), *balls)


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
    assert (abs(sketches.overlaps(pairs) - exact) <= 5 * error + 1e-6 * exact + (exact > 0) * union / 128).all()
    np.testing.assert_allclose(sketches.overlaps(Pairs(pairs.source, pairs.source))[:, 2, 2], own[:, 2, 2], rtol=0.25)
    assert sketches.overlaps(pairs_of((3000, 3000)))[0] == pytest.approx(np.ones((3, 3)), abs=0.01)
