"""Sums over common neighbours. Each thread takes its own share of the pairs from start to finish."""

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros

from link_moe.graph.kernels.directions import Rows
from link_moe.graph.kernels.parallel import group_by, in_parallel, kernel
from link_moe.graph.kernels.prefetch import prefetch

_WORDS = 4  # of 64 bits, in a signature
_TURNS = 8  # runs of pairs for each thread: several even out the work, and long ones keep the threads' pages apart
_AHEAD = 8  # pairs between asking for a row and reading it


def common_sums(ahead: Rows, behind: Rows, degree: np.ndarray, source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """[P, 3]: CN, AA and RA over the nodes that are in both `ahead[source]` and `behind[target]`.

    An undirected graph passes one object as both.
    """
    shares = np.stack([(degree > 1) / np.log(np.maximum(degree, 2)), 1 / np.maximum(degree, 1)], axis=1)
    sums, symmetric = np.empty((len(source), 3)), ahead is behind
    # Signing reads every link, which only a large batch repays.
    signatures = np.zeros((len(degree) if symmetric and len(source) > len(ahead[1]) // 2 else 0, _WORDS), np.uint64)
    _sign(*ahead, signatures)

    def work(worker: int, workers: int) -> None:
        pairs, anchor, other = _chosen(worker, workers, signatures, ahead[0], symmetric, source, target, sums)
        starts, members = group_by(anchor, len(degree))
        _add_up(*ahead, *behind, shares, starts, pairs.take(members), other.take(members), sums)

    in_parallel(work)
    return sums


@kernel
def _sign(indptr: np.ndarray, indices: np.ndarray, signatures: np.ndarray) -> None:
    """Each neighbour sets one bit, so two nodes whose signatures share no bit share no neighbour."""
    for node in range(len(signatures)):
        for entry in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
            bit = np.uint64(indices[entry]) % np.uint64(64 * _WORDS)
            signatures[node, bit // np.uint64(64)] |= np.uint64(1) << bit % np.uint64(64)


@kernel
def _chosen(
    worker: int,
    workers: int,
    signatures: np.ndarray,
    indptr: np.ndarray,
    symmetric: bool,
    source: np.ndarray,
    target: np.ndarray,
    sums: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A thread's pairs that may share a neighbour, their anchors and their other ends. A hub is the better anchor."""
    run = len(source) // (workers * _TURNS) + 1
    pairs, size = np.empty(run * _TURNS, np.int64), np.uint64(0)
    possible = np.ones(run, np.uint8)
    for first in range(worker * run, len(source), workers * run):
        sources, targets = source[first : first + run], target[first : first + run]
        sums[first : first + run] = 0  # here, so that the threads share the cost of fresh memory
        for place in range(len(sources) if len(signatures) else 0):
            u, v, shared = np.uint64(sources[place]), np.uint64(targets[place]), np.uint64(0)
            for word in range(_WORDS):
                shared |= signatures[u, word] & signatures[v, word]
            possible[place] = shared != 0
        for place in range(len(sources)):
            pairs[size] = first + place
            size += possible[place]
    anchor, other = np.empty(size, np.int64), np.empty(size, np.uint32)
    for place in range(size):
        u, v, one = np.uint64(source[pairs[place]]), np.uint64(target[pairs[place]]), np.uint64(1)
        exchange = (u ^ v) * np.uint64(symmetric & (indptr[u + one] - indptr[u] < indptr[v + one] - indptr[v]))
        anchor[place], other[place] = u ^ exchange, v ^ exchange
    return pairs[:size], anchor, other


@kernel
def _add_up(
    indptr: np.ndarray,
    indices: np.ndarray,
    back_indptr: np.ndarray,
    back_indices: np.ndarray,
    shares: np.ndarray,
    starts: np.ndarray,
    pairs: np.ndarray,
    other: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Mark the neighbours of each anchor once, then scan the other row of each of its pairs."""
    marked, one = np.zeros(len(shares), np.uint8), np.uint64(1)
    for anchor in range(len(shares)):
        if starts[anchor] == starts[anchor + 1]:
            continue
        row = indices[indptr[anchor] : indptr[anchor + 1]]
        for node in row:
            marked[np.uint32(node)] = 1
        for place in range(starts[anchor], starts[anchor + 1]):
            prefetch(back_indices, back_indptr[other[min(place + _AHEAD, len(other) - 1)]])
            first, end = np.uint64(back_indptr[other[place]]), np.uint64(back_indptr[other[place] + one])
            common = adamic_adar = resource = 0.0
            while first < end:
                # The hits are gathered as the bits of a word, since a branch on each mark is often mispredicted.
                last, hits = min(end, first + np.uint64(64)), np.uint64(0)
                for entry in range(first, last):
                    hits = (hits << one) + marked[np.uint32(back_indices[entry])]
                while hits:
                    back = np.uint64(63) - np.uint64(leading_zeros(hits))
                    hits ^= one << back
                    via = np.uint32(back_indices[last - one - back])
                    common += 1
                    adamic_adar += shares[via, 0]
                    resource += shares[via, 1]
                first = last
            if common:
                pair = np.uint64(pairs[place])
                sums[pair, 0], sums[pair, 1], sums[pair, 2] = common, adamic_adar, resource
        for node in row:
            marked[np.uint32(node)] = 0
