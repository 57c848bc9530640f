"""HeaRT's hard negatives (Li et al., 2023): for a link (a, b), the likeliest non-links (a, x) and (x, b).

Unlike the published generator, this one ranks zero scores last, never reuses ranks as similarities, and
never takes another link of the same part, or one pair twice, as a link's negative.
"""

import logging
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from link_moe.errors import LinkMoeError, counted
from link_moe.graph import Graph, Pairs
from link_moe.kernels.pagerank import push, push_scratch
from link_moe.tasks.space import PairSpace
from link_moe.tasks.split import HeldOut, Parts

log = logging.getLogger(__name__)

PUBLISHED, GENERATED = "heart (published)", "heart (generated)"
_PER_LINK = 500
_MOST_LINKS = 150_000  # whose negatives take 1.2 GB
_BLOCK_ENTRIES = 2**22
_SEED = 42  # a split has one set of negatives, whatever the run's seed

_Scores = tuple[np.ndarray, np.ndarray]  # some nodes, and one heuristic's score of each


def with_generated_negatives(parts: Parts) -> Parts:
    def harden(name: str, held_out: HeldOut, known: Graph) -> HeldOut:
        graph = held_out.graph or parts.graph
        negatives = hard_negatives(f"{parts.name}, {name} links", graph, known, held_out.positives)
        return with_own_negatives(held_out, negatives)

    # The validation negatives must not avoid the test links, which would then shape the models.
    seen = parts.graph.plus(parts.valid.positives)
    test = parts.test and harden("test", parts.test, seen.plus(parts.test.positives))
    return replace(parts, valid=harden("validation", parts.valid, seen), test=test, negatives=GENERATED)


def with_own_negatives(held_out: HeldOut, negatives: np.ndarray) -> HeldOut:
    return replace(held_out, negatives=Pairs.from_array(negatives.reshape(-1, 2)), own_negatives=negatives.shape[1])


def hard_negatives(origin: str, graph: Graph, known: Graph, positives: Pairs) -> np.ndarray:
    """[P, K, 2]: non-links of `known`, which holds the positives, by the heuristics of `graph`."""
    if len(positives) > _MOST_LINKS:
        raise LinkMoeError(f"{origin}: HeaRT's negatives are made for at most {_MOST_LINKS:,}, not {len(positives):,}")
    ends, partners = positives.array(), _Partners(graph, known)
    room = np.stack([partners.count(column)[ends[:, column]] for column in range(2)], axis=1)
    # At most half of the choice, so that they are the harder half and leave some non-links to train on.
    per_link = min(_PER_LINK, int(room.sum(axis=1).min()) // 2)
    if not per_link:
        raise LinkMoeError(f"{origin}: too dense for HeaRT's negatives: the ends of one lack fewer than 2 links")
    log.info("%s: generating %s for each of %s", origin, counted(per_link, "hard negative"), f"{len(ends):,}")
    # Each end gives half, unless the other has too few.
    first = np.clip(per_link // 2, per_link - room[:, 1], room[:, 0])
    shares = np.stack([first, per_link - first], axis=1)
    negatives = np.repeat(ends[:, None], per_link, axis=1)
    order = np.argsort(ends.ravel(), kind="stable")
    nodes, starts = np.unique(ends.ravel()[order], return_index=True)
    for node, uses, scores in zip(nodes, np.split(order, starts[1:]), _scores_from(graph, nodes), strict=True):
        for column in np.unique(uses % 2):
            rows = uses[uses % 2 == column] // 2
            rng = np.random.default_rng([_SEED, node, column])
            best = _hardest(scores, partners.of(node, column), shares[rows, column].max(), rng)
            for row in rows:
                start, count = column * first[row], shares[row, column]
                negatives[row, start : start + count, 1 - column] = best[:count]
    return negatives


class _Partners:
    """The nodes that could be linked to a source (column 0) or a target (column 1), and are not."""

    def __init__(self, graph: Graph, known: Graph) -> None:
        present, links = PairSpace(graph).present, known.adjacency()
        self.linked = [links, links.T.tocsr() if known.directed else links]
        self.eligible = [present, present]
        if graph.side is not None:
            self.eligible = [present & graph.side.numpy(), present & ~graph.side.numpy()]

    def count(self, column: int) -> np.ndarray:
        eligible = self.eligible[column].astype(np.int64)
        return np.asarray(eligible.sum() - eligible - self.linked[column] @ eligible, np.int64)

    def of(self, node: int, column: int) -> np.ndarray:
        allowed = self.eligible[column].copy()
        allowed[_row(self.linked[column], node)[0]] = allowed[node] = False
        return allowed


def _hardest(scores: list[_Scores], allowed: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """The `count` allowed nodes of best rank under any heuristic. Chance breaks ties, and fills up."""
    found, ranks = [], []
    for nodes, values in scores:
        keep = allowed[nodes] & (values > 0)
        if keep.sum() > count > 0:
            keep &= values >= np.partition(values[keep], -count)[-count]
        found.append(nodes[keep])
        ranks.append(np.sort(-values[keep]).searchsorted(-values[keep]))
    nodes, rank = np.concatenate(found), np.concatenate(ranks)
    order = np.lexsort((rank, nodes))
    nodes, best = np.unique(nodes[order], return_index=True)
    chosen = nodes[np.lexsort((rng.random(len(nodes)), rank[order][best]))[:count]]
    if len(chosen) == count:
        return chosen
    rest = np.setdiff1d(np.flatnonzero(allowed), chosen, assume_unique=True)
    return np.concatenate([chosen, rng.choice(rest, count - len(chosen), replace=False)])


def _scores_from(graph: Graph, nodes: np.ndarray) -> Iterator[list[_Scores]]:
    """For each node: resource allocation, PageRank, and the cosine of the features. None reads direction."""
    graph = graph.simple()
    links = graph.adjacency().astype(np.float64)
    shared_out = sparse.diags_array(1 / np.maximum(graph.degree, 1)) @ links
    pageranks, everyone = _pageranks(graph, nodes), np.arange(graph.num_nodes)
    if graph.features is not None:
        x = graph.features.matrix.astype(np.float64)
        unit = sparse.diags_array(1 / np.maximum(np.sqrt((x * x).sum(axis=1)), 1e-30)) @ x
        columns = unit.T.tocsr() if sparse.issparse(unit) else unit.T
    size = max(_BLOCK_ENTRIES // graph.num_nodes, 1)
    for block in np.split(nodes, range(size, len(nodes), size)):
        allocation = links[block] @ shared_out
        cosine = None if graph.features is None else unit[block] @ columns
        for row in range(len(block)):
            scores = [_row(allocation, row), next(pageranks)]
            if cosine is not None:
                scores.append(_row(cosine, row) if sparse.issparse(cosine) else (everyone, cosine[row]))
            # Equal scores must tie, in whatever order their terms were added.
            yield [(others, values.astype(np.float32)) for others, values in scores]


def _pageranks(graph: Graph, nodes: np.ndarray) -> Iterator[_Scores]:
    tolerance = 1e-7 if graph.num_links <= 10_000 else 1e-5  # HeaRT's, on Cora and on Pubmed
    links, scratch = (graph.indptr, graph.indices), push_scratch(graph.indptr)
    for node in nodes:
        reached, totals = push(links, tolerance, node, scratch) if graph.degree[node] else np.empty((2, 0))
        yield reached.astype(np.int64), totals


def _row(matrix: sparse.csr_array, row: int) -> _Scores:
    entries = slice(matrix.indptr[row], matrix.indptr[row + 1])
    return matrix.indices[entries], matrix.data[entries]
