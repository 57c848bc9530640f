"""Pair features for nodes with few links or none: the links of the nodes whose features are most like theirs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from scipy import sparse

from link_moe.graph import Graph, Pairs
from link_moe.graph.graph import remembered
from link_moe.heuristics.blocks import Columns, Describe, Description, RankerBlock
from link_moe.heuristics.similarity import Content, content_or_own
from link_moe.kernels.products import best_of_product
from link_moe.kernels.rows import kept_rows, row_dots

_NEAREST, _CELL, _SCORES_AT_ONCE = 30, 25_000, 2**23


@dataclass(frozen=True)
class Lookalikes(RankerBlock):
    """For node features. A node's lookalikes are the 30 of its side whose words are nearest to its own."""

    name = "lookalikes"
    version = 1
    about_end: ClassVar = {
        "nearness is_nearest": "The cosine with its best lookalike, and the other end's place among them.",
        "votes sharp_votes": "Its lookalikes that link to the other end: all alike, and the nearest counting most.",
        "shared": "The lookalikes that both ends have.",
        "usual_degree": "The mean degree of its lookalikes.",
    }

    def describer(self, graph: Graph, fitted: Any = None) -> Describe:
        cosines, by_place = lookalikes_of(graph, fitted)
        graph, held = graph.simple(), kept_rows(cosines.sign())
        links, itself = (
            kept_rows(graph.adjacency()),
            kept_rows(sparse.eye_array(graph.num_nodes, dtype=np.float32, format="csr")),
        )
        facts = np.stack(
            [cosines.max(axis=1).toarray().ravel(), by_place @ np.log1p(graph.degree) / (by_place.sum(axis=1) + 0.1)]
        )

        def from_source(pairs: Pairs) -> Columns:
            nearness, degree = facts[:, pairs.ends()[0]]
            place, votes, sharp, shared = (
                row_dots(*each, pairs)
                for each in ((by_place, itself), (held, links), (by_place, links), (by_place, held))
            )
            return [
                nearness,
                np.log(place + 0.01),
                np.log1p(votes),
                np.log(sharp + 0.01),
                np.log(shared + 0.01),
                degree,
            ]

        return lambda pairs: Description([], from_source(pairs), from_source(pairs.flipped()))


def lookalikes_of(graph: Graph, fitted: Any) -> tuple[sparse.csr_array, sparse.csr_array]:
    """[N, N]: the cosines of each node's lookalikes, and 1 / their place among them."""
    side = np.zeros(graph.num_nodes, bool) if graph.side is None else graph.side.cpu().numpy()
    return _lookalikes(content_or_own(graph, fitted), side.tobytes())


@remembered
def _lookalikes(content: Content, sides: bytes) -> tuple[sparse.csr_array, sparse.csr_array]:
    """They depend on no link, so all folds share them. Many nodes are first cut into cells of similar ones."""
    side, rng, found = torch.from_numpy(np.frombuffer(sides, bool).copy()), np.random.default_rng(0), []
    for nodes in (torch.nonzero(side == each).flatten() for each in side.unique()):
        for cell in _halved(torch.from_numpy(content.topics), nodes, _CELL, rng):
            best = _nearest(content.words[cell.numpy()])
            sizes = np.diff(best.indptr)
            place = np.arange(1, best.nnz + 1) - np.repeat(best.indptr[:-1], sizes)
            found.append((best.data, 1 / place, np.repeat(cell.numpy(), sizes), cell.numpy()[best.indices]))
    cosines, by_place, *ends = map(np.concatenate, zip(*found, strict=True))
    first, second = (
        kept_rows(sparse.csr_array((each.astype(np.float32), ends), 2 * side.shape)) for each in (cosines, by_place)
    )
    return first, second


def _halved(
    embedding: torch.Tensor, nodes: torch.Tensor, size: int, rng: np.random.Generator
) -> Iterator[torch.Tensor]:
    """Into cells of at most `size` nodes. Stored rankers have learned from these very cells."""
    if len(nodes) <= size:
        yield nodes
        return
    first, second = embedding[nodes[rng.choice(len(nodes), 2, replace=False)]]
    for half in nodes[(embedding[nodes] @ (first - second)).argsort(stable=True)].chunk(2):
        yield from _halved(embedding, half, size, rng)


def _nearest(words: Any) -> sparse.csr_array:
    """Each row's entries stand in falling order."""
    size = words.shape[0]
    if not isinstance(words, np.ndarray):
        return best_of_product(words, words.T.tocsr(), _NEAREST, sparse.eye_array(size, format="csr"))
    rows, count, step, found = torch.from_numpy(words), min(_NEAREST, size), _SCORES_AT_ONCE // size + 1, []
    for start in range(0, size, step):
        (cosines := rows[start : start + step] @ rows.T).diagonal(start).zero_()
        found.append(cosines.topk(count))
    values, columns = (torch.cat(part).flatten().numpy() for part in zip(*found, strict=True))
    best = sparse.csr_array((values.clip(min=0), columns, count * np.arange(size + 1)), (size, size))
    best.eliminate_zeros()
    return best


def suggested_partners(graph: Graph, fitted: Any, nodes: np.ndarray, count: int) -> Pairs:
    """For each of `nodes`, the `count` that its lookalikes link to most, and on one side its lookalikes too."""
    by_place, links = lookalikes_of(graph, fitted)[1][nodes], graph.simple().adjacency()
    votes = best_of_product(by_place.sqrt(), links, count, links[nodes])
    rows, partners = (votes + by_place * (graph.side is None)).nonzero()
    pairs = Pairs.from_array(np.column_stack([nodes[rows], partners]))
    return Pairs.concat(pairs, pairs.flipped()) if graph.directed else pairs
