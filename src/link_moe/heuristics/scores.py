"""The heuristics on a logarithmic scale, which keeps their order and suits a neural network."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import torch

from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.heuristics.blocks import by_size
from link_moe.kernels.compiling import checked_ends
from link_moe.kernels.distance import directed_distances, distances
from link_moe.kernels.neighbours import degrees, directed_degrees, directed_neighbour_counts, neighbour_counts
from link_moe.kernels.pagerank import directed_pagerank, pagerank
from link_moe.kernels.rows import row_dots, unit_rows
from link_moe.kernels.walks import KATZ_DECAY, directed_katz, katz
from link_moe.progress import portions

HEURISTICS = ("cn", "aa", "ra", "sp", "katz", "ppr")
COLUMNS = (*HEURISTICS, "low_degree", "high_degree", "cosine")
_LONGEST_PATH = 50  # in a ring or a road map, each far pair would search most of the graph
_PAIRS_AT_ONCE = 2**22  # a kernel needs about 100 bytes a pair, and shares more work in a larger batch


@dataclass(frozen=True)
class LinkHeuristics:
    """The block that the gate reads. Its first columns, `reported`, also rank links alone."""

    name: ClassVar[str] = "heuristics"
    version: ClassVar[int] = 1
    columns: ClassVar[tuple[str, ...]] = COLUMNS
    reported: ClassVar[tuple[str, ...]] = HEURISTICS

    katz_steps: int = 6
    ppr_tolerance: float = 1e-4

    @classmethod
    def for_graph(cls, graph: Graph) -> Self:
        return cls.for_shape(graph.shape)

    @classmethod
    def for_shape(cls, shape: GraphShape) -> Self:
        return cls(round(by_size(shape.num_links, {80_000: 6, 160_000: 4})))

    def prepare(self, graph: Graph) -> Callable[[Pairs], np.ndarray]:
        return lambda pairs: Heuristics(graph, pairs, self).table()

    def column(self, name: str, graph: Graph, pairs: Pairs) -> np.ndarray:
        return getattr(Heuristics(graph, pairs, self), name)()


class Heuristics:
    """One float64 array [P] for each of COLUMNS, computed on request.

    On an undirected graph each is the same for (u, v) and (v, u). On a directed one they follow the links from u
    to v, `low_degree` is u's out-degree, and `high_degree` is v's in-degree.

    A small constant inside each logarithm keeps a zero finite, and lowest.
    """

    def __init__(self, graph: Graph, pairs: Pairs, limits: LinkHeuristics | None = None) -> None:
        self._graph, self._pairs, self._limits = graph, pairs, limits or LinkHeuristics()

    def table(self) -> np.ndarray:
        table = np.empty((len(self._pairs), len(COLUMNS)))
        for place, column in enumerate(portions(COLUMNS)):
            table[:, place] = getattr(self, column)()
        return table

    def cn(self) -> np.ndarray:
        return np.log1p(self._counts[:, 0])

    def aa(self) -> np.ndarray:
        return np.log(self._counts[:, 1] + 0.1)

    def ra(self) -> np.ndarray:
        return np.log(self._counts[:, 2] + 1e-3)

    def sp(self) -> np.ndarray:
        hops = directed_distances if self._graph.directed else distances
        return np.log(1 / np.maximum(self._in_chunks(hops, _LONGEST_PATH), 0.5) + 0.05)

    def katz(self) -> np.ndarray:
        steps, index = self._limits.katz_steps, directed_katz if self._graph.directed else katz
        return np.log(self._in_chunks(index, steps) + KATZ_DECAY ** (steps + 1))

    def ppr(self) -> np.ndarray:
        tolerance = self._limits.ppr_tolerance
        if self._graph.directed:
            return np.log(self._in_chunks(directed_pagerank, tolerance) + tolerance / 10)
        return np.log(self._in_chunks(pagerank, tolerance).mean(axis=1) + tolerance / 10)

    def low_degree(self) -> np.ndarray:
        return np.log1p(self._degrees[:, 0])

    def high_degree(self) -> np.ndarray:
        return np.log1p(self._degrees[:, 1])

    def cosine(self) -> np.ndarray:
        """Of the features as stored, and 0 where there are none."""
        return self._in_chunks(_cosines)

    @cached_property
    def _degrees(self) -> np.ndarray:
        return self._in_chunks(directed_degrees if self._graph.directed else degrees)

    @cached_property
    def _counts(self) -> np.ndarray:
        count = directed_neighbour_counts if self._graph.directed else neighbour_counts
        # Rounded, so that 1/3 + 1/6 ties with 1/2 whatever the order of the terms.
        return self._in_chunks(count).astype(np.float32).astype(np.float64)

    def _in_chunks(self, measure: Callable[..., np.ndarray], *settings: Any) -> np.ndarray:
        chunks = self._pairs.chunks(_PAIRS_AT_ONCE) if len(self._pairs) > _PAIRS_AT_ONCE else [self._pairs]
        return np.concatenate([measure(self._graph, chunk, *settings) for chunk in chunks])


def _cosines(graph: Graph, pairs: Pairs) -> np.ndarray:
    if graph.features is None:
        return np.zeros(len(pairs))
    matrix = graph.features.matrix
    if 2 * len(pairs) < graph.num_nodes:  # then only the rows of the pairs are scaled
        matrix = matrix[np.concatenate(checked_ends(pairs, graph.num_nodes))]
        pairs = Pairs(*torch.arange(2 * len(pairs)).view(2, len(pairs)))
    rows = unit_rows(matrix)
    return row_dots(rows, rows, pairs)
