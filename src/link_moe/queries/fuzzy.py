"""Projecting whole fuzzy sets with NBFNet's propagation, which may be trained on sampled queries, as GNN-QE does."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning import LightningDataModule
from torch import Tensor
from torch.nn.functional import one_hot, softplus

from link_moe.errors import LinkMoeError
from link_moe.files import changing
from link_moe.graph import Graph, Pairs
from link_moe.nn.bellman_ford import RelationalPaths
from link_moe.queries.beam import Beam
from link_moe.queries.evaluation import ATTEMPTS_PER_QUERY, TRAINING_SHAPES, answered_queries
from link_moe.queries.logic import Links, either, link_truths, prior_log_odds, proved, truths
from link_moe.queries.syntax import Query, Step
from link_moe.run.storage import model_file, read_model, rebuilt, write_model
from link_moe.training.trainable import Trainable
from link_moe.training.trainer import train

# From B fuzzy sets of sources [B, N] and a relation or its inverse to the truth of each target, [B, N].
SetPredictor = Callable[[Tensor, int], Tensor]

_STATES_AT_ONCE = 2**16
_DROPOUT, _LR = 0.25, 5e-4
_TINY = 1e-10


class FuzzySets:
    """Each step asks the predictor about all its sources at once.

        truth(v) = (a known link reaches v) or m * predict(truth / m, r)_v,   m = max over u of truth(u)

    So no target is truer than the best source, and that source looks to the predictor like a query's own entity.
    After GNN-QE (Zhu et al. 2022, arXiv:2205.10128), which has the network alone.
    """

    def __init__(self, links: Links, predict: SetPredictor) -> None:
        self.links, self.predict = links, predict

    def project(self, truth: Tensor, relation: int) -> Tensor:
        truth = truth.detach()  # in training, a step learns from its own output only
        known, best = self.links.follow(truth, relation), truth.max()
        return either(known, best * self.predict(truth[None] / best, relation)[0]) if best > 0 else known

    def beam(self, width: int) -> Beam:
        """Over the same predictor, asked about one source at a time."""
        size = self.links.graph.num_nodes

        def one_by_one(sources: Tensor, relation: int) -> Tensor:
            parts = sources.split(max(_STATES_AT_ONCE // size, 1))
            return torch.cat([self.predict(one_hot(part, size).double(), relation) for part in parts])

        return Beam(self.links, one_by_one, width)


def path_truths(paths: RelationalPaths, graph: Graph, sources: Tensor, relation: int) -> Tensor:
    """With its first two arguments bound, a `SetPredictor`."""
    return link_truths(paths(graph, sources.float(), torch.full((len(sources),), relation)))


class QueryBatch(NamedTuple):
    """Queries with their answers [N] on the whole graph, and the thinned links from which to find those."""

    queries: list[tuple[Query, Tensor]]
    links: Links


def trained_on_queries(
    paths: RelationalPaths, links: Links, steps: int, seed: int, advance: Callable[[], None]
) -> "QueryLearner":
    sampled = _SampledQueries(links, steps, np.random.default_rng(seed), advance)
    return train(partial(QueryLearner, paths, steps), sampled, seed, lambda: None, validate=False)


class QueryLearner(Trainable):
    """A copy of `paths`. Each of its `steps` has one query of each training shape."""

    max_epochs = 1

    def __init__(self, paths: RelationalPaths, steps: int) -> None:
        super().__init__()
        self.paths, self.steps = copy.deepcopy(paths).train(), steps

    def training_step(self, batch: QueryBatch) -> Tensor | None:
        engine = FuzzySets(batch.links, partial(path_truths, self.paths, batch.links.graph))
        losses = [
            query_loss(truths(query, batch.links.names, engine.project)[query], answers, proved(query, batch.links))
            for query, answers in batch.queries
        ]
        losses = [loss for loss in losses if loss.requires_grad]  # a step from an empty set asks the network nothing
        return torch.stack(losses).mean() if losses else None

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.Adam(self.parameters(), lr=_LR, fused=True)
        decay = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.steps)
        return [optimizer], [{"scheduler": decay, "interval": "step"}]

    def transfer_batch_to_device(self, batch: QueryBatch, device: torch.device, dataloader_idx: int) -> QueryBatch:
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


class _SampledQueries(LightningDataModule):
    def __init__(self, links: Links, steps: int, rng: np.random.Generator, advance: Callable[[], None]) -> None:
        super().__init__()
        self.links, self.steps, self.rng, self.advance = links, steps, rng, advance

    def train_dataloader(self) -> Iterator[QueryBatch]:
        for _ in range(self.steps):
            drawn = (answered_queries(shape, self.links, ATTEMPTS_PER_QUERY, self.rng) for shape in TRAINING_SHAPES)
            queries = [found for each in drawn if (found := next(each, None))]
            yield QueryBatch(queries, thinned(self.links, [query for query, _ in queries], self.rng))
            self.advance()


def write_learner(run: Path, origin: str, learner: QueryLearner) -> Path:
    """Takes the place of any earlier weights."""
    learner.construct({"origin": origin})
    write_model(path := _file(run, origin), model_file(learner, {"steps": learner.steps}, origin))
    for outdated in set(path.parent.glob("weights-*.pt")) - {path}:
        with changing(outdated):
            outdated.unlink(missing_ok=True)
    return path


def read_learner(run: Path, origin: str, paths: RelationalPaths) -> QueryLearner | None:
    """None if the nbfnet with the digest `origin`, whose layers are `paths`, has not been trained on queries."""
    if not (path := _file(run, origin)).exists():
        return None
    learner = rebuilt(partial(QueryLearner, paths), read_model(path), path)
    if learner.blueprint != {"origin": origin}:
        raise LinkMoeError(f"{path}: was trained from another nbfnet; delete it, or train again")
    return learner


def _file(run: Path, origin: str) -> Path:
    return run / "queries" / f"weights-{origin[:12]}.pt"
