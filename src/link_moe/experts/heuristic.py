"""The heuristics, as experts without parameters."""

from typing import ClassVar

import torch
from torch import Tensor

from link_moe.experts.model import LinkModel
from link_moe.experts.training_free import TrainingFree
from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.heuristics.scores import LinkHeuristics


class Heuristic(TrainingFree):
    """Its logit is the logarithm of its value, in float64, so that its order is exact."""

    column: ClassVar[str]
    supports_many_graphs = True

    def build(self, shape: GraphShape) -> None:
        self.heuristics = self._recorded_heuristics(shape)

    def seconds_needed(self, graph: Graph) -> float:
        """The gate's heuristics are computed anyway."""
        return 0

    def decode(self, state: None, graph: Graph, pairs: Pairs) -> Tensor:
        return torch.from_numpy(self.heuristics.column(self.column, graph, pairs))


class CommonNeighbours(Heuristic):
    """The number of common neighbours."""

    column = "cn"


class AdamicAdar(Heuristic):
    """Adamic-Adar: common neighbours, each worth 1 / ln(degree)."""

    column = "aa"


class ResourceAllocation(Heuristic):
    """Resource allocation: common neighbours, each worth 1 / degree."""

    column = "ra"


class ShortestPath(Heuristic):
    """One over the length of a shortest path."""

    column = "sp"


class Katz(Heuristic):
    """Walks of up to six steps, one of length l worth 0.005^l."""

    column = "katz"


class PersonalisedPageRank(Heuristic):
    """Personalised PageRank, averaged over both ways on an undirected graph."""

    column = "ppr"


def heuristic_column(expert: LinkModel, heuristics: LinkHeuristics) -> int | None:
    """Where the table of these `heuristics` holds the expert's logits already, if it does."""
    if isinstance(expert, Heuristic) and expert.heuristics == heuristics:
        return heuristics.columns.index(expert.column)
    return None
