"""The experts that give each node a vector, against PyG's layers or dense maths."""

import networkx as nx
import numpy as np
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits
from torch_geometric.nn import GATConv, GCNConv, SAGEConv

from link_moe.experts.gae import GAE
from link_moe.experts.gat import GAT
from link_moe.experts.gcn import GCN
from link_moe.experts.mf import MF
from link_moe.experts.mlp import MLP
from link_moe.experts.node2vec import Node2Vec
from link_moe.experts.registry import expert_class
from link_moe.experts.sage import SAGE
from link_moe.io.sources import load_split
from link_moe.training.batches import TrainingBatch
from tests.experts.support import GRAPH, T, X, built, logits
from tests.support import T_EDGES, all_pairs, communities, graph_of, pairs_of, trained


def decoded(expert, h):
    return expert.decoder(h[:, None] * h[None]).flatten()


def test_gcn_has_the_values_of_the_fact_sheet():
    expert, graph = GCN(hidden_dim=9, num_layers=1, input_dropout=0), graph_of(T_EDGES, x=np.eye(9))
    expert.build(graph.shape)
    expert.convolutions.input.project.weight.data = torch.eye(9)
    assert expert.encode(graph)[0, [2, 6]].tolist() == pytest.approx([0.25, 0.3536], abs=1e-4)


def test_gcn_matches_pygs_layers():
    expert = built(GCN(hidden_dim=16, num_layers=2))
    first, second = GCNConv(5, 16), GCNConv(16, 16)
    ours = expert.convolutions
    first.lin.weight.data, first.bias.data = ours.input.project.weight.T, ours.biases[0]
    second.lin.weight.data, second.bias.data = ours.layers[0].weight, ours.biases[1]
    h = second(first(X, GRAPH.edge_index).relu(), GRAPH.edge_index)
    expected = decoded(expert, h)
    torch.testing.assert_close(logits(expert, GRAPH, all_pairs(9)), expected)


def test_mlp_reads_the_features_and_no_link():
    expert, pairs = built(MLP(hidden_dim=16, num_layers=2)), all_pairs(9)
    h = expert.layers[0]((X @ expert.input.project.weight + expert.input.project.bias).relu())
    expected = decoded(expert, h)
    for graph in (GRAPH, graph_of([(7, 8)], x=X)):
        torch.testing.assert_close(logits(expert, graph, pairs), expected)


def test_gat_matches_pygs_layers_in_both_passes():
    expert, layers = built(GAT(hidden_dim=16, num_layers=2)), [GATConv(5, 16), GATConv(16, 16)]
    for depth, weight in enumerate([expert.input.project.weight.T, expert.layers[0].weight]):
        layer, (as_centre, as_neighbour) = layers[depth], expert.attend[depth].weight.detach()
        layer.lin.weight.data, layer.bias.data = weight, expert.biases[depth]
        layer.att_dst.data, layer.att_src.data = as_centre.view(1, 1, 16), as_neighbour.view(1, 1, 16)
    h, found = layers[1](layers[0](X, GRAPH.edge_index).relu(), GRAPH.edge_index), expert.encode(GRAPH)
    torch.testing.assert_close(found, h)
    (found.square().sum() + h.square().sum()).backward()
    torch.testing.assert_close(expert.attend[0].weight.grad[1], layers[0].att_src.grad.flatten())
    torch.testing.assert_close(expert.input.project.weight.grad.T, layers[0].lin.weight.grad)


def test_sage_matches_pygs_layers():
    expert, layers = built(SAGE(hidden_dim=16, num_layers=2)), [SAGEConv(5, 16), SAGEConv(16, 16)]
    for depth, weight in enumerate([expert.input.project.weight.T, expert.layers[0].weight]):
        layers[depth].lin_r.weight.data, layers[depth].lin_l.weight.data = weight.chunk(2)
        layers[depth].lin_l.bias.data = expert.biases[depth]
    h = layers[1](layers[0](X, GRAPH.edge_index).relu(), GRAPH.edge_index)
    torch.testing.assert_close(expert.encode(GRAPH), h)


def test_mf_reads_neither_features_nor_links():
    expert = built(MF(hidden_dim=16))
    expected = (expert.table @ expert.table.T + expert.bias).flatten()
    for graph in (GRAPH, graph_of([(7, 8)], x=-X)):
        torch.testing.assert_close(logits(expert, graph, all_pairs(9)), expected)


def test_gaes_loss_is_the_weighted_reconstruction_of_every_entry():
    expert = built(GAE(hidden_dim=8))
    h, a = expert.encode(GRAPH), torch.tensor(nx.to_numpy_array(T)).float()
    summed = binary_cross_entropy_with_logits(h @ h.T, a, pos_weight=torch.tensor(65 / 16), reduction="sum")
    found = expert.loss(*expert.training_logits(TrainingBatch(GRAPH, GRAPH.links, GRAPH.links[:0])))
    torch.testing.assert_close(found, summed / 65)
    torch.testing.assert_close(logits(expert, GRAPH, all_pairs(9)), (h @ h.T).flatten())
    expert.block_size = 6
    batch = TrainingBatch(GRAPH, GRAPH.links, GRAPH.links[:0])
    sampled = torch.stack([expert.loss(*expert.training_logits(batch)) for _ in range(200)])
    assert sampled.mean().item() == pytest.approx(found.item(), rel=0.02)


def test_node2vecs_walk_vectors_find_the_groups():
    graph = graph_of(communities()[0].edges, 121)
    expert = built(Node2Vec(embedding_dim=16), graph)
    expert.pretrain(graph)
    z, group = expert.embedding, torch.arange(120) // 15
    nearest = (z @ z.T)[:120, :120].fill_diagonal_(-1).argmax(dim=1)
    assert (group[nearest] == group).float().mean() > 0.95
    assert not z[120].any()


def test_node2vecs_walk_vectors_are_frozen_while_the_links_train(split_folder):
    split = load_split(split_folder)
    short, long = (trained("node2vec", split, hidden_dim=8, max_epochs=epochs) for epochs in (1, 5))
    assert torch.equal(short.embedding, long.embedding)
    assert not torch.equal(short.from_embedding.weight, long.from_embedding.weight)


@pytest.mark.parametrize(
    ("names", "separates"),
    [("gcn gat sage gae", False), ("seal buddy neognn ncn ncnc nbfnet lpformer", True)],
)
def test_only_pairwise_methods_tell_the_pairs_of_a_cycle_apart(names, separates):
    cycle = graph_of(nx.cycle_graph(6).edges, x=np.ones((6, 2)))
    for name in names.split():
        near, far = logits(built(expert_class(name)(), cycle), cycle, pairs_of((0, 2), (0, 3)))
        assert (abs(near - far) > 1e-5) == separates, name
