import networkx as nx
import numpy as np
import pytest
import torch
from scipy import sparse

from link_moe import Graph, Pairs
from link_moe.graph.features import SparseMatrix
from tests.support import T_EDGES, all_pairs, as_set, awkward_graph, graph_of, pairs_of


@pytest.mark.parametrize("seed", range(5))
def test_the_csr_is_the_sorted_adjacency_without_loops(seed):
    reference, graph = awkward_graph(seed)
    expected = nx.to_scipy_sparse_array(reference, range(40)).sorted_indices()
    assert graph.indptr.tolist() == expected.indptr.tolist()
    assert graph.indices.tolist() == expected.indices.tolist()
    assert graph.num_links == len(graph.links) == reference.number_of_edges()
    assert graph.contains(all_pairs(40)).tolist() == (expected.toarray() > 0).ravel().tolist()


def test_the_digest_ignores_how_links_are_listed_and_nothing_else():
    plain = graph_of(T_EDGES, 9)
    assert graph_of([edge[::-1] for edge in reversed(T_EDGES)] + T_EDGES + [(3, 3)], 9).digest == plain.digest
    others = [
        graph_of(T_EDGES, 10),
        graph_of(T_EDGES[1:], 9),
        graph_of(T_EDGES, 9, directed=True),
        graph_of(T_EDGES, 9, x=np.eye(9)),
        graph_of(T_EDGES, 9, x=2 * np.eye(9)),
        graph_of(T_EDGES, 9, edge_weight=np.arange(8)),
        graph_of(T_EDGES, 9, edge_type=np.arange(8) % 2),
    ]
    assert len({graph.digest for graph in [plain, *others]}) == 8


@pytest.mark.parametrize("density", [0.1, 0.9])
def test_features_are_the_same_in_any_form(density):
    x = sparse.random_array((9, 6), density=density, random_state=0, dtype=np.float32)
    graphs = [graph_of(T_EDGES, x=form) for form in (x, x.toarray(), torch.tensor(x.toarray()).double())]
    assert len({graph.digest for graph in graphs}) == 1
    np.testing.assert_array_equal(graphs[0].x, x.toarray())


def test_without_removes_mirror_copies_only_when_undirected():
    edges = [(0, 1), (1, 0), (1, 2)]
    assert as_set(graph_of(edges).without(pairs_of((1, 0), (0, 2))).links) == {(1, 2)}
    assert as_set(graph_of(edges, directed=True).without(pairs_of((1, 0))).links) == {(0, 1), (1, 2)}


def test_derived_graphs_share_no_stale_work_and_leave_the_original():
    graph = graph_of(T_EDGES, 9).attach(note=1)
    degree, digest = graph.degree.tolist(), graph.digest
    smaller = graph.without(pairs_of((2, 0)))
    assert (smaller.degree[0], smaller.attached["note"]) == (2, 1)
    assert smaller.digest != digest == smaller.plus(pairs_of((0, 2), (2, 0), (1, 2))).digest
    assert graph.degree.tolist() == degree


def test_a_typed_link_is_its_whole_triple():
    graph = graph_of([(0, 1), (0, 1), (2, 2)], directed=True, edge_type=[0, 1, 1], edge_weight=[1, 2, 3])
    rest = graph.without(pairs_of((0, 1, 0)))
    assert as_set(rest.links) == {(0, 1, 1), (2, 2, 1)}
    assert (rest.edge_type.tolist(), rest.edge_weight.tolist(), rest.num_relations) == ([1, 1], [2, 3], 2)
    assert as_set(graph.simple().links) == {(0, 1)}


def test_weights_add_over_repeats_but_not_over_mirror_copies():
    graph = graph_of([(0, 1), (1, 0), (1, 2), (1, 2)], edge_weight=[5, 5, 1, 2])
    assert graph.edge_weight.tolist() == [5, 5, 3, 3]
    assert graph.plus(pairs_of((2, 0), (0, 1))).edge_weight.tolist() == [5, 1, 5, 3, 1, 3]


def test_a_graph_cannot_be_changed():
    graph = graph_of(T_EDGES)
    with pytest.raises(AttributeError, match="immutable"):
        graph.num_nodes = 3
    with pytest.raises(ValueError, match="read-only"):
        graph.indices[0] = 1


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Graph(np.zeros((3, 2))), "edge_index needs shape"),
        (lambda: graph_of([(0, 5)], 3), "outside 3 nodes"),
        (lambda: graph_of([(0, -1)], 3), "outside 3 nodes"),
        (lambda: graph_of([(0, 1)], 3, x=np.ones((2, 2))), "2 rows"),
        (lambda: graph_of([(0, 1)], side=[True, True]), "same side"),
        (lambda: Pairs(torch.arange(2), torch.arange(3)), "one shape"),
    ],
)
def test_malformed_graphs_are_refused(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()


@pytest.mark.parametrize("density", [0, 0.3])
def test_the_sparse_product_and_its_gradient_match_dense_maths(density):
    matrix = sparse.random_array((7, 5), density=density, random_state=0, format="csr")
    dense = torch.randn(5, 3, requires_grad=True)
    found = SparseMatrix.from_scipy(matrix, torch.device("cpu")) @ dense
    expected = torch.tensor(matrix.toarray()).float() @ dense
    torch.testing.assert_close(found, expected)
    upstream = torch.randn(7, 3)
    torch.testing.assert_close(*(torch.autograd.grad(out, dense, upstream) for out in (found, expected)))
