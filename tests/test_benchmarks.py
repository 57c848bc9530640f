"""The pass marks on real data, by the yardstick."""

import json
from pathlib import Path

import pytest

import link_moe
from tests.support import shared, yardstick


@pytest.mark.parametrize(("dataset", "expected_mrr", "hits"), [("cora", 51, 95), ("citeseer", 67, 96)])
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


def test_the_gnns_on_cora():
    reported = link_moe.fit(shared("data/cora"), experts="gcn,ncn,ncnc").metrics["test"]
    for name, hits in {"gcn": 89, "ncn": 93.5, "ncnc": 93.5}.items():
        assert 100 * reported[name]["hits@100"] >= hits
