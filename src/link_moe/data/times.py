"""Reading a column of times: plain numbers, or dates as seconds since 1970."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from link_moe.errors import LinkMoeError

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?!\d)(.*)")
_YEAR_LAST = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)(?!\.?\d)(.*)")
_WORDED = re.compile(rf"(?=.*\b\d{{4}}\b).*(?<![a-z]){_MONTH}|\d\d?\W{_MONTH}[a-z]*\W\d\d\b(?!:)", re.IGNORECASE)
_UNIX = re.compile(r"\d{9,10}(\d{3})?(\.\d+)?")
_TIME_NAME = re.compile(r"time|date|year|created|^(ts|t|when|day)$", re.IGNORECASE)
_FIX = "write a number, or a date as 2024-12-31 or 2024-12-31 23:59:00"

Place = Callable[[int], str]


def is_date(text: str) -> bool:
    return any(spelling.match(text) for spelling in (_YEAR_FIRST, _YEAR_LAST, _WORDED))


def looks_like_time(name: str, example: str) -> bool:
    return bool(_TIME_NAME.search(name) or _UNIX.fullmatch(example)) or is_date(example)


def read_times(values: Any, place: Place) -> np.ndarray:
    """float64, one for each value. A date without a zone is in UTC. `place` names the row of a bad value."""
    column = pd.Series(values).reset_index(drop=True)
    if pd.api.types.is_datetime64_any_dtype(column):
        times = _seconds(pd.to_datetime(column, utc=True))
    elif pd.api.types.is_numeric_dtype(column):
        times = column.to_numpy(np.float64, na_value=np.nan)
    else:
        codes, distinct = pd.factorize(column.astype(object).where(column.notna(), ""))
        texts = [str(value).strip() for value in distinct]
        times = _parsed(texts, lambda code: place(int(np.argmax(codes == code))))[codes]
    for row in np.flatnonzero(~np.isfinite(times))[:1]:
        text = "" if pd.isna(column[row]) is True else str(column[row]).strip()
        if not text:
            raise LinkMoeError(f"{place(row)}: the time is missing; fill it in, or delete the row")
        raise LinkMoeError(f"{place(row)}: cannot read {text!r} as a time like the others; {_FIX}")
    return times


def _parsed(texts: list[str], place: Place) -> np.ndarray:
    """All numbers or all dates, whichever are more, with NaN for the rest."""
    numbers = pd.to_numeric(pd.Series(texts, dtype=object), errors="coerce").to_numpy(np.float64)
    if 2 * np.isfinite(numbers).sum() > len(texts):
        return numbers
    day_first = _is_day_first(texts, place)
    spelled = pd.Series([_year_first(text, day_first) for text in texts], dtype=object)
    times = _seconds(pd.to_datetime(spelled, format="ISO8601", utc=True, errors="coerce"))
    # The lenient parser would make up the year of `3 May`, so it sees whole dates only.
    rest = [index for index in np.flatnonzero(np.isnan(times)) if is_date(spelled[index])]
    times[rest] = _seconds(pd.to_datetime(spelled[rest], format="mixed", utc=True, errors="coerce"))
    return times if np.isfinite(times[np.isnan(numbers)]).any() else numbers


def _is_day_first(texts: list[str], place: Place) -> bool:
    """The order of day and month in dates such as 01/02/2024, which some day past the 12th must show."""
    dates = {index: match for index, text in enumerate(texts) if (match := _YEAR_LAST.match(text))}
    day_first, month_first = ([index for index, date in dates.items() if int(date[part]) > 12] for part in (1, 2))
    if day_first and month_first:
        earlier, later = sorted([day_first[0], month_first[0]])
        raise LinkMoeError(
            f"{place(later)}: {texts[later]!r} and {texts[earlier]!r} fit no one order of day and month; {_FIX}"
        )
    for index, date in dates.items():
        if day_first and len(date[3]) == 2:
            raise LinkMoeError(f"{place(index)}: {texts[index]!r} may start with the day or the year; {_FIX}")
        if not day_first and not month_first and int(date[1]) != int(date[2]):
            raise LinkMoeError(f"{place(index)}: {texts[index]!r} may start with the day or the month; {_FIX}")
    return bool(day_first)


def _year_first(text: str, day_first: bool) -> str:
    """The date in ISO's order, or nothing where pandas would guess."""
    if date := _YEAR_FIRST.match(text):
        year, month, day, clock = date.groups()
    elif date := _YEAR_LAST.match(text):
        day, month, year, clock = date.group(1, 2, 3, 4) if day_first else date.group(2, 1, 3, 4)
        if len(year) == 2:
            year = ("19" if year >= "69" else "20") + year  # as strptime does
    else:
        return text if any(map(str.isdigit, text)) else ""  # not `now`
    return f"{year}-{month:0>2}-{day:0>2}{clock}" if int(month) <= 12 else ""


def _seconds(dates: pd.Series) -> np.ndarray:
    return (dates.dt.tz_localize(None).to_numpy("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")
