from contextlib import nullcontext
from functools import partial

import pytest
import torch
from lightning import Callback
from lightning.pytorch.plugins import MixedPrecision
from torch.overrides import TorchFunctionMode

import link_moe
from link_moe import GateModule, LinkMoeError
from link_moe.gate.data import GateData
from link_moe.training.devices import Hardware
from link_moe.training.trainer import train
from tests.devices.support import UNTYPED, first_loss, gradient, pretrained, quiet_trainer
from tests.devices.two_ranks import MODELS, data_for
from tests.gate.support import auroc, planted
from tests.support import all_pairs

mixed = partial(torch.autocast, "cpu", torch.bfloat16)


class AsOnCuda(TorchFunctionMode):
    """On CUDA, autocast also computes these operators in float32. On a CPU it leaves them in bf16."""

    NAMES = ("exp", "expm1", "log", "log1p", "pow", "square", "rsqrt", "softplus", "softmax", "log_softmax")
    NAMES += ("layer_norm", "sum", "cumsum", "logsumexp", "norm", "normalize", "cosine_similarity")

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ in self.NAMES and torch.is_autocast_enabled("cpu") and args[0].dtype == torch.bfloat16:
            args = (args[0].float(), *args[1:])
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("name", [*UNTYPED, "end_to_end"])
def test_a_mixed_step_is_near_the_full_one_and_scores_are_full(small_split, name):
    expert, graph, pairs = pretrained(name, small_split), small_split.graph, all_pairs(6)
    first_loss(expert, graph)  # what it draws only once would shift the later draws
    full = first_loss(expert, graph)
    direction = gradient(expert, full)
    for rules in (nullcontext, AsOnCuda):
        with mixed(), rules():
            loss = first_loss(expert, graph)
        assert loss.dtype in (torch.float32, torch.float64)
        assert loss.item() == pytest.approx(full.item(), rel=0.05)
        assert torch.cosine_similarity(gradient(expert, loss), direction, dim=0) > 0.9
    with mixed():
        found = expert.score(graph, pairs)
    expert._prepared_graphs.clear()
    assert torch.equal(found, expert.score(graph, pairs))


def test_the_gate_learns_in_mixed_precision_and_ties_nothing():
    sets = {"valid": planted("valid", 300, 10, 0), "gate": planted("gate", 0, 4200, 1)}
    fit = partial(train, partial(GateModule, max_epochs=5), GateData(["a", "b"], sets, None), 0, lambda: None)
    test, gate = planted("test", 500, 500, 2), fit(hardware=Hardware.chosen("cpu", "bf16-mixed"))
    with mixed():
        scores = gate.score(test.inputs)
    full = fit().score(test.inputs)
    assert torch.equal(scores, gate.score(test.inputs))
    assert not torch.equal(scores, full)
    assert len(scores.unique()) == len(scores)
    assert auroc(test, scores) == pytest.approx(auroc(test, full), abs=0.005)


class NotesGradients(Callback):
    def on_train_batch_end(self, trainer, model, *_):
        self.gradient = torch.cat([each.grad.flatten() for each in model.parameters() if each.grad is not None])


def one_step(name, split, precision="bf16-mixed", **options):
    notes = NotesGradients()
    trainer = quiet_trainer(precision=precision, max_steps=1, limit_val_batches=0, callbacks=[notes], **options)
    trainer.fit(MODELS[name](), datamodule=data_for(name, split))
    return notes.gradient


@pytest.mark.filterwarnings("ignore:::lightning")
@pytest.mark.parametrize("name", ["gcn", "ranker", "gate", "end_to_end"])
def test_the_trainer_clips_gradients_in_mixed_precision(small_split, name):
    assert one_step(name, small_split, gradient_clip_val=1e-3).norm().item() == pytest.approx(1e-3, rel=0.01)


@pytest.mark.filterwarnings("ignore:::lightning")
def test_clipping_by_value_or_by_the_experts_own_norm_works_too_and_a_scaled_loss_is_refused(small_split):
    by_value = one_step("gcn", small_split, gradient_clip_val=1e-4, gradient_clip_algorithm="value")
    assert by_value.abs().max().item() == pytest.approx(1e-4)
    assert 0.01 < one_step("gcn", small_split, gradient_clip_val=0).norm() < 1.001
    with pytest.raises(LinkMoeError, match="bf16-mixed"):
        one_step("gcn", small_split, None, plugins=[MixedPrecision("16-mixed", "cpu")])


def test_the_precision_follows_the_device_unless_it_is_given(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert Hardware.chosen("auto") == Hardware("cpu", "32-true")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: True)
    assert Hardware.chosen("auto") == Hardware("cuda", "bf16-mixed")
    assert Hardware.chosen("cuda", "32-true") == Hardware("cuda", "32-true")


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"accelerator": "cuda"}, "finds no GPU"),
        ({"accelerator": "abacus"}, "unknown accelerator 'abacus'"),
        ({"precision": "16-mixed"}, "unknown precision '16-mixed'"),
    ],
)
def test_bad_hardware_is_refused_before_the_data_are_read(monkeypatch, tmp_path, given, cause):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(LinkMoeError, match=cause):
        link_moe.fit("gone.csv", out=tmp_path / "run", **given)
    assert not (tmp_path / "run").exists()
