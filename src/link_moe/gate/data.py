"""Batches for the gate, from cached sets."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
import torch
from lightning import LightningDataModule
from scipy.stats import rankdata
from torch import Tensor

from link_moe.digests import digest
from link_moe.errors import LinkMoeError
from link_moe.gate.folds import FOLDS, HELD_BACK, fold_of, folds_of, is_new, without_repeats
from link_moe.gate.inputs import CachedSet, GateInputs
from link_moe.heuristics.scores import LinkHeuristics
from link_moe.tasks.choice import task_of
from link_moe.tasks.metrics import expected_reciprocal_ranks
from link_moe.tasks.ranking import QueryGroups, RankingSet, Role
from link_moe.tasks.split import DENIED
from link_moe.tasks.triple_negatives import drawn_by_importance
from link_moe.training.batches import Epochs, WholeSet

_NEGATIVES_PER_STEP, _NEGATIVES_PER_GROUP = 4096, 48


class GateBatch(NamedTuple):
    """Links against negatives that they all share, with weights [M]."""

    positives: GateInputs
    negatives: GateInputs
    weight: Tensor

    def steps(self) -> list["GateBatch"]:
        count = math.ceil(len(self.negatives) / _NEGATIVES_PER_STEP)
        parts = min(count, math.ceil(len(self.positives) / _NEGATIVES_PER_STEP))
        links = [self.positives.take(rows) for rows in np.array_split(np.arange(len(self.positives)), parts)]
        return [
            GateBatch(links[step % parts], self.negatives.take(rows), self.weight[rows])
            for step, rows in enumerate(np.array_split(np.arange(len(self.negatives)), count))
        ]

    def negatives_weighed_by(self, rows: np.ndarray | slice) -> np.ndarray:
        """The negatives that these rows of `weight` belong to."""
        return np.arange(len(self.negatives)).reshape(self.weight.shape)[rows].ravel()

    def reciprocal_ranks(self, positive: Tensor, negative: Tensor, draws: int) -> Tensor:
        return expected_reciprocal_ranks(positive, negative, self.weight, draws)


class GroupedBatch(GateBatch):
    """Each of P links against K negatives of its own ranking group, with weights [P, K]."""

    @classmethod
    def drawn(cls, held_out: CachedSet, usable: np.ndarray) -> "GroupedBatch":
        """Among the `usable` rows. A negative that any expert ranks high is nearly sure to be drawn."""
        rng, logits, found = np.random.default_rng(0), held_out.inputs.logits.numpy(), []
        for link, rows in cast(QueryGroups, held_out.ranking_set.groups):
            if usable[link] and len(rows := rows[usable[rows]]):
                importance = (1 / rankdata(-logits[rows], axis=0)).max(axis=1)
                [drawn], [weight] = drawn_by_importance(importance[None], _NEGATIVES_PER_GROUP, rng)
                found.append((link, rows[drawn], weight * held_out.ranking_set.weight[rows[drawn]]))
        if not found:
            raise LinkMoeError("the validation links ask too few questions to train and measure the gate")
        links, negatives, weights = map(np.array, zip(*found, strict=True))
        return cls(held_out.inputs.take(links), held_out.inputs.take(negatives.ravel()), torch.tensor(weights).float())

    def steps(self) -> list[GateBatch]:
        order = np.random.default_rng(0).permutation(len(self.positives))
        return [
            GroupedBatch(
                self.positives.take(rows), self.negatives.take(self.negatives_weighed_by(rows)), self.weight[rows]
            )
            for rows in np.array_split(order, math.ceil(len(self.negatives) / _NEGATIVES_PER_STEP))
        ]

    def reciprocal_ranks(self, positive: Tensor, negative: Tensor, draws: int) -> Tensor:
        above = (1 + (negative.view(self.weight.shape) - positive[:, None]).sign()) / 2
        return 1 / (1 + (self.weight * above).sum(dim=1))


class GateData(LightningDataModule):
    """The validation links against the `gate` negatives, none of which any expert trained on as a link.

    `fold` names the quarter of the validation links that is kept back to measure the gate; None keeps none.
    `share` replaces all that by the paper's data: that share of the validation links and of their fixed negatives
    trains the gate, and the rest is kept back.
    If the sets hold held-back training links, those play the part of the validation links throughout.
    In complete ranking groups a link meets its own negatives, with all the experts and again without those
    `left_out` on unseen nodes. `heuristics` is the block that the sets' heuristics come from.
    The `training_free` experts lead the mixture only where they are clearly the best. `denied` holds the validation
    share of any known non-links.
    """

    def __init__(
        self,
        experts: list[str],
        sets: dict[str, CachedSet],
        fold: int | None,
        share: float | None = None,
        left_out: Sequence[str] = (),
        heuristics: LinkHeuristics | None = None,
        training_free: Sequence[str] = (),
    ) -> None:
        super().__init__()
        if fold is not None and fold not in range(FOLDS):
            raise LinkMoeError(f"the fold must be from 0 to {FOLDS - 1}, not {fold}")
        self.experts = experts
        self.sets = sets
        self.is_trained = [name not in training_free for name in experts]
        held_back = HELD_BACK["valid"] in sets
        self._links, self._negatives = (sets[other if held_back else name] for name, other in HELD_BACK.items())
        self.denied = None if held_back or DENIED["valid"] not in sets else sets[DENIED["valid"]].inputs
        self.fold = fold if share is None else None
        self.share = None if share is None else require_share(share)
        self.graph = self._links.ranking_set.graph
        self.heuristics = heuristics or task_of(self.graph).heuristics()
        self.is_grouped = self._links.ranking_set.groups.are_complete
        self._inductive = [name not in left_out or not self.is_grouped for name in experts]
        if self.is_grouped and share is not None:
            raise LinkMoeError("the paper's recipe is for links without types")

    @cached_property
    def whole(self) -> GateBatch:
        """All that the gate trains on."""
        valid, negatives = self._links, self._negatives
        if self.is_grouped:
            return GroupedBatch.drawn(valid, folds_of(valid.ranking_set) != self.fold)
        if self.share is None:
            links = valid.ranking_set.rows(Role.POSITIVE)
            links = links[fold_of(links) != self.fold]
        else:
            links, fixed = _cut(valid.ranking_set, self.share)[0]
            negatives = valid.take(fixed)
        links = links[is_new(valid.ranking_set, links)]
        weight = torch.from_numpy(negatives.ranking_set.weight).float()
        return GateBatch(valid.inputs.take(links), negatives.inputs, weight)

    @property
    def sets_for_methods(self) -> dict[str, CachedSet]:
        """With what this gate learns from as `valid` and `gate`, which is where the other methods look."""
        tested = {name: each for name, each in self.sets.items() if name == "test"}
        return {"valid": without_repeats(self._links), "gate": self._negatives, **tested}

    def kept_back(self, pool_size: int | None = None) -> CachedSet:
        """The validation pairs that the gate does not train on."""
        valid = self._links
        if self.share is None:
            links = np.flatnonzero(fold_of(valid.ranking_set.rows(Role.POSITIVE)) == self.fold)
            return valid.take(valid.ranking_set.rows_keeping(links, pool_size))
        pool = valid.ranking_set.rows(Role.POOL)[:pool_size]
        return valid.take(np.concatenate([*_cut(valid.ranking_set, self.share)[1], pool]))

    @cached_property
    def digest(self) -> str:
        """Of the pairs, the experts' logits for them, and the fold or share."""
        parts = [(each.ranking_set.digest, each.inputs.logits.numpy()) for each in (self._links, self._negatives)]
        return digest(
            self.experts, self.share or self.fold, *parts[0], *parts[1], *[self._inductive] * (not all(self._inductive))
        )

    @cached_property
    def batches(self) -> list[GateBatch]:
        """Cut once, so that each batch makes its feature products once."""
        steps = self.whole.steps()
        return steps + [self._on_unseen_nodes(each) for each in steps if len(set(self._inductive)) > 1]

    def _on_unseen_nodes(self, batch: GateBatch) -> GateBatch:
        mask = torch.tensor(self._inductive)
        positives, negatives = (replace(each, available=mask.expand(len(each), -1)) for each in batch[:2])
        return batch._replace(positives=positives, negatives=negatives)

    def train_dataloader(self) -> Epochs:
        def shuffled(rng: np.random.Generator) -> Iterator[GateBatch]:
            return (self.batches[step] for step in rng.permutation(len(self.batches)))

        return Epochs(shuffled)

    def val_dataloader(self) -> WholeSet | list[WholeSet]:
        return [] if self.fold is None and self.share is None else WholeSet(self.kept_back())

    def test_dataloader(self) -> WholeSet:
        if "test" not in self.sets:
            raise LinkMoeError("the run has no test pairs")
        return WholeSet(self.sets["test"])

    def predict_dataloader(self) -> WholeSet:
        test = self.test_dataloader().batch
        if test.ranking_set.has_new_nodes:
            raise LinkMoeError("the run keeps no ids of its test graph; use `link-moe score --graph`")
        return WholeSet(test.take(np.flatnonzero(test.ranking_set.role != Role.POOL)))


def require_share(share: float) -> float:
    if not (isinstance(share, float) and 0 < share < 1):
        raise LinkMoeError(f"the share must be a number above 0 and below 1, not {share!r}")
    return share


def _cut(valid: RankingSet, share: float) -> list[tuple[np.ndarray, np.ndarray]]:
    """The rows of the links and of the fixed negatives in the first `share`, and then those in the rest."""
    links, negatives = valid.rows(Role.POSITIVE), valid.rows(Role.NEGATIVE)
    if min(len(links), len(negatives)) < 2:
        raise LinkMoeError("a share of the validation set needs at least 2 links and 2 fixed negatives")
    first_links, first_negatives = (max(int(share * len(rows)), 1) for rows in (links, negatives))
    first_negatives = first_links * valid.own_negatives or first_negatives
    return list(zip(np.split(links, [first_links]), np.split(negatives, [first_negatives]), strict=True))
