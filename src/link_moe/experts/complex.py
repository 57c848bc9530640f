"""Complex embeddings of entities and relations."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from link_moe.errors import require_not_negative, require_positive
from link_moe.experts.typed import TypedExpert
from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.nn.layers import rows_of
from link_moe.nn.relational import as_complex, as_real, triple_product
from link_moe.training.batches import TrainingBatch

_LOOP_COST = 10.0
_RECENCY = 3  # step n weighs about n to this power in the mean of the tables


class ComplEx(TypedExpert):
    """Score a triple from a free complex vector for each entity and each relation.

        logit(h, r, t) = Re sum of e_h * w_r * conj(e_t) + b
        loss = cross-entropies of h, t and r, each given the other two, + penalty * sum(|e_h|^3 + |w_r|^3 + |e_t|^3)

    Adagrad trains the tables, and scoring reads their mean over the steps. Where like entities are linked, the
    product also links each to itself, so (h, r, h) loses 10 unless r has such a triple in training.
    After Trouillon et al. 2016, with N3 (Lacroix et al. 2018, arXiv:1806.07297) and relation prediction
    (Chen et al. 2021, arXiv:2110.02834).

    Args:
        rank: The complex numbers in a vector.
        penalty: The weight of N3.
        relation_weight: Of the cross-entropy of r, where those of h and t have a half each.
        passes: Over the triples in an epoch.
        rivals: Of more entities than this, each step draws so many to stand for them all.
    """

    needs_edge_types = True
    masks_targets = False  # it never sees a link
    pairs_per_decode = 512  # so that their wide vectors stay in the cache
    mean_table: Tensor
    loop_costs: Tensor

    def __init__(
        self,
        rank: int = 200,
        penalty: float = 0.025,
        relation_weight: float = 1.5,
        passes: int = 12,
        rivals: int = 512,
        lr: float = 0.2,
        max_epochs: int = 2,
        batch_size: int | None = 256,
        **kwargs: Any,
    ) -> None:
        super().__init__(rivals=rivals, lr=lr, max_epochs=max_epochs, batch_size=batch_size, **kwargs)
        require_positive(rank=rank, passes=passes)
        require_not_negative(penalty=penalty, relation_weight=relation_weight)
        self.rank = rank
        self.penalty = penalty
        self.relation_weight = relation_weight
        self.passes = passes

    def build(self, shape: GraphShape) -> None:
        self.sizes = [shape.num_nodes, shape.num_relations]
        self.table = nn.Parameter(1e-3 * torch.randn(sum(self.sizes), 2 * self.rank))
        self.bias = nn.Parameter(torch.zeros(()))
        self.register_buffer("mean_table", self.table.detach().clone())
        self.register_buffer("loop_costs", torch.full([shape.num_relations], _LOOP_COST))

    def pretrain(self, graph: Graph) -> None:
        self.loop_costs[graph.links[graph.links.source == graph.links.target].relation] = 0

    def encode(self, graph: Graph) -> Any:
        """The entities' vectors and the relations'."""
        return (self.table if self.training else self.mean_table).split(self.sizes)

    def decode(self, state: tuple[Tensor, Tensor], graph: Graph, pairs: Pairs) -> Tensor:
        loops = (pairs.source == pairs.target) * self.loop_costs[pairs.relation]
        return triple_product(*state, pairs) + self.bias - loops

    def training_batches(self, graph: Graph, rng: np.random.Generator) -> Iterator[TrainingBatch]:
        for _ in range(self.passes):
            yield from super().training_batches(graph, rng)

    def training_step(self, batch: TrainingBatch) -> Tensor:
        (entities, relations), links = self.encode(batch.graph), batch.positives
        assert links.relation is not None
        rows = torch.cat([links.source, len(entities) + links.relation, links.target])
        h, t = as_complex(rows_of(entities, links.source)), as_complex(rows_of(entities, links.target))
        w = as_complex(rows_of(relations, links.relation))
        tails = self._picking(as_real(h * w), entities, links.target)
        heads = self._picking(as_real(t * w.conj()), entities, links.source)
        kinds = self._picking(as_real(t * h.conj()), relations, links.relation)
        loss = (tails + heads) / 2 + self.relation_weight * kinds + self.penalty * self._cubes(rows) / len(links)
        with torch.no_grad():  # only b learns the level
            levels = triple_product(entities, relations, Pairs.concat(links, batch.negatives))
        return self.logged(loss, *(levels + self.bias).split(len(links)))

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        self.mean_table.lerp_(self.table.detach(), (_RECENCY + 1) / (_RECENCY + max(self.global_step, 1)))

    def configure_optimizers(self) -> Any:
        groups: list[dict[str, Any]] = [{"params": [self.table]}, {"params": [self.bias], "lr": 10 * self.lr}]
        return torch.optim.Adagrad(groups, lr=self.lr, weight_decay=self.weight_decay)

    def _picking(self, queries: Tensor, table: Tensor, answers: Tensor) -> Tensor:
        """The cross-entropy of the rows `answers` among all of `table`, by their products with `queries`."""
        if len(table) <= self.rivals:
            return nn.functional.cross_entropy(queries @ table.T, answers)
        drawn = torch.randperm(len(table), device=table.device)[: self.rivals]
        others = queries @ rows_of(table, drawn).T + np.log(len(table) / self.rivals)
        own = (queries * rows_of(table, answers)).sum(dim=1, keepdim=True)
        logits = torch.cat([own, others.masked_fill(drawn == answers[:, None], -torch.inf)], dim=1)
        return nn.functional.cross_entropy(logits, torch.zeros_like(answers))

    def _cubes(self, rows: Tensor) -> Tensor:
        """The sum of the cubed moduli in `rows` of the table."""
        distinct, counts = rows.unique(return_counts=True)
        numbers = as_complex(rows_of(self.table, distinct))
        squares = numbers.real.square() + numbers.imag.square()
        return (squares.pow(1.5).sum(dim=1) * counts).sum()
