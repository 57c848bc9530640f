"""Finding the columns of an earlier table in a later one, which may have too few rows to tell anything itself."""

import logging
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from link_moe.data.feature_tables.cells import Cells, Record
from link_moe.data.feature_tables.header import MOST_TITLE_ROWS, with_header, without_header
from link_moe.data.feature_tables.names import folded, id_rank, names_ids
from link_moe.data.feature_tables.quantities import TRUTHS, is_missing, is_quantity
from link_moe.data.feature_tables.table import Table, grid_of, id_column, label_of, listed, numbers_rows, used_columns
from link_moe.errors import LinkMoeError, counted, nearest_name

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Layout:
    """The earlier table's columns. Without a header their names are empty."""

    names: list[str]
    key: int
    kinds: dict[int, str]  # of the columns that became features

    @property
    def margin(self) -> int:
        """How many columns at the left were empty, or row numbers without a name."""
        return min(self.key, *self.kinds, *(position for position, name in enumerate(self.names) if name))

    @property
    def width(self) -> int:
        return len(self.names) - self.margin

    def shift(self, first_filled: int) -> int:
        """From the earlier positions to those of a table whose cells start at `first_filled`."""
        return max(first_filled - self.key, -self.margin)


def match_table(source: Cells, earlier: Layout) -> Table:
    """Its features are the earlier table's, in that order."""
    names, body = (source.names, source.records) if source.names is not None else _header_and_body(source, earlier)
    grid = grid_of(source, body, len(names))
    used = used_columns(grid)
    found = (_by_name if any(names) and any(earlier.names) else _by_position)(source, names, grid, used, earlier)
    extra = [index for index in sorted({*used} - {*found.values()}) if names[index] or index > used[0]]
    if extra:
        labels = listed([label_of(source, names, index) for index in extra])
        log.info(
            "%s: left out %s that the run's table had not: %s", source.origin, counted(len(extra), "column"), labels
        )
    return Table.of(source, names, body, grid, found[earlier.key], [found[position] for position in earlier.kinds])


def _header_and_body(source: Cells, earlier: Layout) -> tuple[list[str], list[Record]]:
    records, known = source.records, {folded(name) for name in earlier.names if name}
    headers = []
    for index, record in enumerate(records[:MOST_TITLE_ROWS]):
        shared = known.intersection(map(folded, record.cells))
        is_title = record.extent == 1 or (record.is_comment and len(record.cells) < len(earlier.kinds))
        if shared and not is_title and (shared == known or not all(map(is_quantity, shared))):
            headers.append((-len(shared), record.is_comment, index))
    if headers:
        return with_header(source, min(headers)[2], was_numbered=not earlier.names[0])
    rows = [index for index, record in enumerate(records) if not record.is_comment]
    start = next(
        (index for index in rows if records[index].extent > 1 or len(records[index].cells) >= earlier.width), None
    )
    if start is None:
        raise LinkMoeError(f"{source.origin}: expected a column of node ids and at least one of features")
    if _is_header(source, records[start], earlier):
        return with_header(source, start)
    names, body = without_header(source, [records[index] for index in rows if index >= start])
    # The last columns may be empty, and a workbook does not say how many they are.
    widest = max(len(record.cells) for record in body) if source.separator else len(names) + earlier.width
    return names + [""] * (widest - len(names)), body


def _is_header(source: Cells, first: Record, earlier: Layout) -> bool:
    """For a row with none of the earlier names: it names the ids, or has words wherever quantities belong."""
    cells = dict(enumerate(first.cells, -earlier.shift(next(index for index, cell in enumerate(first.cells) if cell))))
    above = [cells.get(position, "") for position, kind in earlier.kinds.items() if kind != "words"]
    are_words = [not (is_missing(cell) or is_quantity(cell) or cell.lower() in TRUTHS) for cell in above]
    if names_ids(cells.get(earlier.key, "")):
        return True
    if are_words and all(are_words):
        log.warning("%s: read as the header, as it has words where the run's table had none", source.place(first))
    return bool(are_words) and all(are_words)


def _by_position(source: Cells, names: list[str], grid: np.ndarray, used: list[int], earlier: Layout) -> dict[int, int]:
    has_counter = any(names) and len(used) > earlier.width and numbers_rows(names[used[0]], grid[:, used[0]], True)
    shift = earlier.shift(used[1] if has_counter else used[0])
    if len(earlier.names) + shift > len(names):
        raise LinkMoeError(
            f"{source.origin}: expected {earlier.width} columns as in the run's table, found "
            f"{len(names) - shift - earlier.margin}; unless both tables have a header, columns go by their position"
        )
    return {position: position + shift for position in range(earlier.margin, len(earlier.names))}


def _by_name(source: Cells, names: list[str], grid: np.ndarray, used: list[int], earlier: Layout) -> dict[int, int]:
    found = _namesakes(names, earlier.names)
    empty = {folded(names[index]): index for index in {*range(len(names))} - {*used}}
    for position in earlier.kinds.keys() - found.keys():  # embeddings, none of which is there to show their length
        stem, bracket, _ = folded(earlier.names[position]).rpartition("[")
        if bracket and stem in empty:
            found[position] = empty[stem]
    for position in earlier.kinds:
        if (name := earlier.names[position]) and position not in found:
            hint = nearest_name(name, (each for index, each in enumerate(names) if index not in found.values()))
            raise LinkMoeError(f"{source.origin}: the header lacks the column {name!r} of the run's table{hint}")
    if earlier.key not in found:
        found[earlier.key] = _other_id_column(source, names, grid, used, earlier, found)
    for position in earlier.kinds.keys() - found.keys():  # those without a name keep their distance from the ids
        found[position] = position - earlier.key + found[earlier.key]
        if not 0 <= found[position] < len(names) or names[found[position]]:
            raise LinkMoeError(f"{source.origin}: lacks column {position + 1} of the run's table, which had no name")
    return found


def _namesakes(names: list[str], earlier_names: list[str]) -> dict[int, int]:
    """The very same spelling comes first, and a name that is repeated goes by its order."""
    found: dict[int, int] = {}
    for spelling in (str, folded):
        free, taken = defaultdict(list), set(found.values())
        for index, name in enumerate(names):
            if name and index not in taken:
                free[spelling(name)].append(index)
        for position, name in enumerate(earlier_names):
            if position not in found and free[spelling(name)]:
                found[position] = free[spelling(name)].pop(0)
    return found


def _other_id_column(
    source: Cells, names: list[str], grid: np.ndarray, used: list[int], earlier: Layout, found: dict[int, int]
) -> int:
    features, name = {found.get(position) for position in earlier.kinds}, earlier.names[earlier.key]
    spare = [index for index in used if index not in features]
    if not spare:
        raise LinkMoeError(f"{source.origin}: the header lacks a column of node ids, such as {name or 'id'!r}")
    if not name and not names[spare[0]] and all(id_rank(names[index]) == id_rank("") for index in spare):
        return spare[0]
    key = id_column(names, grid, used)
    return key if key in spare else id_column(names, grid, spare)
