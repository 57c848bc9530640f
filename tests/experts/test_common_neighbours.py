"""NCN and NCNC against their equations."""

from itertools import product

import networkx as nx
import numpy as np
import pytest
import torch

from link_moe.experts.ncn import NCN
from link_moe.experts.ncnc import NCNC
from tests.experts.support import GRAPH, T, X, built, logits
from tests.support import all_pairs, graph_of, pairs_of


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


def test_a_hub_completes_a_few_neighbours_that_stand_for_all():
    star = graph_of(nx.star_graph(500).edges, x=np.ones((502, 2)))  # its leaves are all alike
    whole, thinned = (built(NCNC(offset=0, scale=1, most_completions=most), star) for most in (500, 4))
    thinned.load_state_dict(whole.state_dict())
    assert thinned.encode(star)[-1].sizes.max() == 4
    torch.testing.assert_close(
        *(logits(each, star, pairs_of((0, 501))) for each in (whole, thinned)), atol=1e-4, rtol=0
    )
