"""The pair features that `ranker` learns from."""

import numpy as np
from scipy import sparse

from link_moe.graph import Budget, Graph, Pairs
from link_moe.graph.features import Matrix
from link_moe.graph.kernels.neighbours import neighbour_counts, three_step_walks
from link_moe.graph.kernels.pagerank import pagerank
from link_moe.graph.kernels.rows import row_dots, unit_rows
from link_moe.heuristics.content import Content
from link_moe.heuristics.scores import Heuristics

_STRUCTURE_WIDTH, _CONTENT_WIDTH = 16, 17


def evidence_width(has_features: bool) -> int:
    return _STRUCTURE_WIDTH + has_features * _CONTENT_WIDTH


class Evidence:
    """Does the work per node once, so that a pair then costs only what lies around its ends."""

    def __init__(self, graph: Graph, budget: Budget, content: Content | None) -> None:
        self.graph, self.budget = graph.simple(), budget
        node_facts = _structure_of_nodes(self.graph)
        self.alike: list[Matrix] = []  # compared with the same view of the other end
        self.across: list[tuple[Matrix, Matrix]] = []  # one end's own view, and the other's surroundings
        if content is not None:
            node_facts += self._add_views(content)
        self.node_facts = np.stack(node_facts, axis=1).astype(np.float32)

    def of(self, pairs: Pairs) -> np.ndarray:
        """Float32 [P, evidence_width], the same for (u, v) and (v, u)."""
        graph, tolerance = self.graph, self.budget.ppr_tolerance
        known, walks = Heuristics(graph, pairs, self.budget), three_step_walks(graph, pairs)
        shared = [
            known.cn(),
            known.aa(),
            known.ra(),
            known.sp(),
            np.log1p(walks[:, 0]),
            np.log(walks[:, 1] + 0.01),
        ]
        shared += [row_dots(view, view, pairs) for view in self.alike]

        ranks = np.log(pagerank(graph, pairs, tolerance) + tolerance / 10)
        first, second = (
            np.column_stack(
                [
                    self.node_facts[way.ends()[0]],
                    rank,
                    *(row_dots(own, around, way) for own, around in self.across),
                ]
            ).astype(np.float32)
            for way, rank in ((pairs, ranks[:, 0]), (Pairs(pairs.target, pairs.source), ranks[:, 1]))
        )
        # The end of lower degree comes first. At equal degrees, each column is sorted instead.
        gap = np.diff(graph.degree[np.stack(pairs.ends(), axis=1)], axis=1)
        swap = np.where(gap == 0, first > second, gap < 0)
        ends = [np.where(swap, second, first), np.where(swap, first, second)]
        return np.concatenate([np.stack(shared, axis=1), *ends], axis=1, dtype=np.float32)

    def _add_views(self, content: Content) -> list[np.ndarray]:
        """Returns the facts about each node's content."""
        adjacency = self.graph.adjacency()
        scale = sparse.diags_array(((self.graph.degree + 1) ** -0.5).astype(np.float32))
        smooth = scale @ (adjacency + sparse.eye_array(self.graph.num_nodes, dtype=np.float32)) @ scale
        words, topics = content.words, content.topics
        words_near = unit_rows(smooth @ words)
        topics_near = unit_rows(two_steps := smooth @ (smooth @ topics))
        topics_far = unit_rows(smooth @ (smooth @ two_steps))
        self.alike = [words, words_near, topics, topics_near, topics_far]
        self.across = [(words, words_near), (topics, topics_near)]
        typical = words.mean(axis=0)
        like_neighbours = (words * unit_rows(adjacency @ words)).sum(axis=1)
        return [words @ typical, words_near @ typical, like_neighbours, np.log1p((words != 0).sum(axis=1))]


def _structure_of_nodes(graph: Graph) -> list[np.ndarray]:
    """Degree, the neighbours' mean degree, clustering, and the size of the component."""
    degree, log_degree = graph.degree, np.log1p(graph.degree)
    closing = neighbour_counts(graph, graph.links)[:, 0]
    closed = sum(np.bincount(end, closing, graph.num_nodes) for end in graph.links.ends())
    return [
        log_degree,
        graph.adjacency() @ log_degree / np.maximum(degree, 1),
        closed / np.maximum(degree * (degree - 1), 1),
        np.log(np.bincount(graph.components))[graph.components],
    ]
