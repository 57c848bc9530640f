"""The names of the nodes."""

import logging
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from link_moe.digests import digest
from link_moe.errors import counted

log = logging.getLogger(__name__)

IN_GRAPH = " in graph "


class NodeIds:
    """Node i's id, as text. In a two-sided graph `side` is True for the targets, and each side has its own ids.

    `relations` names the types of the links, and is empty where they have none. In a collection of small graphs,
    `graph_column` names the column that tells them apart, and an id reads `5 in graph 12`.
    """

    def __init__(
        self,
        ids: Sequence[str],
        side: Sequence[bool] | None = None,
        relations: Iterable[str] = (),
        graph_column: str | None = None,
    ) -> None:
        self.graph_column = graph_column
        self.relations = np.array(list(relations), dtype=object)
        self.ids = np.array(ids, dtype=object)
        self.side = None if side is None else np.array(side, dtype=bool)

    @classmethod
    def numbered(cls, count: int) -> "NodeIds":
        return cls([str(row) for row in range(count)])

    @classmethod
    def collected(cls, ids: Iterable[str], relations: Iterable[str] = ()) -> "NodeIds":
        """The distinct ids, in an order that ignores how a file was sorted and puts 9 before 10."""
        return cls(_in_order(ids), None, relations)

    @classmethod
    def two_sided(cls, sources: Iterable[str], targets: Iterable[str]) -> "NodeIds":
        """Sources come first, so a pair with its smaller index first is (source, target)."""
        first, second = _in_order(sources), _in_order(targets)
        return cls(first + second, [False] * len(first) + [True] * len(second))

    def including(self, others: Iterable[str], origin: str) -> "NodeIds":
        """With further ids, which no link names. A two-sided graph has no place for those."""
        new = set(others).difference(self.ids)
        if new and self.side is not None:
            log.warning("%s: left out %s in no link, and so on neither side", origin, counted(len(new), "id"))
        return NodeIds.collected([*self.ids, *new], self.relations) if new and self.side is None else self

    def in_graphs(self, column: str) -> "NodeIds":
        """Ordered by graph."""
        graphs = np.array([each.rpartition(IN_GRAPH)[2] for each in self.ids], object)
        return NodeIds(
            self.ids[np.argsort(NodeIds.collected(graphs).find(graphs), kind="stable")].tolist(), graph_column=column
        )

    @cached_property
    def within_graphs(self) -> tuple[np.ndarray, np.ndarray]:
        """Each node's own id, and that of its graph."""
        if self.graph_column is None:
            return self.ids, np.full(len(self), "", object)
        own, _, graph = zip(*(each.rpartition(IN_GRAPH) for each in self.ids), strict=True)
        return np.array(own, object), np.array(graph, object)

    def __len__(self) -> int:
        return len(self.ids)

    def find(self, ids: np.ndarray) -> np.ndarray:
        """The index of each id, in an array of the same shape, and -1 for an unknown one.

        With two sides the ids are pairs, [P, 2], and each column is looked up in its own side.
        """
        if self.side is None:
            return self.find_in_column(ids.ravel(), 0).reshape(ids.shape)
        return np.stack([self.find_in_column(names, column) for column, names in enumerate(ids.T)], axis=1)

    def find_in_column(self, ids: np.ndarray, column: int) -> np.ndarray:
        """As `find`, for the ids of sources (column 0) or of targets (column 1)."""
        index, rows = self._lookups[column]
        return rows[index.get_indexer(pd.Index(ids, dtype=object))]

    def find_relations(self, names: np.ndarray) -> np.ndarray:
        """The index of each, and -1 for an unknown one."""
        return pd.Index(self.relations, dtype=object).get_indexer(names)

    def find_one(self, name: str) -> list[int]:
        """Every node with this id, the source side's first."""
        return list(dict.fromkeys(int(rows[index.get_loc(name)]) for index, rows in self._lookups if name in index))

    @cached_property
    def digest(self) -> str:
        relations = [self.relations.tolist()] if len(self.relations) else []
        more = [each for each in (self.side, self.graph_column) if each is not None]
        return digest(self.ids.tolist(), *more, *relations)

    @cached_property
    def _lookups(self) -> list[tuple[pd.Index, np.ndarray]]:
        """For each column, its ids and their nodes. An unknown id's place, -1, reads the -1 at the end."""
        if self.side is None:
            return [(pd.Index(self.ids, dtype=object), np.append(np.arange(len(self)), -1))] * 2
        sides = [np.flatnonzero(~self.side), np.flatnonzero(self.side)]
        return [(pd.Index(self.ids[rows], dtype=object), np.append(rows, -1)) for rows in sides]


def _in_order(ids: Iterable[str]) -> list[str]:
    return sorted(sorted(set(ids)), key=len)
