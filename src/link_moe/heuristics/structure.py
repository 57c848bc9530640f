"""Pair features from the paths between two nodes, the place of each in the graph, and the age of their links."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.heuristics.blocks import COMPACT_ABOVE, HUGE, LARGE, Columns, Describe, Description, RankerBlock, by_size
from link_moe.heuristics.scores import Heuristics
from link_moe.heuristics.similarity import smoothed
from link_moe.kernels.distance import components
from link_moe.kernels.neighbours import neighbour_counts, three_step_walks
from link_moe.kernels.pagerank import pagerank
from link_moe.kernels.rows import kept_rows, row_dots, unit_rows

_DIFFUSION_WIDTH, _DIFFUSION_STEPS = 128, (4, 12)
_MEMORIES = (0.005, 0.03, 0.2)


@dataclass(frozen=True)
class Structure(RankerBlock):
    """The paths between the two nodes, and the place of each in the graph, whatever the links' direction."""

    name = "structure"
    version = 1
    follows_graph = True
    reads_everything = ("diffusion",)
    about_pair: ClassVar = {
        "cn aa ra sp": "The heuristics of these names.",
        "walks_3 damped_walks_3": "The walks of three steps, counted plainly and with less weight through hubs.",
        "jaccard": "The common neighbours as a share of all the neighbours of both.",
        "diffusion_4 diffusion_12": "The cosine of random vectors after 4 steps of smoothing, and after 12 more.",
    }
    about_end: ClassVar = {
        "degree mean_degree_around": "Its degree, and the mean degree of its neighbours.",
        "clustering component_size": "Its clustering coefficient, and the size of its component.",
        "max_degree_around min_degree_around degree_spread_around": "The range and spread of its neighbours' degrees.",
        "mean_degree_two_away leaf_share": "The mean degree two links away, and the share of leaves around it.",
        "resource is_isolated": "The sum of 1 / degree over its neighbours, and whether it has none.",
        "ppr common_share": "The other end's PageRank from it, and the share of its neighbours that are common.",
    }

    ppr_tolerance: float = 1e-4
    compact: bool = False
    diffusion_width: int = _DIFFUSION_WIDTH

    @classmethod
    def for_shape(cls, shape: GraphShape) -> Self:
        width = round(by_size(shape.num_nodes, {LARGE: _DIFFUSION_WIDTH, HUGE: 32}))
        tolerance = cls.ppr_tolerance * by_size(shape.num_nodes, {LARGE: 1, HUGE: 4})
        return cls(tolerance, shape.num_nodes > COMPACT_ABOVE, width)

    def describer(self, graph: Graph, fitted: Any = None) -> Describe:
        graph, tolerance, diffused = graph.simple(), self.ppr_tolerance, []
        facts = np.stack(node_facts(graph)).astype(np.float32)
        # Random vectors that have spread along the links tell far pairs apart, where PageRank's push gives out.
        noise = np.random.default_rng(0).standard_normal((graph.num_nodes, self.diffusion_width), dtype=np.float32)
        for steps in _DIFFUSION_STEPS:
            noise = smoothed(graph, noise, steps)
            diffused.append(kept_rows(unit_rows(noise - noise.mean(axis=0)), self.compact))

        def describe(pairs: Pairs, graph: Graph = graph) -> Description:
            known, walks, ends = Heuristics(graph, pairs), three_step_walks(graph, pairs), pairs.ends()
            common = np.expm1(known.cn())
            whole = [known.cn(), known.aa(), known.ra(), known.sp(), np.log1p(walks[:, 0]), np.log(walks[:, 1] + 0.01)]
            whole.append(np.log((common + 0.1) / (graph.degree[ends[0]] + graph.degree[ends[1]] - common + 1)))
            whole += [row_dots(view, view, pairs) for view in diffused]
            ranks = np.log(pagerank(graph, pairs, tolerance) + tolerance / 10).T
            source, target = (
                [*facts[:, end], rank, common / np.maximum(graph.degree[end], 1)]
                for end, rank in zip(ends, ranks, strict=True)
            )
            return Description(whole, source, target)

        return describe


def node_facts(graph: Graph) -> Columns:
    """The columns of `Structure` that depend on one node alone."""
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
        np.log(np.bincount(components(graph)))[components(graph)],
        neighbours_extreme(np.maximum),
        neighbours_extreme(np.minimum),
        np.sqrt(np.maximum(neighbours_mean(log_degree**2) - around**2, 0)),
        neighbours_mean(around),
        neighbours_mean(degree == 1),
        np.log(adjacency @ (1 / np.maximum(degree, 1)) + 0.01),
        degree == 0,
    ]


class Recency(RankerBlock):
    """For timed links. A link's age is the share of the links that came after it, so the unit of time does not matter.

    A link's weight fades with its age, over a short, a medium and a long memory.
    """

    name = "recency"
    version = 1
    about_pair: ClassVar = {
        "cn_short cn_medium cn_long": "The common neighbours, each by the faded weights of both its links."
    }
    about_end: ClassVar = {
        "newest_age oldest_age": "The ages of its newest and its oldest link.",
        "degree_short degree_medium degree_long degree_around": "Its faded degree, and the mean of its neighbours'.",
        "ra_short ra_medium ra_long": "Resource allocation, by the faded weights of its own links.",
    }

    def describer(self, graph: Graph, fitted: Any = None) -> Describe:
        graph = graph.simple()
        assert graph.edge_time is not None
        times, adjacency, linked = graph.edge_time.cpu().numpy(), graph.adjacency(), graph.degree > 0
        age = 1 - np.sort(times).searchsorted(times, side="right") / max(len(times), 1)
        weights = (np.exp(-age / memory, dtype=np.float32) for memory in _MEMORIES)
        faded = [kept_rows(sparse.csr_array((each, graph.indices, graph.indptr), adjacency.shape)) for each in weights]
        shares = kept_rows(adjacency @ sparse.diags_array((1 / np.maximum(graph.degree, 1)).astype(np.float32)))
        ages = np.ones((2, graph.num_nodes))
        for row, extreme in zip(ages, (np.minimum, np.maximum), strict=True):
            row[linked] = extreme.reduceat(age, graph.indptr[:-1][linked])
        activity = [links.sum(axis=1) for links in faded]
        around = adjacency @ np.log1p(activity[1]) / np.maximum(graph.degree, 1)
        facts = np.stack([*np.log(ages + 1e-3), *(np.log(each + 0.02) for each in activity), around])

        def from_source(pairs: Pairs) -> Columns:
            return [*facts[:, pairs.ends()[0]], *(np.log(row_dots(links, shares, pairs) + 1e-4) for links in faded)]

        def describe(pairs: Pairs) -> Description:
            whole = [np.log(row_dots(links, links, pairs) + 1e-3) for links in faded]
            return Description(whole, from_source(pairs), from_source(pairs.flipped()))

        return describe
