import json

import networkx as nx
import numpy as np
import pytest

import link_moe
from link_moe import LinkMoeError
from link_moe.serving import explanation
from tests.serving.support import PEOPLE, named_links
from tests.support import awkward_graph, quick


def test_the_figures_are_those_of_the_list_and_of_really_removing_the_links(people, people_run):
    row = people.recommend(top=1).iloc[0]
    pair, why = [(row.source, row.target)], people.explain(row.source, row.target)
    assert (why.score, why.probability) == pytest.approx((row.score, row.probability), rel=1e-3)
    details = people.score(pair, details=True).iloc[0]
    for each in why.experts:
        assert each["score"] == pytest.approx(details[f"{each['expert']}_logit"], abs=1e-5)
        assert each["weight"] == pytest.approx(details[f"{each['expert']}_weight"], abs=1e-5)
    named = [(link["source"], link["target"]) for link in why.links]
    for links, claimed in ((named[:1], why.links[0]["score_without"]), (named, why.score_without)):
        assert link_moe.load(people_run).add(remove=links).score(pair).score[0] == pytest.approx(claimed, abs=1e-4)
        assert claimed < why.score


def test_the_shortcut_for_large_graphs_names_links_that_matter(people, people_run, monkeypatch):
    monkeypatch.setattr(explanation, "_MOST_LINKS_IF_EXACT", 0)
    for row in people.recommend(top=2).itertuples():
        why = people.explain(row.source, row.target)
        without = link_moe.load(people_run).add(remove=[(link["source"], link["target"]) for link in why.links])
        fall = why.score - without.score([(row.source, row.target)]).score[0]
        assert 0.3 < fall / (why.score - why.score_without) < 3
        assert "falls to about" in str(why)


@pytest.mark.parametrize("seed", range(3))
def test_the_paths_are_networkxs(seed):
    reference, graph = awkward_graph(seed)
    for source, target in np.random.default_rng(seed).permutation(list(nx.non_edges(reference)))[:40].tolist():
        is_near = target in nx.single_source_shortest_path_length(reference, source, 8)
        expected = list(nx.all_shortest_paths(reference, source, target)) if is_near else []
        count, paths = explanation.shortest_paths(graph.simple(), source, target)
        assert (count, len(paths)) == (len(expected), min(len(expected), 8))
        assert all(path in expected for path in paths)


def test_a_known_link_is_explained_as_if_it_were_missing(people):
    pair = next(iter(PEOPLE.edges))
    why = people.explain(*pair)
    assert why.is_known
    assert why.score == pytest.approx(people.add(remove=[pair]).score([pair]).score[0], abs=1e-5)


@pytest.mark.parametrize(
    ("ends", "cause"), [(("p00", "P01"), "'P01' is not in the graph"), (("p00",) * 2, "both ends")]
)
def test_an_impossible_pair_is_refused(people, ends, cause):
    with pytest.raises(LinkMoeError, match=cause):
        people.explain(*ends)


def test_the_command_speaks_draws_and_keeps_ids_as_text(tmp_path, cli):
    odd = "<script>$x^$"
    graph = nx.relabel_nodes(PEOPLE, {"p01": odd})
    link_moe.fit(named_links(graph), out="run", **quick("ra"))
    source, target = next(pair for pair in nx.non_edges(graph) if odd in nx.common_neighbors(graph, *pair))
    said = cli("explain", "run", source, target, "--out", "why.html").out
    assert f"{len(nx.common_neighbors(graph, source, target))} neighbour" in said
    page = (tmp_path / "why.html").read_text("utf-8")
    assert "<script" not in page
    assert "&lt;script&gt;$x^$" in page
    assert "<svg" in page
    cli("explain", "run", source, target, "--out", "why.json")
    assert json.loads((tmp_path / "why.json").read_text())["sentences"] == said.splitlines()
