from functools import partial

import numpy as np
import pytest
import torch
import yaml

from link_moe import LinkMoeError
from link_moe.gate.data import GateData
from link_moe.gate.inputs import CachedSet
from link_moe.paper.baselines import METHODS, method
from link_moe.paper.gate import PaperGate, Search
from link_moe.tasks.metrics import evaluate
from link_moe.tasks.ranking import Role
from tests.gate.support import auroc, best_global_auroc, planted, planted_sets
from tests.support import ROOT, as_set

EXPERTS = ["a", "b"]
ONE_SETTING = {"lr": [0.03], "dropout": [0.0], "weight_decay": [0.0], "num_layers": [1], "hidden_dim": [8]}
SHORT_SEARCH = {"max_settings": 2, "max_steps": 5}
QUICK = {"gate": {"max_epochs": 1}, "stacked_forest": {"num_trees": 5}} | dict.fromkeys(
    ("paper", "heuristic_mlp", "stacked_mlp"), SHORT_SEARCH
)
balanced_sets = partial(planted_sets, negatives=600)


def test_the_papers_gate_routes_each_pair_and_beats_every_global_weighting():
    sets = balanced_sets(distort=lambda logits: logits - 1.5)  # it does not calibrate
    gate, test = PaperGate(**ONE_SETTING, max_steps=100).fit(GateData(EXPERTS, sets, None, 0.8)), sets["test"]
    assert (gate.weights(test.inputs).argmax(dim=1) == test.inputs.heuristics[:, 0]).double().mean() > 0.99
    assert auroc(test, gate.score(test.inputs)) > best_global_auroc(test) + 0.025


@pytest.mark.parametrize(("own_negatives", "taught_negatives"), [(0, 45), (3, 69)])
def test_the_first_share_of_the_validation_set_trains_and_the_rest_chooses(own_negatives, taught_negatives):
    valid = planted("valid", 26, 10, 0, own_negatives=own_negatives)
    data = GateData(EXPERTS, {"valid": valid, "gate": planted("gate", 0, 10, 1)}, None, 0.9)
    [batch], rest = data.batches, data.kept_back().ranking_set
    for role, taught, count in [(Role.POSITIVE, batch[0], 23), (Role.NEGATIVE, batch[1], taught_negatives)]:
        assert as_set(taught.pairs) == as_set(valid.ranking_set.part(role)[:count])
        assert as_set(rest.part(role)) == as_set(valid.ranking_set.part(role)[count:])


def test_the_configuration_holds_the_papers_grid_and_a_cap_draws_from_it():
    grid = yaml.safe_load((ROOT / "configs" / "gate" / "paper.yaml").read_text())["model"]["init_args"]
    assert Search(**{axis: tuple(values) for axis, values in grid.items()}) == Search()
    whole, some, others = (
        {tuple(setting.values()) for setting in Search(max_settings=cap).settings()} for cap in (None, 10, 10)
    )
    assert (len(whole), len(some)) == (384, 10)
    assert whole > some != others


def test_the_search_keeps_the_setting_and_the_epoch_that_do_best_on_the_rest():
    def rest_mrr(data, **options):
        torch.manual_seed(0)
        gate, rest = PaperGate(**ONE_SETTING | options).fit(data), data.kept_back()
        return evaluate(rest.ranking_set, gate.score(rest.inputs))["mrr"], gate.blueprint["setting"]["lr"]

    data = GateData(EXPERTS, balanced_sets(), None, 0.8)
    assert rest_mrr(data, lr=[1e-9, 0.03, 1e-8], max_steps=30)[1] == 0.03
    # Swap the experts on the rest, so that every step of learning does harm there.
    logits = data.sets["valid"].inputs.logits
    logits[480:600] = logits[480:600].flip(1)
    assert rest_mrr(data, max_steps=30) == rest_mrr(data, max_steps=1)


@pytest.mark.parametrize(("options", "columns"), [({}, [0, 1]), ({"experts": ["b"]}, [1]), ({"without": ["b"]}, [0])])
def test_the_mean_ensemble_averages_the_chosen_experts(options, columns):
    sets = planted_sets()
    expected = sum(sets["test"].inputs.logits.numpy()[:, column] for column in columns) / len(columns)
    np.testing.assert_allclose(method("mean", options)(EXPERTS, sets, 0), expected)


def test_the_global_ensemble_finds_the_weights_of_highest_likelihood():
    # Expert a says 1 of 3 links and 1 non-link, so w_a = ln 3. Expert b says 10 of 1 and 3, so 10 w_b = -ln 3.
    sets = {name: planted(name, 4, 0, 0, negatives=4) for name in ("valid", "gate", "test")}
    sets["valid"].inputs.logits[:] = torch.tensor([[1, 0]] * 3 + [[0, 10], [1, 0]] + [[0, 10]] * 3)
    expected = sets["test"].inputs.logits.numpy() @ [np.log(3), -np.log(3) / 10]
    np.testing.assert_allclose(method("global")(EXPERTS, sets, 0), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "reads"),
    [("heuristic_mlp", {"heuristics"}), ("stacked_mlp", {"logits"}), ("stacked_forest", {"heuristics", "logits"})],
)
@pytest.mark.parametrize("telling", ["heuristics", "logits"])
def test_a_classifier_learns_from_its_own_columns_alone(name, reads, telling):
    sets = balanced_sets(distort=np.zeros_like)
    for cached in sets.values():
        getattr(cached.inputs, telling)[:, 1] = torch.from_numpy(cached.ranking_set.role == Role.POSITIVE)
    options = {"num_trees": 20} if name == "stacked_forest" else ONE_SETTING | {"max_steps": 30}
    found = auroc(sets["test"], method(name, options)(EXPERTS, sets, 0))
    assert found == pytest.approx(1 if telling in reads else 0.5, abs=0.03)


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("own_negatives", [0, 2])
def test_test_pairs_choose_nothing(name, own_negatives):
    sets, run = planted_sets(own_negatives=own_negatives), method(name, QUICK.get(name))
    first = run(EXPERTS, sets, 0)
    # Other labels, and wild logits and heuristics for all but the first hundred pairs.
    inputs = sets["test"].inputs
    inputs.logits[100:] *= -50
    inputs.heuristics[100:] += 50
    sets["test"] = CachedSet(sets["test"].ranking_set.take(np.arange(len(inputs))[::-1].copy()), inputs)
    assert first.shape == (len(inputs),)
    np.testing.assert_array_equal(run(EXPERTS, sets, 0)[:100], first[:100])


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("mena", {}, "did you mean 'mean'"),
        ("mean", {"top_k": 2}, "unknown option of mean"),
        ("mean", {"experts": ["c"]}, "unknown cached expert 'c'"),
        ("mean", {"without": "a"}, "must be lists"),
        ("mean", {"without": EXPERTS}, "no expert is left"),
        ("gate", {"top_k": 0}, "top_k must be positive"),
        ("paper", {"inputs": "features"}, "needs node features"),
        ("paper", {"share": 1.0}, "below 1"),
        ("paper", {"lr": []}, "lr"),
        ("stacked_mlp", {"hits_at": 50}, "needs 50 negatives"),
    ],
)
def test_bad_options_are_named(name, options, cause):
    with pytest.raises(LinkMoeError, match=cause):
        method(name, options)(EXPERTS, planted_sets(), 0)
