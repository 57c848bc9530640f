"""The default gate."""

from typing import Any, Literal

import torch
from torch import Tensor, nn

from link_moe.errors import require_positive
from link_moe.gate.base import Gate
from link_moe.gate.data import GateBatch
from link_moe.gate.inputs import GateInputs
from link_moe.nn.layers import FeatureLinear
from link_moe.nn.losses import binary_cross_entropy, even_odds_offset, softmax_ranking


class GateModule(Gate):
    """Weigh the experts' logits pair by pair, from heuristics s and the feature product x_u * x_v.

        G = softmax(f(f(x_u * x_v) || f(s))),   logit = sum over experts o of G_o E_o

    These are equations 2 and 1 of Ma et al. 2024 (arXiv:2402.08583), and `loss="bce"` is equation 3.
    Here each E_o is first calibrated by a learned scale and shift. The gate never calls an expert.

    Args:
        hidden_dim: The width of each branch.
        loss: `ranking` is a softmax of each link against `rivals` negatives; `bce` is cross-entropy.
        rivals: How many negatives a link competes with in the ranking loss.
        lr: Adam's first learning rate for the branches. It falls to zero along a cosine.
        calibration_lr: The same for what all pairs share: the scales, the shifts and the bias of G.
        shrinkage: Weight decay times the number of links. The fewer links there are to learn from, the
            closer G stays to one weighting for all pairs.
        feature_shrinkage: The same for the feature branch, which is wide enough to memorise the links.
        max_epochs: Passes over the negatives. There are too few links to spare some for early stopping.
    """

    offset: Tensor

    def __init__(
        self,
        hidden_dim: int = 16,
        loss: Literal["ranking", "bce"] = "ranking",
        rivals: int = 100,
        lr: float = 0.01,
        calibration_lr: float = 0.1,
        shrinkage: float = 20.0,
        feature_shrinkage: float = 3000.0,
        max_epochs: int = 10,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_positive(hidden_dim=hidden_dim, rivals=rivals, max_epochs=max_epochs)
        require_positive(lr=lr, calibration_lr=calibration_lr)
        if min(shrinkage, feature_shrinkage) < 0:
            raise ValueError("shrinkage and feature_shrinkage must not be negative")
        self.hidden_dim = hidden_dim
        self.loss = loss
        self.rivals = rivals
        self.lr = lr
        self.calibration_lr = calibration_lr
        self.shrinkage = shrinkage
        self.feature_shrinkage = feature_shrinkage
        self.max_epochs = max_epochs

    def _make_layers(self, blueprint: dict[str, Any]) -> None:
        super()._make_layers(blueprint)
        experts, width = len(blueprint["experts"]), self.hidden_dim
        layers = {"structure": nn.Linear, "features": FeatureLinear}
        self.branches = nn.ModuleDict({name: layers[name](size, width) for name, size in self._branch_widths.items()})
        self.merge = nn.Linear(width * len(self.branches), experts, bias=False)
        nn.init.zeros_(self.merge.weight)  # start from one weighting for all pairs
        self.preference = nn.Parameter(torch.zeros(experts))
        self.log_scale = nn.Parameter(torch.ones(experts))
        self.shift = nn.Parameter(torch.zeros(experts))
        self.register_buffer("offset", torch.zeros((), dtype=torch.float64))

    def votes(self, inputs: GateInputs) -> Tensor:
        hidden = [branch(self._branch_input(name, inputs)) for name, branch in self.branches.items()]
        return self.merge(torch.cat(hidden, dim=1).relu()) + self.preference

    def calibrated(self, inputs: GateInputs) -> Tensor:
        logits = inputs.where_available(self.standard_logits(inputs.logits), 0)
        return logits * self.log_scale.exp() + self.shift + self.offset

    def loss_of(self, positive: Tensor, negative: Tensor, weight: Tensor) -> Tensor:
        if self.loss == "bce":
            return binary_cross_entropy(positive, negative, weight)
        return softmax_ranking(positive, negative, self.rivals, weight)

    def setup(self, stage: str) -> None:
        if self.blueprint is None:
            self.adapt(self._data.experts, self._data.whole.positives, self._data.whole.negatives)

    def training_step(self, batch: GateBatch) -> Tensor:
        mixtures = zip(self.training_logits(batch.positives), self.training_logits(batch.negatives), strict=True)
        loss = torch.stack([self.loss_of(*logits, batch.weight) for logits in mixtures]).mean()
        self.log("train/loss", loss, on_step=False, on_epoch=True, batch_size=len(batch.positives))
        return loss

    def on_train_epoch_end(self) -> None:
        trainer = self.trainer
        if self.current_epoch + 1 == trainer.max_epochs or self.global_step == trainer.max_steps or trainer.should_stop:
            positives, negatives, weight = self._data.whole
            self.offset += even_odds_offset(self.score(positives), self.score(negatives), weight)

    def configure_optimizers(self) -> Any:
        links = len(self._data.whole.positives)
        structure = self.branches["structure"].parameters() if "structure" in self.branches else []
        routing = [*structure, self.merge.weight]
        groups = [
            {"params": [self.preference, self.log_scale, self.shift], "lr": self.calibration_lr},
            {"params": routing, "weight_decay": self.shrinkage / links},
        ]
        if "features" in self.branches:
            features = list(self.branches["features"].parameters())
            groups.append({"params": features, "weight_decay": self.feature_shrinkage / links})
        optimizer = torch.optim.Adam(groups, lr=self.lr, fused=True)
        return self._with_cosine_decay(optimizer)
