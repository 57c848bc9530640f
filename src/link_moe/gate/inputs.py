"""What the gate reads about a set of pairs."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from link_moe.data.pair_set import PairSet
from link_moe.graph import Graph, Pairs
from link_moe.graph.features import Features, as_operand
from link_moe.graph.sparse import SparseMatrix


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


@dataclass(eq=False)
class CachedSet:
    """A set of labelled pairs with the gate's inputs for them, row for row."""

    pair_set: PairSet
    inputs: GateInputs

    def take(self, rows: np.ndarray) -> "CachedSet":
        return CachedSet(self.pair_set.take(rows), self.inputs.take(rows))

    def to(self, device: torch.device | str, non_blocking: bool = False) -> "CachedSet":
        return CachedSet(self.pair_set, self.inputs.to(device))
