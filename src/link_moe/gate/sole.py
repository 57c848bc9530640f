"""The gate of a run that has one expert and trains nothing."""

from typing import Any

import torch
from torch import Tensor

from link_moe.gate.base import Gate
from link_moe.gate.inputs import GateInputs


class SoleGate(Gate):
    """It passes on its expert's logit, which must already be log-odds."""

    needs_trainer = False
    reads_heuristics = False

    def __init__(self) -> None:
        super().__init__()

    @classmethod
    def of(cls, expert: str) -> "SoleGate":
        (gate := cls()).construct({"experts": [expert]})
        return gate.eval()

    def votes(self, inputs: GateInputs) -> Tensor:
        return torch.zeros_like(inputs.logits, dtype=torch.float32)

    def _make_layers(self, blueprint: dict[str, Any]) -> None:
        pass
