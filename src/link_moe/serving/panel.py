"""Several experts at work on one graph, before a gate weighs them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TypeVar

import numpy as np
import torch

from link_moe.device.current import computing_on
from link_moe.experts.heuristic import heuristic_column
from link_moe.experts.model import EncodedGraph, LinkModel
from link_moe.experts.training_free import CollaborativeFilter
from link_moe.gate.inputs import GateInputs
from link_moe.gate.ranks import reference_pairs, thresholds_of
from link_moe.graph import Graph, Pairs
from link_moe.graph.keys import distinct_keys
from link_moe.heuristics.scores import LinkHeuristics
from link_moe.processes import job
from link_moe.serving.lists import candidate_keys, proposals_per_node
from link_moe.tasks.space import PairSpace, keys_that

Result = TypeVar("Result")
PAIRS_PER_PASS = 5 * 2**17  # each pass walks two steps from every node again
_FEW_LINKS = 20_000


class Panel:
    """Owns all that is prepared or encoded for its graph. That is done once, when it is first needed."""

    def __init__(
        self, graph: Graph, experts: Mapping[str, LinkModel], heuristics: LinkHeuristics, left_out: Collection[str] = ()
    ) -> None:
        self.graph, self.heuristics, self._names = graph, heuristics, list(experts)
        self.experts = {name: EncodedGraph(expert, graph) for name, expert in experts.items() if name not in left_out}
        self.device = next((each.device for each in experts.values()), torch.device("cpu"))
        self._proposed: dict[int, np.ndarray] = {}
        self._columns = {name: heuristic_column(expert, heuristics) for name, expert in experts.items()}

    def inputs(self, pairs: Pairs) -> GateInputs:
        """From every expert that is not left out."""
        table, logits = np.empty((len(pairs), len(self.heuristics.columns))), np.empty((len(self.experts), len(pairs)))

        def scored(rows: slice) -> tuple[slice, np.ndarray, list[np.ndarray]]:
            some = self._table(pairs[rows])
            return rows, some, [self._of_expert(name, pairs[rows], some) for name in self.experts]

        for rows, some, columns in self.in_passes(scored, len(pairs)) if len(pairs) else ():
            table[rows], logits[:, rows] = some, columns
        found = dict(zip(self.experts, logits, strict=True))
        return GateInputs.of(self.graph, pairs, [found.get(name) for name in self._names], table)

    def in_passes(self, compute: Callable[[slice], Result], length: int) -> Iterator[Result]:
        """For as many rows at a time as keep the memory bounded. The processes of a job take turns."""

        def on_device(rows: slice) -> Result:
            with computing_on(self.device):
                return compute(rows)

        deal_filters(self.experts.values())
        return job().each(on_device, job().cut(length, PAIRS_PER_PASS))

    def candidates(self, known: Graph, rows: int = 0) -> np.ndarray:
        """Sorted `Graph.keys` of non-links of `known`, for `rows` rows: the near pairs, and all the proposals."""
        with computing_on(self.device):
            keys, space = candidate_keys(known, rows), PairSpace(known, with_absent=True)
        if len(keys) == space.count():
            return keys
        proposed = self.proposals(proposals_per_node(known, rows))
        return distinct_keys(np.concatenate([keys, proposed[keys_that(known, proposed, space.allows)]]))

    def proposals(self, count: int) -> np.ndarray:
        if count not in self._proposed:
            deal_filters(self.experts.values())
            self._fit_filters()
            experts = list(self.experts.values())
            costs = [isinstance(each.expert, CollaborativeFilter) for each in experts]  # the others propose few
            found = job().mapped(lambda each: each.proposed_keys(count), experts, costs)
            self._proposed = {count: distinct_keys(np.concatenate([np.empty(0, np.int64), *found]))}
        return self._proposed[count]

    @cached_property
    def thresholds(self) -> np.ndarray:
        """From which each expert's ranks follow."""
        return thresholds_of(self.graph, self.inputs(reference_pairs(self.graph)))

    def _of_expert(self, name: str, pairs: Pairs, table: np.ndarray, is_sorted: bool = False) -> np.ndarray:
        if (column := self._columns.get(name)) is not None:
            return table[:, column]
        return (self.experts[name].score_sorted if is_sorted else self.experts[name].score)(pairs).numpy()

    @cached_property
    def _table(self) -> Callable[[Pairs], np.ndarray]:
        self._fit_filters()
        return self.heuristics.prepare(self.graph)

    def _fit_filters(self) -> None:
        """Two at a time, since each leaves a core idle for a third of its work."""
        if torch.get_num_threads() > 1 and self.graph.num_links > _FEW_LINKS and self.device.type == "cpu":
            filters = [each for each in self.experts.values() if each.expert._reads_links_only_in_prepare]
            with ThreadPoolExecutor(2) as pool:
                list(pool.map(EncodedGraph.prepare_ahead, filters))


def deal_filters(experts: Iterable[EncodedGraph]) -> None:
    """In a job of several processes, one fits each filter and sends it to the others."""
    if (ranks := job()).size > 1:
        filters = [each for each in experts if isinstance(each.expert, CollaborativeFilter)]
        are_ready = np.all(ranks.gathered([each.is_prepared for each in filters]), axis=0)
        filters = [each for each, is_ready in zip(filters, are_ready, strict=True) if not is_ready]
        seconds = [each.expert.seconds_needed(each.graph) for each in filters]
        for each, attached in zip(filters, ranks.mapped(EncodedGraph.attached, filters, seconds), strict=True):
            each.adopt(attached)
