"""Complex embeddings of entities and relations."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from link_moe.errors import require_not_negative, require_positive
from link_moe.experts.typed import TypedExpert
from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.heuristics.blocks import by_size
from link_moe.heuristics.paths import roles_of
from link_moe.kernels.compiling import drawn_seed
from link_moe.nn.layers import rows_of
from link_moe.nn.relational import as_complex, as_real, triple_product
from link_moe.progress import portions
from link_moe.tasks.space import PairSpace
from link_moe.tasks.triple_negatives import drawn_by_importance
from link_moe.training.batches import TrainingBatch, link_batches

_LOOP_COST = 10.0
_RUNS_PER_BATCH, _UNIFORM, _LEVELLED = 64, 0.3, 256
_MOST_SEARCHED, _SCORES_AT_ONCE = 2**26, 2**22  # triples of one relation
_VALUES_PER_STEP = 2**20  # a larger table joins the mean only every few steps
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
        penalty: The weight of N3; by default 0.025 to 0.1, and more the fewer triples an entity has.
        relation_weight: Of the cross-entropy of r, where those of h and t have a half each. By default 1.5, and
            down to 0.05 where a few relations say little about an entity.
        passes: Over the triples in an epoch.
        rivals: Of more entities than this, each step draws so many to stand for them all.
        batch_size: Triples in a step; by default 256 to 1,024, by their number.
    """

    needs_edge_types = True
    masks_targets = False  # it never sees a link
    pairs_per_decode = 512  # so that their wide vectors stay in the cache
    mean_table: Tensor
    loop_costs: Tensor

    def __init__(
        self,
        rank: int = 200,
        penalty: float | None = None,
        relation_weight: float | None = None,
        passes: int = 12,
        rivals: int = 512,
        lr: float = 0.2,
        max_epochs: int = 2,
        batch_size: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(rivals=rivals, lr=lr, max_epochs=max_epochs, batch_size=batch_size, **kwargs)
        require_positive(rank=rank, passes=passes)
        require_not_negative(penalty=penalty or 0, relation_weight=relation_weight or 0)
        self.rank = rank
        self._given = penalty, relation_weight
        self.passes = passes

    def build(self, shape: GraphShape) -> None:
        self.sizes, (penalty, relation_weight) = [shape.num_nodes, shape.num_relations], self._given
        usual = by_size(shape.num_links / shape.num_nodes, {3: 0.1, 10: 0.05, 20: 0.05, 35: 0.025})
        self.penalty = usual if penalty is None else penalty
        usual = by_size(shape.num_relations, {12: 0.05, 24: 1.5})
        self.relation_weight = usual if relation_weight is None else relation_weight
        self.table = nn.Parameter(1e-3 * torch.randn(sum(self.sizes), 2 * self.rank))
        self.bias = nn.Parameter(torch.zeros(()))
        self.register_buffer("mean_table", self.table.detach().clone())
        self.register_buffer("loop_costs", torch.full([shape.num_relations], _LOOP_COST))

    def pretrain(self, graph: Graph) -> None:
        self.loop_costs[graph.links[graph.links.source == graph.links.target].relation] = 0

    def seconds_needed(self, graph: Graph) -> float:
        return self.max_epochs * self.passes * graph.num_links * (2e-5 + 4e-7 * self.rank)

    def encode(self, graph: Graph) -> Any:
        """The entities' vectors and the relations'."""
        return (self.table if self.training else self.mean_table).split(self.sizes)

    def decode(self, state: tuple[Tensor, Tensor], graph: Graph, pairs: Pairs) -> Tensor:
        loops = (pairs.source == pairs.target) * self.loop_costs[pairs.relation]
        return triple_product(*state, pairs) + self.bias - loops

    def propose(self, state: tuple[Tensor, Tensor], graph: Graph, count: int) -> Pairs:
        """Between entities that have the relation already. One with more such links is taken to lack more."""
        (entities, relations), known, found = state, graph.links.array(), []
        for relation, end in portions(list(product(np.unique(known[:, 2]).tolist(), (0, 1)))):
            own = known[known[:, 2] == relation]
            askers, answers = own[:, 1 - end], own[:, end]
            links = sparse.csr_array((np.ones(len(own)), (askers, answers)), (len(entities), len(entities)))
            askers, answers = (np.unique(each) for each in (askers, answers))
            answers = answers[
                np.argsort(-links.sum(axis=0)[answers], kind="stable")[: _MOST_SEARCHED // len(askers) + 1]
            ]
            turn, others = as_complex(relations[relation]), rows_of(entities, answers)
            for some in np.array_split(askers, len(askers) * len(answers) // _SCORES_AT_ONCE + 1):
                queries = as_real(as_complex(rows_of(entities, some)) * (turn if end else turn.conj()))
                is_link = links[some][:, answers]
                chances = (queries @ others.T).softmax(dim=1).cpu().mul_(torch.from_numpy(is_link.sum(axis=1))[:, None])
                chances.numpy()[is_link.nonzero()] = 0
                chance, place = chances.topk(min(count, len(answers)))
                ends = [answers[place.numpy()].ravel(), some.repeat(place.shape[1])][:: -1 if end else 1]
                found.append((chance.numpy().ravel(), np.column_stack([*ends, np.full(place.numel(), relation)])))
        values, rows = map(np.concatenate, zip(*found, strict=True))
        best = np.argsort(-values, kind="stable")[: min(2 * count * len(entities), np.count_nonzero(values))]
        return Pairs.from_array(rows[best])

    def training_batches(self, graph: Graph, rng: np.random.Generator) -> Iterator[TrainingBatch]:
        """Of a large graph a batch holds runs of a few relations, so that its rivals can be of their kind."""
        size = self.batch_size or round(by_size(graph.num_links, {20_000: 256, 80_000: 1024}))
        for _ in portions(range(self.passes)):
            if graph.num_nodes <= self.rivals:
                yield from link_batches(graph, rng, size)
                continue
            order = rng.permutation(graph.num_links)
            order = order[np.argsort(graph.links.array()[order, 2], kind="stable")]
            runs = np.array_split(order, math.ceil(len(order) * _RUNS_PER_BATCH / size))
            links = graph.links[np.concatenate([runs[each] for each in rng.permutation(len(runs))])]
            steps = zip(links.chunks(size), PairSpace(graph).sample(len(links), rng).chunks(size), strict=True)
            yield from (TrainingBatch(graph, *step) for step in steps)

    def training_step(self, batch: TrainingBatch) -> Tensor:
        links, (num_entities, num_relations) = batch.positives, self.sizes
        assert links.relation is not None
        (heads, head_weight), (tails, tail_weight) = (self._rivals(batch, end) for end in (0, 1))
        kinds = torch.arange(num_relations, device=self.device)
        # In one lookup, since the gradient of each fills an array of the table's size.
        parts = [links.source, links.target, num_entities + links.relation, heads, tails, num_entities + kinds]
        head, tail, kind, *tables = rows_of(self.table, torch.cat(parts)).split([*map(len, parts)])
        h, t, w = map(as_complex, (head, tail, kind))
        loss = (
            _picking(as_real(t * w.conj()), head, links.source, tables[0], heads, head_weight) / 2
            + _picking(as_real(h * w), tail, links.target, tables[1], tails, tail_weight) / 2
            + self.relation_weight * nn.functional.cross_entropy(as_real(t * h.conj()) @ tables[2].T, links.relation)
            + self.penalty * sum(_Cubes.apply(each) for each in (head, tail, kind)) / len(links)
        )
        with torch.no_grad():  # only b learns the level
            entities, relations = self.table.split(self.sizes)
            levels = triple_product(entities, relations, Pairs.concat(links[:_LEVELLED], batch.negatives[:_LEVELLED]))
        return self.logged(loss, *(levels + self.bias).chunk(2))

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        every = 1 + self.table.numel() // _VALUES_PER_STEP
        if self.global_step % every == 0:
            share = (_RECENCY + 1) / (_RECENCY + max(self.global_step // every, 1))
            self.mean_table.lerp_(self.table.detach(), share)

    def configure_optimizers(self) -> Any:
        groups: list[dict[str, Any]] = [{"params": [self.table]}, {"params": [self.bias], "lr": 10 * self.lr}]
        is_fused = self.device.type == "cpu"  # torch has that kernel for no other device
        return torch.optim.Adagrad(groups, lr=self.lr, weight_decay=self.weight_decay, fused=is_fused)

    def _rivals(self, batch: TrainingBatch, end: int) -> tuple[Tensor, Tensor]:
        """Entities to rank as the heads (`end` 0) or the tails of a batch, and how many each stands for.

        Those that stand at this end of the batch's relations decide the ranks, so they are drawn more often.
        """
        if (count := self.sizes[0]) <= self.rivals:
            return torch.arange(count, device=self.device), torch.ones(count, device=self.device)
        roles, (_, _, relation) = roles_of(batch.graph), batch.positives.array().T
        asked = np.bincount(relation + end * self.sizes[1], minlength=2 * self.sizes[1]) / len(relation)
        strength = roles.degree.sqrt()
        importance = strength @ (asked / np.maximum(strength.sum(axis=0), 1)) + _UNIFORM / count
        [drawn], [weight] = drawn_by_importance(importance[None], self.rivals, np.random.default_rng(drawn_seed()))
        return torch.from_numpy(drawn).to(self.device), torch.from_numpy(weight).float().to(self.device)


def _picking(queries: Tensor, own: Tensor, answers: Tensor, others: Tensor, drawn: Tensor, weight: Tensor) -> Tensor:
    """The cross-entropy of the vectors `own`, of the entities `answers`, among the `others` that were `drawn`."""
    logits = torch.addmm(weight.log(), queries, others.T).masked_fill_(drawn == answers[:, None], -torch.inf)
    right = (queries * own).sum(dim=1, keepdim=True)
    return nn.functional.cross_entropy(torch.cat([right, logits], dim=1), torch.zeros_like(answers))


class _Cubes(torch.autograd.Function):
    """The sum of the cubed moduli of complex numbers. Autograd would take several times as long over it."""

    @staticmethod
    def forward(context: Any, rows: Tensor) -> Tensor:
        numbers = rows.unflatten(1, (-1, 2))
        squares = numbers[..., 0].square() + numbers[..., 1].square()
        context.save_for_backward(numbers, moduli := squares.sqrt())
        return (squares * moduli).sum()

    @staticmethod
    def backward(context: Any, given: Tensor) -> Tensor:
        numbers, moduli = context.saved_tensors
        return (numbers * (3 * given * moduli)[..., None]).flatten(1)
