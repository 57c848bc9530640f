"""A table of nodes: its column of ids, and which columns are features, by themselves or as in an earlier table."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from link_moe.errors import LinkMoeError, nearest_name
from link_moe.graph.nodes import IN_GRAPH
from link_moe.io.columns import find_column
from link_moe.io.formats import file_at
from link_moe.io.header import Expected, is_value
from link_moe.io.id_pairs import in_graphs
from link_moe.io.names import folded, id_rank, listed, may_number_rows, names_ids, places_of
from link_moe.io.tables import TABLE_FORMATS, Table, from_frame, read_table, require_few_features
from link_moe.tasks.dataset import ReadOptions

log = logging.getLogger(__name__)

_TOTALS = r"(?i)(grand )?(totals?|sum):?"


@dataclass(frozen=True)
class NodeTable:
    source: Table
    rows: np.ndarray  # in the order of their ids
    key: int  # the column of ids
    features: list[int]

    @classmethod
    def of(cls, source: Table, linked: Any, key: int, features: list[int]) -> "NodeTable":
        ids, label = source.text(key), source.label(key)
        for row in np.flatnonzero(ids == "")[:1]:
            raise LinkMoeError(f"{source.place(row)}: the node's id is missing from column {label}")
        for row in np.flatnonzero(ids.duplicated())[:1]:
            raise LinkMoeError(
                f"{source.place(row)}: a second row for node {ids[row]!r}, after {source.unit} "
                f"{source.places[np.argmax(ids == ids[row])]} (the ids are read from column {label})"
            )
        totals = [row for row in np.flatnonzero(ids.str.fullmatch(_TOTALS)) if ids[row] not in linked]
        for row in totals:
            log.info("%s: skipped %r as a row of sums, since no link names it", source.place(row), ids[row])
        order = np.argsort(ids.to_numpy(object))
        return cls(source, order[~np.isin(order, totals)], key, features)

    @property
    def ids(self) -> np.ndarray:
        return self.source.text(self.key).to_numpy(object)[self.rows]


def read_node_table(source: Any, encoding: str, linked: Any, encoder: dict[str, Any] | None) -> Table:
    """A later table may have too few rows to show its header, so the names in the `encoder` of an earlier one count."""
    earlier = {folded(name) for name in (encoder["names"] if encoder else ()) if name}

    def usual(row: list[str]) -> list[int]:
        known = [index for index, name in enumerate(row) if folded(name) in earlier and not is_value(name)]
        return known or [index for index, name in enumerate(row) if names_ids(name)]

    if isinstance(source, pd.DataFrame):
        table = from_frame(source, "features")
    else:
        file = file_at(source, options := ReadOptions(encoding=encoding))
        if file.format not in TABLE_FORMATS:
            raise LinkMoeError(f"{source}: is no table; save features as CSV, .xlsx, Parquet, .jsonl, .npy or .npz")
        separator = encoder["separator"] if encoder else None
        table = read_table(file, options, Expected(usual, earlier, pd.Index(linked, dtype=object), True, separator))
    require_few_features(table.origin, len(table), len(table.names))
    if not len(table) or len(table.names) < 2:
        raise LinkMoeError(f"{table.origin}: found no row with a node's id and its features")
    if table.cells is None:
        return _with_vectors_spread(table)
    # Between spaces, nothing shows which cell is the one left out. A lone cell is as likely a footnote as a node.
    is_short = table.cells.widths < len(table.names) if table.separator == " " else table.cells.sizes == 1
    for row in np.flatnonzero(is_short & bool(table.separator))[:1]:
        raise LinkMoeError(f"{table.place(row)}: expected {len(table.names)} cells, found {table.cells.widths[row]}")
    return table


def with_graphs_in_ids(table: Table, graph_id: str | int, linked: Any) -> Table:
    """In a collection, a node is known by its graph and its own id. The graph's column is then no feature."""
    graph = find_column(table, graph_id, "graph-id")
    assert graph is not None
    key = _id_column(
        table,
        [each for each in _used_columns(table) if each != graph] or [graph],
        [each.rpartition(IN_GRAPH)[0] for each in linked],
    )
    ids = in_graphs(table, graph, table.text(key)).where(table.text(key) != "", "")
    changed, names = {key: ids, graph: pd.Series([""] * len(table), dtype="str")}, {key: "node_id", graph: ""}
    return replace(
        table,
        names=[names.get(index, name) for index, name in enumerate(table.names)],
        values=lambda index: changed[index] if index in changed else table.values(index),
    )


def _with_vectors_spread(table: Table) -> Table:
    """A column of embeddings becomes one for each of their numbers."""
    columns = [(name, table.values(index)) for index, name in enumerate(table.names)]
    for index, (name, values) in reversed([*enumerate(columns)][table.has_index :]):
        vectors = [each for each in values if np.ndim(each) == 1] if values.dtype == object else []
        if len({*map(len, vectors)}) == 1 and np.array(vectors).dtype.kind == "f" and (size := len(vectors[0])):
            require_few_features(table.origin, len(table), len(columns) + size)
            rows = np.array([each if np.ndim(each) else [np.nan] * size for each in values])
            columns[index : index + 1] = [(f"{name}[{place}]", pd.Series(each)) for place, each in enumerate(rows.T)]
    return replace(table, names=[name for name, _ in columns], values=lambda index: columns[index][1])


def find_table(table: Table, linked: Any) -> NodeTable:
    used = _used_columns(table)
    key = _id_column(table, used, linked)
    features = [index for index, name in enumerate(table.names) if index != key and (name or index in used)]
    return NodeTable.of(table, linked, key, [index for index in features if not _numbers_rows(table, index, used)])


def match_table(table: Table, linked: Any, encoder: dict[str, Any]) -> NodeTable:
    """Its features are those of the table that made the encoder: by name, or by position unless both have a header."""
    names, earlier, used = table.names, encoder["names"], _used_columns(table)
    wanted = [step["position"] for step in encoder["steps"]]
    by_name = [position for position in (encoder["key"], *wanted) if earlier[position] and any(names)]
    found = {}
    for position in by_name:
        # A repeated name goes by its order. A column of embeddings may be empty, and so not spread.
        name, order = earlier[position], earlier[:position].count(earlier[position])
        if places := places_of(names, name)[order:] or places_of(names, name.rpartition("[")[0] or name)[order:]:
            found[position] = places[0]
        elif position in wanted:
            hint = nearest_name(name, {*names} - {*earlier})
            raise LinkMoeError(f"{table.origin}: the header lacks the column {name!r} of the run's table{hint}")
    if not (spare := [index for index in used if index not in map(found.get, wanted)]):
        raise LinkMoeError(f"{table.origin}: the header lacks a column of node ids, such as 'id'")
    key = found[encoder["key"]] if encoder["key"] in found else _id_column(table, spare, linked)
    columns = [found.get(position, position - encoder["key"] + key) for position in wanted]
    if not all(0 <= column < len(names) for column in columns):
        raise LinkMoeError(f"{table.origin}: lacks a column of the run's table; without a header, they go by position")
    if extra := [
        table.label(index) for index in used if index not in (key, *columns) and (names[index] or index > key)
    ]:
        log.info("%s: left out the columns that the run's table had not: %s", table.origin, listed(extra))
    return NodeTable.of(table, linked, key, columns)


def _used_columns(table: Table) -> list[int]:
    return [index for index in range(len(table.names)) if table.text(index).ne("").any()] or [0]


def _id_column(table: Table, used: list[int], linked: Any) -> int:
    """The one named `id` or the like, else one such as `user_id` or `name` that holds linked nodes, else the first.

    Row numbers are the ids unless the column after them names as many of the linked nodes.
    """
    surest = min(used, key=lambda index: id_rank(table.names[index]))
    if id_rank(table.names[surest]) < id_rank(""):
        return surest
    front = used[1::-1] if _numbers_rows(table, used[0], used) and any(table.names) else used[:1]
    named = [index for index in used if names_ids(table.names[index])]
    matches = {index: pd.Index(table.text(index).unique()).isin(linked).sum() for index in (*named, *front)}
    best = max(front, key=matches.__getitem__) if matches[front[0]] else used[0]
    least = matches[best] / (2 if best == used[0] and len(front) > 1 else 1)  # row numbers match by chance
    return next((index for index in named if matches[index] > least), best)


def _numbers_rows(table: Table, index: int, used: list[int]) -> bool:
    cells, name = table.text(index), table.names[index]
    return may_number_rows(name) and bool(name or index == used[0]) and cells.str.isdecimal().all() and cells.is_unique
