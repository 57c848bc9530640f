"""Node features as a user gives them, and their join to the nodes by id."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from link_moe.errors import LinkMoeError, counted
from link_moe.graph.features import Features
from link_moe.graph.nodes import NodeIds
from link_moe.io.features.matrices import is_matrix_file, origin_of, read_features
from link_moe.io.features.recipes import Recipe, encode
from link_moe.io.features.table import find_table, match_table, read_node_table

log = logging.getLogger(__name__)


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
        if not len(absent := ids[found < 0]):
            return Features(self.rows.matrix[found])
        if self.id_column is None:
            raise LinkMoeError(f"{self.origin}: {self._lacks(absent[0])}")
        count = counted(len(absent), "node")
        log.info("%s: no row for %s, such as %r; their features are missing", self.origin, count, str(absent[0]))
        return Features(sparse.diags_array((found >= 0).astype(np.float32)) @ self.rows.matrix[found])

    def for_graph(self, nodes: NodeIds) -> Features:
        if nodes.side is not None and (both := {*nodes.ids[nodes.side]}.intersection(nodes.ids[~nodes.side], self.ids)):
            raise LinkMoeError(
                f"{self.origin}: {min(both)!r} names a source and a target, so its features could be either's; "
                "give the two sides different ids, such as u1 and i1"
            )
        return self.for_nodes(nodes.ids)

    def require_match(self, linked: np.ndarray) -> None:
        """Refuse features that belong to none of the nodes in the links."""
        unmatched = linked[self.nodes.find(linked) < 0]
        if len(unmatched) == len(linked) > 0:
            raise LinkMoeError(f"{self.origin}: no row matches a node in the links: {self._lacks(min(unmatched))}")
        if 2 * len(unmatched) > len(linked):
            counts = f"only {len(linked) - len(unmatched):,} of the {len(linked):,} linked nodes have features"
            log.warning("%s: %s: %s", self.origin, counts, self._lacks(min(unmatched)))

    def _lacks(self, node: str) -> str:
        if self.id_column is None:
            return f"node {node!r} has no row in the matrix, whose rows belong to the ids 0 to {len(self.nodes) - 1}"
        column = f"whose column {self.id_column} holds ids such as {self.ids[0]!r}"
        return f"node {node!r} has no row in the features, {column}; to join by another column, name it node_id"


@dataclass(frozen=True)
class FeatureSource:
    """A table joined by id, or a matrix whose row i belongs to the id `i`; in a file or in memory.

    For a new graph, `width` is that of the run's features, and `recipe` is their table's, if they were no matrix.
    """

    source: Any
    encoding: str = "utf-8"
    recipe: Recipe | None = None
    width: int | None = None

    def read(self, linked: Any = ()) -> NodeFeatures:
        """`linked` holds the ids that the links name, each once."""
        source, origin, recipe = self.source, origin_of(self.source), self.recipe
        is_table = isinstance(source, pd.DataFrame) or (isinstance(source, str | Path) and not is_matrix_file(source))
        expected = f"the run was trained on a matrix with {counted(self.width or 0, 'column')} of features"
        if recipe and not is_table:
            raise LinkMoeError(f"{origin}: the run was trained on a table of features, so give one, not a matrix")
        if self.width and is_table and not recipe:
            raise LinkMoeError(f"{origin}: {expected}, so give a .npy or .npz like it, not a table")
        if is_table:
            given = read_node_table(source, self.encoding, linked, recipe)
            table = match_table(given, linked, recipe) if recipe else find_table(given, linked)
            matrix, recipe = encode(table, recipe)
            nodes, key = NodeIds(table.ids.tolist()), given.label(table.key)
            features = NodeFeatures(origin, nodes, Features(matrix), key, recipe)
        else:
            rows = read_features(source)
            features = NodeFeatures(origin, NodeIds.numbered(rows.matrix.shape[0]), rows)
        if self.width not in (None, found := features.rows.matrix.shape[1]):
            raise LinkMoeError(f"{origin}: {expected}, but this one has {found:,}")
        features.require_match(np.asarray(linked, object))
        return features
