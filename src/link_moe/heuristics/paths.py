"""What a typed graph holds around its entities: the kinds of path between two, and the typed degrees of one.

A link (h, r, t) is also followed backwards, as (t, r + R, h).
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from link_moe.graph import Graph, Pairs
from link_moe.graph.graph import remembered

_MOST_WALKS = (3_000_000, 3_000_000, 1_500_000)  # of two, three and four steps
_LEAST_SHARE = 0.1
_UNSEEN = 2.0  # entities that are assumed to lack a role, so that a rare one is trusted less
LONGEST = len(_MOST_WALKS) + 1


class _Walks(NamedTuple):
    nodes: np.ndarray  # [W, steps + 1]
    code: np.ndarray  # the relations, each plus 1, as the digits of a number
    weight: np.ndarray


def both_directions(graph: Graph) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The start, end and relation of every link and of its inverse, sorted by start."""
    head, tail, relation = graph.links.array().T
    start, end = np.append(head, tail), np.append(tail, head)
    order = start.argsort(kind="stable")
    return start[order], end[order], np.append(relation, relation + graph.num_relations)[order]


class Paths:
    """Paths visit no entity twice. Where there are too many, those through the best-linked entities are left out.

    Attributes:
        pairs: head * N + tail, sorted, for each pair that a path joins.
        codes: a number for each kind, the same in any graph with these relations.
        table: [pairs, kinds], the paths' summed weights. A path weighs 1 / sqrt(degree) for each entity inside it.
    """

    def __init__(self, graph: Graph) -> None:
        self.num_nodes, self._base = graph.num_nodes, 2 * graph.num_relations + 1
        start, self._end, self._relation = both_directions(graph)
        self._degree = np.bincount(start, minlength=graph.num_nodes)
        found = [_Walks(np.column_stack([start, self._end]).astype(np.int32), self._relation + 1, np.ones(len(start)))]
        for most in _MOST_WALKS:
            if (longer := self._extended(found[-1], most)) is None:
                break
            found.append(longer)
        ends = np.concatenate([each.nodes[:, 0] * np.int64(self.num_nodes) + each.nodes[:, -1] for each in found])
        self.pairs, row = np.unique(ends, return_inverse=True)
        self.codes, column = np.unique(np.concatenate([each.code for each in found]), return_inverse=True)
        weight = np.concatenate([each.weight for each in found])
        self.table = sparse.csr_array((weight, (row, column)), (len(self.pairs), len(self.codes))).astype(np.float32)
        self.steps = 1 + (self._base ** np.arange(1, LONGEST)).searchsorted(self.codes, side="right")

    def rows(self, pairs: Pairs) -> np.ndarray:
        """Each pair's row of `table`, or -1."""
        head, tail = pairs.ends()
        keys = head * self.num_nodes + tail
        places = self.pairs.searchsorted(keys).clip(max=len(self.pairs) - 1)
        return np.where(self.pairs[places] == keys, places, -1)

    def relations_of(self, kind: int) -> list[int]:
        powers = self._base ** np.arange(self.steps[kind])[::-1]
        return (self.codes[kind] // powers % self._base - 1).tolist()

    @cached_property
    def joined(self) -> sparse.csr_array:
        """[N, N], with an entry for each of `pairs`."""
        ends = np.divmod(self.pairs, self.num_nodes)
        return sparse.csr_array((np.ones(len(self.pairs), bool), ends), (self.num_nodes, self.num_nodes))

    @cached_property
    def fans(self) -> np.ndarray:
        """[entries, 2]: how many tails that kind reaches from the entry's head, and from how many heads its tail."""
        fans = np.empty((self.table.nnz, 2), np.float32)
        for side, end in enumerate(np.divmod(self.pairs, self.num_nodes)):
            keys = np.repeat(end, np.diff(self.table.indptr)) * len(self.codes) + self.table.indices
            _, places, counts = np.unique(keys, return_inverse=True, return_counts=True)
            fans[:, side] = counts[places]
        return fans

    def _extended(self, walks: _Walks, most: int) -> _Walks | None:
        """One step longer, or None if that would leave out nearly all of them."""
        last = walks.nodes[:, -1]
        ways_on, busiest = self._degree[last], self._degree[walks.nodes[:, 1:]].max(axis=1)
        within = np.bincount(busiest, ways_on).cumsum()
        ways_on = ways_on * (within[busiest] <= most) * (walks.nodes[:, 0] != last)
        if not ways_on.any() or ways_on.sum() < _LEAST_SHARE * within[-1]:
            return None
        walk = np.repeat(np.arange(len(last)), ways_on)
        link = np.arange(len(walk)) + ((self._degree.cumsum() - self._degree)[last] - ways_on.cumsum() + ways_on)[walk]
        fresh = np.all([column[walk] != self._end[link] for column in walks.nodes.T], axis=0)
        if not fresh.any():
            return None
        walk, link = walk[fresh], link[fresh]
        return _Walks(
            np.column_stack([walks.nodes[walk], self._end[link].astype(np.int32)]),
            walks.code[walk] * self._base + self._relation[link] + 1,
            (walks.weight / np.sqrt(self._degree[last]))[walk],
        )


class Roles:
    """A role is to be the head or the tail of a relation.

    `degree` is [N, 2 R], and `together` [2 R, 2 R] counts the entities that have both roles.
    """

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
        """The columns [P] of `RoleFeatures` for each end. `together` may hold the counts of other graphs too."""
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


@remembered
def roles_of(graph: Graph) -> Roles:
    return Roles(graph)
