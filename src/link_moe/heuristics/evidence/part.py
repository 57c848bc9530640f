"""One kind of evidence."""

from typing import NamedTuple, Protocol

import numpy as np

from link_moe.graph import Pairs

Columns = list[np.ndarray]


class Description(NamedTuple):
    """Columns [P] about the whole pair, and the same columns as seen from each end."""

    whole: Columns
    from_source: Columns
    from_target: Columns


class Part(Protocol):
    def describe(self, pairs: Pairs) -> Description: ...


def both_ways(pairs: Pairs) -> tuple[Pairs, Pairs]:
    return pairs, pairs.flipped()
