"""Node features as a user gives them, and their join to the nodes by id."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from link_moe.data.feature_tables.cells import read_cells
from link_moe.data.feature_tables.matching import match_table
from link_moe.data.feature_tables.recipes import Recipe, encode, layout_of
from link_moe.data.feature_tables.table import find_table
from link_moe.data.matrices import is_matrix_file, origin_of, read_features
from link_moe.data.nodes import NodeIds
from link_moe.errors import LinkMoeError, counted
from link_moe.graph.features import Features

log = logging.getLogger(__name__)

_FEW_MATCHES = 0.5


@dataclass(frozen=True)
class NodeFeatures:
    """Row i of `rows` belongs to node i of `nodes`."""

    origin: str
    nodes: NodeIds
    rows: Features
    id_column: str | None = None  # a matrix has none
    recipe: Recipe | None = field(default=None, repr=False)  # how a table became `rows`, in values fit for JSON

    @property
    def ids(self) -> np.ndarray:
        return self.nodes.ids

    def for_nodes(self, ids: np.ndarray) -> Features:
        """One row for each id, in that order. A table may lack some, whose features are then all missing."""
        found = self.nodes.find(ids)
        if np.array_equal(found, np.arange(len(self.nodes))):
            return self.rows
        absent = ids[found < 0]
        if not len(absent):
            return Features(self.rows.matrix[found])
        if self.id_column is None:
            raise LinkMoeError(
                f"{self.origin}: node {str(absent[0])!r} has no row in the feature matrix, {self._whose_rows}"
            )
        count = counted(len(absent), "node")
        log.info("%s: no row for %s, such as %r; their features are missing", self.origin, count, str(absent[0]))
        return Features(sparse.diags_array((found >= 0).astype(np.float32)) @ self.rows.matrix[found])

    def require_match(self, link_ids: np.ndarray) -> None:
        """Refuse features that belong to none of the nodes in the links."""
        linked = pd.unique(link_ids.ravel())
        unmatched = linked[self.nodes.find(linked) < 0]
        if len(unmatched) <= _FEW_MATCHES * len(linked):
            return
        examples = f"node {str(min(unmatched))!r} has no row in the features, {self._whose_rows}"
        if len(unmatched) == len(linked):
            raise LinkMoeError(f"{self.origin}: no row matches a node in the links: {examples}")
        matched = len(linked) - len(unmatched)
        log.warning("%s: only %d of the %d linked nodes have features: %s", self.origin, matched, len(linked), examples)

    @property
    def _whose_rows(self) -> str:
        if self.id_column is None:
            return f"whose rows belong to the ids 0 to {len(self.nodes) - 1}"
        return (
            f"whose column {self.id_column} holds ids such as {self.ids[0]!r}; "
            "to join by another column, name it node_id"
        )


def read_node_features(source: Any, encoding: str = "utf-8", recipe: Recipe | None = None) -> NodeFeatures:
    """From a table joined by id, or from a matrix whose row i belongs to the id `i`; in a file or in memory.

    With the `recipe` of an earlier table, the rows have that table's columns.
    """
    origin = origin_of(source)
    if _is_table(source):
        given = source if isinstance(source, pd.DataFrame) else Path(source)
        cells = read_cells(given, encoding, recipe["separator"] if recipe else None)
        table = match_table(cells, layout_of(recipe)) if recipe else find_table(cells)
        matrix, recipe = encode(table, recipe)
        return NodeFeatures(origin, NodeIds(table.ids.tolist()), Features(matrix), table.label(table.key), recipe)
    if recipe:
        raise LinkMoeError(
            f"{origin}: the run was trained on a table of features, so give one with its columns, not a matrix"
        )
    rows = read_features(source)
    return NodeFeatures(origin, NodeIds.numbered(rows.matrix.shape[0]), rows)


def read_features_for_run(source: Any, encoding: str, recipe: Recipe | None, width: int) -> NodeFeatures:
    """A new graph's features, for a run whose own had `width` columns, and were a matrix if they have no `recipe`."""
    expected = f"the run was trained on a matrix with {counted(width, 'column')} of features"
    if recipe is None and _is_table(source):
        raise LinkMoeError(f"{origin_of(source)}: {expected}, so give a .npy or .npz like it, not a table")
    features = read_node_features(source, encoding, recipe)
    if (found := features.rows.matrix.shape[1]) != width:
        raise LinkMoeError(f"{features.origin}: {expected}, but this one has {found:,}")
    return features


def _is_table(source: Any) -> bool:
    return isinstance(source, pd.DataFrame) or (isinstance(source, str | Path) and not is_matrix_file(Path(source)))
