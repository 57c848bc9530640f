import json
from collections import Counter
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import torch

import link_moe
from link_moe import LinkMoeError, Pairs
from link_moe.io.sources import load_split
from link_moe.run.caches import RunCaches
from link_moe.tasks.ranking import Role
from tests.analysis.pages import words as words_of
from tests.io.ogb_support import NODES, SPLITS, write_ogb_folder
from tests.support import as_set

DATA = Path("renamed")
CHEAP = ("--experts", "cn,katz", "--options", "{gate: {max_epochs: 1}}")


def official_figure(name, test, score):
    """By OGB's evaluator, from the arrays as they were saved."""
    from ogb.linkproppred import Evaluator

    evaluator = Evaluator(f"ogbl-{name}")
    if name == "citation2":
        links = np.stack([test["source_node"], test["target_node"]], axis=1)
        others = np.stack(np.broadcast_arrays(test["source_node"][:, None], test["target_node_neg"]), axis=2)
    else:
        links, others = test["edge"], test["edge_neg"]
    positive, negative = (torch.tensor(score(rows.reshape(-1, 2))).reshape(rows.shape[:-1]) for rows in (links, others))
    found = evaluator.eval({"y_pred_pos": positive, "y_pred_neg": negative})
    return evaluator.eval_metric, float(
        found["mrr_list"].mean() if name == "citation2" else found[evaluator.eval_metric]
    )


@pytest.mark.parametrize(("name", "gate_links"), [("ddi", "valid"), ("ppa", "train"), ("citation2", "train")])
def test_a_run_leads_with_the_figure_of_ogbs_evaluator(cli, name, gate_links):
    test = write_ogb_folder(DATA, name)["test"]
    printed = cli("run", DATA, "--out", "run", "--gate-links", gate_links, *CHEAP).out
    mixture, rows = (
        link_moe.load("run"),
        {line.split()[0]: line.split() for line in printed.splitlines()[9::-1] if line},
    )
    for model in ("mixture", "katz"):
        expert = None if model == "mixture" else model
        metric, expected = official_figure(name, test, lambda pairs, e=expert: mixture.score(pairs, expert=e).score)
        assert mixture.metrics["test"][model][metric] == pytest.approx(expected)
        assert (rows["model"][1].lower(), rows[model][1]) == (metric, f"{100 * expected:.2f}")
    protocol = json.loads(Path("run/manifest.json").read_text())["protocol"]
    assert (protocol["dataset"], protocol["within_ogb_rules"]) == (f"ogbl-{name}", gate_links == "train")
    assert ("outside OGB's rules" in printed) == ("Optimistic" in printed) == (gate_links == "valid")
    assert RunCaches("run").sets["test"].ranking_set.graph.directed == (name == "citation2")


def test_collab_sums_weights_keeps_first_years_and_tests_on_the_validation_links_too(monkeypatch):
    monkeypatch.setattr("link_moe.tasks.weights._are_useful", lambda *_: True)
    parts, weights, years = write_ogb_folder(DATA, "collab"), Counter(), {}
    split = load_split(DATA)
    for part, graph in (("train", split.sets["valid"].graph), ("valid", split.sets["test"].graph)):
        for ends, weight, year in zip(*(parts[part][key].tolist() for key in ("edge", "weight", "year")), strict=True):
            for entry in (tuple(ends), tuple(ends[::-1])):
                weights[entry] += weight
                years[entry] = min(year, years.get(entry, year))
        entries = list(map(tuple, graph.edge_index.T.tolist()))
        assert dict(zip(entries, graph.edge_weight.tolist(), strict=True)) == weights
        assert dict(zip(entries, graph.edge_time.tolist(), strict=True)) == years
    assert split.sets["test"].part(Role.POSITIVE).array().tolist() == parts["test"]["edge"].tolist()
    earlier = (parts["train"]["year"] < 2017).sum()  # of the 35 links of 2017, 15 recur
    assert split.repeat_floor == pytest.approx(np.log(15 / 35 / (earlier / (NODES * (NODES - 1) / 2))))


def test_a_collab_run_scores_repeats_high_and_never_learns_from_them(cli, refusal, monkeypatch):
    parts = write_ogb_folder(DATA, "collab")
    reference = nx.empty_graph(NODES)
    reference.add_edges_from(np.concatenate([parts["train"]["edge"], parts["valid"]["edge"]]).tolist())
    # A gate that scores every pair alike and low, so that only the lift can rank a repeat.
    monkeypatch.setattr(link_moe.GateModule, "calibrated", lambda _, inputs: torch.full_like(inputs.logits, -9.0))
    printed = cli("run", DATA, "--out", "run", *CHEAP).out
    scores = {
        "cn": lambda pairs: [len(set(reference[u]) & set(reference[v])) for u, v in pairs],
        "mixture": lambda pairs: [float(reference.has_edge(u, v)) for u, v in pairs],
    }
    for model, score in scores.items():
        metric, expected = official_figure("collab", parts["test"], score)
        assert link_moe.load("run").metrics["test"][model][metric] == pytest.approx(expected)
        assert expected > 0
    assert all(words in printed for words in ("Hits@50", "25 links (5 linked already)", "within OGB's", "at test time"))
    page, hits = words_of(Path("run/report.html")), link_moe.load("run").metrics["test"]["mixture"]["hits@50"]
    assert f"the mixture's Hits@50 is {hits:.1%}" in page
    assert "5 repeat a link that the graph already has. The mixture lifts" in page
    assert "did not train on them" not in page
    caches = RunCaches("run", fold=None)
    assert caches.sets["test"].ranking_set.graph.num_links == reference.number_of_edges()
    new = as_set(Pairs.from_array(parts["valid"]["edge"][:20]))
    assert as_set(caches.whole.positives.pairs) == new
    assert as_set(caches.sets_for_methods["valid"].ranking_set.part(Role.POSITIVE)) == new
    assert "cannot hold ogbl-collab's protocol" in refusal("split", DATA, "--out", "folder")


def test_a_benchmark_names_the_protocol_and_its_methods_follow_it(cli):
    write_ogb_folder(DATA, "collab")
    gate = {"max_epochs": 1}
    settings = {"datasets": [str(DATA)], "seeds": [0], "experts": ["cn", "katz"], "options": {"gate": gate}}
    methods = {"mixture": "mixture", "again": {"method": "gate", "options": gate}}
    Path("table.yaml").write_text(json.dumps(settings | {"gate_links": "train", "methods": methods}))
    printed = cli("benchmark", "--config", "table.yaml").out
    rows = {cells[1]: cells[3:] for line in printed.splitlines() if (cells := line.replace(" ", "").split("|"))[3:]}
    assert rows["Method"][0] == "Hits@50"
    assert rows["again"] == rows["mixture"]
    figures = link_moe.load("runs/benchmark/runs/renamed-0-held-back").metrics["test"]["mixture"]
    assert rows["mixture"][1] == f"{100 * figures['expected_mrr']:.2f}"
    for text in (printed, Path("runs/benchmark/table/results.csv").read_text()):
        assert "the gate learns from held-back training links" in text


@pytest.mark.parametrize("name", SPLITS)
def test_the_parts_may_share_one_file_and_the_test_part_may_be_absent(name):
    parts, folder = write_ogb_folder(DATA, name), DATA / "split" / SPLITS[name]
    whole = load_split(DATA)
    (folder / "test.pt").unlink()
    assert load_split(DATA).training_digest == whole.training_digest
    torch.save(parts, folder / "split_dict.pt")
    assert load_split(DATA).sets["test"].digest == whole.sets["test"].digest


@pytest.mark.parametrize(
    ("name", "part", "array", "change", "message"),
    [
        ("ddi", "test", "edge_neg", lambda rows: rows + NODES, "test.pt, row 0 of edge_neg: node"),
        ("ddi", "valid", "edge", lambda rows: rows.T, r"valid.pt: edge must be integers of shape \[any, 2\]"),
        ("ddi", "train", "relation", lambda rows: np.zeros(3, int), "is that of none of ogbl-ddi"),
        ("collab", "train", "year", lambda rows: rows * np.nan, "train.pt, row 0 of year"),
        ("citation2", "test", "target_node_neg", lambda rows: rows[1:], r"shape \[20, any\]"),
    ],
)
def test_a_faulty_array_is_named(name, part, array, change, message):
    arrays = write_ogb_folder(DATA, name)[part]
    torch.save(arrays | {array: change(arrays.get(array))}, DATA / "split" / SPLITS[name] / f"{part}.pt")
    with pytest.raises(LinkMoeError, match=message):
        load_split(DATA)


@pytest.mark.parametrize("earlier", ["train", "valid"])
def test_only_a_timed_split_may_repeat_a_link(earlier):
    parts = write_ogb_folder(DATA, "ppa")
    torch.save(parts["test"] | {"edge": parts[earlier]["edge"][:5, ::-1].copy()}, DATA / "split/throughput/test.pt")
    with pytest.raises(LinkMoeError, match="row 0: the link is in an earlier part too"):
        load_split(DATA)
