"""Node features as a user gives them, and their join to the nodes by id."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np

from link_moe.data.matrices import origin_of, read_features
from link_moe.data.nodes import NodeIds
from link_moe.errors import LinkMoeError
from link_moe.graph.features import Features

log = logging.getLogger(__name__)

_FEW_MATCHES = 0.5


@dataclass(frozen=True)
class NodeFeatures:
    """Row i of `rows` belongs to node i of `nodes`."""

    origin: str
    nodes: NodeIds
    rows: Features

    @property
    def ids(self) -> np.ndarray:
        return self.nodes.ids

    def for_nodes(self, ids: np.ndarray) -> Features:
        """One row for each id, in that order."""
        found = self.nodes.find(ids)
        if (found < 0).any():
            raise LinkMoeError(
                f"{self.origin}: node {str(ids[found < 0][0])!r} has no row in the feature matrix, "
                f"whose rows belong to the ids 0 to {len(self.nodes) - 1}"
            )
        return self.rows if np.array_equal(found, np.arange(len(self.nodes))) else Features(self.rows.matrix[found])

    def require_match(self, link_ids: np.ndarray) -> None:
        """Refuse features that belong to none of the nodes in the links."""
        linked = NodeIds.collected(link_ids.ravel()).ids
        unmatched = linked[self.nodes.find(linked) < 0]
        if len(unmatched) <= _FEW_MATCHES * len(linked):
            return
        examples = f"node {str(unmatched[0])!r} has no row, and the rows belong to ids such as {self.ids[0]!r}"
        if len(unmatched) == len(linked):
            raise LinkMoeError(f"{self.origin}: the features match no node in the links: {examples}")
        matched = len(linked) - len(unmatched)
        log.warning("%s: only %d of the %d linked nodes have features: %s", self.origin, matched, len(linked), examples)


def read_node_features(source: Any, encoding: str = "utf-8") -> NodeFeatures:
    rows = read_features(source)
    return NodeFeatures(origin_of(source), NodeIds.numbered(rows.matrix.shape[0]), rows)
