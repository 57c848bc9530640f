"""The training of the default gate."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from lightning.pytorch.trainer.states import TrainerFn
from torch import Tensor
from torch.nn.functional import softplus

from link_moe.gate.curves import KNOTS
from link_moe.gate.data import GateBatch, GroupedBatch
from link_moe.gate.default import DefaultGate
from link_moe.gate.inputs import GateInputs
from link_moe.gate.ranks import MOST_RANKED_NODES
from link_moe.gate.trainable import TrainableGate
from link_moe.nn.losses import above_non_links, even_odds_offset, even_odds_slope, own_softmax_ranking
from link_moe.tasks.metrics import AUROC

_PRIOR_POWER, _PRIOR_STRENGTH = 4.0, 3.0  # an expert's weight starts, and tends to stay, at its MRR to this power
_MOST_FALLBACK = 0.8
_ENOUGH_LINKS = 100
_OTHERS_AT_FIRST, _CLEAR_LEAD = 0.04, 2.0  # a share of G, and a standard score
_DENIED_PER_STEP = 256
_HEAD, _TOP_POWER = 300, 0.75
_PULL_ON_WEIGHTS, _PULL_ON_SCORES = 0.3, 30.0  # toward the start, as so many links would pull


class GateModule(DefaultGate, TrainableGate):
    """The default gate, as a Lightning module. It weighs the cached logits of a run's experts, pair by pair."""

    def setup(self, stage: str) -> None:
        if self.blueprint is not None:
            return
        data = self._data
        has_ranks = data.whole.positives.ranks is not None and self.top_k is None
        otherwise = "with_logits" if data.graph.num_nodes > MOST_RANKED_NODES and self.top_k is None else "all"
        facts: dict[str, Any] = {"inputs": self.inputs or ("with_ranks" if has_ranks else otherwise)}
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
        self._calibrated.clear()

    def _fit_logits(self, positives: GateInputs, negatives: GateInputs) -> None:
        if self.curves is None:
            return super()._fit_logits(positives, negatives)
        self.curves.fit(positives.logits, negatives.logits, self._data.whole.weight)
        return self.standard_logits.fit(self._log_odds(positives), self._log_odds(negatives))

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Lightning calls `setup` first, which may have chosen other layers than the checkpoint has."""
        self._blueprint = None
        self._calibrated.clear()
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
                self._resident[inputs] = inputs.take(rows).to(device, non_blocking=True)
        weight = batch.weight[own].to(device, non_blocking=True)
        return type(batch)(self._resident[batch.positives], self._resident[batch.negatives], weight)

    def on_fit_end(self) -> None:
        self._resident.clear()
        self._calibrated.clear()

    def training_step(self, batch: GateBatch) -> Tensor:
        mixtures = zip(self.training_logits(batch.positives), self.training_logits(batch.negatives), strict=True)
        loss = torch.stack([self._loss(batch, *logits) for logits in mixtures]).mean()
        if (denied := self._data.denied) is not None:
            some = denied.take(torch.randperm(len(denied))[:_DENIED_PER_STEP].numpy()).to(self.device)
            loss = loss + above_non_links(self(batch.positives), self(some))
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
            self._fall_back(self._merits(self.score))
            scores = self.score(positives), self.score(negatives)
            if self.curves is not None:  # the loss cared for the top of a list alone
                slope, fixed = even_odds_slope(*scores, weight), float(self.shift.detach() + self.offset)
                self.log_scale.data += math.log(slope)
                scores = slope * (scores[0] - fixed) + fixed, slope * (scores[1] - fixed) + fixed
            self.offset += even_odds_offset(*scores, weight.flatten())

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

        def alone(expert: int, inputs: GateInputs) -> Tensor:
            return inputs.where_available(inputs.logits, -torch.inf)[:, expert]

        return torch.stack([self._merits(partial(alone, expert)) for expert in range(len(self._data.experts))])

    def _merits(self, score: Callable[[GateInputs], Tensor]) -> Tensor:
        """Each link's reciprocal rank, plus the share of any known non-links that it outscores."""
        whole, denied = self._data.whole, self._data.denied
        merits = whole.reciprocal_ranks(links := score(whole.positives), score(whole.negatives), self.rivals)
        return merits if denied is None else merits + AUROC().per_positive(links.contiguous(), score(denied))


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
