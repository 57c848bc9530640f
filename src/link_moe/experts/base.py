"""The base class of every link predictor."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from lightning.pytorch.callbacks import Callback, EarlyStopping
from torch import Tensor

from link_moe.errors import LinkMoeError
from link_moe.experts.blueprints import blueprint_of
from link_moe.experts.memory import too_large
from link_moe.experts.model import EncodedGraph, LinkModel
from link_moe.graph import Graph, Pairs
from link_moe.nn.losses import binary_cross_entropy
from link_moe.tasks.ranking import RankingSet
from link_moe.tasks.split import Split
from link_moe.training.batches import TrainingBatch, link_batches
from link_moe.training.scorer import MONITOR
from link_moe.training.trainable import Trainable


class Expert(LinkModel, Trainable):
    """A link predictor: options in `__init__`, layers in `build`, work per graph in `encode`, per pair in `decode`.

    The base class owns the training step, the negatives, the masking of target links, the loss, the
    metrics and the optimiser. The class attributes declare what an expert needs and supports.

    Args:
        lr: Adam's learning rate.
        weight_decay: Adam's weight decay. It spares the table that stands in for missing features.
        max_epochs: The most epochs to train for.
        patience: Stop after this many epochs without a gain in validation expected MRR.
        batch_size: Links in a step; by default a fifth of an epoch's.
        clip_norm: The largest norm of a step's gradient, if there is a limit.
    """

    def training_batches(self, graph: Graph, rng: np.random.Generator) -> Iterable[Any]:
        """One epoch's batches, for `training_logits`."""
        return self._link_batches(graph, rng)

    def training_logits(self, batch: TrainingBatch) -> tuple[Tensor, Tensor]:
        """The logits of the positives and of the negatives, from one and the same graph."""
        graph = self.training_graph(batch)
        logits = self._decode(self.encode(graph), graph, Pairs.concat(batch.positives, batch.negatives))
        return logits[: len(batch.positives)], logits[len(batch.positives) :]

    def loss(self, positive: Tensor, negative: Tensor) -> Tensor:
        """From the logits of a step's links and of its negatives. By default, the balanced cross-entropy."""
        return binary_cross_entropy(positive, negative)

    def training_graph(self, batch: TrainingBatch) -> Graph:
        """The graph of a training step: prepared and, if the expert masks, without the step's links."""
        graph = self._prepared(batch.graph)
        return graph.without(batch.positives) if self.masks_targets else graph

    def setup(self, stage: str) -> None:
        graph = self._split.graph
        device = self.trainer.strategy.root_device
        if reason := self.unsuited_to(graph) or (stage == "fit" and too_large(self, graph, device)):
            raise LinkMoeError(f"{self._split.name}: {type(self).__name__} {reason}")
        if self.blueprint is None:
            self.construct(blueprint_of(graph.shape))
            if stage == "fit":
                self.pretrain(graph)

    def training_step(self, batch: Any) -> Tensor:
        positive, negative = self.training_logits(batch)
        loss = self.loss(positive, negative)
        self._log_loss(loss, len(positive))
        return loss

    def configure_optimizers(self) -> Any:
        if not list(self.parameters()):
            return None
        # On a large graph one node's gradient is so small that any decay would empty its row.
        tables = self._node_tables()
        shared = [each for each in self.parameters() if not any(each is table for table in tables)]
        groups: list[dict[str, Any]] = [{"params": shared, "weight_decay": self.weight_decay}, {"params": tables}]
        return torch.optim.Adam(groups, lr=self.lr, fused=True)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if self.clip_norm is not None:
            torch.nn.utils.clip_grad_norm_(self.parameters(), self.clip_norm)

    def configure_callbacks(self) -> list[Callback]:
        callbacks = super().configure_callbacks()
        if self.trainer.early_stopping_callbacks:
            return callbacks
        return [*callbacks, EarlyStopping(MONITOR, mode="max", patience=self.patience, strict=False)]

    @property
    def _is_fitting(self) -> bool:
        return self._trainer is not None and not self._trainer.state.stopped

    def _link_batches(self, graph: Graph, rng: np.random.Generator) -> Iterable[TrainingBatch]:
        return link_batches(graph, rng, self.batch_size)

    @property
    def _split(self) -> Split:
        split = getattr(getattr(self.trainer, "datamodule", None), "split", None)
        if split is None:
            raise LinkMoeError(f"{type(self).__name__} needs a LinkDataModule as the trainer's datamodule")
        return split

    def _held_out(self, batch: RankingSet) -> tuple[RankingSet, Tensor]:
        self._ranks.require_same(lambda: batch.digest)
        return batch, EncodedGraph(self, batch.graph).score(batch.pairs, self._ranks)

    def _data_digest(self) -> str:
        return self._split.training_digest
