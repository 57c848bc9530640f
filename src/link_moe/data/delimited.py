"""Reading pairs of node ids from delimited text, as people save it."""

import logging
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from link_moe.data.id_pairs import IdPairs
from link_moe.data.layout import Layout, find_layout
from link_moe.data.reading import PLAIN, Reading
from link_moe.data.rows import SPREADSHEET_ERRORS, Row, read_lines, rows_of
from link_moe.data.times import is_date, read_times
from link_moe.errors import LinkMoeError, counted

log = logging.getLogger(__name__)

_SEPARATORS = "\t;,| "  # by rising chance of standing inside an id
_PLACEHOLDERS = SPREADSHEET_ERRORS | {"-", "?"}
_KONECT_KIND = re.compile(r"% (sym|asym|bip)\b")


def read_pairs(path: Path, reading: Reading = PLAIN, *, quiet: bool = True) -> IdPairs:
    """The source and target of every row, exactly as written but for the spaces around them."""
    lines = read_lines(path, reading.encoding)
    top = lines[0] if lines else ""
    if top.startswith(("%%MatrixMarket", "<?xml")):
        raise LinkMoeError(f"{path}, line 1: not delimited text; end its name in .mtx, .graphml or .gexf as it fits")
    kind = match[1] if not quiet and (match := _KONECT_KIND.match(top)) else None
    if kind == "bip" and not reading.bipartite:
        raise LinkMoeError(
            f"{path}, line 1: the file says that its two columns number different nodes; add --bipartite"
        )
    layout = find_layout(str(path), "line", {each: rows_of(path, lines, each) for each in _SEPARATORS}, reading)
    pairs = pairs_in(rows_of(path, lines, layout.separator, layout.first_line), layout, str(path), "line", quiet)
    return pairs.as_asked(reading, kind == "asym", quiet) if kind in ("sym", "asym") else pairs


def pairs_in(rows: Iterable[Row], layout: Layout, origin: str, unit: str, quiet: bool) -> IdPairs:
    """The pairs of the rows below the title and the header."""
    (source, target), time, relation = layout.columns.ends, layout.columns.time, layout.columns.relation
    least, most = max(source, target) + 1, len(layout.header) if layout.header else np.inf
    ids: list[str] = []
    shared: dict[str, str] = {}  # one string for each id, however often it comes
    places: list[int] = []
    stamps, doubtful, relations = [], [], []
    first_row: list[str] = []
    for row in rows:
        cells = row.cells
        if cells == layout.header:  # it comes again where files were joined
            continue
        if row.is_marked:
            if row.is_comment and (layout.separator == " " or len(cells) == 1):
                continue
            if not row.starts_quoted:
                doubtful.append(len(places))
        if row.open_quote or not (least <= len(cells) <= most and cells[source] and cells[target]):
            raise LinkMoeError(f"{origin}, {unit} {row.line}: {_fault(row, layout)}")
        ids += shared.setdefault(cells[source], cells[source]), shared.setdefault(cells[target], cells[target])
        places.append(row.line)
        first_row = first_row or cells
        if relation is not None:
            if not any(cells[relation : relation + 1]):
                raise LinkMoeError(f"{origin}, {unit} {row.line}: the relation is missing")
            relations.append(shared.setdefault(cells[relation], cells[relation]))
        if time is not None:
            stamps.append(cells[time] if time < len(cells) else "")
    pairs = IdPairs(origin, np.array(ids, dtype=object).reshape(-1, 2), np.array(places, dtype=int), unit)
    pairs = replace(
        pairs, relations=np.array(relations, dtype=object), order_is_assumed=layout.columns.order_is_assumed
    )
    for name in dict.fromkeys(ids) if relations else shared:
        if "\n" in name:
            raise LinkMoeError(f"{_first_place(pairs, name)}: a node id holds a line break, or a quote is not closed")
        if name in _PLACEHOLDERS:
            log.warning(
                "%s: %r is read as a node; delete its rows if it stands for none", _first_place(pairs, name), name
            )
    comments = doubtful if 0 < len(doubtful) < len(pairs) and _are_comments(pairs, doubtful) else []
    if comments:
        log.info("%s: skipped %s among the pairs", origin, counted(len(comments), "comment"))
        pairs = pairs.take(np.delete(np.arange(len(pairs)), comments))
    if time is not None:
        words = first_row[time : time + 3]
        if layout.separator == " " and is_date(" ".join(words)) and not is_date(words[0]):
            raise LinkMoeError(f"{pairs.place(0)}: spaces cut {' '.join(words)!r} into columns; put dates in quotes")
        pairs = replace(pairs, times=read_times(np.delete(np.array(stamps, dtype=object), comments), pairs.place))
    if not quiet:
        layout.columns.report(origin, len(pairs), first_row)
    return pairs


def _first_place(pairs: IdPairs, name: str) -> str:
    return pairs.place(int(np.argmax((pairs.ids == name).any(axis=1))))


def _are_comments(pairs: IdPairs, marked: list[int]) -> bool:
    """A row that starts with # or % is a comment among numbers, and a pair where a target is a tag too."""
    if all(name.isdigit() for name in np.delete(pairs.ids, marked, axis=0).flat):
        return True
    if not any(name.startswith(("#", "%")) for name in pairs.ids[:, 1]):
        raise LinkMoeError(
            f"{pairs.place(marked[0])}: may be a comment or a pair; delete the line, or quote its first id"
        )
    return False


def _fault(row: Row, layout: Layout) -> str:
    ends = [column for column in layout.columns.ends if column < len(row.cells) and row.cells[column]]
    if row.open_quote:
        return "a quote is not closed on its line"
    if len(ends) < 2:
        return f"expected two node ids, found {'one' if ends else 'none'}"
    return f"{len(row.cells)} cells under a header of {len(layout.columns.names)}; quote an id that holds the separator"
