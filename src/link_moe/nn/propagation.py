"""Message passing as a sparse product."""

import numpy as np
from scipy import sparse

from link_moe.graph import Graph
from link_moe.graph.sparse import SparseMatrix


def normalised_adjacency(graph: Graph) -> SparseMatrix:
    """(D + I)^-1/2 (A + I) (D + I)^-1/2. Never cache it across steps: masking changes the degrees."""
    graph = graph.simple()
    matrix = graph.adjacency() + sparse.eye_array(graph.num_nodes, dtype=np.float32, format="csr")
    scale = (graph.degree + 1) ** -0.5
    matrix.data = np.repeat(scale, graph.degree + 1) * scale[matrix.indices]
    return SparseMatrix.from_scipy(matrix, graph.device)
