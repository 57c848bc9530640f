"""The base of the experts that need no trainer, and the three forms that their scores take."""

import math
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, ClassVar, Protocol

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from link_moe.device.current import placed
from link_moe.errors import require_version
from link_moe.experts.blueprints import Blueprint
from link_moe.experts.memory import Footprint
from link_moe.experts.model import LinkModel
from link_moe.graph import Graph, Pairs
from link_moe.graph.graph import remembered
from link_moe.heuristics.blocks import HUGE, LARGE, by_size
from link_moe.kernels.products import best_of_product, entries_of_product
from link_moe.kernels.rows import kept_rows, row_dots, summed_rows

_SCORES_AT_ONCE, _SEARCHED_PER_LINK, _LEAST_SEARCHED, _MOST_SEARCHED = 2**22, 1000, 3e7, 1e9
_MOST_FACTOR_VALUES = 20_000_000


class TrainingFree(LinkModel):
    """It has no weights, and `prepare` fits it to the graph in hand. So it serves on all the known links."""

    supports_direction = True
    supports_unseen_nodes = True
    needs_trainer = False
    _lives_on_host = True
    pairs_per_decode = 2**20  # the kernels share work among the pairs of a node

    def __init__(self) -> None:
        super().__init__(max_epochs=1)


class Interactions:
    """A graph as the matrix R of collaborative filtering, with a row for each source and a column for each target.

    Where it has one side, every node is both. An undirected link is then two entries. The entries are the links'
    `Graph.strengths`, and the degrees are their sums.
    """

    def __init__(self, graph: Graph) -> None:
        everyone = np.arange(graph.num_nodes)
        self.matrix: sparse.csr_array = kept_rows(graph.weighted_adjacency())
        self.side = None if graph.side is None or graph.directed else graph.side.cpu().numpy()
        self.is_symmetric = self.side is None and not graph.directed
        self.sources = self.targets = self.place = everyone
        if self.side is not None:
            self.sources, self.targets = everyone[~self.side], everyone[self.side]
            self.matrix = kept_rows(self.matrix[self.sources][:, self.targets])
            self.place = np.where(self.side, self.side.cumsum(), (~self.side).cumsum()) - 1
        self.transposed = self.matrix if self.is_symmetric else sparse.csr_array(kept_rows(self.matrix.T.tocsr()))
        self.row_degree, self.column_degree = (
            each.sum(axis=1, dtype=np.float64) if graph.shape.weighted else np.diff(each.indptr)
            for each in (self.matrix, self.transposed)
        )

    def cells(self, pairs: Pairs) -> Pairs:
        """Each pair's row and column and then, if symmetric, the mirror cells. A pair within a side gets cell 0."""
        ends = np.array(pairs.ends())
        if self.side is None:
            return Pairs(*map(torch.from_numpy, np.hstack([ends, ends[::-1]]) if self.is_symmetric else ends))
        ends = self.place[np.where(self.side[ends[0]], ends[::-1], ends)] * (self.side[ends[0]] != self.side[ends[1]])
        return Pairs(*torch.from_numpy(ends))

    def pairs_at(self, entries: sparse.csr_array) -> Pairs:
        rows, columns = entries.nonzero()
        return Pairs.from_array(np.column_stack([self.sources[rows], self.targets[columns]]))

    @cached_property
    def closed(self) -> sparse.csr_array:
        """The cells that cannot be new links."""
        return self.matrix if self.side is not None else self.matrix + sparse.eye_array(len(self.sources), format="csr")


@remembered
def interactions(graph: Graph) -> Interactions:
    return Interactions(graph)


def powers(degree: np.ndarray, exponent: float) -> np.ndarray:
    """A node without links counts as having one."""
    return (np.where(degree > 0, degree, 1).astype(np.float64) ** exponent).astype(np.float32)


def scaled(matrix: sparse.csr_array, by_row: Any = 1.0, by_column: Any = 1.0) -> sparse.csr_array:
    """diag(by_row) @ matrix @ diag(by_column), which shares the matrix's indices."""
    by_row, by_column = np.broadcast_to(by_row, matrix.shape[:1]), np.broadcast_to(by_column, matrix.shape[1:])
    values = matrix.data * np.repeat(by_row, np.diff(matrix.indptr)) * by_column[matrix.indices]
    return sparse.csr_array((values.astype(np.float32), matrix.indices, matrix.indptr), matrix.shape)


class Scores(Protocol):
    """A matrix of R's shape that is never formed."""

    def at(self, cells: Pairs) -> np.ndarray: ...

    def best(self, links: Interactions, count: int) -> sparse.csr_array:
        """Entries at about the `count` best cells of each row that could be new links."""


@dataclass(frozen=True)
class Factors:
    """left @ right.T, of two dense matrices."""

    left: np.ndarray
    right: np.ndarray

    def at(self, cells: Pairs) -> np.ndarray:
        return row_dots(self.left, self.right, cells)

    def best(self, links: Interactions, count: int) -> sparse.csr_array:
        """A large graph is searched only in its busiest columns, where a low-rank model puts its highest scores."""
        height, width = links.matrix.shape
        wanted = _SEARCHED_PER_LINK * links.matrix.nnz / (6 if links.is_symmetric else 1)
        most = np.clip(wanted, _LEAST_SEARCHED, _MOST_SEARCHED) / height
        searched = np.argsort(-links.column_degree, kind="stable")[: math.ceil(most)]
        right, closed = placed(self.right[searched]).float(), links.closed[:, searched]
        count, step, found = min(count, len(searched)), _SCORES_AT_ONCE // len(searched) + 1, []
        for start in range(0, height, step):
            scores = torch.from_numpy(self.left[start : start + step]).to(right) @ right.T
            scores[*torch.from_numpy(np.array(closed[start : start + step].nonzero(), np.int64))] = 0
            found.append(scores.topk(count))
        values, columns = (torch.cat(part).flatten().cpu().numpy() for part in zip(*found, strict=True))
        return sparse.csr_array((values.clip(min=0), searched[columns], count * np.arange(height + 1)), (height, width))


@dataclass(frozen=True)
class Neighbourhoods:
    """rows @ B, where row i of the sparse `weights` is column i of B."""

    rows: sparse.csr_array
    weights: sparse.csr_array

    def at(self, cells: Pairs) -> np.ndarray:
        return row_dots(self.rows, self.weights, cells)

    def best(self, links: Interactions, count: int) -> sparse.csr_array:
        return best_of_product(self.rows, self.weights.T.tocsr(), count, links.closed)


class Paths:
    """Over the paths u - j - w - i from a row to a column, the sum of d_j^first d_w^second d_i^last."""

    def __init__(self, links: Interactions, first: float, second: float, last: float) -> None:
        self.left = scaled(links.matrix, 1.0, powers(links.column_degree, first))
        self.middle, self.by_row = links.transposed, powers(links.row_degree, second)
        self.right = scaled(links.transposed, powers(links.column_degree, last), self.by_row)

    def at(self, cells: Pairs) -> np.ndarray:
        return entries_of_product(self.left, self.middle, self.right, cells)

    def best(self, links: Interactions, count: int) -> sparse.csr_array:
        """Only through the rows that are most like each."""
        itself = sparse.eye_array(self.left.shape[0], format="csr")
        alike = best_of_product(self.left, scaled(self.middle, 1.0, self.by_row), 2 * count, itself)
        return best_of_product(alike, scaled(self.right.T.tocsr(), 1 / self.by_row), count, links.closed)


class CollaborativeFilter(TrainingFree):
    """It completes the matrix of `Interactions`. A pair with two cells gets the mean of their scores.

    The logit is asinh(score / unit), which keeps the order.
    """

    version: ClassVar[int] = 1  # raise it with any change to the scores: a stored gate was fitted to them
    _reads_links_only_in_prepare = True
    unit: ClassVar[float] = 0.01
    cost: ClassVar[tuple[float, float]] = (30, 4)  # microseconds for each node, nanoseconds for each walk of two steps

    def completed(self, links: Interactions) -> list[Scores]:
        """The terms whose sum is the matrix of scores."""
        raise NotImplementedError

    def _make_layers(self, blueprint: Blueprint) -> None:
        super()._make_layers(blueprint)
        require_version(f"the expert {type(self).__name__}", self._recorded("version", self.version), self.version)

    def prepare(self, graph: Graph) -> Graph:
        links = interactions(graph.to("cpu"))
        return graph.attach(completion=(links, self.completed(links)))

    def decode(self, state: None, graph: Graph, pairs: Pairs) -> Tensor:
        links, terms = graph.attached["completion"]
        cells = links.cells(pairs)
        scores = reduce(np.add, (term.at(cells) for term in terms))
        mean = (scores[: len(pairs)] + scores[len(pairs) :]) / 2 if links.is_symmetric else scores
        return torch.from_numpy(np.arcsinh(mean / self.unit))

    def propose(self, state: None, graph: Graph, count: int) -> Pairs:
        links, terms = graph.attached["completion"]
        return Pairs.concat(*(links.pairs_at(term.best(links, count)) for term in terms))

    def seconds_needed(self, graph: Graph) -> float:
        two_steps = float(np.square(graph.simple().degree, dtype=np.float64).sum())
        own = self.cost[0] * 1e-6 * graph.num_nodes + self.cost[1] * 1e-9 * two_steps
        return 0.1 + 3e-6 * graph.num_links + own * by_size(graph.num_nodes, {LARGE: 1, HUGE: 4})  # out of the cache

    def _footprint(self, graph: Graph) -> Footprint:
        return Footprint(fixed=16 * graph.num_links + 600 * graph.num_nodes)


def rank_for(num_nodes: int, num_links: int, per_root: float, most: int) -> int:
    """More links support more factors, as far as their memory stays bounded."""
    return max(min(round(per_root * num_links**0.5), most, _MOST_FACTOR_VALUES // num_nodes), 2)


def leading_subspace(matrix: sparse.csr_array, rank: int, rounds: int) -> np.ndarray:
    """An orthonormal basis [columns, at most rank] for the leading right singular vectors, by subspace iteration.

    It starts from a seeded block and runs a fixed number of rounds, so close singular values cannot make it jump.
    """
    transposed, rank = matrix.T.tocsr(), min(rank, *matrix.shape)
    basis = np.random.default_rng(0).standard_normal((matrix.shape[1], rank))
    for _ in range(rounds):
        block = placed(summed_rows(transposed, summed_rows(matrix, basis)))
        # Cholesky's QR, which is several times quicker. The ridge turns directions beyond the matrix's rank to zero.
        gram = block.T @ block
        factor = torch.linalg.cholesky(
            gram + (1e-12 * gram.trace() + 1e-30) * torch.eye(rank, device=gram.device), upper=True
        )
        basis = (block @ factor.inverse()).cpu().numpy()
    return basis
