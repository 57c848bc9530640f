import pytest
import torch

import link_moe
from link_moe.io.sources import load_split
from tests.devices.pretend import DEVICE, pretend_gpu
from tests.devices.support import SMALL, first_loss, gradient, pretrained, small
from tests.support import TYPED_ONLY
from tests.typed.graphs import company, write_triple_folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_triple_folder(tmp_path_factory.mktemp("typed") / "company", company("", people=20), held_out=8)


@pytest.fixture(scope="module")
def split(folder):
    return load_split(folder)


@pytest.mark.parametrize("name", [*TYPED_ONLY, "nbfnet", "ranker"])
def test_every_expert_of_triples_scores_and_steps_on_another_device_and_in_bf16(split, name):
    on_host, graph, triples = pretrained(name, split), split.graph, split.sets["valid"].pairs
    loss, twin = first_loss(on_host, graph), small(name)
    with torch.autocast("cpu", torch.bfloat16):
        mixed = first_loss(on_host, graph)
    assert mixed.item() == pytest.approx(loss.item(), rel=0.1)
    assert gradient(on_host, mixed).isfinite().all()
    twin.construct(on_host.blueprint)
    twin.load_state_dict(on_host.state_dict())
    expected = on_host.score(graph, triples)
    with pretend_gpu():
        torch.testing.assert_close(twin.to(DEVICE).score(graph, triples), expected, rtol=1e-4, atol=1e-5)
        assert gradient(twin, first_loss(twin, graph)).norm() > 0


def test_a_typed_run_on_another_device_scores_as_on_the_cpu(folder):
    options = {"ranker": SMALL["ranker"], "complex": {"max_epochs": 1}, "gate": {"max_epochs": 1}}
    with pretend_gpu():
        link_moe.fit(folder, out="run", experts="ranker,complex", options=options, accelerator="cuda")
        found = link_moe.load("run", accelerator="cuda").score(company("", people=20))
    expected = link_moe.load("run").score(company("", people=20))
    assert found["score"].tolist() == pytest.approx(expected["score"].tolist(), abs=1e-3)
