"""Which heuristics a graph's kind has, and the one entry for computing them."""

import numpy as np

from link_moe.graph import Budget, Graph, Pairs
from link_moe.heuristics.scores import COLUMNS, HEURISTICS, Heuristics
from link_moe.heuristics.typed.scores import TYPED_COLUMNS, TYPED_HEURISTICS, TypedHeuristics


def heuristic_names(graph: Graph) -> tuple[str, ...]:
    """Those that are reported beside the experts. They are the first of `column_names`."""
    return TYPED_HEURISTICS if graph.num_relations else HEURISTICS


def column_names(graph: Graph) -> tuple[str, ...]:
    """What the gate reads."""
    return TYPED_COLUMNS if graph.num_relations else COLUMNS


def heuristic_table(graph: Graph, pairs: Pairs, budget: Budget) -> np.ndarray:
    return (TypedHeuristics if graph.num_relations else Heuristics)(graph, pairs, budget).table()


def heuristic_column(name: str, graph: Graph, pairs: Pairs, budget: Budget) -> np.ndarray:
    if graph.num_relations:
        return TypedHeuristics(graph, pairs, budget).column(name)
    return getattr(Heuristics(graph, pairs, budget), name)()
