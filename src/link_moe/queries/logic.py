"""Product fuzzy logic over sets of entities, and the links that it follows. On truths of 0 and 1 it is set logic."""

import math
from collections.abc import Callable
from functools import cached_property, reduce

import numpy as np
import torch
from torch import Tensor

from link_moe.graph import Graph
from link_moe.graph.nodes import NodeIds
from link_moe.queries.syntax import And, Entity, Not, Or, Query, Step, bottom_up

_MISSING_PER_GROUP, _SUREST = 0.1, 1 - 1e-4


class Names:
    """Between a query's names and indices. Of R relations, the inverse of r has the index r + R."""

    def __init__(self, nodes: NodeIds) -> None:
        self.ids, self.relation_ids = nodes.ids, nodes.relations
        self.entities: dict[str, int] = {name: index for index, name in enumerate(nodes.ids)}
        self.relations: dict[str, int] = {name: index for index, name in enumerate(nodes.relations)}

    def relation(self, step: Step) -> int:
        return self.relations[step.relation] + step.inverse * len(self.relations)


class Links:
    """A graph's triples and their inverses."""

    def __init__(self, names: Names, graph: Graph) -> None:
        self.names, self.graph = names, graph
        triples = graph.links.array()
        both = np.concatenate([triples, triples[:, [1, 0, 2]] + [0, 0, graph.num_relations]])
        self._source, self._target, self._relation = both[both[:, 2].argsort(kind="stable")].T.copy()
        self._starts = self._relation.searchsorted(np.arange(2 * graph.num_relations + 1))

    def of(self, relation: int) -> tuple[Tensor, Tensor]:
        """The sources and the targets of one relation's links."""
        rows = slice(self._starts[relation], self._starts[relation + 1])
        return torch.from_numpy(self._source[rows]), torch.from_numpy(self._target[rows])

    def into(self, entity: int) -> tuple[np.ndarray, np.ndarray]:
        """The sources and the relations of the links that end at an entity."""
        order, starts = self._by_target
        rows = order[starts[entity] : starts[entity + 1]]
        return self._source[rows], self._relation[rows]

    def follow(self, truth: Tensor, relation: int) -> Tensor:
        """Plain traversal, [N] to [N]: a target is as true as the truest source that links to it."""
        source, target = self.of(relation)
        return torch.zeros_like(truth).scatter_reduce_(0, target, truth[source], "amax")

    @cached_property
    def degree(self) -> np.ndarray:
        return np.bincount(self._target, minlength=self.graph.num_nodes)

    @cached_property
    def _by_target(self) -> tuple[np.ndarray, np.ndarray]:
        return self._target.argsort(kind="stable"), np.append(0, self.degree.cumsum())


# From the truth of each source [N], along a relation or its inverse, to the truth of each target [N].
Projection = Callable[[Tensor, int], Tensor]
Truths = dict[Query, Tensor]


def truths(query: Query, names: Names, project: Projection) -> Truths:
    """How far each entity belongs to each node of the query, as float64 [N]. Engines differ in `project` alone."""
    found: Truths = {}
    for node in dict.fromkeys(bottom_up(query)):
        match node:
            case Entity(name=name):
                found[node] = torch.zeros(len(names.ids), dtype=torch.float64)
                found[node][names.entities[name]] = 1
            case Step(source=source):
                found[node] = project(found[source], names.relation(node))
            case Not(part=part):
                found[node] = 1 - found[part]
            case And(parts=parts):
                found[node] = reduce(torch.mul, (found[part] for part in parts))
            case Or(parts=parts):
                found[node] = reduce(either, (found[part] for part in parts))
    return found


def proved(query: Query, links: Links) -> Tensor:
    """Booleans [N]: the answers if `links` were all the links there are."""
    return truths(query, links.names, links.follow)[query] > 0


def either(first: Tensor, second: Tensor) -> Tensor:
    """In this form it keeps tiny truths, and is exactly 1 if either is."""
    return first + second * (1 - first)


def prior_log_odds(num_entities: int) -> float:
    """That any one entity is a missing answer, if one ranking group in ten lacks one."""
    return math.log(_MISSING_PER_GROUP / num_entities)


def link_truths(logits: Tensor) -> Tensor:
    """Float64 chances from `logits` [S, N] at even odds.

    They lie strictly between 0 and 1: only a known link is certain, and only a known link rules an answer out.
    """
    return _SUREST * (logits.double() + prior_log_odds(logits.shape[1])).clamp(min=-100).sigmoid()
