"""What `ranker` learns from on a typed graph. No column names an entity or a relation."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from link_moe.graph import Budget, Graph, Pairs
from link_moe.heuristics.paths import Roles
from link_moe.heuristics.rules import RULE_WIDTH, Counts, Rules, rules_of
from link_moe.heuristics.triple_scores import TypedHeuristics
from link_moe.tasks.triple_negatives import Questions, corruptions, drawn_by_importance

_UNTYPED = ("cn", "ra", "sp", "ppr")
_CELLS_AT_ONCE = 2**21
WIDTH = RULE_WIDTH + 2 * 10 + len(_UNTYPED) + 4


class Memory(NamedTuple):
    """The counts of the training graph, which are added to those of any graph that is scored."""

    kinds: np.ndarray
    rules: np.ndarray
    roles: np.ndarray

    @classmethod
    def of(cls, graph: Graph) -> "Memory":
        return cls(*rules_of(graph).counts, Roles(graph).together.astype(np.int64))


class TypedEvidence:
    def __init__(self, graph: Graph, budget: Budget, memory: Memory) -> None:
        self.graph, self.budget, self.roles = graph, budget, Roles(graph)
        own = rules_of(graph)
        self.rules = Rules(own.paths, graph.num_relations, own.counts, Counts(memory.kinds, memory.rules))
        self.together = (self.roles.together + memory.roles) / 2

    def of(self, triples: Pairs) -> np.ndarray:
        """Float32 [P, WIDTH]."""
        by_rules = self.rules.describe(triples)
        columns = [*by_rules[:, :3].T, triples.source.cpu().numpy() == triples.target.cpu().numpy()]
        columns += self.roles.describe(triples, self.together)
        untyped = TypedHeuristics(self.graph, triples, self.budget).table(_UNTYPED)
        return np.hstack([np.log(by_rules + 3e-3), np.stack(columns, axis=1), untyped], dtype=np.float32)

    def questions(self, links: Pairs, known: Graph, count: int, rng: np.random.Generator) -> Questions:
        """Each link with `count` rival heads and again with as many rival tails, the plausible ones more often."""
        parts, size = [], max(_CELLS_AT_ONCE // self.graph.num_nodes, 1)
        for some in links.chunks(size):
            for end in (0, 1):
                answers, weight = drawn_by_importance(self._plausibility(some, end), count, rng)
                rivals = corruptions(some, answers, end)
                parts.append(Questions(some, rivals, weight * ~known.contains(rivals).reshape(weight.shape)))
        return Questions.concat(parts)

    def _plausibility(self, links: Pairs, end: int) -> np.ndarray:
        """[P, N]: of each entity in place of the links' heads (`end` 0) or tails, and 0 where that is a link."""
        rows = links.array()
        role = rows[:, 2] + end * self.graph.num_relations
        found = (sparse.csr_array(self.roles.degree.T)[role].toarray() + 1e-9) / (self.roles.frequency[role, None] + 1)
        found += 0.5 / self.graph.num_nodes
        question, entity = self.rules.paths.joined[rows[:, 1 - end]].nonzero()
        near = corruptions(links[question], entity[:, None], end)
        found[question, entity] = (found[question, entity] + self.rules.best(near)) * ~self.graph.contains(near)
        return found
