"""How `ranker` learns: from weighted non-links that all the links share."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from link_moe.experts.memory import Footprint, feature_values
from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.heuristics.blocks import HUGE, LARGE, RankerBlock, blocks_needed, by_size
from link_moe.heuristics.link_values import Activity, Denials, Weights
from link_moe.heuristics.lookalikes import Lookalikes, suggested_partners
from link_moe.heuristics.pair_features import PairFeatures
from link_moe.heuristics.resemblance import Direction, Resemblance
from link_moe.heuristics.similarity import Content, Similarity, content_weights, shared_content
from link_moe.heuristics.structure import Recency, Structure
from link_moe.processes import job
from link_moe.progress import portions
from link_moe.tasks.negatives import WALKS_ABOVE, Strata
from link_moe.tasks.space import PairSpace
from link_moe.training.batches import link_folds, random_rows, time_folds

_LINKS_PER_STEP, _NEGATIVES_PER_LINK, _PASSES = 384, 4, 48
_NON_LINKS_PER_LINK, _NON_LINKS = 20, (30_000, 200_000)
_LEAST_STEPS, _MOST_STEPS = 200, 1250
_FEW_LINKS, _FEW_NODES, _NOISE_FOR_FEW_NODES = 3000, 2000, 0.3
_COLD_FOLDS, _COLD_NODES, _COLD_PARTNERS = 0.2, 0.05, 50  # as shares of the other folds and of the nodes
_MOST_RAISED = 25
_DENSE_SHARE = 0.1  # of the non-links that there are for each link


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
    denied: Pairs


class Examples(NamedTuple):
    """Pair features, and the non-links' sampling weights. `denied` are known non-links.

    Where the links have K negatives each, those are [P, K, F] and [P, K].
    """

    links: Tensor
    non_links: Tensor
    weight: Tensor
    denied: Tensor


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
        needed: dict[type[RankerBlock], Any] = {
            Structure: True,
            Resemblance: True,
            Similarity: shape.num_features,
            Lookalikes: shape.num_features and not shape.many_graphs,
            Direction: shape.directed,
            Recency: shape.timed,
            Activity: shape.has_events,
            Weights: shape.weighted,
            Denials: shape.has_non_links,
        }
        return blocks_needed(shape, needed)

    @staticmethod
    def limits_for(shape: GraphShape) -> dict[str, Any]:
        """Every fold prepares the whole graph again. `restraint` rises from 0 to 1, and lowers the odds."""
        return {
            "folds": round(
                by_size(shape.num_links, {40_000: 20, 70_000: 5, 300_000: 5, 900_000: 3, 2_000_000: 3, 5_000_000: 1})
            ),
            "links_per_fold": round(
                by_size(shape.num_links, {300_000: 10_000, 900_000: 50_000, 2_000_000: 50_000, 5_000_000: 100_000})
            ),
            "cold_share": _COLD_FOLDS * bool(shape.num_features and not (shape.timed or shape.many_graphs)),
            "restraint": math.log(by_size(shape.num_links, {300_000: 1, 900_000: 2}), 2),
        }

    def fit(self, graph: Graph) -> None:
        if graph.features is not None:
            weights = content_weights(graph.features.matrix, self.settings.num_topics)
            self.shift, self.scale, self.basis = map(torch.tensor, weights)

    def fitted(self, graph: Graph) -> Content | None:
        weights = (each.cpu().numpy() for each in self.buffers())
        return None if graph.features is None else shared_content(graph.features, *weights)

    def folds(self, graph: Graph, rng: np.random.Generator) -> Iterator[Fold]:
        """A fold is at most a tenth of the links. Of a large graph it takes only some folds, and a sample of each."""
        count = min(self.limits["folds"], self.settings.most_folds or self.limits["folds"])
        parts = [] if graph.link_times is None else list(time_folds(graph, min(count, 10)))
        parts = parts or [(graph.without(links), links) for links in link_folds(graph, max(count, 10), rng, count)]
        strata, size = Strata(graph), math.ceil(non_links_for(graph, self.settings) / len(parts))
        for rest, links in portions(parts):
            non_links, weight = strata.draw(size, rng)
            arrived = PairSpace(rest).arrived(non_links)
            if arrived.any():
                non_links, weight = non_links[torch.from_numpy(arrived)], weight[arrived]
            some = torch.from_numpy(rng.permutation(len(links))[: self.limits["links_per_fold"]])
            rest, denied = _hiding_non_links(graph, rest, rng)
            yield Fold(rest, links[some], non_links, weight, denied)
        for _ in range(math.ceil(self.limits.get("cold_share", 0) * len(parts))):
            yield from self._cold_fold(graph, len(some), size, rng)

    def _cold_fold(self, graph: Graph, links: int, non_links: int, rng: np.random.Generator) -> Iterator[Fold]:
        """Some nodes lose all their links, as a new node has none."""
        cold, space = rng.permutation(graph.num_nodes)[: math.ceil(_COLD_NODES * graph.num_nodes)], PairSpace(graph)
        hidden = graph.links[np.isin(graph.links.ends(), cold).any(axis=0)]
        rest = graph.without(hidden)
        near = graph.keys(suggested_partners(rest, self.fitted(graph), cold, _COLD_PARTNERS))
        near = np.unique(near[space.allows(graph.pairs_of(near))])
        ends = np.stack([rng.choice(cold, non_links), rng.integers(graph.num_nodes, size=non_links)], axis=1)
        far = Pairs.from_array(rng.permuted(ends, axis=1))
        far = graph.keys(far)[space.allows(far) & ~np.isin(graph.keys(far), near)]
        if len(hidden) and len(far) and rest.num_links:
            drawn, stands_for = (
                rng.permutation(near)[:non_links],
                len(cold) * graph.num_nodes * (1 + graph.directed) / non_links,
            )
            weight = np.repeat([len(near) / max(len(drawn), 1), stands_for], [len(drawn), len(far)])
            yield Fold(
                rest,
                hidden[rng.permutation(len(hidden))[:links]],
                graph.pairs_of(np.append(drawn, far)),
                weight,
                hidden[:0],
            )

    def examples(self, graph: Graph, features: PairFeatures, rng: np.random.Generator) -> Iterator[Examples]:
        content = self.fitted(graph)

        def described(fold: Fold) -> Examples:
            rest, links, non_links, weight, denied = fold
            rows = torch.from_numpy(features.prepare(rest, content)(Pairs.concat(links, non_links, denied)))
            found = rows.split([len(links), len(non_links), len(denied)])
            return Examples(found[0], found[1], torch.from_numpy(weight / weight.mean()).float(), found[2])

        folds = self.folds(graph, rng)
        while some := list(islice(folds, job().size)):
            yield from job().mapped(described, some)

    def steps(self, graph: Graph) -> int:
        # A dense graph of few nodes has few non-links, which more steps would learn by heart.
        wanted = min(_PASSES * graph.num_links // _LINKS_PER_STEP, graph.num_nodes)
        return self.settings.steps or min(max(wanted, _LEAST_STEPS), _MOST_STEPS)

    def batches(self, graph: Graph, examples: Examples, spread: Tensor, rng: np.random.Generator) -> Iterator[Examples]:
        (links, non_links, weight, denied), rivals = examples, self.settings.rivals
        # On a large, dense graph the few best non-links are nearly all missing links, so to beat those teaches nothing.
        allowed = _DENSE_SHARE * PairSpace(graph).count() / graph.num_links
        self.odds = rivals * min(allowed / rivals, 1) ** self.limits["restraint"]
        if graph.num_nodes > WALKS_ABOVE:  # there the top of a list is decided at far longer odds
            self.odds = float(np.clip(allowed / _DENSE_SHARE, self.odds, _MOST_RAISED * rivals))
        size = self.settings.batch_size or min(_LINKS_PER_STEP, len(links))
        # The features are rich enough to tell a small graph's pairs apart one by one, and noise prevents that.
        noise = max(1 - len(links) / _FEW_LINKS, _NOISE_FOR_FEW_NODES * (1 - graph.num_nodes / _FEW_NODES))
        draws = [(len(non_links), size * _NEGATIVES_PER_LINK), (len(links), size)]
        for rows, link_rows in random_rows(draws, self.steps(graph), rng, links.device):
            drawn = [links[link_rows], non_links[rows]]
            if noise > 0:
                drawn = [each + noise * spread * torch.randn_like(each) for each in drawn]
            yield Examples(drawn[0], drawn[1], weight[rows], denied)

    def loss(self, positive: Tensor, negative: Tensor, weight: Tensor) -> Tensor:
        offset = math.log(self.odds)
        return softplus(offset - positive).mean() + self.odds * (softplus(negative - offset) * weight).mean()


def _hiding_non_links(graph: Graph, rest: Graph, rng: np.random.Generator) -> tuple[Graph, Pairs]:
    """The fold's graph without some known non-links, and those: a tenth, or in a timed graph the next to come."""
    denied, left = graph.extras.denied, rest.extras.denied
    if denied is None or left is None:
        return rest, graph.links[:0]
    if (times := graph.extras.denied_times) is not None:
        return rest, Pairs.from_array(denied[np.argsort(times, kind="stable")][len(left) :][: len(denied) // 10 + 1])
    is_hidden = rng.random(len(denied)) < 0.1
    return rest.having(denied=denied[~is_hidden]), Pairs.from_array(denied[is_hidden])


def non_links_for(graph: Graph, settings: Settings) -> int:
    return settings.non_links or int(np.clip(_NON_LINKS_PER_LINK * graph.num_links, *_NON_LINKS))


def link_footprint(graph: Graph, pairs: int, num_topics: int) -> Footprint:
    """Five views each of the features and of their topics, diffused noise and candidates, and the pair features."""
    views = 5 * (feature_values(graph)[0] + min(num_topics, graph.num_features) * graph.num_nodes)
    pairs = min(pairs, graph.num_nodes**2 * max(graph.num_relations, 1))
    return Footprint(
        fixed=views
        + by_size(graph.num_nodes, {LARGE: 1500, HUGE: 400}) * graph.num_nodes
        + 60 * graph.num_links
        + 130 * pairs
    )
