"""The heuristics, as experts without parameters."""

from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from link_moe.experts.base import Expert
from link_moe.graph import Graph, GraphShape, Pairs


class Heuristic(Expert):
    """Its logit is the logarithm of its value, in float64, so that its order is exact."""

    supports_direction = True
    supports_unseen_nodes = True
    pairs_per_decode = 2**20  # the kernels share work among the pairs of a node
    column: ClassVar[str]

    def __init__(self) -> None:
        super().__init__(max_epochs=1)

    def build(self, shape: GraphShape) -> None:
        self.heuristics = self._recorded_heuristics(shape)

    def training_batches(self, graph: Graph, rng: np.random.Generator) -> Iterable[Any]:
        return [()]  # Lightning validates, and saves a checkpoint, only after a step

    def training_step(self, batch: Any) -> Any:
        return torch.zeros((), requires_grad=True)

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
