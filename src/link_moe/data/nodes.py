"""The names of the nodes."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from link_moe.digests import digest


class NodeIds:
    """Node i's id, as text."""

    def __init__(self, ids: Sequence[str]) -> None:
        self.ids = np.array(ids, dtype=object)

    @classmethod
    def numbered(cls, count: int) -> "NodeIds":
        return cls([str(row) for row in range(count)])

    @classmethod
    def collected(cls, ids: Iterable[str]) -> "NodeIds":
        """The distinct ids, in an order that ignores how a file was sorted and puts 9 before 10."""
        return cls(sorted(set(ids), key=lambda text: (len(text), text)))

    def __len__(self) -> int:
        return len(self.ids)

    def find(self, ids: np.ndarray) -> np.ndarray:
        """The index of each id, in an array of the same shape, and -1 for an unknown one."""
        return self._index.get_indexer(ids.ravel()).reshape(ids.shape)

    @cached_property
    def digest(self) -> str:
        return digest(self.ids.tolist())

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.ids, dtype=object)
