"""Pair features from the features of two nodes and of their surroundings."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch
from scipy import sparse

from link_moe.device.current import placed
from link_moe.digests import digest
from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.graph.features import Features, Matrix
from link_moe.graph.graph import remembered
from link_moe.heuristics.blocks import COMPACT_ABOVE, Columns, Describe, Description, RankerBlock, by_size
from link_moe.kernels.rows import kept_rows, row_dots, summed_rows, unit_rows

NUM_TOPICS = 128
_POWER_STEPS, _NEAREST, _ROWS_AT_ONCE = 6, 10, 4096


@dataclass(frozen=True, eq=False)
class Content:
    """Unit rows: `words` [N, F] has a weight for each feature, and `topics` [N, T] is its dense summary."""

    words: Matrix
    topics: np.ndarray

    @classmethod
    def of(cls, features: Matrix, shift: np.ndarray, scale: np.ndarray, basis: np.ndarray) -> "Content":
        words = weighted(features, shift, scale)
        topics = words @ basis
        topics -= topics.mean(axis=0)
        return cls(words, unit_rows(topics))


def shared_content(features: Features, *weights: np.ndarray) -> Content:
    """Made once for all the models and graphs that have these features and weights."""
    if (key := digest(*weights)) not in (known := _contents(features)):
        known[key] = Content.of(features.matrix, *weights)
    return known[key]


@remembered
def _contents(features: Features) -> dict[str, Content]:
    return {}


def content_or_own(graph: Graph, fitted: Any) -> Content:
    """What a model `fitted`, if that is content, and else the graph's by weights of its own."""
    assert graph.features is not None
    return fitted if isinstance(fitted, Content) else _own_content(graph.features)


@remembered
def _own_content(features: Features) -> Content:
    return Content.of(features.matrix, *content_weights(features.matrix, NUM_TOPICS))


def content_weights(features: Matrix, num_topics: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The shift, the scale and the basis that `Content.of` takes."""
    shift, scale = (values.astype(np.float32) for values in column_weights(features))
    return shift, scale, topic_basis(weighted(features, shift, scale), min(num_topics, features.shape[1]))


def column_weights(features: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """A shift and a scale for each column: IDF for sparse features, and z-scores for dense ones."""
    if isinstance(features, np.ndarray):
        spread = features.std(axis=0, dtype=np.float64)
        return features.mean(axis=0, dtype=np.float64), 1 / np.where(spread > 0, spread, 1)
    holders = np.bincount(features.indices, minlength=features.shape[1])
    return np.zeros(len(holders)), 1 + np.log((1 + features.shape[0]) / (1 + holders))


def weighted(features: Matrix, shift: np.ndarray, scale: np.ndarray) -> Matrix:
    return unit_rows(scaled_columns(features - shift if shift.any() else features, scale.astype(np.float32)))


def scaled_columns(matrix: Matrix, scale: np.ndarray) -> Matrix:
    return matrix * scale if isinstance(matrix, np.ndarray) else matrix @ sparse.diags_array(scale)


def smoothed(graph: Graph, rows: Matrix, steps: int) -> Matrix:
    """S^steps rows, with S = (D + I)^-1/2 (A + I) (D + I)^-1/2."""
    scale = sparse.diags_array(((graph.degree + 1) ** -0.5).astype(np.float32))
    smooth = scale @ (graph.adjacency() + sparse.eye_array(graph.num_nodes, dtype=np.float32)) @ scale
    for _ in range(steps):
        rows = summed_rows(smooth, rows)
    return rows


def topic_basis(words: Matrix, count: int) -> np.ndarray:
    """[F, count]: an orthonormal basis near the top singular vectors (LSA), by subspace iteration."""
    basis = np.random.default_rng(0).standard_normal((words.shape[1], count), dtype=np.float32)
    for _ in range(_POWER_STEPS):
        basis = np.linalg.qr(words.T @ (words @ basis))[0]
    return basis


@dataclass(frozen=True)
class Similarity(RankerBlock):
    """For node features. Words are the features under TF-IDF or as z-scores, and topics are their dense summary."""

    name = "similarity"
    version = 1
    reads_everything = ("topics", "telling", "typicality", "crowding")
    about_pair: ClassVar = {
        "words words_near": "The cosine of the words, as they are and after one step of smoothing over the links.",
        "topics topics_near topics_far": "The cosine of the topics, as they are and after two and four steps.",
        "telling_words": "The cosine when each feature counts by how often linked nodes agree in it.",
        "raw_cosine overlap": "The cosine of the features as given, and how many of them both nodes have.",
    }
    about_end: ClassVar = {
        "typicality typicality_near": "How like the average node's its words are, as they are and smoothed.",
        "like_neighbours num_words": "The cosine of its words with its neighbours', and how many it has.",
        "crowding crowding_near": "The mean cosine of its topics with its nearest neighbours in a sample of nodes.",
        "words_across topics_across": "The cosine of its own words or topics with the other end's smoothed ones.",
    }

    references: int = 2000  # the size of the sample, which every node is compared with
    compact: bool = False

    @classmethod
    def for_shape(cls, shape: GraphShape) -> Self:
        return cls(round(by_size(shape.num_nodes, {50_000: 2000, 200_000: 500})), shape.num_nodes > COMPACT_ABOVE)

    def describer(self, graph: Graph, fitted: Any = None) -> Describe:
        """Each view takes its final form as soon as it has been read, so that few are held in full."""
        assert graph.features is not None
        stored, graph, kept = graph.features.matrix, graph.simple(), partial(kept_rows, compact=self.compact)
        content = content_or_own(graph, fitted)
        words, topics = content.words, content.topics
        held = words if isinstance(stored, np.ndarray) else (stored != 0).astype(np.float32)
        telling = kept(unit_rows(scaled_columns(held, np.sqrt(link_lift(graph, held), dtype=np.float32))))
        like_neighbours = (words * unit_rows(summed_rows(graph.adjacency(), words))).sum(axis=1)
        words_near, typical = unit_rows(smoothed(graph, words, 1)), words.mean(axis=0)
        found = [words @ typical, words_near @ typical, like_neighbours, np.log1p((words != 0).sum(axis=1))]
        words_near = kept(words_near)
        topics_near = smoothed(graph, topics, 2)
        topics_far = kept(unit_rows(smoothed(graph, topics_near, 2)))
        topics_near = unit_rows(topics_near)
        found += [_crowding(view, self.references) for view in (topics, topics_near)]
        facts = np.stack(found).astype(np.float32)
        words, topics, topics_near = map(kept, (words, topics, topics_near))
        held = words if isinstance(stored, np.ndarray) else kept(held)
        alike = [words, words_near, topics, topics_near, topics_far, telling, kept(unit_rows(stored))]

        def from_source(pairs: Pairs) -> Columns:
            return [
                *facts[:, pairs.ends()[0]],
                row_dots(words, words_near, pairs),
                row_dots(topics, topics_near, pairs),
            ]

        def describe(pairs: Pairs) -> Description:
            whole = [*(row_dots(view, view, pairs) for view in alike), np.arcsinh(row_dots(held, held, pairs))]
            return Description(whole, from_source(pairs), from_source(pairs.flipped()))

        return describe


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
    rows = placed(view)
    references = rows[:: -(-len(rows) // sample_size)]
    nearest = min(_NEAREST + 1, len(references))
    found = [(some @ references.T).topk(nearest).values[:, 1:].mean(dim=1) for some in rows.split(_ROWS_AT_ONCE)]
    return torch.cat(found).cpu().numpy()
