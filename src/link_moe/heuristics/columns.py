"""Which heuristics a graph's kind has, and the one entry for computing them."""

from link_moe.graph import Graph
from link_moe.heuristics.scores import COLUMNS, HEURISTICS

TYPED_HEURISTICS = (*HEURISTICS, "paths", "popularity")
TYPED_COLUMNS = (*TYPED_HEURISTICS, "low_degree", "high_degree", "frequency", "head_degree", "tail_degree")


def heuristic_names(graph: Graph) -> tuple[str, ...]:
    """Those that are reported beside the experts. They are the first of `column_names`."""
    return TYPED_HEURISTICS if graph.num_relations else HEURISTICS


def column_names(graph: Graph) -> tuple[str, ...]:
    """What the gate reads."""
    return TYPED_COLUMNS if graph.num_relations else COLUMNS
