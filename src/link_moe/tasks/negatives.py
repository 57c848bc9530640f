"""Negatives drawn by strata, each weighed by the number of pairs that it stands for.

The top of a list is decided among a few plausible pairs, which uniform negatives rarely hit. Drawing those more
often without the weights would teach a model that plausible pairs are not links.
"""

import numpy as np
import torch
from scipy import sparse

from link_moe.digests import derived_seed
from link_moe.errors import LinkMoeError
from link_moe.graph import Graph, Pairs
from link_moe.graph.keys import distinct_keys
from link_moe.heuristics.candidates import merged, near_pairs
from link_moe.kernels.neighbours import ends_by_degree, neighbour_counts
from link_moe.kernels.products import entries_of_product
from link_moe.kernels.rows import kept_rows
from link_moe.tasks.ranking import RankingSet, Role
from link_moe.tasks.space import PairSpace, among_sorted, keys_that
from link_moe.tasks.split import Split

NEGATIVES = 40_000
_TOP_SHARE, _NEAR_SHARE = 0.4, 0.35
# In a larger graph, uniform draws miss the plausible pairs that are no candidates, which would then pass for links.
WALKS_ABOVE, _WALK_SHARE = 100_000, 0.2
_MOST_AS_GRAPH = 2**21
_FAR_PER_LINK, _PAIRS_PER_FAR, _MOST_FAR = 3, 20_000, 150_000


class Strata:
    """The non-links of `known`, as the top candidates of `graph`, its other near pairs, and the far pairs."""

    def __init__(self, graph: Graph, known: Graph | None = None, proposed: np.ndarray | None = None) -> None:
        """The sorted keys that experts `proposed` count as top candidates."""
        self.known = known or graph
        found = near_pairs(graph)
        if proposed is not None and len(proposed):
            found = merged([2 * proposed, 2 * found.keys + ~found.is_top])
        self._space, self._graph = PairSpace(self.known), graph
        usable = keys_that(graph, found.keys, self._space.allows)
        self._listed = found.keys[usable & found.is_top], found.keys[usable & ~found.is_top]
        self._num_far = self._space.count() - int(usable.sum())

    def draw(self, count: int, rng: np.random.Generator, least_far: int = 1) -> tuple[Pairs, np.ndarray]:
        """About `count` distinct pairs in a random order, and weights that add up to the number of non-links."""
        total = self._num_far + sum(map(len, self._listed))
        if total <= count:
            return self._space.sample(count, rng, distinct=True), np.ones(total)
        graph = self._graph
        walks = int(_WALK_SHARE * count) * (
            graph.num_nodes > WALKS_ABOVE and not graph.num_relations and graph.extras.part is None
        )
        count -= 2 * walks
        top, near = (
            rng.choice(keys, min(len(keys), int(share * count) + 1), replace=False)
            for keys, share in zip(self._listed, (_TOP_SHARE, _NEAR_SHARE), strict=True)
        )
        wanted = max(count - len(top) - len(near), least_far)
        uniform = self._space.sample(min(wanted * total // max(self._num_far, 1), total), rng, distinct=True)
        far = self.known.keys(uniform)
        if walks:
            walked = _ends_of_walks(graph.simple(), walks, rng)
            far = distinct_keys(np.append(far, self.known.keys(walked)[self._space.allows(walked)]))
        for listed in self._listed:
            far = far[~among_sorted(far, listed)]
        sizes = zip((*map(len, self._listed), self._num_far), (top, near, far), strict=True)
        weight = np.concatenate([np.full(len(drawn), size / max(len(drawn), 1)) for size, drawn in sizes])
        if walks and len(far):
            chance = _walked_chance(graph.simple(), self.known.pairs_of(far)) * (1 if graph.directed else 2)
            share = -1 / np.expm1(-len(uniform) / total - walks * chance)
            weight[-len(far) :] = share * self._num_far / share.sum()
        order = rng.permutation(len(weight))
        return self.known.pairs_of(np.concatenate([top, near, far]))[torch.from_numpy(order)], weight[order]


def _ends_of_walks(graph: Graph, count: int, rng: np.random.Generator) -> Pairs:
    """Of `count` random walks of two steps and as many of three, each of which starts along a uniform link."""

    def onward(nodes: np.ndarray) -> np.ndarray:
        return graph.indices[graph.indptr[nodes] + rng.integers(graph.degree[nodes])]

    entries = rng.integers(len(graph.indices), size=2 * count)
    ends = onward(graph.indices[entries])
    ends[count:] = onward(ends[count:])
    return Pairs.from_array(np.column_stack([graph.indptr.searchsorted(entries, side="right") - 1, ends]))


def _walked_chance(graph: Graph, pairs: Pairs) -> np.ndarray:
    """That such a walk of two steps leads from each source to its target, plus that one of three does."""
    links = sparse.csr_array(kept_rows(graph.adjacency()))
    onward = sparse.csr_array(
        ((1 / np.maximum(graph.degree, 1)).astype(np.float32)[links.indices], links.indices, links.indptr), links.shape
    )
    low, high = map(torch.from_numpy, ends_by_degree(graph, pairs))
    return (
        neighbour_counts(graph, pairs)[:, 2] + entries_of_product(onward, links, onward, Pairs(low, high))
    ) / links.nnz


def gate_negatives(split: Split, seed: int) -> RankingSet:
    """By strata. The gate is measured against the validation set's negatives and pool, so it trains on neither.

    Where the ranking groups are complete it learns from those, and these serve only to turn scores into probabilities.
    """
    valid = split.sets["valid"]
    if not split.task.is_plain:  # its scores are taken as log-odds, so none is needed
        return RankingSet(
            "gate",
            valid.graph,
            valid.pairs[:1],
            np.array([Role.POOL], np.int8),
            np.ones(1),
            has_new_nodes=valid.has_new_nodes,
        )
    measured = valid.pairs[: 0 if valid.groups.are_complete else None]
    # Those of a large set are dropped after the draw, since a graph of them all would take gigabytes.
    taken = split.seen.plus(measured) if len(measured) <= _MOST_AS_GRAPH else split.seen
    if not PairSpace(taken).count():
        raise LinkMoeError(f"{split.name}: the graph is too dense: the validation negatives leave none for training")
    rng = np.random.default_rng(derived_seed(seed, "gate negatives"))
    # With many links, each of a few far pairs would outweigh them all.
    links = 0 if valid.groups.are_complete else len(valid.rows(Role.POSITIVE))
    least_far = min(_FAR_PER_LINK * links, _MOST_FAR, PairSpace(taken).count() // _PAIRS_PER_FAR) + 1
    pairs, weight = Strata(split.graph, taken).draw(NEGATIVES, rng, least_far)
    if taken is split.seen:
        keys = taken.keys(pairs)
        free = ~np.any([np.isin(keys, taken.keys(chunk)) for chunk in measured.chunks(_MOST_AS_GRAPH)], axis=0)
        pairs, weight = pairs[torch.from_numpy(free)], weight[free]
    weight *= PairSpace(split.seen).count() / weight.sum()
    return RankingSet("gate", split.graph, pairs, np.full(len(pairs), Role.POOL, np.int8), weight)
