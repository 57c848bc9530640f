"""Messages over typed links: their sums, and the part of a propagation that its targets depend on.

As in `frontiers`, a node needs a row after t of L layers only if it is within t links of the source and within
L - t links of a target. Messages are summed, so a row holds a difference from the background state, and hears
only from other rows. Every layer's table starts with a row of zeros and then one row for each relation's query.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from link_moe.graph import Graph, Pairs
from link_moe.kernels.compiling import checked_ends, kernel
from link_moe.kernels.neighbours import group_by


class Inbox(NamedTuple):
    """Row i hears from `senders[indptr[i]:indptr[i + 1]]`, by the relations at the same places."""

    indptr: np.ndarray
    senders: np.ndarray
    relations: np.ndarray

    @classmethod
    def of(cls, graph: Graph) -> "Inbox":
        """A row for each node. The triple (h, r, t) reaches t by relation r, and h by its inverse r + R."""
        assert graph.edge_type is not None
        (head, tail), relation = graph.edge_index.cpu().numpy(), graph.edge_type.cpu().numpy()
        indptr, order = group_by(np.concatenate([tail, head]), graph.num_nodes)
        senders, relations = np.concatenate([head, tail]), np.concatenate([relation, relation + graph.num_relations])
        return cls(indptr, senders[order].astype(np.int32), relations[order].astype(np.int32))

    @property
    def receivers(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.indptr) - 1), np.diff(self.indptr))


@kernel
def scaled_sums(inbox: Inbox, table: np.ndarray, scales: np.ndarray) -> np.ndarray:
    indptr, senders, relations = inbox
    sums = np.zeros((len(indptr) - 1, table.shape[1]), table.dtype)
    for row in range(len(sums)):
        for entry in range(indptr[row], indptr[row + 1]):
            sender, relation = senders[entry], relations[entry]
            for unit in range(table.shape[1]):
                sums[row, unit] += table[sender, unit] * scales[relation, unit]
    return sums


@kernel
def scaled_sums_gradient(
    inbox: Inbox, table: np.ndarray, scales: np.ndarray, gradient: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    indptr, senders, relations = inbox
    for_table, for_scales = np.zeros_like(table), np.zeros_like(scales)
    for row in range(len(gradient)):
        for entry in range(indptr[row], indptr[row + 1]):
            sender, relation = senders[entry], relations[entry]
            for unit in range(table.shape[1]):
                for_table[sender, unit] += gradient[row, unit] * scales[relation, unit]
            for unit in range(table.shape[1]):
                for_scales[relation, unit] += gradient[row, unit] * table[sender, unit]
    return for_table, for_scales


_ROWS_AT_ONCE, _MESSAGES_AT_ONCE, _PAIRS_AT_ONCE = 2**14, 2**18, 2**14


@dataclass(frozen=True)
class TypedLayer:
    """The node of each row, its place in the table before, and its messages from that table.

    A source also hears its query, by the relation one past the last.
    """

    nodes: np.ndarray
    own: np.ndarray
    inbox: Inbox


@dataclass(frozen=True)
class TypedPlan:
    """For the pairs in `span`, whose `answers` are places in the last table."""

    span: slice
    layers: list[TypedLayer]
    answers: np.ndarray


def typed_plans(inbox: Inbox, num_kinds: int, pairs: Pairs, depth: int) -> Iterator[TypedPlan]:
    """Plans of bounded size for consecutive pairs. Neighbouring pairs with one source and relation share rows.

    `num_kinds` counts the relations and their inverses, any of which a pair may ask.
    """
    assert pairs.relation is not None
    num_nodes, start = len(inbox.indptr) - 1, 0
    asked = np.stack([*checked_ends(pairs, num_nodes), pairs.relation.cpu().numpy()], axis=1)
    while start < len(asked):
        rows = np.empty((depth, 3, _ROWS_AT_ONCE + num_nodes + 1), np.int64)
        messages = np.empty((depth, 2, _MESSAGES_AT_ONCE + len(inbox.senders) + 1), np.int32)
        sizes, answers = _trace(inbox, num_kinds, asked[start : start + _PAIRS_AT_ONCE], rows, messages)
        layers = [
            TypedLayer(nodes[:count], own[:count], Inbox(indptr[: count + 1], senders[:heard], kinds[:heard]))
            for (nodes, own, indptr), (senders, kinds), (count, heard) in zip(rows, messages, sizes, strict=True)
        ]
        yield TypedPlan(slice(start, start + len(answers)), layers, answers)
        start += len(answers)


@kernel
def _trace(
    inbox: Inbox, num_kinds: int, asked: np.ndarray, rows: np.ndarray, messages: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fills `rows` and `messages` from the targets backwards, for as many pairs as are sure to fit."""
    indptr, senders, relations = inbox
    num_nodes, depth, first_row = len(indptr) - 1, len(rows), 1 + num_kinds
    sizes, answers = np.zeros((depth, 2), np.int64), np.zeros(len(asked), np.int64)
    hops, near, num_near = np.full(num_nodes, depth, np.int32), np.empty(num_nodes, np.int32), 0
    row_of = np.full(
        (depth, num_nodes), -1, np.int32
    )  # a row from before `begun` is that of another source or relation
    most_rows, most_messages = rows.shape[2] - num_nodes - 1, messages.shape[2] - len(senders) - 1
    rows[:, 2, 0], first = 0, 0
    while first < len(asked) and sizes[:, 0].max() < most_rows and sizes[:, 1].max() < most_messages:
        origin, relation, begun = asked[first, 0], asked[first, 2], sizes[:, 0].copy()
        if first == 0 or asked[first - 1, 0] != origin:
            num_near = nodes_within(indptr, senders, origin, depth, hops, near, num_near)
        top = depth - 1
        while first < len(asked) and asked[first, 0] == origin and asked[first, 2] == relation:
            node = asked[first, 1]
            reached = hops[node] < depth
            for entry in range(indptr[node], indptr[node + 1]):
                reached |= hops[senders[entry]] < depth
            if reached:
                if row_of[top, node] < begun[top]:
                    row_of[top, node], rows[top, 0, sizes[top, 0]] = sizes[top, 0], node
                    sizes[top, 0] += 1
                answers[first] = first_row + row_of[top, node]
            first += 1
        for layer in range(top, -1, -1):
            below, heard = layer - 1, sizes[layer, 1]
            for row in range(begun[layer], sizes[layer, 0]):
                node, rows[layer, 1, row] = rows[layer, 0, row], 0
                for entry in range(indptr[node] - 1, indptr[node + 1]):  # the node itself comes first
                    other = node if entry < indptr[node] else senders[entry]
                    if hops[other] > layer:
                        continue
                    if layer and row_of[below, other] < begun[below]:
                        row_of[below, other], rows[below, 0, sizes[below, 0]] = sizes[below, 0], other
                        sizes[below, 0] += 1
                    place = first_row + row_of[below, other] if layer else 1 + relation
                    if entry < indptr[node]:
                        rows[layer, 1, row] = place
                    else:
                        messages[layer, 0, heard], messages[layer, 1, heard] = place, relations[entry]
                        heard += 1
                if node == origin:
                    messages[layer, 0, heard], messages[layer, 1, heard] = 1 + relation, num_kinds
                    heard += 1
                rows[layer, 2, row + 1] = heard
            sizes[layer, 1] = heard
    return sizes, answers[:first]


@kernel
def nodes_within(
    indptr: np.ndarray, senders: np.ndarray, origin: int, far: int, hops: np.ndarray, near: np.ndarray, num_near: int
) -> int:
    """Sets `hops` from `origin`, to `far` at most, and lists the nearer nodes over those of the search before."""
    for node in near[:num_near]:
        hops[node] = far
    hops[origin], near[0], head, tail = 0, origin, 0, 1
    while head < tail and hops[near[head]] < far - 1:
        for entry in range(indptr[near[head]], indptr[near[head] + 1]):
            if hops[senders[entry]] == far:
                hops[senders[entry]], near[tail] = hops[near[head]] + 1, senders[entry]
                tail += 1
        head += 1
    return tail
