"""Encoding a table of nodes as one matrix, in a way that can give a later table the same columns.

`fit` takes from a column all that depends on its other rows, as values fit for JSON. `block` reads each row alone.
"""

import logging
import re
import unicodedata
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from link_moe.errors import LinkMoeError, counted
from link_moe.io.feature_columns import Notation, read_columns
from link_moe.io.feature_table import NodeTable
from link_moe.io.names import listed
from link_moe.io.sentences import Sentences

log = logging.getLogger(__name__)

MOST_LEVELS = 1_000
MOST_TERMS = 5_000

_REACH, _KNOT_STEP = 4.0, 0.5  # in tamed deviations from the median
_TREND_WEIGHT = 0.4
_SKEW = 4
_MOST_LEVEL_TERMS = 4
_WIDTH_PER_VALUE = 5
_CONSTANT = "dropped as empty or constant"
_MANY_NUMBERS = 32  # from here on, a cosine of the values themselves means something
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"  # Thai to Khmer, kana, Chinese


@dataclass(frozen=True)
class Tamed:
    """Deviations from the median by a robust spread, growing as a logarithm far out."""

    peak: float
    knee: float | None  # from here on, counts and sizes compare by ratio
    middle: float
    spread: float

    @classmethod
    def fit(cls, values: np.ndarray) -> "Tamed":
        values = values[~np.isnan(values)]
        peak, knee = float(np.abs(values).max()), None
        values = values / peak  # nothing overflows below
        low, middle, high = np.quantile(values, [0.1, 0.5, 0.9])
        if values.min() >= 0 and high - middle > _SKEW * (middle - low):
            knee = float(max(np.quantile(values[values > 0], 0.1), 1e-100))
            values = np.arcsinh(values / knee)
        lower, middle, upper = np.quantile(values, [0.25, 0.5, 0.75])
        spread = (upper - lower) / 1.349 or np.median(np.abs(values[values != middle] - middle))
        return Tamed(peak, knee, float(middle), float(spread))

    def scores(self, values: np.ndarray) -> np.ndarray:
        """NaN stays."""
        with np.errstate(over="ignore"):  # a later table may pass the peak by far, and is clipped
            values = values / self.peak if self.knee is None else np.arcsinh(values / self.peak / self.knee)
            return np.arcsinh((values - self.middle) / self.spread).clip(-_REACH, _REACH)

    def block(self, values: np.ndarray) -> sparse.csr_array:
        return _with_gaps_marked(self.scores(values))


@dataclass(frozen=True)
class SoftBins(Tamed):
    """Each value, and its shares of the two knots around it. A cosine of lone values would see only their signs."""

    usual_score: float

    @classmethod
    def fit(cls, values: np.ndarray) -> "SoftBins":
        tamed = Tamed.fit(values)
        usual_score = np.sqrt(np.mean(tamed.scores(values[~np.isnan(values)]) ** 2))
        return cls(tamed.peak, tamed.knee, tamed.middle, tamed.spread, float(usual_score))

    def block(self, values: np.ndarray) -> sparse.csr_array:
        rows = np.flatnonzero(~np.isnan(values))
        scores = self.scores(values[rows])
        knot, part = np.divmod((scores + _REACH) / _KNOT_STEP, 1)
        shares = np.sqrt(1 - _TREND_WEIGHT**2) * np.stack([np.cos(part * np.pi / 2), np.sin(part * np.pi / 2)])
        entries = np.concatenate([_TREND_WEIGHT * scores / self.usual_score, *shares])
        columns = np.concatenate([0 * knot, knot + 1, knot + 2]).astype(int)
        shape = (len(values), int(2 * _REACH / _KNOT_STEP) + 3)
        return sparse.csr_array((entries, (np.tile(rows, 3), columns)), shape)


@dataclass(frozen=True)
class Bits:
    """Zeros and ones among many numeric columns, which stay mostly zeros. A later count of 2 is a one."""

    def block(self, values: np.ndarray) -> sparse.csr_array:
        return _with_gaps_marked(values.clip(0, 1))


@dataclass(frozen=True)
class OneHot:
    """A column for each level, be it a word or a number."""

    levels: list[Any]

    @classmethod
    def fit(cls, cells: np.ndarray) -> "OneHot":
        """The commonest levels that two nodes share. An empty cell is a missing one."""
        counts = Counter(cells[cells != ""])
        shared = sorted((level for level in counts if counts[level] > 1), key=lambda level: (-counts[level], level))
        return cls(shared[:MOST_LEVELS])

    def block(self, values: np.ndarray) -> sparse.csr_array:
        columns = pd.Index(self.levels, dtype=values.dtype).get_indexer(pd.Index(values, dtype=values.dtype))
        rows = np.flatnonzero(columns >= 0)
        return sparse.csr_array((np.ones(len(rows)), (rows, columns[rows])), (len(values), len(self.levels)))


@dataclass(frozen=True)
class TfIdf:
    vocabulary: list[str]
    weights: list[float]

    @classmethod
    def fit(cls, texts: np.ndarray) -> "TfIdf":
        """The commonest terms that two nodes share."""
        from sklearn.feature_extraction.text import TfidfVectorizer

        try:
            vectorizer = TfidfVectorizer(analyzer=terms, min_df=2, max_features=MOST_TERMS).fit(texts)
        except ValueError:  # there is no such term
            return cls([], [])
        return cls(vectorizer.get_feature_names_out().tolist(), vectorizer.idf_.tolist())

    def block(self, values: np.ndarray) -> sparse.csr_array:
        from sklearn.feature_extraction.text import TfidfVectorizer

        vectorizer = TfidfVectorizer(analyzer=terms, vocabulary=self.vocabulary, sublinear_tf=True)
        vectorizer.idf_ = np.array(self.weights)
        return sparse.csr_array(vectorizer.transform(values))


Encoding: TypeAlias = Tamed | SoftBins | Bits | OneHot | TfIdf | Sentences
# Runs store these names, so they never follow a rename.
_NAMES = {Tamed: "Tamed", SoftBins: "SoftBins", Bits: "Bits", OneHot: "OneHot", TfIdf: "TfIdf", Sentences: "Sentences"}
_BY_NAME = {name: each for each, name in _NAMES.items()}


def _with_gaps_marked(values: np.ndarray) -> sparse.csr_array:
    """One of many numeric columns, and a mark where it is missing."""
    return sparse.csr_array(np.stack([np.nan_to_num(values), np.isnan(values)], axis=1))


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


# `names`, `key` and `separator` tell of the table, and `steps` how each column that is a feature becomes a block.
# Of the blocks' columns the matrix has those that are `kept`, and then empty ones up to its `width`.
FeatureEncoder: TypeAlias = dict[str, Any]


def encode(
    table: NodeTable, encoder: FeatureEncoder | None, text_model: str | None = None
) -> tuple[sparse.csr_array, FeatureEncoder]:
    """A row for each id, by an encoder that is fitted here unless it is given.

    A node whose cells are all missing gets zeros, and so resembles no other.
    """
    given = encoder["steps"] if encoder else [None] * len(table.features)
    columns = list(read_columns(table, [step["notation"] if step else {} for step in given]))
    is_wide = sum(notation["kind"] != "words" for _, notation in columns) >= _MANY_NUMBERS
    has_cells = np.zeros(len(table.ids), dtype=bool)
    blocks, steps, missing, unseen = [], [], 0, 0
    notes = defaultdict(list, ids=[table.source.label(table.key)])
    for position, (values, notation), step in zip(table.features, columns, given, strict=True):
        step = step or _fitted_step(position, values, notation, is_wide, text_model)
        notes[step["read_as"]].append(table.source.label(position))
        if "encoding" in step:
            encoding = _BY_NAME[step["encoding"]](**step["fitted"])
            is_filled = pd.notna(values) & (values != "")
            blocks.append(encoding.block(values))
            steps.append(step)
            has_cells |= is_filled
            missing += int((~is_filled).sum())
            if encoder and isinstance(encoding, OneHot | TfIdf):
                unseen += int((is_filled & (np.diff(blocks[-1].indptr) == 0)).sum())
    summary = "; ".join(f"{how}: {listed(each, 8)}" for how, each in notes.items())
    if not blocks:
        raise LinkMoeError(f"{table.source.origin}: no column can serve as a feature ({summary})")
    gaps = f"; {counted(missing, 'missing cell')}" if missing else ""
    gaps += f"; {counted(unseen, 'cell')} without a level or word that the run knows, read as missing" if unseen else ""
    log.info("%s: features of %s; %s%s", table.source.origin, counted(len(table.ids), "node"), summary, gaps)
    matrix = sparse.csr_array(sparse.hstack(blocks, format="csr", dtype=np.float32) * has_cells[:, None])
    matrix.eliminate_zeros()
    is_embedded = any(step["encoding"] == _NAMES[Sentences] for step in steps)
    if text_model is not None and not (encoder or is_embedded):
        log.warning("%s: has no column of text, so --text-model is not used on it", table.source.origin)
    encoder = encoder or _fitted_encoder(table, steps, matrix, is_wide or is_embedded)
    matrix = matrix[:, encoder["kept"]]
    matrix.resize(len(table.ids), encoder["width"])
    return matrix, encoder


def _fitted_encoder(
    table: NodeTable, steps: list[dict[str, Any]], matrix: sparse.csr_array, is_wide: bool
) -> FeatureEncoder:
    kept = np.unique(matrix.indices).tolist()
    # Empty columns keep a narrow table sparse: z-scores of a dense one would weigh each block by its width.
    width = len(kept) if is_wide else max(len(kept), _WIDTH_PER_VALUE * int(np.diff(matrix.indptr).max()))
    layout = {"names": table.source.names, "key": table.key, "separator": table.source.separator}
    return layout | {"steps": steps, "kept": kept, "width": width}


def _fitted_step(
    position: int, values: np.ndarray, notation: Notation, is_wide: bool, text_model: str | None
) -> dict[str, Any]:
    how, encoding = (
        _fit_words(values, text_model)
        if notation["kind"] == "words"
        else _fit_quantities(notation["kind"], values, is_wide)
    )
    step = {"position": position, "read_as": how, "notation": notation}
    return step if encoding is None else step | {"encoding": _NAMES[type(encoding)], "fitted": asdict(encoding)}


def _fit_quantities(kind: str, values: np.ndarray, is_wide: bool) -> tuple[str, Encoding | None]:
    levels = np.unique(values[~np.isnan(values)])
    if len(levels) == 0 or (len(levels) == 1 and not np.isnan(values).any()):
        return _CONSTANT, None
    is_binary = np.isin(levels, (0, 1)).all()
    how = "booleans" if is_binary else f"{kind}s"
    if len(levels) == 1 or (is_binary and not is_wide):  # one level is a tick or nothing
        return how, OneHot(levels.tolist())
    if is_wide:
        return how, Bits() if is_binary else Tamed.fit(values)
    return how, SoftBins.fit(values)


def _fit_words(cells: np.ndarray, text_model: str | None) -> tuple[str, Encoding | None]:
    if len(set(cells)) == 1:
        return _CONSTANT, None
    categories, filled, levels = OneHot.fit(cells), np.count_nonzero(cells != ""), sorted(set(cells) - {""})
    if _is_text(levels, categories.block(cells).nnz / filled):
        if text_model is not None:
            return "embedded text", Sentences.fit(text_model)
        words = TfIdf.fit(cells)
        return ("text", words) if words.vocabulary else ("dropped as text without shared words", None)
    if not categories.levels or len(levels) > 0.9 * filled > 20:
        return "dropped as id-like", None
    rare = len(levels) - len(categories.levels)
    return "categories" + (f" (without {counted(rare, 'rare level')})" if rare else ""), categories


def _is_text(levels: list[str], shared: float) -> bool:
    """Phrases that are long or seldom repeated whole, and lists such as `Comedy|Drama`."""
    sample = levels[:: max(1, len(levels) // 1000)]
    if np.mean([is_phrase(level) for level in sample]) < 0.3:
        return False
    are_lists = np.mean(["|" in level or ";" in level or "," in level for level in sample]) >= 0.3
    return bool(shared < 0.5 or are_lists or np.mean([len(terms(x)) for x in sample]) > _MOST_LEVEL_TERMS)
