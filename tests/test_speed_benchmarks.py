"""The benchmarks' own logic. They time nothing here."""

from itertools import count

import networkx as nx
import numpy as np
import pytest

from benchmarks import gcn_race, kernel_races, peers, scale, trials
from benchmarks.graphs import heavy_tailed
from link_moe import Graph


def test_a_generated_graph_has_distinct_links_hubs_triangles_and_telling_features():
    edge_index, x = heavy_tailed(2000, 10_000, 16)
    graph = Graph(edge_index, x=x)
    assert edge_index.shape == (2, graph.num_links) == (2, 10_000)
    assert graph.degree.max() > 10 * np.median(graph.degree)
    assert nx.average_clustering(nx.Graph(edge_index.T.tolist()), range(200)) > 0.05
    source, target = x[edge_index]
    assert (source * target).mean() > 0.5 > (source * target[::-1]).mean()
    np.testing.assert_array_equal(heavy_tailed(2000, 10_000)[0], edge_index)


def test_trials_alternate_and_a_peer_that_disagrees_stops_the_race():
    calls = []
    race = trials.Race("", "", 2, 8, lambda: calls.append("ours"), lambda: calls.append("peer"), peer_share=0.25)
    outcome = trials.run(race, count().__next__)
    assert calls == ["ours"] + ["ours", "peer"] * 3
    assert (outcome.ratios, outcome.verdict) == ([4, 4, 4], "must met")
    with pytest.raises(AssertionError):
        trials.run(trials.Race("", "", 2, 8, lambda: [1], lambda: [2]))


def test_the_list_by_scipy_is_the_exact_top_of_adamic_adar(monkeypatch):
    monkeypatch.setattr(peers, "PRODUCTS_AT_ONCE", 500)
    links, _ = heavy_tailed(100, 400)
    exact = sorted(score for *_, score in nx.adamic_adar_index(nx.Graph(links.T.tolist())))
    np.testing.assert_allclose(sorted(peers.best_by_adamic_adar(links, 40)[2]), exact[-40:], rtol=1e-5)


def test_the_peers_do_the_same_work():
    edge_index, x = heavy_tailed(100, 400, 30)
    graph = Graph(edge_index, x=x * (x > 3))
    for race in (next(kernel_races.beside_scipy(graph)), *gcn_race.beside_pyg(graph)):
        race.check(race.ours(), race.peer())


def test_the_large_jobs_are_judged_in_the_right_direction():
    results = {"1m": {"minutes": 1, "GB": 1}, "10m": {"minutes": 14, "GB": 2}, "ddi": {"test hits@20": 95}}
    verdicts = [row[-1] for row in scale.rows(results)]
    assert verdicts == ["", "", "", "", "MISSED", "must met", "goal met"]
