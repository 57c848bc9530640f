"""The experts that are inductive where there are features."""

import networkx as nx
import numpy as np
import pytest
import torch

from link_moe import Graph, Pairs
from link_moe.experts.registry import expert_class
from tests.experts.support import built
from tests.support import T_EDGES, all_pairs, graph_of


@pytest.mark.parametrize("name", ["mlp", "gcn", "gat", "sage", "gae", "ncn", "neognn", "lpformer"])
def test_it_scores_a_graph_of_another_size_however_its_nodes_are_numbered(name):
    torch.manual_seed(0)
    expert = built(expert_class(name)(hidden_dim=8))
    assert expert._scores_unseen_nodes
    edges, x = torch.tensor(list(nx.barabasi_albert_graph(120, 6, seed=0).edges)).T, torch.randn(120, 5)
    pairs, number = all_pairs(120)[::29], torch.from_numpy(np.random.default_rng(0).permutation(120))
    logits = expert.score(Graph(edges, x=x), pairs)
    renamed = expert.score(
        Graph(number[edges], x=x[number.argsort()]), Pairs(number[pairs.source], number[pairs.target])
    )
    assert logits.std() > 1e-3
    torch.testing.assert_close(renamed, logits, rtol=1e-4, atol=1e-5)


def test_a_table_in_place_of_features_switches_it_off():
    assert not built(expert_class("gcn")(hidden_dim=8), graph_of(T_EDGES))._scores_unseen_nodes
