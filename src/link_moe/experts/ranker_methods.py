"""How `ranker` learns: from weighted non-links that all plain links share, or from each typed link's own negatives."""

import math
from collections.abc import Iterator
from itertools import compress
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn.functional import softplus

from link_moe.experts.memory import Footprint, feature_values
from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.heuristics.blocks import RankerBlock, by_size
from link_moe.heuristics.pair_features import Memory, PairFeatures, RoleFeatures, RuleFeatures, UntypedFeatures
from link_moe.heuristics.paths import roles_of
from link_moe.heuristics.resemblance import Direction, Resemblance
from link_moe.heuristics.rules import rules_of
from link_moe.heuristics.similarity import Content, Similarity, content_weights
from link_moe.heuristics.structure import Recency, Structure
from link_moe.nn.losses import own_softmax_ranking
from link_moe.tasks.negatives import Strata
from link_moe.tasks.space import PairSpace
from link_moe.tasks.triple_negatives import corruptions, drawn_by_importance
from link_moe.training.batches import link_folds, random_rows, time_folds

_LINKS_PER_STEP, _NEGATIVES_PER_LINK, _PASSES = 384, 4, 48
_NON_LINKS_PER_LINK, _NON_LINKS = 20, (30_000, 200_000)
_LEAST_STEPS, _MOST_STEPS = 200, 1250
_FEW_LINKS, _FEW_NODES, _NOISE_FOR_FEW_NODES = 3000, 2000, 0.3
_DENSE_SHARE = 0.1  # of the non-links that there are for each link

_GROUPS_PER_STEP, _TYPED_STEPS, _NEGATIVES_PER_GROUP = 64, 600, 32
_MOST_TRIPLES, _MOST_CELLS, _CELLS_AT_ONCE = 5000, 100_000_000, 2**21
_POINTWISE_SHARE, _POINTWISE_OFFSET = 0.2, 5.0


class Settings(NamedTuple):
    """Those of the ranker's options that a method reads."""

    steps: int | None
    batch_size: int | None
    most_folds: int | None
    non_links: int | None
    rivals: int
    num_topics: int


class Fold(NamedTuple):
    graph: Graph
    links: Pairs
    non_links: Pairs
    weight: np.ndarray


class Examples(NamedTuple):
    """Pair features, and the non-links' sampling weights. Typed links have K negatives each: [P, K, F] and [P, K]."""

    links: Tensor
    non_links: Tensor
    weight: Tensor


class LinkMethod(nn.Module):
    """In the cross-entropy the non-links count `rivals` times as much as the links. It keeps the features' weights."""

    weight_decay: ClassVar[float] = 1e-3

    def __init__(self, shape: GraphShape, settings: Settings, limits: dict[str, Any]) -> None:
        super().__init__()
        self.settings, self.limits, self.odds = settings, limits, float(settings.rivals)
        self.register_buffer("shift", torch.zeros(shape.num_features))
        self.register_buffer("scale", torch.ones(shape.num_features))
        self.register_buffer("basis", torch.zeros(shape.num_features, min(settings.num_topics, shape.num_features)))

    @staticmethod
    def blocks_for(shape: GraphShape) -> list[RankerBlock]:
        kinds: list[type[RankerBlock]] = [Structure, Resemblance, Similarity, Direction, Recency]
        needed = [True, True, shape.num_features, shape.directed, shape.timed]
        return [kind.for_shape(shape) for kind in compress(kinds, needed)]

    @staticmethod
    def limits_for(shape: GraphShape) -> dict[str, Any]:
        """Every fold prepares the whole graph again. `restraint` rises from 0 to 1, and lowers the odds."""
        return {
            "folds": round(by_size(shape.num_links, {40_000: 20, 70_000: 5, 300_000: 5, 900_000: 3})),
            "links_per_fold": round(by_size(shape.num_links, {300_000: 10_000, 900_000: 50_000})),
            "restraint": math.log(by_size(shape.num_links, {300_000: 1, 900_000: 2}), 2),
        }

    def fit(self, graph: Graph) -> None:
        if graph.features is not None:
            weights = content_weights(graph.features.matrix, self.settings.num_topics)
            self.shift, self.scale, self.basis = map(torch.tensor, weights)

    def fitted(self, graph: Graph) -> Content | None:
        weights = (each.cpu().numpy() for each in self.buffers())
        return None if graph.features is None else Content.of(graph.features.matrix, *weights)

    def folds(self, graph: Graph, rng: np.random.Generator) -> Iterator[Fold]:
        """A fold is at most a tenth of the links. Of a large graph it takes only some folds, and a sample of each."""
        count = min(self.limits["folds"], self.settings.most_folds or self.limits["folds"])
        parts = [] if graph.link_times is None else list(time_folds(graph, min(count, 10)))
        parts = parts or [(graph.without(links), links) for links in link_folds(graph, max(count, 10), rng)[:count]]
        strata = Strata(graph)
        for rest, links in parts:
            non_links, weight = strata.draw(math.ceil(non_links_for(graph, self.settings) / len(parts)), rng)
            arrived = PairSpace(rest).arrived(non_links)
            if arrived.any():
                non_links, weight = non_links[torch.from_numpy(arrived)], weight[arrived]
            some = torch.from_numpy(rng.permutation(len(links))[: self.limits["links_per_fold"]])
            yield Fold(rest, links[some], non_links, weight)

    def examples(self, graph: Graph, features: PairFeatures, rng: np.random.Generator) -> Iterator[Examples]:
        content = self.fitted(graph)
        for rest, links, non_links, weight in self.folds(graph, rng):
            rows = torch.from_numpy(features.prepare(rest, content)(Pairs.concat(links, non_links)))
            yield Examples(rows[: len(links)], rows[len(links) :], torch.from_numpy(weight / weight.mean()).float())

    def steps(self, graph: Graph) -> int:
        # A dense graph of few nodes has few non-links, which more steps would learn by heart.
        wanted = min(_PASSES * graph.num_links // _LINKS_PER_STEP, graph.num_nodes)
        return self.settings.steps or min(max(wanted, _LEAST_STEPS), _MOST_STEPS)

    def batches(self, graph: Graph, examples: Examples, spread: Tensor, rng: np.random.Generator) -> Iterator[Examples]:
        (links, non_links, weight), rivals = examples, self.settings.rivals
        # On a large, dense graph the few best non-links are nearly all missing links, so to beat those teaches nothing.
        allowed = _DENSE_SHARE * PairSpace(graph).count() / graph.num_links
        self.odds = rivals * min(allowed / rivals, 1) ** self.limits["restraint"]
        size = self.settings.batch_size or min(_LINKS_PER_STEP, len(links))
        # The features are rich enough to tell a small graph's pairs apart one by one, and noise prevents that.
        noise = max(1 - len(links) / _FEW_LINKS, _NOISE_FOR_FEW_NODES * (1 - graph.num_nodes / _FEW_NODES))
        draws = [(len(non_links), size * _NEGATIVES_PER_LINK), (len(links), size)]
        for rows, link_rows in random_rows(draws, self.steps(graph), rng, links.device):
            drawn = [links[link_rows], non_links[rows]]
            if noise > 0:
                drawn = [each + noise * spread * torch.randn_like(each) for each in drawn]
            yield Examples(drawn[0], drawn[1], weight[rows])

    def loss(self, positive: Tensor, negative: Tensor, weight: Tensor) -> Tensor:
        offset = math.log(self.odds)
        return softplus(offset - positive).mean() + self.odds * (softplus(negative - offset) * weight).mean()


class TripleMethod(nn.Module):
    """A link competes with other heads, and again with other tails. It keeps a `Memory` of the training graph."""

    weight_decay: ClassVar[float] = 0.01

    def __init__(self, shape: GraphShape, settings: Settings, limits: dict[str, Any]) -> None:
        super().__init__()
        self.settings, self.limits = settings, limits
        for name in ("kinds", "rules", "roles"):
            self.register_buffer(name, torch.empty(0, 0, dtype=torch.long))

    @staticmethod
    def blocks_for(shape: GraphShape) -> list[RankerBlock]:
        return [RuleFeatures(), RoleFeatures(), UntypedFeatures()]

    @staticmethod
    def limits_for(shape: GraphShape) -> dict[str, Any]:
        """A link's negatives are drawn from among all the entities."""
        return {"links": min(_MOST_TRIPLES, _MOST_CELLS // shape.num_nodes)}

    def fit(self, graph: Graph) -> None:
        self.kinds, self.rules, self.roles = map(torch.from_numpy, Memory.of(graph))

    def fitted(self, graph: Graph) -> Memory:
        return Memory(*(table.cpu().numpy() for table in self.buffers()))

    def examples(self, graph: Graph, features: PairFeatures, rng: np.random.Generator) -> Iterator[Examples]:
        left = self.limits["links"]
        for hidden in link_folds(graph, 10, rng)[: self.settings.most_folds]:
            if left <= 0:
                return
            rest, chunks = graph.without(hidden), hidden[:left].chunks(max(_CELLS_AT_ONCE // graph.num_nodes, 1))
            groups = (_ranking_groups(rest, graph, some, end, rng) for some in chunks for end in (0, 1))
            links, negatives, weights = zip(*groups, strict=True)
            rows, weight = (
                torch.from_numpy(features.prepare(rest)(Pairs.concat(*links, *negatives))),
                torch.cat(weights),
            )
            yield Examples(rows[: len(weight)], rows[len(weight) :].unflatten(0, weight.shape), weight)
            left -= len(hidden)

    def steps(self, graph: Graph) -> int:
        return self.settings.steps or _TYPED_STEPS

    def batches(self, graph: Graph, examples: Examples, spread: Tensor, rng: np.random.Generator) -> Iterator[Examples]:
        draws = [(len(examples.links), self.settings.batch_size or _GROUPS_PER_STEP)]
        for [rows] in random_rows(draws, self.steps(graph), rng, examples.links.device):
            yield Examples(*(part[rows] for part in examples))

    def loss(self, positive: Tensor, negative: Tensor, weight: Tensor) -> Tensor:
        """A softmax within each ranking group, and a little cross-entropy to make two groups' logits comparable."""
        negative = negative.unflatten(1, weight.shape)
        pointwise = softplus(_POINTWISE_OFFSET - positive) + (softplus(negative - _POINTWISE_OFFSET) * weight).sum(-1)
        return own_softmax_ranking(positive, negative, weight) + _POINTWISE_SHARE * pointwise.mean()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        for name, table in self.named_buffers():  # they have as many rows as the training graph gave them
            table.resize_(state_dict[prefix + name].shape)
        super()._load_from_state_dict(state_dict, prefix, *rest)


def non_links_for(graph: Graph, settings: Settings) -> int:
    return settings.non_links or int(np.clip(_NON_LINKS_PER_LINK * graph.num_links, *_NON_LINKS))


def link_footprint(graph: Graph, pairs: int, num_topics: int) -> Footprint:
    """Five views each of the features and of their topics, diffused noise and candidates, and the pair features."""
    views = 5 * (feature_values(graph)[0] + min(num_topics, graph.num_features) * graph.num_nodes)
    pairs = min(pairs, graph.num_nodes**2 * max(graph.num_relations, 1))
    return Footprint(fixed=views + 1500 * graph.num_nodes + 60 * graph.num_links + 130 * pairs)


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
