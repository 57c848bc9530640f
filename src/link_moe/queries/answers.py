"""A query's answers, each with the links that lead to it."""

import logging
from collections.abc import Iterator

import numpy as np
import pandas as pd
from torch import Tensor

from link_moe.errors import counted
from link_moe.queries.beam import Beam
from link_moe.queries.logic import Projection, Truths, truths
from link_moe.queries.tree import And, Not, Or, Query, Step, quoted

log = logging.getLogger(__name__)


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
