"""The gate as the paper builds and trains it: a grid of settings, each trained to its best epoch on held-out links."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from link_moe.errors import LinkMoeError, require_not_negative, require_positive
from link_moe.gate.base import STRUCTURE, GateFeaturesName
from link_moe.gate.data import GateBatch, GateData
from link_moe.gate.inputs import CachedSet, GateInputs
from link_moe.gate.trainable import TrainableGate
from link_moe.nn.layers import Dropout, FeatureLinear
from link_moe.nn.losses import binary_cross_entropy
from link_moe.processes import ALONE, Ranks
from link_moe.tasks.metrics import MRR, HitsAtK, RankingMetric
from link_moe.tasks.ranking import Role
from link_moe.training.devices import full_precision

log = logging.getLogger(__name__)

Setting = dict[str, Any]  # one value from each axis of the grid
Network = TypeVar("Network", bound=nn.Module)  # maps GateInputs to logits, and has `training_logits`
_AXES = ("lr", "dropout", "weight_decay", "num_layers", "hidden_dim")
_LEAST_STEPS_PER_EPOCH = 5  # one full-batch step changes too little to be worth measuring
_Step = tuple[GateInputs, Tensor]  # links followed by negatives, and the negatives' weights
_Merit = tuple[float, float]  # the held-out metric, then minus the held-out loss


@dataclass(frozen=True)
class Search:
    """The default grid is the paper's for Cora, Citeseer and Pubmed (Table 4).

    Args:
        lr: Adam's learning rates.
        dropout: Dropout rates after each hidden layer.
        weight_decay: Adam's weight decays.
        num_layers: Numbers of hidden layers.
        hidden_dim: Their widths.
        max_settings: Try only this many points of the grid, drawn by the seed.
        max_steps: A setting's training ends with the epoch that reaches this many steps.
        patience: Or after this many epochs without a gain on the held-out links.
        hits_at: Choose by Hits@K with this K, and not by MRR.
    """

    lr: tuple[float, ...] = (1e-3, 1e-4)
    dropout: tuple[float, ...] = (0.0, 0.3, 0.5, 0.8)
    weight_decay: tuple[float, ...] = (1e-2, 1e-4, 1e-7, 0.0)
    num_layers: tuple[int, ...] = (1, 2, 3)
    hidden_dim: tuple[int, ...] = (8, 16, 32, 64)
    max_settings: int | None = None
    max_steps: int = 500
    patience: int = 20
    hits_at: int | None = None

    def __post_init__(self) -> None:
        if empty := [axis for axis in _AXES if not getattr(self, axis)]:
            raise ValueError(f"{empty[0]} needs at least one value")
        require_positive(lr=min(self.lr), num_layers=min(self.num_layers), hidden_dim=min(self.hidden_dim))
        require_positive(max_settings=self.max_settings, max_steps=self.max_steps)
        require_positive(patience=self.patience, hits_at=self.hits_at)
        require_not_negative(dropout=min(self.dropout), weight_decay=min(self.weight_decay))
        if max(self.dropout) >= 1:
            raise ValueError(f"dropout must be below 1, not {max(self.dropout)}")

    def settings(self) -> list[Setting]:
        """In an order drawn from torch's random state."""
        grid = list(product(*(getattr(self, axis) for axis in _AXES)))
        return [dict(zip(_AXES, grid[place], strict=True)) for place in torch.randperm(len(grid))[: self.max_settings]]

    def best(self, make: Callable[[Setting], Network], data: GateData, ranks: Ranks = ALONE) -> tuple[_Merit, Network]:
        """Of this rank's settings, the one that does best on the links outside `data`'s share, at its best epoch."""
        if data.share is None:
            raise LinkMoeError("the paper's method trains on a share of the validation set: give --data.share")
        held_out = data.kept_back(pool_size=0)
        steps = [(links.followed_by(negatives), weight) for links, negatives, weight in data.batches]
        steps *= math.ceil(_LEAST_STEPS_PER_EPOCH / len(steps))
        metric = MRR() if self.hits_at is None else HitsAtK(self.hits_at)
        best: tuple[_Merit, Network] | None = None
        settings = ranks.gathered(self.settings())[0]
        for setting in settings[ranks.rows(len(settings))]:
            network = make(setting)
            merit = self._train(network, setting, steps, held_out, metric)
            if best is None or merit > best[0]:
                best = merit, network
                log.info("best so far, with %.4f on the held-out links: %s", merit[0], setting)
        assert best is not None
        return best[0], best[1].eval()

    def _train(
        self, network: Any, setting: Setting, steps: list[_Step], held_out: CachedSet, metric: RankingMetric
    ) -> _Merit:
        """A plain loop: these epochs take less time than Lightning spends around one."""
        optimizer = torch.optim.Adam(
            network.parameters(), setting["lr"], weight_decay=setting["weight_decay"], fused=True
        )
        live = network.state_dict()
        best, best_epoch, best_state = (-math.inf, -math.inf), 0, live
        for epoch in range(math.ceil(self.max_steps / len(steps))):
            network.train()
            for place in torch.randperm(len(steps)):
                inputs, weight = steps[place]
                classes = [logits.tensor_split([-len(weight)]) for logits in network.training_logits(inputs)]
                optimizer.zero_grad()
                torch.stack([binary_cross_entropy(own, others, weight) for own, others in classes]).mean().backward()
                optimizer.step()
            if (merit := _merit(network, held_out, metric)) > best:
                best, best_epoch, best_state = merit, epoch, {name: value.clone() for name, value in live.items()}
            elif epoch - best_epoch >= self.patience:
                break
        network.load_state_dict(best_state)
        return best


def _merit(network: nn.Module, held_out: CachedSet, metric: RankingMetric) -> _Merit:
    """A few dozen links give the same metric for many epochs, so the loss breaks ties."""
    with torch.no_grad():
        logits = network.eval()(held_out.inputs).double()
    ranking_set = held_out.ranking_set
    positive, negative = (logits[ranking_set.rows(role)] for role in (Role.POSITIVE, Role.NEGATIVE))
    try:
        value = metric.of(positive, negative.view(len(positive), -1) if ranking_set.own_negatives else negative)
    except ValueError as error:
        raise LinkMoeError(f"the held-out share of the validation set: {error}") from error
    return float(value), -float(binary_cross_entropy(positive, negative))


class PaperGate(TrainableGate):
    """Two MLPs read the heuristics s and x_u * x_v, and their joined outputs weigh the logits as they are.

        G = softmax(W (f(s) || f(x_u * x_v)) + b),   logit = sum over experts o of G_o E_o

    Equations 1 to 3 and Appendix A.2 of Ma et al. 2024 (arXiv:2402.08583). Fitting searches the grid, and the
    winning setting is saved as `blueprint["setting"]`.

    Args:
        inputs: What G is computed from, as for `GateModule`.
        top_k: Only this many experts get a weight for a pair.
    """

    known_heuristics = STRUCTURE
    max_epochs = 1  # Lightning's one epoch holds the whole search

    def __init__(self, inputs: GateFeaturesName = "all", top_k: int | None = None, **kwargs: Any) -> None:
        super().__init__(inputs, top_k)
        self.search = Search(**kwargs)

    def _make_layers(self, blueprint: dict[str, Any]) -> None:
        super()._make_layers(blueprint)
        setting = blueprint["setting"]
        self.branches = nn.ModuleDict({name: _branch(width, setting) for name, width in self._branch_widths.items()})
        self.merge = nn.Linear(setting["hidden_dim"] * len(self.branches), len(blueprint["experts"]))

    def votes(self, inputs: GateInputs) -> Tensor:
        return self.merge(self._hidden(inputs))

    def fit(self, data: GateData) -> "PaperGate":
        """Search the grid, and become its winner. The search runs on the CPU, and the ranks share its settings."""

        def candidate(setting: Setting) -> PaperGate:
            gate = PaperGate(self.inputs or "all", self.top_k)
            gate.adapt(data.experts, data.whole.positives, data.whole.negatives, data.heuristics, setting=setting)
            return gate

        with full_precision():
            merit, own = self.search.best(candidate, data, self._ranks)
        winners = self._ranks.gathered((merit, own.blueprint, own.state_dict()))
        _, blueprint, state = max(winners, key=lambda winner: winner[0])
        assert blueprint is not None
        self.construct(blueprint)
        self.load_state_dict(state)
        return self.to(self.device).eval()

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch

    def training_step(self, batch: GateBatch) -> Tensor:
        if self.blueprint is None:
            self.fit(self._data)
        return torch.zeros((), requires_grad=True)  # Lightning validates, and saves a checkpoint, only after a step

    def configure_optimizers(self) -> None:
        """Each setting has its own."""


def _branch(num_inputs: int, setting: Setting) -> nn.Sequential:
    width = setting["hidden_dim"]
    linear = [FeatureLinear(num_inputs, width), *(nn.Linear(width, width) for _ in range(setting["num_layers"] - 1))]
    return nn.Sequential(*(part for layer in linear for part in (layer, nn.ReLU(), Dropout(setting["dropout"]))))
