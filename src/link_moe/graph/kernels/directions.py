"""The links of a directed graph, as rows to follow forwards and rows to follow backwards."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from link_moe.graph import Graph, Pairs
from link_moe.graph.kernels.parallel import checked_ends

Rows = tuple[np.ndarray, np.ndarray]  # indptr and indices
Measure = Callable[[sparse.csr_array, sparse.csr_array, np.ndarray, np.ndarray], np.ndarray]


def out_and_in(graph: Graph) -> tuple[sparse.csr_array, sparse.csr_array]:
    """A and its transpose, with sorted rows and a one for each pair of linked nodes, whatever the types."""
    if graph.num_relations:
        graph = Graph(graph.edge_index, graph.num_nodes, directed=graph.directed)
    out = graph.adjacency()
    return out, out.T.tocsr()


def ways(graph: Graph) -> list[sparse.csr_array]:
    """A matrix for each way to follow the links: out and in, or the one way of an undirected graph."""
    return list(out_and_in(graph)) if graph.directed else [graph.simple().adjacency()]


def rows(matrix: sparse.csr_array) -> Rows:
    """`indptr` and `indices` with the types that a `Graph` gives them, so that a kernel compiles once."""
    indptr, indices = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32)
    indptr.flags.writeable = indices.flags.writeable = False
    return indptr, indices


def from_busier_end(measure: Measure, graph: Graph, pairs: Pairs) -> np.ndarray:
    """`measure(ahead, behind, anchor, other)` of the paths from each source to its target.

    A kernel does an anchor's work once for all its pairs. So where the target has more links to follow than
    the source, it becomes the anchor, and the paths are followed backwards.
    """
    (out, into), (source, target) = out_and_in(graph), checked_ends(pairs, graph.num_nodes)
    back = np.diff(into.indptr)[target] > np.diff(out.indptr)[source]
    forwards = measure(out, into, source[~back], target[~back])
    found = np.empty((len(pairs), *forwards.shape[1:]))
    found[~back], found[back] = forwards, measure(into, out, target[back], source[back])
    return found
