"""Pair features from the paths between two nodes, the place of each in the graph, and the age of their links."""

import numpy as np
from scipy import sparse

from link_moe.graph import Budget, Graph, Pairs
from link_moe.heuristics.blocks import Columns, Description, both_ways, view_of
from link_moe.heuristics.scores import Heuristics
from link_moe.heuristics.similarity import smoothed
from link_moe.kernels.neighbours import neighbour_counts, three_step_walks
from link_moe.kernels.pagerank import pagerank
from link_moe.kernels.rows import row_dots, unit_rows

_DIFFUSION_WIDTH, _DIFFUSION_STEPS = 128, (4, 12)


class Structure:
    width = 9 + 2 * 13

    def __init__(self, graph: Graph, budget: Budget) -> None:
        self.graph, self.budget = graph, budget
        self.node_facts = np.stack(node_facts(graph)).astype(np.float32)
        # Random vectors that have spread along the links tell far pairs apart, where PageRank's push gives out.
        noise = np.random.default_rng(0).standard_normal((graph.num_nodes, _DIFFUSION_WIDTH), dtype=np.float32)
        self.diffused = []
        for steps in _DIFFUSION_STEPS:
            noise = smoothed(graph, noise, steps)
            self.diffused.append(view_of(unit_rows(noise - noise.mean(axis=0)), budget))

    def describe(self, pairs: Pairs) -> Description:
        graph, tolerance, ends = self.graph, self.budget.ppr_tolerance, pairs.ends()
        known, walks = Heuristics(graph, pairs, self.budget), three_step_walks(graph, pairs)
        common = np.expm1(known.cn())
        whole = [known.cn(), known.aa(), known.ra(), known.sp(), np.log1p(walks[:, 0]), np.log(walks[:, 1] + 0.01)]
        whole.append(np.log((common + 0.1) / (graph.degree[ends[0]] + graph.degree[ends[1]] - common + 1)))
        whole += [row_dots(view, view, pairs) for view in self.diffused]
        ranks = np.log(pagerank(graph, pairs, tolerance) + tolerance / 10).T
        source, target = (
            [*self.node_facts[:, end], rank, common / np.maximum(graph.degree[end], 1)]
            for end, rank in zip(ends, ranks, strict=True)
        )
        return Description(whole, source, target)


def node_facts(graph: Graph) -> Columns:
    """Degree, the neighbours' mean degree, clustering, the component's size, and more on the neighbours' degrees."""
    degree, log_degree, adjacency = graph.degree, np.log1p(graph.degree), graph.adjacency()
    closing = neighbour_counts(graph, graph.links)[:, 0]
    closed = sum(np.bincount(end, closing, graph.num_nodes) for end in graph.links.ends())

    def neighbours_mean(values: np.ndarray) -> np.ndarray:
        return adjacency @ values / np.maximum(degree, 1)

    def neighbours_extreme(extreme: np.ufunc) -> np.ndarray:
        found = np.zeros(graph.num_nodes)
        found[degree > 0] = extreme.reduceat(log_degree[graph.indices], graph.indptr[:-1][degree > 0])
        return found

    around = neighbours_mean(log_degree)
    return [
        log_degree,
        around,
        closed / np.maximum(degree * (degree - 1), 1),
        np.log(np.bincount(graph.components))[graph.components],
        neighbours_extreme(np.maximum),
        neighbours_extreme(np.minimum),
        np.sqrt(np.maximum(neighbours_mean(log_degree**2) - around**2, 0)),
        neighbours_mean(around),
        neighbours_mean(degree == 1),
        np.log(adjacency @ (1 / np.maximum(degree, 1)) + 0.01),
        degree == 0,
    ]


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
