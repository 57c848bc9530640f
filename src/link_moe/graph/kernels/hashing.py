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


@kernel
def fill_dropout_mask(mask: np.ndarray, p: float, seed: int) -> None:
    """0 with the chance `p`, else 1 / (1 - p). MurmurHash3's 32-bit finaliser, since it runs in vector lanes."""
    start, stride = np.uint32(seed), np.uint32(seed >> 32) | np.uint32(1)
    limit, kept = np.uint32(p * 2**32), np.float32(1 / (1 - p))
    for place in range(len(mask)):
        bits = np.uint32(start + np.uint32(place) * stride)
        bits = np.uint32((bits ^ (bits >> np.uint32(16))) * np.uint32(0x85EBCA6B))
        bits = np.uint32((bits ^ (bits >> np.uint32(13))) * np.uint32(0xC2B2AE35))
        mask[place] = kept if np.uint32(bits ^ (bits >> np.uint32(16))) >= limit else np.float32(0)
