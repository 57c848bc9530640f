"""What `ranker` does differently on typed links."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn.functional import softplus

from link_moe.graph import Budget, Graph, Pairs
from link_moe.heuristics.triple_features import Memory, TypedEvidence
from link_moe.nn.losses import own_softmax_ranking
from link_moe.tasks.triple_negatives import Questions, corruptions, drawn_by_importance

QUESTIONS_PER_STEP, STEPS, WEIGHT_DECAY = 64, 600, 0.01
_RIVALS, _MOST_LINKS, _MOST_CELLS = 32, 5000, 100_000_000
_CELLS_AT_ONCE = 2**21
_POINTWISE_SHARE, _POINTWISE_OFFSET = 0.2, 5.0


class Remembered(nn.Module):
    """A `Memory`, saved with the weights. Its tables have as many rows as the training graph gave them."""

    def __init__(self) -> None:
        super().__init__()
        for name in Memory._fields:
            self.register_buffer(name, torch.empty(0, 0, dtype=torch.long))

    def fit(self, graph: Graph) -> None:
        for name, table in Memory.of(graph)._asdict().items():
            setattr(self, name, torch.from_numpy(table))

    def evidence(self, graph: Graph, budget: Budget) -> TypedEvidence:
        return TypedEvidence(graph, budget, Memory(*(table.cpu().numpy() for table in self.buffers())))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        for name, table in self.named_buffers():
            table.resize_(state_dict[prefix + name].shape)
        super()._load_from_state_dict(state_dict, prefix, *rest)


def described_questions(
    graph: Graph, folds: list[Pairs], budget: Budget, rng: np.random.Generator
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """For each fold, on the graph without it: its links' evidence [Q, F], their rivals' [Q, K, F], and weights."""
    left = min(_MOST_LINKS, _MOST_CELLS // graph.num_nodes)
    for hidden in folds:
        if left <= 0:
            return
        rest = graph.without(hidden)
        evidence = TypedEvidence(rest, budget, Memory.of(rest))
        links, rivals, weight = _groups(evidence, hidden[:left], graph, _RIVALS, rng)
        rows, left = torch.from_numpy(evidence.of(Pairs.concat(links, rivals))), left - len(hidden)
        yield rows[: len(links)], rows[len(links) :].unflatten(0, weight.shape), torch.from_numpy(weight).float()


def question_loss(positive: Tensor, rivals: Tensor, weight: Tensor) -> Tensor:
    """A softmax within each question, and a little cross-entropy to make the logits of two questions comparable."""
    pointwise = softplus(_POINTWISE_OFFSET - positive) + (softplus(rivals - _POINTWISE_OFFSET) * weight).sum(dim=-1)
    return own_softmax_ranking(positive, rivals, weight) + _POINTWISE_SHARE * pointwise.mean()


def _groups(evidence: TypedEvidence, links: Pairs, known: Graph, count: int, rng: np.random.Generator) -> Questions:
    """Each link with `count` rival heads and again with as many rival tails, the plausible ones more often."""
    parts, size = [], max(_CELLS_AT_ONCE // evidence.graph.num_nodes, 1)
    for some in links.chunks(size):
        for end in (0, 1):
            answers, weight = drawn_by_importance(_plausibility(evidence, some, end), count, rng)
            rivals = corruptions(some, answers, end)
            parts.append(Questions(some, rivals, weight * ~known.contains(rivals).reshape(weight.shape)))
    return Questions.concat(parts)


def _plausibility(evidence: TypedEvidence, links: Pairs, end: int) -> np.ndarray:
    """[P, N]: of each entity in place of the links' heads (`end` 0) or tails, and 0 where that is a link."""
    rows = links.array()
    role = rows[:, 2] + end * evidence.graph.num_relations
    found = (sparse.csr_array(evidence.roles.degree.T)[role].toarray() + 1e-9) / (
        evidence.roles.frequency[role, None] + 1
    )
    found += 0.5 / evidence.graph.num_nodes
    question, entity = evidence.rules.paths.joined[rows[:, 1 - end]].nonzero()
    near = corruptions(links[question], entity[:, None], end)
    found[question, entity] = (found[question, entity] + evidence.rules.best(near)) * ~evidence.graph.contains(near)
    return found
