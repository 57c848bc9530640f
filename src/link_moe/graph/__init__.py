"""Graphs, their nodes and features, and pairs of nodes."""

from link_moe.graph.graph import Graph, GraphShape
from link_moe.graph.pairs import Pairs

__all__ = ["Graph", "GraphShape", "Pairs"]
