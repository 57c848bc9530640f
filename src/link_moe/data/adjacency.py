"""Reading links between numbered nodes: Matrix Market files, SciPy sparse matrices and PyG's `Data`."""

import io
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from link_moe import files
from link_moe.data import limits
from link_moe.data.id_pairs import IdPairs
from link_moe.data.reading import Reading
from link_moe.data.rows import decoded, read_bytes
from link_moe.errors import LinkMoeError, counted

log = logging.getLogger(__name__)


def read_matrix_market(path: Path, reading: Reading, *, quiet: bool) -> IdPairs:
    from scipy.io import mminfo, mmread

    content = decoded(path, read_bytes(path, limits.MOST_TEXT_BYTES), reading.encoding).rstrip().encode() + b"\n"
    with files.reading(path, "Matrix Market"):
        height, width, entries, *_ = mminfo(io.BytesIO(content))
        _require_readable((height, width), entries, str(path), reading)
        matrix = sparse.coo_array(mmread(io.BytesIO(content)))
    return replace(from_sparse(matrix, str(path), reading, quiet, first_id=1), given=None)


def from_sparse(matrix: Any, origin: str, reading: Reading, quiet: bool, first_id: int = 0) -> IdPairs:
    """Every entry but a stored zero links its row to its column."""
    _require_readable(matrix.shape, matrix.nnz, origin, reading)
    entries = matrix.tocoo()
    ends = np.stack([entries.row, entries.col], axis=1)[entries.data != 0].astype(np.int64)
    if not quiet and (entries.data != 1).any():
        log.info("%s: not used: the entries' values, but that a zero is no link", origin)
    return _numbered(ends, max(matrix.shape), first_id, origin, reading, quiet)


def from_pyg(data: Any, origin: str, reading: Reading, quiet: bool) -> IdPairs:
    edge_index = getattr(data, "edge_index", None)
    if edge_index is None or edge_index.ndim != 2 or len(edge_index) != 2 or edge_index.is_floating_point():
        raise LinkMoeError(f"{origin}: expected a PyG Data with an edge_index of integers, of shape [2, links]")
    ends, num_nodes = edge_index.cpu().numpy().T.astype(np.int64), int(data.num_nodes)
    _require_readable((num_nodes, num_nodes), len(ends), origin, reading)
    for node in ends[(ends < 0) | (ends >= num_nodes)][:1]:
        raise LinkMoeError(f"{origin}: edge_index holds node {node}, but num_nodes is {num_nodes:,}")
    if reading.bipartite and len(ends) and _is_symmetric(ends, num_nodes):
        raise LinkMoeError(f"{origin}: for --bipartite, edge_index must hold each link once, from the first side")
    return _numbered(ends, num_nodes, 0, origin, reading, quiet)


def _require_readable(shape: tuple[int, ...], entries: int, origin: str, reading: Reading) -> None:
    if (reading.source, reading.target, reading.time) != (None, None, None):
        raise LinkMoeError(f"{origin}: has no columns for --source, --target or --time to choose; give a table")
    if reading.relation is not None or reading.typed:
        raise LinkMoeError(f"{origin}: has no column of relations; give typed links as a table")
    limits.require_at_most(limits.MOST_DECLARED_NODES, max(shape), "nodes", origin)
    limits.require_at_most(limits.MOST_ROWS, entries, "entries", origin)
    if len(shape) != 2:
        raise LinkMoeError(f"{origin}: expected a matrix, not an array of shape {shape}")
    if shape[0] != shape[1] and not reading.bipartite:
        raise LinkMoeError(
            f"{origin}: the matrix is {shape[0]:,} by {shape[1]:,}, so its rows and columns are different nodes; "
            "add --bipartite"
        )


def _is_symmetric(ends: np.ndarray, num_nodes: int) -> bool:
    return np.array_equal(np.sort(ends @ [num_nodes, 1]), np.sort(ends @ [1, num_nodes]))


def _numbered(ends: np.ndarray, num_nodes: int, first_id: int, origin: str, reading: Reading, quiet: bool) -> IdPairs:
    # Between two sides, (i, j) and (j, i) are different links.
    are_directed = reading.bipartite or not _is_symmetric(ends, num_nodes)
    if not are_directed:
        ends = ends[ends[:, 0] >= ends[:, 1]]  # the triangle that Matrix Market stores
    if not quiet:
        log.info("%s: read %s, with ids from %d", origin, counted(len(ends), "link"), first_id)
    names = np.array([str(node + first_id) for node in range(num_nodes)], dtype=object)
    listed_nodes = None if reading.bipartite else names
    pairs = IdPairs(origin, names[ends], np.arange(len(ends)) + first_id, "entry", ends, listed_nodes=listed_nodes)
    return pairs.as_asked(reading, are_directed, quiet)
