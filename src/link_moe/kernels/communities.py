"""The local community of a pair: the nodes on its paths of length three."""

import numpy as np

from link_moe.graph import Graph, Pairs
from link_moe.kernels.compiling import Ends, Rows, checked_ends, in_parallel, kernel


def community_paths(graph: Graph, pairs: Pairs) -> np.ndarray:
    """[P]: over the paths u - a - b - v, the product of the two inner nodes' weights, whatever the direction.

    A node weighs the root of (1 + its links within the community) / (1 + its links to others than that and the ends).
    """
    simple, found = graph.simple(), np.zeros(len(pairs))
    in_parallel(_sum_paths, len(pairs), (simple.indptr, simple.indices), checked_ends(pairs, graph.num_nodes), found)
    return found


@kernel
def _sum_paths(worker: int, workers: int, links: Rows, ends: Ends, found: np.ndarray) -> None:
    (indptr, indices), size = links, len(links[0]) - 1
    is_last_in, is_member_in = np.full(size, -1), np.full(size, -1)  # the latest pair for which that held
    members, weight = np.empty(size, np.int64), np.empty(size)
    for pair in range(worker, len(found), workers):
        source, target, count = ends[0][pair], ends[1][pair], 0
        for node in indices[indptr[target] : indptr[target + 1]]:
            is_last_in[node] = -1 if node == source else pair
        firsts = indices[indptr[source] : indptr[source + 1]]
        for first in firsts:
            for last in indices[indptr[first] : indptr[first + 1]]:
                if is_last_in[last] == pair and first != target:
                    for node in (first, last):
                        if is_member_in[node] != pair:
                            is_member_in[node], members[count] = pair, node
                            count += 1
        for node in members[:count]:
            inner = outer = 1.0
            for other in indices[indptr[node] : indptr[node + 1]]:
                inner += is_member_in[other] == pair
                outer += is_member_in[other] != pair and source != other != target
            weight[node] = np.sqrt(inner / outer)
        for first in firsts:
            if is_member_in[first] == pair:
                for last in indices[indptr[first] : indptr[first + 1]]:
                    if is_last_in[last] == pair:
                        found[pair] += weight[first] * weight[last]
