"""Connected components, by merging sets."""

import numpy as np

from link_moe.graph.kernels.parallel import kernel


@kernel
def component_labels(indptr: np.ndarray, indices: np.ndarray, directed: bool) -> np.ndarray:
    """[N]: the number of each node's component, whatever the direction, in the order of their first nodes."""
    parent = np.empty(len(indptr) - 1, np.int32)  # never larger than the node itself
    for node in range(len(parent)):
        parent[node] = node
    for node in range(len(parent)):
        for entry in range(indptr[node], indptr[node + 1]):
            first, second = node, int(indices[entry])
            if second > first and not directed:
                break  # the mirror copy will do
            while parent[first] != parent[second]:
                if parent[first] < parent[second]:
                    first, second = second, first
                above = int(parent[first])
                parent[first] = parent[second]
                first = above
    count = 0
    for node in range(len(parent)):
        is_first = parent[node] == node
        parent[node] = count if is_first else parent[parent[node]]
        count += is_first
    return parent
