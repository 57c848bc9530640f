"""The default gate, as far as it scores. `GateModule` trains it."""

from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from link_moe.errors import require_not_negative, require_positive
from link_moe.gate.base import Gate
from link_moe.gate.curves import Curves
from link_moe.gate.inputs import GateInputs
from link_moe.nn.layers import FeatureLinear, rows_of


class DefaultGate(Gate):
    """Weigh the experts' logits pair by pair, from heuristics s and the feature product x_u * x_v.

        G = softmax(f(f(x_u * x_v) || f(s))),   logit = sum over experts o of G_o E_o

    These are equations 2 and 1 of Ma et al. 2024 (arXiv:2402.08583). Here each E_o is first calibrated to log-odds,
    and s also holds those and each expert's ranks at both ends. G starts almost wholly on the best single expert, and
    the loss is the cross-entropy at the graph's own odds. G then leans back toward that expert, the more the less sure
    it is to beat it. On typed links, E_o gets a learned scale and shift, f gets a learned vector for the relation, and
    the loss is a softmax of each link against its own negatives. The gate never calls an expert.

    Args:
        hidden_dim: The width of each branch.
        rivals: How many negatives a link is ranked against, where the gate and the experts are compared.
        lr: Adam's first learning rate for the branches. It falls to zero along a cosine.
        calibration_lr: The same for what all pairs share: the scales, the shifts and the bias of G.
        shrinkage: Weight decay times the number of links. The fewer links there are to learn from, the
            closer G stays to one weighting for all pairs.
        feature_shrinkage: The same for the feature branch, which is wide enough to memorise the links.
        caution: With z the standard score of the gate's gain over the best expert, that expert alone gets the share
            caution / (caution + z^2) of G, and at most 0.8. With 0 it gets none.
        max_epochs: Passes over the negatives. There are too few links to spare some for early stopping.
    """

    offset: Tensor
    prior: Tensor
    fallback: Tensor

    def __init__(
        self,
        hidden_dim: int = 16,
        rivals: int = 1000,
        lr: float = 0.01,
        calibration_lr: float = 0.1,
        shrinkage: float = 20.0,
        feature_shrinkage: float = 3000.0,
        caution: float = 5.0,
        max_epochs: int = 10,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_positive(hidden_dim=hidden_dim, rivals=rivals, max_epochs=max_epochs)
        require_positive(lr=lr, calibration_lr=calibration_lr)
        require_not_negative(shrinkage=shrinkage, feature_shrinkage=feature_shrinkage, caution=caution)
        self.hidden_dim = hidden_dim
        self.rivals = rivals
        self.lr = lr
        self.calibration_lr = calibration_lr
        self.shrinkage = shrinkage
        self.feature_shrinkage = feature_shrinkage
        self.caution = caution
        self.max_epochs = max_epochs
        self._resident: dict[GateInputs, GateInputs] = {}
        self._calibrated: WeakKeyDictionary[GateInputs, Tensor] = WeakKeyDictionary()  # the curves are not trained

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_calibrated": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_calibrated": WeakKeyDictionary()})

    def _make_layers(self, blueprint: dict[str, Any]) -> None:
        super()._make_layers(blueprint)
        experts, width = len(blueprint["experts"]), self.hidden_dim
        layers = {"structure": nn.Linear, "features": FeatureLinear}
        self.branches = nn.ModuleDict({name: layers[name](size, width) for name, size in self._branch_widths.items()})
        self.merge = nn.Linear(width * len(self.branches), experts, bias=False)
        nn.init.zeros_(self.merge.weight)  # start from one weighting for all pairs
        relations = blueprint.get("num_relations")
        self.relations = nn.Parameter(torch.zeros(relations, self.merge.in_features)) if relations else None
        self.preference = nn.Parameter(torch.zeros(experts))
        self.curves = Curves(experts, blueprint["knots"]) if "knots" in blueprint else None
        # With curves all share one scale, or a large scale could hide behind a small weight.
        self.log_scale = nn.Parameter(torch.ones(experts) if self.curves is None else torch.zeros(1))
        self.shift = nn.Parameter(torch.zeros(experts if self.curves is None else 1))
        self.register_buffer("offset", torch.zeros((), dtype=torch.float64))
        self.register_buffer("prior", torch.zeros(experts))
        self.register_buffer("fallback", torch.zeros(experts))  # the best expert's own share of G

    def votes(self, inputs: GateInputs) -> Tensor:
        hidden = self._hidden(inputs)
        if self.relations is not None and inputs.pairs.relation is not None:
            hidden = hidden + rows_of(self.relations, inputs.pairs.relation)
        votes = self.merge(hidden.relu()) + self.preference + self.prior
        # In a training step the fallback is zero, and looking at it would wait for the device.
        if (self._resident and self.training) or not self.fallback.any():
            return votes
        return (votes.log_softmax(dim=1) + (1 - self.fallback.sum()).log()).logaddexp(self.fallback.log())

    def calibrated(self, inputs: GateInputs) -> Tensor:
        logits = self._standard_logits(inputs) if self.curves is None else self._log_odds(inputs)
        return logits * self.log_scale.exp() + self.shift + self.offset

    def _log_odds(self, inputs: GateInputs) -> Tensor:
        assert self.curves is not None
        if inputs not in self._calibrated:
            self._calibrated[inputs] = inputs.where_available(self.curves(inputs.logits), 0).contiguous()
        return self._calibrated[inputs]

    def _standard_logits(self, inputs: GateInputs) -> Tensor:
        if self.curves is None:
            return super()._standard_logits(inputs)
        return inputs.where_available(self.standard_logits(self._log_odds(inputs)), 0)
