"""Each expert against its equations, worked out with dense maths or PyG."""

from itertools import product

import networkx as nx
import numpy as np
import pytest
import torch
from torch_geometric.nn import GCNConv

from link_moe import Pairs
from link_moe.experts.gcn import GCN
from link_moe.experts.mlp import MLP
from link_moe.experts.ncn import NCN
from link_moe.experts.ncnc import NCNC
from link_moe.experts.ranker import Ranker
from link_moe.graph import Budget, GraphShape
from tests.support import T_EDGES, all_pairs, as_set, awkward_graph, graph_of, pairs_of

T = nx.empty_graph(9)
T.add_edges_from(T_EDGES)
X = torch.randn(9, 5, generator=torch.Generator().manual_seed(0))
GRAPH = graph_of(T_EDGES, x=X)


def built(expert, graph=GRAPH):
    expert.build(graph.shape)
    with torch.no_grad():
        for parameter in expert.parameters():  # no bias stays at zero
            parameter += 0.1 * torch.randn_like(parameter)
    return expert.eval()


def logits(expert, graph, pairs):
    return expert.decode(expert.encode(graph), graph, pairs)


def test_gcn_has_the_values_of_the_fact_sheet():
    expert, graph = GCN(hidden_dim=9, num_layers=1, input_dropout=0), graph_of(T_EDGES, x=np.eye(9))
    expert.build(graph.shape)
    expert.input.project.weight.data = torch.eye(9)
    assert expert.encode(graph)[0, [2, 6]].tolist() == pytest.approx([0.25, 0.3536], abs=1e-4)


def test_gcn_matches_pygs_layers():
    expert = built(GCN(hidden_dim=4, num_layers=2))
    first, second = GCNConv(5, 4), GCNConv(4, 4)
    first.lin.weight.data, first.bias.data = expert.input.project.weight.T, expert.biases[0]
    second.lin.weight.data, second.bias.data = expert.layers[0].weight, expert.biases[1]
    h = second(first(X, GRAPH.edge_index).relu(), GRAPH.edge_index)
    expected = expert.decoder(h[:, None] * h[None]).flatten()
    torch.testing.assert_close(logits(expert, GRAPH, all_pairs(9)), expected)


def test_mlp_reads_the_features_and_no_link():
    expert, pairs = built(MLP(hidden_dim=16, num_layers=2)), all_pairs(9)
    h = expert.layers[0]((X @ expert.input.project.weight + expert.input.project.bias).relu())
    expected = expert.decoder(h[:, None] * h[None]).flatten()
    for graph in (GRAPH, graph_of([(7, 8)], x=X)):
        torch.testing.assert_close(logits(expert, graph, pairs), expected)


@pytest.mark.parametrize(("expert_class", "separates"), [(GCN, False), (NCN, True), (NCNC, True)])
def test_only_common_neighbours_tell_the_pairs_of_a_cycle_apart(expert_class, separates):
    cycle = graph_of(nx.cycle_graph(6).edges, x=np.ones((6, 2)))
    near, far = logits(built(expert_class(hidden_dim=16), cycle), cycle, pairs_of((0, 2), (0, 3)))
    assert (abs(near - far) > 1e-4) == separates


def dense_states(expert):
    a = torch.tensor(nx.to_numpy_array(T) + np.eye(9)).float()
    smooth = a / (a.sum(0)[:, None] * a.sum(0)).sqrt()
    start = X @ expert.input.project.weight + expert.input.project.bias
    return sum(gamma * smooth.matrix_power(step) @ start for step, gamma in enumerate(expert.gamma, 1))


def dense_ncn(expert, h, u, v, completions=()):
    t = h + expert.node_blocks(h)
    members = [(w, 1.0) for w in nx.common_neighbors(T, u, v)] if u != v else [(w, 1.0) for w in T[u]]
    c = sum((weight * t[w] for w, weight in [*members, *completions]), torch.zeros(h.shape[1]))
    return expert.head(expert.beta * expert.common_blocks(c) + expert.ends_block(h[u] * h[v]))[0]


def test_ncn_matches_its_equation():
    expert = built(NCN(hidden_dim=8, num_layers=3))
    h = dense_states(expert)
    expected = torch.stack([dense_ncn(expert, h, u, v) for u, v in product(range(9), repeat=2)])
    torch.testing.assert_close(logits(expert, GRAPH, all_pairs(9)), expected)


def test_ncnc_matches_its_equation_and_passes_no_gradient_through_the_completion():
    expert = built(NCNC(hidden_dim=8, scale=2.0, offset=0.1, prior=0.5, alpha=0.8))
    expert.pairs_per_decode = 7  # so that the completions come in several chunks
    h = dense_states(expert)
    t = h + expert.node_blocks(h)

    def completions(u, v):
        for one, other in ((u, v), (v, u)):
            for w in set(T[one]) - set(T[other]):
                q = torch.sigmoid(2.0 * (dense_ncn(expert, t, other, w).detach() - 0.1))
                yield w, 0.8 * 0.5 * q / (0.5 * q + 1 - q)

    assert sorted(w for w, _ in completions(0, 1)) == [3, 4, 6]
    expected = torch.stack([dense_ncn(expert, h, u, v, completions(u, v)) for u, v in product(range(9), repeat=2)])
    found = logits(expert, GRAPH, all_pairs(9))
    torch.testing.assert_close(found, expected)
    gradients = (torch.autograd.grad(out.sum(), list(expert.parameters())) for out in (found, expected))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_ncnc_without_completion_is_ncn():
    plain, completed = built(NCN(hidden_dim=8, num_layers=1)), built(NCNC(hidden_dim=8, num_layers=1, alpha=0))
    completed.load_state_dict(plain.state_dict())
    torch.testing.assert_close(logits(completed, GRAPH, all_pairs(9)), logits(plain, GRAPH, all_pairs(9)))
    assert NCNC(offset=2.8, prior=0.75, alpha=1).completion(torch.tensor(2.8)).item() == pytest.approx(3 / 7)


def test_the_rankers_folds_hide_their_links_and_cover_them_all():
    _, graph = awkward_graph(2)
    links, folds = as_set(graph.links), list(built(Ranker(), graph).folds(graph, np.random.default_rng(0)))
    assert len(folds) == 10
    assert sorted(Pairs.concat(*(hidden for _, hidden, _ in folds)).array().tolist()) == sorted(map(list, links))
    for rest, hidden, non_links in folds:
        assert as_set(rest.links) == links - as_set(hidden)
        assert not as_set(non_links) & links


def test_the_rankers_folds_follow_the_budget():
    expert, (_, graph) = Ranker(), awkward_graph(2)
    expert.build(GraphShape(40, budget=Budget(folds=3, links_per_fold=2)))
    assert [len(hidden) for _, hidden, _ in expert.folds(graph, np.random.default_rng(0))] == [2, 2, 2]
