"""How `ranker` learns where each link has negatives of its own: typed links, events, and targets in small graphs."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn.functional import softplus

from link_moe.experts.ranker_methods import Examples, LinkMethod, Settings
from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.heuristics.blocks import RankerBlock, blocks_needed
from link_moe.heuristics.history import History
from link_moe.heuristics.pair_features import Memory, PairFeatures, RoleFeatures, RuleFeatures, UntypedFeatures
from link_moe.heuristics.paths import roles_of
from link_moe.heuristics.resemblance import Direction
from link_moe.heuristics.rules import rules_of
from link_moe.heuristics.similarity import Similarity
from link_moe.heuristics.structure import Recency, Structure
from link_moe.kernels.events import rivals_of
from link_moe.nn.losses import own_softmax_ranking
from link_moe.tasks.triple_negatives import corruptions, drawn_by_importance
from link_moe.training.batches import link_folds, random_rows, time_folds

_GROUPS_PER_STEP, _TYPED_STEPS, _NEGATIVES_PER_GROUP = 64, 600, 32
_MOST_TRIPLES, _MOST_CELLS, _CELLS_AT_ONCE = 5000, 100_000_000, 2**21
_POINTWISE_SHARE, _POINTWISE_OFFSET = 0.2, 5.0
_MOST_EVENTS, _RIVALS_OF_EVENT, _MOST_TARGETS = 15_000, 64, 12_000


class GroupMethod(nn.Module):
    """The loss is a softmax of each link against its own negatives."""

    weight_decay: ClassVar[float] = 0.01

    def __init__(self, shape: GraphShape, settings: Settings, limits: dict[str, Any]) -> None:
        super().__init__()
        self.settings, self.limits = settings, limits

    @staticmethod
    def limits_for(shape: GraphShape) -> dict[str, Any]:
        return {}

    def fit(self, graph: Graph) -> None:
        pass

    def fitted(self, graph: Graph) -> Any:
        return None

    def steps(self, graph: Graph) -> int:
        return self.settings.steps or _TYPED_STEPS

    def batches(self, graph: Graph, examples: Examples, spread: Tensor, rng: np.random.Generator) -> Iterator[Examples]:
        draws = [(len(examples.links), self.settings.batch_size or _GROUPS_PER_STEP)]
        for [rows] in random_rows(draws, self.steps(graph), rng, examples.links.device):
            yield Examples(examples.links[rows], examples.non_links[rows], examples.weight[rows], examples.denied)

    def loss(self, positive: Tensor, negative: Tensor, weight: Tensor) -> Tensor:
        """A softmax within each ranking group, and a little cross-entropy to make two groups' logits comparable."""
        negative = negative.unflatten(1, weight.shape)
        pointwise = softplus(_POINTWISE_OFFSET - positive) + (softplus(negative - _POINTWISE_OFFSET) * weight).sum(-1)
        return own_softmax_ranking(positive, negative, weight) + _POINTWISE_SHARE * pointwise.mean()

    def _grouped(self, rows: np.ndarray, weight: Any) -> Examples:
        """From the links' rows, and then those of their negatives."""
        found, weight = torch.from_numpy(rows), torch.as_tensor(weight).float()
        return Examples(found[: len(weight)], found[len(weight) :].unflatten(0, weight.shape), weight, found[:0])


class EventMethod(GroupMethod):
    """An event competes with the other targets that its source could have had at that time."""

    weight_decay = 1e-3

    @staticmethod
    def blocks_for(shape: GraphShape) -> list[RankerBlock]:
        return blocks_needed(shape, {History: True, Similarity: shape.num_features})

    def examples(self, graph: Graph, features: PairFeatures, rng: np.random.Generator) -> Iterator[Examples]:
        """From the later half, whose past is most like that of the events to come."""
        assert graph.extras.events is not None
        events = Pairs.from_array(graph.extras.events).at(graph.extras.event_times)[len(graph.extras.events) // 2 :]
        events = events[np.sort(rng.permutation(len(events))[:_MOST_EVENTS])]
        negatives, weight = rivals_of(graph, events, _RIVALS_OF_EVENT, int(rng.integers(2**16)))
        yield self._grouped(features.prepare(graph)(Pairs.concat(events, negatives)), weight)


class TargetMethod(GroupMethod):
    """A target competes with the other nodes of its source's graph. Nothing is hidden, since it is no structure."""

    weight_decay = 1e-3

    @staticmethod
    def blocks_for(shape: GraphShape) -> list[RankerBlock]:
        return blocks_needed(shape, {Structure: True, Similarity: shape.num_features, Direction: shape.directed})

    def __init__(self, shape: GraphShape, settings: Settings, limits: dict[str, Any]) -> None:
        super().__init__(shape, settings, limits)
        self.content = LinkMethod(shape, settings, limits)

    def fit(self, graph: Graph) -> None:
        self.content.fit(graph)

    def fitted(self, graph: Graph) -> Any:
        return self.content.fitted(graph)

    def examples(self, graph: Graph, features: PairFeatures, rng: np.random.Generator) -> Iterator[Examples]:
        part, targets = graph.extras.part, graph.extras.targets
        assert part is not None
        assert targets is not None
        answers = Graph(targets.T, graph.num_nodes, directed=graph.directed)
        links = Pairs(*answers.edge_index)[rng.permutation(answers.edge_index.shape[1])[:_MOST_TARGETS]]
        own = part[links.ends()[0], None]
        first, size = part.searchsorted(own), np.bincount(part)[own]
        others = first + rng.integers(size, size=(len(links), _NEGATIVES_PER_GROUP))
        negatives = Pairs(links.source.repeat_interleave(_NEGATIVES_PER_GROUP), torch.from_numpy(others.ravel()))
        weight = size / _NEGATIVES_PER_GROUP * ~answers.contains(negatives).reshape(others.shape)
        yield self._grouped(features.prepare(graph, self.fitted(graph))(Pairs.concat(links, negatives)), weight)


class TripleMethod(GroupMethod):
    """A link competes with other heads, and again with other tails. It keeps a `Memory` of the training graph."""

    def __init__(self, shape: GraphShape, settings: Settings, limits: dict[str, Any]) -> None:
        super().__init__(shape, settings, limits)
        for name in ("kinds", "rules", "roles"):
            self.register_buffer(name, torch.empty(0, 0, dtype=torch.long))

    @staticmethod
    def blocks_for(shape: GraphShape) -> list[RankerBlock]:
        more = blocks_needed(shape, {Similarity: shape.num_features, Recency: shape.timed})
        return [RuleFeatures(), RoleFeatures(), UntypedFeatures(), *more]

    @staticmethod
    def limits_for(shape: GraphShape) -> dict[str, Any]:
        """A link's negatives are drawn from among all the entities."""
        return {"links": min(_MOST_TRIPLES, _MOST_CELLS // shape.num_nodes)}

    def fit(self, graph: Graph) -> None:
        self.kinds, self.rules, self.roles = map(torch.from_numpy, Memory.of(graph))

    def fitted(self, graph: Graph) -> Memory:
        return Memory(*(table.cpu().numpy() for table in self.buffers()))

    def examples(self, graph: Graph, features: PairFeatures, rng: np.random.Generator) -> Iterator[Examples]:
        left, folds = self.limits["links"], list[tuple[Graph | None, Pairs]]()
        folds += [] if graph.link_times is None else time_folds(graph, 10)
        for earlier, hidden in (folds or [(None, links) for links in link_folds(graph, 10, rng)])[
            : self.settings.most_folds
        ]:
            if left <= 0:
                return
            rest, chunks = (
                earlier or graph.without(hidden),
                hidden[:left].chunks(max(_CELLS_AT_ONCE // graph.num_nodes, 1)),
            )
            groups = (_ranking_groups(rest, graph, some, end, rng) for some in chunks for end in (0, 1))
            links, negatives, weights = zip(*groups, strict=True)
            yield self._grouped(features.prepare(rest)(Pairs.concat(*links, *negatives)), torch.cat(weights))
            left -= len(hidden)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        for name, table in self.named_buffers():  # they have as many rows as the training graph gave them
            table.resize_(state_dict[prefix + name].shape)
        super()._load_from_state_dict(state_dict, prefix, *rest)


def _ranking_groups(
    graph: Graph, known: Graph, links: Pairs, end: int, rng: np.random.Generator
) -> tuple[Pairs, Pairs, Tensor]:
    """The links, K negatives for each with another head (`end` 0) or tail, and weights [P, K].

    Entities that often have the role, or that a rule proposes, are drawn more often.
    """
    rules, roles, rows = rules_of(graph), roles_of(graph), links.array()
    role = rows[:, 2] + end * graph.num_relations
    plausibility = (sparse.csr_array(roles.degree.T)[role].toarray() + 1e-9) / (roles.frequency[role, None] + 1)
    plausibility += 0.5 / graph.num_nodes
    group, entity = rules.paths.joined[rows[:, 1 - end]].nonzero()
    near = corruptions(links[group], entity[:, None], end)
    plausibility[group, entity] = (plausibility[group, entity] + rules.best(near)) * ~graph.contains(near)
    entities, weight = drawn_by_importance(plausibility, _NEGATIVES_PER_GROUP, rng)
    negatives = corruptions(links, entities, end)
    return links, negatives, torch.from_numpy(weight * ~known.contains(negatives).reshape(weight.shape)).float()


Method = LinkMethod | TripleMethod | EventMethod | TargetMethod


def method_for(shape: GraphShape) -> type[Method]:
    if shape.num_relations:
        return TripleMethod
    return EventMethod if shape.repeats else TargetMethod if shape.has_targets else LinkMethod
