import copy
from functools import partial

import numpy as np
import pytest
import torch
from lightning import Callback

import link_moe
from link_moe import GateModule, LinkDataModule
from link_moe.cli.arguments import parsed
from link_moe.experts.registry import expert_class
from link_moe.gate.data import GateData
from link_moe.graph.features import Features
from link_moe.run.plan import PRESETS, Plan
from link_moe.training.devices import Hardware
from link_moe.training.trainer import Curves, train
from tests.devices.pretend import DEVICE, pretend_gpu
from tests.devices.support import SMALL, UNTYPED, first_loss, gradient, pretrained, small
from tests.gate.support import planted
from tests.support import all_pairs


def test_the_pretend_device_keeps_a_gpus_rules():
    with pretend_gpu() as device:
        values = torch.arange(4.0).to(DEVICE, non_blocking=True)
        doubled = values * torch.tensor(2.0)
        assert device.waits == []
        for wait in (values.cpu, values.sum().item, lambda: values[[0]], lambda: values[values > 1], values.nonzero):
            wait()
        torch.ones(2).to(DEVICE)
        assert len(device.waits) == 6
        assert doubled.tolist() == [0, 2, 4, 6]
        with pytest.raises(RuntimeError, match="two devices"):
            values + torch.ones(4)
        with pytest.raises(RuntimeError, match="indices on the device"):
            torch.ones(4)[values.long()]


@pytest.mark.parametrize("name", [*UNTYPED, "end_to_end", "aa"])
def test_every_expert_scores_and_steps_on_another_device(small_split, name):
    on_host, graph, pairs = pretrained(name, small_split), small_split.graph, all_pairs(6)
    expected, twin = on_host.score(graph, pairs), small(name)
    twin.construct(on_host.blueprint)
    twin.load_state_dict(on_host.state_dict())
    with pretend_gpu():
        torch.testing.assert_close(twin.to(DEVICE).score(graph, pairs), expected, rtol=1e-4, atol=1e-5)
        if list(twin.parameters()):
            assert gradient(twin, first_loss(twin, graph)).norm() > 0


class WaitsOfSteps(Callback):
    """From each step's end to the next one's, so with the loader and the move of its batch."""

    def __init__(self, device):
        self.device, self.epochs = device, []

    def on_train_epoch_start(self, trainer, model):
        self.epochs.append([])

    def on_train_batch_start(self, trainer, model, batch, index):
        if index == 0:
            self.device.waits.clear()

    def on_train_batch_end(self, trainer, model, *step):
        self.epochs[-1].append(copy.copy(self.device.waits))
        self.device.waits.clear()


def waits_once_warm(make, data):
    """The first epoch, or the first step of an only epoch, may still be filling the device."""
    with pretend_gpu() as device:
        seen = WaitsOfSteps(device)
        train(make, data, 0, lambda: None, callbacks=[Curves(), seen], hardware=Hardware("cuda"))
    steps = seen.epochs[-1] if len(seen.epochs) > 1 else seen.epochs[0][1:]
    assert len(steps) > 1
    return {wait for step in steps for wait in step}


@pytest.mark.parametrize("name", [*PRESETS["fast"], "mlp"])
def test_a_step_of_the_fast_preset_never_waits_for_the_device(small_split, name):
    assert waits_once_warm(partial(small, name), LinkDataModule._of(small_split)) == set()


def test_a_step_that_masks_its_links_on_the_host_is_seen_to_wait(small_split):
    assert waits_once_warm(partial(small, "gcn"), LinkDataModule._of(small_split))


@pytest.mark.parametrize(("width", "filled"), [(4, 1), (70, 1), (20, 0.1)])
def test_a_step_of_the_gate_never_waits_for_the_device(width, filled):
    sets = {"valid": planted("valid", 40, 10, 0), "gate": planted("gate", 0, 4200, 1)}
    features = Features(np.random.default_rng(0).random((25_000, width), np.float32) < filled)
    for each in sets.values():
        each.inputs.features = features
    assert waits_once_warm(partial(GateModule, max_epochs=2), GateData(["a", "b"], sets, None)) == set()


@pytest.mark.slow
def test_the_default_experts_list_alike_on_another_device(split_folder, tmp_path):
    options = {"ranker": SMALL["ranker"], "gate": {"max_epochs": 1}}
    with pretend_gpu():
        experts = "ranker,ra,als,gfcf,itemknn,ease"
        found = link_moe.fit(split_folder, out="run", experts=experts, options=options, accelerator="cuda").recommend()
    expected = link_moe.load("run", accelerator="cpu").recommend()
    np.testing.assert_allclose(found.score, expected.score, rtol=1e-3, atol=1e-3)


def test_a_gpu_is_used_when_there_is_one_and_in_the_precision_that_it_has(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    for has_bf16, precision in ((True, "bf16-mixed"), (False, "32-true")):
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation, has=has_bf16: has)
        assert Hardware.chosen(Plan().accelerator) == Hardware("cuda", precision)
    commands = {"run": ["x"], "recommend": ["x"], "score": ["x", "--pairs", "y"], "serve": ["x"]}
    assert {parsed(*each)["accelerator"] for each in commands.items()} == {"auto"}
    assert Hardware.chosen("cpu") == Hardware("cpu", "32-true")


def test_an_expert_trains_again_in_smaller_batches_where_memory_runs_out(split_folder, monkeypatch, caplog):
    kind = expert_class("mlp")
    step = kind.training_step

    def within_room(self, batch):
        if len(batch.positives) > 40:
            raise torch.OutOfMemoryError
        return step(self, batch)

    monkeypatch.setattr(kind, "training_step", within_room)
    options = {"mlp": {"batch_size": 128, "max_epochs": 1}, "gate": {"max_epochs": 1}}
    assert "mlp" in link_moe.fit(split_folder, experts="mlp", options=options).metrics["test"]
    assert caplog.text.count("trains again") == 2


def test_a_full_gpu_that_no_smaller_batch_helps_is_one_line(split_folder, monkeypatch, refusal):
    def full(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr("link_moe.experts.ease.ease", full)
    assert "--accelerator cpu" in refusal("run", split_folder, "--experts", "ease")


def test_a_run_on_another_device_saves_what_the_cpu_scores_alike(split_folder, tmp_path):
    pairs, options = all_pairs(8).array(), {"mlp": SMALL["mlp"] | {"max_epochs": 1}, "gate": {"max_epochs": 1}}
    with pretend_gpu():
        link_moe.fit(split_folder, out=tmp_path / "run", experts="mlp,aa", options=options, accelerator="cuda")
        mixture = link_moe.load(tmp_path / "run", accelerator="cuda")
        assert {
            model.device for model in (mixture._session.predictor.gate, *mixture._session.predictor.experts.values())
        } == {DEVICE}
        found = mixture.score(pairs, details=True)
    saved = [torch.load(file, weights_only=True)["state"] for file in tmp_path.rglob("weights-*.pt")]
    assert {tensor.device.type for state in saved for tensor in state.values()} == {"cpu"}
    expected = link_moe.load(tmp_path / "run").score(pairs, details=True)
    np.testing.assert_allclose(found.iloc[:, 2:], expected.iloc[:, 2:], rtol=1e-4, atol=1e-5)
