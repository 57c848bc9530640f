"""Evidence from when the links appeared."""

import numpy as np
from scipy import sparse

from link_moe.graph import Graph, Pairs
from link_moe.graph.kernels.rows import row_dots
from link_moe.heuristics.evidence.part import Description, both_ways

_MEMORIES = (0.005, 0.03, 0.2)


class Recency:
    """A link's age is the share of the links that came after it, so the unit of time does not matter."""

    width = 3 + 2 * 9

    def __init__(self, graph: Graph) -> None:
        assert graph.edge_time is not None
        times, self.adjacency, linked = graph.edge_time.cpu().numpy(), graph.adjacency(), graph.degree > 0
        age = 1 - np.sort(times).searchsorted(times, side="right") / max(len(times), 1)
        self.fresh = [
            sparse.csr_array(
                (np.exp(-age / memory, dtype=np.float32), graph.indices, graph.indptr), self.adjacency.shape
            )
            for memory in _MEMORIES
        ]
        self.shares = self.adjacency @ sparse.diags_array((1 / np.maximum(graph.degree, 1)).astype(np.float32))
        ages = np.ones((2, graph.num_nodes))
        for row, extreme in zip(ages, (np.minimum, np.maximum), strict=True):
            row[linked] = extreme.reduceat(age, graph.indptr[:-1][linked])
        activity = [fresh.sum(axis=1) for fresh in self.fresh]
        around = self.adjacency @ np.log1p(activity[1]) / np.maximum(graph.degree, 1)
        self.node_facts = np.stack([*np.log(ages + 1e-3), *(np.log(each + 0.02) for each in activity), around])

    def describe(self, pairs: Pairs) -> Description:
        whole = [np.log(row_dots(fresh, fresh, pairs) + 1e-3) for fresh in self.fresh]
        source, target = (
            [
                *self.node_facts[:, way.ends()[0]],
                *(np.log(row_dots(fresh, self.shares, way) + 1e-4) for fresh in self.fresh),
            ]
            for way in both_ways(pairs)
        )
        return Description(whole, source, target)
