"""The triples that the rules of a graph propose."""

import numpy as np

from link_moe.graph import Graph, Pairs
from link_moe.heuristics.typed.rules import rules_of


def proposed_triples(graph: Graph, quota: np.ndarray) -> tuple[Pairs, np.ndarray]:
    """For each head its `quota` best non-links, by the summed confidence of their rules, and each one's place."""
    rules = rules_of(graph)
    found = (rules.paths.table.sign() @ rules.confidence).tocoo()
    rows = np.column_stack([*np.divmod(rules.paths.pairs[found.row], graph.num_nodes), found.col])
    is_open = (rows[:, 0] != rows[:, 1]) & ~graph.contains(Pairs.from_array(rows))
    rows = rows[is_open][np.lexsort((-found.data[is_open], rows[is_open, 0]))]
    place = np.arange(len(rows)) - rows[:, 0].searchsorted(rows[:, 0])
    kept = place < quota[rows[:, 0]]
    return Pairs.from_array(rows[kept]), place[kept]
