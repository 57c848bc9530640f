"""The base of the experts whose precomputation reads the links."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from link_moe.data.batches import TrainingBatch, link_folds, paired_with_negatives
from link_moe.experts.base import Expert
from link_moe.graph import Graph, Pairs


class FoldedExpert(Expert):
    """Masking cannot reach what `prepare` attached, so a training link would give itself away there.

    Here the links are cut into fixed folds, and each is learned on a graph that was prepared without it.

    Args:
        folds: How many. With 0, every link is learned on the whole graph's precomputation.
    """

    def __init__(self, folds: int = 5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if folds < 0 or folds == 1:
            raise ValueError(f"folds must be 0, or at least 2, not {folds}")
        self.folds = folds
        self._parts: list[tuple[Graph, Pairs]] = []

    def training_batches(self, graph: Graph, rng: np.random.Generator) -> Iterable[TrainingBatch]:
        if not self.folds:
            return super().training_batches(graph, rng)
        if not self._parts:
            self._parts = [(graph.without(hidden), hidden) for hidden in link_folds(graph, self.folds, rng)]
        most = graph.shape.budget.links_per_epoch // len(self._parts)
        batches = [
            TrainingBatch(rest, *step)
            for rest, hidden in self._parts
            for step in paired_with_negatives(graph, hidden, most, self.batch_size or most, rng)
        ]
        return [batches[index] for index in rng.permutation(len(batches))]

    def on_fit_end(self) -> None:
        self._parts = []
        self._prepared_graphs.clear()
