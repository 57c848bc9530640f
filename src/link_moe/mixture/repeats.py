"""Scoring a pair that is a link already, where a link can happen again.

No model learns from such a pair, so what it says of one is a guess. The mixture adds what the training years show.
"""

import numpy as np

from link_moe.graph import Graph, Pairs


def with_repeats(graph: Graph, pairs: Pairs, logits: np.ndarray, floor: float | None) -> np.ndarray:
    """Every link of the graph scores above `Split.repeat_floor`, whatever its label. Other pairs keep their logits."""
    return logits if floor is None else np.where(graph.contains(pairs), np.logaddexp(logits, floor), logits)
