"""Evidence from the features of two nodes and of their surroundings."""

import numpy as np
import torch
from scipy import sparse

from link_moe.graph import Graph, Pairs
from link_moe.graph.features import Matrix
from link_moe.graph.kernels.rows import row_dots, unit_rows
from link_moe.heuristics.content import Content, smoothed
from link_moe.heuristics.evidence.part import Description, both_ways

_REFERENCES, _NEAREST, _ROWS_AT_ONCE = 2000, 10, 4096


class Similarity:
    width = 8 + 2 * 8

    def __init__(self, graph: Graph, content: Content) -> None:
        assert graph.features is not None
        words, topics, stored = content.words, content.topics, graph.features.matrix
        words_near = unit_rows(smoothed(graph, words, 1))
        topics_near = unit_rows(two_steps := smoothed(graph, topics, 2))
        topics_far = unit_rows(smoothed(graph, two_steps, 2))
        self.held = words if isinstance(stored, np.ndarray) else (stored != 0).astype(np.float32)
        telling = unit_rows(self.held @ sparse.diags_array(np.sqrt(link_lift(graph, self.held), dtype=np.float32)))
        self.alike = [words, words_near, topics, topics_near, topics_far, telling, unit_rows(stored)]
        self.across = [(words, words_near), (topics, topics_near)]  # one end's own view, and the other's surroundings
        typical = words.mean(axis=0)
        like_neighbours = (words * unit_rows(graph.adjacency() @ words)).sum(axis=1)
        facts = [words @ typical, words_near @ typical, like_neighbours, np.log1p((words != 0).sum(axis=1))]
        self.node_facts = np.stack([*facts, _crowding(topics), _crowding(topics_near)]).astype(np.float32)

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
    agreeing = (features * (graph.adjacency() @ features)).sum(axis=0, dtype=np.float64)
    if isinstance(features, np.ndarray):
        return (agreeing / (graph.degree @ features**2 + 1e-9)).clip(0)
    by_chance = (features.T @ graph.degree) ** 2 / max(graph.degree.sum(), 1)
    return np.log((agreeing + 2) / (by_chance + 2)).clip(0)


def _crowding(view: np.ndarray) -> np.ndarray:
    """Each node's mean cosine with its nearest in a sample. In a crowded region a high cosine says little."""
    rows = torch.from_numpy(view)
    references = rows[:: -(-len(rows) // _REFERENCES)]
    nearest = min(_NEAREST + 1, len(references))
    found = [(some @ references.T).topk(nearest).values[:, 1:].mean(dim=1) for some in rows.split(_ROWS_AT_ONCE)]
    return torch.cat(found).numpy()
