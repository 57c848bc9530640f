"""The links that are taken as facts, arranged for following them."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from link_moe.graph import Graph
from link_moe.graph.nodes import NodeIds
from link_moe.queries.tree import Step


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
