"""How an expert learns to rank typed links."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from link_moe.errors import require_positive
from link_moe.experts.base import Expert
from link_moe.graph import Graph, Pairs
from link_moe.kernels.compiling import drawn_seed
from link_moe.tasks.triple_negatives import draw_negatives
from link_moe.training.batches import TrainingBatch

_LEVEL_WEIGHT = 0.1


class TypedExpert(Expert):
    """On a typed graph, learns to pick each triple from among all its heads, and from among all its tails.

    Those two cross-entropies leave a relation's level open. A little of the usual loss, against uniform
    non-links, makes the logits of different ranking groups comparable. The learning rate falls along a cosine.

    Args:
        rivals: On a typed graph, the negatives drawn for each ranking group, which stand for them all.
    """

    supports_direction = True
    supports_edge_types = True

    def __init__(self, rivals: int = 32, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_positive(rivals=rivals)
        self.rivals = rivals

    def training_views(self, graph: Graph, triples: Pairs) -> Tensor:
        """[V, P]: logits that are each trained to rank. By default, those of `decode` alone."""
        return self._decode(self.encode(graph), graph, triples)[None]

    def training_step(self, batch: TrainingBatch) -> Tensor:
        if not batch.graph.num_relations:
            return super().training_step(batch)
        drawn = draw_negatives(batch.graph, batch.positives, self.rivals, np.random.default_rng(drawn_seed()))
        parts = batch.positives, batch.negatives, drawn.triples.to(self.device)
        views = self.training_views(self.training_graph(batch), Pairs.concat(*parts)).float()
        positive, uniform, negative = views.split([len(part) for part in parts], dim=1)
        loss = picking_loss(positive, negative, torch.from_numpy(drawn.weights).to(views))
        return self.logged(loss, positive[0], uniform[0])

    def logged(self, ranking_loss: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        """The whole loss of a step."""
        loss = ranking_loss + _LEVEL_WEIGHT * self.loss(positive, negative)
        self._log_loss(loss, len(positive))
        return loss

    def configure_optimizers(self) -> Any:
        optimizer = super().configure_optimizers()
        return self._with_cosine_decay(optimizer) if self._split.graph.num_relations else optimizer


def picking_loss(positive: Tensor, negative: Tensor, weights: Tensor) -> Tensor:
    """The mean cross-entropy of `positive` [V, P] among negatives [V, M], whose weights are M of [2, P, draws]."""
    strength = weights.log().expand(len(positive), -1, -1, -1)
    strength = strength + torch.zeros_like(strength).masked_scatter(weights > 0, negative)
    own = positive[:, None, :, None].expand(-1, 2, -1, -1)
    return (torch.cat([own, strength], dim=-1).logsumexp(dim=-1) - positive[:, None]).mean()
