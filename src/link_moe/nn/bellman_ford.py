"""One learned step of the generalised Bellman-Ford algorithm."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from link_moe.graph import Graph
from link_moe.graph.kernels.directions import out_and_in
from link_moe.graph.kernels.frontiers import Layer
from link_moe.graph.kernels.moments import moments, moments_gradient
from link_moe.graph.kernels.sets import NodeSets
from link_moe.nn.layers import rows_of


class BellmanFordStep(nn.Module):
    """h <- h + ReLU(LN(Lin(h || PNA of the messages h_x * Lin(q) and of the boundary value))).

    PNA is the mean, maximum, minimum and spread, each times 1, s and 1 / s for the node's scale s.
    On a directed graph a link and its inverse each have a Lin(q), and a link that goes both ways has their sum.
    """

    def __init__(self, width: int, directed: bool = False) -> None:
        super().__init__()
        self.directed = directed
        self.relation = nn.Linear(width, 2 * width if directed else width)
        self.from_self = nn.Linear(width, width)
        self.from_moments = nn.Linear(4 * width, 3 * width, bias=False)  # scaling afterwards needs no 12 H inputs
        self.norm = nn.LayerNorm(width)

    def forward(self, table: Tensor, layer: Layer, query: Tensor, scales: Tensor) -> Tensor:
        """The states [R, H] of the layer's rows, from the table before and every node's scale [N, 1]."""
        boundary = torch.from_numpy(layer.is_source).to(query)[:, None] * query
        gathered = _Moments.apply(self._messages(table, query), boundary, layer.inputs).flatten(1)
        plain, raised, lowered = self.from_moments(gathered).chunk(3, dim=1)
        h, scale = rows_of(table, layer.own), rows_of(scales, layer.nodes)
        return h + self.norm(self.from_self(h) + plain + raised * scale + lowered / scale.clamp(min=0.01)).relu()

    def _messages(self, table: Tensor, query: Tensor) -> Tensor:
        if not self.directed:
            return table * self.relation(query)
        along, against = self.relation(query).chunk(2)
        return (table[:, None] * torch.stack([along, against, along + against])).flatten(0, 1)


def oriented(layers: list[Layer], graph: Graph) -> list[Layer]:
    """On a directed graph each state sends three messages. Point each input at the one for its link's direction."""
    if not graph.directed:
        return layers
    out, into = out_and_in(graph)
    kinds = (into + 2 * out).astype(np.int32)  # it has the entries of the simple graph, in their order
    return [
        replace(each, inputs=NodeSets(each.inputs.indptr, 3 * each.inputs.members + kinds[each.nodes].data - 1))
        for each in layers
    ]


class _Moments(torch.autograd.Function):
    """Holds no vector for each message, in either pass."""

    @staticmethod
    def forward(context: Any, table: Tensor, extra: Tensor, sets: NodeSets) -> Tensor:
        found = torch.from_numpy(moments(sets.indptr, sets.members, _host(table), _host(extra))).to(table.device)
        context.sets = sets
        context.save_for_backward(table, extra, found)
        return found

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        arrays = map(_host, (*context.saved_tensors, gradients[0]))
        parts = moments_gradient(context.sets.indptr, context.sets.members, *arrays)
        for_table, for_extra = (torch.from_numpy(part).to(gradients[0].device) for part in parts)
        return for_table, for_extra, None


def _host(values: Tensor) -> np.ndarray:
    return values.detach().cpu().contiguous().numpy()
