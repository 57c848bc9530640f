"""The bases of the experts that give each node a vector, on the whole graph or on sampled neighbourhoods."""

import logging
import math
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
from torch import Tensor

from link_moe.errors import require_positive
from link_moe.experts.base import Expert
from link_moe.experts.memory import Footprint, Step, memory_limit
from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.kernels.sets import NodeSets
from link_moe.nn.layers import Dropout, EndProduct, mlp
from link_moe.nn.propagation import Sampler, Scope
from link_moe.training.batches import TrainingBatch, links_per_epoch, paired_with_negatives

log = logging.getLogger(__name__)

_USUAL_FAN_OUT = 10
_SAMPLED_SHARE = 1 / 4  # of the nodes, so that a step holds no more than scoring does
_FEWEST_LINKS, _MOST_STEPS = 256, 100


class NodeEncoder(Expert):
    """`encode` returns H [N, hidden_dim], and logit(u, v) = MLP(h_u * h_v), as in the HeaRT benchmark.

    On a directed graph h_v passes through a linear map first, and messages follow out- and in-links apart.

    Args:
        hidden_dim: The width of every layer.
        num_layers: Layers of the encoder.
        decoder_layers: Linear layers in the decoder.
        dropout: Between layers.
        input_dropout: On the encoder's input.
    """

    supports_direction = True

    def __init__(
        self,
        hidden_dim: int = 128,
        num_layers: int = 1,
        decoder_layers: int = 3,
        dropout: float = 0.3,
        input_dropout: float = 0.7,
        clip_norm: float | None = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(clip_norm=clip_norm, **kwargs)
        require_positive(hidden_dim=hidden_dim, num_layers=num_layers, decoder_layers=decoder_layers)
        self.hidden_dim = hidden_dim
        self.num_layers = num_layers
        self.decoder_layers = decoder_layers
        self.dropout = Dropout(dropout)
        self.input_dropout = Dropout(input_dropout)

    def build(self, shape: GraphShape) -> None:
        self.product = EndProduct(shape, self.hidden_dim)
        self.decoder = mlp([self.hidden_dim] * self.decoder_layers + [1], self.dropout.p)

    def decode(self, state: Tensor, graph: Graph, pairs: Pairs) -> Tensor:
        return self.decoder(self.product(state, pairs)).squeeze(-1)

    def _footprint(self, graph: Graph) -> Footprint:
        width = self.hidden_dim
        return Footprint(
            input_width=width,
            per_node=width * (1 + 3 * self.num_layers),
            per_pair=width * (3 * self.decoder_layers + 3 + 2 * graph.directed),
            per_node_in_scoring=width * (3 if self.num_layers == 1 else 4),
            passes_messages=self.masks_targets,  # those that do not mask read no links
        )


class SampledExpert(Expert):
    """Where a step on the whole graph would not fit in memory, it encodes only a sample around its pairs.

    Scoring is always exact, on the whole graph.

    Args:
        fan_out: With a number, a step reads so many random neighbours of a node, and with `all` the whole graph.
            `auto` is `all` if that fits in memory, and else 10.
    """

    supports_unseen_nodes = True
    num_layers: int

    def __init__(self, fan_out: int | Literal["auto", "all"] = "auto", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not (fan_out > 0 if isinstance(fan_out, int) else fan_out in ("auto", "all")):
            raise ValueError(f"fan_out must be a positive number, auto or all, not {fan_out}")
        self.fan_out = fan_out
        self._neighbours: dict[str, NodeSets] = {}

    def propagate(self, scope: Scope) -> Tensor:
        """A vector for each row of the scope, from nodes at most `num_layers` links away."""
        raise NotImplementedError

    def encode(self, graph: Graph) -> Any:
        return self.propagate(Scope(graph))

    def sampled_logits(self, sampler: Sampler, pairs: Pairs) -> Tensor:
        sample = sampler.around(np.concatenate(pairs.ends()), self.num_layers)
        return self.decode(self.propagate(sample), sample.graph, sample.renumbered(pairs))

    def training_logits(self, batch: TrainingBatch) -> tuple[Tensor, Tensor]:
        if (fan_out := self._fan_out_on(batch.graph)) is None:
            return super().training_logits(batch)
        if (key := batch.graph.digest) not in self._neighbours:
            self._neighbours = {key: NodeSets.neighbours(batch.graph)}
        sampler = Sampler(self._prepared(batch.graph), self._neighbours[key], batch.positives, fan_out)
        logits = self.sampled_logits(sampler, Pairs.concat(batch.positives, batch.negatives))
        return logits[: len(batch.positives)], logits[len(batch.positives) :]

    def peak_memory(self, graph: Graph) -> float:
        """With `auto`, of the way that needs less."""
        whole = super().peak_memory(graph)
        if self.fan_out == "all":
            return whole
        step = self._sampled_step(graph, _USUAL_FAN_OUT if self.fan_out == "auto" else self.fan_out)
        sampled = self._footprint(graph).peak(graph, step)
        return min(whole, sampled) if self.fan_out == "auto" else sampled

    def on_fit_start(self) -> None:
        if self.fan_out == "auto" and self._fan_out_on(self._split.graph):
            log.info("%s trains on sampled neighbourhoods, since a whole graph's step would not fit", self._get_name())

    def on_fit_end(self) -> None:
        self._neighbours = {}

    def _link_batches(self, graph: Graph, rng: np.random.Generator) -> Iterable[TrainingBatch]:
        if (fan_out := self._fan_out_on(graph)) is None:
            return super()._link_batches(graph, rng)
        size, most = self._sampled_step(graph, fan_out).pairs // 2, links_per_epoch(graph)
        most = most if self.batch_size else min(most, _MOST_STEPS * size)
        return (TrainingBatch(graph, *step) for step in paired_with_negatives(graph, graph.links, most, size, rng))

    def _fan_out_on(self, graph: Graph) -> int | None:
        if self.fan_out == "auto":
            return _USUAL_FAN_OUT if super().peak_memory(graph) > memory_limit(self.device) else None
        return None if self.fan_out == "all" else self.fan_out

    def _seeds_per_pair(self, fan_out: int) -> int:
        return 2

    def _sampled_step(self, graph: Graph, fan_out: int) -> Step:
        """At its largest, where every node has more neighbours than are drawn and no two share one."""
        whole, branches = Step.on_whole(graph, self.batch_size), fan_out * (1 + graph.directed)
        reach = self._seeds_per_pair(fan_out) * sum(branches**hop for hop in range(self.num_layers + 1))
        fitting = 2 * max(_FEWEST_LINKS, math.floor(_SAMPLED_SHARE * graph.num_nodes) // (2 * reach))
        pairs = whole.pairs if self.batch_size else min(whole.pairs, fitting)
        return Step(min(whole.nodes, pairs * reach), min(whole.entries, 3 * pairs * reach), pairs)
