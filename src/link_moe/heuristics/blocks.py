"""Pair features come in named, versioned blocks."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from link_moe.errors import LinkMoeError
from link_moe.graph import Graph, GraphShape, Pairs

Columns = list[np.ndarray]
ENDS = ("first", "second")
COMPACT_ABOVE = 120_000  # with more nodes, their vectors are kept in 16 bits, which changes a column by rounding alone
LARGE, HUGE = 250_000, 1_500_000  # nodes. From the one to the other, the work for each node is cut back.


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


def by_size(size: float, values: Mapping[int, float]) -> float:
    """A limit that passes smoothly through the given values of rising sizes, and is constant outside them."""
    return float(np.exp(np.interp(np.log(max(size, 1)), np.log([*values]), np.log([*values.values()]))))


class Description(NamedTuple):
    """Columns [P] about the whole pair, and the same columns as seen from each end."""

    whole: Columns
    from_source: Sequence[np.ndarray] = ()
    from_target: Sequence[np.ndarray] = ()


Describe = Callable[..., Description]


class RankerBlock:
    """A block that `ranker` reads. On an undirected graph its columns are the same for (u, v) and (v, u).

    `about_pair` and `about_end` map the names of a few columns, with spaces between them, to what those hold.
    The second kind comes twice: as `first.NAME` and as `second.NAME`.
    """

    name: ClassVar[str]
    version: ClassVar[int]
    columns: ClassVar[tuple[str, ...]]
    about_pair: ClassVar[Mapping[str, str]] = {}
    about_end: ClassVar[Mapping[str, str]] = {}
    # Whether its function also takes a graph with a few links less. It then finds the paths again, and keeps the rest.
    follows_graph: ClassVar[bool] = False
    # Words in the names of the columns that depend on other components, which a collection of graphs must not read.
    reads_everything: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        ends = (f"{end}.{name}" for end in ENDS for name in " ".join(cls.about_end).split())
        cls.columns = (*" ".join(cls.about_pair).split(), *ends)

    @classmethod
    def for_shape(cls, shape: GraphShape) -> Self:
        """With the limits that suit a training graph of this size."""
        return cls()

    def describer(self, graph: Graph, fitted: Any = None) -> Describe:
        """`fitted` is what the ranker keeps of its training graph. By default that is this graph."""
        raise NotImplementedError

    def prepare(self, graph: Graph, fitted: Any = None) -> Callable[..., np.ndarray]:
        describe = self.describer(graph, fitted)

        def table(pairs: Pairs, now: Graph = graph) -> np.ndarray:
            is_changed = self.follows_graph and now.num_links != graph.num_links
            whole, source, target = describe(pairs, now.simple()) if is_changed else describe(pairs)
            rows = np.array([*whole, *source, *target], np.float32)
            if source and not graph.directed:
                first, second = rows[len(whole) : -len(target)], rows[-len(target) :]
                swap = _swapped(graph, pairs, first, second)
                first[:], second[:] = np.where(swap, second, first), np.where(swap, first, second)
            return rows.T

        return table


def blocks_needed(shape: GraphShape, needed: Mapping[type[RankerBlock], Any]) -> list[RankerBlock]:
    return [kind.for_shape(shape) for kind, is_needed in needed.items() if is_needed]


def _swapped(graph: Graph, pairs: Pairs, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The end on the sources' side comes first or, without sides, the end of lower degree."""
    source, target = pairs.ends()
    if graph.side is not None:
        return graph.side.cpu().numpy()[source]
    gap = graph.degree[target] - graph.degree[source]
    return np.where(gap == 0, first > second, gap < 0)  # at equal degrees, each column is sorted
