"""The pass marks on real data, by the yardstick."""

import json
from pathlib import Path

import pytest

import link_moe
from benchmarks.lists import heuristic_precisions, hidden_and_kept
from link_moe import LinkDataModule
from link_moe.digests import derived_seed
from link_moe.experts.registry import expert_class
from link_moe.io.sources import load_split
from link_moe.tasks.metrics import HitsAtK
from link_moe.tasks.ranking import Role
from link_moe.training.trainer import train
from tests.support import shared, yardstick

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("dataset", "expected_mrr", "hits"), [("cora", 52.5, 95), ("citeseer", 68, 96)])
def test_the_default_run(cli, dataset, expected_mrr, hits):
    oracle, data = yardstick(), shared(f"data/{dataset}")
    cli("run", data, "--out", "run")
    oracle.write_pairs(data, "pairs.csv")
    cli("score", "run", "--pairs", "pairs.csv", "--out", "scores.csv")
    judged = oracle.judge(data, Path("scores.csv"))
    assert judged["expected_mrr"] >= expected_mrr
    assert judged["hits@100"] >= hits
    reported = json.loads(Path("run/metrics.json").read_text())["test"]["mixture"]
    assert {name: 100 * reported[name] for name in judged} == pytest.approx(judged, abs=0.01)


@pytest.mark.parametrize(("name", "ratio"), [("foodweb-baydry.konect", 4.5), ("marvel-unimodal-edges.csv", 1.1)])
def test_the_top_of_the_list_beats_the_heuristics_and_its_probabilities_add_up(name, ratio):
    hidden, kept = hidden_and_kept(shared(f"data/edge_lists/{name}"), seed=0)
    top, wanted = link_moe.fit(kept).recommend(top=len(hidden)), set(map(frozenset, hidden.astype(str).tolist()))
    right = sum(frozenset(pair) in wanted for pair in zip(top.source, top.target, strict=True))
    assert right / len(hidden) >= ratio * max(heuristic_precisions(hidden, kept).values())
    assert 1 / 1.5 < top.probability.sum() / right < 1.5


def test_the_gnns_on_cora():
    split = load_split(shared("data/cora"))
    test = split.sets["test"]
    for name, hits in {"gcn": 89, "ncn": 93.5, "ncnc": 93.5}.items():
        expert = train(expert_class(name), LinkDataModule._of(split), derived_seed(0, name), lambda: None)
        links, negatives = (expert.score(test.graph, test.part(role)) for role in (Role.POSITIVE, Role.NEGATIVE))
        assert 100 * HitsAtK(100).of(links, negatives) >= hits
