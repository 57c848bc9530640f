"""Which columns of a table hold the links' ends, times, relations and labels."""

import logging
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from link_moe.errors import LinkMoeError, counted
from link_moe.io import names as usual
from link_moe.io.cells import SAMPLE_ROWS, Row
from link_moe.io.tables import Table
from link_moe.io.times import is_date
from link_moe.tasks.dataset import ReadOptions

log = logging.getLogger(__name__)

NO_LABEL = "none"
_LABEL_WORDS = usual.TRUTHS | {"+": 1, "pos": 1, "positive": 1, "link": 1, "edge": 1, "-": 0, "neg": 0, "negative": 0}
_BLANKS = ["", "na", "nan", "null"]
_MOST_CLASSES = 10
_BY_FLAGS = "choose the two node ids with --source and --target"


@dataclass(frozen=True)
class Columns:
    source: int
    target: int
    time: int | None = None
    relation: int | None = None
    graph: int | None = None

    @property
    def roles(self) -> dict[str, int]:
        return {role: column for role, column in vars(self).items() if column is not None}


def named_ends(names: Row) -> list[int]:
    """The columns that usual names make the source and the target, or none. More than two leave it in doubt."""
    ends, sided = usual.usual_ends(names), usual.sided_ends(names)
    # In `drug,target,source` the last column says where the link was found.
    return sided if not ends or (sided[1:] == ends[1] and max(sided) < min(ends[0])) else ends[0] + ends[1]


def choose_columns(table: Table, options: ReadOptions, typed: bool, like: ReadOptions | None) -> Columns:
    """The columns asked for, else those with usual names, else the only ones left, or without names the first.

    `like` is how a run was read, whose sources must stay sources.
    """
    source, target, time = (find_column(table, getattr(options, flag), flag) for flag in ("source", "target", "time"))
    source, target = table.stated.ends or (source, target)
    relation = find_column(table, options.relation, "relation")
    if relation is None and typed:
        relation = _relation(table, [source, target])
    graph = find_column(table, options.graph_id, "graph-id")
    taken = [column for column in (source, target, time, relation, graph) if column is not None]
    if len(set(taken)) < len(taken):
        flags = "--source, --target, --time and --relation" if graph is None else "--source, --target and --graph-id"
        raise LinkMoeError(f"{table.origin}: {flags} need different columns")
    if source is None or target is None:
        names = ["" if column in (time, relation, graph) else name for column, name in enumerate(table.names)]
        free = [column for column in _named_ends(table, names, like) if column not in taken]
        free = free[-1 if source is not None else 0 :] or _other_ends(table, taken, [source, target].count(None))
        source, target = (free.pop(0) if end is None else end for end in (source, target))
    return Columns(source, target, time, relation, graph)


def _named_ends(table: Table, names: Row, like: ReadOptions | None) -> list[int]:
    found = named_ends(names)
    if len(found) > 2:
        raise LinkMoeError(f"{table.origin}: more than one column could be the source or the target; {_BY_FLAGS}")
    if like is not None and not usual.usual_ends(names):
        first = usual.kinds_of([str(like.source), str(like.target)])[0]
        return sorted(found, key=lambda column: (usual.kinds_of(names)[column] != first, column))
    return found


def _other_ends(table: Table, taken: list[int], missing: int) -> list[int]:
    names = table.names
    free = [column for column in range(table.has_index, len(names)) if column not in taken]
    while len(free) > missing and not names[free[0]] and (any(names) or not table.text(free[0]).any()):
        free = free[1:]  # the index that a DataFrame was saved with, or a margin
    if len(free) <= missing and sum(usual.folded(names[each]) not in usual.NEVER_ENDS for each in free) < missing:
        raise LinkMoeError(f"{table.origin}: expected two node ids in each row; {_choices(table)}")
    if len(free) > missing and (any(names) or table.cells is None):
        raise LinkMoeError(f"{table.origin}: {_BY_FLAGS}; {_choices(table)}. For a matrix, say --format matrix")
    if len(free) > missing and missing == 2:
        _require_pairs_first(table, free)
    return free


def _require_pairs_first(table: Table, free: list[int]) -> None:
    """Without names, the first two columns are the ends only if the later ones hold no more nodes."""
    assert table.cells is not None
    first, second, longer = table.text(free[0]), table.text(free[1]), table.cells.take(table.cells.widths > free[2])
    later = {cell for row in longer.head() for column, cell in enumerate(row) if cell and column in free[2:10]}
    shared = {cell for ends in (first, second) for cell in ends[ends.isin(later)].unique()}
    # Weights and times are numbers too, but they come in every row, and beside sources that repeat.
    are_nodes = 2 * len(shared) > len(later) > min(10, len(first) // 2)
    if np.ptp(table.cells.widths) or (are_nodes and first.is_unique):
        row = np.argmax(table.cells.widths != table.cells.widths[0])
        raise LinkMoeError(
            f"{table.place(row)}: the rows hold more than two ids. If each is a node and all its neighbours, "
            f"say --format adjlist; else {_BY_FLAGS}"
        )
    has_dates = any(all(map(is_date, ends.head(SAMPLE_ROWS))) for ends in (first, second))
    are_triples = are_nodes and not second.str.isdecimal().any()
    if has_dates or are_triples or any(not re.fullmatch(r"[-+]?[\d.,]+", cell) for cell in shared):
        raise LinkMoeError(f"{table.place(0)}: {_BY_FLAGS}; {_choices(table)}")


def _relation(table: Table, ends: list[int | None]) -> int:
    """The column with a usual name, else the one of three that is no end, else the middle one."""
    names = [usual.letters(name) for name in table.names]
    for name in (name for name in usual.RELATIONS if name in names):
        return names.index(name)
    taken, order = [*ends, *named_ends(table.names)], np.array([1, 2, 0]) + table.has_index
    free = [int(column) for column in order if column not in taken and len(names) == 3 + table.has_index]
    if not free or names[free[0]] in usual.NEVER_ENDS:
        raise LinkMoeError(f"{table.origin}: typed links need a column named relation; {_choices(table)}")
    return free[0]


def read_labels(table: Table, asked: str | int | None, unused: list[int]) -> tuple[int | None, np.ndarray | None]:
    """The column of labels, if there is one, and its values: above 0 for a link, and NaN for no word."""
    if asked == NO_LABEL:
        return None, None
    column = _label_column(table, unused) if asked is None else find_column(table, asked, "label")
    if column is None:
        return None, None
    if column not in unused:
        raise LinkMoeError(f"{table.origin}: --label needs a column of its own")
    values, way_out = numbers_in(table, column), f"--label {NO_LABEL} reads every row as a link"
    is_blank = table.text(column).str.lower().isin(_BLANKS).to_numpy()
    for row in np.flatnonzero(np.isnan(values) & (~is_blank | (2 * is_blank.sum() > len(table))))[:1]:
        cell = f"{table.text(column)[row]!r} in column {table.label(column)}"
        raise LinkMoeError(f"{table.place(row)}: {cell} does not say whether the pair is a link; {way_out}")
    if count := int(np.isnan(values).sum()):
        log.info("%s: left out %s with nothing in column %s", table.origin, counted(count, "row"), table.label(column))
    if count := int((values <= 0).sum()):
        found = f"column {table.label(column)} marks {counted(count, 'row')} as known non-links"
        log.info("%s: %s, which are never recommended; %s", table.origin, found, way_out)
    return column, values


def _label_column(table: Table, unused: list[int]) -> int | None:
    """A label or a sign comes before a weight. A column without a name could be either, or neither."""
    labels, weights, doubtful = [], [], []
    for column in unused:
        name = usual.letters(table.names[column])
        is_label, is_weight = usual.LABELS.fullmatch(name), usual.WEIGHTS.fullmatch(name)
        if not (is_label or is_weight or usual.MAY_BE_LABELS.fullmatch(name) or (1 < column < 12 and not name)):
            continue
        values = numbers_in(table, column)
        if table.stated.two_sided is False:  # the diagonal of a matrix says nothing of its links
            values = values[table.text(0) != table.text(1)]
        levels = pd.unique(values[~np.isnan(values)])
        if not len(levels) or np.isnan(values).mean() > 0.5 + table.text(column).eq("").mean():
            continue  # words, such as the captions that Gephi calls labels
        is_binary = np.isin(levels, (-1, 0, 1)).all()
        says_no = (levels.min() < 0 < levels.max() and name != "y") or (is_binary and levels.min() < 1 == levels.max())
        if is_label and (is_binary or says_no):
            labels.append(column)
        elif is_weight and says_no:
            weights.append(column)
        elif says_no or (is_label and levels.min() <= 0 and len(levels) <= _MOST_CLASSES):
            doubtful.append(column)
    for label in map(table.label, labels[1:2] if labels else doubtful[:1]):
        raise LinkMoeError(
            f"{table.origin}: column {label} may say which rows are not links. If those above 0 are the links, "
            f"say --label {label}; if all are, say --label {NO_LABEL}"
        )
    return next(iter(labels + weights), None)


def numbers_in(table: Table, column: int) -> np.ndarray:
    """NaN for what is neither a number nor a word such as `yes`."""
    codes, distinct = pd.factorize(table.text(column))
    cells = distinct.str.strip().str.lower().str.replace(",", ".").str.replace("\u2212", "-")
    words = pd.Series(_LABEL_WORDS, dtype=float).reindex(
        cells.str.replace(r"^no[nt]?\W?_?(link|edge)$", "no", regex=True)
    )
    values = np.where(words.isna(), pd.to_numeric(cells, errors="coerce"), words)
    # A link may lack its weight, and a column may mark the non-links alone.
    if usual.WEIGHTS.fullmatch(usual.letters(table.names[column])) or not (values > 0).any():
        values[cells.isin(_BLANKS)] = 1
    return values[codes]


def find_column(table: Table, column: str | int | None, flag: str) -> int | None:
    if column is None:
        return None
    matches = usual.places_of(table.names, str(column)) if column != "" else []
    if len(matches) > 1:
        raise LinkMoeError(f"{table.origin}: more than one column is named {column!r}; give --{flag} a number")
    if matches:
        return matches[0]
    if str(column).isdecimal() and 1 <= int(column) <= len(table.names) - table.has_index:
        return int(column) - 1 + table.has_index
    raise LinkMoeError(f"{table.origin}: no column {column!r} for --{flag}; {_choices(table)}")


def has_column(table: Table, column: str | int | None) -> bool:
    is_number = str(column).isdecimal() and int(str(column)) <= len(table.names) - table.has_index
    return column in (None, NO_LABEL) or is_number or bool(usual.places_of(table.names, str(column)))


def asked_names(options: ReadOptions) -> list[str]:
    columns = (
        options.source,
        options.target,
        options.time,
        options.relation,
        options.label,
        options.weight,
        options.graph_id,
    )
    return [str(column) for column in columns if column not in (None, NO_LABEL) and not str(column).isdecimal()]


def _choices(table: Table) -> str:
    if any(table.names):
        return f"the columns are {usual.listed([repr(name) for name in table.names if name])}"
    return f"found {counted(len(table.names) - table.has_index, 'column')} without a header"
