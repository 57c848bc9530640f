"""Every way of combining cached experts, behind one calling convention."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from link_moe.errors import LinkMoeError, unknown_name
from link_moe.gate.baselines import GlobalEnsemble, HeuristicMLP, MeanEnsemble, Scorer, StackedForest, StackedMLP
from link_moe.gate.data import GateData, require_share
from link_moe.gate.inputs import CachedSet, select_experts
from link_moe.gate.module import GateModule
from link_moe.gate.paper import PaperGate
from link_moe.nn.options import Options, complete_options
from link_moe.nn.training import train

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

Method = Callable[[Sequence[str], Mapping[str, CachedSet], int], np.ndarray]


def method(name: str, options: Mapping[str, Any] | None = None) -> Method:
    """A function of (experts, sets, seed) that learns from `valid` and `gate`, and returns the logits of `test`.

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
    return _Method(METHODS[name], complete_options(name, METHODS[name], own), keep, without, share)


@dataclass(frozen=True)
class _Method:
    model_class: type
    options: Options
    keep: Sequence[str] | None
    without: Sequence[str]
    share: float | None

    def __call__(self, experts: Sequence[str], sets: Mapping[str, CachedSet], seed: int) -> np.ndarray:
        if "test" not in sets:
            raise LinkMoeError("there are no test pairs")
        if sets["test"].pair_set.graph.num_relations and self.model_class not in (GateModule, MeanEnsemble):
            raise LinkMoeError("typed links are combined by the methods gate and mean alone")
        experts, sets = select_experts(experts, sets, self.keep, self.without)
        data = GateData(experts, {name: sets[name] for name in ("valid", "gate")}, None, self.share)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            score = self._fit(data, seed)
        with torch.no_grad():
            return torch.cat([score(chunk).double() for chunk in sets["test"].inputs.chunks()]).numpy()

    def _fit(self, data: GateData, seed: int) -> Scorer:
        make = partial(self.model_class, **self.options)
        if self.model_class is GateModule:
            return train(make, data, seed, lambda: None).score
        return make().fit(data)
