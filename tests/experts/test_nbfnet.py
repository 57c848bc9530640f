import networkx as nx
import numpy as np
import pytest
import torch

from link_moe.experts import nbfnet
from link_moe.experts.nbfnet import NBFNet
from link_moe.kernels.frontiers import costs, plan
from tests.experts.support import GRAPH, X, built, logits
from tests.heuristics.test_directed import awkward_directed_graph
from tests.support import T_EDGES, all_pairs, awkward_graph, graph_of, pairs_of


@pytest.mark.parametrize("depth", [1, 2, 5, 6])
def test_the_plan_under_min_and_plus_is_bellman_ford(depth):
    (reference, graph), pairs = awkward_graph(depth), all_pairs(40)[::3]
    needed, distance = plan(graph, pairs, depth), [0]
    for layer in needed.layers:
        table, inputs = (
            np.append(np.full(40, np.inf), distance),
            np.split(layer.inputs.members, layer.inputs.indptr[1:-1]),
        )
        distance = [min([table[own], *(table[some] + 1)]) for own, some in zip(layer.own, inputs, strict=False)]
    lengths = dict(nx.all_pairs_bellman_ford_path_length(reference))
    expected = np.array([lengths[u].get(v, np.inf) for u, v in pairs.array()])
    found = np.append(np.full(40, np.inf), distance)[needed.answers]
    np.testing.assert_array_equal(found, np.where(expected <= depth, expected, np.inf))


def dense_states(expert, reference):
    """[source, node, H], with every message made, as in the paper's equations."""
    size, q = len(reference), expert.query
    a = torch.tensor(nx.to_numpy_array(reference)).bool()
    along, against = a.T[..., None], a[..., None]  # [node, neighbour, 1]
    a = a | a.T
    scale = (a.sum(dim=1) + 1.0).log()[:, None]
    scale = scale / scale.mean()
    h = boundary = torch.eye(size)[..., None] * q
    for step in expert.steps:
        gathered, relation = [], step.relation(q).expand(size, size, -1)
        if reference.is_directed():
            relation = along * relation[..., : len(q)] + against * relation[..., len(q) :]
        for node in range(size):
            messages = torch.cat([boundary[:, [node]], h[:, a[node]] * relation[node, a[node]]], dim=1)
            spread = messages.var(dim=1, correction=0).clamp(min=1e-6).sqrt()
            gathered.append(
                torch.cat([messages.mean(dim=1), messages.amax(dim=1), messages.amin(dim=1), spread], dim=1)
            )
        pna = torch.stack(gathered, dim=1)
        pna = torch.cat([pna, pna * scale, pna / scale.clamp(min=0.01)], dim=2)
        weight = torch.cat([step.from_self.weight, *step.from_moments.weight.chunk(3)], dim=1)
        h = h + step.norm(torch.cat([h, pna], dim=2) @ weight.T + step.from_self.bias).relu()
    return h


@pytest.mark.parametrize(
    ("depth", "rows_at_once", "directed"), [(2, 10**6, False), (5, 10**6, False), (4, 300, False), (5, 300, True)]
)
def test_it_matches_a_dense_propagation_in_both_passes(depth, rows_at_once, directed, monkeypatch):
    monkeypatch.setattr(nbfnet, "_ROWS_AT_ONCE", rows_at_once)
    reference, graph = (awkward_directed_graph if directed else awkward_graph)(depth)
    expert, pairs = built(NBFNet(hidden_dim=6, num_layers=depth), graph), all_pairs(40)[::11]
    h = dense_states(expert, reference)
    both = (h if directed else (h + h.transpose(0, 1)) / 2)[pairs.source, pairs.target]
    expected = expert.head(torch.cat([both, expert.query.expand_as(both)], dim=1)).squeeze(-1)
    found = logits(expert, graph, pairs)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    gradients = (torch.autograd.grad(out.square().mean(), list(expert.parameters())) for out in (found, expected))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-2)


def test_the_checks_of_the_fact_sheet():
    expert = built(NBFNet(num_layers=2))
    h = expert.propagate(expert.encode(GRAPH), GRAPH, pairs_of((0, 7), (1, 7), (0, 3), (1, 3)))
    assert torch.equal(h[0], h[1])
    assert not torch.allclose(h[2], h[3])
    assert torch.equal(logits(expert, GRAPH, all_pairs(9)), logits(expert, graph_of(T_EDGES, x=-X), all_pairs(9)))


def test_the_pairs_of_a_source_share_one_propagation():
    graph, pairs = awkward_graph(1)[1], all_pairs(40)[:40]
    together = costs(graph, pairs, 6).sum(axis=0)
    assert together[0] == sum(len(layer.nodes) for layer in plan(graph, pairs, 6).layers) <= 6 * 40
    assert together[0] < sum(costs(graph, pair, 6)[0, 0] for pair in pairs.chunks(1)) / 4


def test_a_dense_graph_gets_fewer_steps():
    depths = []
    for reference in (nx.cycle_graph(300), nx.gnp_random_graph(300, 0.1, seed=0)):
        graph = graph_of(reference.edges)
        expert = built(NBFNet(), graph)
        expert.pretrain(graph)
        depths.append(int(expert.depth))
    assert depths[0] == 6
    assert 2 <= depths[1] < 6
