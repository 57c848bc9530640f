"""Each node's nearest neighbours in an embedding, without comparing every pair."""

from collections.abc import Iterator

import numpy as np
import torch

from link_moe.graph import Graph
from link_moe.graph.kernels.rows import unit_rows
from link_moe.heuristics.content import Content, column_weights, smoothed, topic_basis, weighted

_WIDTH, _TREES, _ROWS_AT_ONCE = 128, 3, 2**14


def lookalikes(graph: Graph, count: int, cell_size: int) -> np.ndarray:
    """[N, count]: the nodes that could be linked to each and whose embeddings are nearest, then -1 where none is.

    A large graph is cut at random into cells of similar nodes several times, and only a cell's pairs are compared.
    """
    embedding, rng = torch.from_numpy(_embedding(graph.simple())), np.random.default_rng(0)
    side = torch.arange(graph.num_nodes) if graph.side is None else graph.side.cpu()
    trees = 1 if graph.num_nodes <= cell_size else _TREES
    cosines = torch.full((graph.num_nodes, trees, count), -1.0)
    found = torch.full(cosines.shape, -1, dtype=torch.int32)
    for tree in range(trees):
        for cell in _cells(embedding, torch.arange(graph.num_nodes), cell_size, rng):
            within = (embedding[cell] @ embedding[cell].T).masked_fill_(side[cell, None] == side[cell], -1)
            values, places = within.topk(min(count, len(cell)))
            cosines[cell, tree, : places.shape[1]], found[cell, tree, : places.shape[1]] = values, cell[places].int()
    pieces = zip(found.split(_ROWS_AT_ONCE), cosines.split(_ROWS_AT_ONCE), strict=True)
    return torch.cat([_best_of_trees(*piece) for piece in pieces]).long().numpy()


def _best_of_trees(found: torch.Tensor, cosines: torch.Tensor) -> torch.Tensor:
    """From [nodes, trees, count] to [nodes, count]."""
    count = found.shape[2]
    found, order = found.flatten(1).sort(stable=True)
    cosines = cosines.flatten(1).gather(1, order)
    cosines[:, 1:][found[:, 1:] == found[:, :-1]] = -1  # met in more than one tree
    values, places = cosines.topk(count)
    return found.gather(1, places).masked_fill_(values <= 0, -1)


def _embedding(graph: Graph) -> np.ndarray:
    """Unit rows: the features' topics or, without features, random vectors, spread over the links."""
    if graph.features is None:
        noise = np.random.default_rng(0).standard_normal((graph.num_nodes, _WIDTH // 2), dtype=np.float32)
        spread = smoothed(graph, noise, 4)
        return unit_rows((spread - spread.mean(axis=0)) * (graph.degree > 0)[:, None])
    matrix = graph.features.matrix
    shift, scale = (values.astype(np.float32) for values in column_weights(matrix))
    basis = topic_basis(weighted(matrix, shift, scale), min(_WIDTH, graph.num_features))
    return unit_rows(smoothed(graph, Content.of(matrix, shift, scale, basis).topics, 1))


def _cells(embedding: torch.Tensor, nodes: torch.Tensor, size: int, rng: np.random.Generator) -> Iterator[torch.Tensor]:
    if len(nodes) <= size:
        yield nodes
        return
    first, second = embedding[nodes[rng.choice(len(nodes), 2, replace=False)]]
    for half in nodes[(embedding[nodes] @ (first - second)).argsort(stable=True)].chunk(2):
        yield from _cells(embedding, half, size, rng)
