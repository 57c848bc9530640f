"""Features of each side, nodes without links, typed links with features and times, and text."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import link_moe
from link_moe import LinkMoeError
from link_moe.io import sentences
from tests.serving.support import PEOPLE, named_links
from tests.support import quick
from tests.typed.graphs import company

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def test_each_side_has_its_own_rows_and_an_item_without_links_finds_its_users():
    rng = np.random.default_rng(0)
    user = rng.integers(60, size=900)
    links = pd.DataFrame({"user": user, "item": user % 4 * 20 + rng.integers(20, size=900)})
    users = pd.DataFrame({"id": range(60), "age": [f"age{each % 4}" for each in range(60)]})
    items = pd.DataFrame({"id": range(81), "genre": [f"genre{each // 20}" for each in range(80)] + ["genre2"]})
    link_moe.fit(links, source_features=users, target_features=items, out="run", **quick("ranker"))
    mixture = link_moe.load("run")
    assert {int(each) % 4 for each in mixture.recommend(among=[80], top=10).source} == {2}
    assert mixture.metrics["test"]["mixture"]["cold_recall@20"] > mixture.metrics["test"]["cn"]["cold_recall@20"]
    mixture.add(target_features=pd.DataFrame({"id": ["novel"], "genre": ["genre1"]}))
    assert {int(each) % 4 for each in mixture.recommend(among=["novel"], top=10).source} == {1}


def test_features_of_a_side_need_two_sides():
    with pytest.raises(LinkMoeError, match="bipartite"):
        link_moe.fit(named_links(), bipartite=False, source_features=pd.DataFrame({"id": list(PEOPLE), "n": range(60)}))


def test_typed_links_take_features_and_are_split_by_time():
    facts = pd.DataFrame(company("", people=60), columns=["source", "relation", "target"])
    facts["time"] = np.where(facts.relation == "based_in", 1000, 0) + np.arange(len(facts))
    names = sorted({*facts.source, *facts.target})
    nodes = pd.DataFrame({"id": names, "kind": [name[:4] if name[0].isalpha() else "person" for name in names]})
    link_moe.fit(facts, relation="relation", time="time", features=nodes, out="run", **quick("ranker"))
    run = link_moe.run.folder.Run.open("run")
    tested = run.split.sets["test"].part(0).array()
    latest = facts.sort_values("time")[-len(tested) :]
    assert set(map(tuple, run.split.nodes.ids[tested[:, :2]])) == set(zip(latest.source, latest.target, strict=True))
    assert run.split.graph.features is not None
    assert run.metrics["test"]["mixture"]["mrr"] > 0.8
    assert len(link_moe.load("run").recommend(top=3)) == 3


@pytest.mark.slow
def test_a_sentence_model_places_a_node_that_shares_no_word(tmp_path, monkeypatch):
    hub = pytest.importorskip("huggingface_hub")
    try:
        hub.hf_hub_download(MODEL, "config.json")
    except OSError:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {MODEL}")
    topics = ["football match", "piano concerto", "pasta recipe", "stock market", "mountain hiking"]
    about = [f"{topics[int(name[1:]) // 12]} notes by {name}" for name in PEOPLE]
    nodes = pd.DataFrame({"id": [*PEOPLE, "new"], "about": [*about, "cooking spaghetti with tomato sauce"]})
    link_moe.fit(named_links(), features=nodes, text_model=MODEL, out="run", **quick("ranker"))
    stored = (tmp_path / "run/data/feature-recipe.json").read_text()
    assert MODEL in stored
    assert Path(hub.hf_hub_download(MODEL, "config.json")).parent.name in stored
    monkeypatch.setattr(sentences, "_loaded", pytest.fail)  # the run holds the embeddings
    listed = link_moe.load("run").recommend(for_nodes="new", per_node=5)
    assert {int(name[1:]) // 12 for name in listed.target} == {2}
