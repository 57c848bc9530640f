"""Pairs of node ids as a user gave them, each with its place, so that an error can point at it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from link_moe.data.nodes import NodeIds
from link_moe.errors import LinkMoeError
from link_moe.graph import Pairs

_USUAL_NAMES = [
    ("source", "target"),
    ("source", "destination"),
    ("src", "dst"),
    ("src", "dest"),
    ("src", "tgt"),
    ("from", "to"),
    ("head", "tail"),
    ("1", "2"),
]


@dataclass(frozen=True)
class IdPairs:
    origin: str  # a file's path, or a word for what was passed in Python
    ids: np.ndarray  # [P, 2] of str
    places: np.ndarray  # [P]
    unit: str = "line"
    given: np.ndarray | None = None  # the caller's own values, where they were not text from a file
    times: np.ndarray | None = None  # float64 [P], where a time column was asked for
    listed_nodes: np.ndarray | None = None  # the ids of all nodes, where the format lists those without links too

    @classmethod
    def from_table(cls, table: Any, origin: str) -> "IdPairs":
        """From a DataFrame, an array [P, 2] or a sequence of pairs."""
        if isinstance(table, pd.DataFrame):
            columns = end_columns([str(name) for name in table.columns], origin)
            if columns is None and table.shape[1] != 2:
                raise LinkMoeError(f"{origin}: name two of the {table.shape[1]} columns source and target")
            cells = table.iloc[:, list(columns or (0, 1))].astype(object).to_numpy()
        else:
            cells = np.array(table.tolist() if hasattr(table, "tolist") else list(table), dtype=object)
            if len(cells) and cells.shape[1:] != (2,):
                raise LinkMoeError(f"{origin}: expected two node ids in each row")
        cells = cells.reshape(-1, 2)
        pairs = cls(origin, np.frompyfunc(_as_text, 1, 1)(cells), np.arange(len(cells)), "row", cells)
        missing = np.flatnonzero((pd.isna(cells) | (pairs.ids == "")).any(axis=1))
        if len(missing):
            raise LinkMoeError(f"{pairs.place(missing[0])}: a node id is missing")
        return pairs

    def __len__(self) -> int:
        return len(self.ids)

    def place(self, row: int) -> str:
        return f"{self.origin}, {self.unit} {self.places[row]}"

    def indexed(self, nodes: NodeIds, unknown: str) -> Pairs:
        """The pairs as node indices. `unknown` ends the sentence that refuses a strange id."""
        found = nodes.find(self.ids)
        strange = np.argwhere(found < 0)
        if len(strange):
            row, column = strange[0]
            raise LinkMoeError(f"{self.place(row)}: node {self.ids[row, column]!r} {unknown}")
        return Pairs.from_array(found)


def _as_text(value: Any) -> str:
    """pandas turns a column of integers into floats once it has held a missing value."""
    return str(int(value) if isinstance(value, float | np.floating) and value.is_integer() else value)


def end_columns(names: Sequence[str], place: str) -> tuple[int, int] | None:
    """Where the source and the target are, if the columns have usual names: `Source`, `from_id`, `node2`."""
    letters = [re.sub(r"[\W_]", "", name.lower()) for name in names]
    stems = ["" if name.isdigit() else re.sub("^(node|id)+|(node|id)+$", "", name) for name in letters]
    for source, target in _USUAL_NAMES:
        if source in stems and target in stems:
            if stems.count(source) + stems.count(target) > 2:
                raise LinkMoeError(f"{place}: more than one column could be the source or the target")
            return stems.index(source), stems.index(target)
    return None
