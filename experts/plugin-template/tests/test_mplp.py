import torch
from link_moe_mplp import MPLP

from link_moe import Graph, Pairs, check_expert


def test_it_keeps_the_contract():
    check_expert(MPLP, max_epochs=15)


def test_the_signatures_estimate_counts_of_walks():
    torch.manual_seed(0)
    a = (torch.rand(12, 12) < 0.3).triu(1).float()
    a = a + a.T
    graph, (u, v) = Graph(a.nonzero().T, 12), torch.triu_indices(12, 12, 1)
    degree, far = a.sum(dim=1), a @ a - a.sum(dim=1).diag()
    three, closed = (a @ a @ a)[u, v], (a @ a @ a).diagonal()
    own = [pick(values[u], values[v]) for values in (degree, closed) for pick in (torch.minimum, torch.maximum)]
    exact = torch.column_stack([(a @ a)[u, v], (far @ far)[u, v], three, three, *own])

    def error(signatures):
        expert = MPLP(signature_dim=signatures.shape[1]).eval()
        expert.build(graph.shape)
        if signatures.shape[1] == 12:
            expert.signatures = signatures
        return (expert.counts(expert.encode(graph)[1], Pairs(u, v)) - exact).square().mean()

    assert error(torch.eye(12)) == 0
    assert error(torch.empty(12, 6400)) < error(torch.empty(12, 64)) / 20
