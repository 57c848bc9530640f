"""Numba kernels over a batch of pairs.

They read which nodes are adjacent, and ignore direction, types and weights. A pair's result never
depends on the other pairs of the batch.
"""
