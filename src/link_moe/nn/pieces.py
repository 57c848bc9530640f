"""Bounding the memory of a batch whose pairs differ in size, as they do around hubs."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from link_moe.graph import Pairs
from link_moe.graph.kernels.parallel import runs_within


def in_pieces(compute: Callable[[Pairs], Tensor], pairs: Pairs, sizes: np.ndarray, limit: int) -> Tensor:
    """`compute(pairs)`, on runs of pairs whose `sizes` add up to at most `limit` and one pair more.

    With several pieces, the backward pass computes each again, so that only one is held at a time.
    """
    runs = [pairs[torch.from_numpy(rows)] for rows in runs_within(sizes, limit)]
    if len(runs) > 1 and torch.is_grad_enabled():
        return torch.cat([checkpoint(compute, run, use_reentrant=False) for run in runs])
    return torch.cat([compute(run) for run in runs])
