"""Which experts a run trains, and what their union proposes."""

import json
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import ndcg_score

import link_moe
from link_moe.experts.buddy import BUDDY
from link_moe.experts.registry import expert_class, scoring_class
from link_moe.graph.nodes import NodeIds
from link_moe.run.selection import Selection
from link_moe.tasks.choice import split_graph
from link_moe.tasks.ranking import Role
from tests.support import QUICK, as_set, communities, graph_of, quick

SPLIT = split_graph("groups", NodeIds.numbered(120), graph_of(communities()[0].edges), 0)


def selection(names, minutes=None, optional=(), asked=()):
    return Selection({name: expert_class(name)() for name in names}, SPLIT.graph, minutes, True, optional, asked, ())


def test_cheap_experts_come_first_and_a_budget_leaves_out_what_does_not_fit():
    names = ["ranker", "cn", "ease", "gcn"]
    assert selection(names).order == ["cn", "ease", "ranker", "gcn"]
    assert list(selection(names, 0.25).skipped) == ["gcn"]
    assert selection(names, 0.05).order == ["cn", "ease"]
    assert selection(["ranker", "gcn"], 1e-6).order == ["gcn"]  # the quickest always stays
    assert list(selection(names, 0.25, asked=["gcn"]).skipped) == ["ranker"]


@pytest.mark.parametrize(
    ("share", "minutes", "trains"), [(1, 9, True), (0.7, 9, True), (0.3, 9, False), (1, 0.2, False), (0.7, None, False)]
)
def test_a_costly_expert_needs_time_and_a_stand_in_that_does_well(share, minutes, trains):
    valid, chosen = SPLIT.sets["valid"], selection(["ranker", "buddy"], minutes, ["buddy"])
    links = valid.rows(Role.POSITIVE)
    scores = {name: np.zeros(len(valid)) for name in ("ranker", "cosine")}
    scores["ranker"][links], scores["cosine"][links] = 1, np.where(np.arange(len(links)) < share * len(links), 1, -1)
    assert chosen.admits("buddy", valid, scores) == trains
    assert ("buddy" in chosen.skipped) != trains


def test_a_run_says_and_stores_what_it_skipped(cli, refusal, split_folder, monkeypatch):
    monkeypatch.setattr(BUDDY, "build", lambda *_: pytest.fail("trained"))
    printed = cli("run", split_folder, "--out", "run", "--budget", 0.05, "--options", "{gate: {max_epochs: 1}}")
    config = json.loads(Path("run/manifest.json").read_text())["config"]
    assert set(config["skipped"]) == {"ranker", "buddy", "lightgcn"}
    assert all(f"skipping {name}: {reason}" in printed.err for name, reason in config["skipped"].items())
    assert {"ease", "cn"} < set(link_moe.load("run").experts) == set(config["options"]) - {"gate"}
    assert "--budget must be a number of minutes above 0" in refusal("run", split_folder, "--budget", 0)


def test_options_for_a_costly_expert_ask_for_it(ring_file):
    mixture = link_moe.fit(ring_file, options={name: QUICK[name] for name in ("ranker", "buddy", "gate")})
    assert "buddy" in mixture.experts


@pytest.fixture(scope="module")
def ratings():
    """More pairs than are scored whole."""
    rng = np.random.default_rng(0)
    users = np.repeat(np.arange(700), 12)
    items = np.where(
        rng.random(len(users)) < 0.8,
        users % 20 * 45 + rng.integers(45, size=len(users)),
        rng.zipf(1.3, len(users)) % 900,
    )
    return pd.DataFrame({"user": users, "item": items}).drop_duplicates()


def test_user_metrics_are_those_of_ranking_all_items(ratings):
    mixture = link_moe.fit(ratings, **quick("als", "spectral"))
    split, expert = mixture._run.split, mixture._session.predictor.experts["als"]
    assert mixture._run.manifest.evaluation["test"].lists.candidates < split.task.space(split.seen).count() / 2
    every = split.graph.pairs_of(split.task.space(split.seen).keys())
    scores, wanted = np.full((split.graph.num_nodes,) * 2, -99.0), np.zeros((split.graph.num_nodes,) * 2)
    scores[every.ends()], wanted[split.sets["test"].part(Role.POSITIVE).ends()] = expert.score(split.graph, every), 1
    scores, wanted = scores[wanted.any(axis=1)], wanted[wanted.any(axis=1)]
    hits = np.take_along_axis(wanted, np.argsort(-scores)[:, :20], 1).sum(axis=1)
    found = mixture.metrics["test"]["als"]
    assert found["user_recall@20"] == pytest.approx((hits / wanted.sum(axis=1)).mean(), abs=0.003)
    assert found["user_ndcg@20"] == pytest.approx(ndcg_score(wanted, scores, k=20), abs=0.003)


def test_a_list_holds_what_only_an_expert_proposes(monkeypatch):
    far, kind = link_moe.Pairs.from_array(np.array([[100, 700]])), scoring_class("cn")
    monkeypatch.setattr(kind, "propose", lambda *_: far)
    mixture = link_moe.fit(nx.path_graph(1200), **quick("cn"))
    session = mixture._session
    assert as_set(far) <= as_set(session.graph.pairs_of(with_it := session.candidates(session.graph)))
    monkeypatch.setattr(kind, "propose", lambda *_: None)
    assert len(session.on(session.served).candidates(session.graph)) == len(with_it) - 1
