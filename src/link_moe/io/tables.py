"""One table for links, pairs and features, whether it was text, a workbook, Parquet, JSON lines or a DataFrame."""

import io
import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from link_moe.errors import LinkMoeError
from link_moe.files import reading
from link_moe.io import limits
from link_moe.io.cells import SEPARATOR_NAMES, Cells, as_text, cut, sample_of, separator_of, sheet_cells, usual_width
from link_moe.io.formats import File
from link_moe.io.header import Expected, names_and_body
from link_moe.tasks.dataset import ReadOptions

TABLE_FORMATS = ("csv", "matrix", "xlsx", "parquet", "jsonl")
_OTHER_FORMATS = {
    "mtx": r"%%MatrixMarket",
    "graphml or gexf": r"<\?xml|<graphml|<gexf",
    "json or jsonl": r'[\[{][\s\[{]*"[^\n]*?"\s*[:\]]',
    "gml": r"(Creator .*\s+)?(Version .*\s+)?graph\s*\[",
    "pajek": r"(%.*\s+)*\*(?i:vertices|network)\s",
    "turtle": r"(#.*\s+)*(@prefix|@base|PREFIX|BASE|(<\S*>|_:\S+)\s+<\S*>\s.*[.;]\s)",
}


@dataclass(frozen=True)
class Stated:
    """What a format says about its graph, beside the rows. None stands for what it does not say."""

    ends: tuple[int, int] | None = None  # the columns of the sources and the targets
    one_way: np.ndarray | bool | None = None  # whether each link, or every link, has a direction
    two_sided: bool | None = None
    nodes: Sequence[str] = ()  # those without links too
    sides: Sequence[Sequence[str]] = ((), ())  # likewise, the sources and the targets
    is_typed: bool = False


@dataclass(frozen=True)
class Table:
    """Columns are read when they are asked for."""

    origin: str
    names: list[str]  # one for each column, empty where it has none
    places: np.ndarray  # the line or row of each row
    values: Callable[[int], pd.Series]  # a column as it was stored
    unit: str = "row"
    has_index: bool = False  # column 0 is the index of a DataFrame, which is no column to its owner
    cells: Cells | None = None  # of text or a workbook
    stated: Stated = field(default_factory=Stated)
    _texts: dict[int, pd.Series] = field(default_factory=dict, init=False)

    @classmethod
    def of_links(cls, origin: str, unit: str, ends: Any, more: dict, **stated: Any) -> "Table":
        """The two `ends` are its first columns, and `more` has the others by name."""
        columns = [pd.Series(column) for column in (*ends, *more.values())]
        names, places = ["", "", *map(str, more)], np.arange(len(columns[0])) + 1
        return cls(origin, names, places, columns.__getitem__, unit, stated=Stated((0, 1), **stated))

    def __len__(self) -> int:
        return len(self.places)

    @property
    def separator(self) -> str | None:
        return None if self.cells is None else self.cells.separator

    def place(self, row: Any) -> str:
        return f"{self.origin}, {self.unit} {self.places[row]}"

    def label(self, column: int) -> str:
        """A column's name in quotes, or else its number."""
        return repr(self.names[column]) if self.names[column] else str(column + 1 - self.has_index or "index")

    def text(self, column: int) -> pd.Series:
        """Empty where a value is missing."""
        if column not in self._texts:
            values = self.values(column)
            with reading(f"{self.origin}, column {self.label(column)}", "text"):
                is_plain = isinstance(values.dtype, pd.StringDtype) or values.dtype.kind in "iuM"
                cells = values if is_plain else pd.Series([*map(_as_cell, values.tolist())])
                self._texts[column] = cells.astype("str").fillna("")
        return self._texts[column]


def _as_cell(value: Any) -> str:
    if isinstance(value, list | set | np.ndarray):
        return "; ".join(sorted(map(str, value)))
    return "" if pd.isna(value) is True else as_text(value)


def read_table(file: File, options: ReadOptions, expected: Expected) -> Table:
    if file.format == "parquet":
        return _from_parquet(file)
    if file.format == "jsonl":
        with reading(file.origin, "JSON lines"):
            lines = file.text(limits.MOST_MARKUP_BYTES).split("\n")
            return from_rows([json.loads(line) for line in lines if line.strip()], file.origin, first_place=1)
    cells = sheet_cells(file, expected.rank) if file.format == "xlsx" else _text_cells(file, options, expected)
    names, body = names_and_body(cells, options.header, expected)
    widest = int((body.sizes if expected.lists_nodes and not names else body.widths).max(initial=0 if names else 2))
    # Between spaces, a header of the two ends may leave further columns unnamed.
    if names and widest > len(names) and (cells.separator != " " or expected.lists_nodes or np.ptp(body.widths)):
        row = np.argmax(body.widths > len(names))
        raise LinkMoeError(
            f"{body.place(row)}: {body.widths[row]} cells under a header of {len(names)}; "
            "put quotes around a cell that holds the separator"
        )
    return Table(file.origin, names + [""] * (widest - len(names)), body.places, body.column, cells.unit, cells=body)


def _text_cells(file: File, options: ReadOptions, expected: Expected) -> Cells:
    text = file.text(limits.MOST_TEXT_BYTES)
    for name in [name for name, start in _OTHER_FORMATS.items() if re.match(start, text[:5000].lstrip())][:1]:
        raise LinkMoeError(f"{file.origin}, line 1: not delimited text; read it with --format {name}")
    separator = SEPARATOR_NAMES.get(options.separator or "", options.separator) or separator_of(
        text, expected.rank, expected.separator
    )
    if expected.lists_nodes:
        require_few_features(file.origin, text.count("\n"), usual_width(sample_of(text, separator)))
    return cut(file.origin, text, separator)


def require_few_features(origin: str, rows: int, columns: int) -> None:
    advice = "of features (a .npy or .npz matrix may have more)"
    limits.require_at_most(limits.MOST_FEATURE_COLUMNS, columns, f"columns {advice}", origin)
    limits.require_at_most(limits.MOST_FEATURE_CELLS, rows * columns, f"cells {advice}", origin)


def from_frame(frame: pd.DataFrame, origin: str, first_place: int = 0) -> Table:
    if isinstance(frame.index, pd.MultiIndex) and all(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    return _indexed(origin, frame.index, list(frame.columns), lambda column: frame.iloc[:, column], first_place)


def _indexed(origin: str, index: pd.Index, names: list, read: Callable[[int], pd.Series], first_place: int) -> Table:
    """The index comes first, as in the file that `to_csv` would write."""
    limits.require_at_most(limits.MOST_ROWS, len(index), "rows", origin)

    def values(column: int) -> pd.Series:
        return (read(column - 1) if column else index.to_series()).reset_index(drop=True)

    names = ["" if name is None else _as_cell(name) for name in (index.name, *names)]
    return Table(origin, names, np.arange(len(index)) + first_place, values, has_index=True)


def from_rows(table: Any, origin: str, first_place: int = 0) -> Table:
    """From an array [P, 2], or a sequence of pairs or of records."""
    if not isinstance(table, Iterable):
        raise LinkMoeError(f"{origin}: expected a path, a table of pairs or a graph, not {type(table).__name__}")
    rows = table.tolist() if hasattr(table, "tolist") else list(table)
    if getattr(table, "ndim", 1) > 2 or any(isinstance(row, str) or not hasattr(row, "__len__") for row in rows):
        raise LinkMoeError(f"{origin}: expected two node ids in each row")
    if rows and all(isinstance(row, dict) for row in rows):
        return from_frame(pd.DataFrame(rows, dtype=object), origin, first_place)
    if len(rows) == 2 and len(rows[0]) > 3:
        raise LinkMoeError(f"{origin}: expected two node ids in a row, not {len(rows[0]):,}; transpose an edge_index")
    names = list(rows.pop(0)) if rows[1:] and first_place and [*map(str, rows[0])][:2] == ["source", "target"] else []
    frame = pd.DataFrame(list(map(list, rows)) or {0: [], 1: []}, dtype=object)
    return from_frame(frame.set_axis((names + [""] * frame.shape[1])[: frame.shape[1]], axis=1), origin, first_place)


def _from_parquet(file: File) -> Table:
    from pyarrow import parquet

    with reading(file.origin, "Parquet"):
        is_plain = file.path.is_file() and not file.packing
        stored = parquet.ParquetFile(file.path if is_plain else io.BytesIO(file.read(limits.MOST_TEXT_BYTES)))
        limits.require_at_most(limits.MOST_ROWS, stored.metadata.num_rows, "rows", file.origin)
        kept = (stored.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        has_index = len(kept) == 1  # several levels are read as columns
        index = stored.read([], use_pandas_metadata=True).to_pandas().index if has_index else None
    names = [name for name in stored.schema_arrow.names if not (has_index and name in kept)]

    def read(column: int) -> pd.Series:
        with reading(file.origin, "Parquet"):
            return stored.read([names[column]])[names[column]].to_pandas(integer_object_nulls=True)

    return _indexed(file.origin, pd.RangeIndex(stored.metadata.num_rows) if index is None else index, names, read, 1)
