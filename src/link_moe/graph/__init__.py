"""Graphs, pairs of nodes, and the kernels that work on them."""

from link_moe.graph.graph import Graph
from link_moe.graph.pairs import Pairs
from link_moe.graph.shape import Budget, GraphShape

__all__ = ["Budget", "Graph", "GraphShape", "Pairs"]
