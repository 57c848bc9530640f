"""What had happened around a pair before a given time. Ages count events, so the unit of time does not matter."""

from typing import NamedTuple

import numpy as np
import torch

from link_moe.graph import Graph, Pairs
from link_moe.graph.graph import remembered
from link_moe.kernels.compiling import checked_ends, in_parallel, inner_kernel, kernel, uniform

# Of the source with the target; through the source's latest partners; and of each end.
_DIRECT = ("sent", "received", "sent_age", "received_age", "sent_lately", "received_lately", "sent_rank", "any_rank")
OF_PAIR = (*_DIRECT, "shared", "shared_resource", "shared_lately", "shared_in_step")
OF_END = ("events", "age", "first_age", "in_100", "in_2000", "in_20000", "out_2000", "out_age")
_SHARED = OF_PAIR.index("shared")
_PARTNERS, _LATEST, _FADING = 40, 100, 10.0
_WIDTH, _ENDS = len(OF_PAIR), len(OF_END)


class Log(NamedTuple):
    """Each node's events in their order, as CSR: the event's number, the other end, and how many so far it sent."""

    indptr: np.ndarray
    number: np.ndarray
    other: np.ndarray
    sent: np.ndarray  # one longer than the entries
    last_sent: np.ndarray  # the number of the latest event that the node had sent by this entry, or -1


@remembered
def log_of(graph: Graph) -> Log:
    events = graph.extras.events
    assert events is not None
    order = np.argsort(node := events.ravel(), kind="stable")
    is_sent, base = order % 2 == 0, node[order] * (len(events) + 1)
    last_sent = np.maximum.accumulate(base + np.where(is_sent, order // 2 + 1, 0)) - base - 1
    indptr = np.append(0, np.bincount(node, minlength=graph.num_nodes).cumsum())
    return Log(indptr, order // 2, node[order ^ 1], np.append(0, is_sent.cumsum()), last_sent)


def _moments(graph: Graph, pairs: Pairs) -> np.ndarray:
    """How many events are strictly earlier than each pair's time."""
    times = graph.extras.event_times
    assert times is not None
    return np.full(len(pairs), len(times)) if pairs.time is None else times.searchsorted(pairs.time.numpy())


def histories(graph: Graph, pairs: Pairs) -> np.ndarray:
    """[P, pair + 2 ends]: `OF_PAIR`, and `OF_END` of the source and of the target. An age or a rank of 0 is never."""
    (source, target), moment = checked_ends(pairs, graph.num_nodes), _moments(graph, pairs)
    order = np.argsort(question := moment * graph.num_nodes + source, kind="stable")
    starts = np.append(np.flatnonzero(np.diff(question[order], prepend=-1)), len(order))
    found = np.empty((len(pairs), _WIDTH + 2 * _ENDS), np.float32)
    in_parallel(_describe, len(pairs), log_of(graph), (source, target, moment, order, starts), found)
    return found


def rivals_of(graph: Graph, events: Pairs, count: int, seed: int) -> tuple[Pairs, np.ndarray]:
    """For each event `count` other targets at its time, and how many each stands for, [P, count].

    The source's latest partners, their partners and the latest targets of anyone stand for themselves. The rest are
    an even sample. A weight is 0 in a place that is left over, and no true target of that moment is a rival.
    """
    times, everything = graph.extras.event_times, graph.extras.events
    assert times is not None
    assert everything is not None
    assert events.time is not None
    source, moment = checked_ends(events, graph.num_nodes)[0], _moments(graph, events)
    allowed = np.ones(graph.num_nodes, bool) if graph.side is None else graph.side.cpu().numpy()
    targets, weight = np.repeat(source[:, None], count, axis=1), np.zeros((len(events), count))
    asked = source, moment, times.searchsorted(events.time.numpy(), side="right")
    by_node = allowed, np.flatnonzero(allowed), np.ascontiguousarray(everything[:, 1])
    in_parallel(_draw, len(events), log_of(graph), asked, by_node, seed, targets, weight)
    rows = torch.arange(len(events)).repeat_interleave(count)
    return Pairs(events.source[rows], torch.from_numpy(targets.ravel()), time=events.time[rows]), weight


@inner_kernel
def _before(log: Log, node: int, moment: int) -> int:
    """The end of the node's entries that are earlier than the event `moment`."""
    low, high = log.indptr[node], log.indptr[node + 1]
    while low < high:
        middle = (low + high) // 2
        if log.number[middle] < moment:
            low = middle + 1
        else:
            high = middle
    return low


@inner_kernel
def _gather(
    log: Log, source: int, moment: int, table: np.ndarray, reached: np.ndarray, stamp: np.ndarray
) -> tuple[int, int]:
    """Fill the rows of `table` for the source's partners, newest first, and then for theirs. Returns both counts."""
    end, partners, addressed = _before(log, source, moment), 0, 0
    for entry in range(end - 1, log.indptr[source] - 1, -1):
        row, way = table[log.other[entry]], 1 - (log.sent[entry + 1] - log.sent[entry])
        if row[7] == 0:
            reached[partners] = log.other[entry]
            partners += 1
            row[7] = partners
        if row[way] == 0:
            row[2 + way] = moment - log.number[entry]
            if way == 0:
                addressed += 1
                row[6] = addressed
        row[way] += 1
        row[4 + way] += 1 / (1 + (end - 1 - entry) / _FADING) ** 2
    count = partners
    for turn in range(min(partners, _PARTNERS)):
        via = reached[turn]
        last, first = _before(log, via, moment), log.indptr[via]
        for entry in range(last - 1, max(first, last - _LATEST) - 1, -1):
            node = log.other[entry]
            if stamp[node] != turn + 1 and node != source:
                row, stamp[node] = table[node], turn + 1
                if row[7] == 0 and row[_SHARED] == 0:
                    reached[count] = node
                    count += 1
                row[_SHARED] += 1
                row[_SHARED + 1] += 1 / (last - first)
                row[_SHARED + 2] += 1 / (1 + turn) / (last - entry)
                row[_SHARED + 3] += 1 / np.sqrt(moment - log.number[entry]) / (1 + turn)
    return partners, count


@inner_kernel
def _clear(table: np.ndarray, reached: np.ndarray, stamp: np.ndarray, count: int) -> None:
    for turn in range(count):
        stamp[reached[turn]] = 0
        for column in range(_WIDTH):
            table[reached[turn], column] = 0


@inner_kernel
def _of_end(log: Log, node: int, moment: int, row: np.ndarray) -> None:
    first, end = log.indptr[node], _before(log, node, moment)
    row[0] = end - first
    row[1] = moment - log.number[end - 1] if end > first else 0
    row[2] = moment - log.number[first] if end > first else 0
    for column, window in enumerate((100, 2000, 20_000)):
        since = _before(log, node, moment - window)
        sent = log.sent[end] - log.sent[since]
        row[3 + column] = end - since - sent
        if column == 1:
            row[6] = sent
    row[7] = moment - log.last_sent[end - 1] if end > first and log.last_sent[end - 1] >= 0 else 0


@kernel
def _describe(worker: int, workers: int, log: Log, asked: tuple[np.ndarray, ...], found: np.ndarray) -> None:
    (source, target, moment, order, starts), size = asked, len(log.indptr) - 1
    table, reached, stamp = np.zeros((size, _WIDTH), np.float32), np.empty(size, np.int64), np.zeros(size, np.int64)
    for group in range(worker, len(starts) - 1, workers):
        first = order[starts[group]]
        count = _gather(log, source[first], moment[first], table, reached, stamp)[1]
        _of_end(log, source[first], moment[first], found[first, _WIDTH:])
        for place in range(starts[group], starts[group + 1]):
            pair = order[place]
            for column in range(_WIDTH + _ENDS):
                found[pair, column] = table[target[pair], column] if column < _WIDTH else found[first, column]
            _of_end(log, target[pair], moment[pair], found[pair, _WIDTH + _ENDS :])
        _clear(table, reached, stamp, count)


@kernel
def _draw(
    worker: int,
    workers: int,
    log: Log,
    asked: tuple[np.ndarray, ...],
    by_node: tuple[np.ndarray, ...],
    seed: int,
    targets: np.ndarray,
    weight: np.ndarray,
) -> None:
    (sources, moments, ends), (allowed, everyone, event_targets), room = asked, by_node, targets.shape[1]
    size = len(allowed)
    table, reached, stamp = np.zeros((size, _WIDTH), np.float32), np.empty(size, np.int64), np.zeros(size, np.int64)
    taken_in = np.full(size, -1)
    for event in range(worker, len(sources), workers):
        source, moment, filled = sources[event], moments[event], 0
        left, taken_in[source] = len(everyone) - allowed[source], event
        for entry in range(_before(log, source, moment), _before(log, source, ends[event])):
            if log.sent[entry + 1] > log.sent[entry] and taken_in[log.other[entry]] != event:
                left, taken_in[log.other[entry]] = left - 1, event
        partners, count = _gather(log, source, moment, table, reached, stamp)
        nearness = np.empty(count - partners)
        for turn in range(partners, count):
            nearness[turn - partners] = -table[reached[turn], _SHARED + 2]
        further = np.argsort(nearness)
        for kind, length in enumerate((partners, count - partners, min(moment, 4 * room))):
            for turn in range(length):
                if filled >= room * (3 + 3 * kind - kind // 2) // 10:
                    break
                node = (
                    event_targets[moment - 1 - turn]
                    if kind == 2
                    else reached[partners + further[turn] if kind else turn]
                )
                if allowed[node] and taken_in[node] != event:
                    targets[event, filled], weight[event, filled], taken_in[node] = node, 1.0, event
                    filled += 1
        _clear(table, reached, stamp, count)
        left -= filled
        wanted, tried = min(room - filled, left), 0
        for place in range(filled, filled + wanted):
            while True:
                chance = uniform((seed << 44) + (event << 24) + tried)
                node, tried = everyone[tried if wanted == left else int(chance * len(everyone))], tried + 1
                if taken_in[node] != event:
                    break
            targets[event, place], weight[event, place], taken_in[node] = node, left / wanted, event
