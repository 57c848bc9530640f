"""link-moe's own expert: a small network that ranks pairs by their heuristics."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from link_moe.data.batches import drawn_seed, link_folds
from link_moe.data.negatives import sample_non_links
from link_moe.errors import require_positive
from link_moe.experts.base import Expert
from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.heuristics.content import Content, column_weights, topic_basis, weighted
from link_moe.heuristics.evidence import Evidence, evidence_width
from link_moe.nn.layers import Standardise, mlp
from link_moe.nn.losses import even_odds_offset, softmax_ranking

_NEGATIVES_PER_STEP = 5000


class Ranker(Expert):
    """Rank a pair by its heuristics and feature cosines, learning from links hidden fold by fold.

        logit(u, v) = MLP(evidence(u, v))

    The training links are cut into folds. Each fold leaves the graph in turn, and its links and some
    non-links are described on what remains, just as a missing link is later. The loss is a softmax
    of each link against the non-links of its fold.

    Args:
        hidden_dim: The width of the hidden layers.
        num_layers: Hidden layers.
        negatives_per_fold: Non-links described for each fold.
        rivals: How many non-links a link competes with in the loss.
        num_topics: The width of the dense summary of the features.
    """

    supports_unseen_nodes = True
    pairs_per_decode = 2**18  # the kernels share work among the pairs of a node
    shift: Tensor
    scale: Tensor
    basis: Tensor
    offset: Tensor

    def __init__(
        self,
        hidden_dim: int = 64,
        num_layers: int = 2,
        negatives_per_fold: int = 20_000,
        rivals: int = 100,
        num_topics: int = 128,
        weight_decay: float = 1e-4,
        max_epochs: int = 10,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight_decay=weight_decay, max_epochs=max_epochs, **kwargs)
        require_positive(hidden_dim=hidden_dim, num_layers=num_layers, num_topics=num_topics)
        require_positive(negatives_per_fold=negatives_per_fold, rivals=rivals)
        self.hidden_dim = hidden_dim
        self.num_layers = num_layers
        self.negatives_per_fold = negatives_per_fold
        self.rivals = rivals
        self.num_topics = num_topics
        self._folds: list[tuple[Tensor, Tensor]] = []
        self._validation_evidence: dict[tuple[str, str], Tensor] = {}

    def build(self, shape: GraphShape) -> None:
        self.budget = shape.budget
        width, num_features = evidence_width(shape.num_features > 0), shape.num_features
        self.register_buffer("shift", torch.zeros(num_features))
        self.register_buffer("scale", torch.ones(num_features))
        self.register_buffer("basis", torch.zeros(num_features, min(self.num_topics, num_features)))
        self.register_buffer("offset", torch.zeros(()))
        self.standardise = Standardise(width)
        self.network = mlp([width] + [self.hidden_dim] * self.num_layers + [1])

    def pretrain(self, graph: Graph) -> None:
        if graph.features is not None:
            shift, scale = (values.astype(np.float32) for values in column_weights(graph.features.matrix))
            basis = topic_basis(weighted(graph.features.matrix, shift, scale), self.basis.shape[1])
            self.shift, self.scale, self.basis = map(torch.tensor, (shift, scale, basis))
        self.standardise.fit(*map(torch.cat, zip(*self._described_folds(graph), strict=True)))

    def prepare(self, graph: Graph) -> Graph:
        return graph.attach(evidence=Evidence(graph, self.budget, self._content(graph)))

    def decode(self, state: None, graph: Graph, pairs: Pairs) -> Tensor:
        key = (graph.digest, pairs.digest)
        evidence = self._validation_evidence.get(key)
        if evidence is None:
            evidence = torch.from_numpy(graph.attached["evidence"].of(pairs))
            if self._folds:  # while fitting, the same pairs come back every epoch
                self._validation_evidence[key] = evidence
        return torch.cat([self._rank(rows) for rows in evidence.split(_NEGATIVES_PER_STEP)])

    def folds(self, graph: Graph, rng: np.random.Generator) -> Iterator[tuple[Graph, Pairs, Pairs]]:
        """The graph without each fold, the fold's links, and non-links of the whole graph.

        A fold is a tenth of the links. A large graph's budget uses only some folds, and a sample of each.
        """
        for hidden in link_folds(graph, 10, rng)[: self.budget.folds]:
            non_links = sample_non_links(graph, self.negatives_per_fold, rng, distinct=True)
            yield graph.without(hidden), hidden[: self.budget.links_per_fold], non_links

    def training_batches(self, graph: Graph, rng: np.random.Generator) -> list[tuple[Tensor, Tensor]]:
        batches = [
            (links, some)
            for links, non_links in self._described_folds(graph)
            for some in non_links.chunk(math.ceil(len(non_links) / _NEGATIVES_PER_STEP))
        ]
        return [batches[index] for index in rng.permutation(len(batches))]

    def training_logits(self, batch: Any) -> tuple[Tensor, Tensor]:
        return self._rank(batch[0]), self._rank(batch[1])

    def loss(self, positive: Tensor, negative: Tensor) -> Tensor:
        return softmax_ranking(positive, negative, self.rivals)

    def configure_optimizers(self) -> Any:
        return self._with_cosine_decay(super().configure_optimizers())

    def on_validation_start(self) -> None:
        if self._folds:  # a ranking loss leaves the level of the logits open
            with torch.no_grad():
                self.offset += even_odds_offset(*map(self._require_finite, self.training_logits(self._folds[0])))

    def on_fit_end(self) -> None:
        self._folds, self._validation_evidence = [], {}

    def _described_folds(self, graph: Graph) -> list[tuple[Tensor, Tensor]]:
        if not self._folds:
            content, rng = self._content(graph), np.random.default_rng(drawn_seed())
            for rest, links, non_links in self.folds(graph, rng):
                rows = torch.from_numpy(Evidence(rest, self.budget, content).of(Pairs.concat(links, non_links)))
                self._folds.append((rows[: len(links)], rows[len(links) :]))
        return self._folds

    def _content(self, graph: Graph) -> Content | None:
        if graph.features is None:
            return None
        return Content.of(graph.features.matrix, *(part.cpu().numpy() for part in (self.shift, self.scale, self.basis)))

    def _rank(self, evidence: Tensor) -> Tensor:
        return self.network(self.standardise(evidence.to(self.device))).squeeze(-1) + self.offset
