import logging
import shutil

import numpy as np
import pytest
import torch

import link_moe
from link_moe import GateModule, LinkDataModule, LinkMoeError
from link_moe.experts.mlp import MLP
from link_moe.gate.data import GateData
from link_moe.run import models
from link_moe.run.plan import Plan
from link_moe.training import trainer
from tests.devices.support import quiet_trainer
from tests.gate.support import planted
from tests.support import all_pairs

QUICK_GATE = {"gate": {"max_epochs": 1}}
pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


def fitted(model, data, path):
    trainer = quiet_trainer(devices=1, limit_val_batches=0)
    trainer.fit(model, data)
    trainer.save_checkpoint(path)
    return path


@pytest.fixture(scope="module")
def files(tmp_path_factory, small_split):
    folder, data = tmp_path_factory.mktemp("checkpoints"), LinkDataModule._of(small_split)
    for name in ("first", "second"):
        fitted(MLP(hidden_dim=8), data, folder / name)
    sets = {"valid": planted("valid", 20, 10, 0), "gate": planted("gate", 0, 50, 1)}
    fitted(GateModule(), GateData(["a", "b"], sets, None), folder / "gate")
    saved = torch.load(folder / "first", weights_only=True)
    torch.save(saved | {"hyper_parameters": {"hidden_dim": 9}}, folder / "misshapen")
    torch.save(saved | {"hyper_parameters": {"depth": 9}}, folder / "outdated")
    torch.save(saved | {"extra": logging.Formatter()}, folder / "pickled")
    torch.save({"state_dict": saved["state_dict"]}, folder / "foreign")
    (folder / "cut").write_bytes((folder / "first").read_bytes()[:500])
    return folder


def test_a_checkpoint_joins_a_run_untrained_and_the_run_needs_it_no_more(files, small_split, split_folder, monkeypatch):
    trained, train, pairs = [], trainer.train, all_pairs(6)
    monkeypatch.setattr(
        trainer, "train", lambda make, *a, **k: trained.append(make.func.__name__) or train(make, *a, **k)
    )
    for name in ("first", "second"):  # other weights at the same path must replace the run's
        path = shutil.copy(files / name, "best.ckpt")
        link_moe.fit(split_folder, out="run", experts="aa", checkpoints=[path], options=QUICK_GATE)
        shutil.move(path, "moved.ckpt")
        mixture = link_moe.load("run")
        expected = MLP.load_from_checkpoint(files / name).score(small_split.graph, pairs)
        np.testing.assert_array_equal(mixture.score(pairs.array(), expert="mlp").score, expected)
    assert mixture.experts == ("aa", "mlp")
    assert trained == ["GateModule", "GateModule"]


def test_checkpoints_alone_name_the_experts_and_bring_their_options(files):
    plan = models.checked(Plan(checkpoints=[files / "first"], options={"mlp": {"hidden_dim": 8}}))
    assert plan.experts == ["mlp"]
    assert plan.options["mlp"]["hidden_dim"] == 8
    assert models.checked(plan) == plan


@pytest.mark.parametrize(
    ("names", "given", "cause"),
    [
        (["gone"], {}, "gone: no such file"),
        (["cut"], {}, "cut: cannot be read"),
        (["pickled"], {}, "pickled: cannot be read"),
        (["misshapen"], {}, "misshapen: cannot be read"),
        (["outdated"], {}, "outdated: unknown option of mlp 'depth'"),
        (["foreign"], {}, "foreign: is not a checkpoint"),
        (["gate"], {}, "gate: holds a 'gate', which is not an installed expert"),
        (["first", "second"], {}, "second: holds mlp, as .*first does"),
        (["first"], {"options": {"mlp": {"hidden_dim": 9}}}, "first: was trained with hidden_dim=8"),
        (["first"], {"gate_links": "train"}, 'needs gate_links="valid"'),
        (["first"], {"seed": 1}, "first: was not trained on this split"),
    ],
)
def test_a_checkpoint_that_cannot_join_is_refused_before_any_writing(
    files, split_folder, tmp_path, names, given, cause
):
    with pytest.raises(LinkMoeError, match=cause):
        link_moe.fit(split_folder, out=tmp_path / "run", checkpoints=[files / name for name in names], **given)
    assert not (tmp_path / "run").exists()


def test_a_gathered_expert_needs_no_memory_for_training(files, split_folder, monkeypatch):
    monkeypatch.setenv("LINK_MOE_MEMORY_GB", "0.01")
    with pytest.raises(LinkMoeError, match="would need about"):
        link_moe.fit(split_folder, experts="mlp")
    assert link_moe.fit(split_folder, checkpoints=[files / "first"], options=QUICK_GATE).experts == ("mlp",)
