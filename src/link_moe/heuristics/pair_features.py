"""The pair features that `ranker` learns from: the blocks for typed links, and the joining of blocks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from link_moe.graph import Graph, Pairs
from link_moe.heuristics.blocks import ENDS, Describe, Description, RankerBlock
from link_moe.heuristics.history import History
from link_moe.heuristics.link_values import Activity, Denials, Weights
from link_moe.heuristics.lookalikes import Lookalikes
from link_moe.heuristics.paths import LONGEST, roles_of
from link_moe.heuristics.resemblance import Direction, Resemblance
from link_moe.heuristics.rules import Counts, Rules, rules_of
from link_moe.heuristics.scores import LinkHeuristics
from link_moe.heuristics.similarity import Similarity
from link_moe.heuristics.structure import Recency, Structure
from link_moe.heuristics.triple_scores import TypedHeuristics


class Memory(NamedTuple):
    """The counts of a typed training graph, which are added to those of any graph that is scored."""

    kinds: np.ndarray
    rules: np.ndarray
    roles: np.ndarray

    @classmethod
    def of(cls, graph: Graph) -> "Memory":
        return cls(*rules_of(graph).counts, roles_of(graph).together.astype(np.int64))


class RuleFeatures(RankerBlock):
    """For typed links. A rule says how often a kind of path between two entities comes with the relation."""

    name = "rules"
    version = 1
    about_pair: ClassVar = {
        "log_best log_second log_third best_support": "The three highest confidences, and the best rule's support.",
        "best_for_head best_for_tail sum_for_head sum_for_tail": "Confidences, divided among the answers of each rule.",
        **{
            f"paths_{steps} against_{steps} best_{steps} sum_{steps} weighted_sum_{steps} rules_{steps}": (
                f"For paths of length {steps}: their weight, the most counter-examples, the confidences and the rules."
            )
            for steps in range(1, LONGEST + 1)
        },
        "best second third": "The three highest confidences, without a logarithm.",
    }

    def describer(self, graph: Graph, fitted: Memory | None = None) -> Describe:
        own, memory = rules_of(graph), fitted or Memory.of(graph)
        rules = Rules(own.paths, graph.num_relations, own.counts, Counts(memory.kinds, memory.rules))

        def describe(triples: Pairs) -> Description:
            found = rules.describe(triples).T
            return Description([*np.log(found + 3e-3), *found[:3]])

        return describe


_ABOUT_ROLE = {
    "{0}_degree {0}_has_role {0}_inverse_degree": "The {0}'s links of this relation, at its end and at the other.",
    "{0}_total_degree {0}_other_roles {0}_share": "Its links and other roles, and its share of the relation's links.",
    "{0}_role_degree {0}_role_share": "The mean degree of the entities that have its role, and their share of all.",
    "{0}_best_hint {0}_mean_hint": "How often the entities that have one of its other roles have this one too.",
}


class RoleFeatures(RankerBlock):
    """For typed links. An entity has a role if it is a head, or a tail, of some link of a relation."""

    name = "roles"
    version = 1
    about_pair: ClassVar = {"is_loop": "Whether the head is the tail."} | {
        names.format(end): text.format(end) for end in ("head", "tail") for names, text in _ABOUT_ROLE.items()
    }

    def describer(self, graph: Graph, fitted: Memory | None = None) -> Describe:
        roles = roles_of(graph)
        together = (roles.together + fitted.roles) / 2 if fitted else roles.together
        return lambda triples: Description([np.equal(*triples.ends()), *roles.describe(triples, together)])


@dataclass(frozen=True)
class UntypedFeatures(RankerBlock):
    """For typed links, with their relations and directions ignored."""

    name = "untyped"
    version = 1
    about_pair: ClassVar = {"cn ra sp ppr": "The heuristics of these names."}

    ppr_tolerance: float = 1e-4

    def describer(self, graph: Graph, fitted: Any = None) -> Describe:
        limits = LinkHeuristics(ppr_tolerance=self.ppr_tolerance)
        return lambda triples: Description([*TypedHeuristics(graph, triples, limits).table(self.columns).T])


BLOCKS = (
    *(Structure, Resemblance, Similarity, Lookalikes, Direction, Recency, Activity, Weights, Denials, History),
    *(RuleFeatures, RoleFeatures, UntypedFeatures),
)


class PairFeatures:
    """Several blocks as one table: all their columns about the whole pair, then the first end's, then the second's."""

    def __init__(self, blocks: Sequence[RankerBlock]) -> None:
        self.blocks = blocks
        listed = [f"{block.name}.{column}" for block in blocks for column in block.columns]
        self.columns = sorted(listed, key=lambda name: [f".{end}." in name for end in reversed(ENDS)])
        self._places = [[self.columns.index(f"{block.name}.{column}") for column in block.columns] for block in blocks]

    def places_of(self, names: Sequence[str]) -> list[int]:
        return [self.columns.index(name) for name in names]

    @property
    def places_that_read_everything(self) -> list[int]:
        return [
            place
            for block, places in zip(self.blocks, self._places, strict=True)
            for column, place in zip(block.columns, places, strict=True)
            if any(word in column for word in block.reads_everything)
        ]

    def prepare(self, graph: Graph, fitted: Any = None) -> Callable[..., np.ndarray]:
        tables = [block.prepare(graph, fitted) for block in self.blocks]

        def joined(pairs: Pairs, now: Graph = graph) -> np.ndarray:
            rows = np.empty((len(self.columns), len(pairs)), np.float32)
            for places, table in zip(self._places, tables, strict=True):
                rows[places] = table(pairs, now).T
            return rows.T

        return joined
