"""Evidence from the features of two nodes and of their surroundings."""

import numpy as np
import torch

from link_moe.graph import Budget, Graph, Pairs
from link_moe.graph.features import Matrix
from link_moe.graph.kernels.rows import row_dots, summed_rows, unit_rows
from link_moe.heuristics.content import Content, scaled_columns, smoothed
from link_moe.heuristics.evidence.part import Description, both_ways, view_of

_NEAREST, _ROWS_AT_ONCE = 10, 4096


class Similarity:
    width = 8 + 2 * 8

    def __init__(self, graph: Graph, content: Content, budget: Budget) -> None:
        """Each view takes its final form as soon as it has been read, so that few are held in full."""
        assert graph.features is not None
        words, topics, stored = content.words, content.topics, graph.features.matrix
        held = words if isinstance(stored, np.ndarray) else (stored != 0).astype(np.float32)
        telling = view_of(unit_rows(scaled_columns(held, np.sqrt(link_lift(graph, held), dtype=np.float32))), budget)
        like_neighbours = (words * unit_rows(summed_rows(graph.adjacency(), words))).sum(axis=1)
        words_near, typical = unit_rows(smoothed(graph, words, 1)), words.mean(axis=0)
        facts = [words @ typical, words_near @ typical, like_neighbours, np.log1p((words != 0).sum(axis=1))]
        words_near = view_of(words_near, budget)
        topics_near = smoothed(graph, topics, 2)
        topics_far = view_of(unit_rows(smoothed(graph, topics_near, 2)), budget)
        topics_near = unit_rows(topics_near)
        facts += [_crowding(view, budget.references) for view in (topics, topics_near)]
        self.node_facts = np.stack(facts).astype(np.float32)
        words, topics, topics_near = (view_of(view, budget) for view in (words, topics, topics_near))
        self.held = words if isinstance(stored, np.ndarray) else held
        self.alike = [words, words_near, topics, topics_near, topics_far, telling, view_of(unit_rows(stored), budget)]
        self.across = [(words, words_near), (topics, topics_near)]  # one end's own view, and the other's surroundings

    def describe(self, pairs: Pairs) -> Description:
        whole = [row_dots(view, view, pairs) for view in self.alike]
        whole.append(np.arcsinh(row_dots(self.held, self.held, pairs)))
        source, target = (
            [*self.node_facts[:, way.ends()[0]], *(row_dots(own, around, way) for own, around in self.across)]
            for way in both_ways(pairs)
        )
        return Description(whole, source, target)


def link_lift(graph: Graph, features: Matrix) -> np.ndarray:
    """How much more the two ends of a link agree in each column than chance would have them, and 0 if less.

    For sparse ones and zeros, the logarithm of that ratio. For dense, centred columns, the correlation.
    """
    agreeing = (features * summed_rows(graph.adjacency(), features)).sum(axis=0, dtype=np.float64)
    if isinstance(features, np.ndarray):
        return (agreeing / (graph.degree @ features**2 + 1e-9)).clip(0)
    by_chance = (features.T @ graph.degree) ** 2 / max(graph.degree.sum(), 1)
    return np.log((agreeing + 2) / (by_chance + 2)).clip(0)


def _crowding(view: np.ndarray, sample_size: int) -> np.ndarray:
    """Each node's mean cosine with its nearest in a sample. In a crowded region a high cosine says little."""
    rows = torch.from_numpy(view)
    references = rows[:: -(-len(rows) // sample_size)]
    nearest = min(_NEAREST + 1, len(references))
    found = [(some @ references.T).topk(nearest).values[:, 1:].mean(dim=1) for some in rows.split(_ROWS_AT_ONCE)]
    return torch.cat(found).numpy()
