"""Sums of messages that are scaled by a vector of their link's relation."""

from dataclasses import dataclass

import numpy as np

from link_moe.graph import Graph
from link_moe.graph.kernels.parallel import group_by, kernel


@dataclass(frozen=True)
class Inbox:
    """Row i hears from `senders[indptr[i]:indptr[i + 1]]`, by the relations at the same places."""

    indptr: np.ndarray
    senders: np.ndarray
    relations: np.ndarray

    @classmethod
    def of(cls, graph: Graph) -> "Inbox":
        """A row for each node. The triple (h, r, t) reaches t by relation r, and h by its inverse r + R."""
        assert graph.edge_type is not None
        (head, tail), relation = graph.edge_index.cpu().numpy(), graph.edge_type.cpu().numpy()
        indptr, order = group_by(np.concatenate([tail, head]), graph.num_nodes)
        senders, relations = np.concatenate([head, tail]), np.concatenate([relation, relation + graph.num_relations])
        return cls(indptr, senders[order].astype(np.int32), relations[order].astype(np.int32))

    @property
    def receivers(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.indptr) - 1), np.diff(self.indptr))


@kernel
def scaled_sums(
    indptr: np.ndarray, senders: np.ndarray, relations: np.ndarray, table: np.ndarray, scales: np.ndarray
) -> np.ndarray:
    sums = np.zeros((len(indptr) - 1, table.shape[1]), table.dtype)
    for row in range(len(sums)):
        for entry in range(indptr[row], indptr[row + 1]):
            sender, relation = senders[entry], relations[entry]
            for unit in range(table.shape[1]):
                sums[row, unit] += table[sender, unit] * scales[relation, unit]
    return sums


@kernel
def scaled_sums_gradient(
    indptr: np.ndarray,
    senders: np.ndarray,
    relations: np.ndarray,
    table: np.ndarray,
    scales: np.ndarray,
    gradient: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    for_table, for_scales = np.zeros_like(table), np.zeros_like(scales)
    for row in range(len(gradient)):
        for entry in range(indptr[row], indptr[row + 1]):
            sender, relation = senders[entry], relations[entry]
            for unit in range(table.shape[1]):
                for_table[sender, unit] += gradient[row, unit] * scales[relation, unit]
            for unit in range(table.shape[1]):
                for_scales[relation, unit] += gradient[row, unit] * table[sender, unit]
    return for_table, for_scales
