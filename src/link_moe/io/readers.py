"""The one entry for links and pairs, whatever file or Python object holds them."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from link_moe.errors import LinkMoeError
from link_moe.graph.nodes import NodeIds
from link_moe.io.adjacency import from_pyg, from_sparse, from_table, read_matrix_market, read_neighbours
from link_moe.io.columns import NO_LABEL, Columns, asked_names, choose_columns, has_column, named_ends, read_labels
from link_moe.io.formats import file_at
from link_moe.io.header import Expected
from link_moe.io.id_pairs import IdPairs, pairs_in
from link_moe.io.names import are_two_kinds, letters, places_of
from link_moe.io.networks import NETWORK_FORMATS, from_networkx, read_network
from link_moe.io.output import unguarded
from link_moe.io.tables import Stated, Table, from_frame, from_rows, read_table
from link_moe.tasks.dataset import PLAIN, ReadOptions

_READERS = {"mtx": read_matrix_market, "adjlist": read_neighbours, "sif": read_neighbours}
_READERS |= dict.fromkeys(NETWORK_FORMATS, read_network)
_COLUMNS = ("source", "target", "relation")
_FEW_PAIRS = 1000
_KONECT = re.compile(r"% (sym|asym|bip)\b")
_SNAP = re.compile(r"(?:.*\n){0,3}?# Directed graph")
_ATTRIBUTE = r"'{}': (?:np\.\w+\()?'?([^,'}})]*)"


def read_links(
    source: Any, options: ReadOptions = PLAIN, typed: bool = False, like: ReadOptions | None = None, ids: Any = ()
) -> tuple[Table, Columns, IdPairs]:
    """The rows of a file, a DataFrame, a sequence, a NetworkX graph, a SciPy sparse matrix or a PyG `Data`.

    `typed` rows must have a relation, and `ids` are nodes that they may name. `like` is how a run's own links were
    read: its columns come before the usual ones, where the table has them.
    """
    inherited = {flag: getattr(like, flag, None) for flag in _COLUMNS if getattr(options, flag) is None}
    as_the_run = ReadOptions.among(vars(options) | inherited)
    table = _table(source, options, Expected(named_ends, asked_names(as_the_run), pd.Index(ids, dtype=object)))
    if table.stated.ends is not None and (options.source, options.target) != (None, None):
        raise LinkMoeError(f"{table.origin}: has no columns for --source and --target to choose")
    options = as_the_run if all(has_column(table, column) for column in inherited.values()) else options
    if like is not None and like.time is not None and options.time is None:
        # A column's number is no name: the third column of a list of new links holds their scores.
        named = [name for name in (str(like.time), "time") if places_of(table.names, name)]
        is_numbered = not any(table.names) and has_column(table, like.time)
        options = replace(options, time=next(iter(named), like.time if is_numbered else None))
    if like is not None and str(like.graph_id).isdecimal() and not any(table.names):
        options = replace(options, graph_id=like.graph_id)
    columns = choose_columns(table, options, typed or table.stated.is_typed, like)
    return table, columns, pairs_in(table, columns, ids)


def read_pairs(
    source: Any, nodes: NodeIds, options: ReadOptions = PLAIN, like: ReadOptions = PLAIN, only_links: bool = False
) -> IdPairs:
    """Every row of pairs to score, in its order. `like` is how the links among these `nodes` were read.

    With `only_links`, rows that a label marks as no links are left out.
    """
    if options.relation is not None and not len(nodes.relations):
        raise LinkMoeError("the run's links have no types; leave out --relation")
    if nodes.graph_column is not None:
        options = replace(options, graph_id=options.graph_id or nodes.graph_column)
    if options == PLAIN and not len(nodes.relations) and (plain := _plain_pairs(source, like)):
        return plain
    ends = str(like.source or 0), str(like.target or 0)
    # Our own lists have the columns `source` and `target`, whichever way round a run took columns of those names.
    by_name = not any(map(str.isdecimal, ends)) and (are_two_kinds(*ends) or not {*map(letters, ends)} & {*_COLUMNS})
    label = like.label
    timed = ReadOptions(time=like.time if like.repeats else None, graph_id=like.graph_id)
    like = replace(timed, source=like.source, target=like.target) if by_name else timed
    table, columns, pairs = read_links(source, options, len(nodes.relations) > 0, like, nodes.ids)
    if table.separator or columns.graph is not None:
        relations = unguarded(pairs.relations, nodes.relations, pairs.origin)
        pairs = replace(pairs, names=unguarded(pairs.names, nodes.ids, pairs.origin), relations=relations)
    elif len(pairs) and not isinstance(source, str | Path):
        given = [table.values(end).astype(object) for end in (columns.source, columns.target)]
        pairs = replace(pairs, given=np.column_stack(given))
    pairs = in_either_order(table, options, pairs, nodes.relations)
    named = [column for column, name in enumerate(table.names) if name and column not in columns.roles.values()]
    named = [each for each in named if table.names[each] != "score"]  # in a list of ours, its sign says nothing
    label = options.label or (label if label == NO_LABEL or places_of(table.names, str(label)) else None)
    labels = read_labels(table, label, named)[1] if only_links else None
    return pairs if labels is None else pairs.take(np.flatnonzero(labels > 0))


def _plain_pairs(source: Any, like: ReadOptions) -> IdPairs | None:
    """A few pairs of texts or whole numbers. To make a table of them would take longer than to score them."""
    if (is_frame := isinstance(source, pd.DataFrame)) and (like.source or like.target or [*source] != [*_COLUMNS[:2]]):
        return None
    is_array = type(source) is np.ndarray and source.ndim == 2
    if not (is_frame or is_array or isinstance(source, list | tuple)) or not 0 < (size := len(source)) <= _FEW_PAIRS:
        return None
    rows = source.to_numpy(object).tolist() if is_frame else source.tolist() if is_array else source
    if not all(type(row) in (list, tuple) and len(row) == 2 and {*map(type, row)} <= {str, int} for row in rows):
        return None
    given = np.array(rows, object)
    names, ends = np.array([*map(str, given.flat)], object), np.arange(2 * size).reshape(-1, 2)
    origin = "DataFrame" if is_frame else "pairs"
    return IdPairs(origin, names, ends, np.arange(size), "row", given) if all(names) else None


def in_either_order(table: Table, options: ReadOptions, rows: IdPairs, relations: Any) -> IdPairs:
    """Three columns without names are head, relation, tail, unless only the last holds known `relations`."""
    known, is_assumed = set(relations), not any(table.names) and (options.source, options.relation) == (None, None)
    if known and is_assumed and known.isdisjoint(rows.relations) and not known.isdisjoint(last := rows.ids[:, 1]):
        return replace(IdPairs.of(rows.origin, rows.ids[:, 0], rows.relations, rows.places, rows.unit), relations=last)
    return rows


def own_features(source: Any) -> Any:
    """The `x` of a PyG `Data`, whose row i belongs to the id `i`. None for any other source."""
    return getattr(source, "x", None) if _is_from(source, "torch_geometric.data") else None


def _table(source: Any, options: ReadOptions, expected: Expected) -> Table:
    if isinstance(source, str | Path):
        file = file_at(source, options)
        if file.format in _READERS:
            return _READERS[file.format](file, options)
        table = read_table(file, options, expected)
    elif sparse.issparse(source):
        return from_sparse(source, "sparse matrix", options)
    elif _is_from(source, "torch_geometric.data"):
        return from_pyg(source, type(source).__name__, options)
    elif _is_from(source, "networkx.classes.graph"):
        return from_networkx(source).table(type(source).__name__, options)
    elif isinstance(source, pd.DataFrame):
        table, axes = from_frame(source, "DataFrame"), (str(axis.name or "") for axis in source.axes)
        if options.bipartite is None and are_two_kinds(*axes):  # as a crosstab of users and items has
            options = replace(options, bipartite=True, directed=None)
    else:
        table = from_rows(source, "pairs")
    return from_table(table, options) or _as_stated(table)


def _as_stated(table: Table) -> Table:
    """KONECT and SNAP say in a comment what kind of graph follows, Gephi in a column, and NetworkX appends a dict."""
    top = "" if table.cells is None else table.cells.text
    if table.separator == " " and len(table.names) == 3 and table.text(2).str.match(r"\{.*\}$").all():
        keys = dict.fromkeys(re.findall(r"'(\w+)': ", " ".join(table.text(2).unique()[:1000])))
        more = {key: table.text(2).str.extract(_ATTRIBUTE.format(key))[0] for key in keys}
        columns = [table.text(0), table.text(1), *more.values()]
        return replace(table, names=["source", "target", *more], values=columns.__getitem__)
    if konect := _KONECT.match(top):
        names = table.names if any(table.names) else ["source", "target", "weight", *table.names[3:]]
        return replace(
            table, names=names[: len(table.names)], stated=Stated(None, konect[1] == "asym", konect[1] == "bip")
        )
    if _SNAP.match(top):
        return replace(table, stated=Stated(one_way=True))
    for kinds in (table.text(column).str.lower() for column, name in enumerate(table.names) if letters(name) == "type"):
        if kinds.isin(["directed", "undirected"]).all():
            return replace(table, stated=Stated(one_way=kinds.eq("directed").to_numpy()))
    return table


def _is_from(value: Any, module: str) -> bool:
    """`isinstance` without importing the library."""
    return any(f"{kind.__module__}.".startswith(f"{module}.") for kind in type(value).__mro__)
