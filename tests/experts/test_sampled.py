"""Training on sampled neighbourhoods, against the step on the whole graph."""

from collections import Counter
from itertools import combinations

import numpy as np
import pytest
import torch
from scipy import stats

from link_moe import Graph, LinkMoeError
from link_moe.experts.conformance import planted
from link_moe.experts.registry import expert_class
from link_moe.kernels.sets import MaskedSets, NodeSets
from link_moe.nn.propagation import Sampler
from link_moe.tasks.metrics import evaluate
from link_moe.training.batches import TrainingBatch
from link_moe.training.scorer import complete_options
from tests.experts.support import built
from tests.support import all_pairs, graph_of, pairs_of, trained

SAMPLED = ["gcn", "sage", "gat", "ncn"]
RNG = np.random.default_rng(0)
FEATURES = {"dense": RNG.normal(size=(300, 5)), "sparse": RNG.random((300, 30)) < 0.1, "table": None}
# A sparse part, of which a sample reaches only some, and a dense corner with common neighbours.
EDGES = np.hstack([RNG.integers(300, size=(2, 300)), RNG.integers(12, size=(2, 70))])


def sampler_of(graph, hidden, fan_out):
    return Sampler(graph, NodeSets.neighbours(graph), hidden, fan_out)


def logits_and_gradients(expert, batch):
    expert.zero_grad()
    positive, negative = expert.training_logits(batch)
    expert.loss(positive, negative).backward()
    return positive, negative, {name: each.grad.clone() for name, each in expert.named_parameters()}


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("features", FEATURES)
@pytest.mark.parametrize("name", SAMPLED)
def test_a_fan_out_above_every_degree_gives_the_whole_graphs_step(name, features, directed):
    torch.manual_seed(0)
    graph = Graph(EDGES, 300, x=FEATURES[features], directed=directed)
    batch = TrainingBatch(graph, graph.links[:48:4], pairs_of((3, 200), (5, 5), (250, 17), (9, 2)))
    expert = built(expert_class(name)(hidden_dim=8, num_layers=2, fan_out="all"), graph)
    whole = logits_and_gradients(expert, batch)
    expert.fan_out, expert.encode = 100, None
    torch.testing.assert_close(logits_and_gradients(expert, batch), whole)


def test_every_subset_of_what_is_not_hidden_is_equally_likely():
    sets = NodeSets(np.array([0, 2, 10]), np.array([1, 2, *range(10, 18)], np.int32))
    masked = MaskedSets.without(sets, np.array([0, 1, 1, 1, 1, 1]), np.array([2, 10, 13, 14, 14, 99]))
    counts = Counter(map(tuple, masked.drawn(np.ones(5000, int), 3, seed=7).members.reshape(-1, 3).tolist()))
    assert sorted(counts) == list(combinations([11, 12, 15, 16, 17], 3))
    assert stats.chisquare(list(counts.values())).pvalue > 0.001
    assert masked.drawn(np.array([0]), 3, seed=7).members.tolist() == [1]


def test_a_sample_is_bounded_at_hubs_and_its_links_stand_for_all():
    leaves = range(2, 5002)
    graph = graph_of([(hub, leaf) for hub in (0, 1) for leaf in leaves])
    sampler = sampler_of(graph, pairs_of((0, 2), (3, 1)), 4)
    assert len(sampler.around(np.array([0]), 3).nodes) == 1 + 4 + 1 + 4
    common, stands_for = sampler.common(pairs_of((0, 1)))
    assert (len(common.members), stands_for.sum()) == (4, 4998)
    sample = sampler.around(np.array([0]), 1)
    ones = torch.ones(len(sample.nodes), 1)
    assert (sample.normalised_ways() @ ones)[0].item() == pytest.approx(1 / 5000 + 4999 / np.sqrt(5000 * 3))
    assert (sample.mean_ways() @ ones)[0].item() == pytest.approx(1)


@pytest.mark.parametrize("name", SAMPLED)
def test_where_all_neighbours_are_alike_a_sample_loses_nothing(name):
    torch.manual_seed(0)
    x = torch.randn(3, 4)[[0, 1] + [2] * 40]
    graph = graph_of([(0, 1)] + [(hub, leaf) for hub in (0, 1) for leaf in range(2, 42)], x=x)
    batch = TrainingBatch(graph, pairs_of((0, 1)), pairs_of((2, 3)))
    expert = built(expert_class(name)(hidden_dim=8, num_layers=2, fan_out="all"), graph)
    whole = expert.training_logits(batch)
    expert.fan_out = 3
    torch.testing.assert_close(expert.training_logits(batch), whole)


@pytest.mark.parametrize("name", SAMPLED)
def test_it_learns_from_samples_and_scores_on_the_whole_graph(name):
    split = planted(with_features=True)
    test = split.sets["test"]
    expert = trained(name, split, fan_out=3, hidden_dim=24, max_epochs=8)
    logits = expert.score(test.graph, test.pairs)
    assert evaluate(test, logits)["auroc"] > 0.8
    expert.fan_out = "all"
    assert torch.equal(expert.score(test.graph, test.pairs), logits)


def test_one_seed_draws_the_same_samples():
    split = planted(with_features=False)
    first, second = (trained("ncn", split, fan_out=2, hidden_dim=8, max_epochs=1) for _ in range(2))
    assert torch.equal(first.score(split.graph, all_pairs(9)), second.score(split.graph, all_pairs(9)))


def test_it_samples_smaller_batches_only_where_the_whole_graph_does_not_fit(monkeypatch):
    graph = Graph(RNG.integers(20_000, size=(2, 40_000)), 20_000, x=RNG.normal(size=(20_000, 4)))
    gcn = expert_class("gcn")
    whole, least = gcn(fan_out="all").peak_memory(graph), gcn().peak_memory(graph)
    assert least == gcn(fan_out=10).peak_memory(graph) < whole
    for limit, links, rows in [(whole + 1, 4000, range(20_000, 20_001)), (whole - 1, 256, range(256 * 4 * 11))]:
        monkeypatch.setenv("LINK_MOE_MEMORY_GB", str(limit / 1e9))
        expert, seen = built(gcn(), graph), []
        expert.product.register_forward_pre_hook(lambda _, given, seen=seen: seen.append(len(given[0])))
        positive, _ = expert.training_logits(next(iter(expert.training_batches(graph, RNG))))
        assert len(positive) == links
        assert seen[0] in rows


@pytest.mark.parametrize(("name", "value"), [("gcn", 0), ("gcn", "some"), ("ncnc", 5), ("neognn", 5)])
def test_a_fan_out_that_cannot_be_used_is_refused(name, value):
    with pytest.raises(LinkMoeError, match="fan_out"):
        complete_options(name, expert_class(name), {"fan_out": value})
