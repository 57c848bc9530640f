"""Telling what each column of a table of nodes holds, and reading its values as people write them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from link_moe.errors import LinkMoeError
from link_moe.io.feature_table import NodeTable
from link_moe.io.names import TRUTHS
from link_moe.io.times import CellError, is_date, read_dates

# How a column was written: its `kind` (number, date, boolean or words), the table's `separator`, and where its cells
# showed them, its decimal `mark`, its `units`, whether it `is_binary`, and whether a date has its `day_first`.
Notation = dict[str, Any]

_MISSING = {"", "nan", "-nan", "na", "n/a", "n.a.", "#n/a", "<na>", "nat", "null", "\\n", "?", "-", "\u2013", "\u2014"}
_NO_QUANTITY = {"none", ".", "--"}  # among words, `none` is a category
_MOST_STRAY_WORDS, _MOST_VOTES = 3, 25
_UNIT = r"[$£¥€₹₩₽%]|US\$|R\$|USD|EUR|GBP|CHF|JPY"
_NUMBER = re.compile(
    rf"(?P<before>[-+(]?) ?(?P<prefix>{_UNIT})? ?(?P<sign>[-+(]?)(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9.])?)"
    rf"(?P<exponent>e[-+]?[0-9]+)? ?(?P<suffix>{_UNIT})?(?P<after>[-)]?)",
    re.IGNORECASE,
)
_DIGITS = {
    mark: re.compile(rf"([0-9]*|[1-9][0-9]{{0,2}}([{group}' ][0-9]{{2,3}})*[{group}' ][0-9]{{3}})([{mark}][0-9]*)?")
    for mark, group in (".,", ",.")
}
_IS_KIND = {
    "number": lambda cell: bool(_marks(cell) or re.fullmatch(r"(?i)[-+]?(inf|infinity|∞)", cell)),
    "date": is_date,
    "boolean": lambda cell: cell.lower() in TRUTHS,
}


def read_columns(table: NodeTable, earlier: list[Notation]) -> Iterator[tuple[np.ndarray, Notation]]:
    """For each row a number or NaN, or else words in one letter case or an empty text. `earlier` may be empty."""
    # A column whose cells fit either decimal mark follows the others, unless those only repeat what was known.
    shown = [_evident_mark(table.source.text(column).head(1000).tolist()) for column in table.features]
    marks = {mark for mark, was in zip(shown, earlier, strict=True) if mark and mark != was.get("mark")}
    for column, was in zip(table.features, earlier, strict=True):
        cells = table.source.text(column).str.strip()
        try:
            values, notation = _read(cells, was, table.source.separator, "".join(marks) * (len(marks) == 1))
        except CellError as error:
            (cell, cause), source = error.args, table.source
            place = source.place(np.argmax(cells == cell))
            raise LinkMoeError(f"{place}: {cell[:60]!r} in column {source.label(column)} {cause}") from None
        yield values[table.rows], notation


def read_numbers(cells: pd.Series, separator: str | None) -> np.ndarray:
    """NaN for a missing value. Raises `CellError` at a cell that is no number, or could be two."""
    return _read(cells.str.strip(), {"kind": "number"}, separator, "")[0]


def _read(cells: pd.Series, was: Notation, separator: str | None, usual_mark: str) -> tuple[np.ndarray, Notation]:
    if was.get("is_binary"):  # one table may write 1.0 for another's yes
        cells = (
            cells.str.lower()
            .str.replace(r"^([01])[.,]0$", r"\1", regex=True)
            .map(TRUTHS)
            .map({1: "1", 0: "0"})
            .fillna(cells)
        )
    codes, distinct = pd.factorize(cells.where(~cells.str.lower().isin(_MISSING | _NO_QUANTITY)))
    plain = pd.to_numeric(distinct := distinct.to_numpy(object), errors="coerce").astype(np.float64)
    kind = was.get("kind") or _kind(distinct, np.bincount(codes[codes >= 0]), np.isfinite(plain).all())
    notation = {"kind": kind, "separator": separator} | was
    if kind == "words":
        codes, distinct = pd.factorize(cells.where(~cells.str.lower().isin(_MISSING)))
        folded = [" ".join(unicodedata.normalize("NFKC", cell).casefold().split()) for cell in distinct]
        return np.array([*(cell.rstrip(".") or cell for cell in folded), ""], dtype=object)[codes], notation
    for cell in (cell for cell in distinct[np.isnan(plain) | (kind != "number")] if not _IS_KIND[kind](cell)):
        fix = "" if was else "; empty the cell, or start the column's values with a letter if they are categories"
        raise CellError(cell, f"is not a {kind}, as the column's other cells are{fix}")
    if kind == "boolean":
        values = np.array([TRUTHS[cell.lower()] for cell in distinct], dtype=np.float64)
    elif kind == "date":
        dates, notation["day_first"] = read_dates(distinct, was.get("day_first"))
        values = dates.astype("datetime64[s]").astype(np.float64) / 86_400
    else:
        known = usual_mark or (was.get("mark") if was.get("separator") == separator else None)
        mark = _evident_mark(distinct) or _likely_mark(distinct, known, separator)
        is_plain = np.isfinite(plain).all() and (mark == "." or "." not in "".join(distinct))
        values, units = (plain, [""] * len(plain)) if is_plain else _numbers(distinct, mark)
        notation["units"] = _units(distinct[values != 0], np.array(units, object)[values != 0], was.get("units", []))
        notation["mark"] = mark if re.search("[.,]", "".join(distinct)) else known
    for cell in distinct[~np.isfinite(values)][:1]:
        raise CellError(cell, "is not a finite number")
    return np.append(values, np.nan)[codes], notation | {"is_binary": kind != "date" and {*values} <= {0, 1}}


def _kind(cells: np.ndarray, counts: np.ndarray, is_plain: bool) -> str:
    """That of nearly all the cells, so that a stray word is refused and does not make categories of numbers."""
    if all(map(_IS_KIND["boolean"], cells)) and not all(map(str.isdecimal, cells)):
        return "boolean"
    for kind in () if is_plain else ("number", "date"):
        fits = np.array([*map(_IS_KIND[kind], cells)])
        if (share := counts[fits].sum() / counts.sum()) >= 0.9 or (share >= 0.5 and (~fits).sum() <= _MOST_STRAY_WORDS):
            return kind
    return "number" if is_plain else "words"


def _parts(cell: str) -> re.Match[str] | None:
    return _NUMBER.fullmatch(unicodedata.normalize("NFKC", cell).translate(str.maketrans("\u2212\u2013\u2019", "--'")))


def _marks(cell: str) -> str:
    """The decimal marks with which the cell is a number."""
    return (
        "".join(mark for mark in _DIGITS if _DIGITS[mark].fullmatch(found["digits"])) if (found := _parts(cell)) else ""
    )


def _evident_mark(cells: Any) -> str | None:
    """The decimal mark of most cells that can be read with one alone."""
    readings = (_marks(cell) for cell in cells if "." in cell or "," in cell)
    votes = Counter(islice((marks for marks in readings if len(marks) == 1), _MOST_VOTES))
    return votes.most_common(1)[0][0] if votes else None


def _likely_mark(cells: np.ndarray, known: str | None, separator: str | None) -> str:
    """For a column in which each mark stands before three digits."""
    points, commas = ([cell for cell in cells if mark in cell] for mark in ".,")
    mark = known or ("," * (not points) if separator == ";" else "." * (separator == "," or not commas))
    # Whoever writes 1.2 as `1,200` does not write 950 as `950`.
    is_padded = any(re.search(r",\d\d0", cell) for cell in commas)
    if not mark or (mark == "," and is_padded and any(re.fullmatch("[^,]*[1-9][^,]*", cell) for cell in cells)):
        raise CellError((commas or points)[0], "may have a decimal mark or a thousands separator; leave those out")
    return mark


def _numbers(cells: np.ndarray, mark: str) -> tuple[np.ndarray, list[str]]:
    """And each one's unit, which is empty for a bare number."""
    values, units = np.full(len(cells), np.inf), [""] * len(cells)
    for index, found in ((index, found) for index, found in enumerate(map(_parts, cells)) if found):
        if not _DIGITS[mark].fullmatch(found["digits"]):
            raise CellError(cells[index], f"does not have the decimal mark {mark!r} of the other numbers")
        digits = re.sub(f"[^0-9{mark}]", "", found["digits"]).replace(mark, ".") + (found["exponent"] or "")
        sign = -1 if {"-", "("} & set(found.group("before", "sign", "after")) else 1
        units[index] = (found["prefix"] or found["suffix"] or "").upper()
        values[index] = sign * float(digits) / (100 if units[index] == "%" else 1)
    return values, units


def _units(cells: np.ndarray, units: np.ndarray, earlier: list[str]) -> list[str]:
    """A bare number may stand among sums in one currency, but not among percentages."""
    found = set(earlier)
    for unit, _ in Counter(units).most_common():
        if len(both := found | {unit}) > 1 and ("%" in both or len(both - {""}) > 1):
            raise CellError(cells[units == unit][0], f"is in another unit than the others' ({max(found) or 'none'})")
        found = both
    return sorted(found)
