"""Projecting whole fuzzy sets, with NBFNet's propagation."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from link_moe.graph import Graph
from link_moe.nn.relational_paths import RelationalPaths
from link_moe.queries.beam import Beam
from link_moe.queries.calibration import link_truths
from link_moe.queries.links import Links
from link_moe.queries.logic import either

# From B fuzzy sets of sources [B, N] and a relation or its inverse to the truth of each target, [B, N].
SetPredictor = Callable[[Tensor, int], Tensor]

_STATES_AT_ONCE = 2**16


class FuzzySets:
    """Each step asks the predictor about all its sources at once.

        truth(v) = (a known link reaches v) or m * predict(truth / m, r)_v,   m = max over u of truth(u)

    So no target is truer than the best source, and that source looks to the predictor like a query's own entity.
    After GNN-QE (Zhu et al. 2022, arXiv:2205.10128), which has the network alone.
    """

    def __init__(self, links: Links, predict: SetPredictor) -> None:
        self.links, self.predict = links, predict

    def project(self, truth: Tensor, relation: int) -> Tensor:
        truth = truth.detach()  # in training, a step learns from its own output only
        known, best = self.links.follow(truth, relation), truth.max()
        return either(known, best * self.predict(truth[None] / best, relation)[0]) if best > 0 else known

    def beam(self, width: int) -> Beam:
        """Over the same predictor, asked about one source at a time."""
        return Beam(self.links, partial(one_by_one, self.predict, self.links.graph.num_nodes), width)


def one_by_one(predict: SetPredictor, num_nodes: int, sources: Tensor, relation: int) -> Tensor:
    parts = sources.split(max(_STATES_AT_ONCE // num_nodes, 1))
    return torch.cat([predict(nn.functional.one_hot(part, num_nodes).double(), relation) for part in parts])


def path_truths(paths: RelationalPaths, graph: Graph, sources: Tensor, relation: int) -> Tensor:
    """With its first two arguments bound, a `SetPredictor`."""
    return link_truths(paths(graph, sources.float(), torch.full((len(sources),), relation)))
