"""The gate as the paper builds and trains it."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from link_moe.data.ranks import ALONE, Ranks
from link_moe.gate.base import Gate
from link_moe.gate.data import GateBatch, GateData
from link_moe.gate.inputs import GateInputs
from link_moe.gate.readings import STRUCTURE, ReadingName
from link_moe.gate.search import Search, Setting
from link_moe.nn.hardware import full_precision
from link_moe.nn.layers import Dropout, FeatureLinear


class PaperGate(Gate):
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

    def __init__(self, inputs: ReadingName = "all", top_k: int | None = None, **kwargs: Any) -> None:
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
            gate = PaperGate(self.inputs, self.top_k)
            gate.adapt(data.experts, data.whole.positives, data.whole.negatives, setting=setting)
            return gate

        search = _SharedSearch(**vars(self.search), ranks=self._ranks)
        with full_precision():
            own = search.best(candidate, data)
        winners = self._ranks.gathered((max(search.merits), own.blueprint, own.state_dict()))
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


@dataclass(frozen=True)
class _SharedSearch(Search):
    """One rank's part of the grid."""

    ranks: Ranks = ALONE
    merits: list[tuple[float, float]] = field(default_factory=list)

    def settings(self) -> list[Setting]:
        everyones = self.ranks.gathered(super().settings())[0]
        return everyones[self.ranks.rows(len(everyones))]

    def _train(self, *arguments: Any, **keywords: Any) -> tuple[float, float]:
        self.merits.append(super()._train(*arguments, **keywords))
        return self.merits[-1]


def _branch(num_inputs: int, setting: Setting) -> nn.Sequential:
    width = setting["hidden_dim"]
    linear = [FeatureLinear(num_inputs, width), *(nn.Linear(width, width) for _ in range(setting["num_layers"] - 1))]
    return nn.Sequential(*(part for layer in linear for part in (layer, nn.ReLU(), Dropout(setting["dropout"]))))
