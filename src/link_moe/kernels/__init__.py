"""Numba kernels over a batch of pairs.

They read which nodes are adjacent, and ignore types and weights. Those named `directed_` follow the links from
source to target, and the others ignore direction. A pair's result never depends on the other pairs of the batch.
Where a GPU is at work, the costly ones hand a large batch to their twins in `link_moe.device`.
"""
