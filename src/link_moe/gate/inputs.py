"""What the gate reads about a set of pairs."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from link_moe.errors import LinkMoeError, unknown_name
from link_moe.graph import Graph, Pairs
from link_moe.graph.features import Features, SparseMatrix
from link_moe.tasks.ranking import RankingSet

_PAIRS_PER_CHUNK, _VALUES_PER_CHUNK = 16_384, 2**24
_MOST_KEPT_PER_PAIR = 64  # values; larger products are made again in every step


@dataclass(eq=False)
class GateInputs:
    """The experts' logits, and what the gate weighs them by.

    Attributes:
        logits: each expert's, [P, M].
        heuristics: the columns of the task's block of heuristics, [P, S].
        features: the nodes', from which each pair's x_u * x_v is made only when it is needed.
        available: whether each expert could score each pair, [P, M]; None if all could.
        ranks: each expert's, among the best candidates of either end, [P, M, 2]; None if they are not known.
    """

    pairs: Pairs
    logits: Tensor
    heuristics: Tensor
    features: Features | None
    available: Tensor | None = None
    ranks: Tensor | None = None
    _kept: dict[Callable, Tensor | SparseMatrix] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(
        cls, graph: Graph, pairs: Pairs, logits: Sequence[np.ndarray | None], heuristics: np.ndarray
    ) -> "GateInputs":
        """An expert whose logits are None is not available."""
        given = torch.tensor([column is not None for column in logits])
        table = np.stack([np.full(len(pairs), np.nan) if column is None else column for column in logits], axis=1)
        available = None if given.all() else given.expand(len(pairs), -1)
        return cls(pairs, torch.from_numpy(table), torch.from_numpy(heuristics), graph.features, available)

    def __len__(self) -> int:
        return len(self.pairs)

    def take(self, rows: np.ndarray | slice) -> "GateInputs":
        index = rows if isinstance(rows, slice) else torch.from_numpy(rows)
        optional = (None if each is None else each[index] for each in (self.available, self.ranks))
        return GateInputs(self.pairs[index], self.logits[index], self.heuristics[index], self.features, *optional)

    def followed_by(self, other: "GateInputs") -> "GateInputs":
        masks = [each.where_available(torch.ones_like(each.logits, dtype=torch.bool), False) for each in (self, other)]
        available = None if self.available is None and other.available is None else torch.cat(masks)
        logits, heuristics = torch.cat([self.logits, other.logits]), torch.cat([self.heuristics, other.heuristics])
        ranks = None if self.ranks is None or other.ranks is None else torch.cat([self.ranks, other.ranks])
        return GateInputs(Pairs.concat(self.pairs, other.pairs), logits, heuristics, self.features, available, ranks)

    def chunks(self) -> Iterator["GateInputs"]:
        """Pieces whose feature products fit in memory: the wider the features, the fewer pairs."""
        return map(self.take, self.chunk_rows())

    def chunk_rows(self) -> list[slice]:
        count = len(self) // min(_PAIRS_PER_CHUNK, self.most_products) + 1
        size, longer = divmod(len(self), count)
        bounds = pairwise(place * size + min(place, longer) for place in range(count + 1))
        return [slice(start, stop) for start, stop in bounds if start < stop or not len(self)]

    @property
    def most_products(self) -> int:
        """Of how many pairs the feature products may be held at once."""
        return max(_VALUES_PER_CHUNK // max(0 if self.features is None else self.features.widest_row, 1), 1)

    def of_experts(self, columns: list[int]) -> "GateInputs":
        available, ranks = (None if each is None else each[:, columns] for each in (self.available, self.ranks))
        return replace(self, logits=self.logits[:, columns], available=available, ranks=ranks)

    def where_available(self, values: Tensor, otherwise: float) -> Tensor:
        return values if self.available is None else values.masked_fill(~self.available, otherwise)

    def to(self, device: torch.device | str, non_blocking: bool = False) -> "GateInputs":
        """The pairs follow only with dense features or relations, since SciPy multiplies sparse ones."""
        if torch.device(device) == self.logits.device:
            return self
        follow = self._is_dense or self.pairs.relation is not None
        names = [name for name in ("logits", "heuristics", "available", "ranks") if getattr(self, name) is not None]
        names += ["pairs"] * follow
        return replace(self, **{name: getattr(self, name).to(device, non_blocking=non_blocking) for name in names})

    @property
    def feature_products(self) -> Tensor | SparseMatrix:
        """x_u * x_v, [P, F], and sparse if the features are."""
        return self._of_both_ends(operator.mul)

    @property
    def feature_sums(self) -> Tensor | SparseMatrix:
        """x_u + x_v, likewise."""
        return self._of_both_ends(operator.add)

    @property
    def _is_dense(self) -> bool:
        return self.features is not None and isinstance(self.features.matrix, np.ndarray)

    def _of_both_ends(self, combine: Callable) -> Tensor | SparseMatrix:
        assert self.features is not None
        if combine in self._kept:
            return self._kept[combine]
        device = self.logits.device
        if self._is_dense:
            x = self.features.dense(device)
            found = combine(*(x.index_select(0, end.to(device)) for end in (self.pairs.source, self.pairs.target)))
            size = found.numel()
        else:
            rows = combine(*(self.features.matrix[end] for end in self.pairs.ends()))
            found, size = SparseMatrix.from_scipy(rows, device), rows.nnz
        if size <= _MOST_KEPT_PER_PAIR * len(self):
            self._kept[combine] = found
        return found


@dataclass(eq=False)
class CachedSet:
    """A set of labelled pairs with the gate's inputs for them, row for row."""

    ranking_set: RankingSet
    inputs: GateInputs

    def take(self, rows: np.ndarray) -> "CachedSet":
        return CachedSet(self.ranking_set.take(rows), self.inputs.take(rows))

    def to(self, device: torch.device | str, non_blocking: bool = False) -> "CachedSet":
        """Lightning moves every batch. A whole set stays on the host, and the gate moves it in chunks."""
        return self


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
    return chosen, {name: CachedSet(each.ranking_set, each.inputs.of_experts(columns)) for name, each in sets.items()}
