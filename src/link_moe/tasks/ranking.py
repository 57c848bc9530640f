"""Held-out links with the negatives that they compete with: what a metric is measured on, and a cache belongs to."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import ClassVar, cast

import numpy as np
import pandas as pd
import torch

from link_moe.digests import digest
from link_moe.graph import Graph, Pairs
from link_moe.graph.graph import remembered
from link_moe.tasks.triple_negatives import NegativeSample

# How much of a validation set chooses an epoch.
_POSITIVES, _POOL, _OWN_NEGATIVES = 5_000, 10_000, 200_000
_TRIPLES, _NEGATIVE_TRIPLES, _BY_SOURCE = 500, 100_000, 4000


class Role(IntEnum):
    POSITIVE = 0
    NEGATIVE = 1  # the benchmark's fixed negatives
    POOL = 2  # sampled non-links, for expected MRR or for training the gate


@dataclass(frozen=True, eq=False)
class RankingSet:
    """Pairs, the graph that they are scored on, and what each pair is.

    Attributes:
        role: each pair's `Role`, [P].
        weight: how many pairs of the graph each one stands for, [P].
        own_negatives: K if each positive has K negatives of its own, in the positives' order; 0 if shared.
        missed: positives left out because no model can score them. They count as ranked nowhere.
        has_new_nodes: whether `graph` is another one, whose nodes no model has seen.
        by_source: whether a positive competes with the negatives of its own source and time.
    """

    name: str
    graph: Graph
    pairs: Pairs
    role: np.ndarray
    weight: np.ndarray
    own_negatives: int = 0
    missed: int = 0
    has_new_nodes: bool = False
    by_source: bool = False

    @classmethod
    def of(cls, name: str, graph: Graph, parts: dict[Role, Pairs], pool_stands_for: int = 0) -> "RankingSet":
        role = np.repeat(list(parts), [len(pairs) for pairs in parts.values()]).astype(np.int8)
        pooled = role == Role.POOL
        weight = np.where(pooled, max(pool_stands_for / max(pooled.sum(), 1), 1), 1.0)
        return cls(name, graph, Pairs.concat(*parts.values()), role, weight)

    def __len__(self) -> int:
        return len(self.pairs)

    def rows(self, role: Role) -> np.ndarray:
        return np.flatnonzero(self.role == role)

    def part(self, role: Role) -> Pairs:
        return self.pairs[torch.from_numpy(self.rows(role))]

    @property
    def groups(self) -> "Groups":
        """Which negatives each positive competes with."""
        if self.by_source:
            return SourceGroups(self)
        return (QueryGroups if self.pairs.relation is not None else OwnGroups if self.own_negatives else Groups)(self)

    def rows_keeping(self, positives: np.ndarray, pool_size: int | None = None) -> np.ndarray:
        """The rows left with only the `positives`-th positives, and an even share of the pool."""
        negatives, pool = self.groups.negatives_of(positives), self.rows(Role.POOL)
        if pool_size is not None and pool_size < len(pool):
            pool = pool[np.arange(pool_size) * len(pool) // pool_size]
        return np.concatenate([self.rows(Role.POSITIVE)[positives], negatives, pool])

    def take(self, rows: np.ndarray) -> "RankingSet":
        return replace(self, pairs=self.pairs[torch.from_numpy(rows)], role=self.role[rows], weight=self.weight[rows])

    def to(self, device: torch.device | str, non_blocking: bool = False) -> "RankingSet":
        """Lightning moves every batch. A whole set stays on the host, and the model moves it in chunks."""
        return self

    @cached_property
    def digest(self) -> str:
        facts: list[object] = [self.own_negatives, self.missed, None]  # as stored digests have them
        facts += [True] * self.has_new_nodes + ["by source"] * self.by_source
        return digest(self.graph.digest, self.pairs.digest, self.role, self.weight, facts)


class Groups:
    """A positive competes with the negatives of its ranking group. Here there is one group, which all share."""

    # Whether a group holds every negative of its link, or a weighted sample of them all.
    are_complete: ClassVar[bool] = False

    def __init__(self, of: RankingSet) -> None:
        self.set = of

    @cached_property
    def positives(self) -> np.ndarray:
        return self.set.rows(Role.POSITIVE)

    @cached_property
    def negatives(self) -> np.ndarray:
        return self.set.rows(Role.NEGATIVE)

    def negatives_of(self, positives: np.ndarray) -> np.ndarray:
        """The rows that the `positives`-th positives compete with."""
        return self.negatives

    def owners(self, rows: slice) -> np.ndarray:
        """For each of these rows, the one that it goes with when the set is cut into folds."""
        return np.arange(*rows.indices(len(self.set)))

    def thinned(self) -> RankingSet:
        """Enough of the set to choose an epoch by, which needs less precision than a reported metric."""
        return self._some(_POSITIVES, max(_POOL, 2 * len(self.negatives)))

    def _some(self, count: int, pool_size: int | None = None) -> RankingSet:
        chosen = np.random.default_rng(0).permutation(len(self.positives))[:count]
        return self.set.take(self.set.rows_keeping(chosen, pool_size))


class OwnGroups(Groups):
    """A group for each link, as in HeaRT."""

    def negatives_of(self, positives: np.ndarray) -> np.ndarray:
        return self.negatives.reshape(-1, self.set.own_negatives)[positives].ravel()

    def thinned(self) -> RankingSet:
        return self._some(min(_POSITIVES, max(_OWN_NEGATIVES // self.set.own_negatives, 1)), _POOL)


class QueryGroups(Groups):
    """A group for each (head, relation, ?), and one for each (?, relation, tail). So a triple is in two."""

    are_complete = True

    def __iter__(self) -> Iterator[tuple[int, np.ndarray]]:
        """Each positive's row with the rows of its other tails, and then each with those of its other heads."""
        for rows, bounds in _by_group(self.set):
            yield from ((link, rows[start:end]) for link, start, end in zip(self.positives, *bounds, strict=True))

    def negatives_of(self, positives: np.ndarray) -> np.ndarray:
        links = self.positives[positives]
        return self.negatives[np.any([np.isin(each[self.negatives], each[links]) for each in self._numbers()], axis=0)]

    def owners(self, rows: slice) -> np.ndarray:
        owner = np.zeros(len(self.set), np.int64)
        for link, negatives in self:
            owner[negatives] = link
        owner[self.positives] = self.positives
        return owner[rows]

    def thinned(self) -> RankingSet:
        some = self._some(_TRIPLES)
        weight = NegativeSample(some.graph, _NEGATIVE_TRIPLES / some.weight.sum()).weights(some.pairs)
        weight = np.where(some.role == Role.POSITIVE, 1.0, np.maximum(weight, some.weight) * (weight > 0))
        return replace(some, weight=weight).take(np.flatnonzero(weight))

    def _numbers(self) -> np.ndarray:
        """Each row's two groups, [2, P]."""
        rows = self.set.pairs.array().T
        return rows[:2] * self.set.graph.num_relations + rows[2]


@remembered
def _by_group(ranking_set: RankingSet) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each kind of group, the negatives in its order and where each positive's lie. Every metric asks again."""
    groups, found = cast(QueryGroups, ranking_set.groups), []
    for group in groups._numbers():
        rows = groups.negatives[group[groups.negatives].argsort(kind="stable")]
        found.append((rows, group[rows].searchsorted([group[groups.positives], group[groups.positives] + 1])))
    return found


class SourceGroups(QueryGroups):
    """A group for each source or, where the pairs have times, for each source and time."""

    def thinned(self) -> RankingSet:
        return self._some(_BY_SOURCE, 0)

    def _numbers(self) -> np.ndarray:
        """[1, P]."""
        pairs = self.set.pairs
        moment = 0 if pairs.time is None else pd.factorize(pairs.time.numpy())[0]
        return (moment * self.set.graph.num_nodes + pairs.ends()[0])[None]
