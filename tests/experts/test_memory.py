"""Estimates of memory, and the refusal that follows from them."""

from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch

from link_moe import Expert, Graph, LinkMoeError
from link_moe.experts import memory
from link_moe.experts.conformance import planted
from link_moe.experts.memory import too_large
from link_moe.experts.registry import expert_class
from tests.experts.support import GRAPH
from tests.support import trained

SAMPLED = ("gcn", "gat", "sage", "ncn")
RNG = np.random.default_rng(0)
LARGER = Graph(RNG.integers(3000, size=(2, 9000)), 3000, x=RNG.normal(size=(3000, 16)))


class Hungry(Expert):
    def peak_memory(self, graph):
        return 41e9


@pytest.fixture(autouse=True)
def machine_of_24_gb(monkeypatch):
    monkeypatch.setattr(memory, "cgroup_memory_limit", lambda: np.inf)
    monkeypatch.delenv("LINK_MOE_MEMORY_GB", raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=24e9, available=1))


def test_the_limit_is_all_of_the_machine_or_the_gpu_or_what_the_variable_says(monkeypatch):
    assert too_large(expert_class("gcn")(), GRAPH) is None
    assert too_large(Hungry(), GRAPH).startswith("would need about 41 GB, and this machine has 24 GB;")
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=8.5e9))
    assert "and the GPU has 8.5 GB" in too_large(Hungry(), GRAPH, "cuda:0")
    monkeypatch.setenv("LINK_MOE_MEMORY_GB", "41")
    assert too_large(Hungry(), GRAPH) is None
    monkeypatch.setenv("LINK_MOE_MEMORY_GB", "40")
    assert too_large(Hungry(), GRAPH) == "would need about 41 GB, and $LINK_MOE_MEMORY_GB allows 40 GB"


@pytest.mark.parametrize("text", ["8GB", "0", "-1", "nan"])
def test_a_limit_that_is_no_positive_number_is_refused(text, monkeypatch):
    monkeypatch.setenv("LINK_MOE_MEMORY_GB", text)
    with pytest.raises(LinkMoeError, match="LINK_MOE_MEMORY_GB must be a positive number"):
        too_large(Hungry(), GRAPH)


def test_fitting_is_refused_before_any_layer_is_made():
    with pytest.raises(LinkMoeError, match=r"planted groups: MF would need about [\d,]+ GB, and this machine has 24"):
        trained("mf", planted(with_features=False), hidden_dim=10**12)


@pytest.mark.parametrize("name", ["mlp", "mf", "gcn", "gat", "sage", "gae", "ncn", "ncnc"])
def test_the_estimate_covers_what_a_step_saves_for_its_backward_pass(name):
    expert, saved = expert_class(name)(**({"fan_out": "all"} if name in SAMPLED else {})), {}
    estimate = expert.peak_memory(LARGER) - expert.peak_memory(GRAPH)
    expert.build(LARGER.shape)

    def note(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        expert.training_logits(next(iter(expert.training_batches(LARGER, RNG))))
    held = sum(storage.nbytes() for storage in saved.values())
    assert held < estimate < 8 * held
