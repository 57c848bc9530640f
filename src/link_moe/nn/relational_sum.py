"""The sum of multiplicative messages over typed links."""

from typing import Any

import torch
from torch import Tensor

from link_moe.graph.kernels.typed_sums import Inbox, scaled_sums, scaled_sums_gradient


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
        context.links = inbox.indptr, inbox.senders, inbox.relations
        context.save_for_backward(table, scales)
        return torch.from_numpy(scaled_sums(*context.links, table.detach().numpy(), scales.detach().numpy()))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        arrays = (each.detach().contiguous().numpy() for each in (*context.saved_tensors, gradients[0]))
        for_table, for_scales = scaled_sums_gradient(*context.links, *arrays)
        return torch.from_numpy(for_table), torch.from_numpy(for_scales), None
