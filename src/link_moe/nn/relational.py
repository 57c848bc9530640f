"""Convolutions over typed links, and the products that score a triple."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from link_moe.graph import Graph, Pairs
from link_moe.graph.features import Pattern, SparseMatrix, at_least_float32
from link_moe.kernels.typed import Inbox, scaled_sums, scaled_sums_gradient
from link_moe.nn.layers import Dropout, rows_of


def relational_sum(inbox: Inbox, table: Tensor, scales: Tensor) -> Tensor:
    """For each row of `inbox`, the sum of `table[sender] * scales[relation]`. Both have one width."""
    if inbox.senders.max(initial=0) >= len(table) or inbox.relations.max(initial=0) >= len(scales):
        raise IndexError("A link names a node or a relation that has no vector.")  # the kernels check no bounds
    table = table.to(scales.dtype)
    if table.is_cpu:
        return _Fused.apply(table.contiguous(), scales.contiguous(), inbox)
    return scattered_sum(inbox, table, scales)


def scattered_sum(inbox: Inbox, table: Tensor, scales: Tensor) -> Tensor:
    """The same on any device, with a vector for each message."""
    receivers, senders, relations = (
        torch.from_numpy(each).to(table.device) for each in (inbox.receivers, inbox.senders, inbox.relations)
    )
    sums = table.new_zeros(len(inbox.indptr) - 1, table.shape[1])
    return sums.index_add(0, receivers, table.index_select(0, senders) * scales.index_select(0, relations))


class _Fused(torch.autograd.Function):
    """Holds no vector for each message, in either pass."""

    @staticmethod
    def forward(context: Any, table: Tensor, scales: Tensor, inbox: Inbox) -> Tensor:
        context.inbox = inbox
        context.save_for_backward(table, scales)
        return torch.from_numpy(scaled_sums(inbox, table.detach().numpy(), scales.detach().numpy()))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        arrays = (each.detach().contiguous().numpy() for each in (*context.saved_tensors, gradients[0]))
        for_table, for_scales = scaled_sums_gradient(context.inbox, *arrays)
        return torch.from_numpy(for_table), torch.from_numpy(for_scales), None


def as_complex(x: Tensor) -> Tensor:
    """[..., 2 K] -> [..., K]. Neighbouring units are the two parts of one number."""
    return torch.view_as_complex(at_least_float32(x).unflatten(-1, (-1, 2)))


def as_real(z: Tensor) -> Tensor:
    return torch.view_as_real(z).flatten(-2)


def rotate(x: Tensor, z: Tensor) -> Tensor:
    """The product of complex numbers."""
    return as_real(as_complex(x) * as_complex(z))


MESSAGES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {"sub": torch.sub, "mult": torch.mul, "rotate": rotate}


def triple_product(
    entities: Tensor, relations: Tensor, triples: Pairs, compose: Callable[[Tensor, Tensor], Tensor] = rotate
) -> Tensor:
    """<compose(e_h, w_r), e_t>, [P]: ComplEx with `rotate`, and DistMult with `torch.mul`."""
    assert triples.relation is not None
    moved = compose(rows_of(entities, triples.source), rows_of(relations, triples.relation))
    return (moved * rows_of(entities, triples.target)).sum(dim=1)


def require_even(**options: int) -> None:
    for name, value in options.items():
        if value <= 0 or value % 2:
            raise ValueError(f"{name} must be positive and even, not {value}")


class RelationMeans:
    """For each node and relation, the mean over the neighbours that it hears by that relation."""

    def __init__(self, graph: Graph, num_bases: int) -> None:
        inbox = Inbox.of(graph)
        groups = inbox.receivers * 2 * graph.num_relations + inbox.relations
        _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        columns = inbox.senders[:, None] * num_bases + np.arange(num_bases)
        self.pattern = Pattern(inbox.indptr * num_bases, columns.ravel(), graph.num_nodes * num_bases, graph.device)
        self.relations, self.sizes = inbox.relations, torch.from_numpy(sizes[group, None]).to(graph.device)

    def mixed(self, coefficients: Tensor, projected: Tensor) -> Tensor:
        """Their sum [N, H], where a relation mixes `projected` [N, B, H] by its row of `coefficients` [2 R, B]."""
        values = rows_of(coefficients, self.relations) / self.sizes
        return SparseMatrix(self.pattern, values.flatten()) @ projected.flatten(0, 1)


class BasisConvolution(nn.Module):
    """R-GCN's layer: W_0 x_v + the sum over r of the mean of W_r x_u, where W_r = sum over b of a_rb V_b."""

    def __init__(self, num_relations: int, width: int, num_bases: int) -> None:
        super().__init__()
        self.own = nn.Linear(width, width)
        self.bases = nn.Linear(width, num_bases * width, bias=False)
        self.coefficients = nn.Parameter(nn.init.xavier_uniform_(torch.empty(2 * num_relations, num_bases)))

    def forward(self, x: Tensor, means: RelationMeans) -> Tensor:
        return self.own(x) + means.mixed(self.coefficients, self.bases(x).unflatten(1, (-1, x.shape[1])))


class Compositions(nn.Module):
    """CompGCN's layers, which update the nodes x [N, H] and the relations z [2 R, H] together.

        x_v <- x_v + tanh(LN(W_loop f(x_v, z_loop) + sum over links (u, r, v) of W_dir f(x_u, z_r) / sqrt(d_u d_v)))
        z_r <- W_rel z_r

    f is the message, W_dir one matrix for the links and one for their inverses, and d counts both.
    """

    def __init__(self, width: int, num_layers: int, message: str, dropout: float) -> None:
        super().__init__()
        self.compose, self.dropout = MESSAGES[message], Dropout(dropout)
        self.loops = nn.Parameter(torch.randn(num_layers, 1, width))
        self.mixes = nn.ModuleList(nn.Linear(3 * width, width) for _ in range(num_layers))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(num_layers))
        self.turns = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(num_layers))

    def forward(self, graph: Graph, x: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        inbox = Inbox.of(graph)
        scale = torch.from_numpy(np.diff(inbox.indptr).clip(min=1)[:, None] ** -0.5).to(z)
        slots = torch.from_numpy(2 * inbox.receivers + (inbox.relations >= graph.num_relations)).to(z.device)
        for loop, mix, norm, turn in zip(self.loops, self.mixes, self.norms, self.turns, strict=True):
            sent = self.compose(rows_of(x, inbox.senders), rows_of(z, inbox.relations)) * rows_of(scale, inbox.senders)
            heard = sent.new_zeros(2 * len(x), x.shape[1]).index_add(0, slots, sent).view(len(x), -1) * scale
            x, z = x + self.dropout(norm(mix(torch.cat([self.compose(x, loop), heard], dim=1))).tanh()), turn(z)
        return x, z
