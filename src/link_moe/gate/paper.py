"""The gate as the paper builds and trains it."""

from typing import Any

import torch
from torch import Tensor, nn

from link_moe.gate.base import Gate
from link_moe.gate.data import GateBatch, GateData
from link_moe.gate.inputs import GateInputs
from link_moe.gate.readings import STRUCTURE, ReadingName
from link_moe.gate.search import Search, Setting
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
        hidden = [branch(self._branch_input(name, inputs)) for name, branch in self.branches.items()]
        return self.merge(torch.cat(hidden, dim=1))

    def fit(self, data: GateData) -> "PaperGate":
        """Search the grid, and become its winner."""

        def candidate(setting: Setting) -> PaperGate:
            gate = PaperGate(self.inputs, self.top_k)
            gate.adapt(data.experts, data.whole.positives, data.whole.negatives, setting=setting)
            return gate

        winner = self.search.best(candidate, data)
        assert winner.blueprint is not None
        self.construct(winner.blueprint)
        self.load_state_dict(winner.state_dict())
        return self.to(self.device).eval()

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
