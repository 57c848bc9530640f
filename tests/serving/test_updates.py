"""`update` and `Mixture.add`."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import link_moe
from link_moe import LinkMoeError
from link_moe.analysis import write_report
from link_moe.cli.main import main
from link_moe.run.folder import Run
from tests.serving.support import PEOPLE, named_links, unordered
from tests.support import quick, write_rows

NEW = [("p00", "p59"), ("a newcomer", "p13"), ("a newcomer", "p14"), ("zed", "a newcomer")]
GONE = list(PEOPLE.edges)[:5]


def links_of(run):
    served = Run.open(run).session().served
    return set(map(frozenset, served.nodes.ids[served.known.links.array()].tolist()))


def test_an_update_scores_as_the_changed_graph_does(people, people_copy, tmp_path, cli):
    graph = nx.Graph([*PEOPLE.edges, *NEW])
    graph.remove_edges_from(GONE)
    files = write_rows(tmp_path / "new.csv", NEW), write_rows(tmp_path / "gone.csv", GONE)
    said = cli("update", people_copy, "--links", files[0], "--remove", files[1]).out
    assert "4 new links, 5 removed links, 2 new nodes" in said
    assert links_of(people_copy) == set(map(frozenset, graph.edges))
    pairs, updated = list(nx.non_edges(graph))[::7], link_moe.load(people_copy)
    for expert in updated.experts:
        fresh = people.score(pairs, expert=expert, graph=named_links(graph)).score
        np.testing.assert_allclose(updated.score(pairs, expert=expert).score, fresh, atol=1e-4)
    listed = updated.recommend(top=10_000)
    assert set(unordered(listed)) == set(map(frozenset, nx.non_edges(graph)))
    pd.testing.assert_frame_equal(people.add(NEW, remove=GONE).recommend(top=10_000), listed)


def test_the_earlier_figures_are_marked(people_copy, tmp_path, cli, refusal):
    before = json.loads((people_copy / "metrics.json").read_text())
    write_report(people_copy)
    cli("update", people_copy, "--links", write_rows(tmp_path / "new.csv", NEW))
    after = json.loads((people_copy / "metrics.json").read_text())
    assert after.pop("before_update")["links_added"] == 4
    assert after == before
    assert "before the latest update" in (people_copy / "report.html").read_text("utf-8")
    assert "update" in Path(write_report(people_copy)).read_text("utf-8")
    named_links().to_csv("links.csv", index=False)
    assert "has been updated" in refusal("run", "links.csv", "--out", people_copy)


def test_links_that_are_known_change_no_file(people_copy, tmp_path, cli):
    before = (people_copy / "manifest.json").read_bytes()
    assert "no change" in cli("update", people_copy, "--links", write_rows(tmp_path / "old.csv", GONE)).out
    assert (people_copy / "manifest.json").read_bytes() == before


def test_a_kill_at_any_moment_leaves_the_old_run_or_the_new(people_copy, tmp_path, cli, monkeypatch):
    for turn in (0, 1):
        cli("update", people_copy, "--links", write_rows(tmp_path / "new.csv", NEW[turn : turn + 1]))
    old, moments = links_of(people_copy), []

    def copying(act):
        def acting(path, *given, **more):
            moments.append(shutil.copytree(people_copy, tmp_path / f"moment{len(moments)}"))
            return act(path, *given, **more)

        return acting

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", copying(Path.replace))
        patch.setattr(Path, "unlink", copying(Path.unlink))
        cli("update", people_copy, "--links", write_rows(tmp_path / "new.csv", NEW))
    new, added = links_of(people_copy), []
    for moment in moments:
        added.append(link_moe.load(moment).metrics["before_update"]["links_added"])
        assert links_of(moment) == {2: old, 4: new}[added[-1]]
        cli("update", moment, "--links", "new.csv")
        assert links_of(moment) == new
    assert set(added) == {2, 4}


def test_updates_at_once_lose_nothing(people_copy, tmp_path):
    rows = [(f"new{each}", "p00") for each in range(4)]
    files = [write_rows(tmp_path / f"{source}.csv", [(source, target)]) for source, target in rows]
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda file: main(["update", str(people_copy), "--links", str(file)]), files)) == {0}
    assert links_of(people_copy) == set(map(frozenset, [*PEOPLE.edges, *rows]))


def test_saving_keeps_what_was_added_but_never_overwrites_anothers_update(people_copy, tmp_path):
    first, second = (link_moe.load(people_copy).add([link]) for link in NEW[:2])
    assert links_of(people_copy) == set(map(frozenset, PEOPLE.edges))
    first.save(people_copy)
    with pytest.raises(LinkMoeError, match="changed since it was loaded"):
        second.save(people_copy)
    second.save("elsewhere")
    assert links_of(people_copy) ^ links_of("elsewhere") == set(map(frozenset, NEW[:2]))
    for turn, folder in enumerate(("third", people_copy, "third")):
        first.add([(f"guest{turn}", "p00")]).save(folder)
        assert frozenset((f"guest{turn}", "p00")) in links_of(folder)


def test_a_bad_file_changes_nothing(people_copy, tmp_path, refusal):
    (tmp_path / "bad.csv").write_text("source,target\np00,p59\np01,\n")
    assert "bad.csv" in refusal("update", people_copy, "--links", "bad.csv")
    assert "--links" in refusal("update", people_copy)
    assert "before_update" not in link_moe.load(people_copy).metrics


def test_a_new_node_with_features_alone_is_placed_by_them():
    nodes = pd.DataFrame({"id": list(PEOPLE), "team": [f"team{int(name[1:]) // 12}" for name in PEOPLE]})
    mixture = link_moe.fit(named_links(), features=nodes, **quick("ranker"))
    listed = mixture.add(features=pd.DataFrame({"id": ["a"], "team": ["team2"]})).recommend(for_nodes="a", per_node=5)
    assert {int(name[1:]) // 12 for name in listed.target} == {2}


def test_an_expert_with_a_vector_for_each_node_cannot_take_new_ones():
    mixture = link_moe.fit(named_links(), **quick("mf"))
    assert frozenset(NEW[0]) not in unordered(mixture.add(NEW[:1]).recommend(top=10_000))
    with pytest.raises(LinkMoeError, match="unseen nodes"):
        mixture.add(NEW)


def test_later_files_are_read_by_the_runs_own_columns(tmp_path, cli):
    links = named_links().set_axis(["follower", "followed"], axis=1).assign(confirmed=1)
    columns = {"source": "follower", "target": "followed", "label": "confirmed"}
    mixture = link_moe.fit(links, directed=True, out="run", **columns, **quick("cn"))
    top = mixture.recommend(top=3)
    found = pd.DataFrame({"followed": top.target, "follower": top.source, "confirmed": [0, 1, 0]})
    found.to_csv("found.csv", index=False)
    assert mixture.score("found.csv").score.tolist() == top.score.tolist()
    assert mixture.evaluate("found.csv", top=3).loc["mixture", "precision@3"] == pytest.approx(1 / 3)
    assert mixture.recommend(exclude="found.csv").merge(top, on=["source", "target"]).empty
    links.iloc[:20, ::-1].to_csv("wrong.csv", index=False)
    assert "20 removed links" in cli("update", "run", "--remove", "wrong.csv").out


def test_swapped_sides_and_times_of_another_kind_are_refused():
    links = (
        named_links()
        .sample(frac=1, random_state=0)
        .assign(when=pd.date_range("2020-01-01", periods=PEOPLE.number_of_edges()))
    )
    mixture = link_moe.fit(links.assign(target="to " + links.target), time="when", **quick("ease"))
    with pytest.raises(LinkMoeError, match="the target comes first"):
        mixture.add([("to p20", "p00")])
    with pytest.raises(LinkMoeError, match="row 0: the time is far"):
        mixture.add(pd.DataFrame({"source": ["p00"], "target": "to p20", "when": 20210101}))
    mixture.add(pd.DataFrame({"source": ["p00"], "target": "to p20", "day": "2020-01-09"}), time="day")
    assert np.sum(mixture._session.graph.link_times == pd.Timestamp("2020-01-09").timestamp()) == 2
