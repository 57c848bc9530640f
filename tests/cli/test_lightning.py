import io
from pathlib import Path
from pkgutil import resolve_name
from unittest.mock import MagicMock

import pandas as pd
import pytest
import torch
import yaml
from lightning.pytorch.loggers import WandbLogger

from link_moe import Expert
from link_moe.experts.gcn import GCN
from link_moe.experts.registry import built_in_names, expert_class
from link_moe.io.sources import load_split
from link_moe.training.model_names import _FORMER_NAMES, MIXTURES, stored_name
from tests.support import BUILT_IN, QUICK, ROOT, TYPED_ONLY, all_pairs, write_rows
from tests.typed.graphs import company, write_triple_folder

GATE = ROOT / "configs" / "gate" / "default.yaml"
PAPER = GATE.with_stem("paper")
JOINT = ROOT / "configs" / "end_to_end.yaml"


def config(name):
    return "--config", ROOT / "experts" / f"{name}.yaml"


def table(printed):
    return dict(line.split() for line in printed.out.splitlines())


@pytest.fixture
def small_gcn(split_folder, cli):
    arguments = (*config("gcn"), "--data.source", split_folder)
    return arguments, table(cli("fit", *arguments, "--model.hidden_dim", 8, "--trainer.max_epochs", 2))["checkpoint"]


@pytest.mark.slow
@pytest.mark.slowest
def test_the_four_commands_work_exactly_as_written(cli):
    fitted = table(cli("fit", *config("ncnc")))
    best, last = (
        torch.load(Path(fitted["checkpoint"]).with_stem(name), weights_only=True) for name in ("best", "last")
    )
    assert last["epoch"] == min(best["epoch"] + best["hyper_parameters"]["patience"], 99)
    valid, test = (table(cli(command, *config("ncnc"))) for command in ("validate", "test"))
    assert float(valid["valid/expected_mrr"]) == pytest.approx(float(fitted["valid/expected_mrr"]), abs=0.03)
    assert float(test["test/auroc"]) > 0.9
    scores = pd.read_csv(io.StringIO(cli("predict", *config("ncnc")).out)).score.to_numpy()
    links, non_links = scores.reshape(2, -1)
    assert (links[:, None] > non_links).mean() == pytest.approx(float(test["test/auroc"]), abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.slowest
def test_every_expert_has_a_configuration_that_fits_and_reloads(split_folder, cli, name):
    arguments = (*config(name), f"--data.source={split_folder}")
    shorter = ("--model.steps=100", "--model.non_links=3000") if name == "ranker" else ()
    fitted = table(cli("fit", *arguments, *shorter, "--trainer.max_epochs", 2))
    assert table(cli("validate", *arguments))["valid/expected_mrr"] == fitted["valid/expected_mrr"]


@pytest.mark.parametrize("name", [*TYPED_ONLY, "nbfnet"])
@pytest.mark.slow
def test_every_expert_of_triples_has_a_configuration_that_fits_and_reloads(tmp_path, cli, name):
    arguments = (*config(name), f"--data.source={write_triple_folder(tmp_path / 'triples', company(''))}")
    fitted = table(cli("fit", *arguments, *(f"--model.{option}={value}" for option, value in QUICK[name].items())))
    assert table(cli("validate", *arguments))["valid/expected_mrr"] == fitted["valid/expected_mrr"]


def test_training_resumes_from_a_checkpoint(small_gcn, cli):
    arguments, best = small_gcn
    cli("fit", *arguments, "--ckpt_path", Path(best).with_stem("last"), "--trainer.max_epochs", 4)
    logged = pd.read_csv(Path(best).parents[2] / "version_1" / "metrics.csv")
    assert set(logged.epoch) == {2, 3}


def test_predict_scores_given_pairs_as_the_checkpoint_does_in_python(small_gcn, split_folder, tmp_path, cli):
    (arguments, best), pairs = small_gcn, all_pairs(9)
    cli("predict", *arguments, "--data.pairs", write_rows(tmp_path / "pairs.csv", pairs.array()), "--out", "out.csv")
    expert = GCN.load_from_checkpoint(best)
    assert isinstance(expert, Expert)
    expected = expert.score(load_split(split_folder).graph, pairs)
    assert pd.read_csv("out.csv").score.tolist() == pytest.approx(expected.tolist())


def test_a_checkpoint_never_silently_overrides_or_meets_other_data(small_gcn, refusal, cli):
    arguments, best = small_gcn
    assert "using its hidden_dim=8" in cli("test", *arguments).err
    assert "trained with hidden_dim=8" in refusal("test", *arguments, "--model.hidden_dim", 9)
    assert "other data" in refusal("test", *config("gcn"), "--ckpt_path", best)
    assert "holds gcn, not ncn" in refusal("test", *config("ncn"), "--ckpt_path", best)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["test", *config("gcn")], "run `link-moe fit` first"),
        (["test", *config("gcn"), "--ckpt_path", "gone.ckpt"], "gone.ckpt: no such file"),
        (["fit", "--config", "gone.yaml"], "gone.yaml: no such file"),
        (["fit", "--model", "gnc"], "unknown expert 'gnc'"),
        (["fit"], "model"),
        (["fit", *config("gcn"), "--model.depth", 3], "depth"),
        (["fit", *config("gcn"), "--model.lr", -1], "lr"),
        (["fit", *config("gcn"), "--trainer.accelerator", "abacus"], "abacus"),
        (["fit", *config("gcn"), "--trainer.precision", "bf16-true"], "unknown precision 'bf16-true'"),
        (["fit", *config("gcn"), "--trainer.strategy", "fsdp"], "unknown strategy 'fsdp'"),
        (["fit", *config("gcn"), "--data.source", "gone.csv"], "gone.csv: no such file"),
        (["fit", *config("mlp"), "--data.source", "ring.csv"], "needs node features"),
        (["fit", *config("gcn"), "--trainer.limit_train_batches", 0.5], "limit_train_batches"),
        (["fit", "--config", GATE], "runs/demo: no such run folder"),
        (["fit", "--config", PAPER, "--model.dropout", "[1.0]"], "dropout must be below 1"),
        (["fit", "--config", JOINT, "--model.experts", "[gcn, ranker]"], "'ranker' cannot be trained jointly"),
        (["fit", "--config", JOINT, "--data.source", "ring.csv"], "'mlp' needs node features"),
    ],
)
def test_bad_arguments_get_one_line(ring_file, refusal, arguments, cause):
    assert cause in refusal(*arguments)


def test_the_gate_trains_from_the_caches_alone(run_copy, cli):
    for weights in run_copy.rglob("weights-*.pt"):
        weights.unlink()
    arguments = ("--config", GATE, "--data.source", run_copy)
    fitted = table(cli("fit", *arguments))
    validated = cli("validate", *arguments)
    assert table(validated)["valid/expected_mrr"] == fitted["valid/expected_mrr"]
    assert "optimistic" in validated.err
    cut_short = table(cli("fit", *arguments, "--trainer.max_steps", 3, "--trainer.default_root_dir", "short"))
    assert torch.load(cut_short["checkpoint"], weights_only=True)["state_dict"]["offset"] != 0
    assert float(table(cli("test", *arguments))["test/auroc"]) > 0.85
    assert cli("predict", *arguments).out.startswith("source,target,score\n")
    assert list(table(cli("fit", *arguments, "--data.fold", "null"))) == ["checkpoint"]


def test_the_papers_gate_searches_its_grid_on_some_of_a_runs_experts(finished_run, cli, refusal):
    arguments = ("--config", PAPER, "--data.source", finished_run, "--data.experts", "[gcn, aa]")
    fitted = table(cli("fit", *arguments, "--model.max_settings", 2, "--model.max_steps", 5))
    blueprint = torch.load(fitted["checkpoint"], weights_only=True)["link_moe"]["blueprint"]
    assert blueprint["experts"] == ["aa", "gcn"]
    assert blueprint["setting"]["lr"] in (1e-3, 1e-4)
    assert table(cli("validate", *arguments))["valid/expected_mrr"] == fitted["valid/expected_mrr"]
    assert "other data" in refusal("test", *arguments, "--data.share", 0.9)
    assert "give --data.share" in refusal("fit", *arguments, "--data.share", "null")


def test_the_end_to_end_model_logs_its_loads_reloads_and_resumes(split_folder, cli):
    arguments = ("--config", JOINT, "--data.source", split_folder)
    fitted = table(cli("fit", *arguments, "--model.options", "{gcn: {hidden_dim: 8}}", "--trainer.max_epochs", 2))
    best = Path(fitted["checkpoint"])
    logged = pd.read_csv(best.parents[1] / "metrics.csv").dropna(subset="gate/entropy")
    assert logged[["load/gcn", "load/mlp", "load/ncn"]].sum(axis=1).tolist() == pytest.approx([1, 1])
    assert table(cli("validate", *arguments))["valid/expected_mrr"] == fitted["valid/expected_mrr"]
    assert cli("predict", *arguments).out.startswith("source,target,score\n")
    cli("fit", *arguments, "--ckpt_path", "last", "--trainer.max_epochs", 3)
    assert set(pd.read_csv(max(best.parents[2].glob("*/metrics.csv"))).epoch) == {2}


def test_a_saved_configuration_finds_its_own_checkpoint(small_gcn, cli):
    arguments, best = small_gcn
    cli("fit", *arguments, "--trainer.max_epochs", 1)
    assert "version_0" in cli("test", "--config", Path(best).parents[1] / "config.yaml").err


def test_predict_spares_its_pairs_file(small_gcn, ring_file, refusal):
    assert "would replace" in refusal("predict", *small_gcn[0], "--data.pairs", ring_file, "--out", ring_file)


def test_a_flag_overrides_the_file_wherever_it_stands(ring_file, cli):
    assert "runs/fit/ring/" in cli("fit", "--data.source", ring_file, *config("cn")).out


def test_another_logger_gets_the_figures_and_the_csv_log_stays(ring_file, cli, monkeypatch):
    run = MagicMock()
    monkeypatch.setattr(WandbLogger, "experiment", run)
    fitted = table(cli("fit", *config("cn"), "--data.source", ring_file, "--trainer.logger", "WandbLogger"))
    [sent] = [call.args[0] for call in run.log.call_args_list if "valid/auroc" in call.args[0]]
    logged = pd.read_csv(Path(fitted["checkpoint"]).parents[1] / "metrics.csv")
    assert logged["valid/auroc"].dropna().tolist() == pytest.approx([sent["valid/auroc"]])


def test_resuming_keeps_a_best_epoch_that_came_before(split_folder, cli):
    arguments = "fit", *config("gcn"), "--data.source", split_folder, "--model.hidden_dim", 8
    best = Path(table(cli(*arguments, "--trainer.max_epochs", 2))["checkpoint"])
    saved, before = torch.load(best.with_stem("last"), weights_only=True), best.read_bytes()
    for state in saved["callbacks"].values():
        if state.get("monitor") and "best_k_models" in state:  # a score that no later epoch can beat
            state["best_model_score"] = state["kth_value"] = state["best_k_models"][str(best)] = torch.tensor(2.0)
    torch.save(saved, best.with_stem("last"))
    resumed = table(cli(*arguments, "--ckpt_path", "last", "--trainer.max_epochs", 4))
    assert resumed == {"valid/expected_mrr": "2.0000", "checkpoint": str(best.resolve())}
    assert [path.read_bytes() for path in Path("runs").rglob("best.ckpt")] == [before]
    assert torch.load(best.with_stem("last"), weights_only=True)["epoch"] == 3


def test_a_folder_that_cannot_be_written_or_a_bad_project_is_refused(ring_file, refusal, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    arguments = "fit", *config("cn"), "--data.source", ring_file
    assert "cannot be written" in refusal(*arguments, "--trainer.default_root_dir", ring_file)
    assert "W&B: " in refusal(*arguments, "--trainer.logger", "WandbLogger", "--trainer.logger.project", "a/b")


class OwnModel(GCN):
    """In no registry."""


@pytest.mark.parametrize(
    ("given", "saved", "stored"),
    [
        ("cn", "cn", "cn"),
        ("link_moe.experts.heuristic.AdamicAdar", "aa", "aa"),
        ("link_moe.mixture.end_to_end.EndToEndModule", "end_to_end", "end_to_end"),
        (f"{__name__}.OwnModel", f"{__name__}.OwnModel", "OwnModel"),
    ],
)
def test_what_fit_saves_names_a_model_as_the_registry_does(split_folder, cli, given, saved, stored):
    best = Path(
        table(cli("fit", "--model", given, "--data.source", split_folder, "--trainer.max_epochs", 1))["checkpoint"]
    )
    configuration = best.parents[1] / "config.yaml"
    assert yaml.safe_load(configuration.read_text())["model"]["class_path"] == saved
    assert torch.load(best, weights_only=True)["link_moe"]["model"] == stored
    assert "test/auroc" in cli("test", "--config", configuration).out


def test_every_built_in_model_is_found_by_its_name_and_by_the_class_name_of_earlier_checkpoints():
    classes = {name: expert_class(name) for name in built_in_names()}
    classes |= {name: resolve_name(path) for name, path in MIXTURES.items()}
    assert all(stored_name(found) == name for name, found in classes.items())
    assert set(_FORMER_NAMES.values()) <= set(classes)
