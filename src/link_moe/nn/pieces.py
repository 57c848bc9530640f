"""Bounding the memory of a batch whose pairs differ in size, as they do around hubs."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from link_moe.graph import Pairs
from link_moe.graph.kernels.parallel import runs_within


def in_pieces(compute: Callable[[Pairs], Tensor], pairs: Pairs, sizes: np.ndarray, limit: int) -> Tensor:
    """`compute(pairs)`, on runs of pairs whose `sizes` add up to at most `limit` and one pair more."""
    runs = [pairs[torch.from_numpy(rows)] for rows in runs_within(sizes, limit)]
    return one_at_a_time([partial(compute, run) for run in runs], pairs.source.device)


def one_at_a_time(pieces: list[Callable[[], Tensor]], device: torch.device) -> Tensor:
    """Their results, joined. With several, the backward pass computes each again, so that only one is held."""
    if len(pieces) == 1 or not torch.is_grad_enabled():
        return torch.cat([piece() for piece in pieces])
    # `checkpoint` replays a GPU's dropout only if a tensor on that GPU is among the arguments.
    marker = torch.empty(0, device=device)
    return torch.cat([checkpoint(lambda piece, _: piece(), piece, marker, use_reentrant=False) for piece in pieces])
