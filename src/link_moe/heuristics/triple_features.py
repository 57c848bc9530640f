"""What `ranker` learns from on a typed graph. No column names an entity or a relation."""

from typing import NamedTuple

import numpy as np

from link_moe.graph import Budget, Graph, Pairs
from link_moe.heuristics.paths import Roles
from link_moe.heuristics.rules import RULE_WIDTH, Counts, Rules, rules_of
from link_moe.heuristics.triple_scores import TypedHeuristics

_UNTYPED = ("cn", "ra", "sp", "ppr")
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
