"""Reading pairs of node ids from delimited text, as people save it."""

import logging
from pathlib import Path

import numpy as np

from link_moe.data.id_pairs import IdPairs
from link_moe.data.layout import Layout, find_layout
from link_moe.data.reading import PLAIN, Reading
from link_moe.data.rows import Row, read_lines, rows_of
from link_moe.errors import LinkMoeError, counted

log = logging.getLogger(__name__)

_OTHER_FORMATS = {".gexf", ".gml", ".graphml", ".json", ".mtx", ".npy", ".npz", ".parquet", ".xls", ".xlsx"}


def read_pairs(path: Path, reading: Reading = PLAIN) -> IdPairs:
    """The source and target of every row, exactly as written but for the spaces around them."""
    if Path(path.name.lower().removesuffix(".gz")).suffix in _OTHER_FORMATS:
        raise LinkMoeError(f"{path}: only delimited text is read; save the pairs as CSV")
    lines = read_lines(path, reading.encoding)
    layout = find_layout(path, lines)
    ids: list[list[str]] = []
    places, doubtful = [], []
    for row in rows_of(path, lines, layout.separator, layout.first_line):
        # A header comes again where files were joined.
        if (row.is_comment and (layout.separator == " " or len(row.cells) == 1)) or row.cells == layout.header:
            continue
        if row.is_marked and not lines[row.line - 1].lstrip().startswith('"'):
            doubtful.append(len(ids))
        ends = [row.cells[column] for column in layout.columns if column < len(row.cells) and row.cells[column]]
        if fault := _fault(row, ends, layout):
            raise LinkMoeError(f"{path}, line {row.line}: {fault}")
        ids.append(ends)
        places.append(row.line)
    pairs = IdPairs(str(path), np.array(ids, dtype=object).reshape(-1, 2), np.array(places))
    return _without_comments(pairs, doubtful) if 0 < len(doubtful) < len(pairs) else pairs


def _without_comments(pairs: IdPairs, marked: list[int]) -> IdPairs:
    """A row that starts with # or % is a comment among numbers, and a pair where a target is a tag too."""
    others = np.delete(pairs.ids, marked, axis=0)
    if all(name.isdigit() for name in others.flat):
        log.info("%s: skipped %s among the pairs", pairs.origin, counted(len(marked), "comment"))
        return IdPairs(pairs.origin, others, np.delete(pairs.places, marked))
    if not any(name.startswith(("#", "%")) for name in pairs.ids[:, 1]):
        raise LinkMoeError(
            f"{pairs.place(marked[0])}: may be a comment or a pair; delete the line, or quote its first id"
        )
    return pairs


def _fault(row: Row, ends: list[str], layout: Layout) -> str | None:
    if row.open_quote:
        return "a quote is not closed on its line"
    if len(ends) < 2:
        return f"expected two node ids, found {'one' if ends else 'none'}"
    if layout.header and len(row.cells) > len(layout.header):
        return f"{len(row.cells)} cells under a header of {len(layout.header)}; quote an id that holds the separator"
    return None
