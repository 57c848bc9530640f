"""What the base classes promise."""

from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from link_moe import Expert, GraphShape, LinkDataModule, LinkMoeError
from link_moe.experts.folded import FoldedExpert
from link_moe.experts.registry import expert_class
from link_moe.io.sources import load_split
from link_moe.training.trainer import train
from tests.support import QUICK, T_EDGES, all_pairs, as_set, graph_of, trained


@pytest.fixture(scope="module")
def split(split_folder):
    return load_split(split_folder)


class Spy(Expert):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.calls, self.steps, self.levels = [], [], []

    def build(self, shape):
        self.calls.append("build")
        self.level = nn.Parameter(torch.ones(()))

    def pretrain(self, graph):
        self.calls.append("pretrain")

    def prepare(self, graph):
        self.calls.append("prepare")
        return graph.attach(ready=True)

    def encode(self, graph):
        assert graph.attached["ready"]
        if not self.training:
            self.levels.append(self.level.item())

    def decode(self, state, graph, pairs):
        if self.training:
            self.steps.append((graph, pairs))
        return self.level * torch.ones(len(pairs))


def fitted(expert_class, split, **options):
    return train(partial(expert_class, **options), LinkDataModule._of(split), 0, lambda: None)


@pytest.mark.parametrize("masks", [True, False])
def test_a_steps_links_are_hidden_unless_the_expert_declares_otherwise(split, masks):
    spy, links = (
        fitted(type("Declared", (Spy,), {"masks_targets": masks}), split, max_epochs=2),
        as_set(split.graph.links),
    )
    assert len(spy.steps) == 10
    for graph, pairs in spy.steps:
        targets = as_set(pairs) & links
        assert len(targets) == len(pairs) / 2
        assert as_set(graph.links) == (links - targets if masks else links)


def test_a_folded_expert_learns_each_link_once_an_epoch_on_a_graph_prepared_without_it(split):
    remembering = {"masks_targets": False, "prepare": lambda self, graph: graph.attach(ready=as_set(graph.links))}
    spy, links = (
        fitted(type("Folded", (Spy, FoldedExpert), remembering), split, max_epochs=1),
        as_set(split.graph.links),
    )
    assert sorted(link for _, pairs in spy.steps for link in as_set(pairs) & links) == sorted(links)
    for graph, pairs in spy.steps:
        assert len(as_set(pairs) & links) == len(pairs) / 2  # so no negative is a hidden link
        assert graph.attached["ready"] == links - as_set(pairs)


def test_hooks_run_once_and_validation_encodes_once_an_epoch(split):
    spy = fitted(type("Chunked", (Spy,), {"pairs_per_decode": 10}), split, max_epochs=3)
    assert spy.calls == ["build", "pretrain", "prepare"]
    assert len(spy.levels) == 3


def test_training_stops_early_and_keeps_the_best_epoch(split):
    spy = fitted(Spy, split, patience=2)  # all its pairs tie, so no epoch beats the first
    assert len(set(spy.levels)) == 3
    assert spy.level.item() == spy.levels[0]


def test_training_leaves_the_callers_random_state_and_settings(split):
    before = torch.get_rng_state()
    trained("gcn", split, **QUICK["gcn"])
    assert torch.equal(torch.get_rng_state(), before)
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.parametrize(
    ("logits", "error", "message"),
    [(torch.zeros(81, 1), ValueError, "squeeze"), (torch.full([45], torch.nan), LinkMoeError, "not finite")],
)
def test_a_faulty_decoder_is_named(logits, error, message):
    faulty = type("Faulty", (Expert,), {"decode": lambda *_: logits})()
    faulty.build(GraphShape(9))
    with pytest.raises(error, match=f"Faulty.*{message}"):
        faulty.score(graph_of(T_EDGES, 9), all_pairs(9))


def test_declarations_decide_which_graphs_an_expert_takes():
    assert expert_class("gcn").unsuited_to(graph_of(T_EDGES)) is None
    assert "features" in expert_class("mlp").unsuited_to(graph_of(T_EDGES))
    assert "directed" in expert_class("seal").unsuited_to(graph_of(T_EDGES, directed=True))
    assert "typed" in expert_class("cn").unsuited_to(graph_of(T_EDGES, edge_type=np.zeros(8)))
