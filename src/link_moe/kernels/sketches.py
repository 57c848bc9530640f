"""BUDDY's sketches: a MinHash and a HyperLogLog of the ball around each node, and the overlaps that they give."""

import math
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from link_moe.graph import Graph, Pairs
from link_moe.kernels.compiling import Ends, Rows, checked_ends, in_parallel, kernel, scramble
from link_moe.kernels.neighbours import rows, ways

_PERMUTATIONS, _REGISTER_BITS = 128, 8
_REGISTERS = 2**_REGISTER_BITS
_OVERLAPS_AT_ONCE = 2**18
Balls = tuple[np.ndarray, np.ndarray]  # minima and registers


@dataclass(frozen=True)
class Sketches:
    """Of the balls of radius 1 to k, centre included: `minima` [k, N, 128] and `registers` [k, N, 256].

    A directed graph has 2 k: the balls along out-links, and then those along in-links.
    """

    minima: np.ndarray
    registers: np.ndarray

    @classmethod
    def of(cls, graph: Graph, radius: int) -> "Sketches":
        followed = ways(graph)
        minima = np.empty((len(followed) * radius, graph.num_nodes, _PERMUTATIONS), np.uint32)
        registers = np.empty((len(followed) * radius, graph.num_nodes, _REGISTERS), np.uint8)
        balls = zip(minima, registers, strict=True)
        for links in followed:
            smaller = _of_single_nodes(graph.num_nodes)
            for larger in islice(balls, radius):
                in_parallel(_grow, graph.num_nodes, rows(links), smaller, larger)
                smaller = larger
        return cls(minima, registers)

    def on(self, device: torch.device) -> "TensorSketches":
        arrays = (self.minima.view(np.int32), self.registers, _EMPTY_TERMS)
        return TensorSketches(*(torch.from_numpy(array).to(device) for array in arrays))

    def overlaps(self, pairs: Pairs) -> Tensor:
        """[P, k, k]: estimates of |B_i(source) & B_j(target)|. A self pair's diagonal has the balls' sizes."""
        ends = checked_ends(pairs, self.minima.shape[1])
        sizes = np.empty((len(pairs), len(self.minima), len(self.minima)), np.float32)
        in_parallel(_overlaps, len(pairs), (self.minima, self.registers), _EMPTY_TERMS, ends, sizes)
        return torch.from_numpy(sizes)


@dataclass(frozen=True)
class TensorSketches:
    """The same in torch, for a GPU: an overlap is estimated there, with no word from the host."""

    minima: Tensor
    registers: Tensor
    empty_terms: Tensor

    def overlaps(self, pairs: Pairs) -> Tensor:
        return torch.cat([self._overlaps(some) for some in pairs.chunks(_OVERLAPS_AT_ONCE // len(self.minima) ** 2)])

    def _overlaps(self, pairs: Pairs) -> Tensor:
        equal = (self.minima[:, None, pairs.source] == self.minima[:, pairs.target]).sum(dim=-1)  # [k, k, P]
        ranks = torch.maximum(self.registers[:, None, pairs.source], self.registers[:, pairs.target])
        empty = (ranks == 0).sum(dim=-1)
        total = self.empty_terms[empty] + ranks.float().neg_().exp2_().sum(dim=-1) - empty
        return (equal / _PERMUTATIONS * _REGISTERS**2 / (2 * math.log(2) * total)).float().permute(2, 0, 1)


def _empty_term(empty: int) -> float:
    """What the empty registers add to the harmonic sum: Ertl 2017 (arXiv:1702.01284), unbiased for small sets."""
    share = empty / _REGISTERS
    return _REGISTERS * (share + sum(share ** (2**power) * 2 ** (power - 1) for power in range(1, 30)))


_EMPTY_TERMS = np.array([_empty_term(empty) for empty in range(_REGISTERS + 1)])


@kernel
def _of_single_nodes(num_nodes: int) -> Balls:
    minima, registers = np.empty((num_nodes, _PERMUTATIONS), np.uint32), np.zeros((num_nodes, _REGISTERS), np.uint8)
    for node in range(num_nodes):
        for permutation in range(_PERMUTATIONS):
            minima[node, permutation] = scramble(node * 256 + permutation) >> np.uint64(32)
        bits, rank = np.int64(scramble(node * 256 + 255) >> np.uint64(1)), 1
        while rank < 40 and not (bits >> (_REGISTER_BITS + rank - 1)) & 1:
            rank += 1
        registers[node, bits % _REGISTERS] = rank
    return minima, registers


@kernel
def _grow(worker: int, workers: int, links: Rows, smaller: Balls, larger: Balls) -> None:
    (indptr, indices), (minima, registers), (new_minima, new_registers) = links, smaller, larger
    for node in range(len(minima) * worker // workers, len(minima) * (worker + 1) // workers):
        low, high = new_minima[node], new_registers[node]
        low[:], high[:] = minima[node], registers[node]
        for neighbour in indices[indptr[node] : indptr[node + 1]]:
            their_low, their_high = minima[neighbour], registers[neighbour]
            for place in range(_PERMUTATIONS):
                low[place] = min(low[place], their_low[place])
            for place in range(_REGISTERS):
                high[place] = max(high[place], their_high[place])


@kernel
def _overlaps(worker: int, workers: int, balls: Balls, empty_terms: np.ndarray, ends: Ends, sizes: np.ndarray) -> None:
    (minima, registers), (source, target) = balls, ends
    for pair in range(len(sizes) * worker // workers, len(sizes) * (worker + 1) // workers):
        for i in range(len(minima)):
            for j in range(len(minima)):
                left, right, equal = minima[i, source[pair]], minima[j, target[pair]], 0
                for place in range(_PERMUTATIONS):
                    equal += left[place] == right[place]
                sizes[pair, i, j] = 0.0
                if equal:
                    first, second, empty, harmonic = registers[i, source[pair]], registers[j, target[pair]], 0, 0
                    for place in range(_REGISTERS):
                        rank = max(first[place], second[place])
                        empty += rank == 0
                        harmonic += (1 << 40) >> rank  # whole numbers, which may be added in any order
                    total = empty_terms[empty] + harmonic / 2.0**40 - empty
                    sizes[pair, i, j] = equal / _PERMUTATIONS * _REGISTERS**2 / (2 * math.log(2) * total)
