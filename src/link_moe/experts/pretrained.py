"""The expert that comes trained."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from link_moe.errors import require_positive
from link_moe.experts.als import ALS
from link_moe.experts.blueprints import blueprint_of
from link_moe.experts.memory import Footprint
from link_moe.experts.ranker_methods import LinkMethod, Settings, link_footprint
from link_moe.experts.shipped import COLUMNS, context_of, odds_for, shipped_network
from link_moe.experts.spectral import Spectral
from link_moe.experts.training_free import TrainingFree
from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.heuristics.blocks import block_of, record_of
from link_moe.heuristics.pair_features import BLOCKS, PairFeatures
from link_moe.heuristics.regression import ridge_logistic
from link_moe.heuristics.similarity import NUM_TOPICS, Content
from link_moe.nn.adaptive import MEMBERS, WIDTH
from link_moe.nn.layers import Ensemble, Standardise

_FILTERS = (ALS, Spectral)
_WANTED_LINKS, _MOST_FOLDS, _MOST_LINKS = 400, 5, 10_000
_REACH, _ROWS_AT_ONCE = 20.0, 2048
_RIDGE_ON_NEW = 0.2  # as a share: the network has never seen direction, times or features, so those have more to add


class Pretrained(TrainingFree):
    """A network that was trained on many graphs, and that adapts to this one from a few hidden links.

        logit(u, v) = network(pair features | context) + slopes . (pair features, als, spectral)

    A tenth of the links is hidden. How well each pair feature finds them is the context, which sets the network's
    weights. One ridge regression on the same links gives the slopes. That is also how direction, times and node
    features count. Nothing is trained by gradient descent.

    Args:
        ridge: The penalty on the slopes. A large one leaves the network as it came.
    """

    learns_reciprocity = True
    pairs_per_decode = 5 * 2**17
    slopes: Tensor

    def __init__(self, ridge: float = 30.0) -> None:
        super().__init__()
        require_positive(ridge=ridge)
        self.ridge = ridge

    def build(self, shape: GraphShape) -> None:
        hidden = max(shape.num_links // 10, 1)
        folds = int(np.clip(round(_WANTED_LINKS / hidden), 1, _MOST_FOLDS))
        settings = Settings(None, None, None, int(np.clip(10 * hidden, 6000, 40_000)), 1, NUM_TOPICS)
        self.method = LinkMethod(shape, settings, {"folds": folds, "links_per_fold": _MOST_LINKS})
        records = self._recorded("pair_features", [record_of(block) for block in LinkMethod.blocks_for(shape)])
        self.features = PairFeatures([block_of(record, BLOCKS) for record in records])
        self.filters = [kind() for kind in _FILTERS]
        for each, blueprint in zip(
            self.filters, self._recorded("filters", [blueprint_of(shape) for _ in _FILTERS]), strict=True
        ):
            each.construct(blueprint)
        width = len(self.features.columns) + len(_FILTERS)
        self.standardise = Standardise(width)
        self.ensemble = Ensemble(MEMBERS, [width, WIDTH, WIDTH])
        self.register_buffer("slopes", torch.zeros(width + 2))  # the columns', the network's, and the bias

    @torch.no_grad()
    def pretrain(self, graph: Graph) -> None:
        self.method.fit(graph)
        content, parts = self.method.fitted(graph), []
        for rest, hidden, others, weight, _ in self.method.folds(graph, np.random.default_rng(0)):
            rows = self._described(self._attached(rest, content), Pairs.concat(hidden, others))
            parts.append((rows[: len(hidden)], rows[len(hidden) :], torch.from_numpy(weight / weight.mean())))
        links, non_links, weights = map(torch.cat, zip(*parts, strict=True))
        self.standardise.fit(links, non_links)
        network, known, odds = shipped_network(), self.features.places_of(COLUMNS), odds_for(graph)
        context = context_of(network, graph, links[:, known], non_links[:, known])
        network.write_into(self.ensemble, context, self.standardise, known)

        read = self._with_network(torch.cat([links, non_links]))
        centre = read[: len(links)].mean(dim=0)
        weights = torch.cat([torch.ones(len(links)), weights * odds * len(links) / len(weights)])
        is_new = [
            name not in COLUMNS and ".first." not in name and ".second." not in name for name in self.features.columns
        ]
        ridge = self.ridge * torch.where(torch.tensor(is_new + [False] * (len(_FILTERS) + 1)), _RIDGE_ON_NEW, 1.0)
        self.slopes.copy_(ridge_logistic(read - centre, read[:, -1] - math.log(odds), len(links), weights, ridge))
        self.slopes[-1] -= self.slopes[:-1] @ centre
        self.slopes[-2] += 1

    def prepare(self, graph: Graph) -> Graph:
        return self._attached(graph, self.method.fitted(graph))

    def decode(self, state: None, graph: Graph, pairs: Pairs) -> Tensor:
        pieces = self._described(graph, pairs.to("cpu")).to(self.device).split(_ROWS_AT_ONCE)
        return torch.cat([self._with_network(rows) @ self.slopes[:-1] + self.slopes[-1] for rows in pieces])

    def propose(self, state: None, graph: Graph, count: int) -> Pairs:
        return self.filters[0].propose(None, graph.attached["filters"][0], count)

    def seconds_needed(self, graph: Graph) -> float:
        return 0.5 + 1.5e-3 * min(graph.num_links, 30_000) + 2.5e-4 * graph.num_links

    @property
    def _has_outside_weights(self) -> bool:
        return True

    def _footprint(self, graph: Graph) -> Footprint:
        return link_footprint(graph, 3 * self.pairs_per_decode, NUM_TOPICS)

    def _attached(self, graph: Graph, content: Content | None) -> Graph:
        features: Callable[[Pairs], np.ndarray] = self.features.prepare(host := graph.to("cpu"), content)
        return graph.attach(pair_features=features, filters=[each.prepare(host) for each in self.filters])

    def _described(self, graph: Graph, pairs: Pairs) -> Tensor:
        filtered = zip(self.filters, graph.attached["filters"], strict=True)
        logits = [each.decode(None, prepared, pairs).float()[None] for each, prepared in filtered]
        return torch.cat([torch.from_numpy(graph.attached["pair_features"](pairs, graph)).T, *logits]).T

    def _with_network(self, rows: Tensor) -> Tensor:
        """The standardised rows, and then the network's logit. It knows no pair whose ends are neighbours."""
        standard = self.standardise(rows).clamp_(-_REACH, _REACH)
        apart = rows[:, self.features.columns.index("structure.sp")] < 0
        return torch.column_stack([standard, self.ensemble(standard).mean(dim=0) * apart])
