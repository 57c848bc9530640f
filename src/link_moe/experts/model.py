"""What a link predictor needs in order to score. `Expert` adds its training."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from link_moe.device.current import out_of_memory
from link_moe.errors import require_not_negative, require_positive
from link_moe.experts.blueprints import Blueprint, blueprint_of, shape_of, upgraded
from link_moe.experts.memory import Footprint, Step
from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.heuristics.blocks import block_of, record_of
from link_moe.heuristics.scores import LinkHeuristics
from link_moe.nn.layers import NodeInput
from link_moe.processes import ALONE, Ranks
from link_moe.training.devices import full_precision
from link_moe.training.scorer import PairScorer


class LinkModel(PairScorer):
    """The default experts derive from this alone, so that scoring with them never imports Lightning.

    Args:
        lr: Adam's learning rate.
        weight_decay: Adam's weight decay. It spares the table that stands in for missing features.
        max_epochs: The most epochs to train for.
        patience: Stop after this many epochs without a gain in validation expected MRR.
        batch_size: Links in a step; by default a fifth of an epoch's.
        clip_norm: The largest norm of a step's gradient, if there is a limit.
    """

    needs_features: ClassVar[bool] = False
    needs_edge_types: ClassVar[bool] = False
    supports_direction: ClassVar[bool] = False
    supports_edge_types: ClassVar[bool] = False
    supports_unseen_nodes: ClassVar[bool] = False
    # Whether it reads only the events before `pairs.time`, as `--repeats` needs.
    supports_repeats: ClassVar[bool] = False
    # Whether it learns within the graphs of a collection, from `graph.extras.targets` if there are any.
    supports_many_graphs: ClassVar[bool] = False
    # Whether its logit, as log-odds at even odds, has learned what a link from the target to the source says.
    learns_reciprocity: ClassVar[bool] = False
    # Whether a step's positives leave the graph that `encode` and `decode` see.
    masks_targets: ClassVar[bool] = True
    # Cheap experts or heuristics that read what it reads. Where it is optional, it trains only if one does well.
    stand_ins: ClassVar[tuple[str, ...]] = ()
    # How many pairs `decode` gets at once in scoring.
    pairs_per_decode: ClassVar[int] = 4096

    # Whether its memory is the host's, whatever the device: it sends a GPU only batches.
    _lives_on_host: ClassVar[bool] = False
    # Whether masking a link changes nothing for it.
    _reads_links_only_in_prepare: ClassVar[bool] = False

    def __init__(
        self,
        lr: float = 0.01,
        weight_decay: float = 0.0,
        max_epochs: int = 100,
        patience: int = 20,
        batch_size: int | None = None,
        clip_norm: float | None = None,
    ) -> None:
        super().__init__()
        require_positive(lr=lr, max_epochs=max_epochs, patience=patience, batch_size=batch_size, clip_norm=clip_norm)
        require_not_negative(weight_decay=weight_decay)
        self.lr = lr
        self.weight_decay = weight_decay
        self.max_epochs = max_epochs
        self.patience = patience
        self.batch_size = batch_size
        self.clip_norm = clip_norm
        self._record: Blueprint = {}
        self._prepared_graphs: dict[tuple[str, torch.device], Graph] = {}

    def build(self, shape: GraphShape) -> None:
        """Make the layers."""

    def encode(self, graph: Graph) -> Any:
        """The state that `decode` reads. Runs in every training step, and once per graph in scoring."""
        return None

    def decode(self, state: Any, graph: Graph, pairs: Pairs) -> Tensor:
        """Logits [P]. A pair's logit must not depend on the other pairs."""
        raise NotImplementedError(f"{type(self).__name__} must define decode.")

    def pretrain(self, graph: Graph) -> None:
        """Fit state that is saved with the weights. Runs once on the CPU, after `build` and before `prepare`."""

    def prepare(self, graph: Graph) -> Graph:
        """Return `graph.attach(...)` with work that needs no weights. Runs once per graph, and is not saved.

        Masking keeps the attachments, so whatever they hold of the training links is visible in training.
        """
        return graph

    def propose(self, state: Any, graph: Graph, count: int) -> Pairs | None:
        """About `count` likely new links for each node. They join the candidates for lists."""
        return None

    @classmethod
    def unsuited_to(cls, graph: Graph) -> str | None:
        """Why this expert cannot learn from the graph, or None if it can."""
        if cls.needs_features and graph.features is None:
            return "needs node features, and the graph has none"
        if cls.needs_edge_types and not graph.num_relations:
            return "needs typed links, and the graph has none"
        if graph.num_relations and not cls.supports_edge_types:
            return "does not support typed links"
        if graph.directed and not cls.supports_direction:
            return "does not support directed graphs"
        if graph.extras.repeats and not cls.supports_repeats:
            return "does not support --repeats"
        if graph.shape.many_graphs and not cls.supports_many_graphs:
            return "does not support --graph-id"
        return None

    def peak_memory(self, graph: Graph) -> float:
        """About the most bytes that training and scoring hold, from options and sizes. Called before `build`."""
        return self._footprint(graph).peak(graph, Step.on_whole(graph, self.batch_size))

    def seconds_needed(self, graph: Graph) -> float:
        """About how long it adds to a run on two cores, from options and sizes. `--budget` goes by it."""
        return self.max_epochs * (0.1 + 1.2e-6 * (graph.num_links + 5 * graph.num_nodes))

    def score(self, graph: Graph, pairs: Pairs) -> Tensor:
        """Float64 logits [P] on the CPU, with no dropout, no gradient and no mixed precision."""
        return EncodedGraph(self, graph).score(pairs)

    def construct(self, blueprint: Blueprint) -> None:
        super().construct(upgraded(blueprint))

    def _fit_without_trainer(self, graph: Graph) -> None:
        self.construct(blueprint_of(graph.shape))
        self.pretrain(graph)
        self.eval()

    @property
    def _scores_unseen_nodes(self) -> bool:
        """Without features, a table with a row for each node stands in for them."""
        return self.supports_unseen_nodes and not self._node_tables()

    def _footprint(self, graph: Graph) -> Footprint:
        return Footprint()

    def _node_tables(self) -> list[Tensor]:
        return [each.table for each in self.modules() if isinstance(each, NodeInput) and hasattr(each, "table")]

    def _make_layers(self, blueprint: Blueprint) -> None:
        self._record = blueprint
        self.build(shape_of(blueprint))

    def _recorded(self, key: str, new: Any) -> Any:
        """For `build`: what a stored model's blueprint holds under `key`. A new model records `new` there."""
        return self._record.setdefault(key, new)

    def _recorded_heuristics(self, shape: GraphShape) -> LinkHeuristics:
        return block_of(self._recorded("heuristics", record_of(LinkHeuristics.for_shape(shape))), [LinkHeuristics])

    def _prepared(self, graph: Graph) -> Graph:
        key = (graph.digest, self.device)
        if key not in self._prepared_graphs:
            if not self._is_fitting:  # only training goes back and forth among graphs
                self._prepared_graphs.clear()
            with full_precision():  # scoring reuses it
                self._prepared_graphs[key] = self.prepare(self._as_it_learned(graph).to(self.device))
        return self._prepared_graphs[key]

    def _as_it_learned(self, graph: Graph) -> Graph:
        """Without weights, if it learned without them, as every expert of the first formats did."""
        return graph.with_weights(None) if graph.shape.weighted and not self._record.get("weighted") else graph

    def _decode(self, state: Any, graph: Graph, pairs: Pairs) -> Tensor:
        logits = self.decode(state, graph, pairs)
        if logits.shape != (len(pairs),):
            raise ValueError(
                f"{type(self).__name__}.decode returned shape {list(logits.shape)} for {len(pairs)} pairs, "
                f"which need [{len(pairs)}]. After Linear(H, 1), call .squeeze(-1)."
            )
        return logits

    @property
    def _has_outside_weights(self) -> bool:
        """Whether any were learned on other graphs."""
        return False

    @property
    def _is_fitting(self) -> bool:
        return False


class EncodedGraph:
    """An expert's work on one graph, done at the first pair and kept for all later ones."""

    def __init__(self, expert: LinkModel, graph: Graph) -> None:
        self.expert, self.graph = expert, graph

    def score(self, pairs: Pairs, ranks: Ranks = ALONE) -> Tensor:
        if pairs.time is not None:  # the same pair at another time is another question
            return self.score_sorted(pairs, ranks)
        # Sorted and distinct, so that neither a pair's place nor its direction can reach its logit.
        keys, places = np.unique(self.graph.keys(pairs), return_inverse=True)
        return self.score_sorted(self.graph.pairs_of(keys), ranks)[places]

    def score_sorted(self, pairs: Pairs, ranks: Ranks = ALONE) -> Tensor:
        """For the pairs of rising keys. The ranks take chunks as one process cuts them, so no logit loses a bit."""
        expert, size = self.expert, self.expert.pairs_per_decode

        def decoded(start: int) -> Tensor:
            return self._decoded(pairs if len(pairs) <= size else pairs[start : start + size])

        with expert._evaluating():
            logits = ranks.mapped(decoded, range(0, len(pairs), size)) or [torch.empty(0, dtype=torch.float64)]
        return expert._require_finite(logits[0] if len(logits) == 1 else torch.cat(logits))

    def prepare_ahead(self) -> None:
        """The slow part of the first score. Another thread may do it."""
        if "_encoded" not in vars(self):
            with self.expert._evaluating():
                self.expert._prepared(self.graph)

    @property
    def is_prepared(self) -> bool:
        return "_encoded" in vars(self) or (self.graph.digest, self.expert.device) in self.expert._prepared_graphs

    def attached(self) -> dict[str, Any]:
        """What `prepare` made, for another process to `adopt`."""
        self.prepare_ahead()
        return dict(self.expert._prepared(self.graph).attached)

    def adopt(self, attached: dict[str, Any]) -> None:
        if not self.is_prepared:
            prepared = self.expert._as_it_learned(self.graph).to(self.expert.device).attach(**attached)
            self.expert._prepared_graphs = {(self.graph.digest, self.expert.device): prepared}

    def masked(self, rest: Graph) -> "EncodedGraph":
        """On a graph that lacks a few links. What `prepare` made of the whole graph is kept, as in masking."""
        other, prepared = EncodedGraph(self.expert, rest), self._encoded[1]
        prepared = self.expert._as_it_learned(rest).to(prepared.device).attach(**prepared.attached)
        with self.expert._evaluating():
            other._encoded = self.expert.encode(prepared), prepared
        return other

    def proposed_keys(self, count: int) -> np.ndarray:
        """The `Graph.keys` of the expert's proposals, in no order."""
        with self.expert._evaluating():
            pairs = self.expert.propose(*self._encoded, count)
        return np.empty(0, np.int64) if pairs is None else self.graph.keys(pairs)

    def _decoded(self, pairs: Pairs) -> Tensor:
        """In halves, if the device has no room for them all."""
        try:
            return self.expert._decode(*self._encoded, pairs.to(self.expert.device)).cpu().double()
        except torch.OutOfMemoryError as error:
            if len(pairs) == 1 or "_encoded" not in vars(self):
                raise out_of_memory(type(self.expert).__name__) from error
        return torch.cat([self._decoded(half) for half in pairs.chunks(-(-len(pairs) // 2))])

    @cached_property
    def _encoded(self) -> tuple[Any, Graph]:
        prepared = self.expert._prepared(self.graph)
        return self.expert.encode(prepared), prepared
