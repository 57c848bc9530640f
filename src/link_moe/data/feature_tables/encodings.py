"""Turning one column into a block of features, with rows of about unit length, and of zeros where a cell is missing."""

import re
import unicodedata
from collections import Counter
from functools import cache

import numpy as np
from scipy import sparse

MOST_LEVELS = 1_000
MOST_TERMS = 5_000

_REACH, _KNOT_STEP = 4.0, 0.5  # in tamed deviations from the median
_TREND_WEIGHT = 0.4
_SKEW = 4
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"  # Thai to Khmer, kana, Chinese


def tamed(values: np.ndarray) -> np.ndarray:
    """Deviations from the median by a robust spread, growing as a logarithm far out. NaN stays."""
    known = ~np.isnan(values)
    values = values / np.abs(values[known]).max()  # nothing overflows below
    low, middle, high = np.quantile(values[known], [0.1, 0.5, 0.9])
    if values[known].min() >= 0 and high - middle > _SKEW * (middle - low):  # counts and sizes compare by ratio
        values = np.arcsinh(values / max(np.quantile(values[values > 0], 0.1), 1e-100))
    lower, middle, upper = np.quantile(values[known], [0.25, 0.5, 0.75])
    deviations = values - middle
    spread = (upper - lower) / 1.349 or np.median(np.abs(deviations[known & (deviations != 0)]))
    return np.arcsinh(deviations / spread).clip(-_REACH, _REACH)


def soft_bins(values: np.ndarray) -> sparse.csr_array:
    """Each value, and its shares of the two knots around it. A cosine of lone values would see only their signs."""
    rows = np.flatnonzero(~np.isnan(values))
    scores = tamed(values)[rows]
    knot, part = np.divmod((scores + _REACH) / _KNOT_STEP, 1)
    shares = np.sqrt(1 - _TREND_WEIGHT**2) * np.stack([np.cos(part * np.pi / 2), np.sin(part * np.pi / 2)])
    entries = np.concatenate([_TREND_WEIGHT * scores / np.sqrt(np.mean(scores**2)), *shares])
    columns = np.concatenate([0 * knot, knot + 1, knot + 2]).astype(int)
    shape = (len(values), int(2 * _REACH / _KNOT_STEP) + 3)
    return sparse.csr_array((entries, (np.tile(rows, 3), columns)), shape)


def scaled(values: np.ndarray) -> sparse.csr_array:
    """One of many numeric columns, and a mark where it is missing. Those that are mostly zeros stay so."""
    is_binary = np.isin(values[~np.isnan(values)], (0, 1)).all()
    return sparse.csr_array(np.stack([np.nan_to_num(values if is_binary else tamed(values)), np.isnan(values)], axis=1))


def one_hot(levels: np.ndarray, least: int = 2) -> sparse.csr_array:
    """A column for each of the commonest levels that `least` nodes have. The level "" is a missing cell."""
    counts = Counter(levels[levels != ""])
    kept = sorted((level for level in counts if counts[level] >= least), key=lambda level: (-counts[level], level))
    column_of = {level: column for column, level in enumerate(kept[:MOST_LEVELS])}
    rows = [row for row, level in enumerate(levels) if level in column_of]
    columns = [column_of[level] for level in levels[rows]]
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), (len(levels), len(column_of)))


def tf_idf(texts: np.ndarray) -> sparse.csr_array:
    """Over the commonest terms that two nodes share."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectorizer = TfidfVectorizer(analyzer=terms, min_df=2, max_features=MOST_TERMS, sublinear_tf=True)
    try:
        return sparse.csr_array(vectorizer.fit_transform(texts))
    except ValueError:  # there is no such term
        return sparse.csr_array((len(texts), 0))


def terms(text: str) -> list[str]:
    """The words, and pairs of characters in scripts that put no space between words."""
    found = []
    for unspaced, word in _term_pattern().findall(text):
        found += [word] if word else [unspaced[start : start + 2] for start in range(max(len(unspaced) - 1, 1))]
    return found


def is_phrase(text: str) -> bool:
    """It has several words or items, as an address such as `a.b@c.org` has not."""
    return bool(re.search(rf"\w\W*[\s,;|]\W*\w|[{_UNSPACED}]{{5}}", text))


@cache
def _term_pattern() -> re.Pattern[str]:
    # \w leaves out the vowel signs of Indic scripts, and would cut their words to pieces.
    marks = "".join(mark for mark in map(chr, range(0x300, 0x2000)) if unicodedata.category(mark).startswith("M"))
    return re.compile(rf"([{_UNSPACED}]+)|((?:[^\W{_UNSPACED}]|[{marks}])+)")
