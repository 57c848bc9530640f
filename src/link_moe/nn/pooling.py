"""Sums of node vectors over one set of nodes per pair."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from link_moe.graph.kernels.sets import NodeSets
from link_moe.graph.sparse import Pattern, SparseMatrix
from link_moe.nn.layers import rows_of


def sum_over(sets: NodeSets, h: Tensor, weights: Tensor | None = None) -> Tensor:
    """[P, H]: each set's sum of h_w, times the weight of each member if those are given."""
    weights = h.new_ones(len(sets.members)) if weights is None else weights
    return SparseMatrix(Pattern(sets.indptr, sets.members, len(h), h.device), weights) @ h


def sum_mapped_over(sets: NodeSets, h: Tensor, transform: Callable[[Tensor], Tensor]) -> Tensor:
    """`sum_over(sets, transform(h))`, transforming only the nodes that are in some set."""
    used = np.zeros(len(h), dtype=bool)
    used[sets.members] = True
    rows = rows_of(h, np.flatnonzero(used))
    return sum_over(NodeSets(sets.indptr, (used.cumsum() - 1)[sets.members]), transform(rows))
