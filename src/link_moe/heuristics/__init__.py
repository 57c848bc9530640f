"""Pair features that need no training, computed by the kernels."""
