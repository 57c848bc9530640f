"""The commands on typed links, and on graphs whose nodes a run has never seen."""

import io
import json
import re

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import link_moe
from link_moe import LinkMoeError
from link_moe.cli.main import main
from link_moe.io.sources import load_split
from link_moe.run.caches import RunCaches
from link_moe.tasks.dataset import ReadOptions
from tests.support import communities, quick, write_rows, write_split_folder
from tests.typed.graphs import company, write_triple_folder

OPTIONS = {
    "ranker": {"steps": 60, "most_folds": 5, "lr": 0.02},
    "complex": {"max_epochs": 1},
    "gate": {"max_epochs": 3},
}
OLD, NEW = company(""), company("new ", seed=1, people=40)


def table(text):
    return pd.read_csv(io.StringIO(text), dtype={"source": str, "target": str})


def triples_in(path):
    return [tuple(line.split("\t")) for line in path.read_text().splitlines()]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """`run` was tested on its own graph, and `inductive` on the new one."""
    home = tmp_path_factory.mktemp("typed")
    old, new = write_triple_folder(home / "old", OLD), write_triple_folder(home / "new", NEW)
    link_moe.fit(old, out=home / "run", experts="ranker,complex", options=OPTIONS)
    flags = ["--experts", "ranker,complex", "--options", json.dumps(OPTIONS), "--out", str(home / "inductive")]
    assert main(["run", str(old), "--test-graph", str(new), *flags]) == 0
    return home


@pytest.mark.parametrize(("run", "folder", "triples"), [("run", "old", OLD), ("inductive", "new", NEW)])
@pytest.mark.slow
def test_the_figures_follow_from_what_score_gives(home, run, folder, triples):
    entities = sorted({end for h, _, t in triples for end in (h, t)})
    questions = []
    for h, r, t in triples_in(home / folder / "test.txt"):
        for others in ([(h, r, e) for e in entities], [(e, r, t) for e in entities]):
            questions.append([(h, r, t), *(each for each in others if each not in triples)])
    asked = [triple for question in questions for triple in question]
    mixture = link_moe.load(home / run)
    graph = home / "new" / "train.txt" if run == "inductive" else None

    for model in ("mixture", "ranker", "paths"):
        found = mixture.score(asked, graph=graph, expert=None if model == "mixture" else model)
        score = dict(zip(asked, found["score"].round(5), strict=True))
        ranks = [1 + sum((1 + np.sign(score[each] - score[own])) / 2 for each in rivals) for own, *rivals in questions]
        assert mixture.metrics["test"][model]["mrr"] == pytest.approx(np.mean(1 / np.array(ranks)), abs=0.01)
    assert mixture.metrics["test"]["mixture"]["mrr"] > 0.8 > mixture.metrics["test"]["popularity"]["mrr"]
    assert ("complex" in mixture.metrics["test"]) == (run == "run")


def test_the_test_graph_changes_no_model(home):
    first, second = (link_moe.load(home / run).score(OLD, details=True) for run in ("run", "inductive"))
    pd.testing.assert_frame_equal(first, second)
    assert "complex" in (home / "inductive" / "report.html").read_text()


def test_score_reads_and_writes_a_relation_in_any_layout(home, cli, tmp_path):
    some, swapped = OLD[:20], [(h, t, r) for h, r, t in OLD[:20]]
    layouts = [
        (swapped, "source,target,relation", ","),
        (some, "Head;Relation;Tail", ";"),
        (some, "", "\t"),
        (swapped, "", ","),
    ]
    printed = {
        cli("score", home / "run", "--pairs", write_rows(tmp_path / "pairs.txt", *layout)).out for layout in layouts
    }
    [found] = map(table, printed)
    assert list(found.columns) == ["source", "target", "score", "relation"]
    assert list(zip(found["source"], found["relation"], found["target"], strict=True)) == some


def test_recommend_ranks_the_missing_tails_and_shows_a_real_path(home, cli):
    [(person, _, city), *_] = triples_in(home / "new" / "test.txt")
    given = triples_in(home / "new" / "train.txt")
    printed = cli("recommend", home / "run", "--graph", home / "new", "--for", person, "--relation", "based_in")
    found = table(printed.out)

    assert "leaves out complex" in printed.err
    assert list(found.columns[:4]) == ["source", "target", "score", "relation"]
    assert (set(found["source"]), set(found["relation"]), found["target"][0]) == ({person}, {"based_in"}, city)
    steps = [re.fullmatch(r"(.+) -\[(.+)\]-> (.+)", step).groups() for step in found["path"][0].split("; ")]
    assert set(steps) <= set(given)
    assert nx.has_path(nx.Graph((h, t) for h, _, t in steps), person, city)


def test_lists_hold_no_known_triple(home):
    mixture = link_moe.load(home / "run")
    for asked in ({"top": 300}, {"per_node": 3}, {"for_nodes": "team0", "top": 500}, {"relation": "works_in"}):
        found = mixture.recommend(**asked)
        listed = list(zip(found["source"], found["relation"], found["target"], strict=True))
        assert len(set(listed) - set(OLD)) == len(listed) >= 100
        np.testing.assert_allclose(found["score"], mixture.score(listed)["score"], atol=1e-4)


def test_scores_do_not_change_when_the_entities_are_renamed(home):
    entities = sorted({end for h, _, t in NEW for end in (h, t)})
    name = dict(zip(entities, map("e{}".format, np.random.default_rng(0).permutation(len(entities))), strict=True))
    renamed, mixture = [(name[h], r, name[t]) for h, r, t in NEW], link_moe.load(home / "run")
    first, second = (mixture.score(each[::3], graph=each[1::3] + each[2::3] + each[:60]) for each in (NEW, renamed))
    np.testing.assert_allclose(first["score"], second["score"], atol=1e-3)


def test_what_cannot_be_scored_is_refused(home, finished_run, refusal, tmp_path):
    run, new = home / "run", home / "new"
    pairs = write_rows(tmp_path / "p.csv", [("001", "city0", "based_im")], "source,target,relation")
    assert "line 2: the relation 'based_im' is not among those trained on (did you mean 'based_in'?)" in refusal(
        "score", run, "--pairs", pairs
    )
    assert "need a column named relation" in refusal("score", run, "--pairs", write_rows(pairs, [("001", "city0")]))
    assert "did you mean 'works_in'" in refusal("recommend", run, "--relation", "Works in")
    assert "have no types" in refusal("recommend", finished_run, "--relation", "works_in")
    assert "cannot score unseen" in refusal(
        "score", run, "--pairs", new / "test.txt", "--graph", new, "--expert=complex"
    )
    assert "is not in the run's graph" in refusal("score", run, "--pairs", new / "test.txt")
    assert "give them with --features" in refusal("recommend", finished_run, "--graph", pairs)
    assert "holds test.txt" in refusal("run", home / "old", "--test-graph", tmp_path)
    assert "does not support typed links" in refusal("run", home / "old", "--experts", "gcn")
    assert "none of the experts" in refusal("run", home / "old", "--test-graph", new, "--experts", "complex")
    assert not (tmp_path / "runs").exists()
    with pytest.raises(LinkMoeError, match="keeps no ids of its test graph"):
        RunCaches(str(home / "inductive")).predict_dataloader()


def test_a_test_graph_that_repeats_the_training_links_is_refused(home, tmp_path):
    assert load_split(home / "old", test_graph=home / "new").is_tested_on_new_nodes
    with pytest.raises(link_moe.LinkMoeError, match="the run learns from 12 of these 12 test links"):
        load_split(home / "old", test_graph=write_triple_folder(tmp_path / "again", OLD[::-1]))


def test_the_split_of_a_table_is_a_folder_of_triples_that_trains_the_same(cli, tmp_path):
    file = write_rows(tmp_path / "facts.csv", OLD, "head,kind,tail")
    cli("split", file, "--relation", "kind", "--out", "folder")
    folder, cut = load_split("folder"), load_split(file, reading=ReadOptions(relation="kind"))
    assert (folder.training_digest, folder.sets["test"].digest) == (cut.training_digest, cut.sets["test"].digest)


def test_the_gate_can_learn_from_held_back_triples(home):
    mixture = link_moe.fit(home / "old", experts="ranker", options={"ranker": OPTIONS["ranker"]}, gate_links="train")
    assert mixture.metrics["test"]["mixture"]["mrr"] > 0.8


def test_an_untyped_run_scores_new_nodes_by_their_table_of_features(tmp_path):
    def topics(prefix, nodes):
        return pd.DataFrame({"id": [f"{prefix}{n}" for n in nodes], "topic": [f"t{n // 15}" for n in nodes]})

    old, new = communities(0)[0], communities(1)[0].subgraph(range(30, 90))
    mixture = link_moe.fit(list(old.edges), features=topics("", old), **quick("ranker", "mf"))
    links = [(f"x{u}", f"x{v}") for u, v in new.edges if 30 not in (u, v)]
    pairs = [("x30", f"x{node}") for node in range(31, 90)]

    found = mixture.score(pairs, graph=links, features=topics("x", new), details=True)

    assert found["score"][:14].mean() > found["score"][14:].mean() + 0.1
    assert (found["mf_weight"] == 0).all()
    assert found["mf_logit"].isna().all()
    assert mixture.recommend(top=5, graph=links, features=topics("x", new))["source"].str.startswith("x").all()


def test_an_untyped_run_is_tested_on_another_split_folder(tmp_path):
    old, new = (write_split_folder(tmp_path / str(seed), communities(seed)[0]) for seed in (0, 1))
    tested, direct = link_moe.fit(old, test_graph=new, experts="ra"), link_moe.fit(new, experts="ra")
    assert tested.metrics["test"]["ra"]["mrr"] == direct.metrics["test"]["ra"]["mrr"]
    assert tested.metrics["valid"]["ra"]["mrr"] != direct.metrics["valid"]["ra"]["mrr"]


def test_a_benchmark_compares_methods_on_triples(home, cli, tmp_path):
    methods = {"Mixture": "mixture", "Mean": "mean", "Paper": "paper"}
    asked = {"datasets": [str(home / "old")], "seeds": [0], "experts": ["ranker", "complex"], "methods": methods}
    (tmp_path / "typed.yaml").write_text(json.dumps(asked | {"options": OPTIONS}))
    assert "by the methods gate and mean alone" in cli("benchmark", "--config", "typed.yaml", "--out", "out").out
    found = pd.read_csv("out/typed/results.csv").set_index("method")["mrr"]
    reported = link_moe.load(home / "run").metrics["test"]
    for name in ("Mixture", "katz", "popularity"):
        assert found[name] == pytest.approx(reported[name.lower()]["mrr"])


def test_a_new_graph_may_have_the_runs_columns_or_the_usual_ones(tmp_path):
    file = write_rows(tmp_path / "facts.csv", [(r, h, t) for h, r, t in OLD], "kind,who,what")
    mixture = link_moe.fit(file, relation="kind", experts="ranker", options={"ranker": {"steps": 5, "most_folds": 1}})
    same = write_rows(tmp_path / "same.csv", [(r, h, t) for h, r, t in NEW], "kind,who,what")
    pd.testing.assert_frame_equal(*(mixture.score(NEW[:9], graph=graph) for graph in (same, NEW)))


def test_a_held_out_triple_is_predicted_and_proves_nothing(home):
    [(person, _, city), *_] = triples_in(home / "old" / "test.txt")
    best = link_moe.query(home / "run", f"{person} -> based_in").iloc[0]
    assert (best["answer"], best["proved"]) == (city, False)


def test_a_new_graphs_held_out_triples_change_no_score_and_strange_ones_are_missed(home, tmp_path):
    folder = write_triple_folder(tmp_path / "new", NEW)
    with (folder / "test.txt").open("a") as file:
        file.writelines(f"stranger{n}\tbased_in\tnew city0\n" for n in range(40))
        file.write(f"{NEW[0][0]}\tunheard of\t{NEW[0][2]}\n")
    mixture = link_moe.load(home / "run")
    pd.testing.assert_frame_equal(*(mixture.score(NEW[:9], graph=graph) for graph in (folder, folder / "train.txt")))
    test = load_split(home / "old", test_graph=folder).sets["test"]
    assert (test.missed, test.graph.num_nodes) == (41, len({end for h, _, t in NEW for end in (h, t)}))


def test_a_test_graph_has_its_own_table_of_features_encoded_as_the_runs(tmp_path, cli, refusal):
    for name, count, columns in (("a", 60, ["id", "age", "size"]), ("b", 40, ["size", "id", "age"])):
        links = nx.connected_watts_strogatz_graph(count, 6, 0.1, seed=0).edges
        write_rows(tmp_path / f"{name}.csv", [(f"{name}{u}", f"{name}{v}") for u, v in links])
        rows = [{"id": f"{name}{n}", "age": n + 0.5, "size": n % 7 / 3} for n in range(count)]
        pd.DataFrame(rows)[columns].to_csv(f"{name}-nodes.csv", index=False)
    cli("split", "b.csv", "--features", "b-nodes.csv", "--out", "b")
    split = load_split("a.csv", "a-nodes.csv", test_graph="b", test_features="b-nodes.csv")
    old, new = split.graph, split.sets["test"].graph
    assert (old.num_nodes, new.num_nodes) == (60, 40)
    np.testing.assert_allclose(new.x, old.x[split.nodes.find(np.array([f"a{n}" for n in range(40)], object))])

    run = "run", "a.csv", "--features", "a-nodes.csv", "--experts", "cn", "--options", "{gate: {max_epochs: 1}}"
    assert "with --test-features" in refusal(*run, "--test-graph", "b")
    assert "give that with --test-graph" in refusal(*run, "--test-features", "b-nodes.csv")
    assert "has no features" in refusal("run", "a.csv", "--test-graph", "b", "--test-features", "b-nodes.csv")
    link_moe.fit("a.csv", features="a-nodes.csv", test_graph="b", test_features="b-nodes.csv", out="run", **quick("cn"))
    assert "with --features" in refusal("recommend", "run", "--graph", "b")
