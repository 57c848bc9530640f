"""The base of the experts whose precomputation reads the links."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from link_moe.experts.base import Expert
from link_moe.experts.memory import folds_at_once
from link_moe.graph import Graph, Pairs
from link_moe.training.batches import TrainingBatch, link_folds, links_per_epoch, paired_with_negatives


class FoldedExpert(Expert):
    """Masking cannot reach what `prepare` attached, so a training link would give itself away there.

    Here the links are cut into fixed folds, and each is learned on a graph that was prepared without it. On a
    graph of many nodes the folds take turns of several epochs, so that fewer are held in memory.

    Args:
        folds: How many. With 0, every link is learned on the whole graph's precomputation.
    """

    def __init__(self, folds: int = 5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if folds < 0 or folds == 1:
            raise ValueError(f"folds must be 0, or at least 2, not {folds}")
        self.folds = folds
        self._hidden_links: list[Pairs] = []
        self._rests: dict[int, Graph] = {}

    def training_batches(self, graph: Graph, rng: np.random.Generator) -> Iterable[TrainingBatch]:
        if not self.folds:
            return super().training_batches(graph, rng)
        self._hidden_links = self._hidden_links or link_folds(graph, self.folds, rng)
        if (turn := self._folds_in_turn(graph)) != list(self._rests):
            self._prepared_graphs.clear()
            self._rests = {fold: graph.without(self._hidden_links[fold]) for fold in turn}
            for rest in self._rests.values():
                self._prepared(rest)  # ahead of the steps, which then need not wait for the host
        most = links_per_epoch(graph) // len(turn)
        size = self.batch_size or math.ceil(most * len(turn) / len(self._hidden_links))
        batches = [
            TrainingBatch(rest, *step)
            for fold, rest in self._rests.items()
            for step in paired_with_negatives(graph, self._hidden_links[fold], most, size, rng)
        ]
        return [batches[index] for index in rng.permutation(len(batches))]

    def on_fit_end(self) -> None:
        self._hidden_links, self._rests = [], {}
        self._prepared_graphs.clear()

    def _folds_in_turn(self, graph: Graph) -> list[int]:
        count = len(self._hidden_links)
        held = folds_at_once(graph.num_nodes, count)
        turn = self.current_epoch // math.ceil(self.max_epochs / math.ceil(count / held))
        return sorted((turn * held + place) % count for place in range(held))

    def _graphs_held(self, graph: Graph) -> int:
        """Prepared at once: the whole graph, and the folds whose turn it is."""
        return 1 + folds_at_once(graph.num_nodes, self.folds)
