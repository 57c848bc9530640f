"""Batches for the gate, from cached sets."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from lightning import LightningDataModule
from torch import Tensor

from link_moe.data.batches import Epochs, WholeSet
from link_moe.data.pair_set import PairSet, Role
from link_moe.digests import digest
from link_moe.errors import LinkMoeError
from link_moe.gate.inputs import CachedSet, GateInputs

FOLDS = 4
_NEGATIVES_PER_STEP = 4096


class GateBatch(NamedTuple):
    positives: GateInputs
    negatives: GateInputs
    weight: Tensor  # of the negatives


class GateData(LightningDataModule):
    """The validation links against the `gate` negatives, none of which any expert trained on as a link.

    `fold` names the quarter of the validation links that is kept back to measure the gate; None keeps none.
    `share` replaces all that by the paper's data: that share of the validation links and of their fixed negatives
    trains the gate, and the rest is kept back.
    """

    def __init__(
        self, experts: list[str], sets: dict[str, CachedSet], fold: int | None, share: float | None = None
    ) -> None:
        super().__init__()
        if fold is not None and fold not in range(FOLDS):
            raise LinkMoeError(f"the fold must be from 0 to {FOLDS - 1}, not {fold}")
        self.experts = experts
        self.sets = sets
        self.fold = fold if share is None else None
        self.share = None if share is None else require_share(share)

    @cached_property
    def whole(self) -> GateBatch:
        """All that the gate trains on."""
        valid, negatives = self.sets["valid"], self.sets["gate"]
        if self.share is None:
            links = valid.pair_set.rows(Role.POSITIVE)
            links = links[fold_of(links) != self.fold]
        else:
            links, fixed = _cut(valid.pair_set, self.share)[0]
            negatives = valid.take(fixed)
        weight = torch.from_numpy(negatives.pair_set.weight).float()
        return GateBatch(valid.inputs.take(links), negatives.inputs, weight)

    def kept_back(self, pool_size: int | None = None) -> CachedSet:
        """The validation pairs that the gate does not train on."""
        valid = self.sets["valid"]
        if self.share is None:
            links = np.flatnonzero(fold_of(valid.pair_set.rows(Role.POSITIVE)) == self.fold)
            return valid.take(valid.pair_set.rows_keeping(links, pool_size))
        pool = valid.pair_set.rows(Role.POOL)[:pool_size]
        return valid.take(np.concatenate([*_cut(valid.pair_set, self.share)[1], pool]))

    @cached_property
    def digest(self) -> str:
        """Of the pairs, the experts' logits for them, and the fold or share."""
        parts = [(self.sets[name].pair_set.digest, self.sets[name].inputs.logits.numpy()) for name in ("valid", "gate")]
        return digest(self.experts, self.share or self.fold, *parts[0], *parts[1])

    @cached_property
    def batches(self) -> list[GateBatch]:
        """Cut once, so that each batch makes its feature products once."""
        positives, negatives, weight = self.whole
        steps = -(-len(negatives) // _NEGATIVES_PER_STEP)
        some_positives = np.array_split(
            np.arange(len(positives)), min(steps, -(-len(positives) // _NEGATIVES_PER_STEP))
        )
        links = [positives.take(rows) for rows in some_positives]
        return [
            GateBatch(links[step % len(links)], negatives.take(rows), weight[rows])
            for step, rows in enumerate(np.array_split(np.arange(len(negatives)), steps))
        ]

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
        return WholeSet(test.take(np.flatnonzero(test.pair_set.role != Role.POOL)))


def fold_of(rows: np.ndarray) -> np.ndarray:
    return rows % FOLDS


def require_share(share: float) -> float:
    if not (isinstance(share, float) and 0 < share < 1):
        raise LinkMoeError(f"the share must be a number above 0 and below 1, not {share!r}")
    return share


def _cut(valid: PairSet, share: float) -> list[tuple[np.ndarray, np.ndarray]]:
    """The rows of the links and of the fixed negatives in the first `share`, and then those in the rest."""
    links, negatives = valid.rows(Role.POSITIVE), valid.rows(Role.NEGATIVE)
    if min(len(links), len(negatives)) < 2:
        raise LinkMoeError("a share of the validation set needs at least 2 links and 2 fixed negatives")
    first_links, first_negatives = (max(int(share * len(rows)), 1) for rows in (links, negatives))
    first_negatives = first_links * valid.own_negatives or first_negatives
    return list(zip(np.split(links, [first_links]), np.split(negatives, [first_negatives]), strict=True))
