"""Training the fuzzy engine's network on sampled queries, as GNN-QE does."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning import LightningDataModule
from torch import Tensor
from torch.nn.functional import softplus

from link_moe.graph import Pairs
from link_moe.nn.relational_paths import RelationalPaths
from link_moe.nn.scorer import PairScorer
from link_moe.nn.training import train
from link_moe.queries.calibration import prior_log_odds
from link_moe.queries.fuzzy import FuzzySets, path_truths
from link_moe.queries.links import Links
from link_moe.queries.logic import proved, truths
from link_moe.queries.sampling import ATTEMPTS_PER_QUERY, TRAINING_SHAPES, answered_queries
from link_moe.queries.tree import Query, Step

_DROPOUT, _LR = 0.25, 5e-4
_TINY = 1e-10


class Lesson(NamedTuple):
    """Queries with their answers [N] on the whole graph, and the thinned links from which to find those."""

    queries: list[tuple[Query, Tensor]]
    links: Links


def trained_on_queries(
    paths: RelationalPaths, links: Links, steps: int, seed: int, advance: Callable[[], None]
) -> "QueryLearner":
    lessons = _Lessons(links, steps, np.random.default_rng(seed), advance)
    return train(partial(QueryLearner, paths, steps), lessons, seed, lambda: None, validate=False)


class QueryLearner(PairScorer):
    """A copy of `paths`. Each of its `steps` has one query of each training shape."""

    max_epochs = 1

    def __init__(self, paths: RelationalPaths, steps: int) -> None:
        super().__init__()
        self.paths, self.steps = copy.deepcopy(paths).train(), steps

    def training_step(self, lesson: Lesson) -> Tensor | None:
        engine = FuzzySets(lesson.links, partial(path_truths, self.paths, lesson.links.graph))
        losses = [
            query_loss(truths(query, lesson.links.names, engine.project)[query], answers, proved(query, lesson.links))
            for query, answers in lesson.queries
        ]
        losses = [loss for loss in losses if loss.requires_grad]  # a step from an empty set asks the network nothing
        return torch.stack(losses).mean() if losses else None

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.Adam(self.parameters(), lr=_LR, fused=True)
        decay = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.steps)
        return [optimizer], [{"scheduler": decay, "interval": "step"}]

    def transfer_batch_to_device(self, batch: Lesson, device: torch.device, dataloader_idx: int) -> Lesson:
        return batch

    def _make_layers(self, blueprint: dict[str, Any]) -> None:
        """They came with `paths`."""


def query_loss(truth: Tensor, answers: Tensor, reached: Tensor) -> Tensor:
    """Cross-entropy, half for the answers that traversal has not `reached`, half for the most misleading others.

    The halves are even, so the truths are taken back to even odds. Otherwise they would learn to overstate.
    """
    logits = (truth + _TINY).log() - (1 - truth + _TINY).log() - prior_log_odds(len(truth))
    hard, wrong = logits[answers & ~reached], logits[~answers]
    missed = softplus(-hard).sum() / max(len(hard), 1)
    return (missed + wrong.detach().softmax(dim=0) @ softplus(wrong)) / 2


def thinned(links: Links, queries: list[Query], rng: np.random.Generator) -> Links:
    """Traversal dropout: each link that the queries follow is dropped by chance, unless it is an entity's only one."""
    followed, count = [np.empty((0, 3), np.int64)], links.graph.num_relations
    for query in queries:
        exact = truths(query, links.names, links.follow)
        for step in (node for node in exact if isinstance(node, Step)):
            source, target = links.of(relation := links.names.relation(step))
            ends = torch.stack((target, source) if step.inverse else (source, target), dim=1)
            taken = ends[exact[step.source][source] > 0].numpy()
            followed.append(np.column_stack([taken, np.full(len(taken), relation % count)]))
    triples = np.unique(np.concatenate(followed), axis=0)
    dropped = (rng.random(len(triples)) < _DROPOUT) & (links.degree[triples[:, :2]] > 1).all(axis=1)
    return Links(links.names, links.graph.without(Pairs.from_array(triples[dropped])))


class _Lessons(LightningDataModule):
    def __init__(self, links: Links, steps: int, rng: np.random.Generator, advance: Callable[[], None]) -> None:
        super().__init__()
        self.links, self.steps, self.rng, self.advance = links, steps, rng, advance

    def train_dataloader(self) -> Iterator[Lesson]:
        for _ in range(self.steps):
            drawn = (answered_queries(shape, self.links, ATTEMPTS_PER_QUERY, self.rng) for shape in TRAINING_SHAPES)
            queries = [found for each in drawn if (found := next(each, None))]
            yield Lesson(queries, thinned(self.links, [query for query, _ in queries], self.rng))
            self.advance()
