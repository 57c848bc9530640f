"""The Lightning modules of the experts that score without Lightning."""

import math
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from link_moe.experts import ranker
from link_moe.experts.base import Expert
from link_moe.experts.ranker_methods import Examples
from link_moe.graph import Graph
from link_moe.training.model_names import installed_experts


class Ranker(ranker.Ranker, Expert):
    __doc__, _scoring_class = ranker.Ranker.__doc__, ranker.Ranker

    def training_batches(self, graph: Graph, rng: np.random.Generator) -> Iterator[Examples]:
        """The examples stay on the model's device, and so does every batch."""
        self._examples = Examples(*(part.to(self.device) for part in self._described(graph, rng)))
        return self.method.batches(graph, self._examples, self.standardise.spread, rng)

    def training_step(self, batch: Examples) -> Tensor:
        """Each member has its own loss, so that their errors differ."""
        rows = [batch.links, batch.non_links.flatten(0, -2)]
        links, non_links = self._member_scores(torch.cat(rows)).float().split([*map(len, rows)], dim=1)
        loss = self.method.loss(links, non_links, batch.weight)
        self.log("train/loss", loss, on_step=True, on_epoch=False, batch_size=len(batch.links))
        return loss * self.members

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        # One far non-link that looks plausible stands for thousands, and would throw the weights off.
        torch.nn.utils.clip_grad_norm_(self.parameters(), self.clip_norm or 2 * math.sqrt(self.members))

    def configure_optimizers(self) -> Any:
        optimizer, epochs = super().configure_optimizers(), max(self.trainer.max_epochs or 0, self.max_epochs)
        decay = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * self.method.steps(self._split.graph))
        return [optimizer], [{"scheduler": decay, "interval": "step"}]

    def on_fit_end(self) -> None:
        self._examples = None


class Untrained(Expert):
    def training_batches(self, graph: Graph, rng: np.random.Generator) -> Iterable[Any]:
        return [()]  # under `link-moe fit`, Lightning validates, and saves a checkpoint, only after a step

    def training_step(self, batch: Any) -> Any:
        return torch.zeros((), requires_grad=True)


@cache
def trainable(model_class: type) -> type[Expert]:
    if issubclass(model_class, Expert):
        return model_class
    if model_class is ranker.Ranker:
        return Ranker
    facts = {"__doc__": model_class.__doc__, "__module__": __name__, "_scoring_class": model_class}
    return type(model_class.__name__, (model_class, Untrained), facts)


def __getattr__(name: str) -> type[Expert]:
    """Lightning's CLI and pickle find a class by its import path."""
    for entry in installed_experts():
        if entry.attr == name and entry.module.startswith("link_moe."):
            return trainable(entry.load())
    raise AttributeError(name)
