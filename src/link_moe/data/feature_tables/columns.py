"""Telling what each column of a table holds, and joining their encodings into one matrix."""

import logging
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from link_moe.data.feature_tables import encodings, quantities
from link_moe.data.feature_tables.header import Table
from link_moe.data.feature_tables.quantities import TRUTHS, CellError
from link_moe.errors import LinkMoeError, counted

log = logging.getLogger(__name__)

_MANY_NUMBERS = 32  # from here on, a cosine of the values themselves means something
_MOST_STRAY_WORDS = 3
_MOST_LEVEL_TERMS = 4
_WIDTH_PER_VALUE = 5
_MOST_LABELS = 8


@dataclass(frozen=True)
class Column:
    """Row i holds `distinct[codes[i]]`, and the code -1 stands for a missing cell."""

    label: str
    kind: str  # number, date, boolean or words
    distinct: np.ndarray
    codes: np.ndarray
    plain: np.ndarray | None = None  # the numbers, where all are written as a program writes them

    def spread(self, values: np.ndarray, missing: object = np.nan) -> np.ndarray:
        """From a value for each distinct cell to one for each row."""
        return np.append(values, np.array([missing], dtype=values.dtype))[self.codes]


def encode(table: Table) -> sparse.csr_array:
    """A row for each id. A node whose cells are all missing gets zeros, and so resembles no other."""
    columns = [_column(table, label, cells) for label, cells in table.columns]
    marks = {quantities.evident_mark(column.distinct) for column in columns if column.kind == "number"} - {None}
    table_mark = marks.pop() if len(marks) == 1 else None
    is_wide = sum(column.kind != "words" for column in columns) >= _MANY_NUMBERS
    has_cells = np.zeros(len(table.ids), dtype=bool)
    blocks, missing = [], 0
    notes = defaultdict(list, {"dropped as row numbers": table.counters} if table.counters else {})
    for column in columns:
        if column.kind == "words":
            how, block = _encode_words(column)
        else:
            how, block = _encode_quantities(column.kind, _values(table, column, table_mark), is_wide)
        notes[how].append(column.label)
        if block is not None:
            blocks.append(block)
            has_cells |= column.codes >= 0
            missing += int((column.codes < 0).sum())
    summary = "; ".join([f"ids: {table.id_label}", *(f"{how}: {_listed(labels)}" for how, labels in notes.items())])
    if not blocks:
        raise LinkMoeError(f"{table.source.origin}: no column can serve as a feature ({summary})")
    gaps = f"; {counted(missing, 'missing cell')}" if missing else ""
    log.info("%s: features of %s; %s%s", table.source.origin, counted(len(table.ids), "node"), summary, gaps)
    return _joined(blocks, has_cells, is_wide)


def _joined(blocks: list[sparse.csr_array], has_cells: np.ndarray, is_wide: bool) -> sparse.csr_array:
    matrix = sparse.csr_array(sparse.hstack(blocks, format="csr", dtype=np.float32) * has_cells[:, None])
    matrix.eliminate_zeros()
    matrix = matrix[:, np.unique(matrix.indices)]
    if not is_wide:  # empty columns keep it sparse: z-scores of a dense one would weigh each block by its width
        matrix.resize(len(has_cells), max(matrix.shape[1], _WIDTH_PER_VALUE * int(np.diff(matrix.indptr).max())))
    return matrix


def _listed(labels: list[str]) -> str:
    more = f" and {len(labels) - _MOST_LABELS:,} more" if len(labels) > _MOST_LABELS else ""
    return ", ".join(labels[:_MOST_LABELS]) + more


def _column(table: Table, label: str, cells: np.ndarray) -> Column:
    codes, distinct = pd.factorize(cells)
    distinct = np.array([cell.strip() for cell in distinct], dtype=object)

    def without(kind: str, absent: np.ndarray, plain: np.ndarray | None = None) -> Column:
        renumbered = np.where(absent, -1, np.cumsum(~absent) - 1)
        return Column(label, kind, distinct[~absent], renumbered[codes], plain)

    absent = np.array([quantities.is_missing(cell) for cell in distinct])
    present = distinct[~absent]
    if all(cell.lower() in TRUTHS for cell in present):
        return without("boolean", absent)
    plain = pd.to_numeric(present, errors="coerce").astype(np.float64)
    if np.isfinite(plain).all():
        return without("number", absent, plain)
    counts = np.bincount(codes)[~absent]
    for kind, is_kind in (("number", quantities.is_number), ("date", quantities.is_date)):
        fits = np.array([is_kind(cell) for cell in present])
        share, strays = counts[fits].sum() / counts.sum(), present[~fits]
        if share >= 0.9 or (share >= 0.5 and len(strays) <= _MOST_STRAY_WORDS):
            column = without(kind, absent)
            if len(strays):
                with _naming_the_cell(table, column):
                    fix = "empty the cell, or start the column's values with a letter if they are categories"
                    raise CellError(strays[0], f"stands among {kind}s; {fix}")
            return column
    return without("words", np.array([quantities.is_missing(cell, among_quantities=False) for cell in distinct]))


@contextmanager
def _naming_the_cell(table: Table, column: Column) -> Iterator[None]:
    try:
        yield
    except CellError as error:
        cell, cause = error.args
        place = f"{table.source.unit} {table.places[column.spread(column.distinct == cell, False)].min()}"
        raise LinkMoeError(f"{table.source.origin}, {place}: {cell[:60]!r} in column {column.label} {cause}") from None


def _values(table: Table, column: Column, table_mark: str | None) -> np.ndarray:
    separator = table.source.separator
    with _naming_the_cell(table, column):
        if column.kind == "boolean":
            values = np.array([TRUTHS[cell.lower()] for cell in column.distinct], dtype=np.float64)
        elif column.kind == "date":
            values = quantities.read_dates(column.distinct)
        elif column.plain is not None and (table_mark == "." or (table_mark is None and separator != ";")):
            values = column.plain
        else:
            values = quantities.read_numbers(column.distinct, table_mark, separator)
        for cell in column.distinct[~np.isfinite(values)][:1]:
            raise CellError(cell, "is not a finite number")
    return column.spread(values)


def _encode_quantities(kind: str, values: np.ndarray, is_wide: bool) -> tuple[str, sparse.csr_array | None]:
    levels = np.unique(values[~np.isnan(values)])
    if len(levels) == 0 or (len(levels) == 1 and not np.isnan(values).any()):
        return "dropped as empty or constant", None
    how = "booleans" if np.isin(levels, (0, 1)).all() else f"{kind}s"
    if len(levels) == 1:  # a tick or nothing
        return how, sparse.csr_array(~np.isnan(values)[:, None], dtype=np.float64)
    if is_wide:
        return how, encodings.scaled(values)
    if how == "booleans":
        return how, sparse.csr_array(values[:, None] == levels, dtype=np.float64)
    return how, encodings.soft_bins(values)


def _encode_words(column: Column) -> tuple[str, sparse.csr_array | None]:
    folded = [" ".join(unicodedata.normalize("NFKC", cell).casefold().split()) for cell in column.distinct]
    folded = [cell.rstrip(".") or cell for cell in folded]
    cells = column.spread(np.array(folded, dtype=object), "")
    if len(set(cells)) == 1:
        return "dropped as empty or constant", None
    categories = encodings.one_hot(cells)
    levels = sorted(set(folded))
    if _is_text(levels, categories.nnz / np.count_nonzero(column.codes >= 0)):
        words = encodings.tf_idf(cells)
        return ("text", words) if words.nnz else ("dropped as text without shared words", None)
    if not categories.nnz or (len(levels) > 0.9 * np.count_nonzero(column.codes >= 0) > 20):
        return "dropped as id-like", None
    rare = len(levels) - categories.shape[1]
    return "categories" + (f" (without {counted(rare, 'rare level')})" if rare else ""), categories


def _is_text(levels: list[str], shared: float) -> bool:
    """Phrases that are long or seldom repeated whole, and lists such as `Comedy|Drama`."""
    sample = levels[:: max(1, len(levels) // 1000)]
    if np.mean([encodings.is_phrase(level) for level in sample]) < 0.3:
        return False
    are_lists = np.mean(["|" in level or ";" in level or "," in level for level in sample]) >= 0.3
    return bool(shared < 0.5 or are_lists or np.mean([len(encodings.terms(x)) for x in sample]) > _MOST_LEVEL_TERMS)
