"""Batches for the gate, from cached sets."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from lightning import LightningDataModule
from scipy.stats import rankdata
from torch import Tensor

from link_moe.digests import digest
from link_moe.errors import LinkMoeError
from link_moe.gate.inputs import CachedSet, GateInputs
from link_moe.tasks.ranking import RankingSet, Role
from link_moe.tasks.triple_negatives import drawn_by_importance
from link_moe.training.batches import Epochs, WholeSet

_RIVALS = 48


def drawn_questions(held_out: CachedSet, usable: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Among the `usable` rows: those of the links [Q], of their rivals [Q, K], and the rivals' weights [Q, K].

    A rival that any expert ranks high is nearly sure to be drawn.
    """
    rng, logits, found = np.random.default_rng(0), held_out.inputs.logits.numpy(), []
    for link, rows in held_out.ranking_set.rivals():
        if usable[link] and len(rows := rows[usable[rows]]):
            importance = (1 / rankdata(-logits[rows], axis=0)).max(axis=1)
            [drawn], [weight] = drawn_by_importance(importance[None], _RIVALS, rng)
            found.append((link, rows[drawn], weight * held_out.ranking_set.weight[rows[drawn]]))
    links, rivals, weights = (np.array([each[part] for each in found]) for part in range(3))
    return links.astype(np.int64), rivals.astype(np.int64).reshape(-1, _RIVALS), weights.reshape(-1, _RIVALS)


def owning_links(ranking_set: RankingSet) -> np.ndarray:
    """For each row, that of a link which it is or rivals, so that a question's rows tend to share a fold."""
    owner = np.zeros(len(ranking_set), np.int64)
    for link, rows in ranking_set.rivals():
        owner[rows] = link
    links = ranking_set.rows(Role.POSITIVE)
    owner[links] = links
    return owner


FOLDS = 4
HELD_BACK = {"valid": "held_back", "gate": "held_back_gate"}  # where a run has them, the gate learns from these instead
_NEGATIVES_PER_STEP = 4096


class GateBatch(NamedTuple):
    positives: GateInputs
    negatives: GateInputs
    weight: Tensor  # of the negatives: [M] if they are shared, and [P, K] if each typed link has K of its own

    def of_questions(self, rows: np.ndarray) -> "GateBatch":
        rivals = np.arange(len(self.negatives)).reshape(self.weight.shape)[rows].ravel()
        return GateBatch(self.positives.take(rows), self.negatives.take(rivals), self.weight[rows])


class GateData(LightningDataModule):
    """The validation links against the `gate` negatives, none of which any expert trained on as a link.

    `fold` names the quarter of the validation links that is kept back to measure the gate; None keeps none.
    `share` replaces all that by the paper's data: that share of the validation links and of their fixed negatives
    trains the gate, and the rest is kept back.
    If the sets hold held-back training links, those play the part of the validation links throughout.
    A typed link meets its own rivals, with all the experts and again without those `left_out` on unseen nodes.
    """

    def __init__(
        self,
        experts: list[str],
        sets: dict[str, CachedSet],
        fold: int | None,
        share: float | None = None,
        left_out: Sequence[str] = (),
    ) -> None:
        super().__init__()
        if fold is not None and fold not in range(FOLDS):
            raise LinkMoeError(f"the fold must be from 0 to {FOLDS - 1}, not {fold}")
        self.experts = experts
        self.sets = sets
        held_back = HELD_BACK["valid"] in sets
        self._links, self._negatives = (sets[other if held_back else name] for name, other in HELD_BACK.items())
        self.fold = fold if share is None else None
        self.share = None if share is None else require_share(share)
        self.num_relations = self._links.ranking_set.graph.num_relations
        self._inductive = [name not in left_out or not self.num_relations for name in experts]
        if self.num_relations and share is not None:
            raise LinkMoeError("the paper's recipe is for links without types")

    @cached_property
    def whole(self) -> GateBatch:
        """All that the gate trains on."""
        valid, negatives = self._links, self._negatives
        if self.num_relations:
            links, rivals, weights = drawn_questions(valid, folds_of(valid.ranking_set) != self.fold)
            if not len(links):
                raise LinkMoeError("the validation triples ask too few questions to train and measure the gate")
            return GateBatch(valid.inputs.take(links), valid.inputs.take(rivals.ravel()), torch.tensor(weights).float())
        if self.share is None:
            links = valid.ranking_set.rows(Role.POSITIVE)
            links = links[fold_of(links) != self.fold]
        else:
            links, fixed = _cut(valid.ranking_set, self.share)[0]
            negatives = valid.take(fixed)
        links = links[_is_new(valid.ranking_set, links)]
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
        positives, negatives, weight = self.whole
        steps = -(-len(negatives) // _NEGATIVES_PER_STEP)
        if self.num_relations:
            order = np.random.default_rng(0).permutation(len(positives))
            batches = [self.whole.of_questions(rows) for rows in np.array_split(order, steps)]
            return batches + [self._on_unseen_nodes(each) for each in batches if len(set(self._inductive)) > 1]
        some_positives = np.array_split(
            np.arange(len(positives)), min(steps, -(-len(positives) // _NEGATIVES_PER_STEP))
        )
        links = [positives.take(rows) for rows in some_positives]
        return [
            GateBatch(links[step % len(links)], negatives.take(rows), weight[rows])
            for step, rows in enumerate(np.array_split(np.arange(len(negatives)), steps))
        ]

    def _on_unseen_nodes(self, batch: GateBatch) -> GateBatch:
        mask = torch.tensor(self._inductive)
        positives, negatives = (replace(each, available=mask.expand(len(each), -1)) for each in batch[:2])
        return GateBatch(positives, negatives, batch.weight)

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


def fold_of(rows: np.ndarray) -> np.ndarray:
    return rows % FOLDS


def folds_of(ranking_set: RankingSet, rows: slice = slice(None)) -> np.ndarray:
    typed = ranking_set.pairs.relation is not None
    return fold_of(owning_links(ranking_set)[rows] if typed else np.arange(*rows.indices(len(ranking_set))))


def without_repeats(held_out: CachedSet) -> CachedSet:
    ranking_set = held_out.ranking_set
    new = _is_new(ranking_set, ranking_set.rows(Role.POSITIVE))
    return held_out if new.all() else held_out.take(ranking_set.rows_keeping(np.flatnonzero(new)))


def _is_new(ranking_set: RankingSet, rows: np.ndarray) -> np.ndarray:
    """A held-out link may repeat a training link. The experts saw that one, so the gate must not learn from it."""
    return ~ranking_set.graph.contains(ranking_set.pairs[torch.from_numpy(rows)])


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
