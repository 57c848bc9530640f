"""NBFNet's propagation: the part that a source's targets depend on, and the moments of a node's messages.

After t layers, a node more than t links from the source is still in the background state, the one that it
would have with no source at all. A node more than L - t links from every target no longer matters. Only
the rest need a row of their own, and leaving the others out changes no result.
"""

from dataclasses import dataclass

import numpy as np

from link_moe.graph import Graph, Pairs
from link_moe.kernels.compiling import Ends, Rows, checked_ends, kernel
from link_moe.kernels.sets import NodeSets
from link_moe.kernels.typed import nodes_within


@dataclass(frozen=True)
class Layer:
    """The rows of one layer. They read the table of the layer before: N background rows, then its own rows.

    Attributes:
        nodes: the node of each row.
        is_source: whether that is the source of the row's propagation.
        own: where in the table that node's state is.
        inputs: where its neighbours' states are.
    """

    nodes: np.ndarray
    is_source: np.ndarray
    own: np.ndarray
    inputs: NodeSets


@dataclass(frozen=True)
class Plan:
    """Before the first layer there is one row, for every source. `answers` [P] are places in the last table."""

    layers: list[Layer]
    answers: np.ndarray


def background_layer(graph: Graph) -> Layer:
    nodes = np.arange(graph.num_nodes)
    return Layer(nodes, np.zeros(len(nodes), dtype=bool), nodes, NodeSets.neighbours(graph.simple()))


def plan(graph: Graph, pairs: Pairs, depth: int) -> Plan:
    """Neighbouring pairs that have the same source share their rows."""
    sizes, rows, members, answers, _ = _run(graph, pairs, depth, _run(graph, pairs, depth, None)[0])
    layers = []
    for layer, (num_rows, num_members) in enumerate(sizes):
        nodes, is_source, own, ends = rows[layer, :, :num_rows]
        inputs = NodeSets(np.concatenate([[0], ends]), members[layer, :num_members])
        layers.append(Layer(nodes, is_source > 0, own, inputs))
    return Plan(layers, answers)


def costs(graph: Graph, pairs: Pairs, depth: int) -> np.ndarray:
    """[P, 2]: the rows and the messages in `plan`, counted at the last pair of each source, without making it."""
    return _run(graph, pairs, depth, None)[-1]


def _run(graph: Graph, pairs: Pairs, depth: int, sizes: np.ndarray | None) -> tuple[np.ndarray, ...]:
    graph = graph.simple()
    num_rows, num_members = (0, 0) if sizes is None else sizes.max(axis=0)
    rows, members = np.empty((depth, 4, num_rows), np.int64), np.empty((depth, num_members), np.int32)
    sizes, answers, spent = _trace((graph.indptr, graph.indices), checked_ends(pairs, graph.num_nodes), rows, members)
    return sizes, rows, members, answers, spent


@kernel
def _trace(links: Rows, ends: Ends, rows: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fills `rows` and `members` if they have room, and otherwise only counts."""
    (indptr, indices), (source, target) = links, ends
    num_nodes, depth = len(indptr) - 1, len(rows)
    sizes, answers, spent = np.zeros((depth, 2), np.int64), target.copy(), np.zeros((len(source), 2), np.int64)
    far = depth // 2 + 1
    hops, near, num_near = np.full(num_nodes, far, np.int32), np.empty(num_nodes, np.int32), 0
    # Stamps save clearing. There is one number for each pair and layer.
    listed_at, has_row_at = np.full(num_nodes, -1, np.int64), np.full((2, num_nodes), -1, np.int64)
    needed, num_needed = np.empty((depth + 1, num_nodes), np.int32), np.zeros(depth + 1, np.int64)
    place, first = np.empty((2, num_nodes), np.int64), 0
    for last in range(len(source)):
        if last + 1 < len(source) and source[last + 1] == source[last]:
            continue
        origin, stamp = source[last], last * (depth + 1)
        num_near = nodes_within(indptr, indices, origin, far, hops, near, num_near)
        num_needed[:] = 0
        for node in target[first : last + 1]:
            if listed_at[node] != stamp + depth:
                listed_at[node], needed[depth, num_needed[depth]] = stamp + depth, node
                num_needed[depth] += 1
        for step in range(depth - 1, 0, -1):
            for node in needed[step + 1, : num_needed[step + 1]]:
                for entry in range(indptr[node] - 1, indptr[node + 1]):
                    other = node if entry < indptr[node] else indices[entry]
                    if hops[other] <= step and listed_at[other] != stamp + step:
                        listed_at[other], needed[step, num_needed[step]] = stamp + step, other
                        num_needed[step] += 1
        has_row_at[0, origin], place[0, origin] = stamp, num_nodes
        for layer in range(depth):
            before, after, mark = layer % 2, 1 - layer % 2, stamp + layer
            for node in needed[layer + 1, : num_needed[layer + 1]]:
                neighbours, stirred = indices[indptr[node] : indptr[node + 1]], has_row_at[before, node] == mark
                for other in neighbours:
                    stirred |= has_row_at[before, other] == mark
                if not stirred:
                    continue
                row, start = sizes[layer]
                has_row_at[after, node], place[after, node] = mark + 1, num_nodes + row
                sizes[layer, 0], sizes[layer, 1] = row + 1, start + len(neighbours)
                spent[last, 0], spent[last, 1] = spent[last, 0] + 1, spent[last, 1] + len(neighbours)
                if rows.shape[2]:
                    own = place[before, node] if has_row_at[before, node] == mark else node
                    rows[layer, 0, row], rows[layer, 1, row] = node, node == origin
                    rows[layer, 2, row], rows[layer, 3, row] = own, sizes[layer, 1]
                    for offset, other in enumerate(neighbours):
                        members[layer, start + offset] = (
                            place[before, other] if has_row_at[before, other] == mark else other
                        )
        for pair in range(first, last + 1):
            if has_row_at[depth % 2, target[pair]] == stamp + depth:
                answers[pair] = place[depth % 2, target[pair]]
        first = last + 1
    return sizes, answers, spent


VARIANCE_FLOOR = 1e-6


@kernel
def moments(indptr: np.ndarray, members: np.ndarray, table: np.ndarray, extra: np.ndarray) -> np.ndarray:
    """[R, 4, H]: over the rows of `table` in each set, together with that set's row of `extra` [R, H]."""
    width = table.shape[1]
    found = np.empty((len(extra), 4, width), table.dtype)
    total, squares = np.empty(width, table.dtype), np.empty(width, table.dtype)
    high, low = np.empty(width, table.dtype), np.empty(width, table.dtype)
    for row in range(len(extra)):
        start = extra[row]
        for column in range(width):
            total[column], squares[column], high[column], low[column] = 0, 0, start[column], start[column]
        for member in members[indptr[row] : indptr[row + 1]]:
            values = table[member]
            for column in range(width):
                total[column] += values[column] - start[column]
                squares[column] += (values[column] - start[column]) ** 2
            for column in range(width):
                high[column], low[column] = max(high[column], values[column]), min(low[column], values[column])
        share = np.float32(1 / (indptr[row + 1] - indptr[row] + 1))
        means, highs, lows, spreads = found[row, 0], found[row, 1], found[row, 2], found[row, 3]
        for column in range(width):
            variance = squares[column] * share - (total[column] * share) ** 2
            spreads[column] = np.sqrt(max(variance, np.float32(VARIANCE_FLOOR)))
        for column in range(width):
            means[column] = start[column] + total[column] * share
            highs[column], lows[column] = high[column], low[column]
    return found


@kernel
def moments_gradient(
    indptr: np.ndarray, members: np.ndarray, table: np.ndarray, extra: np.ndarray, found: np.ndarray, given: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For `table` and for `extra`. Of several equal extremes, the first takes the gradient."""
    width, zero = table.shape[1], np.float32(0)
    for_table, for_extra = np.zeros_like(table), np.zeros_like(extra)
    flat, slope = np.empty(width, table.dtype), np.empty(width, table.dtype)
    for_high, for_low = np.empty(width, table.dtype), np.empty(width, table.dtype)
    floor = np.sqrt(np.float32(VARIANCE_FLOOR))
    for row in range(len(extra)):
        share = np.float32(1 / (indptr[row + 1] - indptr[row] + 1))
        mean, high, low, spread, wanted = found[row, 0], found[row, 1], found[row, 2], found[row, 3], given[row]
        for column in range(width):
            slope[column] = wanted[3, column] * share / spread[column] if spread[column] > floor else zero
        for column in range(width):
            flat[column] = wanted[0, column] * share
            for_high[column], for_low[column] = wanted[1, column], wanted[2, column]
        for entry in range(indptr[row] - 1, indptr[row + 1]):
            is_extra = entry < indptr[row]
            values = extra[row] if is_extra else table[members[entry]]
            out = for_extra[row] if is_extra else for_table[members[entry]]
            for column in range(width):
                out[column] += flat[column] + slope[column] * (values[column] - mean[column])
            for extreme, owed in ((high, for_high), (low, for_low)):
                for column in range(width):
                    paid = owed[column] * np.float32(values[column] == extreme[column])
                    out[column] += paid
                    owed[column] -= paid
    return for_table, for_extra
