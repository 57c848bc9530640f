"""Pair features come in named, versioned blocks."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

import numpy as np

from link_moe.errors import LinkMoeError
from link_moe.graph import Budget, Graph, Pairs
from link_moe.graph.features import Matrix
from link_moe.kernels.rows import kept_rows

Columns = list[np.ndarray]


class FeatureBlock(Protocol):
    """Columns that describe a pair. Raise `version` with any change to what they hold.

    A block's limits on its work are the fields of a frozen dataclass, so that a model can store them.
    """

    name: ClassVar[str]
    version: ClassVar[int]
    columns: ClassVar[tuple[str, ...]]

    def prepare(self, graph: Graph) -> Callable[[Pairs], np.ndarray]:
        """Does the work for each node once. The function gives [P, len(columns)]."""


Block = TypeVar("Block", bound=FeatureBlock)


def record_of(block: FeatureBlock) -> dict[str, Any]:
    """What a model stores of a block that it was trained on."""
    return {"name": block.name, "version": block.version, "limits": dict(vars(block))}


def block_of(record: Mapping[str, Any], known: Iterable[type[Block]]) -> Block:
    """The inverse of `record_of`. Old weights never read columns that have changed since."""
    for kind in known:
        if (kind.name, kind.version) == (record["name"], record["version"]):
            return kind(**record["limits"])
    raise LinkMoeError(
        f"the model was trained on version {record['version']} of the pair features {record['name']!r}, "
        "which this release lacks; upgrade link-moe, or train it again"
    )


class Description(NamedTuple):
    """Columns [P] about the whole pair, and the same columns as seen from each end."""

    whole: Columns
    from_source: Columns
    from_target: Columns


class Part(Protocol):
    def describe(self, pairs: Pairs) -> Description: ...


def view_of(rows: Matrix, budget: Budget) -> Matrix:
    """Unit rows, in the form in which they are kept for `row_dots`."""
    return kept_rows(rows, budget.compact_views)


def both_ways(pairs: Pairs) -> tuple[Pairs, Pairs]:
    return pairs, pairs.flipped()
