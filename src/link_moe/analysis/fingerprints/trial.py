"""One split with one seed: the same labelled pairs under every perturbation."""

from functools import cached_property

import numpy as np
import torch

from link_moe.analysis.fingerprints.perturbations import PERTURBATIONS, rebuilt
from link_moe.analysis.fingerprints.probe import Examples, trained_probe
from link_moe.data.batches import link_folds
from link_moe.data.negatives import sample_non_links
from link_moe.data.pair_set import Role
from link_moe.data.split import Split
from link_moe.digests import derived_seed
from link_moe.graph import Graph, Pairs
from link_moe.heuristics.content import column_weights, topic_basis, weighted

_FOLDS, _LINKS_PER_FOLD, _MOST_HELD_OUT, _MOST_COLUMNS = 5, 1500, 4000, 128


class Trial:
    def __init__(self, split: Split, seed: int) -> None:
        self.split, self.seed = split, seed

    def measure(self, perturbation: str) -> dict[str, float]:
        """The `auroc` on the test pairs, and how many held-out pairs a new link `landed` on."""

        def perturbed(graph: Graph) -> Graph:
            return PERTURBATIONS[perturbation].apply(graph, self._graph, self._rng(perturbation))

        # Hidden first, then perturbed: else a filter, a degree or a fragment would give a training link away.
        folds = [Examples.of(perturbed(rest), links, non_links) for rest, links, non_links in self._folds]
        graph = perturbed(self._graph)
        valid, test = (Examples.of(graph, *pairs) for pairs in self._held_out)
        probe = trained_probe(graph.shape, folds, valid, derived_seed(self.seed, "probe"))
        held_out = Pairs.concat(*(part for pairs in self._held_out for part in pairs))
        landed = graph.contains(held_out) & ~self._graph.contains(held_out)
        return {"auroc": probe.auroc(test), "landed": len(set(graph.keys(held_out)[landed]))}

    @cached_property
    def _graph(self) -> Graph:
        graph = self.split.graph
        return rebuilt(graph, graph.links.array(), _condensed(graph))

    @cached_property
    def _folds(self) -> list[tuple[Graph, Pairs, Pairs]]:
        """The graph less a fold, that fold's links, and as many non-links."""
        rng, folds = self._rng("folds"), []
        for hidden in link_folds(self._graph, _FOLDS, rng):
            links = _at_most(_LINKS_PER_FOLD, hidden, rng)
            folds.append((self._graph.without(hidden), links, sample_non_links(self.split.seen, len(links), rng)))
        return folds

    @cached_property
    def _held_out(self) -> list[list[Pairs]]:
        """The links and the random non-links of validation, and then of the test."""
        return [
            [
                _at_most(_MOST_HELD_OUT, self.split.sets[name].part(role), self._rng(name))
                for role in (Role.POSITIVE, Role.POOL)
            ]
            for name in ("valid", "test")
        ]

    def _rng(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng(derived_seed(self.seed, purpose))


def _at_most(count: int, pairs: Pairs, rng: np.random.Generator) -> Pairs:
    return pairs[torch.from_numpy(rng.permutation(len(pairs))[:count])]


def _condensed(graph: Graph) -> np.ndarray | None:
    """Dense, scaled and narrow. The filters are linear, so they may follow a projection as well as precede it."""
    if graph.features is None:
        return None
    matrix = graph.features.matrix
    shift, scale = column_weights(matrix)
    rows = (matrix - shift) * scale if isinstance(matrix, np.ndarray) else weighted(matrix, shift, scale)
    wide = graph.num_features > _MOST_COLUMNS
    return rows @ (topic_basis(rows, _MOST_COLUMNS) if wide else np.eye(graph.num_features))
