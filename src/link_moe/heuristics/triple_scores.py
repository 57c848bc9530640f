"""The heuristics of triples, on a logarithmic scale."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from link_moe.graph import Graph, Pairs
from link_moe.heuristics.paths import roles_of
from link_moe.heuristics.rules import rules_of
from link_moe.heuristics.scores import COLUMNS, HEURISTICS, Heuristics, LinkHeuristics

TYPED_HEURISTICS = (*HEURISTICS, "paths", "popularity")
TYPED_COLUMNS = (*TYPED_HEURISTICS, "low_degree", "high_degree", "frequency", "head_degree", "tail_degree")


class TripleHeuristics(LinkHeuristics):
    """The block that the gate reads on typed links."""

    name = "triple_heuristics"
    version = 1
    columns = TYPED_COLUMNS
    reported = TYPED_HEURISTICS

    def prepare(self, graph: Graph) -> Callable[[Pairs], np.ndarray]:
        return lambda pairs: TypedHeuristics(graph, pairs, self).table()

    def column(self, name: str, graph: Graph, pairs: Pairs) -> np.ndarray:
        return TypedHeuristics(graph, pairs, self).column(name)


class TypedHeuristics:
    """The untyped heuristics here ignore the relations and the directions."""

    def __init__(self, graph: Graph, triples: Pairs, limits: LinkHeuristics) -> None:
        self._graph, self._triples, simple = graph, triples, graph.simple()
        keys, self._places = np.unique(simple.keys(Pairs(triples.source, triples.target)), return_inverse=True)
        self._untyped = Heuristics(simple, simple.pairs_of(keys), limits)

    def table(self, names: Sequence[str] = TYPED_COLUMNS) -> np.ndarray:
        if not len(self._triples):
            return np.empty((0, len(names)))
        return np.stack([self.column(name) for name in names], axis=1)

    def column(self, name: str) -> np.ndarray:
        return getattr(self._untyped, name)()[self._places] if name in COLUMNS else getattr(self, name)()

    def paths(self) -> np.ndarray:
        """The confidence of the best rules."""
        return np.log(rules_of(self._graph).best(self._triples) + 1e-3)

    def popularity(self) -> np.ndarray:
        """The product of the two typed degrees, each plus 1."""
        return self.head_degree() + self.tail_degree()

    def frequency(self) -> np.ndarray:
        """The relation's share of the links."""
        return np.log((roles_of(self._graph).frequency[self._triples.array()[:, 2]] + 1) / self._graph.num_links)

    def head_degree(self) -> np.ndarray:
        return np.log1p(self._degrees[0])

    def tail_degree(self) -> np.ndarray:
        return np.log1p(self._degrees[1])

    @cached_property
    def _degrees(self) -> list[np.ndarray]:
        return roles_of(self._graph).typed_degrees(self._triples)
