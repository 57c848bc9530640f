"""Pairs of node ids as a user gave them, each with its place, so that an error can point at it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from link_moe.errors import LinkMoeError, nearest_name
from link_moe.graph import Pairs
from link_moe.graph.nodes import IN_GRAPH, NodeIds
from link_moe.io.columns import Columns
from link_moe.io.header import SPREADSHEET_ERRORS
from link_moe.io.tables import Table
from link_moe.io.times import CellError, is_date, read_times

_PLACEHOLDERS = [*SPREADSHEET_ERRORS, "-", "?"]


@dataclass(frozen=True)
class IdPairs:
    """Row i joins `names[ends[i, 0]]` to `names[ends[i, 1]]`."""

    origin: str  # a file's path, or a word for what was passed in Python
    names: np.ndarray  # of str
    ends: np.ndarray
    places: np.ndarray
    unit: str = "line"
    given: np.ndarray | None = None  # the caller's own values [P, 2], where they were not text from a file
    times: np.ndarray | None = None
    relations: np.ndarray = field(default_factory=lambda: np.empty(0, object))  # of str, for typed links
    is_link: np.ndarray | None = None  # where the rows have labels
    end_names: tuple[str, str] = ("", "")  # of the columns
    weights: np.ndarray | None = None
    attributes: np.ndarray | None = None

    @classmethod
    def of(cls, origin: str, source: Any, target: Any, places: np.ndarray, unit: str = "line") -> "IdPairs":
        both = pa.table({"ids": pd.concat([pd.Series(ids, dtype="str") for ids in (source, target)])})["ids"]
        coded = both.dictionary_encode().combine_chunks()
        return cls(origin, coded.dictionary.to_numpy(False), coded.indices.to_numpy().reshape(2, -1).T, places, unit)

    def __len__(self) -> int:
        return len(self.ends)

    @cached_property
    def ids(self) -> np.ndarray:
        return self.names[self.ends]

    def names_at(self, end: int) -> np.ndarray:
        """The distinct sources (0) or targets (1)."""
        return self.names[self.is_at(end)]

    def is_at(self, end: int) -> np.ndarray:
        return np.bincount(self.ends[:, end], minlength=len(self.names)) > 0

    def place(self, row: Any) -> str:
        return f"{self.origin}, {self.unit} {self.places[row]}"

    def take(self, rows: Any) -> "IdPairs":
        names = ("ends", "places", "given", "times", "relations", "is_link", "weights", "attributes")
        columns = {name: getattr(self, name) for name in names}
        return replace(self, **{name: each[rows] for name, each in columns.items() if each is not None and len(each)})

    def with_non_links(self, others: "IdPairs") -> "IdPairs":
        """With those rows after its own. Where they lack a value, they get NaN."""
        codes, names = pd.factorize(np.concatenate([self.names, others.names]))
        ends = np.vstack([codes[self.ends], codes[len(self.names) + others.ends]])
        is_link = np.append(
            np.ones(len(self), bool) if self.is_link is None else self.is_link, np.zeros(len(others), bool)
        )
        more: dict[str, Any] = {"relations": np.append(self.relations, others.relations)}
        for name in ("times", "weights", "attributes"):
            if (own := getattr(self, name)) is not None:
                theirs = getattr(others, name)
                more[name] = np.concatenate(
                    [own, np.full((len(others), *own.shape[1:]), np.nan) if theirs is None else theirs]
                )
        return replace(
            self, names=names, ends=ends, places=np.append(self.places, others.places), is_link=is_link, **more
        )

    def found_in(self, nodes: NodeIds) -> np.ndarray:
        """[P, 2]: node indices, and -1 for an unknown id."""
        if nodes.side is None:
            return nodes.find(self.names)[self.ends]
        return np.stack([nodes.find_in_column(self.names, end)[self.ends[:, end]] for end in (0, 1)], axis=1)

    def indexed(self, nodes: NodeIds, unknown: str) -> Pairs:
        """`unknown` ends the sentence that refuses a strange id."""
        found = self.found_in(nodes)
        for row, end in np.argwhere(found < 0)[:1]:
            if nodes.find_one(name := self.names[self.ends[row, end]]):
                unknown = ("is a target, not a source", "is a source, not a target")[end]
            raise LinkMoeError(f"{self.place(row)}: node {name!r} {unknown}")
        if not len(nodes.relations):
            return Pairs.from_array(found)
        relations = nodes.find_relations(self.relations)
        for row in np.flatnonzero(relations < 0)[:1]:
            name = self.relations[row]
            hint = nearest_name(name, nodes.relations)
            raise LinkMoeError(f"{self.place(row)}: the relation {name!r} is not among those trained on{hint}")
        return Pairs.from_array(np.column_stack([found, relations]))


def pairs_in(table: Table, columns: Columns, known: Any = ()) -> IdPairs:
    """Ids that are `known` are nodes, whatever they look like."""
    if not len(table):
        return IdPairs.of(table.origin, [], [], table.places)
    source, target = (_ids(table, column) for column in (columns.source, columns.target))
    for row in np.flatnonzero((source == "") | (target == ""))[:1]:
        found = "one" if source[row] or target[row] else "none"
        raise LinkMoeError(f"{table.place(row)}: expected two node ids, found {found}")
    pairs = IdPairs.of(table.origin, source, target, table.places, table.unit)
    pairs = replace(pairs, end_names=(table.names[columns.source], table.names[columns.target]))
    if table.cells is not None:
        names = pd.Series(pairs.names, dtype="str")
        if not len(known) and names.str.fullmatch(r"\[?\d+([,;] ?\d+){2,}\]?").mean() > 0.25:
            raise LinkMoeError(f"{table.origin}: its cells are lists of ids; say --format adjlist")
        odd = names[names.str.contains("[\r\n]") | names.isin(_PLACEHOLDERS)]
        for code, name in odd[~odd.isin(list(known))].items() if len(odd) else ():
            place = pairs.place(np.argmax((pairs.ends == code).any(axis=1)))
            if name not in _PLACEHOLDERS:
                raise LinkMoeError(f"{place}: a node id holds a line break, or a quote is not closed")
            if name not in table.cells.quoted("[-?#]"):
                raise LinkMoeError(f"{place}: {name!r} may stand for a missing id; delete its rows, or quote it in CSV")
    if columns.relation is not None:
        codes, relations = pd.factorize(_ids(table, columns.relation))
        pairs = replace(pairs, relations=relations.to_numpy(object)[codes])
        for row in np.flatnonzero(pairs.relations == "")[:1]:
            raise LinkMoeError(f"{table.place(row)}: the relation is missing")
    if columns.graph is not None:
        ends = (in_graphs(table, columns.graph, end) for end in (source, target))
        pairs = replace(
            IdPairs.of(table.origin, next(ends), next(ends), table.places, table.unit), end_names=pairs.end_names
        )
    return pairs if columns.time is None else replace(pairs, times=_times(table, columns.time))


def in_graphs(table: Table, column: int, ids: pd.Series) -> pd.Series:
    """Each id together with that of its row's graph."""
    graphs = _ids(table, column)
    for row in np.flatnonzero((graphs == "") | (" " + graphs).str.contains(IN_GRAPH, regex=False))[:1]:
        cause = f"holds {IN_GRAPH.strip()!r}" if graphs[row] else "is missing"
        raise LinkMoeError(f"{table.place(row)}: the graph's id in column {table.label(column)} {cause}")
    return ids + IN_GRAPH + graphs


def _ids(table: Table, column: int) -> pd.Series:
    if table.cells is None and (values := table.values(column)).dtype.kind == "O":
        for row, value in enumerate(values if not isinstance(values.dtype, pd.StringDtype) else ()):
            if isinstance(value, list | dict | set | np.ndarray):
                raise LinkMoeError(f"{table.place(row)}: column {table.label(column)} holds a list, not one id")
    return table.text(column)


def _times(table: Table, column: int) -> np.ndarray:
    words = [table.text(each)[0] for each in range(column, len(table.names))[:3]] if table.separator == " " else [""]
    if is_date(" ".join(words)) and not is_date(words[0]):
        raise LinkMoeError(f"{table.place(0)}: spaces cut {' '.join(words)!r} into columns; put dates in quotes")
    try:
        return read_times(table.text(column))
    except CellError as error:
        cell, cause = error.args
        row = np.argmax(table.text(column).str.strip() == cell.strip())
        raise LinkMoeError(f"{table.place(row)}: the time {f'{cell!r} ' * bool(cell)}{cause}") from None
