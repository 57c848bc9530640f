import networkx as nx
import numpy as np
import pytest
import torch
from torch.nn.functional import leaky_relu

from link_moe.experts import lpformer
from link_moe.experts.lpformer import LPFormer
from link_moe.kernels.pagerank import pagerank_rows
from tests.experts.support import GRAPH, T, built, logits
from tests.support import all_pairs, awkward_graph, graph_of, pairs_of


def exact_pagerank(reference):
    a = nx.to_numpy_array(reference)
    a += np.diag(a.sum(axis=1) == 0)
    return 0.15 * np.linalg.inv(np.eye(len(a)) - 0.85 * a / a.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("seed", range(3))
def test_pagerank_rows_hold_the_neighbours_and_all_above_the_floor(seed):
    reference, graph = awkward_graph(seed)
    exact = exact_pagerank(reference)
    kept = (exact >= 0.03) | (nx.to_numpy_array(reference) > 0)
    np.testing.assert_allclose(pagerank_rows(graph, 0.03, 1e-9).toarray(), exact * kept, atol=1e-6)


def test_a_leaf_of_a_hub_keeps_a_short_row():
    rows = pagerank_rows(graph_of(nx.star_graph(3000).edges), 0.01, 1e-4)
    assert np.diff(rows.indptr)[1:].max() == 2


def test_the_default_tolerance_finds_the_exact_context_on_a_dense_graph():
    reference = nx.barabasi_albert_graph(300, 8, seed=0)
    graph, near = graph_of(reference.edges), exact_pagerank(reference) >= 0.01
    expert, (u, v), a = built(LPFormer(), graph), graph.links.ends(), nx.to_numpy_array(reference) > 0
    found = expert.context(expert.prepare(graph), graph.links)
    assert len(found.nodes) == pytest.approx(((near[u] & near[v]) | (a[u] & a[v])).sum(), rel=0.02)


def test_the_context_of_the_fact_sheet():
    expert = built(LPFormer(near_threshold=0.05, far_threshold=0.05))
    context = expert.context(expert.prepare(GRAPH), pairs_of((0, 1)))
    assert [context.nodes[context.kinds == kind].tolist() for kind in (2, 1, 0)] == [[2], [3, 4], [0, 1, 5]]


@pytest.mark.parametrize("nodes_at_once", [10**6, 20])
def test_it_matches_its_equation(nodes_at_once, monkeypatch):
    monkeypatch.setattr(lpformer, "_NODES_AT_ONCE", nodes_at_once)
    expert = built(LPFormer(hidden_dim=8, near_threshold=0.03, far_threshold=0.06))
    ppr, h = torch.tensor(expert.prepare(GRAPH).attached["ranks"].toarray()), expert.encode(GRAPH)[0]

    def logit(u, v):
        keys, counts = [torch.zeros(0, 8)], torch.zeros(3)
        for w in T:
            kind, ranks = (w in T[u]) + (w in T[v]), ppr[[u, v], w]
            if ranks.min() >= (0.06, 0.03, 0)[kind]:
                keys.append(expert.key(torch.cat([h[w], expert.f[kind](ranks) + expert.f[kind](ranks.flip(0))]))[None])
                counts[kind] += 1
        keys = torch.cat(keys)
        weights = expert.a(leaky_relu(keys * (expert.query(h[u]) + expert.query(h[v])), 0.2)).softmax(dim=0)
        o = expert.norm((weights * keys).sum(dim=0) + expert.b)
        pairwise = expert.pairwise(torch.cat([o, counts.log1p(), counts[1:].sum()[None].log1p()]))
        return expert.head(torch.cat([expert.ends(h[u] * h[v]), pairwise]))

    found, expected = logits(expert, GRAPH, all_pairs(9)), torch.cat([logit(u, v) for u, v in all_pairs(9).array()])
    torch.testing.assert_close(found, expected)
    gradients = (torch.autograd.grad(out.square().mean(), list(expert.parameters())) for out in (found, expected))
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)
