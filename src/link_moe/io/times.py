"""Dates as people write them, for links and features alike, and a column of times in its exact order."""

import math
import re
from decimal import Decimal
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\\.?"
_CLOCK = r"(,?[ T]\d\d?:\d\d.*)?"
_YEAR_LAST = re.compile(rf"(?!\d\.\d\d?\.\d\d$)(\d\d?)([-/.])(\d\d?)\2(\d{{4}}|\d\d){_CLOCK}")
_OTHER_DATE = re.compile(
    rf"(\d{{4}}([-/.])\d\d?\2\d\d?|\d{{4}}-(0\d|1[012])|\d\d?[-. ]+{_MONTH}[-, ]+\d{{2,4}}"
    rf"|([a-z]+day, )?{_MONTH} (\d\d?(st|nd|rd|th)?,? )?\d{{4}}){_CLOCK}",
    re.IGNORECASE,
)
_WORDED = re.compile(rf"(?=.*\b\d{{4}}\b).*(?<![a-z]){_MONTH}(?![a-z])", re.IGNORECASE)
_TIME_NAME = re.compile(r"time|date|year|created|^(ts|t|when|day)$", re.IGNORECASE)
_UNIX_TIME = r"\d{9,10}(\d{3}){0,3}(\.\d+)?"
_FIX = "write dates as 2024-01-31"


class CellError(Exception):
    """A cell, and the end of a sentence that says what is wrong with it."""


def is_date(cell: str) -> bool:
    return bool(_YEAR_LAST.fullmatch(cell) or _OTHER_DATE.fullmatch(cell))


def looks_like_time(name: str, example: str) -> bool:
    return bool(_TIME_NAME.search(name) or re.fullmatch(_UNIX_TIME, example)) or is_date(example)


def read_dates(cells: Any, day_first: bool | None = None) -> tuple[np.ndarray, bool | None]:
    """In UTC, and whether the day comes first, if these cells show it or `day_first` says so from earlier ones."""
    texts = pd.Series(cells, dtype="str")
    dates = pd.to_datetime(texts.where(texts.str.match(r"\d{4}")), format="ISO8601", utc=True, errors="coerce")
    if dates.hasnans:
        rest = {row: _YEAR_LAST.fullmatch(text) or text for row, text in texts[dates.isna()].items()}
        day_first = _is_day_first([each for each in rest.values() if isinstance(each, re.Match)], day_first)
        spelled = pd.Series({row: _unmistakable(each, day_first) for row, each in rest.items()})
        dates = dates.combine_first(pd.to_datetime(spelled, format="mixed", utc=True, errors="coerce"))
    for cell in texts[dates.isna()].head(1):
        raise CellError(cell, f"is not a valid date; {_FIX}")
    return dates.dt.tz_localize(None).to_numpy(), day_first


def _is_day_first(dates: list[re.Match[str]], earlier: bool | None) -> bool | None:
    """Dots put the day first. Else a day past the 12th must show its place."""
    day_first = [date for date in dates if int(date[1]) > 12 or date[2] == "."]
    month_first = [date for date in dates if int(date[3]) > 12]
    if day_first and month_first:
        raise CellError(month_first[0][0], f"and {day_first[0][0]!r} fit no one order of day and month; {_FIX}")
    if day_first and not earlier and all(date[2] != "." and len(date[4]) == 2 and date[4] < "32" for date in dates):
        days, years = (np.ptp([int(date[part]) for date in dates]) for part in (1, 4))
        if days < years:  # as in 24/01/31 and 24/02/01
            raise CellError(day_first[0][0], f"may start with the day or the year; {_FIX}")
    if day_first or month_first:
        return bool(day_first)
    for date in [date for date in dates if int(date[1]) != int(date[3]) and earlier is None][:1]:
        raise CellError(date[0], f"may start with the day or the month; {_FIX}")
    return earlier


def _unmistakable(date: re.Match[str] | str, day_first: bool | None) -> str:
    """A spelling that pandas need not guess about, or nothing: it would make up the year of `3 May`."""
    if isinstance(date, re.Match):
        day, month = date.group(1, 3) if day_first else date.group(3, 1)
        century = "" if len(date[4]) == 4 else "19" if int(date[4]) >= 69 else "20"  # as strptime has it
        date = f"{century}{date[4]}-{month:0>2}-{day:0>2}{date[5] or ''}"
    swaps = re.match(r"\d{4}\D(1[3-9]|[2-9]\d)\D", date)  # pandas would take that month for the day
    return date if not swaps and (is_date(date) or _WORDED.match(date)) else ""


def read_times(cells: pd.Series) -> np.ndarray:
    """All numbers, or all dates as seconds since 1970."""
    if cells.str.fullmatch(r"[0-9]{1,15}").all():  # the usual case, which float64 holds exactly
        return cells.astype("int64[pyarrow]").to_numpy(np.float64)
    codes, distinct = pd.factorize(cells)
    texts = pd.Series(distinct).str.strip()
    if (texts == "").any():
        raise CellError(distinct[(texts == "").argmax()], "is missing; fill it in, or delete the row")
    exact = pd.to_numeric(texts, errors="coerce").to_numpy()
    if 2 * np.isfinite(times := exact.astype(np.float64)).sum() < len(texts):
        exact = read_dates(texts)[0]
        times = (exact.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")
    for cell in distinct[~np.isfinite(times)][:1]:
        raise CellError(cell, "is not a finite number, as the other times are")
    return kept_apart(times, texts if exact.dtype.kind == "f" else exact)[codes]


def kept_apart(times: np.ndarray, exact: Any) -> np.ndarray:
    """The `times` of distinct cells, moved by the least that gives them the order of their `exact` values or texts."""
    if len(pd.unique(times)) == len(times):
        return times
    exact = exact if exact.dtype.kind in "iuM" else np.array([Decimal(text) for text in exact])
    _, first, rank = np.unique(exact, return_index=True, return_inverse=True)
    apart = accumulate(times[first].tolist(), lambda last, time: max(time, math.nextafter(last, math.inf)))
    return np.array(list(apart))[rank]
