"""The pretrained predictor, and what a command loads."""

import io
import subprocess
import sys

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
import yaml

import link_moe
from link_moe.experts.shipped import WEIGHTS
from tests.serving.support import named_links, unordered
from tests.support import ROOT, write_rows

HEAVY = ("lightning", "pytorch_lightning", "torch_geometric", "torchmetrics", "matplotlib", "sklearn", "fastapi")


def table(printed):
    return pd.read_csv(io.StringIO(printed.out), dtype={"source": str, "target": str})


def with_a_tenth_hidden(graph, path):
    links = np.random.default_rng(0).permutation(list(graph.edges)).astype(str)
    write_rows(path, links[len(links) // 10 :])
    return links[: len(links) // 10]


def test_a_file_gets_a_list_with_fair_probabilities_and_no_folder(tmp_path, cli):
    hidden = with_a_tenth_hidden(nx.random_geometric_graph(300, 0.12, seed=0), tmp_path / "links.csv")
    listed = table(cli("recommend", "links.csv", "--top", len(hidden)))
    right = len(set(unordered(listed)) & set(map(frozenset, hidden)))
    seen = nx.from_pandas_edgelist(pd.read_csv("links.csv", dtype=str))
    by_rule = sorted(nx.resource_allocation_index(seen), key=lambda row: -row[2])[: len(hidden)]
    assert right > len({frozenset(row[:2]) for row in by_rule} & set(map(frozenset, hidden)))
    assert 2 / 3 < listed.probability.sum() / right < 1.5
    assert [path.name for path in tmp_path.iterdir()] == ["links.csv"]
    listed[:5].to_csv("pairs.csv", index=False)
    np.testing.assert_allclose(
        table(cli("score", "links.csv", "--pairs", "pairs.csv")).score, listed.score[:5], atol=1e-4
    )


def test_it_adapts_to_a_graph_where_shared_neighbours_mislead(tmp_path, cli):
    hidden = with_a_tenth_hidden(nx.convert_node_labels_to_integers(nx.grid_2d_graph(25, 25)), tmp_path / "grid.csv")
    listed = table(cli("recommend", "grid.csv", "--top", len(hidden)))
    assert len(set(unordered(listed)) & set(map(frozenset, hidden))) > len(hidden) / 3


def test_it_learns_that_links_are_returned(tmp_path, cli):
    hidden = with_a_tenth_hidden(nx.gnm_random_graph(200, 600, seed=0).to_directed(), tmp_path / "calls.csv")
    listed = table(cli("recommend", "calls.csv", "--directed", "--top", len(hidden)))
    assert len(listed.merge(pd.DataFrame(hidden, columns=["source", "target"]))) > 0.8 * len(hidden)


def test_the_preset_takes_no_gradient_step_and_reports_held_out_figures(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "backward", pytest.fail)
    link_moe.fit(named_links(), preset="instant", out="run")
    mixture = link_moe.load("run")
    assert mixture.experts == ("pretrained",)
    assert mixture.metrics["test"]["mixture"]["auroc"] > 0.75
    assert mixture.recommend(top=3).probability.between(0.01, 1).all()


def test_a_terminal_gets_a_table(tmp_path, cli, monkeypatch):
    named_links().to_csv("links.csv", index=False)
    first = table(cli("recommend", "links.csv", "--top", 1)).iloc[0]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    header, row = cli("recommend", "links.csv", "--top", 1).out.splitlines()[:2]
    assert "," not in header
    assert {first.source, first.target} <= set(row.split())


def test_flags_for_data_are_refused_on_a_run(finished_run, refusal):
    assert "--directed describes a data file" in refusal("recommend", finished_run, "--directed")


def test_the_model_card_names_its_graphs_and_none_is_benchmarked():
    trained_on = (ROOT / "pretraining/graphs.txt").read_text().split()
    card, fields = (
        (ROOT / "docs/pretrained.md").read_text("utf-8"),
        (ROOT / "configs/benchmarks/fields.yaml").read_text(),
    )
    assert len(trained_on) > 40
    assert [name for name in trained_on if name not in card or f"/{name}." in str(yaml.safe_load(fields))] == []
    assert WEIGHTS.stat().st_size < 5_000_000


@pytest.mark.slow
def test_scoring_loads_no_library_that_trains_or_draws():
    named_links().to_csv("links.csv", index=False)
    link_moe.fit("links.csv", out="run", options={"ranker": {"steps": 5}, "gate": {"max_epochs": 1}})
    program = f"""
import sys
from link_moe.cli.main import main
assert main(["experts"]) == 0 and "torch" not in sys.modules
assert main(["recommend", "links.csv"]) == main(["score", "run", "--pairs", "links.csv"]) == 0
assert not set(sys.modules) & set({HEAVY}), set(sys.modules) & set({HEAVY})
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
