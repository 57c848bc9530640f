"""Links that are given node by node: as a matrix with numbers or names, a list of neighbours, or PyG's `Data`."""

import io
import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from link_moe.errors import LinkMoeError
from link_moe.files import reading
from link_moe.io import limits
from link_moe.io.cells import SAMPLE_ROWS, SEPARATOR_NAMES, cut, separator_of
from link_moe.io.formats import File
from link_moe.io.header import BITS, Expected, without_comments
from link_moe.io.tables import Stated, Table
from link_moe.tasks.dataset import ReadOptions

_HEADER = re.compile(r"(?i)(source|node|id|user)\w* (targets?|neighbou?rs?|friends|adjacent|items)\w*")
_COMMAND_LINE = re.compile(r"\A#(?=.*\n# GMT )")  # NetworkX's first comment has no space after its sign


def read_matrix_market(file: File, options: ReadOptions) -> Table:
    from scipy.io import mminfo, mmread

    content = file.text(limits.MOST_TEXT_BYTES).rstrip().encode() + b"\n"
    with reading(file.origin, "Matrix Market"):
        height, width, entries, *_ = mminfo(io.BytesIO(content))
        _require_size((height, width), entries, file.origin)
        matrix = sparse.coo_array(mmread(io.BytesIO(content)))
    return from_sparse(matrix, file.origin, options, first_id=1)


def from_sparse(matrix: Any, origin: str, options: ReadOptions, first_id: int = 0) -> Table:
    _require_size(matrix.shape, matrix.nnz, origin)
    rows, columns = (np.arange(size) + first_id for size in matrix.shape)
    return _from_matrix(matrix.tocoo(), rows, columns, origin, options)


def from_pyg(data: Any, origin: str, options: ReadOptions) -> Table:
    edge_index = getattr(data, "edge_index", None)
    if edge_index is None or edge_index.ndim != 2 or len(edge_index) != 2 or edge_index.is_floating_point():
        raise LinkMoeError(f"{origin}: expected a PyG Data with an edge_index of integers, of shape [2, links]")
    ends, count = edge_index.cpu().numpy().T.astype(np.int64), int(data.num_nodes)
    _require_size((count, count), len(ends), origin)
    for node in ends[(ends < 0) | (ends >= count)][:1]:
        raise LinkMoeError(f"{origin}: edge_index holds node {node}, but num_nodes is {count:,}")
    nodes, weights = np.arange(count), getattr(data, "edge_weight", None)
    weights = (
        np.array(weights.tolist()) if weights is not None and np.shape(weights) == (len(ends),) else np.ones(len(ends))
    )
    matrix = sparse.coo_array((weights, ends.T), (count, count))
    if options.bipartite:  # the sides share one numbering, so a node without links has no side
        if len(ends) and not (matrix != matrix.T).nnz:
            raise LinkMoeError(f"{origin}: for --bipartite, edge_index must hold each link once, from the first side")
        return Table.of_links(origin, "edge", ends.T, _weighted(weights))
    return _from_matrix(matrix, nodes, nodes, origin, options)


def _require_size(shape: tuple[int, ...], entries: int, origin: str) -> None:
    limits.require_at_most(limits.MOST_DECLARED_NODES, max(shape), "nodes", origin)
    limits.require_at_most(limits.MOST_ROWS, entries, "entries", origin)
    if len(shape) != 2:
        raise LinkMoeError(f"{origin}: expected a matrix, not an array of shape {shape}")


def _from_matrix(matrix: Any, rows: np.ndarray, columns: np.ndarray, origin: str, options: ReadOptions) -> Table:
    """Every entry but a zero links its row to its column. `rows` and `columns` are their ids."""
    for entry in np.flatnonzero(~np.isfinite(matrix.data))[:1]:
        place = f"row {rows[matrix.row[entry]]}, column {columns[matrix.col[entry]]}"
        raise LinkMoeError(f"{origin}, {place}: the entry is not a finite number; write 0 where there is no link")
    values = np.abs(matrix.data) if np.iscomplexobj(matrix.data) else matrix.data.astype(np.float64)
    row, column, values = (each[values != 0] for each in (*np.array(matrix.coords, np.int64), values))
    two_sided = not np.array_equal(rows, columns) if options.bipartite is None else options.bipartite
    one_way = None
    if not two_sided and np.array_equal(rows, columns):
        there, back = (np.sort((u * len(rows) + v) * 2 + (values > 0)) for u, v in ((row, column), (column, row)))
        if np.array_equal(there, back):
            row, column, values, one_way = *(each[row >= column] for each in (row, column, values)), False
        elif (row < column).any() and (row > column).any():  # one triangle is also how undirected links are stored
            one_way = True
    sides = rows.astype(str).tolist(), columns.astype(str).tolist()
    stated = {"one_way": one_way, "two_sided": two_sided, "nodes": sides[0] + sides[1], "sides": sides}
    return Table.of_links(origin, "entry", (rows[row], columns[column]), _weighted(values), **stated)


def _weighted(values: np.ndarray) -> dict[str, np.ndarray]:
    return {"weight": values} if (values != 1).any() else {}


def from_table(table: Table, options: ReadOptions) -> Table | None:
    """None if the table is no matrix. Its first column names its rows, unless it is square without that."""
    is_asked = options.format is not None and options.format.lower().startswith("matrix")
    if len(table) < 2 or not (
        is_asked or (options.source, options.target, options.time, options.relation) == (None,) * 4
    ):
        return None
    start = int(table.has_index)
    for key in (*range(start + 1), None) if any(table.names) else [None]:
        columns = range(start if key is None else key + 1, len(table.names))
        names = pd.Index([table.names[each] or str(place) for place, each in enumerate(columns)])
        ids = pd.Index(table.text(key)) if key is not None else names if len(names) == len(table) else pd.Index([""])
        if len(names) < 3 or not names.is_unique or "" in ids or not ids.is_unique:
            continue
        names = ids if names.equals("X" + ids) else names  # R's names for numbers
        is_square = len(ids) == len(names) and ids.isin(names).all()
        is_binary = all(table.text(each).head(SAMPLE_ROWS).isin(BITS).all() for each in columns)
        if (
            (is_square and key is not None)
            or is_binary
            or (is_asked and not (key == 0 < start and table.values(1).dtype.kind == "O"))
        ):
            shared = ids[ids.isin(names) & ~ids.str.isdecimal()]
            if options.bipartite is None and len(ids) / 2 < len(shared) and not is_square:
                raise LinkMoeError(f"{table.origin}: most rows have a column's name; say --bipartite true or false")
            order = names.get_indexer(ids) if is_square else np.arange(len(names))
            matrix = sparse.hstack([_matrix_column(table.text(columns[each])) for each in order], format="coo")
            return _from_matrix(matrix, ids.to_numpy(object), names.to_numpy(object)[order], table.origin, options)
    if is_asked:
        raise LinkMoeError(f"{table.origin}: a matrix needs a name of its own for each row and each column")
    return None


def _matrix_column(cells: pd.Series) -> sparse.coo_array:
    codes, distinct = pd.factorize(cells)
    values = [BITS.get(cell, cell.replace(",", ".")) for cell in distinct]
    return sparse.coo_array(pd.to_numeric(pd.Series(values), errors="coerce").to_numpy(np.float64)[codes, None])


def read_neighbours(file: File, options: ReadOptions) -> Table:
    """Each row is a node and all its neighbours. In Cytoscape's SIF, their interaction stands between."""
    expected, is_sif = Expected(lambda row: [], lists_nodes=True), file.format == "sif"
    text = _COMMAND_LINE.sub("# ", file.text(limits.MOST_TEXT_BYTES))
    if not re.search(r"^(?![#%]|[^\d]*$).*[^\d\s,:;\[\]\"]", text, re.MULTILINE):  # numbers, however they are listed
        text, options = re.sub(r'[,:;\[\]"]', " ", text), replace(options, separator=options.separator or " ")
    separator = options.separator or (("\t" if "\t" in text else " ") if is_sif else separator_of(text, expected.rank))
    cells = without_comments(cut(file.origin, text, SEPARATOR_NAMES.get(separator, separator)), expected)
    has_header = any(_HEADER.fullmatch(f"{row[0]} {row[-1]}") for row in cells.head(1))
    cells = cells.take(slice(has_header if options.header is None else options.header, None))
    nodes = cells.column(0)
    nodes = nodes.str[:-1] if nodes.str.endswith(":").all() else nodes
    for row in np.flatnonzero((nodes == "") | ((cells.widths == 2) & is_sif))[:1]:
        raise LinkMoeError(f"{cells.place(row)}: expected a node, {'an interaction, ' * is_sif}and its neighbours")
    counts = np.maximum(cells.widths - 1 - is_sif, 0)
    limits.require_at_most(limits.MOST_ROWS, counts.sum(), "links", file.origin)
    rows = np.repeat(np.arange(len(cells)), counts)
    targets = cells.at(np.arange(len(rows)) + (cells.starts + 1 + is_sif - (counts.cumsum() - counts))[rows])
    rows, targets = rows[targets != ""], targets[targets != ""]
    columns = [each.reset_index(drop=True) for each in (nodes[rows], *[cells.column(1)[rows]] * is_sif, targets)]
    listed = nodes.tolist()
    stated = Stated((0, 1 + is_sif), nodes=listed, sides=(listed if options.bipartite and not is_sif else (), ()))
    names = ["", *["interaction"] * is_sif, ""]
    return Table(file.origin, names, cells.places[rows], columns.__getitem__, "line", stated=stated)
