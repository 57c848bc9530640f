"""Random bits as a function of a number, so that no result depends on which thread drew them."""

import numpy as np

from link_moe.graph.kernels.parallel import kernel


@kernel
def scramble(number: int) -> np.uint64:
    """The output function of SplitMix64 (Steele, Lea & Flood 2014). Saved runs depend on its values."""
    bits = (np.uint64(number) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel
def uniform(number: int) -> float:
    """In [0, 1)."""
    return float(scramble(number) >> np.uint64(11)) / 2.0**53
