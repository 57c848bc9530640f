"""Beam search over a predictor of single links."""

import logging
from collections.abc import Callable

import torch
from torch import Tensor

from link_moe.queries.links import Links

log = logging.getLogger(__name__)

# From S entities and a relation or its inverse to the truth of the link from each to every entity, [S, N].
LinkPredictor = Callable[[Tensor, int], Tensor]

MOST_SCORES_PER_STEP = 5_000_000
_SCORES_AT_ONCE, _SCORES_KEPT = 2**18, 2**25


class Beam:
    """Each step keeps, for every target, its best single link from the likeliest sources.

        truth(v) = max over u of truth(u) * p(u, r, v),   p = 1 for a known link

    Known links are followed from every source. Links are predicted from each source that is certain, and from the
    `width` best of the others. After CQD-Beam (Arakelyan et al. 2021, arXiv:2011.03459), with the product t-norm.
    Its beam holds paths; this one holds entities, each with its best path.
    """

    def __init__(self, links: Links, predict: LinkPredictor, width: int) -> None:
        self.links, self.predict, self.width = links, predict, width
        self._rows: dict[tuple[int, int], Tensor] = {}
        self._warned = False

    def project(self, truth: Tensor, relation: int) -> Tensor:
        return self.links.follow(truth, relation).maximum(self.best_guesses(truth, relation)[0])

    def best_guesses(self, truth: Tensor, relation: int) -> tuple[Tensor, Tensor]:
        """For each target, the most truth that a predicted link brings it, and that link's source."""
        best, origin = torch.zeros_like(truth), torch.zeros(len(truth), dtype=torch.long)
        sources, size = self._sources(truth), max(_SCORES_AT_ONCE // len(truth), 1)
        for start in range(0, len(sources), size):
            some = sources[start : start + size]
            value, row = (truth[some, None] * self._predicted(some, relation)).max(dim=0)
            best, origin = best.maximum(value), torch.where(value > best, some[row], origin)
        return best, origin

    def _sources(self, truth: Tensor) -> Tensor:
        wanted = min(int((truth == 1).sum()) + self.width, int((truth > 0).sum()))
        most = max(MOST_SCORES_PER_STEP // len(truth), self.width)
        if wanted > most and not self._warned:
            self._warned = True
            log.warning("a step has %d sources to try; links are predicted from %d of them only", wanted, most)
        return truth.argsort(descending=True, stable=True)[: min(wanted, most)]

    def _predicted(self, sources: Tensor, relation: int) -> Tensor:
        if len(self._rows) * self.links.graph.num_nodes > _SCORES_KEPT:
            self._rows.clear()
        keys = [(source, relation) for source in sources.tolist()]
        if new := [key for key in keys if key not in self._rows]:
            rows = self.predict(torch.tensor([source for source, _ in new]), relation)
            self._rows.update(zip(new, rows, strict=True))
        return torch.stack([self._rows[key] for key in keys])
