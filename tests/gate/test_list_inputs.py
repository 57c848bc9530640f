"""What the gate learns from on plain links: calibrated logits, ranks, and the negatives that decide a list."""

import networkx as nx
import numpy as np
import pytest
import torch

import link_moe
from link_moe import GateModule
from link_moe.gate.curves import KNOTS, Curves
from link_moe.gate.data import GateData
from link_moe.gate.inputs import GateInputs
from link_moe.gate.ranks import thresholds_of, with_ranks
from link_moe.serving.list_negatives import _chances
from link_moe.tasks.space import PairSpace
from link_moe.training.trainer import train
from tests.gate.support import planted
from tests.support import all_pairs, as_set, graph_of, quick


def test_curves_find_the_log_odds_of_any_rising_distortion():
    # Between N(2, 1) and 50 times as many of N(0, 1), the log-odds at x are 2x - 2 - log 50.
    rng, grid = np.random.default_rng(0), np.linspace(0.5, 3, 11)
    links, others = rng.normal(2, size=3000), rng.normal(size=15_000)
    tables = [torch.tensor(np.stack([5 * x - 9, np.exp(3 * x), 1e-9 * x], 1)) for x in (links, others, grid)]
    (curves := Curves(3, KNOTS)).fit(*tables[:2], torch.full([15_000], 10.0))
    found = curves(tables[2]).numpy().T
    np.testing.assert_allclose(found[0], 2 * grid - 2 - np.log(50), atol=0.15)
    np.testing.assert_allclose(found[1], 2 * grid - 2 - np.log(50), atol=0.6)
    wide = torch.linspace(-1e3, 1e6, 999).double()[:, None].expand(-1, 3)
    assert (curves(wide).diff(dim=0) > 0).all()
    assert curves(wide).abs().max() < 100


@pytest.mark.parametrize("directed", [False, True])
def test_a_rank_counts_the_better_candidates_of_each_end_in_powers_of_two(directed):
    graph, pairs = graph_of([(0, 1)], 12, directed=directed), all_pairs(12)
    pairs = pairs[pairs.source != pairs.target if directed else pairs.source < pairs.target]
    logits = 10.0 * np.random.default_rng(0).permutation(len(pairs))
    table = np.full((12, 12), -np.inf)
    table[pairs.ends()] = logits
    table = table if directed else np.maximum(table, table.T)
    reference, asked = (GateInputs.of(graph, pairs, [each], np.zeros((len(pairs), 1))) for each in (logits, logits + 5))
    found = with_ranks(graph, asked, thresholds_of(graph, reference)).ranks[:, 0]
    u, v = pairs.ends()
    better = np.stack([(rows > logits[:, None]).sum(axis=1) for rows in (table[u], table.T[v])], axis=1)
    expected = (better[..., None] >= [1, 2, 4, 8]).sum(axis=2)
    np.testing.assert_allclose(found, expected if directed else np.sort(expected), atol=1e-4)


def test_chances_follow_importance_up_to_certainty():
    chance = _chances(1 / np.arange(1, 5001), 300)
    assert chance.sum() == pytest.approx(300)
    assert chance[:30].tolist() == [1] * 30
    assert chance[999] == pytest.approx(2 * chance[1999])


def test_the_gates_negatives_stand_for_all_non_links_and_hold_each_experts_best():
    mixture = link_moe.fit(nx.powerlaw_cluster_graph(1300, 3, 0.5, seed=0), **quick("ra", "spectral"))
    split, negatives = mixture._run.split, mixture._run.cached("gate")
    pairs, weight = negatives.ranking_set.pairs, negatives.ranking_set.weight
    assert not as_set(pairs) & as_set(split.sets["valid"].pairs)
    every = split.graph.pairs_of(PairSpace(split.seen).keys())
    assert weight.sum() == pytest.approx(len(every), rel=0.05)
    for column, expert in enumerate(mixture._session.predictor.experts.values()):
        scores = expert.score(split.graph, every)
        assert len(as_set(every[scores.topk(100).indices]) & as_set(pairs)) > 90
        for cut in scores.sort(descending=True).values[[300, 10_000]]:
            estimate = weight[negatives.inputs.logits[:, column] >= cut].sum()
            assert estimate == pytest.approx(int((scores >= cut).sum()), rel=0.15)


def test_the_gate_reads_the_ranks(ring_file):
    mixture = link_moe.fit(ring_file, **quick("ra", "spectral"))
    gate, inputs = mixture._session.predictor.gate, mixture._run.cached("test").inputs
    before = gate.weights(inputs)
    inputs.ranks = 4 - inputs.ranks
    assert not gate.weights(inputs).equal(before)


@pytest.mark.parametrize(("links", "leader"), [(12, 0), (600, 1)])
def test_a_rule_leads_only_where_it_clearly_beats_the_trained_expert(links, leader):
    def distort(logits):
        return np.random.default_rng(3).normal(size=logits.shape)

    sets = {
        name: planted(name, *size, 0, distort=distort) for name, size in (("valid", (links, 9)), ("gate", (0, 5000)))
    }
    sets["valid"].inputs.logits[:links] += torch.tensor([2.0, 3.0])
    gate = train(GateModule, GateData(["learned", "rule"], sets, None, training_free=["rule"]), 0, lambda: None)
    assert gate.prior.argmax() == leader
