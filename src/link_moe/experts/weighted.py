"""Common neighbours and resource allocation for weighted links."""

from typing import ClassVar

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from link_moe.experts.training_free import TrainingFree
from link_moe.graph import Graph, Pairs
from link_moe.kernels.rows import kept_rows, row_dots


class WeightedCommonNeighbours(TrainingFree):
    """Common neighbours w, each worth the mean strength of the links u - w and w - v.

    After Murata & Moriyasu 2007, "Link prediction of social networks based on weighted proximity measures". A link's
    strength is the root of its weight, as Lü & Zhou 2010 found weak ties to count for more than their weights say.
    """

    _reads_links_only_in_prepare = True
    shares_out: ClassVar[bool] = False

    def prepare(self, graph: Graph) -> Graph:
        out = graph.weighted_adjacency()
        total = (out.sum(axis=0) + out.sum(axis=1)) / (2 - graph.directed)
        share = sparse.diags_array((1 / np.maximum(total, 1e-9) ** self.shares_out).astype(np.float32))
        into = out.T.tocsr()
        return graph.attach(
            ways=[[kept_rows(each) for each in way] for way in ((out, into.sign() @ share), (out.sign() @ share, into))]
        )

    def decode(self, state: None, graph: Graph, pairs: Pairs) -> Tensor:
        total = sum(row_dots(left, right, pairs) for left, right in graph.attached["ways"]) / 2
        return torch.from_numpy(np.log(np.asarray(total, np.float32).astype(np.float64) + 1e-3))

    def seconds_needed(self, graph: Graph) -> float:
        return 1e-5 * graph.num_links


class WeightedResourceAllocation(WeightedCommonNeighbours):
    """Resource allocation by strength: each common neighbour's worth is divided by the strength of all its links."""

    shares_out = True
