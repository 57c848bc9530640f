"""Scoring the way back along a link, where the gate had no such pair to learn from.

The random split of a directed graph holds a link out together with its reverse. So no validation link is the way back
along a training link, though in real use those are often the likeliest of all.
"""

import numpy as np

from link_moe.data.split import Split
from link_moe.experts.registry import expert_class
from link_moe.graph import Graph, Pairs

_MOST_RETURNED = 0.95


def expert_for_ways_back(split: Split, experts: list[str]) -> str | None:
    """The expert that alone scores such pairs, or None if the gate does."""
    able = [name for name in experts if expert_class(name).learns_reciprocity]
    return able[0] if able and split.hides_ways_back else None


def is_way_back(graph: Graph, pairs: Pairs) -> np.ndarray:
    return graph.contains(pairs.flipped())


def on_the_gates_scale(graph: Graph, logits: np.ndarray) -> np.ndarray:
    """The expert's log-odds are against all missing links, and the gate's against those without a reverse."""
    return logits - np.log1p(-min(is_way_back(graph, graph.links).mean(), _MOST_RETURNED))
