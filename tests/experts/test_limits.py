"""The limits on work that follow a graph's size, and what those of a large graph change, shown on small ones."""

import math
import tracemalloc
from dataclasses import replace
from itertools import pairwise

import networkx as nx
import numpy as np
import pytest
import torch
from torch.nn.functional import softplus

from link_moe.experts import memory
from link_moe.experts.buddy import BUDDY
from link_moe.experts.memory import folds_at_once
from link_moe.experts.ranker_groups import TripleMethod
from link_moe.experts.ranker_methods import LinkMethod
from link_moe.experts.trainable import Ranker
from link_moe.graph import GraphShape, Pairs
from link_moe.heuristics.nearest import cell_size_for
from link_moe.heuristics.resemblance import Resemblance
from link_moe.heuristics.scores import LinkHeuristics
from link_moe.heuristics.similarity import Similarity
from link_moe.heuristics.structure import Structure
from link_moe.kernels.votes import VOTES, votes
from link_moe.training.batches import links_per_epoch
from tests.experts.support import built
from tests.support import all_pairs, as_set, awkward_graph, graph_of, pairs_of

REFERENCE, GRAPH = awkward_graph(1)


def limits(num_nodes, num_links):
    shape = GraphShape(num_nodes, num_features=1, num_links=num_links)
    found = LinkMethod.limits_for(shape) | TripleMethod.limits_for(shape) | vars(LinkHeuristics.for_shape(shape))
    for block in LinkMethod.blocks_for(shape):
        found |= vars(block)
    found |= {"cell_size": cell_size_for(num_nodes), "folds_at_once": folds_at_once(num_nodes, 5)}
    return found | {"links_per_epoch": links_per_epoch(shape)}


@pytest.mark.parametrize("size", ["links", "nodes", "both"])
def test_a_graph_a_little_larger_gets_nearly_the_same_limits(size):
    """From one size to the next, at most one limit takes a step, and that by one."""
    sizes = np.geomspace(1000, 3e6, 2000).astype(int).tolist()
    shapes = {
        "links": lambda each: (5000, each),
        "nodes": lambda each: (each, 10**6),
        "both": lambda each: (each, 3 * each),
    }
    for smaller, larger in pairwise(limits(*shapes[size](each)) for each in sizes):
        steps = {
            name: abs(larger[name] - value)
            for name, value in smaller.items()
            if not math.isclose(larger[name], value, rel_tol=0.035, abs_tol=0.01)
        }
        assert list(steps.values()) in ([], [1]), (smaller, steps)


@pytest.mark.parametrize(
    ("num_nodes", "num_links", "expected"),
    [
        (2708, 4488, {"katz_steps": 6, "folds": 20, "hubs": 512, "restraint": 0}),
        (19_717, 37_676, {"katz_steps": 6, "folds": 20, "links_per_epoch": 20_000, "cell_size": 4096}),
        (18_333, 69_611, {"katz_steps": 6, "folds": 5, "references": 2000}),
        (5201, 168_601, {"katz_steps": 4, "folds": 5, "hubs": 1024, "restraint": 0, "links_per_fold": 10_000}),
        (4267, 1_067_911, {"folds": 3, "hubs": 6000, "restraint": 1, "links_per_fold": 50_000, "busiest_voter": 6000}),
        (235_868, 967_632, {"hubs": 1024, "references": 500, "compact": True, "folds_at_once": 1, "cell_size": 1024}),
        (3_000_000, 30_000_000, {"katz_steps": 4, "folds": 1, "links_per_epoch": 3_000_000}),
    ],
)
def test_the_limits_on_graphs_of_known_sizes(num_nodes, num_links, expected):
    found = limits(num_nodes, num_links)
    assert {name: found[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("kind", [Structure, Similarity])
def test_compact_views_take_less_memory_and_change_the_features_by_rounding_alone(kind):
    graph = graph_of(REFERENCE.edges, 4000, x=np.random.default_rng(0).normal(size=(4000, 128)))
    kind().prepare(graph), kind(compact=True).prepare(graph)  # compiling takes memory too
    tables, sizes = [], []
    for compact in (False, True):
        tracemalloc.start()
        tables.append(kind(compact=compact).prepare(graph))
        sizes.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
    np.testing.assert_allclose(*(table(all_pairs(40)) for table in tables), atol=1e-4)
    assert sizes[1] / sizes[0] == pytest.approx(
        0.5 if kind is Structure else 0.7, abs=0.04
    )  # the features' own are shared


@pytest.mark.parametrize("block", [Resemblance(hubs=6000), Resemblance(hubs=3, all_hubs_up_to=40)])
def test_among_few_nodes_the_regressions_read_and_predict_every_one(block):
    adjacency, minor = nx.to_numpy_array(REFERENCE, nodelist=range(40)), int(GRAPH.degree.argsort()[20])
    others, pairs = np.delete(adjacency, minor, axis=1), pairs_of(*[(node, minor) for node in range(40)])
    ridge = 3 * GRAPH.degree.mean() * np.eye(39)
    weights = np.linalg.solve(others.T @ others + ridge, others.T @ adjacency[:, minor])
    usual, every = (each.describer(GRAPH)(pairs).from_source[-4] for each in (Resemblance(hubs=3), block))
    np.testing.assert_allclose(every, others @ weights, atol=1e-5)
    assert every.any()
    assert not usual.any()


def test_sharing_only_a_hub_makes_no_nodes_alike():
    graph = graph_of([(0, leaf) for leaf in range(1, 7)] + [(2, 7), (3, 7), (1, 8), (3, 8)])
    found = [votes(graph, pairs_of((1, 7)), busiest)[0, VOTES.index("likeness")] for busiest in (6, 5)]
    assert found == pytest.approx([1 / 3 + 2 / 3, 1 / 4])  # the Jaccard indices of 1 with 2 and with 3


def test_a_dense_graph_has_lower_odds():
    expert = Ranker(steps=1, most_folds=1)
    expert.build(replace(GRAPH.shape, num_links=10**6))
    [batch] = expert.training_batches(GRAPH, np.random.default_rng(0))
    expert.log = lambda *_, **__: None
    rivals = nx.complement(REFERENCE).number_of_edges() / REFERENCE.number_of_edges() / 10
    positive, negative = (expert.ensemble(rows) - np.log(rivals) for rows in batch[:2])
    expected = softplus(-positive).mean() + rivals * (softplus(negative) * batch.weight).mean()
    torch.testing.assert_close(expert.training_step(batch), expert.members * expected)


def test_folds_take_turns_and_only_one_stays_prepared(monkeypatch):
    monkeypatch.setattr(memory, "_NODES_WITH_ALL_FOLDS", 8)
    expert, rng, learned = built(BUDDY(max_epochs=10), GRAPH), np.random.default_rng(0), []
    for epoch in range(10):
        monkeypatch.setattr(BUDDY, "current_epoch", epoch)
        [batch] = expert.training_batches(GRAPH, rng)
        learned.append(as_set(batch.positives))
        assert as_set(batch.graph.links) == as_set(GRAPH.links) - learned[-1]
        assert [each.digest for each in expert._prepared_graphs.values()] == [batch.graph.digest]
    assert learned[::2] == learned[1::2]
    assert set().union(*learned) == as_set(GRAPH.links)


def test_folds_that_take_turns_two_at_a_time_cover_every_link(monkeypatch):
    monkeypatch.setattr(memory, "_NODES_WITH_ALL_FOLDS", 16)
    expert, rng, learned = built(BUDDY(max_epochs=6), GRAPH), np.random.default_rng(0), set()
    for epoch in range(6):
        monkeypatch.setattr(BUDDY, "current_epoch", epoch)
        learned |= as_set(Pairs.concat(*(batch.positives for batch in expert.training_batches(GRAPH, rng))))
        assert len(expert._rests) == 2
    assert learned == as_set(GRAPH.links)
