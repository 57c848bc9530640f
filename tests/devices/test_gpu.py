"""A real GPU against the CPU."""

from functools import partial

import numpy as np
import pytest
import torch
from lightning import Callback

import link_moe
from link_moe import GateModule, LinkDataModule
from link_moe.gate.data import GateData
from link_moe.io.sources import load_split
from link_moe.nn.layers import one_at_a_time
from link_moe.run.plan import PRESETS
from link_moe.training.devices import Hardware
from link_moe.training.trainer import train
from tests.devices.support import UNTYPED, small
from tests.gate.support import planted_sets
from tests.support import ROOT, TYPED_ONLY, all_pairs, command, quick

pytestmark = pytest.mark.gpu
PRECISIONS = ["32-true", "bf16-mixed"]


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", [*UNTYPED, "end_to_end", "aa"])
def test_what_a_gpu_trained_scores_alike_on_the_cpu(small_split, name, precision):
    data, hardware = LinkDataModule._of(small_split), Hardware.chosen("cuda", precision)
    expert = train(partial(small, name), data, 0, lambda: None, max_epochs=1, hardware=hardware)
    assert expert.device.type == "cuda"
    found = expert.score(small_split.graph, all_pairs(30))
    torch.testing.assert_close(found, expert.cpu().score(small_split.graph, all_pairs(30)), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_the_default_run_on_a_gpu_is_as_good_as_the_cpus(tmp_path, precision):
    on_cpu = link_moe.fit("demo", accelerator="cpu").metrics["test"]["mixture"]
    mixture = link_moe.fit("demo", out=tmp_path / "run", accelerator="cuda", precision=precision)
    assert mixture.metrics["test"]["mixture"]["auroc"] == pytest.approx(on_cpu["auroc"], abs=0.01)
    assert mixture.metrics["test"]["mixture"]["expected_mrr"] == pytest.approx(on_cpu["expected_mrr"], abs=0.03)
    pairs = mixture.recommend(top=200)[["source", "target"]]
    scores = [link_moe.load(tmp_path / "run", accelerator=each).score(pairs).score for each in ("cuda", "cpu")]
    np.testing.assert_allclose(*scores, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", ["ranker", "nbfnet", *TYPED_ONLY])
def test_a_typed_expert_that_a_gpu_trained_scores_alike_on_the_cpu(name, precision):
    split, hardware = load_split("demo-typed"), Hardware.chosen("cuda", precision)
    expert = train(partial(small, name), LinkDataModule._of(split), 0, lambda: None, max_epochs=1, hardware=hardware)
    triples = split.sets["valid"].pairs[:3000]
    found = expert.score(split.graph, triples)
    torch.testing.assert_close(found, expert.cpu().score(split.graph, triples), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(("first", "second"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_run_resumes_on_the_other_device(split_folder, caplog, first, second):
    link_moe.fit(split_folder, out="run", accelerator=first, **quick("ranker", "als"))
    with caplog.at_level("INFO", "link_moe"):
        mixture = link_moe.fit(split_folder, out="run", accelerator=second, **quick("ranker", "als", "gcn"))
    assert "ranker is already trained" in caplog.text
    assert mixture.metrics["test"]["mixture"]["auroc"] > 0.8


class NoWaiting(Callback):
    """CUDA itself objects to any wait in a step of the last epoch, but for the first."""

    checked = 0

    def on_train_batch_start(self, trainer, model, batch, index):
        if index and trainer.current_epoch + 1 == trainer.max_epochs:
            self.checked += 1
            torch.cuda.set_sync_debug_mode("error")

    def on_train_batch_end(self, *step):
        torch.cuda.set_sync_debug_mode("default")

    on_exception = on_train_batch_end


@pytest.mark.parametrize("name", [*PRESETS["fast"], "gate"])
def test_a_step_of_the_fast_preset_never_waits_for_the_gpu(small_split, name):
    make, data, watch = partial(small, name), LinkDataModule._of(small_split), NoWaiting()
    if name == "gate":
        make, data = GateModule, GateData(["a", "b"], planted_sets(), None)
    train(make, data, 0, lambda: None, callbacks=[watch], hardware=Hardware.chosen("cuda"))
    assert watch.checked


def test_pieces_are_computed_again_with_the_gpus_dropout():
    values = torch.ones(2, 50, device="cuda", requires_grad=True)
    kept = one_at_a_time([lambda row=row: torch.nn.functional.dropout(values[row]) for row in range(2)], values.device)
    kept.sum().backward()
    assert torch.equal(values.grad.flatten(), kept)


def test_two_gpus_measure_what_one_does():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two CUDA devices")
    given = ("--config", ROOT / "experts" / "buddy.yaml", "--config", ROOT / "configs" / "trainer" / "gpu.yaml")
    assert command("fit", *given, "--trainer.devices", 2, "--trainer.max_epochs", 2).returncode == 0
    one, two = (command("test", *given, "--trainer.devices", count, check=True).stdout.split() for count in (1, 2))
    assert one[::2] == two[::2]
    np.testing.assert_allclose(np.float64(one[1::2]), np.float64(two[1::2]), atol=1e-3)
