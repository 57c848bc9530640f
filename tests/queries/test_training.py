import math

import numpy as np
import pytest
import torch

from link_moe.nn.bellman_ford import RelationalPaths
from link_moe.queries.fuzzy import path_truths, query_loss, thinned, trained_on_queries
from link_moe.queries.logic import link_truths
from link_moe.queries.syntax import parse
from tests.queries.support import links_of, random_triples
from tests.support import as_set


def test_truths_keep_the_order_of_the_logits_and_are_never_certain():
    truths = link_truths(torch.tensor([[-1e9, -30, 0, math.log(70), 20, 21, 1e9]]))[0]
    assert (truths.diff() > 0).all()
    assert truths[0] > 0
    assert truths[-1] < 1
    assert float(truths[3]) == pytest.approx(0.5, abs=1e-3)


def test_dropout_takes_a_quarter_of_the_followed_links_and_no_other():
    followed = {("e0", "r0", "e1"), ("e0", "r0", "e2"), ("e3", "r1", "e1")}
    only_link, others = ("e0", "r0", "e9"), {("e3", "r0", "e2"), ("e1", "r1", "e3"), ("e0", "r2", "e1")}
    links, rng = links_of({*followed, only_link, *others}), np.random.default_rng(0)
    left = [as_set(thinned(links, [parse("e0 -> r0 <- r1")], rng).graph.links) for _ in range(200)]
    for triple in {*followed, only_link, *others}:
        [row] = as_set(links_of({triple}).graph.links)
        kept = np.mean([row in each for each in left])
        assert kept == (pytest.approx(0.75, abs=0.1) if triple in followed else 1)


def test_the_loss_is_the_adversarial_cross_entropy_at_even_odds():
    logits = torch.tensor([[2.0, -1.0, 0.5, -3.0, 1.0]])
    answers, reached = torch.tensor([1, 1, 0, 0, 1]).bool(), torch.tensor([0, 0, 0, 0, 1]).bool()
    shares = np.exp([0.5, -3.0]) / np.exp([0.5, -3.0]).sum()
    expected = (np.logaddexp(0, [-2.0, 1.0]).mean() + shares @ np.logaddexp(0, [0.5, -3.0])) / 2
    assert float(query_loss(link_truths(logits)[0], answers, reached)) == pytest.approx(expected, abs=1e-3)


def test_training_learns_a_rule_from_dropped_links_and_leaves_the_expert_alone(monkeypatch):
    monkeypatch.setattr("link_moe.queries.fuzzy._LR", 0.03)
    pairs = sorted({(head, tail) for head, _, tail in random_triples(0, count=50)[1] if head != tail})
    hidden = pairs[::6]  # r1 holds wherever r0 does, but these lack it
    links = links_of({(h, r, t) for h, t in pairs for r in ("r0", "r1") if r == "r0" or (h, t) not in hidden})
    untrained = RelationalPaths(3, hidden_dim=16, num_layers=1)

    def mrr(paths):
        heads, tails = torch.tensor([[links.names.entities[name] for name in pair] for pair in hidden]).T
        truths = path_truths(paths, links.graph, torch.eye(24)[heads], 1).detach()
        rivals = torch.stack([links.follow(torch.eye(24)[head], 0) for head in heads]) == 0
        return (1 / (1 + ((truths >= truths.gather(1, tails[:, None])) & rivals).sum(dim=1))).mean()

    before = mrr(untrained)
    learner = trained_on_queries(untrained, links, 30, 0, lambda: None)
    assert mrr(untrained) == before < 0.6
    assert mrr(learner.paths) > 0.9
