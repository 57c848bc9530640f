"""The nodes whose embeddings are nearest to each node's, found without comparing all the pairs."""

from collections.abc import Iterator

import numpy as np
import torch
from torch.nn.functional import normalize

from link_moe.device.current import placed
from link_moe.graph import Graph
from link_moe.heuristics.blocks import HUGE, LARGE, by_size
from link_moe.heuristics.similarity import Content, content_weights, smoothed
from link_moe.kernels.rows import unit_rows
from link_moe.processes import job

_WIDTH, _TREES = 128, 3
_ROWS_AT_ONCE = 2**14
_MOST_CENTRES, _ROUNDS = 512, 3


def cell_size_for(num_nodes: int) -> int:
    """Every node is compared with all those of its cell."""
    return round(by_size(num_nodes, {50_000: 4096, 200_000: 1024, LARGE: 1024, HUGE: 256}))


def nearest_neighbours(graph: Graph, count: int, cell_size: int) -> np.ndarray:
    """[N, count]: the nodes that could be linked to each and whose embeddings are nearest, then -1 where none is.

    A large graph is cut into cells of similar nodes several times, and only a cell's pairs are compared.
    """
    embedding, rng = torch.from_numpy(_embedding(graph.simple())), np.random.default_rng(0)
    side = torch.arange(graph.num_nodes) if graph.side is None else graph.side.cpu()
    trees = 1 if graph.num_nodes <= cell_size else _TREES
    cosines = torch.full((graph.num_nodes, trees, count), -1.0)
    found = torch.full(cosines.shape, -1, dtype=torch.int32)

    def compared(cell: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = placed(embedding[cell].numpy())
        sides = side[cell].to(rows.device)
        within = (rows @ rows.T).masked_fill_(sides[:, None] == sides, -1)
        values, places = (each.cpu() for each in within.topk(min(count, len(cell))))
        return values.numpy(), cell[places.numpy()].astype(np.int32)

    for tree in range(trees):
        # Only the first process cuts the cells, since another machine may round differently and find others.
        cut = () if job().own else _cells(embedding, torch.arange(graph.num_nodes), cell_size, rng)
        cells = job().of_first([cell.numpy() for cell in cut])
        for cell, (values, nodes) in zip(cells, job().mapped(compared, cells), strict=True):
            cosines.numpy()[cell, tree, : nodes.shape[1]], found.numpy()[cell, tree, : nodes.shape[1]] = values, nodes
    pieces = zip(found.flatten(1).split(_ROWS_AT_ONCE), cosines.flatten(1).split(_ROWS_AT_ONCE), strict=True)
    return torch.cat([_best(*piece, count) for piece in pieces]).long().numpy()


def _best(found: torch.Tensor, cosines: torch.Tensor, count: int) -> torch.Tensor:
    """Of each row, the `count` distinct nodes with the highest positive cosines."""
    found, order = found.sort(stable=True)
    cosines = cosines.gather(1, order)
    cosines[:, 1:][found[:, 1:] == found[:, :-1]] = -1  # met in more than one tree
    values, places = cosines.topk(count)
    return found.gather(1, places).masked_fill_(values <= 0, -1)


def _cells(embedding: torch.Tensor, nodes: torch.Tensor, size: int, rng: np.random.Generator) -> Iterator[torch.Tensor]:
    """Of at most `size` nodes, by a few rounds of spherical k-means, and again within any that is too large."""
    if len(nodes) <= size:
        yield nodes
        return
    rows = embedding[nodes]
    centres = rows[rng.choice(len(nodes), min(_MOST_CENTRES, -(-2 * len(nodes) // size)), replace=False)]
    for _ in range(_ROUNDS):
        cell = torch.cat([(some @ centres.T).argmax(dim=1) for some in rows.split(_ROWS_AT_ONCE)])
        centres = normalize(torch.zeros_like(centres).index_add_(0, cell, rows))
    sizes = cell.unique(return_counts=True)[1]
    # Many equal rows, as those of nodes without links are, cannot be told apart.
    for part in nodes[cell.argsort(stable=True)].split(size if sizes.max() > 0.9 * len(nodes) else sizes.tolist()):
        yield from _cells(embedding, part, size, rng)


def _embedding(graph: Graph) -> np.ndarray:
    """Unit rows: the features' topics or, without features, random vectors, spread over the links."""
    if graph.features is None:
        noise = np.random.default_rng(0).standard_normal((graph.num_nodes, _WIDTH // 2), dtype=np.float32)
        spread = smoothed(graph, noise, 4)
        return unit_rows((spread - spread.mean(axis=0)) * (graph.degree > 0)[:, None])
    content = Content.of(graph.features.matrix, *content_weights(graph.features.matrix, _WIDTH))
    return unit_rows(smoothed(graph, content.topics, 1))
