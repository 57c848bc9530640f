"""Beam search over a predictor of single links, and each answer with the links that lead to it."""

import logging
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from link_moe.errors import counted
from link_moe.queries.logic import Links, Projection, Truths, truths
from link_moe.queries.syntax import And, Not, Or, Query, Step, quoted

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


def answer_table(query: Query, project: Projection, beam: Beam, top: int) -> pd.DataFrame:
    """`project` gives the scores, and `beam` finds the single links behind them."""
    chains = _Chains(query, truths(query, beam.links.names, project), beam)
    score, proved = chains.truth[query].numpy(), chains.proof[query].numpy() > 0
    order = np.lexsort((~proved, -score))
    listed = order[((score > 0) | proved)[order]][:top]
    if left_out := int(proved.sum() - proved[listed].sum()):
        log.info("the list leaves out %s; raise --top", counted(left_out, "proved answer"))
    texts = ["; ".join(dict.fromkeys(chains.to(query, entity))) for entity in listed.tolist()]
    return pd.DataFrame(
        {"answer": beam.links.names.ids[listed], "score": score[listed], "proved": proved[listed], "chain": texts}
    )


class _Chains:
    """Walks back from an answer to the entities that the query names. A proof goes before any prediction."""

    def __init__(self, query: Query, truth: Truths, beam: Beam) -> None:
        self.truth, self.beam, self.links, self.names = truth, beam, beam.links, beam.links.names
        self.proof = truths(query, self.names, self.links.follow)
        self._guesses: dict[Step, tuple[Tensor, Tensor]] = {}

    def to(self, node: Query, entity: int) -> Iterator[str]:
        match node:
            case Step():
                source, chance = self._last_link(node, entity)
                yield from self.to(node.source, source)
                head, tail = (entity, source) if node.inverse else (source, entity)
                yield f"{self._name(head)} -[{quoted(node.relation)}]-> {self._name(tail)}{_mark(chance)}"
            case Not(part=part):
                chance = None if self.proof[node][entity] else float(self.truth[node][entity])
                yield f"{self._name(entity)} not in ({part}){_mark(chance)}"
            case And(parts=parts):
                for part in parts:
                    yield from self.to(part, entity)
            case Or(parts=parts):
                yield from self.to(max(parts, key=lambda part: float(self._merit(part, entity))), entity)

    def _last_link(self, step: Step, target: int) -> tuple[int, float | None]:
        """Its source, and its truth if it is predicted."""
        relation, truth = self.names.relation(step), self.truth[step.source]
        sources, targets = self.links.of(relation)
        linked = sources[targets == target]
        known = int(linked[self._merit(step.source, linked).argmax()]) if len(linked) else None
        if known is not None and self.proof[step][target]:
            return known, None
        if step not in self._guesses:
            self._guesses[step] = self.beam.best_guesses(truth, relation)
        best, origin = (column[target] for column in self._guesses[step])
        if known is not None and truth[known] > 0 and truth[known] >= best:
            return known, None
        return int(origin), float(best / truth[origin])

    def _merit(self, node: Query, entities: int | Tensor) -> Tensor:
        return 2 * self.proof[node][entities] + self.truth[node][entities]

    def _name(self, entity: int) -> str:
        return quoted(self.names.ids[entity])


def _mark(chance: float | None) -> str:
    return "" if chance is None else f" (predicted {chance:.4g})"
