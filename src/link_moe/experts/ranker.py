"""link-moe's own expert: a few small networks that rank pairs by their heuristics."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from link_moe.errors import require_positive
from link_moe.experts.memory import Footprint
from link_moe.experts.model import LinkModel
from link_moe.experts.ranker_groups import Method, method_for
from link_moe.experts.ranker_methods import Examples, LinkMethod, Settings, link_footprint, non_links_for
from link_moe.experts.shipped import COLUMNS, context_of, shipped_network
from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.heuristics.blocks import block_of, record_of
from link_moe.heuristics.lookalikes import Lookalikes, suggested_partners
from link_moe.heuristics.pair_features import BLOCKS, PairFeatures
from link_moe.heuristics.regression import ridge_logistic
from link_moe.kernels.compiling import drawn_seed
from link_moe.nn.adaptive import MEMBERS, WIDTH
from link_moe.nn.layers import Ensemble, Standardise

_ROWS_AT_ONCE, _LEAST_REACH, _COLD_PROPOSALS = 2048, 30.0, 60
_APPROVAL_RIDGE, _APPROVAL_POWER = 50.0, 14.0
_LR, _PRETRAINED_LR, _LINKS_FOR_FULL_LR = 0.004, 0.001, 20_000


class Ranker(LinkModel):
    """Rank a pair by its heuristics and feature cosines, learning from links hidden fold by fold.

        logit(u, v) = the mean over the members of MLP(pair features(u, v))

    The training links are cut into folds. Each fold leaves the graph in turn, and its links and some non-links are
    described on what remains, just as a missing link is later. In a timed graph a fold is what came next. The
    non-links are drawn by strata and weighed, and in the cross-entropy they count `rivals` times as much as the links.
    All the steps are one epoch, since an epoch chosen by validation is often too early for the top of a list.
    A typed link is described by rules and typed degrees, and competes with other heads and tails of its own.
    With features, further folds hide all the links of some nodes.

    Known non-links, such as distrust, look like links among all pairs, and are too few to count there. So a ridge
    regression tells the two apart, and a multiple of the log of its chance for a link is added to the logit.

    Args:
        hidden_dim: The width of the hidden layers.
        num_layers: Hidden layers.
        members: How many networks are averaged.
        steps: In the epoch; by default 200 to 1,250, by the size of the graph, and 600 on typed links.
        most_folds: Use fewer folds than the graph's size allows.
        non_links: How many are described, over all the folds; by default 30,000 to 200,000, by the graph's size.
        rivals: How many non-links a link competes with. More put the effort nearer the top of a list. A large,
            dense graph allows fewer, and a sparse one of over 100,000 nodes gets up to 25 times as many.
        num_topics: The width of the dense summary of the features.
        pretrained: Whether to start from the weights of `pretrained`. That needs links without types, and
            the default width, depth and members. A small graph with node features starts afresh.
        lr: By default 0.004. On a small graph with no pair feature that the pretrained weights lack, down to 0.001.
        weight_decay: By default 0.001, and 0.01 on typed links.
    """

    supports_direction = True
    supports_edge_types = True
    supports_unseen_nodes = True
    supports_repeats = True
    supports_many_graphs = True
    learns_reciprocity = True
    _lives_on_host = True
    pairs_per_decode = 5 * 2**17  # the kernels share work among the pairs of a node
    reach: Tensor
    approval: Tensor | None

    def __init__(
        self,
        hidden_dim: int = 64,
        num_layers: int = 2,
        members: int = 2,
        steps: int | None = None,
        most_folds: int | None = None,
        non_links: int | None = None,
        rivals: int = 2000,
        num_topics: int = 128,
        pretrained: bool = True,
        lr: float | None = None,
        weight_decay: float | None = None,
        max_epochs: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(lr=lr or _LR, weight_decay=weight_decay or 0.0, max_epochs=max_epochs, **kwargs)
        self._has_own_lr, self._has_own_decay = lr is not None, weight_decay is not None
        require_positive(hidden_dim=hidden_dim, num_layers=num_layers, num_topics=num_topics)
        require_positive(members=members, steps=steps, most_folds=most_folds, non_links=non_links, rivals=rivals)
        self.hidden_dim = hidden_dim
        self.num_layers = num_layers
        self.members = members
        self.pretrained = pretrained and (members, hidden_dim, num_layers) == (MEMBERS, WIDTH, 2)
        self.settings = Settings(steps, self.batch_size, most_folds, non_links, rivals, num_topics)
        self._examples: Examples | None = None

    def build(self, shape: GraphShape) -> None:
        kind = method_for(shape)
        self.method: Method = kind(shape, self.settings, self._recorded("limits", kind.limits_for(shape)))
        records = self._recorded("pair_features", [record_of(block) for block in kind.blocks_for(shape)])
        self.features = PairFeatures([block_of(record, BLOCKS) for record in records])
        if not self._has_own_decay:
            self.weight_decay = kind.weight_decay
        if shape.num_features and shape.num_links < _LINKS_FOR_FULL_LR:  # there the start measured worse than none
            self.pretrained = False
        if not self._has_own_lr and self.pretrained and self.features.columns == COLUMNS:
            self.lr = max(_PRETRAINED_LR, _LR * min(shape.num_links / _LINKS_FOR_FULL_LR, 1))
        width = len(self.features.columns)
        self.standardise = Standardise(width)
        self.register_buffer("reach", torch.full((width,), torch.inf))
        self.register_buffer("approval", torch.zeros(width + 1) if shape.has_non_links else None)  # slopes and a bias
        self.ensemble = Ensemble(self.members, [width] + [self.hidden_dim] * self.num_layers)

    def pretrain(self, graph: Graph) -> None:
        self.method.fit(graph)
        links, non_links, _, denied = self._described(graph, np.random.default_rng(drawn_seed()))
        self.standardise.fit(*(classes := (links, non_links.flatten(0, -2))))
        extremes = torch.stack([extreme for rows in classes for extreme in rows.aminmax(dim=0)])
        self.reach = (2 * self.standardise(extremes).abs().amax(dim=0)).clamp(min=_LEAST_REACH)
        if graph.shape.many_graphs:  # a graph's scores must not depend on the others in its file
            self.reach[self.features.places_that_read_everything] = 0
        if self.approval is not None and len(denied):
            rows = self.standardise(torch.cat([links, denied]))
            ones, ridge = torch.ones(len(rows)), torch.full([rows.shape[1]], _APPROVAL_RIDGE)
            self.approval.copy_(ridge_logistic(rows, 0 * ones, len(links), ones, ridge, steps=10))
        if self.pretrained and isinstance(self.method, LinkMethod):
            network, known, self._record["pretrained"] = shipped_network(), self.features.places_of(COLUMNS), True
            context = context_of(network, graph, links[:, known], non_links[:, known])
            network.write_into(self.ensemble, context, self.standardise, known)

    def prepare(self, graph: Graph) -> Graph:
        return graph.attach(pair_features=self.features.prepare(graph.to("cpu"), self.method.fitted(graph)))

    def decode(self, state: None, graph: Graph, pairs: Pairs) -> Tensor:
        features = torch.from_numpy(graph.attached["pair_features"](pairs.to("cpu"), graph)).to(self.device)
        return torch.cat([self._logits(rows) for rows in features.split(_ROWS_AT_ONCE)])

    def propose(self, state: None, graph: Graph, count: int) -> Pairs | None:
        """For the nodes without links, which no walk reaches."""
        cold = np.flatnonzero(graph.simple().degree == 0)
        if not (len(cold) and any(isinstance(block, Lookalikes) for block in self.features.blocks)):
            return None
        return suggested_partners(graph.to("cpu"), self.method.fitted(graph), cold, _COLD_PROPOSALS + 3 * count)

    def seconds_needed(self, graph: Graph) -> float:
        """A small graph has more folds, and a large one is sampled."""
        small, usual = (min(graph.num_links, most) for most in (30_000, 1_500_000))
        return 10 + 1.5e-3 * small + 2.5e-4 * usual + 3e-5 * (graph.num_links - usual)

    @property
    def _has_outside_weights(self) -> bool:
        return bool(self._record.get("pretrained"))

    def _footprint(self, graph: Graph) -> Footprint:
        return link_footprint(
            graph, 2 * non_links_for(graph, self.settings) + 3 * self.pairs_per_decode, self.settings.num_topics
        )

    def _described(self, graph: Graph, rng: np.random.Generator) -> Examples:
        if self._examples is None:
            folds = self.method.examples(graph, self.features, rng)
            self._examples = Examples(*(torch.cat(part).contiguous() for part in zip(*folds, strict=True)))
        return self._examples

    def _logits(self, features: Tensor) -> Tensor:
        logits = self._member_scores(features).mean(dim=0)
        if self.approval is None:
            return logits
        rows = self.standardise(features).clamp_(-self.reach, self.reach)
        return logits + _APPROVAL_POWER * logsigmoid(rows @ self.approval[:-1] + self.approval[-1])

    def _member_scores(self, features: Tensor) -> Tensor:
        """Log-odds for as many links as non-links, [members, P]."""
        # A column that hardly varied in training may lie thousands of its spreads away on another graph.
        return self.ensemble(self.standardise(features).clamp_(-self.reach, self.reach))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Renames the weights of the first stored format, in which a typed ranker held a plain one's buffers too."""
        for key in [key for key in state_dict if key.startswith(prefix + "committee.")]:
            state_dict[key.replace("committee.", "ensemble.")] = state_dict.pop(key)
        for old in ("shift", "scale", "basis", "memory.kinds", "memory.rules", "memory.roles"):
            name, value = old.removeprefix("memory."), state_dict.pop(prefix + old, None)
            if value is not None and hasattr(self.method, name):
                state_dict[f"{prefix}method.{name}"] = value
        super()._load_from_state_dict(state_dict, prefix, *rest)
