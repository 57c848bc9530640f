"""An expert's peak memory, from what it holds for each node, link and pair."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from link_moe.data.batches import BATCHES_PER_EPOCH
from link_moe.graph import Graph

_LIBRARIES = 800 * 10**6
# The weights, their gradient, Adam's two moments, and the best epoch's weights while better ones are copied.
_COPIES_OF_A_TABLE = 6
# A sparse matrix, on its way from SciPy to 64-bit indices. The backward pass adds its transpose.
_PER_ENTRY_IN_SCORING, _PER_ENTRY_IN_TRAINING = 10, 24


class Step(NamedTuple):
    """The sizes of a training step: the nodes that it encodes, their matrices' entries, and the pairs."""

    nodes: int
    entries: int
    pairs: int

    @classmethod
    def on_whole(cls, graph: Graph, batch_size: int | None) -> "Step":
        most = min(graph.num_links, graph.shape.budget.links_per_epoch)
        links = min(most, batch_size or math.ceil(most / BATCHES_PER_EPOCH))
        return cls(graph.num_nodes, 2 * graph.num_links + graph.num_nodes, 2 * links)


@dataclass(frozen=True)
class Footprint:
    """Counts of 4-byte values. With none given, the peak is what every expert needs: the libraries and the graph.

    Attributes:
        input_width: of its `NodeInput`, if it has one.
        table_width: what it learns for each node besides.
        per_node: activations and their gradients in a step, and likewise `per_pair`.
        per_node_in_scoring: activations, without gradients.
        passes_messages: whether it makes sparse matrices of the links, and `per_entry` what else a step holds of those.
        fixed: what does not shrink with a step: frozen or prepared work, and pieces of bounded size.
    """

    input_width: int = 0
    table_width: int = 0
    per_node: float = 0
    per_pair: float = 0
    per_node_in_scoring: float = 0
    passes_messages: bool = False
    per_entry: float = 0
    fixed: float = 0

    def peak(self, graph: Graph, step: Step) -> float:
        """In bytes."""
        nodes, entries = graph.num_nodes, 2 * graph.num_links + graph.num_nodes
        features, in_dropout = feature_values(graph)
        table = self.table_width + (0 if features else self.input_width)
        held = features + 8 * entries + _COPIES_OF_A_TABLE * table * nodes + self.fixed
        training = step.nodes * self.per_node + step.pairs * self.per_pair
        scoring = nodes * self.per_node_in_scoring
        if self.input_width:
            training += in_dropout * step.nodes / nodes
        if self.passes_messages:
            training += step.entries * (_PER_ENTRY_IN_TRAINING + self.per_entry)
            scoring += entries * (_PER_ENTRY_IN_SCORING + self.per_entry)
        return _LIBRARIES + 4 * (held + max(training, scoring))


def prepared_graphs(graph: Graph, folds: int) -> int:
    """How many a `FoldedExpert` holds at once: the whole graph's, and those of the folds whose turn it is."""
    limit = graph.shape.budget.all_folds_up_to
    return 1 + (folds if limit is None or graph.num_nodes <= limit else min(folds, 1))


def feature_values(graph: Graph) -> tuple[int, int]:
    """What the features take, and what their dropout and product add."""
    if graph.features is None:
        return 0, 0
    matrix = graph.features.matrix
    if isinstance(matrix, np.ndarray):
        return matrix.size, 2 * matrix.size
    return 5 * matrix.nnz + graph.num_nodes, 12 * matrix.nnz
