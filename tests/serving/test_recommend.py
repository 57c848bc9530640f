"""Lists of new links: cases 6 and 16 to 23 of the fact sheet, and their explanations."""

import csv
import io
import logging
from itertools import combinations, permutations, product

import networkx as nx
import numpy as np
import openpyxl
import pandas as pd
import pytest

import link_moe
from link_moe import LinkMoeError
from link_moe.io.sources import load_split
from link_moe.serving import list_metrics, lists, predictor, session
from link_moe.tasks.ranking import Role
from tests.support import RING, communities, quick, write_rows

NODES = [f"n{i:02}" for i in range(30)]
NON_LINKS = set(map(frozenset, combinations(NODES, 2))) - set(map(frozenset, RING))
HEURISTIC = quick("aa", "katz")


def rows_of(table):
    return list(zip(table.source, table.target, strict=True))


def printed(output):
    return pd.read_csv(io.StringIO(output.out), dtype=str, keep_default_na=False)


@pytest.fixture(scope="module")
def ring_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "ring"
    link_moe.fit(pd.DataFrame(RING, columns=["source", "target"]), out=out, **quick("ranker", "buddy"))
    return out


@pytest.fixture(scope="module")
def ring(ring_run):
    return link_moe.load(ring_run)


def test_a_long_list_is_exactly_the_non_links_best_first(ring):
    found = ring.recommend(top=1000)
    assert list(found.columns[:6]) == ["source", "target", "score", "rank", "probability", "experts"]
    assert (len(found), set(map(frozenset, rows_of(found)))) == (375, NON_LINKS)
    assert found["rank"].tolist() == list(range(1, 376))
    assert found.score.is_monotonic_decreasing
    assert found.probability.is_monotonic_decreasing
    np.testing.assert_allclose(found.score, ring.score(found).score, atol=1e-5)
    pd.testing.assert_frame_equal(ring.recommend(top=5), found[:5])
    assert len(ring.recommend()) == 100


@pytest.mark.parametrize("missing", [0.02, 0.1, 0.5])
def test_all_probabilities_add_up_to_the_links_taken_to_be_missing(ring, missing, caplog):
    caplog.set_level(logging.INFO)
    total = ring.recommend(top=375, missing=missing).probability.sum()
    assert total / (60 + total) == pytest.approx(missing, rel=0.002)
    assert f"assume that {missing:.0%} of all links" in caplog.text


def test_each_nodes_list_is_its_best_non_links(ring):
    found = ring.recommend(per_node=3)
    assert found.source.tolist() == np.repeat(NODES, 3).tolist()
    assert found["rank"].tolist() == [1, 2, 3] * 30
    assert set(map(frozenset, rows_of(found))) <= NON_LINKS
    for node, own in found.groupby("source"):
        scores = ring.score([(node, other) for other in NODES if {node, other} in NON_LINKS]).score
        np.testing.assert_allclose(own.score, scores.nlargest(3), atol=1e-5)
    merged = ring.recommend(per_node=1, top=1000)
    assert sorted(map(sorted, rows_of(merged))) == sorted(map(sorted, set(map(frozenset, rows_of(found[::3])))))
    assert merged.score.is_monotonic_decreasing


def test_the_lists_of_named_nodes(ring_run, cli):
    found = printed(cli("recommend", ring_run, "--for", "n00", "--top", 100))
    assert (set(found.source), sorted(found.target)) == ({"n00"}, NODES[3:28])
    found = printed(cli("recommend", ring_run, "--for", "n20", "--for", "n07"))
    assert found.source.tolist() == ["n20"] * 10 + ["n07"] * 10


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--for", "new1"], "node 'new1' is not in the graph"),
        (["--top", 0], "--top must be a whole number above 0"),
        (["--per-node", -1], "--per-node must be"),
        (["--missing", 10], "--missing must be a share above 0 and below 1"),
        (["--missing", "10%"], "--missing takes a number, not 10%"),
        (["--missing", 0], "--missing must be"),
    ],
)
def test_a_bad_request_is_refused(ring_run, refusal, arguments, message, tmp_path):
    assert message in refusal("recommend", ring_run, *arguments, "--out", "links.csv")
    assert not (tmp_path / "links.csv").exists()


def test_the_output_never_replaces_a_file_of_the_run(ring_run, refusal):
    assert "a file of the run" in refusal("recommend", ring_run, "--out", ring_run / "metrics.json")


def test_the_evidence_matches_networkx(finished_run):
    found, (reference, words) = link_moe.load(finished_run).recommend(per_node=40), communities()
    hops, unit = dict(nx.shortest_path_length(reference)), words / np.linalg.norm(words, axis=1, keepdims=True)
    for row in found[::5].itertuples():
        u, v = int(row.source), int(row.target)
        shared = sorted(nx.common_neighbors(reference, u, v), key=lambda node: (reference.degree[node], node))
        assert (row.num_shared_neighbours, row.shared_neighbours) == (len(shared), "; ".join(map(str, shared[:5])))
        assert (None if pd.isna(row.distance) else row.distance) == hops[u].get(v)
        assert row.feature_similarity == pytest.approx(unit[u] @ unit[v], abs=1e-3)
        path = [u, *map(int, filter(None, row.path_through.split("; "))), v]
        assert nx.is_path(reference, path) == (hops[u].get(v) == 3)
    assert {2, 3, 4} <= set(found[::5].distance.dropna())


def test_a_split_folders_held_out_links_are_known_too(finished_run):
    found = {frozenset(map(int, row)) for row in rows_of(link_moe.load(finished_run).recommend(top=10_000))}
    assert found == set(map(frozenset, nx.non_edges(communities()[0])))


def test_details_give_each_experts_logit_and_weight(ring, ring_run, cli, tmp_path):
    best = ring.recommend(top=20)
    found = printed(cli("score", ring_run, "--pairs", write_rows(tmp_path / "pairs.csv", rows_of(best)), "--details"))
    assert list(found.columns[2:]) == ["score", "buddy_logit", "buddy_weight", "ranker_logit", "ranker_weight"]
    weights = found[["buddy_weight", "ranker_weight"]].astype(float)
    assert (weights >= 0).all(axis=None)
    np.testing.assert_allclose(weights.sum(axis=1), 1, atol=1e-6)
    np.testing.assert_allclose(found.buddy_logit.astype(float), ring.score(best, expert="buddy").score, atol=1e-5)
    heaviest = zip(weights.idxmax(axis=1).str.removesuffix("_weight"), weights.max(axis=1), strict=True)
    assert [text.split(";")[0] for text in best.experts] == [f"{name} {weight:.2f}" for name, weight in heaviest]


def test_a_sparse_gate_does_not_ask_an_expert_without_weight(ring_file):
    mixture = link_moe.fit(ring_file, experts="aa,katz,sp", options={"gate": {"top_k": 1, "max_epochs": 2}})
    found = mixture.score(list(combinations(NODES, 2)), details=True)
    assert (found.filter(like="_logit").notna().to_numpy() == (found.filter(like="_weight") == 1).to_numpy()).all()
    assert np.isfinite(found.score).all()


def test_a_node_that_is_linked_to_all_has_an_empty_list(tmp_path, cli):
    link_moe.fit(write_rows(tmp_path / "hub.csv", RING + [("hub", node) for node in NODES]), out="run", **HEURISTIC)
    found = printed(cli("recommend", "run", "--for", "hub"))
    assert (len(found), list(found.columns[:3])) == (0, ["source", "target", "score"])


def test_a_directed_graph_lists_each_order_apart(ring_file):
    mixture = link_moe.fit(ring_file, directed=True, **quick("ranker", "buddy"))
    found = mixture.recommend(top=1000)
    assert sorted(rows_of(found)) == sorted(set(permutations(NODES, 2)) - set(RING))
    assert set(rows_of(found[found.reverse_is_link])) == {(v, u) for u, v in RING}
    assert sorted(mixture.recommend(for_nodes="n00", top=100).target) == NODES[3:]
    assert mixture.recommend(per_node=2).source.tolist() == np.repeat(NODES, 2).tolist()
    ahead, behind = mixture.score([("n00", "n03"), ("n03", "n00")]).score
    assert ahead != behind


def test_a_two_sided_graph_lists_only_cross_pairs_with_the_source_first():
    links = [(str(drug), str((drug + step) % 10)) for drug in range(10) for step in range(3)]
    mixture, ids = link_moe.fit(links, bipartite=True, **quick("cn", "ranker")), list(map(str, range(10)))
    found = mixture.recommend(top=1000)
    assert sorted(rows_of(found)) == sorted(set(product(ids, ids)) - set(links))
    assert np.isfinite(found[["score", "probability"]]).all(axis=None)
    assert mixture.recommend(per_node=2).source.tolist() == np.repeat(ids, 2).tolist()
    assert sorted(mixture.recommend(for_nodes=0).target) == ids[3:]
    assert set(mixture.recommend(for_nodes={1, 2}).source) == {"1", "2"}


def test_a_pair_in_the_wrong_order_of_sides_is_told_so():
    links = [(f"d{drug}", f"t{(drug + step) % 10}") for drug in range(10) for step in range(3)]
    with pytest.raises(LinkMoeError, match="'t5' is a target, not a source"):
        link_moe.fit(links, bipartite=True, **HEURISTIC).score([("t5", "d0")])


def test_links_that_a_timed_split_leaves_out_are_still_known(tmp_path, cli):
    rows = [*RING[::2], *RING[1::2], ("n00", "new"), ("n05", "new")]
    write_rows(tmp_path / "timed.csv", [(*row, when) for when, row in enumerate(rows)], "source,target,when")
    cli("split", "timed.csv", "--time", "when", "--out", "folder")
    found = link_moe.fit("folder", **HEURISTIC).recommend(for_nodes="new", top=100)
    assert set(found.target) == set(NODES) - {"n00", "n05"}


@pytest.mark.parametrize("time", [None, "when"])
def test_a_node_with_features_alone_is_recommended_its_like(time):
    rng, links = np.random.default_rng(0), pd.DataFrame(communities()[0].edges, columns=["source", "target"])
    nodes = pd.DataFrame(
        {"id": [*range(120), "new"], "team": [*(f"team {node // 15}" for node in range(120)), "team 3"]}
    )
    links = links.assign(when=rng.permutation(len(links)))
    mixture = link_moe.fit(links, features=nodes, time=time, **quick("ranker"))
    found = mixture.recommend(for_nodes="new", top=5)
    assert [int(name) // 15 for name in found.target] == [3] * 5
    assert (found.distance.isna() & (found.feature_similarity == 1)).all()
    assert (mixture.recommend(per_node=2).source == "new").sum() == 2
    whole = mixture.recommend(top=10_000)
    assert ("new" in {*whole.source, *whole.target}) == (time is None)
    assert whole.probability.sum() == pytest.approx(len(links) / 9, rel=0.01)


def test_odd_ids_stay_text_in_every_output(tmp_path, cli):
    odd = ["=cmd()", "<b>", "007", "7", "NA", "1,2-diol", 'a "b"; c', "NF-κB", "+1", "@x", "C#", "true"]
    name = dict(zip(NODES, odd + NODES[len(odd) :], strict=True))
    pd.DataFrame([(name[u], name[v]) for u, v in RING], columns=["source", "target"]).to_csv("odd.csv", index=False)
    link_moe.fit("odd.csv", out="run", **HEURISTIC)
    found = printed(cli("recommend", "run", "--per-node", 4)).replace(r"^'(?=[-+=@])", "", regex=True)
    assert set(found.source) == set(name.values())
    for text in found.shared_neighbours[found.num_shared_neighbours != "0"]:
        assert set(next(csv.reader([text], delimiter=";", skipinitialspace=True))) <= set(name.values())
    cli("recommend", "run", "--per-node", 4, "--out", "links.xlsx")
    cells = [row[0] for row in openpyxl.load_workbook("links.xlsx").active.iter_rows(min_row=2)]
    assert [(cell.value, cell.data_type) for cell in cells] == [(text, "s") for text in found.source]
    for text in ("007", "true", "=cmd()"):
        assert set(printed(cli("recommend", "run", "--for", text)).source) == {text.replace("=", "'=")}


def test_the_list_figures_equal_a_count_over_every_pair(finished_run, split_folder):
    mixture, split = link_moe.load(finished_run), load_split(split_folder)
    seen, links = nx.empty_graph(120), {tuple(row) for row in split.sets["test"].part(Role.POSITIVE).array().tolist()}
    seen.add_edges_from(
        [*split.graph.links.array().tolist(), *split.sets["valid"].part(Role.POSITIVE).array().tolist()]
    )
    for model in ("mixture", "gcn", "ppr"):
        scored = mixture.score(sorted(map(sorted, nx.non_edges(seen))), expert=None if model == "mixture" else model)
        scored = scored.assign(right=[row in links for row in rows_of(scored)]).sort_values("score", ascending=False)
        figures = mixture.metrics["test"][model]
        for length in (10, len(links)):
            assert figures[f"precision@{length}"] == pytest.approx(scored.right[:length].mean())
            assert figures[f"recall@{length}"] == pytest.approx(scored.right[:length].sum() / len(links))
        right = sum(scored.right[(scored.source == node) | (scored.target == node)][:10].sum() for node in range(120))
        assert figures["node_precision@10"] == pytest.approx(right / 1200)
        assert figures["node_recall@10"] == pytest.approx(right / 2 / len(links))


def test_candidates_and_small_passes_give_the_lists_of_scoring_every_pair(ring, monkeypatch):
    whole = ring.recommend(top=10), ring.recommend(per_node=2)
    monkeypatch.setattr(lists, "MOST_SCORED_WHOLE", 0)
    monkeypatch.setattr("link_moe.serving.panel.PAIRS_PER_PASS", 100)
    monkeypatch.setattr(session, "_LEAST_TO_THIN", 0)
    for found, expected in zip((ring.recommend(top=10), ring.recommend(per_node=2)), whole, strict=True):
        np.testing.assert_allclose(found.score, expected.score, atol=1e-5)


@pytest.mark.slow
@pytest.mark.slowest
def test_a_ring_of_100_000_nodes_never_scores_every_pair(monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    monkeypatch.setattr(list_metrics, "most_measured", lambda graph: 250_000)
    size, scored, combine = 100_000, [], predictor.Predictor.combine
    links = np.array([(node, (node + step) % size) for node in range(size) for step in (1, 2)])
    mixture = link_moe.fit(links, **quick("aa"))
    assert mixture.metrics["test"]["mixture"]["node_recall@10"] > 0.8
    monkeypatch.setattr(predictor.Predictor, "combine", lambda *given: scored.append(len(given[2])) or combine(*given))
    assert sorted(mixture.recommend(for_nodes=50, top=2).target) == ["47", "53"]
    assert scored == [99_995]
    assert (mixture.recommend(top=10).num_shared_neighbours == 2).all()
    assert sum(scored) < 40 * size
    assert f"scoring {sum(scored[1:]):,} of the 4,999,750,000 possible pairs" in caplog.text
    with pytest.raises(LinkMoeError, match="the limit is 10,000,000"):
        mixture.recommend(per_node=101)
