"""What a large graph is spared, on a small one with the limits lowered."""

import gzip
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.sparse.csgraph import shortest_path

import link_moe
from link_moe.cli.terminal import Stage
from link_moe.gate import module
from link_moe.heuristics import candidates
from link_moe.io.sources import load_split
from link_moe.progress import hearing_portions, portions
from link_moe.run import pipeline
from link_moe.serving import recommender
from link_moe.tasks import links, negatives
from link_moe.tasks.ranking import Role
from link_moe.tasks.split import held_out_links
from tests.support import as_set, communities, graph_of, quick, write_rows


@pytest.fixture
def edges(tmp_path, monkeypatch):
    monkeypatch.setattr(links, "_MOST_RANKED", {"valid": 12, "test": 25})
    return write_rows(tmp_path / "edges.csv", communities()[0].edges)


def test_links_beyond_the_ranked_sample_are_still_held_out_and_a_split_folder_keeps_them(edges, cli):
    split = load_split(edges)
    valid, test = (as_set(held_out_links(split.sets, part)) for part in ("valid", "test"))
    assert [len(split.sets[part].rows(Role.POSITIVE)) for part in ("valid", "test")] == [12, 25]
    assert len(valid | test | as_set(split.graph.links)) == len(valid) + len(test) + split.graph.num_links
    assert len(test) == split.serving_graph.num_links // 10
    assert valid <= as_set(split.seen.links)
    assert not test & as_set(split.seen.links)
    cli("split", edges, "--out", "folder")
    again = load_split("folder")
    assert {name: each.digest for name, each in again.sets.items()} == {n: e.digest for n, e in split.sets.items()}


def test_a_list_is_judged_by_all_the_test_links_and_a_gate_of_many_nodes_reads_no_ranks(edges, cli, monkeypatch):
    for each in (pipeline, module):
        monkeypatch.setattr(each, "MOST_RANKED_NODES", 100)
    printed = cli("run", edges, "--out", "run", "--experts", "ra,als", "--options", "{gate: {max_epochs: 1}}").out
    mixture, split = link_moe.load("run"), load_split(edges)
    test = as_set(held_out_links(split.sets, "test"))
    reference = nx.Graph(as_set(split.graph.links))
    pairs = [pair for pair in map(tuple, map(sorted, nx.non_edges(reference))) if pair not in as_set(split.seen.links)]
    scores = np.array([score for *_, score in nx.resource_allocation_index(reference, pairs)])
    last, is_test = np.sort(scores)[-len(test)], np.array([pair in test for pair in pairs])
    least, most = is_test[scores > last + 1e-9].sum(), is_test[scores > last - 1e-9].sum()
    assert 0 < least <= round(len(test) * mixture.metrics["test"]["ra"][f"precision@{len(test)}"]) <= most
    assert f"top {len(test)}" in printed
    assert mixture._session.predictor.gate.blueprint["inputs"] == "with_logits"
    assert not list(Path("run").glob("serving/thresholds-*"))


def test_a_shorter_search_still_finds_the_hidden_links_of_communities(monkeypatch):
    monkeypatch.setattr(candidates, "LARGE", 10)
    monkeypatch.setattr(candidates, "HUGE", 100)
    whole = graph_of(nx.planted_partition_graph(60, 12, 0.6, 0.002, 0).edges)
    graph = whole.without(hidden := whole.links[::10])
    keys = candidates.near_pairs(graph).keys
    assert len(keys) <= 8 * graph.num_nodes + 4 * graph.num_links
    assert np.isin(graph.keys(hidden), keys).mean() > 0.7


@pytest.mark.parametrize("directed", [False, True])
def test_negatives_drawn_by_walks_stand_for_as_many_pairs_as_there_are_at_each_distance(monkeypatch, directed):
    monkeypatch.setattr(negatives, "WALKS_ABOVE", 0)
    monkeypatch.setattr(candidates, "PER_NODE", 1)
    reference = nx.powerlaw_cluster_graph(1200, 2, 0.3, 0)
    graph, hops = graph_of(reference.edges, directed=directed), shortest_path(nx.to_scipy_sparse_array(reference))
    pairs, weight = negatives.Strata(graph).draw(20_000, np.random.default_rng(0))
    assert not graph.contains(pairs).any()
    for distance in (2, 3, 4):
        is_so_far = hops[pairs.ends()] == distance
        assert weight[is_so_far].sum() == pytest.approx((hops == distance).sum() / (2 - directed), rel=0.08)
    assert np.median(weight[hops[pairs.ends()] == 2]) < np.median(weight[hops[pairs.ends()] == 4]) / 5


@pytest.mark.parametrize("name", ["list.csv", "list.tsv.gz", "list.jsonl"])
def test_a_list_written_in_pieces_is_the_whole_list(split_folder, cli, monkeypatch, tmp_path_factory, name):
    run = tmp_path_factory.getbasetemp() / "for pieces"
    whole = link_moe.fit(split_folder, out=run, **quick("aa")).recommend(per_node=2)
    cli("recommend", run, "--per-node", 2, "--out", f"whole-{name}")
    monkeypatch.setattr(recommender, "_ROWS_AT_ONCE", 50)
    cli("recommend", run, "--per-node", 2, "--out", name)
    read = gzip.decompress if name.endswith("gz") else bytes
    assert read(Path(name).read_bytes()) == read(Path(f"whole-{name}").read_bytes())
    pd.testing.assert_frame_equal(link_moe.load(run).recommend(per_node=2), whole)


def test_a_loop_within_a_loop_divides_its_share():
    heard = []
    with hearing_portions(heard.append):
        assert [(a, b) for a in portions("ab") for b in portions("xy")] == [(a, b) for a in "ab" for b in "xy"]
        list(portions("wxyz"))
    assert heard == [0.25, 0.5, 0.5, 0.75, 1, 1, 0.25, 0.5, 0.75, 1]


def test_the_time_left_follows_the_pace_so_far():
    now = [0.0]
    stage = Stage(5, lambda: now[0])
    now[0] = 1000
    stage.advance()
    assert str(stage) == ""
    now[0] = 1060
    stage.advance()
    assert str(stage) == "about 3 min left"
    now[0] = 1200
    assert str(stage) == "about 40 s left"
