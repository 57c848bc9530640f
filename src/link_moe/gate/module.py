"""The default gate."""

import math
from functools import partial
from typing import Any

import torch
from lightning.pytorch.trainer.states import TrainerFn
from torch import Tensor, nn
from torch.nn.functional import softplus

from link_moe.errors import require_not_negative, require_positive
from link_moe.gate.base import Gate
from link_moe.gate.curves import KNOTS, Curves
from link_moe.gate.data import GateBatch, GroupedBatch
from link_moe.gate.inputs import GateInputs
from link_moe.nn.layers import FeatureLinear, rows_of
from link_moe.nn.losses import even_odds_offset, even_odds_slope, own_softmax_ranking

_PRIOR_POWER, _PRIOR_STRENGTH = 4.0, 3.0  # an expert's weight starts, and tends to stay, at its MRR to this power
_MOST_FALLBACK = 0.8
_ENOUGH_LINKS = 100
_OTHERS_AT_FIRST, _CLEAR_LEAD = 0.04, 2.0  # a share of G, and a standard score
_HEAD, _TOP_POWER = 300, 0.75
_PULL_ON_WEIGHTS, _PULL_ON_SCORES = 0.3, 30.0  # toward the start, as so many links would pull


class GateModule(Gate):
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
        self._calibrated: dict[GateInputs, Tensor] = {}  # of those, since the curves are not trained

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

    def setup(self, stage: str) -> None:
        if self.blueprint is not None:
            return
        data = self._data
        has_ranks = data.whole.positives.ranks is not None and self.top_k is None
        facts: dict[str, Any] = {"inputs": self.inputs or ("with_ranks" if has_ranks else "all")}
        facts |= {"num_relations": data.graph.num_relations} if data.is_grouped else {"knots": KNOTS}
        self.adapt(data.experts, *data.whole[:2], data.heuristics, **facts)
        alone = self._experts_ranks()
        merit = alone.mean(dim=1).log()
        self.prior.copy_((self._trust * _PRIOR_POWER * (merit - merit.max())).clamp(min=-10))
        if self.curves is not None:
            self._start_from(self._leader(alone))

    def _leader(self, alone: Tensor) -> int:
        """On a few links one of many simple rules will come first by luck, so it must beat the trained ones clearly."""
        best = int(alone.mean(dim=1).argmax())
        trained = int((alone.mean(dim=1) + torch.tensor(self._data.is_trained)).argmax())
        return best if _standard_score(alone[best] - alone[trained]) > _CLEAR_LEAD else trained

    @torch.no_grad()
    def _start_from(self, leader: int) -> None:
        """The others share a little weight, by their merit. The scale turns about the leader's mean over the links."""
        assert self.curves is not None
        self.prior[leader] = -100
        self.prior.copy_(self.prior.log_softmax(dim=0) + math.log(_OTHERS_AT_FIRST))
        self.prior[leader] = 0
        middle = self._log_odds(self._data.whole.positives)[:, leader].mean()
        for centred in (self.curves.values, self.standard_logits.mean):
            centred -= middle
        self.shift.add_(middle)

    def _fit_logits(self, positives: GateInputs, negatives: GateInputs) -> None:
        if self.curves is None:
            return super()._fit_logits(positives, negatives)
        self.curves.fit(positives.logits, negatives.logits, self._data.whole.weight)
        return self.standard_logits.fit(self._log_odds(positives), self._log_odds(negatives))

    def _log_odds(self, inputs: GateInputs) -> Tensor:
        assert self.curves is not None
        if (found := self._calibrated.get(inputs)) is None:
            found = inputs.where_available(self.curves(inputs.logits), 0)
        return found

    def _standard_logits(self, inputs: GateInputs) -> Tensor:
        if self.curves is None:
            return super()._standard_logits(inputs)
        return inputs.where_available(self.standard_logits(self._log_odds(inputs)), 0)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Lightning calls `setup` first, which may have chosen other layers than the checkpoint has."""
        self._blueprint = None
        super().on_load_checkpoint(checkpoint)

    def on_train_start(self) -> None:
        self.fallback.zero_()

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        """A batch comes back in every epoch, so this rank's share of its pairs stays on the device."""
        if not isinstance(batch, GateBatch):
            return batch
        own = self._ranks.rows(len(batch.weight))
        shares: Any = self._ranks.rows(len(batch.positives)), batch.negatives_weighed_by(own)
        for inputs, rows in zip(batch[:2], shares, strict=True):
            if inputs not in self._resident:
                moved = self._resident[inputs] = inputs.take(rows).to(device, non_blocking=True)
                if self.curves is not None:
                    self._calibrated[moved] = self._log_odds(moved).contiguous()
        weight = batch.weight[own].to(device, non_blocking=True)
        return type(batch)(self._resident[batch.positives], self._resident[batch.negatives], weight)

    def on_fit_end(self) -> None:
        self._resident.clear()
        self._calibrated.clear()

    def training_step(self, batch: GateBatch) -> Tensor:
        mixtures = zip(self.training_logits(batch.positives), self.training_logits(batch.negatives), strict=True)
        loss = torch.stack([self._loss(batch, *logits) for logits in mixtures]).mean()
        self._log_loss(loss, len(batch.positives))
        return loss

    def _loss(self, batch: GateBatch, positive: Tensor, negative: Tensor) -> Tensor:
        (links, negatives), moved = map(len, self._data.whole[:2]), self.preference.square().sum()
        if isinstance(batch, GroupedBatch):
            own = own_softmax_ranking(positive, negative.view(batch.weight.shape), batch.weight)
            return own + _PRIOR_STRENGTH * moved / links
        leading = self.calibrated(batch.positives) @ (self.prior == 0).double()
        pull = _PULL_ON_SCORES * (positive - leading).var(correction=0) + _PULL_ON_WEIGHTS * moved
        on_links, on_others = _emphasis(positive, negative, links)
        false = (on_others * batch.weight * softplus(negative - self.offset)).mean() * negatives / links
        return (on_links * softplus(self.offset - positive)).mean() + false + pull / links

    def on_validation_start(self) -> None:
        if self.trainer.state.fn == TrainerFn.FITTING and not self.trainer.sanity_checking:
            self._finish_if_last()  # Lightning validates before it ends the epoch

    def on_train_epoch_end(self) -> None:
        self._finish_if_last()

    def _finish_if_last(self) -> None:
        trainer = self.trainer
        if self.current_epoch + 1 == trainer.max_epochs or self.global_step == trainer.max_steps or trainer.should_stop:
            positives, negatives, weight = self._data.whole
            self.fallback.zero_()
            self._fall_back(
                self._data.whole.reciprocal_ranks(self.score(positives), self.score(negatives), self.rivals)
            )
            if self.curves is not None:  # the loss cared for the top of a list alone
                slope = even_odds_slope(self.score(positives), self.score(negatives), weight)
                self.log_scale.data += math.log(slope)
            self.offset += even_odds_offset(self.score(positives), self.score(negatives), weight.flatten())

    def configure_optimizers(self) -> Any:
        links = len(self._data.whole.positives)
        structure = self.branches["structure"].parameters() if "structure" in self.branches else []
        routing = [*structure, self.merge.weight, *([] if self.relations is None else [self.relations])]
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
    def _trust(self) -> float:
        """A handful of links cannot say which expert is best."""
        return min(len(self._data.whole.positives) / _ENOUGH_LINKS, 1.0)

    def _fall_back(self, ranks: Tensor) -> None:
        alone = self._experts_ranks()
        best, trust = (
            (int(alone.mean(dim=1).argmax()), self._trust) if self.curves is None else (self._leader(alone), 1)
        )
        sureness = max(_standard_score(ranks - alone[best]), 0)
        if self.caution and len(alone) > 1:
            self.fallback[best] = trust * min(self.caution / (self.caution + sureness**2), _MOST_FALLBACK)

    def _experts_ranks(self) -> Tensor:
        """[M, links]."""
        positives, negatives = (each.where_available(each.logits, -torch.inf).T for each in self._data.whole[:2])
        ranks = partial(self._data.whole.reciprocal_ranks, draws=self.rivals)
        return torch.stack(list(map(ranks, positives, negatives)))


@torch.no_grad()
def _emphasis(positive: Tensor, negative: Tensor, links: int) -> tuple[Tensor, Tensor]:
    """A pair counts for more the fewer links outscore it, or the top of a list would be lost among so many links.

    A link and a non-link of one score count alike, so the scores are still log-odds.
    """
    rising = positive.sort().values
    on_links, on_others = (
        (1 - torch.searchsorted(rising, scores) / len(rising) + _HEAD / links) ** -_TOP_POWER
        for scores in (positive, negative)
    )
    return on_links / on_links.mean(), on_others / on_links.mean()


def _standard_score(gains: Tensor) -> float:
    return float(gains.mean() * len(gains) ** 0.5 / (gains.std(correction=0) + 1e-9))
