"""What the budget of a graph with more than 500,000 links changes, shown on small graphs."""

from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
import torch
from torch.nn.functional import softplus

from link_moe.experts.buddy import BUDDY
from link_moe.experts.ranker import Ranker
from link_moe.graph import Budget
from link_moe.heuristics import resemblance
from link_moe.heuristics.pair_features import Evidence
from link_moe.heuristics.similarity import Content, column_weights
from link_moe.kernels.votes import VOTES, votes
from tests.experts.support import built
from tests.support import all_pairs, as_set, awkward_graph, graph_of, pairs_of

LARGE = Budget.for_links(500_001)
REFERENCE, GRAPH = awkward_graph(1)


def test_compact_views_take_half_the_memory_and_change_the_evidence_by_rounding_alone():
    x = np.random.default_rng(0).normal(size=(40, 12)).astype(np.float32)
    content = Content.of(x, *(part.astype(np.float32) for part in column_weights(x)), np.eye(12, 5, dtype="f"))
    graph = graph_of(REFERENCE.edges, 40, x=x)
    full, compact = (Evidence(graph, Budget(compact_views=choice), content) for choice in (False, True))
    np.testing.assert_allclose(compact.of(all_pairs(40)), full.of(all_pairs(40)), atol=1e-4)
    sizes = [sum(view.nbytes for view in (*each.parts[0].diffused, *each.parts[2].alike)) for each in (full, compact)]
    assert sizes[0] == 2 * sizes[1]


def test_among_few_nodes_the_regressions_read_and_predict_every_one(monkeypatch):
    monkeypatch.setattr(resemblance, "_MOST_HUBS", 3)
    adjacency, minor = nx.to_numpy_array(REFERENCE, nodelist=range(40)), int(GRAPH.degree.argsort()[20])
    others, pairs = np.delete(adjacency, minor, axis=1), pairs_of(*[(node, minor) for node in range(40)])
    ridge = 3 * GRAPH.degree.mean() * np.eye(39)
    weights = np.linalg.solve(others.T @ others + ridge, others.T @ adjacency[:, minor])
    usual, every = (resemblance.Resemblance(GRAPH, each).describe(pairs).from_source[-4] for each in (Budget(), LARGE))
    np.testing.assert_allclose(every, others @ weights, atol=1e-5)
    assert every.any()
    assert not usual.any()


def test_sharing_only_a_hub_makes_no_nodes_alike():
    graph = graph_of([(0, leaf) for leaf in range(1, 7)] + [(2, 7), (3, 7), (1, 8), (3, 8)])
    found = [votes(graph, pairs_of((1, 7)), busiest)[0, VOTES.index("likeness")] for busiest in (6, 5)]
    assert found == pytest.approx([1 / 3 + 2 / 3, 1 / 4])  # the Jaccard indices of 1 with 2 and with 3


def test_a_dense_graph_has_fewer_rivals():
    expert = Ranker(steps=1, most_folds=1)
    expert.build(replace(GRAPH.shape, budget=LARGE))
    [batch] = expert.training_batches(GRAPH, np.random.default_rng(0))
    expert.log = lambda *_, **__: None
    rivals = nx.complement(REFERENCE).number_of_edges() / REFERENCE.number_of_edges() / 10
    positive, negative = (expert.committee(rows) - np.log(rivals) for rows in batch[:2])
    expected = softplus(-positive).mean() + rivals * (softplus(negative) * batch.weight).mean()
    torch.testing.assert_close(expert.training_step(batch), expert.members * expected)


def test_folds_take_turns_and_only_one_stays_prepared(monkeypatch):
    monkeypatch.setattr(Budget, "for_links", lambda _: Budget(all_folds_up_to=39))
    expert, rng, learned = built(BUDDY(max_epochs=10), GRAPH), np.random.default_rng(0), []
    for epoch in range(10):
        monkeypatch.setattr(BUDDY, "current_epoch", epoch)
        [batch] = expert.training_batches(GRAPH, rng)
        learned.append(as_set(batch.positives))
        assert as_set(batch.graph.links) == as_set(GRAPH.links) - learned[-1]
        assert [each.digest for each in expert._prepared_graphs.values()] == [batch.graph.digest]
    assert learned[::2] == learned[1::2]
    assert set().union(*learned) == as_set(GRAPH.links)
