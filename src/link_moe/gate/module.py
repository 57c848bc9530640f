"""The gate of Link-MoE."""

from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from link_moe.data.pair_set import PairSet
from link_moe.errors import LinkMoeError, require_positive
from link_moe.gate.data import GateBatch, GateData
from link_moe.gate.inputs import CachedSet, GateInputs
from link_moe.nn.layers import FeatureLinear, Standardise
from link_moe.nn.losses import binary_cross_entropy, even_odds_offset, softmax_ranking
from link_moe.nn.scorer import PairScorer

_PAIRS_PER_CALL = 16_384


class GateModule(PairScorer):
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
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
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
        experts, width = len(blueprint["experts"]), self.hidden_dim
        self.standard_logits = Standardise(experts)
        self.standard_heuristics = Standardise(blueprint["num_heuristics"])
        self.branches = nn.ModuleDict({"structure": nn.Linear(blueprint["num_heuristics"], width)})
        if blueprint["num_features"]:
            self.branches["features"] = FeatureLinear(blueprint["num_features"], width)
        self.merge = nn.Linear(width * len(self.branches), experts, bias=False)
        nn.init.zeros_(self.merge.weight)  # start from one weighting for all pairs
        self.preference = nn.Parameter(torch.zeros(experts))
        self.log_scale = nn.Parameter(torch.ones(experts))
        self.shift = nn.Parameter(torch.zeros(experts))
        self.register_buffer("offset", torch.zeros((), dtype=torch.float64))

    def weights(self, inputs: GateInputs) -> Tensor:
        """G, [P, M]: not negative, adding up to 1, and 0 for an expert that is not available."""
        hidden = [self.branches["structure"](self.standard_heuristics(inputs.heuristics).float())]
        if "features" in self.branches:
            hidden.append(self.branches["features"](inputs.feature_products))
        votes = self.merge(torch.cat(hidden, dim=1).relu()) + self.preference
        if inputs.available is not None:
            votes = votes.masked_fill(~inputs.available, -torch.inf)
        return votes.softmax(dim=1)

    def calibrated(self, inputs: GateInputs) -> Tensor:
        """E, [P, M]."""
        logits = self.standard_logits(inputs.logits)
        if inputs.available is not None:
            logits = logits.masked_fill(~inputs.available, 0)
        return logits * self.log_scale.exp() + self.shift + self.offset

    def forward(self, inputs: GateInputs) -> Tensor:
        return (self.weights(inputs) * self.calibrated(inputs)).sum(dim=1)

    def score(self, inputs: GateInputs) -> Tensor:
        """Float64 log-odds [P] on the CPU, for as many links as non-links."""
        chunks = np.array_split(np.arange(len(inputs)), len(inputs) // _PAIRS_PER_CALL + 1)
        with self._evaluating():
            logits = [self(inputs.take(rows).to(self.device)).cpu().double() for rows in chunks]
        return self._require_finite(torch.cat(logits))

    def setup(self, stage: str) -> None:
        if self.blueprint is not None:
            return
        positives, negatives, _ = self._data.whole
        self.construct(
            {
                "experts": self._data.experts,
                "num_heuristics": positives.heuristics.shape[1],
                "num_features": 0 if positives.features is None else int(positives.features.matrix.shape[1]),
            }
        )
        self.standard_logits.fit(positives.logits, negatives.logits)
        self.standard_heuristics.fit(positives.heuristics, negatives.heuristics)

    def training_step(self, batch: GateBatch) -> Tensor:
        positive, negative = self(batch.positives), self(batch.negatives)
        if self.loss == "bce":
            loss = binary_cross_entropy(positive, negative, batch.weight)
        else:
            loss = softmax_ranking(positive, negative, self.rivals, batch.weight)
        self.log("train/loss", loss, on_step=False, on_epoch=True, batch_size=len(positive))
        return loss

    def on_train_epoch_end(self) -> None:
        trainer = self.trainer
        if self.current_epoch + 1 == trainer.max_epochs or self.global_step == trainer.max_steps or trainer.should_stop:
            positives, negatives, weight = self._data.whole
            self.offset += even_odds_offset(self.score(positives), self.score(negatives), weight)

    def configure_optimizers(self) -> Any:
        links = len(self._data.whole.positives)
        routing = [*self.branches["structure"].parameters(), self.merge.weight]
        groups = [
            {"params": [self.preference, self.log_scale, self.shift], "lr": self.calibration_lr},
            {"params": routing, "weight_decay": self.shrinkage / links},
        ]
        if "features" in self.branches:
            features = list(self.branches["features"].parameters())
            groups.append({"params": features, "weight_decay": self.feature_shrinkage / links})
        optimizer = torch.optim.Adam(groups, lr=self.lr, fused=True)
        return self._with_cosine_decay(optimizer)

    @property
    def _data(self) -> GateData:
        data = getattr(self.trainer, "datamodule", None)
        if not isinstance(data, GateData):
            raise LinkMoeError("the gate trains on a run's caches: give the run folder as --data.source")
        return data

    def _held_out(self, batch: CachedSet) -> tuple[PairSet, Tensor]:
        return batch.pair_set, self.score(batch.inputs)

    def _data_digest(self) -> str:
        return self._data.digest
