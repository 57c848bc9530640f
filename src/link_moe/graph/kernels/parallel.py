"""Dividing a batch among threads, and into runs that fit in memory."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from link_moe.graph.kernels.caching import compiled
from link_moe.graph.pairs import Pairs

if TYPE_CHECKING:  # a graph finds its components with a kernel
    from link_moe.graph import Graph

kernel = compiled(error_model="numpy")
summing_kernel = compiled(error_model="numpy", fastmath={"reassoc"})  # adds in SIMD lanes


def in_parallel(work: Callable[..., None], *arguments: Any) -> None:
    """Run `work(worker, workers, *arguments)` once on each of torch's number of threads.

    Plain threads over kernels that release the GIL compile several times faster than `prange`, survive
    a fork, and start no second OpenMP pool to spin beside torch's.
    """
    workers = torch.get_num_threads()
    with ThreadPoolExecutor(workers) as pool:
        others = [pool.submit(work, worker, workers, *arguments) for worker in range(1, workers)]
        work(0, workers, *arguments)
        for other in others:
            other.result()


def for_each_worker(row: np.ndarray) -> np.ndarray:
    """A copy for each thread. NumPy asks for large pages and Numba does not, which tells on scattered reads."""
    return np.tile(row, (torch.get_num_threads(), 1))


def runs_within(sizes: np.ndarray, limit: int = 2**22) -> list[np.ndarray]:
    """The indices of `sizes`, cut into runs that each add up to at most `limit` and one item more."""
    return np.split(np.arange(len(sizes)), np.flatnonzero(np.diff((sizes.cumsum() - sizes) // limit)) + 1)


def checked_ends(pairs: Pairs, num_nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Kernels check no bounds, so every index passes through here first."""
    source, target = pairs.ends()
    if len(pairs) and max(end.view(np.uint64).max() for end in (source, target)) >= num_nodes:  # -1 wraps around
        raise IndexError(f"A pair names a node outside the {num_nodes} of the graph.")
    return source, target


def ends_by_degree(graph: "Graph", pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's end of lower degree and its end of higher degree, the same for (u, v) and (v, u)."""
    return _order_ends(graph.degree, *checked_ends(pairs, graph.num_nodes))


@kernel
def _order_ends(degree: np.ndarray, source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    low, high = np.empty_like(source), np.empty_like(source)
    for pair in range(len(source)):
        u, v = min(source[pair], target[pair]), max(source[pair], target[pair])
        low[pair], high[pair] = (v, u) if degree[u] > degree[v] else (u, v)
    return low, high


@kernel
def group_by(anchor: np.ndarray, num_nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """A counting sort: `members[starts[a]:starts[a + 1]]` are the pairs whose anchor is node `a`."""
    starts = np.zeros(num_nodes + 2, np.int64)
    for node in anchor:
        starts[node + 2] += 1
    for node in range(num_nodes):
        starts[node + 2] += starts[node + 1]
    members = np.empty_like(anchor)
    for pair, node in enumerate(anchor):
        members[starts[node + 1]] = pair
        starts[node + 1] += 1
    return starts[:-1], members
