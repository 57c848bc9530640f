"""Graphs, their nodes and features, and pairs of nodes."""

from link_moe.graph.graph import Graph
from link_moe.graph.pairs import Pairs
from link_moe.graph.shape import Budget, GraphShape

__all__ = ["Budget", "Graph", "GraphShape", "Pairs"]
