"""Batches for the gate, from cached sets."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from lightning import LightningDataModule
from torch import Tensor

from link_moe.data.batches import Epochs, WholeSet
from link_moe.data.pair_set import Role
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

    `fold` names the share of the validation links that is kept back to measure the gate; None keeps none.
    """

    def __init__(self, experts: list[str], sets: dict[str, CachedSet], fold: int | None) -> None:
        super().__init__()
        if fold is not None and fold not in range(FOLDS):
            raise LinkMoeError(f"the fold must be from 0 to {FOLDS - 1}, not {fold}")
        self.experts = experts
        self.sets = sets
        self.fold = fold

    @cached_property
    def whole(self) -> GateBatch:
        """All that the gate trains on."""
        valid, negatives = self.sets["valid"], self.sets["gate"]
        links = valid.pair_set.rows(Role.POSITIVE)
        weight = torch.from_numpy(negatives.pair_set.weight).float()
        return GateBatch(valid.inputs.take(links[fold_of(links) != self.fold]), negatives.inputs, weight)

    @cached_property
    def digest(self) -> str:
        """Of the pairs, the experts' logits for them, and the fold."""
        parts = [(self.sets[name].pair_set.digest, self.sets[name].inputs.logits.numpy()) for name in ("valid", "gate")]
        return digest(self.experts, self.fold, *parts[0], *parts[1])

    def train_dataloader(self) -> Epochs:
        positives, negatives, weight = self.whole
        steps = -(-len(negatives) // _NEGATIVES_PER_STEP)
        # Cut once, so that each batch makes its feature products once.
        some_positives = np.array_split(
            np.arange(len(positives)), min(steps, -(-len(positives) // _NEGATIVES_PER_STEP))
        )
        links = [positives.take(rows) for rows in some_positives]
        batches = [
            GateBatch(links[step % len(links)], negatives.take(rows), weight[rows])
            for step, rows in enumerate(np.array_split(np.arange(len(negatives)), steps))
        ]

        def shuffled(rng: np.random.Generator) -> Iterator[GateBatch]:
            return (batches[step] for step in rng.permutation(steps))

        return Epochs(shuffled)

    def val_dataloader(self) -> WholeSet | list[WholeSet]:
        if self.fold is None:
            return []
        valid = self.sets["valid"]
        kept_back = np.flatnonzero(fold_of(valid.pair_set.rows(Role.POSITIVE)) == self.fold)
        return WholeSet(valid.take(valid.pair_set.rows_keeping(kept_back)))

    def test_dataloader(self) -> WholeSet:
        if "test" not in self.sets:
            raise LinkMoeError("the run has no test pairs")
        return WholeSet(self.sets["test"])

    def predict_dataloader(self) -> WholeSet:
        test = self.test_dataloader().batch
        return WholeSet(test.take(np.flatnonzero(test.pair_set.role != Role.POOL)))


def fold_of(rows: np.ndarray) -> np.ndarray:
    return rows % FOLDS
