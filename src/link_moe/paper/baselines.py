"""The ensembles that the paper compares its gate with, and one way to call any of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.special import logit
from torch import Tensor, nn

from link_moe.errors import LinkMoeError, require_positive, unknown_name
from link_moe.gate.base import STRUCTURE
from link_moe.gate.data import GateBatch, GateData, require_share
from link_moe.gate.inputs import CachedSet, GateInputs, select_experts
from link_moe.gate.module import GateModule
from link_moe.heuristics.scores import COLUMNS
from link_moe.kernels.compiling import drawn_seed
from link_moe.nn.layers import Standardise, mlp
from link_moe.paper.gate import PaperGate, Search, Setting
from link_moe.tasks.ranking import Role
from link_moe.training.scorer import complete_options
from link_moe.training.trainer import train

Scorer = Callable[[GateInputs], Tensor]
_Columns = Callable[[GateInputs], Tensor]


@dataclass(frozen=True)
class MeanEnsemble:
    """The mean of the logits: equation 4."""

    def fit(self, data: GateData) -> Scorer:
        return lambda inputs: inputs.logits.mean(dim=1)


@dataclass(frozen=True)
class GlobalEnsemble:
    """w . E with one w for all pairs, of any sign and with no intercept: equation 5."""

    def fit(self, data: GateData) -> Scorer:
        from sklearn.linear_model import LogisticRegression

        logits, is_link = _labelled(data, _logits)
        size = np.sqrt(np.square(logits).mean(axis=0)) + 1e-12
        # The slight penalty keeps w finite where the links are separable.
        model = LogisticRegression(C=1e4, fit_intercept=False, class_weight="balanced", tol=1e-8, max_iter=1000)
        w = torch.from_numpy(model.fit(logits / size, is_link).coef_[0] / size)
        return lambda inputs: inputs.logits.double() @ w


@dataclass(frozen=True)
class StackedForest:
    """A random forest over the logits and the heuristics, after Ghasemian et al. 2020 (the paper's [30]).

    Args:
        num_trees: How many trees vote.
        min_leaf: The fewest pairs in a leaf.
    """

    num_trees: int = 300
    min_leaf: int = 3

    def __post_init__(self) -> None:
        require_positive(num_trees=self.num_trees, min_leaf=self.min_leaf)

    def fit(self, data: GateData) -> Scorer:
        from sklearn.ensemble import RandomForestClassifier

        forest = RandomForestClassifier(
            self.num_trees, min_samples_leaf=self.min_leaf, class_weight="balanced", random_state=drawn_seed() % 2**32
        ).fit(*_labelled(data, _logits_and_heuristics))

        def score(inputs: GateInputs) -> Tensor:
            chance = forest.predict_proba(_logits_and_heuristics(inputs).numpy())[:, 1]
            return torch.from_numpy(logit(chance.clip(1e-9, 1 - 1e-9)))

        return score


class StackedMLP(Search):
    """An MLP over the logits, after Chen et al. 2022 (the paper's [31])."""

    def fit(self, data: GateData) -> Scorer:
        return self.best(lambda setting: _Classifier(_logits, data.whole, setting), data)[1]


class HeuristicMLP(Search):
    """An MLP over the structural heuristics, with no expert: the paper's Table 1."""

    def fit(self, data: GateData) -> Scorer:
        return self.best(lambda setting: _Classifier(_heuristics, data.whole, setting), data)[1]


class _Classifier(nn.Module):
    def __init__(self, columns: _Columns, training: GateBatch, setting: Setting) -> None:
        super().__init__()
        positives, negatives = columns(training.positives), columns(training.negatives)
        self.columns = columns
        self.standardise = Standardise(positives.shape[1])
        self.standardise.fit(positives, negatives)
        hidden = [setting["hidden_dim"]] * setting["num_layers"]
        self.network = mlp([positives.shape[1], *hidden, 1], setting["dropout"])

    def forward(self, inputs: GateInputs) -> Tensor:
        return self.network(self.standardise(self.columns(inputs)).float()).squeeze(-1)

    def training_logits(self, inputs: GateInputs) -> list[Tensor]:
        return [self(inputs)]


def _logits(inputs: GateInputs) -> Tensor:
    return inputs.logits


def _heuristics(inputs: GateInputs) -> Tensor:
    return inputs.heuristics[:, [COLUMNS.index(name) for name in STRUCTURE]]


def _logits_and_heuristics(inputs: GateInputs) -> Tensor:
    return torch.cat([_logits(inputs), _heuristics(inputs)], dim=1)


def _labelled(data: GateData, columns: _Columns) -> tuple[np.ndarray, np.ndarray]:
    """All the validation links and their fixed negatives, for a model that has no epoch to choose."""
    valid = data.sets["valid"]
    rows = np.flatnonzero(valid.ranking_set.role != Role.POOL)
    return columns(valid.inputs.take(rows)).double().numpy(), valid.ranking_set.role[rows] == Role.POSITIVE


METHODS: dict[str, type] = {
    "gate": GateModule,
    "paper": PaperGate,
    "mean": MeanEnsemble,
    "global": GlobalEnsemble,
    "heuristic_mlp": HeuristicMLP,
    "stacked_forest": StackedForest,
    "stacked_mlp": StackedMLP,
}
_SEARCHING = ("paper", "heuristic_mlp", "stacked_mlp")
_PAPER_SHARE = 0.8

Method = Callable[..., np.ndarray]


def method(name: str, options: Mapping[str, Any] | None = None) -> Method:
    """A function of (experts, sets, seed, training_free) that learns from `valid` and `gate`, and scores `test`.

    The options are checked here. They are the arguments of `METHODS[name]`, and these:
        experts: Use only these of the cached experts.
        without: Leave these out.
        share: For a method that searches a grid, the share of the validation set that it trains on.
    """
    if name not in METHODS:
        raise unknown_name("method", name, METHODS)
    own = dict(options or {})
    keep, without = own.pop("experts", None), own.pop("without", [])
    if not all(isinstance(names, list | tuple) for names in (keep or [], without)):
        raise LinkMoeError(f"the options of {name}: experts and without must be lists of names")
    share = require_share(own.pop("share", _PAPER_SHARE)) if name in _SEARCHING else None
    model_class = METHODS[name]
    make = partial(model_class, **complete_options(name, model_class, own))

    def combine(
        experts: Sequence[str], sets: Mapping[str, CachedSet], seed: int, training_free: Sequence[str] = ()
    ) -> np.ndarray:
        if "test" not in sets:
            raise LinkMoeError("there are no test pairs")
        if sets["test"].ranking_set.groups.are_complete and model_class not in (GateModule, MeanEnsemble):
            raise LinkMoeError("typed links are combined by the methods gate and mean alone")
        experts, sets = select_experts(experts, sets, keep, without)
        data = GateData(
            experts, {part: sets[part] for part in ("valid", "gate")}, None, share, training_free=training_free
        )
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            score = train(make, data, seed, lambda: None).score if model_class is GateModule else make().fit(data)
        with torch.no_grad():
            return torch.cat([score(chunk).double() for chunk in sets["test"].inputs.chunks()]).numpy()

    return combine
