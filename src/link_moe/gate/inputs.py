"""What the gate reads about a set of pairs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from link_moe.data.pair_set import PairSet
from link_moe.errors import LinkMoeError, unknown_name
from link_moe.graph import Graph, Pairs
from link_moe.graph.features import Features, as_operand
from link_moe.graph.sparse import SparseMatrix

_PAIRS_PER_CHUNK = 16_384


@dataclass(eq=False)
class GateInputs:
    """The experts' logits, and what the gate weighs them by.

    Attributes:
        logits: each expert's, [P, M].
        heuristics: the columns of `heuristics.scores.COLUMNS`, [P, S].
        features: the nodes', from which each pair's x_u * x_v is made only when it is needed.
        available: whether each expert could score each pair, [P, M]; None if all could.
    """

    pairs: Pairs
    logits: Tensor
    heuristics: Tensor
    features: Features | None
    available: Tensor | None = None

    @classmethod
    def of(cls, graph: Graph, pairs: Pairs, logits: list[np.ndarray], heuristics: np.ndarray) -> "GateInputs":
        return cls(pairs, torch.from_numpy(np.stack(logits, axis=1)), torch.from_numpy(heuristics), graph.features)

    def __len__(self) -> int:
        return len(self.pairs)

    def take(self, rows: np.ndarray) -> "GateInputs":
        index = torch.from_numpy(rows)
        available = None if self.available is None else self.available[index]
        return GateInputs(self.pairs[index], self.logits[index], self.heuristics[index], self.features, available)

    def followed_by(self, other: "GateInputs") -> "GateInputs":
        masks = [each.where_available(torch.ones_like(each.logits, dtype=torch.bool), False) for each in (self, other)]
        available = None if self.available is None and other.available is None else torch.cat(masks)
        logits, heuristics = torch.cat([self.logits, other.logits]), torch.cat([self.heuristics, other.heuristics])
        return GateInputs(Pairs.concat(self.pairs, other.pairs), logits, heuristics, self.features, available)

    def chunks(self) -> Iterator["GateInputs"]:
        """Pieces whose feature products fit in memory."""
        return map(self.take, np.array_split(np.arange(len(self)), len(self) // _PAIRS_PER_CHUNK + 1))

    def of_experts(self, columns: list[int]) -> "GateInputs":
        available = None if self.available is None else self.available[:, columns]
        return replace(self, logits=self.logits[:, columns], available=available)

    def where_available(self, values: Tensor, otherwise: float) -> Tensor:
        return values if self.available is None else values.masked_fill(~self.available, otherwise)

    def to(self, device: torch.device | str, non_blocking: bool = False) -> "GateInputs":
        if torch.device(device) == self.logits.device:
            return self
        available = None if self.available is None else self.available.to(device)
        return replace(self, logits=self.logits.to(device), heuristics=self.heuristics.to(device), available=available)

    @cached_property
    def feature_products(self) -> Tensor | SparseMatrix:
        """x_u * x_v, [P, F], and sparse if the features are."""
        assert self.features is not None
        source, target = self.pairs.ends()
        return as_operand(self.features.matrix[source] * self.features.matrix[target], self.logits.device)

    @cached_property
    def feature_sums(self) -> Tensor | SparseMatrix:
        """x_u + x_v, likewise."""
        assert self.features is not None
        source, target = self.pairs.ends()
        return as_operand(self.features.matrix[source] + self.features.matrix[target], self.logits.device)


@dataclass(eq=False)
class CachedSet:
    """A set of labelled pairs with the gate's inputs for them, row for row."""

    pair_set: PairSet
    inputs: GateInputs

    def take(self, rows: np.ndarray) -> "CachedSet":
        return CachedSet(self.pair_set.take(rows), self.inputs.take(rows))

    def to(self, device: torch.device | str, non_blocking: bool = False) -> "CachedSet":
        return CachedSet(self.pair_set, self.inputs.to(device))


def select_experts(
    experts: Sequence[str], sets: Mapping[str, CachedSet], keep: Sequence[str] | None, without: Sequence[str] = ()
) -> tuple[list[str], dict[str, CachedSet]]:
    """The experts in `keep`, or all, that are not in `without`, in their cached order, and the sets of those alone."""
    for name in (*(keep or ()), *without):
        if name not in experts:
            raise unknown_name("cached expert", str(name), experts)
    chosen = [name for name in experts if (keep is None or name in keep) and name not in without]
    if not chosen:
        raise LinkMoeError("no expert is left to combine")
    columns = [experts.index(name) for name in chosen]
    return chosen, {name: CachedSet(each.pair_set, each.inputs.of_experts(columns)) for name, each in sets.items()}
