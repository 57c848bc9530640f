import logging
import math

import numpy as np
import pandas as pd
import pytest

import link_moe
from link_moe import LinkMoeError
from link_moe.experts.registry import expert_class
from link_moe.heuristics.scores import HEURISTICS
from link_moe.tasks.metrics import HITS_AT
from tests.support import BUILT_IN, LEARNED, QUICK, RING, quick, yardstick


@pytest.fixture(scope="module")
def ring():
    return link_moe.fit(pd.DataFrame(RING, columns=["source", "target"]), **quick("ncn", "ranker", "cn"))


def test_every_public_name_exists():
    assert [getattr(link_moe, name).__name__ for name in link_moe.__all__] == link_moe.__all__


def test_rows_stay_as_they_came(ring):
    pairs = [("n09", "n02"), ("n00", "n01"), ("n09", "n02"), ("n02", "n09"), ("n05", "n05")]
    found = ring.score(pairs)
    assert list(found.columns) == ["source", "target", "score"]
    assert list(zip(found.source, found.target, strict=True)) == pairs
    assert found.score[0] == found.score[2] == found.score[3]
    assert np.isfinite(found.score).all()
    pd.testing.assert_frame_equal(ring.score(found[["target", "score", "source"]]), found)
    assert ring.score([]).shape == (0, 3)


def test_an_edge_lists_run_serves_on_all_its_links(ring):
    two_apart = [(f"n{i:02}", f"n{(i + 4) % 30:02}") for i in range(30)]
    for name, value in (("cn", math.log(2)), ("SP", math.log(1 / 2 + 0.05))):
        assert ring.score(two_apart, expert=name).score.tolist() == pytest.approx([value] * 30)


@pytest.mark.parametrize(
    ("pairs", "expert", "message"),
    [
        ([("n00", "n05"), ("new1", "new2")], None, "row 1: node 'new1' is not in the run's graph"),
        ([("n00", None)], None, "row 0: expected two node ids, found one"),
        ([("n00", "n01", "n02")], None, "two node ids"),
        ([("n00", "n01")], "gcn", "unknown expert of this run 'gcn'"),
    ],
)
def test_bad_pairs_are_refused(ring, pairs, expert, message):
    with pytest.raises(LinkMoeError, match=message):
        ring.score(pairs, expert=expert)


def test_metrics_cover_every_model_and_agree_with_the_yardstick(finished_run, split_folder):
    oracle, mixture = yardstick(), link_moe.load(finished_run)
    assert list(mixture.metrics) == ["valid", "test"]
    assert set(mixture.metrics["valid"]) == set(mixture.metrics["test"]) == {"mixture", *LEARNED, *HEURISTICS}
    for model, figures in mixture.metrics["test"].items():
        expert = None if model == "mixture" else model
        sets = oracle.held_out(split_folder).values()
        scores = mixture.score(np.concatenate(list(sets)), expert=expert).score.to_numpy()
        positive, negative, pool = np.split(scores, np.cumsum([len(pairs) for pairs in sets])[:-1])
        assert figures["mrr"] == pytest.approx(oracle.mrr(positive, negative))
        assert figures["expected_mrr"] == pytest.approx(oracle.expected_mrr(positive, pool, len(negative)))
        hits = {f"hits@{k}": oracle.hits(positive, negative, k) for k in HITS_AT if k <= len(negative)}
        assert {name: value for name, value in figures.items() if "hits@" in name} == pytest.approx(hits)


@pytest.mark.slow
def test_a_star_without_features_runs_every_expert_that_can(caplog):
    caplog.set_level(logging.INFO)
    star = pd.DataFrame({"from": "hub", "to": [f"s{i:02}" for i in range(40)]})
    mixture = link_moe.fit(star, preset="full", options=QUICK)
    assert set(mixture.experts) == {name for name in BUILT_IN if not expert_class(name).needs_features}
    assert "leaving out mlp, which needs node features" in caplog.text
    assert all(0 <= value <= 1 for part in mixture.metrics.values() for row in part.values() for value in row.values())


@pytest.mark.parametrize("columns", [1, 200])
def test_dense_features_and_a_node_that_has_only_those(columns):
    links = pd.DataFrame([(int(u[1:]), int(v[1:])) for u, v in RING])
    features = np.random.default_rng(0).normal(size=(31, columns))
    mixture = link_moe.fit(links, features=features, **quick("mlp", "ncnc", "ranker"))
    assert np.isfinite(mixture.score([(30, 0)]).score).all()


def test_ids_come_back_as_given_and_whole_floats_name_the_same_nodes(finished_run):
    mixture, pairs = link_moe.load(finished_run), pd.DataFrame({"source": [1, 2], "target": [30, 40]})
    scored = pairs.merge(mixture.score(pairs))
    assert scored.score.tolist() == mixture.score(pairs.astype({"target": float})).score.tolist()


@pytest.mark.slow
def test_the_paper_preset_is_its_ten_experts_and_scores_all_links_after_loading(split_folder):
    links, features = pd.read_csv(split_folder / "train_pos.txt", sep="\t", header=None), split_folder / "features.npz"
    mixture = link_moe.fit(links, features=features, out="run", preset="paper", options=QUICK)
    assert " ".join(mixture.experts) == "buddy gcn mlp nbfnet ncn ncnc neognn node2vec peg seal"
    assert mixture.metrics["test"]["mixture"]["auroc"] > 0.85
    pd.testing.assert_frame_equal(link_moe.load("run").score(links), mixture.score(links))
