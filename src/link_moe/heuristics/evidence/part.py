"""One kind of evidence."""

from typing import NamedTuple, Protocol

import numpy as np

from link_moe.graph import Budget, Pairs
from link_moe.graph.features import Matrix
from link_moe.graph.kernels.rows import compact_rows

Columns = list[np.ndarray]


class Description(NamedTuple):
    """Columns [P] about the whole pair, and the same columns as seen from each end."""

    whole: Columns
    from_source: Columns
    from_target: Columns


class Part(Protocol):
    def describe(self, pairs: Pairs) -> Description: ...


def view_of(rows: Matrix, budget: Budget) -> Matrix:
    """Unit rows, in the form in which they are kept for `row_dots`."""
    return compact_rows(rows) if budget.compact_views else rows


def both_ways(pairs: Pairs) -> tuple[Pairs, Pairs]:
    return pairs, pairs.flipped()
