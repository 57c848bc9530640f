"""What a model is handed in one step."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from link_moe.graph import Graph, Pairs
from link_moe.kernels.compiling import drawn_seed
from link_moe.processes import ALONE, Ranks
from link_moe.tasks.space import PairSpace

BATCHES_PER_EPOCH = 5
_STEPS_AT_ONCE = 256
_MOST_DENIED = 0.5  # the share of the negatives that known non-links may make up
_TIME_STEP = 0.05  # a share of the links; what comes next is two steps' worth


class TrainingBatch(NamedTuple):
    graph: Graph
    positives: Pairs
    negatives: Pairs

    def to(self, device: torch.device | str) -> "TrainingBatch":
        """Lightning moves every batch. The graph stays, since the expert keeps its own prepared copy there."""
        positives, negatives = (pairs.to(device, non_blocking=True) for pairs in (self.positives, self.negatives))
        return self._replace(positives=positives, negatives=negatives)

    @property
    def _is_divisible(self) -> bool:
        """With several negatives for each link, only the expert knows which belong together."""
        return len(self.positives) == len(self.negatives)

    def _share(self, ranks: Ranks) -> "TrainingBatch":
        positives, negatives = (pairs[ranks.rows(len(pairs))] for pairs in (self.positives, self.negatives))
        return self._replace(positives=positives, negatives=negatives)


def links_per_epoch(graph: Graph) -> int:
    """The most that an epoch draws."""
    return max(20_000, graph.num_links // 10)


def link_batches(graph: Graph, rng: np.random.Generator, batch_size: int | None = None) -> Iterator[TrainingBatch]:
    """One epoch: the links in a new order, at most `links_per_epoch`, each with a new negative.

    By default an epoch has five batches on a graph of any size. Every step encodes the whole graph, so
    a fixed batch size would make an epoch's cost quadratic, and would mask all of a small graph at once.
    """
    most = min(graph.num_links, links_per_epoch(graph))
    size = batch_size or math.ceil(most / BATCHES_PER_EPOCH)
    return (TrainingBatch(graph, *step) for step in paired_with_negatives(graph, graph.links, most, size, rng))


def paired_with_negatives(
    graph: Graph, links: Pairs, most: int, size: int, rng: np.random.Generator
) -> Iterator[tuple[Pairs, Pairs]]:
    """Up to `most` of `links` in a new order, `size` at a time, each time with as many non-links of `graph`."""
    chosen = links[torch.from_numpy(rng.permutation(len(links))[:most])]
    negatives = PairSpace(graph).sample(len(chosen), rng)
    if (denied := graph.extras.denied) is not None and len(denied):
        rows, share = negatives.array(), min(len(denied) / graph.num_links, _MOST_DENIED)
        is_denied = rng.random(len(rows)) < share
        rows[is_denied] = rng.choice(denied, is_denied.sum())
        negatives = Pairs.from_array(rows)
    return zip(chosen.chunks(size), negatives.chunks(size), strict=True)


def link_folds(graph: Graph, count: int, rng: np.random.Generator, most: int | None = None) -> list[Pairs]:
    """The links, cut at random into `count` folds, or into fewer so that none is empty. Only the first `most`."""
    parts = np.array_split(rng.permutation(graph.num_links), min(count, graph.num_links))
    return [graph.links[torch.from_numpy(rows)] for rows in parts[:most]]


def time_folds(graph: Graph, count: int) -> Iterator[tuple[Graph, Pairs]]:
    """The graph at earlier and earlier moments, each time with the links between its nodes that came next."""
    times = graph.link_times
    assert times is not None
    moments = np.quantile(times, 1 - _TIME_STEP * np.arange(count + 2), method="lower")
    for start, end in dict.fromkeys(zip(moments[2:], moments, strict=False)):
        earlier = graph.until(start)
        present, (source, target) = PairSpace(earlier).present, graph.links.ends()
        coming = (times > start) & (times <= end) & present[source] & present[target]
        if coming.any():
            yield earlier, graph.links[torch.from_numpy(coming)]


def random_rows(
    draws: list[tuple[int, int]], steps: int, rng: np.random.Generator, device: torch.device
) -> Iterator[tuple[Tensor, ...]]:
    """For each step and each (rows, size) of `draws`, that many of those rows. Many steps' are sent ahead at once."""
    for done in range(0, steps, _STEPS_AT_ONCE):
        count = min(_STEPS_AT_ONCE, steps - done)
        ahead = np.stack(
            [np.concatenate([rng.integers(rows, size=size) for rows, size in draws]) for _ in range(count)]
        )
        for step in torch.from_numpy(ahead).to(device, non_blocking=True):
            yield step.split([size for _, size in draws])


class Epochs:
    """A training loader that draws its batches anew each time, from torch's random state.

    Several ranks take as many steps as one would. They draw the same epoch and each takes its share of every batch,
    or, if the batches are of a kind that cannot be divided, each draws its own.
    """

    def __init__(self, draw: Callable[[np.random.Generator], Iterable[Any]], ranks: Ranks = ALONE) -> None:
        self.draw, self.ranks = draw, ranks

    def __iter__(self) -> Iterator[Any]:
        yield from self._drawn(drawn_seed()) if self.ranks.size == 1 else self.ranks.in_step(self._of_this_rank())

    def _drawn(self, seed: int) -> Iterator[Any]:
        return iter(self.draw(np.random.default_rng(seed)))

    def _of_this_rank(self) -> Iterator[Any]:
        common = self._drawn(self.ranks.gathered(drawn_seed())[0])
        first: Any = next(common, None)
        if getattr(first, "_is_divisible", False):
            return (batch._share(self.ranks) for batch in chain([first], common))
        return self._drawn(drawn_seed())


class WholeSet:
    """An evaluation loader of one batch, so that a model encodes the graph once and cuts the pairs itself."""

    def __init__(self, batch: Any) -> None:
        self.batch = batch

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[Any]:
        yield self.batch
