import random

import pytest
import torch
from torch import nn

from link_moe import Expert, check_expert
from link_moe.experts.registry import expert_class
from tests.support import BUILT_IN, TYPED_ONLY


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in (*BUILT_IN, *TYPED_ONLY) if name != "popularity"])
@pytest.mark.slowest
def test_every_built_in_expert_passes(name):
    epochs = expert_class(name)().max_epochs
    shorter = {"max_epochs": epochs // 6 + 1} if epochs > 1 else {}
    check_expert(name, **({"non_links": 5000, "steps": 150} if name == "ranker" else shorter))


def test_popularity_keeps_every_promise_but_to_find_groups():
    with pytest.raises(AssertionError, match="did not learn planted groups"):  # which is checked last
        check_expert("popularity")


class Sound(Expert):
    needs_features = True
    supports_unseen_nodes = True

    def __init__(self, width: int = 16):
        super().__init__(lr=0.05, max_epochs=5)
        self.width = width

    def build(self, shape):
        self.project = nn.Linear(shape.num_features, self.width)

    def encode(self, graph):
        return self.project(graph.x)

    def decode(self, state, graph, pairs):
        return (state[pairs.source] * state[pairs.target]).sum(dim=-1)


def test_a_sound_expert_passes():
    check_expert(Sound, width=12)


def spoiled(change):
    return {"decode": lambda self, state, graph, pairs: change(Sound.decode(self, state, graph, pairs), pairs)}


def with_a_callable(self, activation=torch.relu):
    Sound.__init__(self)


def remember(self, graph):
    self.gain = 2


def unmasked(self, batch):
    state = self.encode(batch.graph)
    return tuple(self.decode(state, batch.graph, pairs) for pairs in (batch.positives, batch.negatives))


def prepare_on_self(self, graph):
    self.scale = graph.num_links / 400
    return graph


def with_a_sparse_buffer(self, shape):
    Sound.build(self, shape)
    self.register_buffer("links", torch.eye(3).to_sparse())


FAULTS = {
    "a step's own links": {"training_logits": unmasked},
    "remembers another graph": {
        "prepare": prepare_on_self,
        "encode": lambda self, graph: self.scale * self.project(graph.x),
    },
    "not a dense tensor": {"build": with_a_sparse_buffer},
    "changes the state": {
        "decode": lambda self, state, graph, pairs: Sound.decode(
            self, state if self.training else state.mul_(2), graph, pairs
        )
    },
    "whose values are JSON": {"__init__": with_a_callable},
    "of shape": spoiled(lambda logits, pairs: logits[:, None]),
    r"of shape \[1\]": spoiled(lambda logits, pairs: logits.squeeze()),
    "not finite": spoiled(lambda logits, pairs: logits / (pairs.source != pairs.target)),
    "not deterministic": {"pretrain": lambda self, graph: self.project.bias.data.add_(random.random())},
    "random in evaluation": {"encode": lambda self, graph: nn.functional.dropout(self.project(graph.x))},
    "the order of the pairs": spoiled(lambda logits, pairs: logits + torch.linspace(0, 1, len(pairs))),
    "the rest of the batch": spoiled(lambda logits, pairs: logits - logits.mean()),
    "not symmetric": spoiled(lambda logits, pairs: logits + pairs.source / 100),
    "saving and loading": {
        "gain": 1,
        "pretrain": remember,
        "encode": lambda self, graph: self.gain * self.project(graph.x),
    },
    "without features": {"needs_features": False, "encode": lambda self, graph: self.project(graph.x) + graph.x[0, 0]},
    "cannot score a new node": {"encode": lambda self, graph: self.project(graph.x)[:121]},
    "above their reverses": {"supports_direction": True},
    "did not learn": spoiled(lambda logits, pairs: 0 * logits),
}


@pytest.mark.filterwarnings("ignore:Initializing zero-element")
@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_expert_is_caught(fault):
    with pytest.raises(AssertionError, match=f"^Faulty .*{fault}"):
        check_expert(type("Faulty", (Sound,), FAULTS[fault]))


class SoundTyped(Expert):
    """With the base class's own training."""

    needs_edge_types = supports_edge_types = supports_direction = True

    def __init__(self):
        super().__init__(lr=0.1, max_epochs=4)

    def build(self, shape):
        self.roles = nn.Parameter(torch.zeros(shape.num_nodes, shape.num_relations))

    def decode(self, state, graph, pairs):
        return self.roles[pairs.source, pairs.relation] + self.roles[pairs.target, pairs.relation]


def test_a_sound_expert_of_triples_passes():
    check_expert(SoundTyped)


def with_one_relation(self, state, graph, pairs):
    return self.roles[pairs.source, 0]


def with_loud_noise(self, state, graph, pairs):
    return SoundTyped.decode(self, state, graph, pairs) + 10 * (pairs.target + pairs.source).remainder(16)


TYPED_FAULTS = {
    "declares both": {"supports_direction": False},
    "entities are renamed": {"supports_unseen_nodes": True},
    "with another relation": {"decode": with_one_relation},
    "did not learn planted triples": {"decode": with_loud_noise},
}


@pytest.mark.parametrize("fault", TYPED_FAULTS)
def test_a_faulty_expert_of_triples_is_caught(fault):
    with pytest.raises(AssertionError, match=f"^Faulty .*{fault}"):
        check_expert(type("Faulty", (SoundTyped,), TYPED_FAULTS[fault]))
