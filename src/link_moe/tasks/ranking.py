"""Held-out links with the negatives that they compete with: what a metric is measured on, and a cache belongs to."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

import numpy as np
import torch

from link_moe.digests import digest
from link_moe.graph import Graph, Pairs
from link_moe.tasks.triple_negatives import NegativeSample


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
        fold: the fold of the training links that `graph` lacks, if any.
        has_new_nodes: whether `graph` is another one, whose nodes no model has seen.
    """

    name: str
    graph: Graph
    pairs: Pairs
    role: np.ndarray
    weight: np.ndarray
    own_negatives: int = 0
    missed: int = 0
    fold: int | None = None
    has_new_nodes: bool = False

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

    @cached_property
    def questions(self) -> np.ndarray:
        """For typed pairs, [2, P]: a number for each (head, relation, ?), and one for each (?, relation, tail).

        A link's rivals are the negatives that answer one of its two questions.
        """
        assert self.pairs.relation is not None
        return np.stack(self.pairs.ends()) * self.graph.num_relations + self.pairs.relation.numpy()

    def rivals(self) -> Iterator[tuple[int, np.ndarray]]:
        """Each typed link's row with the rows of its rival tails, and then each with those of its rival heads."""
        links = self.rows(Role.POSITIVE)
        for asked, rows in zip(self.questions, self._negatives_by_question, strict=True):
            bounds = asked[rows].searchsorted([asked[links], asked[links] + 1])
            yield from ((link, rows[start:end]) for link, start, end in zip(links, *bounds, strict=True))

    @cached_property
    def _negatives_by_question(self) -> list[np.ndarray]:
        rows = self.rows(Role.NEGATIVE)
        return [rows[asked[rows].argsort(kind="stable")] for asked in self.questions]

    def rows_keeping(self, positives: np.ndarray, pool_size: int | None = None) -> np.ndarray:
        """The rows left with only the `positives`-th positives, and an even share of the pool."""
        negatives, pool = self.rows(Role.NEGATIVE), self.rows(Role.POOL)
        if self.own_negatives:
            negatives = negatives.reshape(-1, self.own_negatives)[positives].ravel()
        elif self.pairs.relation is not None:
            links = self.rows(Role.POSITIVE)[positives]
            negatives = negatives[np.any([np.isin(each[negatives], each[links]) for each in self.questions], axis=0)]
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
        facts = [self.own_negatives, self.missed, self.fold, *[True] * self.has_new_nodes]
        return digest(self.graph.digest, self.pairs.digest, self.role, self.weight, facts)


_POSITIVES, _POOL = 5_000, 10_000
_OWN_NEGATIVES = 200_000
_TRIPLES, _RIVAL_TRIPLES = 500, 100_000


def thinned(valid: RankingSet) -> RankingSet:
    rng, links = np.random.default_rng(0), valid.rows(Role.POSITIVE)
    if valid.pairs.relation is not None:
        some = valid.take(valid.rows_keeping(rng.permutation(len(links))[:_TRIPLES]))
        weight = NegativeSample(some.graph, _RIVAL_TRIPLES / some.weight.sum()).weights(some.pairs)
        weight = np.where(some.role == Role.POSITIVE, 1.0, np.maximum(weight, some.weight) * (weight > 0))
        return replace(some, weight=weight).take(np.flatnonzero(weight))
    most = min(_POSITIVES, max(_OWN_NEGATIVES // max(valid.own_negatives, 1), 1))
    shared = 0 if valid.own_negatives else len(valid.rows(Role.NEGATIVE))
    return valid.take(valid.rows_keeping(rng.permutation(len(links))[:most], max(_POOL, 2 * shared)))
