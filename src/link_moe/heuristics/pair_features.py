"""The pair features that `ranker` learns from."""

import numpy as np

from link_moe.graph import Budget, Graph, GraphShape, Pairs
from link_moe.heuristics.blocks import Part
from link_moe.heuristics.resemblance import Direction, Resemblance
from link_moe.heuristics.similarity import Content, Similarity
from link_moe.heuristics.structure import Recency, Structure


def evidence_width(shape: GraphShape) -> int:
    optional = (shape.num_features > 0) * Similarity.width + shape.directed * Direction.width
    return Structure.width + Resemblance.width + optional + shape.timed * Recency.width


class Evidence:
    """Does the work per node once, so that a pair then costs only what lies around its ends."""

    def __init__(self, graph: Graph, budget: Budget, content: Content | None) -> None:
        self.graph, simple = graph, graph.simple()
        self.parts: list[Part] = [Structure(simple, budget), Resemblance(simple, budget)]
        if content is not None:
            self.parts.append(Similarity(simple, content, budget))
        if graph.directed:
            self.parts.append(Direction(graph, budget))
        if graph.link_times is not None:
            self.parts.append(Recency(simple))

    def of(self, pairs: Pairs) -> np.ndarray:
        """Float32 [P, evidence_width]. On an undirected graph it is the same for (u, v) and (v, u)."""
        described = [
            [[column.astype(np.float32) for column in side] for side in part.describe(pairs)] for part in self.parts
        ]
        per_end = sum(len(from_source) for _, from_source, _ in described)
        rows = np.vstack([column for place in range(3) for part in described for column in part[place]])
        del described
        first, second = np.split(rows[-2 * per_end :], 2)
        swap = self._swapped(pairs, first, second)
        first[:], second[:] = np.where(swap, second, first), np.where(swap, first, second)
        return rows.T

    def _swapped(self, pairs: Pairs, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The source comes first where that means something, and else the end of lower degree."""
        source, target = pairs.ends()
        if self.graph.directed:
            return np.zeros(len(pairs), bool)
        if self.graph.side is not None:
            return self.graph.side.cpu().numpy()[source]
        gap = self.graph.degree[target] - self.graph.degree[source]
        return np.where(gap == 0, first > second, gap < 0)  # at equal degrees, each column is sorted
