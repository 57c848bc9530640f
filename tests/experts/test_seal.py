import networkx as nx
import numpy as np
import pytest
import torch
from torch.nn.functional import conv1d, max_pool1d
from torch_geometric.nn.aggr import SortAggregation

from link_moe.experts import seal
from link_moe.kernels.subgraphs import enclosing_subgraphs
from tests.experts.support import GRAPH, T, X, built, logits
from tests.support import T_EDGES, all_pairs, awkward_graph, graph_of, pairs_of


def labelled_subgraph(reference, u, v, hops):
    nodes = {node for end in (u, v) for node in nx.single_source_shortest_path_length(reference, end, hops)}
    part = nx.Graph(reference.subgraph(nodes))
    part.remove_edges_from([(u, v)])
    a, b = (nx.shortest_path_length(part.subgraph(nodes - {other}), end) for end, other in ((u, v), (v, u)))
    labels = dict.fromkeys(nodes, 0) | {u: 1, v: 1}
    for node in a.keys() & b.keys():
        half, odd = divmod(a[node] + b[node], 2)
        labels[node] = 1 + min(a[node], b[node]) + half * (half + odd - 1)
    return part, labels


def test_the_labels_of_the_fact_sheet_with_and_without_the_link():
    expert, linked = built(seal.SEAL(hops=3)), graph_of([*T_EDGES, (0, 1)], x=X)
    for graph in (GRAPH, linked):
        parts = enclosing_subgraphs(graph, pairs_of((0, 1)), 3, 100)
        assert parts.labels[parts.nodes.argsort()].tolist() == [1, 1, 2, 3, 3, 5, 0, 10]
    assert logits(expert, GRAPH, pairs_of((0, 1))) == logits(expert, linked, pairs_of((0, 1)))


@pytest.mark.parametrize("seed", range(3))
def test_subgraphs_and_labels_match_networkx(seed):
    (reference, graph), hops = awkward_graph(seed), 1 + seed
    pairs = all_pairs(40)[1::7]
    pairs = pairs[pairs.source != pairs.target]
    parts = enclosing_subgraphs(graph, pairs, hops, 100)
    for (u, v), start, end in zip(pairs.array().tolist(), parts.bounds, parts.bounds[1:], strict=False):
        (part, labels), nodes = labelled_subgraph(reference, u, v, hops), parts.nodes[start:end].tolist()
        assert dict(zip(nodes, parts.labels[start:end], strict=True)) == labels
        np.testing.assert_array_equal(parts.adjacency[start:end, start:end].toarray(), nx.to_numpy_array(part, nodes))
        assert parts.adjacency[start:end].nnz == 2 * part.number_of_edges()


def test_a_hub_adds_a_bounded_number_of_nodes_and_keeps_the_common_neighbours():
    graph = graph_of([*((0, leaf) for leaf in range(2, 5000)), (1, 17), (1, 4242)])
    parts = enclosing_subgraphs(graph, pairs_of((0, 1), (1, 0)), 2, 10)
    assert parts.bounds.tolist() == [0, 12, 24]
    assert parts.nodes[:12].tolist() == parts.nodes[12:].tolist()
    assert {17, 4242} <= set(parts.nodes)


@pytest.mark.parametrize("use_features", [True, False])
def test_the_network_is_dgcnn(use_features):
    expert, (part, labels) = (
        built(seal.SEAL(hops=2, most_kept=12, use_features=use_features)),
        labelled_subgraph(T, 2, 4, 2),
    )
    a = torch.tensor(nx.to_numpy_array(part, list(labels)) + np.eye(len(labels))).float()
    smooth, h = a / (a.sum(0)[:, None] * a.sum(0)).sqrt(), expert.labels[list(labels.values())]
    states = [(smooth @ (h + X[list(labels)] @ expert.input.project.weight if use_features else h)).tanh()]
    for layer in expert.layers:
        states.append(layer(smooth @ states[-1]).tanh())
    key = states[-1] + 2 * (torch.tensor(list(labels.values())) == 1)[:, None]
    pooled = SortAggregation(12)(torch.cat([*states, key], dim=1)).view(12, -1)[:, :-1].reshape(1, 1, -1)
    h = conv1d(pooled, expert.per_node.weight[:, None], expert.per_node.bias, stride=expert.per_node.in_features)
    h = conv1d(max_pool1d(h.relu(), 2), expert.along_nodes.weight.view(32, 16, 5), expert.along_nodes.bias).relu()
    torch.testing.assert_close(logits(expert, GRAPH, pairs_of((2, 4))), expert.head(expert.dense(h.mT.flatten(1)))[0])


def test_k_is_the_60th_percentile_of_the_sizes():
    ring = graph_of(nx.circulant_graph(200, [1, 2]).edges)  # two far nodes have 9 each within two hops
    expert = built(seal.SEAL(hops=2), ring)
    expert.pretrain(ring)
    assert expert.kept == 18
