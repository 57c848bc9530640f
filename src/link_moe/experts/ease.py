"""EASE: each column of the matrix, regressed on the others."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from link_moe.errors import require_positive
from link_moe.experts.itemknn import nearest_columns
from link_moe.experts.memory import Footprint
from link_moe.experts.training_free import CollaborativeFilter, Interactions, Neighbourhoods, Scores, interactions
from link_moe.graph import Graph, GraphShape
from link_moe.heuristics.resemblance import ease, gram_of
from link_moe.kernels.rows import kept_rows

_BLOCK, _KEPT = 256, 100


class EASE(CollaborativeFilter):
    """Score a pair by a ridge regression of the target's column of R on the other columns.

        B = argmin |R - R B|^2 + ridge |B|^2 with diag(B) = 0,   score = R B

    After Steck 2019, "Embarrassingly shallow autoencoders for sparse data" (arXiv:1905.03375). The closed form
    takes time in the cube of the columns. With many, it is solved within blocks of correlated columns, after
    Steck 2019, "Markov random fields for collaborative filtering" (arXiv:1910.09645), and B keeps 100 weights a column.

    Args:
        ridge: By default 4 times the mean degree.
        exact_up_to: The most columns for which the closed form is solved whole. By default a quarter of the
            links, from 1,500 to 5,000, since blocks lose little where the columns have few links.
    """

    cost = (480, 4)

    def __init__(self, ridge: float | None = None, exact_up_to: int | None = None) -> None:
        super().__init__()
        require_positive(ridge=ridge, exact_up_to=exact_up_to)
        self.ridge, self.exact_up_to = ridge, exact_up_to

    def build(self, shape: GraphShape) -> None:
        self.penalty = self._recorded("ridge", self.ridge or 8 * max(shape.num_links / shape.num_nodes, 1))
        self.most_exact = self._most_exact(shape.num_links)

    def completed(self, links: Interactions) -> list[Scores]:
        width = len(links.targets)
        if width <= self.most_exact:
            return [Neighbourhoods(links.matrix, sparse.csr_array(ease(gram_of(links.matrix), self.penalty)))]
        found = [(np.empty(0, np.float32), np.empty(0, np.int32), np.empty(0, np.int32))]
        for block, solved in _blocks(links):
            part = links.transposed[block]
            weights = ease((part @ part.T).toarray(), self.penalty)[np.searchsorted(block, solved)]
            kept = np.argsort(-np.abs(weights), axis=1)[:, :_KEPT]
            rows = np.repeat(solved, kept.shape[1])
            found.append((np.take_along_axis(weights, kept, 1).ravel(), rows, block[kept].ravel()))
        values, *cells = map(np.concatenate, zip(*found, strict=True))
        weights = sparse.csr_array((values, cells), (width, width))
        weights.eliminate_zeros()
        return [Neighbourhoods(links.matrix, kept_rows(weights))]

    def seconds_needed(self, graph: Graph) -> float:
        width = len(interactions(graph).targets)
        return super().seconds_needed(graph) if width > self._most_exact(graph.num_links) else 0.1 + 1e-10 * width**3

    def _most_exact(self, num_links: int) -> int:
        return self.exact_up_to or int(np.clip(num_links // 4, 1500, 5000))

    def _footprint(self, graph: Graph) -> Footprint:
        return Footprint(
            fixed=8 * min(graph.num_nodes, self._most_exact(graph.num_links)) ** 2 + 12 * _KEPT * graph.num_nodes
        )


def _blocks(links: Interactions) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Sorted columns, and those of them whose regressions are taken from the block.

    The busiest column that is left brings its nearest, and the nearer half is solved with it. Small blocks are joined.
    """
    nearest, is_left = nearest_columns(links, _BLOCK - 1), links.column_degree > 0
    members: list[np.ndarray] = []
    solved: list[np.ndarray] = []
    size = 0
    for column in np.argsort(-links.column_degree, kind="stable").astype(np.int32):
        if is_left[column]:
            near = np.append(column, nearest.indices[nearest.indptr[column] : nearest.indptr[column + 1]])
            nearer = near[: (len(near) + 1) // 2]
            members.append(near.astype(np.int32))
            solved.append(nearer[is_left[nearer]].astype(np.int32))
            is_left[nearer], size = False, size + len(near)
            if size >= _BLOCK // 2:
                yield np.unique(np.concatenate(members)), np.concatenate(solved)
                members, solved, size = [], [], 0
    if members:
        yield np.unique(np.concatenate(members)), np.concatenate(solved)
