"""link-moe's own expert: a few small networks that rank pairs by their heuristics."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from link_moe.errors import require_positive
from link_moe.experts import ranker_typed as typed
from link_moe.experts.base import Expert
from link_moe.experts.memory import Footprint, feature_values
from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.heuristics.pair_features import Evidence, evidence_width
from link_moe.heuristics.similarity import Content, column_weights, topic_basis, weighted
from link_moe.heuristics.triple_features import WIDTH
from link_moe.kernels.compiling import drawn_seed
from link_moe.nn.layers import Ensemble, Standardise
from link_moe.tasks.negatives import Strata
from link_moe.tasks.space import PairSpace
from link_moe.training.batches import link_folds, random_rows, time_folds

_LINKS_PER_STEP, _NEGATIVES_PER_LINK, _PASSES = 384, 4, 48
_LEAST_STEPS, _MOST_STEPS = 200, 1250
_ROWS_AT_ONCE = 2048
_WEIGHT_DECAY, _LEAST_REACH = 1e-3, 30.0
_FEW_LINKS, _FEW_NODES, _NOISE_FOR_FEW_NODES = 3000, 2000, 0.3


class Fold(NamedTuple):
    graph: Graph
    links: Pairs
    non_links: Pairs
    weight: np.ndarray


class Examples(NamedTuple):
    """Evidence, and the non-links' sampling weights. Typed links have K rivals each: [P, K, F] and [P, K]."""

    links: Tensor
    non_links: Tensor
    weight: Tensor


class Ranker(Expert):
    """Rank a pair by its heuristics and feature cosines, learning from links hidden fold by fold.

        logit(u, v) = the mean over the members of MLP(evidence(u, v))

    The training links are cut into folds. Each fold leaves the graph in turn, and its links and some non-links are
    described on what remains, just as a missing link is later. In a timed graph a fold is what came next. The
    non-links are drawn by strata and weighed, and in the cross-entropy they count `rivals` times as much as the links.
    All the steps are one epoch, since an epoch chosen by validation is often too early for the top of a list.
    A typed link is described by rules and typed degrees, and competes with rival heads and tails of its own.

    Args:
        hidden_dim: The width of the hidden layers.
        num_layers: Hidden layers.
        members: How many networks are averaged.
        steps: In the epoch; by default 200 to 1,250, by the size of the graph, and 600 on typed links.
        most_folds: Use fewer folds than the graph's budget allows.
        non_links: How many are described, over all the folds.
        rivals: How many non-links a link competes with. More put the effort nearer the top of a list. The budget
            of a large, dense graph allows fewer.
        num_topics: The width of the dense summary of the features.
        weight_decay: By default 0.001, and 0.01 on typed links.
    """

    supports_direction = True
    supports_edge_types = True
    supports_unseen_nodes = True
    learns_reciprocity = True
    pairs_per_decode = 2**18  # the kernels share work among the pairs of a node
    shift: Tensor
    scale: Tensor
    basis: Tensor
    reach: Tensor

    def __init__(
        self,
        hidden_dim: int = 64,
        num_layers: int = 2,
        members: int = 2,
        steps: int | None = None,
        most_folds: int | None = None,
        non_links: int = 200_000,
        rivals: int = 2000,
        num_topics: int = 128,
        lr: float = 0.004,
        weight_decay: float | None = None,
        max_epochs: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            lr=lr, weight_decay=_WEIGHT_DECAY if weight_decay is None else weight_decay, max_epochs=max_epochs, **kwargs
        )
        self._has_own_decay = weight_decay is not None
        require_positive(hidden_dim=hidden_dim, num_layers=num_layers, num_topics=num_topics)
        require_positive(members=members, steps=steps, most_folds=most_folds, non_links=non_links, rivals=rivals)
        self.hidden_dim = hidden_dim
        self.num_layers = num_layers
        self.members = members
        self.steps = steps
        self.most_folds = most_folds
        self.non_links = non_links
        self.rivals = rivals
        self.num_topics = num_topics
        self._examples: Examples | None = None
        self._rivals: float = rivals

    def build(self, shape: GraphShape) -> None:
        self.budget = shape.budget
        width, num_features = WIDTH if shape.num_relations else evidence_width(shape), shape.num_features
        self.memory = typed.Remembered() if shape.num_relations else None
        if shape.num_relations and not self._has_own_decay:
            self.weight_decay = typed.WEIGHT_DECAY
        self.register_buffer("shift", torch.zeros(num_features))
        self.register_buffer("scale", torch.ones(num_features))
        self.register_buffer("basis", torch.zeros(num_features, min(self.num_topics, num_features)))
        self.standardise = Standardise(width)
        self.register_buffer("reach", torch.full((width,), torch.inf))
        self.committee = Ensemble(self.members, [width] + [self.hidden_dim] * self.num_layers)

    def pretrain(self, graph: Graph) -> None:
        if graph.features is not None:
            shift, scale = (values.astype(np.float32) for values in column_weights(graph.features.matrix))
            basis = topic_basis(weighted(graph.features.matrix, shift, scale), self.basis.shape[1])
            self.shift, self.scale, self.basis = map(torch.tensor, (shift, scale, basis))
        if self.memory is not None:
            self.memory.fit(graph)
        links, non_links, _ = self._described(graph, np.random.default_rng(drawn_seed()))
        self.standardise.fit(*(classes := (links, non_links.flatten(0, -2))))
        extremes = torch.stack([extreme for rows in classes for extreme in rows.aminmax(dim=0)])
        self.reach = (2 * self.standardise(extremes).abs().amax(dim=0)).clamp(min=_LEAST_REACH)

    def prepare(self, graph: Graph) -> Graph:
        if self.memory is not None:
            return graph.attach(evidence=self.memory.evidence(graph.to("cpu"), self.budget))
        return graph.attach(evidence=Evidence(graph.to("cpu"), self.budget, self._content(graph)))

    def decode(self, state: None, graph: Graph, pairs: Pairs) -> Tensor:
        evidence = torch.from_numpy(graph.attached["evidence"].of(pairs.to("cpu"))).to(self.device)
        return torch.cat([self._opinions(rows).mean(dim=0) for rows in evidence.split(_ROWS_AT_ONCE)])

    def folds(self, graph: Graph, rng: np.random.Generator) -> Iterator[Fold]:
        """A fold is at most a tenth of the links. A large graph's budget uses only some folds, and a sample of each."""
        count = min(self.budget.folds, self.most_folds or self.budget.folds)
        parts = [] if graph.link_times is None else list(time_folds(graph, min(count, 10)))
        parts = parts or [(graph.without(links), links) for links in link_folds(graph, max(count, 10), rng)[:count]]
        strata = Strata(graph)
        for rest, links in parts:
            non_links, weight = strata.draw(math.ceil(self.non_links / len(parts)), rng)
            arrived = PairSpace(rest).arrived(non_links)
            if arrived.any():
                non_links, weight = non_links[torch.from_numpy(arrived)], weight[arrived]
            some = torch.from_numpy(rng.permutation(len(links))[: self.budget.links_per_fold])
            yield Fold(rest, links[some], non_links, weight)

    def training_batches(self, graph: Graph, rng: np.random.Generator) -> Iterator[Examples]:
        """The examples stay on the model's device, and so does every batch."""
        self._examples = Examples(*(part.to(self.device) for part in self._described(graph, rng)))
        links, non_links, weight = self._examples
        if graph.num_relations:
            draws = [(len(links), self.batch_size or typed.QUESTIONS_PER_STEP)]
            for [rows] in random_rows(draws, self._steps(graph), rng, self.device):
                yield Examples(links[rows], non_links[rows], weight[rows])
            return
        if self.budget.rival_share is not None:
            self._rivals = min(self.rivals, self.budget.rival_share * PairSpace(graph).count() / graph.num_links)
        size = self.batch_size or min(_LINKS_PER_STEP, len(links))
        # The evidence is rich enough to tell a small graph's pairs apart one by one, and noise prevents that.
        noise = max(1 - len(links) / _FEW_LINKS, _NOISE_FOR_FEW_NODES * (1 - graph.num_nodes / _FEW_NODES))
        draws = [(len(non_links), size * _NEGATIVES_PER_LINK), (len(links), size)]
        for rows, link_rows in random_rows(draws, self._steps(graph), rng, self.device):
            drawn = [links[link_rows], non_links[rows]]
            if noise > 0:
                drawn = [each + noise * self.standardise.spread * torch.randn_like(each) for each in drawn]
            yield Examples(drawn[0], drawn[1], weight[rows])

    def training_step(self, batch: Examples) -> Tensor:
        """Each member has its own loss, so that their errors differ."""
        logits = self._opinions(torch.cat([batch.links, batch.non_links.flatten(0, -2)])).float()
        positive, negative = logits.tensor_split([len(batch.links)], dim=1)
        if self.memory is not None:
            loss = typed.question_loss(positive, negative.unflatten(1, batch.weight.shape), batch.weight)
        else:
            odds = math.log(self._rivals)
            loss = softplus(odds - positive).mean() + self._rivals * (softplus(negative - odds) * batch.weight).mean()
        self.log("train/loss", loss, on_step=True, on_epoch=False, batch_size=len(batch.links))
        return loss * self.members

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        # One far non-link that looks plausible stands for thousands, and would throw the weights off.
        torch.nn.utils.clip_grad_norm_(self.parameters(), self.clip_norm or 2 * math.sqrt(self.members))

    def configure_optimizers(self) -> Any:
        optimizer, epochs = super().configure_optimizers(), max(self.trainer.max_epochs or 0, self.max_epochs)
        decay = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * self._steps(self._split.graph))
        return [optimizer], [{"scheduler": decay, "interval": "step"}]

    def on_fit_end(self) -> None:
        self._examples = None

    def _footprint(self, graph: Graph) -> Footprint:
        """Five views each of the features and of their topics, diffused noise and candidates, and the evidence."""
        views = 5 * (feature_values(graph)[0] + min(self.num_topics, graph.num_features) * graph.num_nodes)
        pairs = min(2 * self.non_links + 4 * self.pairs_per_decode, graph.num_nodes**2 * max(graph.num_relations, 1))
        return Footprint(fixed=views + 1500 * graph.num_nodes + 60 * graph.num_links + 130 * pairs)

    def _steps(self, graph: Graph) -> int:
        if graph.num_relations:
            return self.steps or typed.STEPS
        # A dense graph of few nodes has few non-links, which more steps would learn by heart.
        wanted = min(_PASSES * graph.num_links // _LINKS_PER_STEP, graph.num_nodes)
        return self.steps or min(max(wanted, _LEAST_STEPS), _MOST_STEPS)

    def _described(self, graph: Graph, rng: np.random.Generator) -> Examples:
        if self._examples is None and graph.num_relations:
            parts = typed.described_questions(graph, link_folds(graph, 10, rng)[: self.most_folds], self.budget, rng)
            self._examples = Examples(*map(torch.cat, zip(*parts, strict=True)))
        if self._examples is None:
            content, described = self._content(graph), []
            for fold in self.folds(graph, rng):
                rows = Evidence(fold.graph, self.budget, content).of(Pairs.concat(fold.links, fold.non_links))
                weight = torch.from_numpy(fold.weight / fold.weight.mean()).float()
                described.append((*torch.from_numpy(rows).split([len(fold.links), len(weight)]), weight))
            self._examples = Examples(*(torch.cat(part).contiguous() for part in zip(*described, strict=True)))
        return self._examples

    def _content(self, graph: Graph) -> Content | None:
        if graph.features is None:
            return None
        return Content.of(graph.features.matrix, *(part.cpu().numpy() for part in (self.shift, self.scale, self.basis)))

    def _opinions(self, evidence: Tensor) -> Tensor:
        """Log-odds for as many links as non-links, [members, P]."""
        # A column that hardly varied in training may lie thousands of its spreads away on another graph.
        return self.committee(self.standardise(evidence).clamp_(-self.reach, self.reach))
