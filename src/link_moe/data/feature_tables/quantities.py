"""Numbers, dates and truth values as people write them. Each function takes a column's distinct cells."""

import re
import unicodedata
from collections import Counter, defaultdict
from itertools import islice

import numpy as np
import pandas as pd

TRUTHS = {
    **dict.fromkeys(("true", "yes", "y", "t", "wahr", "vrai", "ja", "1"), 1.0),
    **dict.fromkeys(("false", "no", "n", "f", "falsch", "faux", "nein", "0"), 0.0),
}

_MOST_VOTES = 25
_MISSING = {"", "nan", "-nan", "na", "n/a", "n.a.", "#n/a", "<na>", "nat", "null", "\\n", "?", "-", "\u2013", "\u2014"}
_NO_QUANTITY = {"none", ".", "--"}  # among words, `none` is a category
_UNIT = r"[$£¥€₹₩₽%]|US\$|R\$|USD|EUR|GBP|CHF|JPY"
_NUMBER = re.compile(
    rf"(?P<before>[-+(]?) ?(?P<prefix>{_UNIT})? ?(?P<sign>[-+(]?)(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9.])?)"
    rf"(?P<exponent>e[-+]?[0-9]+)? ?(?P<suffix>{_UNIT})?(?P<after>[-)]?)",
    re.IGNORECASE,
)
_PLAIN_FORMS = str.maketrans("\u2212\u2013\u2019", "--'")
_DIGITS = {
    mark: re.compile(rf"([0-9]*|[1-9][0-9]{{0,2}}([{group}' ][0-9]{{2,3}})*[{group}' ][0-9]{{3}})([{mark}][0-9]*)?")
    for mark, group in (".,", ",.")
}
_INFINITE = re.compile(r"[-+]?(inf|infinity|∞)", re.IGNORECASE)
_TIME = r"(?P<time>,?[ T]\d\d?:\d\d.*)?"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR_LAST = re.compile(rf"(?!\d\.\d\d?\.\d\d$)(\d\d?)([-/.])(\d\d?)\2(\d{{4}}|\d\d){_TIME}")
_OTHER_DATE = re.compile(
    rf"(\d{{4}}([-/.])\d\d?\2\d\d?|\d{{4}}-(0\d|1[012])|\d\d?[-. ]+{_MONTH}[-, ]+\d{{2,4}}"
    rf"|([a-z]+day, )?{_MONTH} (\d\d?(st|nd|rd|th)?,? )?\d{{4}}){_TIME}",
    re.IGNORECASE,
)


class CellError(Exception):
    """A cell, and the end of a sentence that says what is wrong with it."""


def is_missing(cell: str, among_quantities: bool = True) -> bool:
    folded = cell.strip().lower()
    return folded in _MISSING or (among_quantities and folded in _NO_QUANTITY)


def is_number(cell: str) -> bool:
    return bool(_marks(cell) or _INFINITE.fullmatch(cell))


def is_date(cell: str) -> bool:
    return bool(_YEAR_LAST.fullmatch(cell) or _OTHER_DATE.fullmatch(cell))


def is_quantity(cell: str) -> bool:
    return is_number(cell) or is_date(cell) or cell.lower() in ("true", "false", "yes", "no")


def evident_mark(cells: np.ndarray) -> str | None:
    """The decimal mark of most cells that can be read with one alone."""
    readings = (_marks(cell) for cell in cells if "." in cell or "," in cell)
    votes = Counter(islice((marks for marks in readings if len(marks) == 1), _MOST_VOTES))
    return votes.most_common(1)[0][0] if votes else None


def read_numbers(cells: np.ndarray, mark: str, earlier_units: list[str]) -> tuple[np.ndarray, list[str]]:
    """The values, and the units of those that are not zero. A bare number has an empty unit."""
    values, units = np.empty(len(cells)), defaultdict(list)
    for index, cell in enumerate(cells):
        found = _number_parts(cell)
        if found is None:
            raise CellError(cell, "is not a finite number")
        if not _DIGITS[mark].fullmatch(found["digits"]):
            raise CellError(cell, f"does not have the decimal mark {mark!r} of the other numbers")
        digits = re.sub(f"[^0-9{mark}]", "", found["digits"]).replace(mark, ".")
        sign = -1 if {"-", "("} & set(found.group("before", "sign", "after")) else 1
        unit = (found["prefix"] or found["suffix"] or "").upper()
        values[index] = sign * float(digits + (found["exponent"] or "")) / (100 if unit == "%" else 1)
        if values[index]:
            units[unit].append(cell)
    if _clash(set(units)):
        clashing = [alike for unit, alike in units.items() if unit or "%" in units]
        cell, *_, other = (alike[0] for alike in sorted(clashing, key=len))
        raise CellError(cell, f"is in another unit than {other!r}")
    for unit, alike in units.items():
        if _clash({unit, *earlier_units}):
            raise CellError(
                alike[0], f"is in another unit than the run's table, which had {max(earlier_units) or 'none'}"
            )
    return values, sorted(units)


def _clash(units: set[str]) -> bool:
    return len(units) > 1 and ("%" in units or len(units - {""}) > 1)


def _number_parts(cell: str) -> re.Match[str] | None:
    return _NUMBER.fullmatch(unicodedata.normalize("NFKC", cell).translate(_PLAIN_FORMS))


def _marks(cell: str) -> str:
    """The decimal marks with which the cell is a number."""
    found = _number_parts(cell)
    return "".join(mark for mark in _DIGITS if _DIGITS[mark].fullmatch(found["digits"])) if found else ""


def likely_mark(cells: np.ndarray, table_mark: str | None, separator: str | None) -> str:
    """For a column in which each mark stands before three digits. `table_mark` is what other columns show."""
    points, commas = ([cell for cell in cells if mark in cell] for mark in ".,")
    mark = table_mark or ("." if separator == "," else None)
    if mark is None and separator == ";":
        mark = None if points else ","
    elif mark is None and not commas:
        mark = "."
    # Whoever writes 1.2 as `1,200` does not write 950 as `950`.
    is_padded = any(re.search(r",\d\d0", cell) for cell in commas)
    has_bare = any("," not in cell and re.search("[1-9]", cell) for cell in cells)
    if mark is None or (mark == "," and is_padded and has_bare):
        cause = "may have a decimal mark or a thousands separator; leave thousands separators out"
        raise CellError((commas or points)[0], cause)
    return mark


def read_dates(cells: np.ndarray, was_day_first: bool | None) -> tuple[np.ndarray, bool | None]:
    """Days since 1970 in UTC, and whether the day comes first, if these cells or earlier ones show it."""
    found = [_YEAR_LAST.fullmatch(cell) for cell in cells]
    day_first = _is_day_first([each for each in found if each], was_day_first)
    ordered = [_year_first(each, bool(day_first)) if each else cell for cell, each in zip(cells, found, strict=True)]
    dates = pd.to_datetime(pd.Series(ordered, dtype=object), format="mixed", utc=True, errors="coerce")
    for cell in cells[dates.isna().to_numpy()][:1]:
        raise CellError(cell, "is not a valid date")
    return dates.dt.tz_localize(None).to_numpy("datetime64[s]").astype(np.float64) / 86_400, day_first


def _is_day_first(dates: list[re.Match[str]], was_day_first: bool | None) -> bool | None:
    day_first = [date for date in dates if int(date[1]) > 12 or date[2] == "."]
    month_first = [date for date in dates if int(date[3]) > 12]
    if day_first and month_first:
        raise CellError(month_first[0][0], f"and {day_first[0][0]!r} cannot both be dates; write dates as 2024-01-31")
    if day_first or month_first:
        return bool(day_first)
    unsure = [date for date in dates if int(date[1]) != int(date[3])]
    if unsure and was_day_first is None:
        raise CellError(unsure[0][0], "may start with the day or the month; write dates as 2024-01-31")
    return was_day_first


def _year_first(date: re.Match[str], day_first: bool) -> str:
    day, month = date.group(1, 3) if day_first else date.group(3, 1)
    century = "" if len(date[4]) == 4 else "19" if int(date[4]) >= 69 else "20"  # as strptime has it
    return f"{century}{date[4]}-{month:0>2}-{day:0>2}{date['time'] or ''}"
