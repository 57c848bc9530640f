"""Encoding a table as one matrix, by a recipe that can give a later table the same columns."""

import logging
from collections import defaultdict
from dataclasses import asdict
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from link_moe.errors import LinkMoeError, counted
from link_moe.io.features import encodings
from link_moe.io.features.columns import Notation, read_columns
from link_moe.io.features.encodings import Bits, Encoding, OneHot, SoftBins, Tamed, TfIdf
from link_moe.io.features.table import NodeTable
from link_moe.io.names import listed

log = logging.getLogger(__name__)

# `names`, `key` and `separator` tell of the table, and `steps` how each column that is a feature becomes a block.
# Of the blocks' columns the matrix has those that are `kept`, and then empty ones up to its `width`.
Recipe: TypeAlias = dict[str, Any]

_MANY_NUMBERS = 32  # from here on, a cosine of the values themselves means something
_MOST_LEVEL_TERMS = 4
_WIDTH_PER_VALUE = 5
_CONSTANT = "dropped as empty or constant"


def encode(table: NodeTable, recipe: Recipe | None) -> tuple[sparse.csr_array, Recipe]:
    """A row for each id, by a recipe that is fitted here unless it is given.

    A node whose cells are all missing gets zeros, and so resembles no other.
    """
    given = recipe["steps"] if recipe else [None] * len(table.features)
    columns = list(read_columns(table, [step["notation"] if step else {} for step in given]))
    is_wide = sum(notation["kind"] != "words" for _, notation in columns) >= _MANY_NUMBERS
    has_cells = np.zeros(len(table.ids), dtype=bool)
    blocks, steps, missing, unseen = [], [], 0, 0
    notes = defaultdict(list, ids=[table.source.label(table.key)])
    for position, (values, notation), step in zip(table.features, columns, given, strict=True):
        step = step or _fitted_step(position, values, notation, is_wide)
        notes[step["read_as"]].append(table.source.label(position))
        if "encoding" in step:
            encoding = encodings.BY_NAME[step["encoding"]](**step["fitted"])
            is_filled = pd.notna(values) & (values != "")
            blocks.append(encoding.block(values))
            steps.append(step)
            has_cells |= is_filled
            missing += int((~is_filled).sum())
            if recipe and isinstance(encoding, OneHot | TfIdf):
                unseen += int((is_filled & (np.diff(blocks[-1].indptr) == 0)).sum())
    summary = "; ".join(f"{how}: {listed(each, 8)}" for how, each in notes.items())
    if not blocks:
        raise LinkMoeError(f"{table.source.origin}: no column can serve as a feature ({summary})")
    gaps = f"; {counted(missing, 'missing cell')}" if missing else ""
    gaps += f"; {counted(unseen, 'cell')} without a level or word that the run knows, read as missing" if unseen else ""
    log.info("%s: features of %s; %s%s", table.source.origin, counted(len(table.ids), "node"), summary, gaps)
    matrix = sparse.csr_array(sparse.hstack(blocks, format="csr", dtype=np.float32) * has_cells[:, None])
    matrix.eliminate_zeros()
    recipe = recipe or _fitted_recipe(table, steps, matrix, is_wide)
    matrix = matrix[:, recipe["kept"]]
    matrix.resize(len(table.ids), recipe["width"])
    return matrix, recipe


def _fitted_recipe(table: NodeTable, steps: list[dict[str, Any]], matrix: sparse.csr_array, is_wide: bool) -> Recipe:
    kept = np.unique(matrix.indices).tolist()
    # Empty columns keep a narrow table sparse: z-scores of a dense one would weigh each block by its width.
    width = len(kept) if is_wide else max(len(kept), _WIDTH_PER_VALUE * int(np.diff(matrix.indptr).max()))
    layout = {"names": table.source.names, "key": table.key, "separator": table.source.separator}
    return layout | {"steps": steps, "kept": kept, "width": width}


def _fitted_step(position: int, values: np.ndarray, notation: Notation, is_wide: bool) -> dict[str, Any]:
    how, encoding = (
        _fit_words(values) if notation["kind"] == "words" else _fit_quantities(notation["kind"], values, is_wide)
    )
    step = {"position": position, "read_as": how, "notation": notation}
    return step if encoding is None else step | {"encoding": type(encoding).__name__, "fitted": asdict(encoding)}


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


def _fit_words(cells: np.ndarray) -> tuple[str, Encoding | None]:
    if len(set(cells)) == 1:
        return _CONSTANT, None
    categories, filled, levels = OneHot.fit(cells), np.count_nonzero(cells != ""), sorted(set(cells) - {""})
    if _is_text(levels, categories.block(cells).nnz / filled):
        words = TfIdf.fit(cells)
        return ("text", words) if words.vocabulary else ("dropped as text without shared words", None)
    if not categories.levels or len(levels) > 0.9 * filled > 20:
        return "dropped as id-like", None
    rare = len(levels) - len(categories.levels)
    return "categories" + (f" (without {counted(rare, 'rare level')})" if rare else ""), categories


def _is_text(levels: list[str], shared: float) -> bool:
    """Phrases that are long or seldom repeated whole, and lists such as `Comedy|Drama`."""
    sample = levels[:: max(1, len(levels) // 1000)]
    if np.mean([encodings.is_phrase(level) for level in sample]) < 0.3:
        return False
    are_lists = np.mean(["|" in level or ";" in level or "," in level for level in sample]) >= 0.3
    return bool(shared < 0.5 or are_lists or np.mean([len(encodings.terms(x)) for x in sample]) > _MOST_LEVEL_TERMS)
