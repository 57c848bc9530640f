import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml

import link_moe
from link_moe.analysis import benchmark as trial
from link_moe.analysis import fingerprints
from link_moe.analysis.benchmark_config import read_benchmark
from link_moe.analysis.benchmark_results import per_link_values
from link_moe.digests import source_digest
from link_moe.heuristics.scores import HEURISTICS
from link_moe.io.sources import load_split
from link_moe.tasks.metrics import evaluate
from link_moe.training import trainer
from tests.support import QUICK, ROOT, quick

OUT = Path("runs/benchmark")
SEARCH = {"max_settings": 1, "max_steps": 5}


@pytest.fixture
def config(split_folder):
    def write(name="table", experts=("mlp",), **settings):
        given = {"datasets": [str(split_folder)], "seeds": [0], **quick(*experts), "experts": list(experts)} | settings
        Path(f"{name}.yaml").write_text(yaml.safe_dump(given, sort_keys=False))
        return "benchmark", "--config", f"{name}.yaml"

    return write


@pytest.fixture
def fits(monkeypatch):
    """The name of each class and each method that is fitted."""
    names, train, method = [], trainer.train, trial.method
    monkeypatch.setattr(
        trainer, "train", lambda make, *rest, **more: names.append(make.func.__name__) or train(make, *rest, **more)
    )
    monkeypatch.setattr(trial, "method", lambda name, options: names.append(name) or method(name, options))
    return names


def table_of(name="table"):
    return pd.read_csv(OUT / name / "results.csv", dtype={"dataset": str, "method": str})


def cells(markdown, label):
    row = next(line for line in markdown.splitlines() if line.startswith(f"| {label} "))
    return [cell.strip() for cell in re.split(r"(?<!\\)\|", row)[1:-1]]


def test_the_tables_hold_the_figures_of_the_runs(cli, config, split_folder):
    paper = {"tables": {2: {"ours": 44.03}}, "note": "another split."}
    methods = {"ours": "mixture", "again": {"method": "gate", "options": QUICK["gate"]}, "mean": "mean"}
    datasets = {"groups": {"data": str(split_folder), "paper": paper}}
    printed = cli(*config(experts=("mlp", "gcn"), seeds=[0, 1], methods=methods, datasets=datasets)).out
    table = table_of().set_index(["seed", "method"])
    runs = [json.loads((OUT / f"runs/groups-{seed}/metrics.json").read_text()) for seed in (0, 1)]
    for seed, metrics in enumerate(runs):
        assert list(table.loc[seed].index) == [*methods, "gcn", "mlp", *HEURISTICS]
        for model, expected in metrics["test"].items():
            for label in ("ours", "again") if model == "mixture" else [model]:
                assert table.loc[(seed, label), list(expected)].to_dict() == pytest.approx(expected)
    assert (table.loc[0].loc[[*methods, "gcn", "mlp"], "seconds"] > 0).all()

    best = max(("gcn", "mlp"), key=lambda name: sum(run["valid"][name]["expected_mrr"] for run in runs))
    ours, theirs = (100 * np.array([run["test"][name]["mrr"] for run in runs]) for name in ("mixture", best))
    assert cells(printed, "ours")[3:5] == [f"{ours.mean():.2f} ± {ours.std(ddof=1):.2f}", "44.03 (Table 2)"]
    assert cells(printed, "ours")[6].startswith(f"{(ours - theirs).mean():+.2f} [")
    assert cells(printed, best)[1] == "best expert"
    assert all(words in printed for words in ("Negatives: random.", "share their test links", "another split."))
    assert printed == (OUT / "table/results.md").read_text()


def test_configurations_share_experts_and_a_repeat_fits_nothing(cli, config, fits):
    first = config("first", methods={"mixture": "mixture", "global": "global"})
    printed, table = cli(*first).out, table_of("first")
    cli(*config("second", experts=("gcn",)))
    cli(*config("both", experts=("gcn", "mlp")))
    assert (fits.count("MLP"), fits.count("GCN"), fits.count("global")) == (1, 1, 1)
    fits.clear()
    assert cli(*first).out == printed
    assert table_of("first").equals(table)
    assert fits == []


def test_an_interrupted_benchmark_fits_only_what_is_missing(cli, config, fits, monkeypatch):
    arguments = config(methods={"global": "global", "mean": "mean"})
    with monkeypatch.context() as patch:
        method = trial.method
        patch.setattr(trial, "method", lambda name, options: 1 / 0 if name == "mean" else method(name, options))
        with pytest.raises(ZeroDivisionError):
            cli(*arguments)
    fits.clear()
    printed = cli(*arguments).out
    assert fits == ["mean"]

    for file in OUT.glob("cache/*/*.npz"):
        file.write_bytes(b"damaged")
    assert cli(*arguments).out == printed


def test_a_result_is_not_reused_for_other_options_or_other_caches(cli, config, fits, split_folder):
    methods = {"gate": {"method": "paper", "options": SEARCH}}
    cli(*config(methods=methods))
    cli(*config(methods=methods, datasets={str(split_folder): {"method_options": {"paper": {"share": 0.5}}}}))
    cli(*config(methods=methods, experts=("mlp", "aa")))
    assert fits.count("paper") == 3


def test_odd_names_a_method_that_cannot_apply_and_flags_that_choose(cli, config, ring_file):
    methods = {"=a|*b*": "mean", "blind": {"method": "gate", "options": {"inputs": "features"}}}
    datasets = {"missing": None, "007": {"data": str(ring_file), "negatives": "heart"}}
    arguments = config(experts=("aa",), methods=methods, datasets=datasets, metrics=["hits@1"])
    printed = cli(*arguments, "--datasets", "007", "--seeds", "3,4").out
    assert sorted(run.name for run in OUT.glob("runs/*")) == ["007-heart-3", "007-heart-4"]
    assert (OUT / "table/results.csv").read_text().splitlines()[1].startswith('"007",3,"\'=a|*b*",')
    assert cells(printed, r"=a\|\*b\*")[3] == "+0.00 [+0.00, +0.00]"
    assert cells(printed, "blind")[2:] == ["n/a", "n/a"]
    assert re.search("blind is n/a: .* needs node features", printed)
    assert "Negatives: heart (generated)." in printed
    assert "resampled within" in printed


def test_end_to_end_rows_show_the_loads_of_the_runs_experts(cli, config):
    methods = {"joint": {"method": "end_to_end", "options": {"max_epochs": 1, "folds": 2}}}
    printed = cli(*config(experts=("mlp", "aa"), methods=methods)).out
    joint = table_of().set_index("method").loc["joint"]
    loads = joint[["load/aa", "load/mlp"]].to_numpy(float)
    assert loads.sum() == pytest.approx(1)
    assert joint["gate/load_entropy"] == pytest.approx(-(loads * np.log(loads)).sum())
    assert cells(printed.partition("Loads and entropies")[2], "joint")[2:4] == [f"{load:.3f}" for load in loads]


def test_links_that_no_model_can_score_count_as_zero(split_folder):
    test = replace(load_split(split_folder).sets["test"], missed=7)
    scores = np.random.default_rng(0).random(len(test))
    means = {name: values.mean() for name, values in per_link_values(test, scores).items()}
    assert means == pytest.approx(evaluate(test, torch.tensor(scores)))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"seed": 1}, "table.yaml: seed: unknown key"),
        ({"seeds": [0, 0]}, "seed 0 appears twice"),
        ({"seeds": ["one"]}, "seeds.0: "),
        ({"metrics": ["hits@7"]}, "unknown metric"),
        ({"datasets": {"demo": {"direction": True}}}, "datasets.demo.direction: unknown key"),
        ({"datasets": {2020: None}}, "put it in quotes"),
        ({"datasets": ["a/links.csv", "b/links.csv"]}, "'links.csv' appears twice"),
        ({"datasets": {"demo": {"negatives": "hard"}}}, "unknown kind of negatives"),
        ({"datasets": {"demo": {"method_options": {"papr": {}}}}}, "did you mean 'paper'"),
        ({"datasets": {"demo": {"paper": {"tables": {2: {"moe": 1.0}}}}}}, "unknown row"),
        ({"methods": {"aa": "mean"}}, "row 'aa' appears twice"),
        ({"methods": {"a": "median"}}, "unknown method"),
        ({"methods": {"a": {"method": "paper", "options": {"share": 2}}}}, "a on groups: the share"),
        ({"methods": {"a": {"method": "mean", "options": {"without": ["gcn"]}}}}, "unknown expert 'gcn'"),
        ({"methods": {"a": {"method": "mixture", "options": {"top_k": 1}}}}, "options.gate"),
        ({"methods": {"a": "end_to_end"}, "experts": ("ranker",)}, "cannot be trained jointly"),
    ],
)
def test_a_bad_configuration_is_refused_before_training(refusal, config, settings, cause):
    assert cause in refusal(*config(**settings))
    assert not OUT.exists()


def test_a_fault_in_the_last_dataset_or_in_a_flag_is_refused_before_training(refusal, config, split_folder, ring_file):
    shutil.copytree(split_folder, "untested", ignore=shutil.ignore_patterns("test_*"))
    for last, cause in [("untested", "no test links"), (ring_file, "needs node features"), ("absent", "no such file")]:
        assert cause in refusal(*config(), "--datasets", f"{split_folder},{last}")
    assert "whole numbers" in refusal(*config(), "--seeds", "0-2")
    assert not OUT.exists()


@pytest.mark.parametrize("path", sorted((ROOT / "configs/benchmarks").iterdir()), ids=lambda path: path.stem)
def test_every_shipped_configuration_is_valid(path):
    benchmark = read_benchmark(path)
    assert benchmark.seeds == ([0] if path.stem == "fields" else [0, 1, 2])  # its many graphs stand in for seeds
    assert "mixture" in {each.method for each in benchmark.methods.values()}


def test_the_files_whose_edits_renew_a_result_exist():
    assert source_digest(trial.COMBINING) != source_digest(fingerprints._CODE) != source_digest()


def test_the_precision_of_lists_is_the_runs_own_and_is_summed_up_over_datasets(cli, split_folder, ring_file):
    methods = {
        "mixture": "mixture",
        "rest": {"method": "mixture", "options": {"without": ["spectral"]}},
        "again": "gate",
    }
    settings = {"datasets": [str(split_folder), str(ring_file)], "seeds": [0], "experts": ["spectral", "ra"]}
    Path("lists.yaml").write_text(yaml.safe_dump(settings | {"methods": methods, "metrics": ["precision"]}))
    printed = cli("benchmark", "--config", "lists.yaml", "--out", "out").out
    table = pd.read_csv("out/lists/results.csv").set_index(["method", "dataset"]).precision
    run = link_moe.fit(split_folder, experts="spectral,ra")
    links = run._run.manifest.evaluation["test"].links
    for model in ("mixture", "spectral"):
        assert table[model, "groups"] == pytest.approx(run.metrics["test"][model][f"precision@{links}"])
    assert table["rest", "groups"] == pytest.approx(table["ra", "groups"])
    assert table["again", "groups"] == pytest.approx(table["mixture", "groups"])
    assert f"{100 * table['spectral'].mean():.2f}" in printed.partition("## All datasets")[2]
