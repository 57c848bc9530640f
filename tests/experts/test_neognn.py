import networkx as nx
import numpy as np
import pytest
import torch

from link_moe.experts.neognn import NeoGNN
from link_moe.kernels.overlap import overlaps
from link_moe.training.batches import TrainingBatch
from tests.experts.support import GRAPH, built, logits
from tests.support import all_pairs, awkward_graph, pairs_of


@pytest.mark.parametrize(("beta", "expected"), [(0.1, 1.26), (0.0, 1.0)])
def test_the_overlap_of_the_fact_sheet(beta, expected):
    assert overlaps(GRAPH, pairs_of((0, 1)), beta, np.ones(9)) == pytest.approx([expected])


@pytest.mark.parametrize(("seed", "beta"), [(0, 0.1), (1, 0.5), (2, 0.0)])
def test_it_matches_the_dense_equation_in_both_passes(seed, beta):
    reference, graph = awkward_graph(seed)
    expert, a = built(NeoGNN(beta=beta, hidden_dim=8), graph), torch.tensor(nx.to_numpy_array(reference)).float()
    m = a + beta * a @ a
    s = expert.f_node((expert.f_edge(m[..., None]) * (m != 0)[..., None]).sum(dim=0).asinh())
    h = expert.convolutions(graph)
    parts = [expert.g((m @ (s.square() * m)).asinh().view(-1, 1)), expert.decoder(h[:, None] * h).view(-1, 1)]
    expected = (torch.cat(parts, dim=1).sigmoid() @ expert.alpha.softmax(dim=0)).logit()
    found = logits(expert, graph, all_pairs(40))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    gradients = (torch.autograd.grad(out.square().mean(), list(expert.parameters())) for out in (found, expected))
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)


def test_the_loss_reaches_both_parts_when_the_mix_ignores_one():
    expert = built(NeoGNN(hidden_dim=8))
    expert.alpha.data = torch.tensor([-50.0, 50.0])
    expert.loss(*expert.training_logits(TrainingBatch(GRAPH, GRAPH.links[:3], pairs_of((0, 8))))).backward()
    assert expert.g[-1].weight.grad.abs().max() > 1e-3
