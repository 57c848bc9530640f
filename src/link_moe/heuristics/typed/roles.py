"""Typed degrees. An entity has the role r as a head of that relation, and the role r + R as a tail."""

import numpy as np
from scipy import sparse

from link_moe.graph import Graph, Pairs
from link_moe.heuristics.typed.paths import both_directions

_UNSEEN = 2.0


class Roles:
    """`degree` is [N, 2 R], and `together` [2 R, 2 R] counts the entities that have both roles."""

    def __init__(self, graph: Graph) -> None:
        self.num_relations, (entity, _, role) = graph.num_relations, both_directions(graph)
        self.degree = sparse.csr_array((np.ones(len(role)), (entity, role)), (graph.num_nodes, 2 * graph.num_relations))
        self.held = self.degree.sign()
        self.together = (self.held.T @ self.held).toarray()
        self.frequency, self.total_degree = self.degree.sum(axis=0), self.degree.sum(axis=1)

    def asked(self, triples: Pairs) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For the head and then the tail: the distinct entities and roles, and each triple's place among those."""
        head, tail, relation = triples.array().T
        width, found = 2 * self.num_relations, []
        for entity, role in ((head, relation), (tail, relation + self.num_relations)):
            keys, places = np.unique(entity * width + role, return_inverse=True)
            found.append((keys // width, keys % width, places))
        return found

    def typed_degrees(self, triples: Pairs) -> list[np.ndarray]:
        """The head's links of the relation, and the tail's."""
        return [self.degree[entity, role][places] for entity, role, places in self.asked(triples)]

    def describe(self, triples: Pairs, together: np.ndarray) -> list[np.ndarray]:
        """Ten columns [P] for each end. `together` may hold the counts of other graphs too."""
        holders, columns = together.diagonal(), []
        for entity, role, places in self.asked(triples):
            own, others = self.degree[entity, role], self.held[entity]
            rows = np.repeat(np.arange(len(entity)), np.diff(others.indptr))
            # How often an entity with each of this one's other roles has the role that is asked about.
            others.data = together[others.indices, role[rows]] / (holders[others.indices] + _UNSEEN)
            others.data *= others.indices != role[rows]
            count = np.diff(others.indptr) - (own > 0)
            found = [
                np.log1p(own),
                own > 0,
                np.log1p(self.degree[entity, (role + self.num_relations) % len(holders)]),
                np.log1p(self.total_degree[entity]),
                np.log1p(count),
                np.log((own + 0.1) / (self.frequency[role] + 1)),
                np.log((self.frequency[role] + 1) / (self.together.diagonal()[role] + 1)),
                np.log((self.together.diagonal()[role] + 1) / len(self.total_degree)),
                np.log(others.max(axis=1).toarray().ravel() + 0.01),
                np.log(others.sum(axis=1) / np.maximum(count, 1) + 0.01),
            ]
            columns += [column.astype(np.float32)[places] for column in found]
        return columns
