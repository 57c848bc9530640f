"""Pairs of node ids as a user gave them, each with its place, so that an error can point at it."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from link_moe.data import limits
from link_moe.data.columns import Columns, choose_columns
from link_moe.data.nodes import NodeIds
from link_moe.data.reading import PLAIN, Reading
from link_moe.data.times import read_times
from link_moe.errors import LinkMoeError, counted, nearest_name
from link_moe.graph import Pairs

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class IdPairs:
    origin: str  # a file's path, or a word for what was passed in Python
    ids: np.ndarray  # [P, 2] of str
    places: np.ndarray  # [P]
    unit: str = "line"
    given: np.ndarray | None = None  # the caller's own values, where they were not text from a file
    times: np.ndarray | None = None  # float64 [P], where a time column was asked for
    listed_nodes: np.ndarray | None = None  # the ids of all nodes, where the format lists those without links too
    relations: np.ndarray = field(default_factory=lambda: np.empty(0, object))  # [P] of str, for typed links
    order_is_assumed: bool = False

    @classmethod
    def from_table(cls, table: Any, origin: str, reading: Reading = PLAIN, *, quiet: bool = True) -> "IdPairs":
        """From a DataFrame, an array [P, 2] or a sequence of pairs."""
        frame = table if isinstance(table, pd.DataFrame) else _as_frame(table, origin)
        limits.require_at_most(limits.MOST_ROWS, len(frame), "rows", origin)
        is_unnamed = frame is not table and isinstance(frame.columns, pd.RangeIndex)
        columns = choose_columns(["" if is_unnamed else str(name) for name in frame.columns], reading, origin)
        pairs = cls.from_columns(frame.iloc[:, columns.used], columns, origin, first_place=0)
        if not quiet:
            columns.report(origin, len(pairs), frame.head(1).to_numpy(object).ravel())
        return pairs

    @classmethod
    def from_columns(cls, used: pd.DataFrame, columns: Columns, origin: str, first_place: int) -> "IdPairs":
        """From `columns.used`, in that order."""
        cells = used.iloc[:, :2].astype(object).to_numpy()
        pairs = cls(origin, np.frompyfunc(as_text, 1, 1)(cells), np.arange(len(cells)) + first_place, "row", cells)
        missing = np.flatnonzero((pd.isna(cells) | (pairs.ids == "")).any(axis=1))
        if len(missing):
            raise LinkMoeError(f"{pairs.place(missing[0])}: a node id is missing")
        if columns.relation is not None:
            names = used.iloc[:, -1].astype(object).to_numpy()
            pairs = replace(
                pairs, relations=np.frompyfunc(as_text, 1, 1)(names), order_is_assumed=columns.order_is_assumed
            )
            for row in np.flatnonzero(pd.isna(names) | (pairs.relations == ""))[:1]:
                raise LinkMoeError(f"{pairs.place(row)}: the relation is missing")
        return pairs if columns.time is None else replace(pairs, times=read_times(used.iloc[:, 2], pairs.place))

    def __len__(self) -> int:
        return len(self.ids)

    def place(self, row: int) -> str:
        return f"{self.origin}, {self.unit} {self.places[row]}"

    def take(self, rows: np.ndarray) -> "IdPairs":
        columns = {name: getattr(self, name) for name in ("ids", "places", "given", "times", "relations")}
        return replace(self, **{name: each[rows] for name, each in columns.items() if each is not None and len(each)})

    def as_asked(self, reading: Reading, are_directed: bool, quiet: bool) -> "IdPairs":
        """For a source that says whether its links have a direction: those that lack one go both ways, if asked."""
        if reading.bipartite or (reading.directed or len(self.relations) > 0) == are_directed:
            return self
        if are_directed:
            if not quiet:
                log.info("%s: its links are directed, but are read as undirected without --directed", self.origin)
            return self
        if not quiet:
            log.info("%s: its links are undirected, so each is read in both directions", self.origin)
        back = np.flatnonzero(self.ids[:, 0] != self.ids[:, 1])
        return replace(
            self,
            ids=np.concatenate([self.ids, self.ids[back, ::-1]]),
            places=np.concatenate([self.places, self.places[back]]),
            given=None if self.given is None else np.concatenate([self.given, self.given[back, ::-1]]),
            times=None if self.times is None else np.concatenate([self.times, self.times[back]]),
            relations=np.append(self.relations, self.relations[back]) if len(self.relations) else self.relations,
        )

    def indexed(self, nodes: NodeIds, unknown: str) -> Pairs:
        """The pairs as node indices. `unknown` ends the sentence that refuses a strange id."""
        found = nodes.find(self.ids)
        strange = np.argwhere(found < 0)
        if len(strange):
            row, column = strange[0]
            if nodes.find_one(self.ids[row, column]):
                unknown = ("is a target, not a source", "is a source, not a target")[column]
            raise LinkMoeError(f"{self.place(row)}: node {self.ids[row, column]!r} {unknown}")
        if not len(nodes.relations):
            return Pairs.from_array(found)
        relations = nodes.find_relations(self.relations)
        for row in np.flatnonzero(relations < 0)[:1]:
            name = self.relations[row]
            hint = nearest_name(name, nodes.relations)
            raise LinkMoeError(f"{self.place(row)}: the relation {name!r} is not among those trained on{hint}")
        return Pairs.from_array(np.column_stack([found, relations]))


def as_text(value: Any) -> str:
    """pandas turns a column of integers into floats once it has held a missing value."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(int(value) if isinstance(value, float | np.floating) and value.is_integer() else value)


def _as_frame(table: Any, origin: str) -> pd.DataFrame:
    if not isinstance(table, Iterable):
        raise LinkMoeError(f"{origin}: expected a path, a table of pairs or a graph, not {type(table).__name__}")
    rows = table.tolist() if hasattr(table, "tolist") else list(table)
    if getattr(table, "ndim", 1) > 2 or any(isinstance(row, str) or not hasattr(row, "__len__") for row in rows):
        raise LinkMoeError(f"{origin}: expected two node ids in each row")
    for index, row in enumerate(rows):
        if len(row) != len(rows[0]):
            raise LinkMoeError(f"{origin}, row {index}: has {counted(len(row), 'value')}, but row 0 has {len(rows[0])}")
    if len(rows) == 2 and len(rows[0]) > 3:
        raise LinkMoeError(
            f"{origin}: expected two node ids in each row, not {len(rows[0]):,}; transpose an edge_index"
        )
    return pd.DataFrame(rows, dtype=object) if rows else pd.DataFrame(columns=pd.RangeIndex(2))
