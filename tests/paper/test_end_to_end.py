from functools import partial

import numpy as np
import pytest
import torch

from link_moe import EndToEndModule, LinkDataModule, LinkMoeError, Pairs
from link_moe.experts.registry import expert_class
from link_moe.gate.inputs import GateInputs
from link_moe.heuristics.scores import Heuristics
from link_moe.io.sources import load_split
from link_moe.tasks.metrics import evaluate
from link_moe.tasks.ranking import Role
from link_moe.training.scorer import option_names
from link_moe.training.trainer import train
from tests.support import EVERY_LEARNED


@pytest.fixture(scope="module")
def split(split_folder):
    return load_split(split_folder)


def fitted(split, experts, **options):
    small = {name: {"hidden_dim": 24} for name in experts if "hidden_dim" in option_names(expert_class(name))}
    make = partial(EndToEndModule, experts, small, **options)
    return train(make, LinkDataModule._of(split), 0, lambda: None, validate=False)


def test_experts_and_gate_learn_together(split):
    test = split.sets["test"]
    early, late = (fitted(split, ["gcn", "mlp"], max_epochs=epochs) for epochs in (1, 15))
    before, after = (model.score(test.graph, test.pairs) for model in (early, late))
    links, non_links = test.rows(Role.POSITIVE), test.rows(Role.POOL)
    assert late.loss(after[links], after[non_links]) < 0.8 * late.loss(before[links], before[non_links])
    assert evaluate(test, after)["auroc"] > 0.85
    assert not any(old.equal(new) for old, new in zip(early.parameters(), late.parameters(), strict=True))


def test_a_collapse_shows_in_the_history_and_balancing_prevents_it(split):
    free, balanced = (fitted(split, ["gcn", "ra"], balance=each, lr=0.01, max_epochs=10).history for each in (0, 5))
    assert len(free) == 10
    for epoch in free:
        load = np.array([epoch["load/gcn"], epoch["load/ra"]])
        assert epoch["gate/entropy"] <= epoch["gate/load_entropy"] == pytest.approx(-load @ np.log(load))
    assert balanced[-1]["gate/load_entropy"] > 0.68 > free[-1]["gate/load_entropy"] + 0.1


def test_a_training_link_is_hidden_from_the_heuristics_and_the_experts(split):
    model, graph, taught = fitted(split, ["gcn", "buddy"], max_epochs=1, batch_size=50), split.graph, []
    for step, heuristics in model.training_batches(graph, np.random.default_rng(0)):
        for seen in model.training_graph(step).attached["prepared"]:
            assert not seen.contains(step.positives).any()
        assert not graph.contains(step.negatives).any()
        pairs = Pairs.concat(step.positives, step.negatives)
        np.testing.assert_allclose(heuristics, Heuristics(step.graph, pairs, model.heuristics).table())
        taught += graph.keys(step.positives).tolist()
    assert sorted(taught) == sorted(graph.keys(graph.links))


def test_the_score_is_the_gates_mixture_of_what_each_expert_scores_alone(split):
    names = [name for name in EVERY_LEARNED if name not in ("ranker", "node2vec")]
    model, pairs = fitted(split, [*names, "aa"], max_epochs=1, folds=2), split.sets["test"].pairs[:40]
    logits = [expert.score(split.graph, pairs).numpy() for expert in model.experts.values()]
    inputs = GateInputs.of(split.graph, pairs, logits, Heuristics(split.graph, pairs, model.heuristics).table())
    torch.testing.assert_close(model.score(split.graph, pairs), model.gate.score(inputs), atol=1e-5, rtol=0)


@pytest.mark.parametrize(("name", "cause"), [("ranker", "batches of its own"), ("node2vec", "pretrains a vector")])
def test_an_expert_that_cannot_join_is_refused(split, name, cause):
    with pytest.raises(LinkMoeError, match=f"'{name}' cannot be trained jointly: .*{cause}"):
        fitted(split, ["gcn", name])
