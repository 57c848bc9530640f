from functools import partial

import numpy as np
import pytest
import torch
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.metrics import roc_auc_score

from link_moe import GateModule, Pairs
from link_moe.data.pair_set import PairSet, Role
from link_moe.gate.data import FOLDS, GateData
from link_moe.gate.inputs import CachedSet, GateInputs
from link_moe.graph.features import Features
from link_moe.nn.training import train
from tests.support import as_set, graph_of

GRAPH = graph_of([(0, 1)], 100_000)


def planted(name, links, pool, seed, distort=lambda logits: logits):
    """Two regions that the first heuristic tells apart. In each, one expert knows the links and the other guesses."""
    rng = np.random.default_rng(seed)
    size = links + 50 + pool
    pairs = Pairs(torch.arange(size) + 20_000 * seed, torch.zeros(size, dtype=torch.long))
    parts = dict(zip(Role, (pairs[:links], pairs[links : links + 50], pairs[links + 50 :]), strict=True))
    heuristics = np.stack([rng.integers(2, size=size), rng.normal(size=size)], axis=1)
    logits = rng.normal(size=(size, 2))
    logits[np.arange(links), heuristics[:links, 0].astype(int)] += 3
    return CachedSet(PairSet.of(name, GRAPH, parts), GateInputs.of(GRAPH, pairs, list(distort(logits).T), heuristics))


def planted_sets(**kwargs):
    sizes = {"valid": (600, 100), "gate": (0, 12_000), "test": (2000, 4000)}
    return {name: planted(name, *size, seed, **kwargs) for seed, (name, size) in enumerate(sizes.items())}


def fitted(sets, **options):
    return train(partial(GateModule, **options), GateData(["a", "b"], sets, None), 0, lambda: None)


def auroc(cached, scores):
    return roc_auc_score(cached.pair_set.role == Role.POSITIVE, scores)


@pytest.mark.parametrize("loss", ["ranking", "bce"])
def test_the_gate_routes_each_pair_and_beats_every_global_weighting(loss):
    sets = planted_sets()
    gate, test = fitted(sets, loss=loss, max_epochs=40), sets["test"]
    region = test.inputs.heuristics[:, 0].long()
    assert gate.weights(test.inputs)[torch.arange(len(region)), region].mean() > 0.75
    best_global = max(auroc(test, test.inputs.logits.numpy() @ [w, 1 - w]) for w in np.linspace(0, 1, 11))
    assert auroc(test, gate.score(test.inputs)) > best_global + 0.025


def test_the_scale_of_an_experts_logits_does_not_matter():
    plain, wild = planted_sets(), planted_sets(distort=lambda logits: logits * [1e4, 1e-3] + [-50, 0.1])
    scores = [fitted(sets).score(sets["test"].inputs) for sets in (plain, wild)]
    torch.testing.assert_close(*scores, atol=0.05, rtol=0)


def test_scores_are_log_odds_at_even_odds():
    sets = planted_sets()
    chance = expit(fitted(sets, max_epochs=40).score(sets["test"].inputs).numpy())
    is_link = sets["test"].pair_set.role == Role.POSITIVE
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
        assert not taught & as_set(held.pair_set.pairs)
        measured += as_set(held.pair_set.part(Role.POSITIVE))
    assert sorted(measured) == sorted(as_set(sets["valid"].pair_set.part(Role.POSITIVE)))
