from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import sparse
from scipy.special import expit, softmax

from link_moe import GateModule, LinkMoeError, Pairs
from link_moe.gate.data import GateData
from link_moe.gate.folds import FOLDS
from link_moe.gate.inputs import GateInputs
from link_moe.graph.features import Features
from link_moe.heuristics.scores import COLUMNS, LinkHeuristics
from link_moe.paper.gate import PaperGate
from link_moe.serving.predictor import Predictor
from link_moe.serving.session import Session
from link_moe.tasks.links import LinkTask
from link_moe.tasks.ranking import Role
from link_moe.tasks.split import ServedGraph
from link_moe.training.trainer import train
from tests.gate.support import auroc, best_global_auroc, planted_sets
from tests.support import as_set, graph_of


def fitted(sets, **options):
    return train(partial(GateModule, **options), GateData(["a", "b"], sets, None), 0, lambda: None)


@pytest.mark.parametrize("options", [{}, {"top_k": 1}])
def test_the_gate_routes_each_pair_and_beats_every_global_weighting(options):
    sets = planted_sets()
    gate, test = fitted(sets, max_epochs=40, **options), sets["test"]
    region = test.inputs.heuristics[:, 0].long()
    assert (gate.weights(test.inputs).argmax(dim=1) == region).all()
    assert gate.weights(test.inputs)[torch.arange(len(region)), region].mean() > 0.75
    assert auroc(test, gate.score(test.inputs)) > best_global_auroc(test) + 0.025


def test_the_scale_of_an_experts_logits_does_not_matter():
    plain, wild = planted_sets(), planted_sets(distort=lambda logits: logits * [1e4, 1e-3] + [-50, 0.1])
    scores = [fitted(sets).score(sets["test"].inputs) for sets in (plain, wild)]
    torch.testing.assert_close(*scores, atol=0.05, rtol=0)


@pytest.mark.parametrize("scale", [1, 1e6])
def test_a_useless_expert_costs_nothing(scale):
    sets, rng = planted_sets(), np.random.default_rng(1)
    noisy = planted_sets(distort=lambda logits: np.column_stack([logits, scale * rng.normal(size=len(logits))]))
    gate = train(GateModule, GateData(["a", "b", "noise"], noisy, None), 0, lambda: None)
    with_noise, without = gate.score(noisy["test"].inputs), fitted(sets).score(sets["test"].inputs)
    assert gate.weights(noisy["test"].inputs)[:, 2].mean() < 0.01
    assert auroc(sets["test"], with_noise) > auroc(sets["test"], without) - 0.005


def test_a_gate_that_gains_nothing_falls_back_on_the_best_expert():
    rng = np.random.default_rng(1)
    sets = planted_sets(distort=lambda logits: logits[:, [0, 0]] + [2, 0] * rng.normal(size=logits.shape))
    assert fitted(sets).fallback.tolist() == pytest.approx([0, 0.8], abs=0.1)
    assert not fitted(sets, caution=0).fallback.any()
    assert fitted(planted_sets(), max_epochs=40).fallback.sum() < 0.3


def test_scores_are_log_odds_at_even_odds():
    sets = planted_sets()
    chance = expit(fitted(sets, max_epochs=40).score(sets["test"].inputs).numpy())
    is_link = sets["test"].ranking_set.role == Role.POSITIVE
    weight = np.where(is_link, 1 / is_link.sum(), 1 / (~is_link).sum())
    for band in (chance < 0.3, (chance >= 0.3) & (chance < 0.7), chance >= 0.7):
        found, claimed = (np.average(values[band], weights=weight[band]) for values in (is_link, chance))
        assert found == pytest.approx(claimed, abs=0.07)


def random_gate(density):
    x = sparse.random_array((6, 20), density=density, random_state=0).toarray()
    gate = GateModule().eval()
    gate.construct({"experts": ["a", "b", "c"], "num_heuristics": 2, "num_features": 20})
    for parameter in gate.parameters():
        parameter.data = torch.randn_like(parameter) / 2
    pairs = Pairs(*torch.randint(6, (2, 30)))
    return gate, x, GateInputs(pairs, torch.randn(30, 3).double(), torch.randn(30, 2).double(), Features(x))


@pytest.mark.parametrize("density", [0.2, 1])
def test_the_gate_is_equations_1_and_2(density):
    gate, x, inputs = random_gate(density)
    w = {name: value.numpy() for name, value in gate.state_dict().items()}
    structure = inputs.heuristics.numpy() @ w["branches.structure.weight"].T + w["branches.structure.bias"]
    products = x[inputs.pairs.source] * x[inputs.pairs.target]
    features = products @ w["branches.features.weight"] + w["branches.features.bias"]
    weights = softmax(np.maximum(np.hstack([structure, features]), 0) @ w["merge.weight"].T + w["preference"], axis=1)
    calibrated = inputs.logits.numpy() * np.exp(w["log_scale"]) + w["shift"]
    np.testing.assert_allclose(gate.score(inputs), (weights * calibrated).sum(axis=1), atol=1e-5)


def test_an_expert_that_is_not_available_has_no_say():
    gate, _, inputs = random_gate(0.2)
    whole = gate.score(inputs)
    inputs.available = torch.ones(30, 3, dtype=torch.bool)
    inputs.available[:10, 1] = False
    inputs.logits[:10, 1] = torch.nan
    weights = gate.weights(inputs)
    assert weights[:10, 1].tolist() == [0] * 10
    torch.testing.assert_close(weights.sum(dim=1), torch.ones(30))
    torch.testing.assert_close(gate.score(inputs)[10:], whole[10:])


def test_each_fold_is_measured_on_pairs_that_it_did_not_train_on():
    sets, measured = planted_sets(), []
    for fold in range(FOLDS):
        data = GateData(["a", "b"], sets, fold)
        taught = set().union(*(as_set(side.pairs) for batch in data.train_dataloader() for side in batch[:2]))
        [held] = data.val_dataloader()
        assert len(taught) == 450 + 12_050
        assert not taught & as_set(held.ranking_set.pairs)
        measured += as_set(held.ranking_set.part(Role.POSITIVE))
    assert sorted(measured) == sorted(as_set(sets["valid"].ranking_set.part(Role.POSITIVE)))


FEATURES = sparse.random_array((6, 20), density=0.2, random_state=0).toarray()
SETTING = {"hidden_dim": 8, "num_layers": 2, "dropout": 0.5}


def untrained(gate, num_features=20):
    """Over four experts and every heuristic, with inputs for 50 pairs."""
    facts = {"num_heuristics": len(COLUMNS), "num_features": num_features, "setting": SETTING}
    gate.construct({"experts": list("abcd"), **facts})
    for parameter in gate.parameters():
        parameter.data = torch.randn_like(parameter) / 2
    logits, heuristics = (torch.randn(50, width).double() for width in (4, len(COLUMNS)))
    return gate.eval(), GateInputs(Pairs(*torch.randint(6, (2, 50))), logits, heuristics, Features(FEATURES))


@pytest.mark.parametrize("top_k", [None, 1, 2, 9])
@pytest.mark.parametrize("reading", ["all", "traditional"])
def test_the_papers_gate_is_equations_1_and_2_and_top_k_renormalises_the_largest_weights(reading, top_k):
    gate, inputs = untrained(PaperGate(reading, top_k))
    w = {name: value.numpy() for name, value in gate.state_dict().items()}

    def branch(name, values):
        first = np.maximum(values @ w[f"branches.{name}.0.weight"] + w[f"branches.{name}.0.bias"], 0)
        return np.maximum(first @ w[f"branches.{name}.3.weight"].T + w[f"branches.{name}.3.bias"], 0)

    x_u, x_v = FEATURES[inputs.pairs.source], FEATURES[inputs.pairs.target]
    if reading == "all":
        hidden = np.hstack([branch("structure", inputs.heuristics.numpy()[:, :8]), branch("features", x_u * x_v)])
    else:
        hidden = branch("features", x_u + x_v)
    weights = softmax(hidden @ w["merge.weight"].T + w["merge.bias"], axis=1)
    weights *= weights >= np.sort(weights)[:, [-min(top_k or 4, 4)]]
    expected = (weights * inputs.logits.numpy()).sum(axis=1) / weights.sum(axis=1)
    np.testing.assert_allclose(gate.score(inputs), expected, atol=1e-4)


@pytest.mark.parametrize("gate_class", [GateModule, PaperGate])
@pytest.mark.parametrize(
    ("reading", "expected"),
    [
        ("all", "cn aa ra sp katz ppr low_degree high_degree cosine features"),
        ("features", "cosine features"),
        ("structure", "cn aa ra sp katz ppr low_degree high_degree"),
        ("local", "cn aa ra"),
        ("global", "sp katz ppr"),
        ("traditional", "features"),
        ("with_logits", "cn aa ra sp katz ppr low_degree high_degree cosine features logits"),
    ],
)
def test_an_ablation_reads_its_inputs_and_no_others(gate_class, reading, expected):
    gate, inputs = untrained(gate_class(inputs=reading))
    nudged = {
        name: {"heuristics": inputs.heuristics + row}
        for name, row in zip(COLUMNS, torch.eye(len(COLUMNS)), strict=True)
    }
    nudged |= {"features": {"features": Features(FEATURES * 2)}, "logits": {"logits": inputs.logits + 1}}
    read = {
        name for name, new in nudged.items() if not gate.weights(replace(inputs, **new)).equal(gate.weights(inputs))
    }
    assert read == set(expected.split()) - ({"cosine"} if gate_class is PaperGate else set())


@pytest.mark.parametrize("reading", ["features", "traditional"])
def test_a_gate_on_features_alone_refuses_a_graph_without_any(reading):
    with pytest.raises(LinkMoeError, match="needs node features"):
        untrained(GateModule(inputs=reading), num_features=0)


@pytest.mark.parametrize(
    ("options", "logits_per_pair"), [({"top_k": 2}, 2), ({}, 4), ({"top_k": 2, "inputs": "with_logits"}, 4)]
)
def test_an_expert_is_asked_only_about_the_pairs_where_it_counts(options, logits_per_pair):
    gate, inputs = untrained(GateModule(**options))
    table, graph, asked = np.random.default_rng(0).normal(size=(6, 6, 4)), graph_of([(0, 1)], 6, x=FEATURES), []

    def expert(column):
        return SimpleNamespace(
            score=lambda pairs: asked.append(len(pairs)) or torch.tensor(table[*pairs.ends(), column])
        )

    session = Session(Predictor(LinkTask(), LinkHeuristics(), {}, gate), ServedGraph(None, graph, graph, None, {}))
    session.experts = {name: expert(column) for column, name in enumerate("abcd")}
    scores = session.score(inputs.pairs)
    assert sum(asked) == 50 * logits_per_pair
    complete = GateInputs.of(graph, inputs.pairs, list(table[inputs.pairs.ends()].T), scores.heuristics)
    torch.testing.assert_close(torch.tensor(scores.score), gate.score(complete))
