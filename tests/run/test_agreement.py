"""One function makes the final score, so a run's metrics, its analyses and `score` cannot drift apart."""

from dataclasses import replace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch

import link_moe
from link_moe.analysis import comparison
from link_moe.analysis.study import study_of
from link_moe.io.output import scored_columns
from link_moe.io.sources import load_split
from link_moe.io.split_writer import write_split_folder
from link_moe.run.folder import Run
from link_moe.serving.session import Session
from link_moe.tasks.metrics import evaluate
from tests.io.ogb_support import write_ogb_folder
from tests.stored.cases import SMALL
from tests.typed.graphs import company

LINKS = pd.DataFrame(nx.planted_partition_graph(4, 10, 0.6, 0.04, 0).edges, columns=["source", "target"])
LINKS = LINKS.sample(frac=1, random_state=0)
BOTH_WAYS = pd.concat([LINKS, LINKS[::3].set_axis(["target", "source"], axis=1)])
SPARSE_GATE = SMALL | {"gate": SMALL["gate"] | {"top_k": 1}}
KINDS = {
    "plain": (LINKS, {}),
    "sparse gate": (LINKS, {"options": SPARSE_GATE}),
    "held back": (LINKS, {"gate_links": "train"}),
    "hard negatives": (LINKS, {"negatives": "heart"}),
    "directed": (BOTH_WAYS, {"directed": True, "options": SPARSE_GATE}),
    "two-sided": (LINKS, {"bipartite": True}),
    "timed": (LINKS.assign(when=range(len(LINKS))), {"time": "when"}),
    "typed": (pd.DataFrame(company("", people=16), columns=["head", "kind", "tail"]), {"relation": "kind"}),
    "repeated links": ("collab", {}),
    "new graph": (LINKS, {"test_graph": "other"}),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_metrics_analyses_and_score_agree(kind, tmp_path):
    data, flags = KINDS[kind]
    other = load_split(LINKS.map("m{}".format), seed=1)
    write_split_folder(other, tmp_path / "other")
    write_ogb_folder(tmp_path / "collab", "collab")
    options = {"ranker": SMALL["ranker"], "gate": SMALL["gate"]} if kind == "typed" else SMALL
    experts = [name for name in options if name != "gate"]
    mixture = link_moe.fit(data, out="run", **{"experts": experts, "options": options} | flags)
    run = Run.open("run")
    test, nodes = run.split.sets["test"], other.nodes if kind == "new graph" else run.split.nodes

    # The metrics are of the graph that the test links were held out of, and not of the one that the run serves on.
    asked = {"graph": "other"} if kind == "new graph" else {}
    mixture._session = Session(mixture._session.predictor, replace(run.split.served, graph=test.graph))
    if asked:
        mixture = link_moe.load("run")
    pairs = pd.DataFrame(scored_columns(nodes, test.pairs, None)).drop(columns="score")
    study, table = study_of(run), comparison("run").set_index("model")

    assert set(table.index) == set(mixture.metrics["test"])
    for model, stated in mixture.metrics["test"].items():
        scores = mixture.score(pairs, expert=None if model == "mixture" else model, **asked).score.to_numpy()
        np.testing.assert_allclose(scores, study.scores[model], atol=1e-5)
        for name, value in evaluate(test, torch.tensor(study.scores[model])).items():
            assert value == pytest.approx(stated[name], abs=1e-9) == table.loc[model, name]
    if kind == "directed":
        assert mixture._session.predictor.reverse_links(test.graph, test.pairs).any()
    if kind == "repeated links":
        assert test.graph.contains(test.pairs).any()
