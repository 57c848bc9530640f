"""The task of `--repeats`: who will a source interact with next, old partners included."""

from dataclasses import replace
from typing import Any

import numpy as np

from link_moe.graph import Graph, Pairs
from link_moe.graph.nodes import NodeIds
from link_moe.heuristics.history import EventHeuristics, History
from link_moe.kernels.events import rivals_of
from link_moe.tasks.by_time import parts_by_time
from link_moe.tasks.links import LinkTask
from link_moe.tasks.ranking import RankingSet, Role
from link_moe.tasks.split import HeldOut, Parts, Split

_HELD_OUT_PERCENT = 15  # for validation, and again for testing, as in the Temporal Graph Benchmark
_MOST_EVENTS = {"valid": 6000, "test": 30_000}
_MOST_PAIRS = {"valid": 1_000_000, "test": 3_000_000}


class EventTask(LinkTask):
    """An event's target is ranked among all targets, from strictly earlier events, be they held out or not."""

    name = "events"
    heuristics = EventHeuristics
    default_experts, optional_experts = ("ranker",), ()
    is_plain = False

    def experts_for(self, graph: Graph) -> tuple[str, ...]:
        return self.default_experts

    def sizes(self, split: Split) -> str:
        counts = np.diff(
            [0, *(len(_events(each)) for each in (split.graph, split.sets["valid"].graph, split.serving_graph))]
        )
        return "{:,} training, {:,} validation, {:,} test events".format(*counts)

    def ranked(self, links: int, entities: int) -> str:
        return f"{links:,} events, each against all targets: the likely ones, and a weighted sample of any others"

    def evidence(self, graph: Graph, nodes: NodeIds, pairs: Pairs) -> dict[str, Any]:
        column = History().prepare(graph)(pairs)[:, History.columns.index("sent")]
        return {"earlier_events": np.expm1(column).round().astype(np.int64)} | super().evidence(graph, nodes, pairs)

    def _cut(self, name: str, nodes: NodeIds, whole: Graph, sizes: list[int], rng: np.random.Generator) -> Parts:
        events, times = _events(whole), whole.extras.event_times
        assert times is not None
        part = parts_by_time(name, times, [max(len(times) * _HELD_OUT_PERCENT // 100, 2)] * 2, "events")
        graph, seen = (whole.until(times[part == each].max()) for each in (0, 1))
        valid, test = HeldOut(events[part == 1], graph=seen), HeldOut(events[part == 2], graph=whole)
        return Parts(name, nodes, graph, valid, test, whole, "filtered")

    def _ranking_sets(self, parts: Parts, seed: int) -> dict[str, RankingSet]:
        return {
            name: _ranked(name, each, seed) for name, each in (("valid", parts.valid), ("test", parts.test)) if each
        }


def _events(graph: Graph) -> Pairs:
    assert graph.extras.events is not None
    return Pairs.from_array(graph.extras.events).at(graph.extras.event_times)


def _ranked(name: str, held_out: HeldOut, seed: int) -> RankingSet:
    graph, events = held_out.graph, held_out.positives
    assert graph is not None
    events = events[np.sort(np.random.default_rng(seed).permutation(len(events))[: _MOST_EVENTS[name]])]
    first = np.unique(np.column_stack([np.asarray(events.time), events.ends()[0]]), axis=0, return_index=True)[1]
    negatives, weight = rivals_of(graph, events[first], min(_MOST_PAIRS[name] // len(first), graph.num_nodes), seed)
    kept = weight.ravel() > 0
    found = RankingSet.of(name, graph, {Role.POSITIVE: events, Role.NEGATIVE: negatives[kept]})
    return replace(found, weight=np.append(np.ones(len(events)), weight.ravel()[kept]), by_source=True)
