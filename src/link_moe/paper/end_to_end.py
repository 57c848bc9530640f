"""Experts and gate trained together, on the training links."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.special import entr

from link_moe.errors import LinkMoeError, require_not_negative, require_positive, unknown_name
from link_moe.experts.base import Expert
from link_moe.experts.folded import FoldedExpert
from link_moe.experts.gps import GPS
from link_moe.experts.registry import expert_class
from link_moe.experts.trainable import Untrained
from link_moe.gate.inputs import GateInputs
from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.heuristics.scores import COLUMNS
from link_moe.kernels.compiling import drawn_seed
from link_moe.paper.gate import PaperGate
from link_moe.processes import Ranks
from link_moe.tasks.space import PairSpace
from link_moe.training.batches import TrainingBatch, link_folds, links_per_epoch
from link_moe.training.scorer import complete_options

_JOINABLE_BATCHES = [each.training_batches for each in (Expert, FoldedExpert, Untrained, GPS)]


class Fold(NamedTuple):
    """Links and non-links with their heuristics, [P, S], on a graph that lacks those links."""

    graph: Graph
    links: Pairs
    non_links: Pairs
    link_heuristics: Tensor
    non_link_heuristics: Tensor


class JointBatch(NamedTuple):
    """A step's pairs, and the heuristics of its links and then of its non-links."""

    step: TrainingBatch
    heuristics: Tensor

    @property
    def _is_divisible(self) -> bool:
        return True

    def _share(self, ranks: Ranks) -> "JointBatch":
        halves = [half[ranks.rows(len(half))] for half in self.heuristics.chunk(2)]
        return JointBatch(self.step._share(ranks), torch.cat(halves))


class EndToEndModule(Expert):
    """The paper's gate and its experts, trained jointly by one loss on the mixture (its Appendix G).

        loss = BCE(sum over experts o of G_o E_o) + balance (M sum over o of load_o^2 - 1)

    load_o is the mean of G_o over a step's pairs, and M counts the experts. The training links are cut into folds,
    and each is learned on the graph without it. Every expert keeps its own `lr`, `weight_decay` and `clip_norm`.

    Args:
        experts: Registry names.
        options: Constructor arguments by expert: `{"ncn": {"hidden_dim": 256}}`.
        balance: The weight of the load-balancing loss.
        hidden_dim: The width of the gate's branches.
        num_layers: Their depth.
        dropout: After each of their layers.
        folds: How many.
        negatives_per_link: The size of the pool of non-links that each epoch draws one for each link from.
        lr: Adam's learning rate for the gate.

    Attributes:
        history: For each epoch, what was logged: `load/NAME`, `gate/entropy` and `gate/load_entropy`.
    """

    supports_direction = True  # `setup` asks each expert
    masks_targets = False  # the folds hide them
    pairs_per_decode = 2**14

    def __init__(
        self,
        experts: tuple[str, ...] = ("gcn", "mlp", "ncn"),
        options: dict[str, dict[str, Any]] | None = None,
        balance: float = 0.0,
        hidden_dim: int = 32,
        num_layers: int = 2,
        dropout: float = 0.0,
        folds: int = 5,
        negatives_per_link: int = 10,
        lr: float = 0.001,
        **kwargs: Any,
    ) -> None:
        super().__init__(lr=lr, **kwargs)
        require_positive(hidden_dim=hidden_dim, num_layers=num_layers, negatives_per_link=negatives_per_link)
        require_not_negative(balance=balance)
        if not 0 <= dropout < 1:
            raise ValueError(f"dropout must be from 0 to below 1, not {dropout}")
        if folds < 2 or not experts:
            raise ValueError("joint training needs at least 2 folds and 1 expert")
        for name in options or {}:
            if name not in experts:
                raise unknown_name("expert among the options", name, experts)
        self.experts = {name: _joinable(name, (options or {}).get(name) or {}) for name in experts}
        self.members = nn.ModuleList(self.experts.values())
        self.gate = PaperGate()
        self.setting = {"hidden_dim": hidden_dim, "num_layers": num_layers, "dropout": dropout}
        self.balance = balance
        self.folds = folds
        self.negatives_per_link = negatives_per_link
        self.history: list[dict[str, float]] = []
        self._folds: list[Fold] = []
        self._epoch_weights: list[Tensor] = []

    def setup(self, stage: str) -> None:
        for name, expert in self.experts.items():
            if reason := expert.unsuited_to(self._split.graph):
                raise LinkMoeError(f"{self._split.name}: the expert {name!r} {reason}")
        super().setup(stage)

    def build(self, shape: GraphShape) -> None:
        self.heuristics = self._recorded_heuristics(shape)
        for name, expert in self.experts.items():
            expert.construct(self._record)
            pretrains = type(expert).pretrain is not Expert.pretrain
            if pretrains and any(state.shape[:1] == (shape.num_nodes,) for state in expert.buffers()):
                raise _refusal(name, "it pretrains a vector for each node on links that the gate must learn from")
        facts = {"num_heuristics": len(COLUMNS), "num_features": shape.num_features, "setting": self.setting}
        self.gate.construct({"experts": list(self.experts), **facts})

    def pretrain(self, graph: Graph) -> None:
        for expert in self.experts.values():
            expert.pretrain(graph)
        folds = self._described_folds(graph)
        self.gate.standard_heuristics.fit(
            torch.cat([fold.link_heuristics for fold in folds]), torch.cat([fold.non_link_heuristics for fold in folds])
        )

    def prepare(self, graph: Graph) -> Graph:
        return graph.attach(prepared=[expert.prepare(graph) for expert in self.experts.values()])

    def encode(self, graph: Graph) -> list[Any]:
        pairing = zip(self.experts.values(), graph.attached["prepared"], strict=True)
        return [expert.encode(prepared) for expert, prepared in pairing]

    def decode(self, state: list[Any], graph: Graph, pairs: Pairs) -> Tensor:
        return self.gate(self._gate_inputs(state, graph, pairs, self._heuristics(graph, pairs)))

    def training_batches(self, graph: Graph, rng: np.random.Generator) -> Iterator[JointBatch]:
        folds = self._described_folds(graph)
        for place in rng.permutation(len(folds)):
            fold = folds[place]
            most = min(len(fold.links), math.ceil(links_per_epoch(graph) / len(folds)))
            drawn = (rng.permutation(len(pairs))[:most] for pairs in (fold.links, fold.non_links))
            steps = (torch.from_numpy(rows).split(self.batch_size or most) for rows in drawn)
            for links, non_links in zip(*steps, strict=True):
                heuristics = torch.cat([fold.link_heuristics[links], fold.non_link_heuristics[non_links]])
                yield JointBatch(TrainingBatch(fold.graph, fold.links[links], fold.non_links[non_links]), heuristics)

    def training_step(self, batch: JointBatch) -> Tensor:
        step, heuristics = batch
        graph, pairs = self.training_graph(step), Pairs.concat(step.positives, step.negatives)
        inputs = self._gate_inputs(self.encode(graph), graph, pairs, heuristics)
        weights = self.gate.weights(inputs)
        self._epoch_weights.append(weights.detach().float())
        imbalance = len(self.experts) * weights.mean(dim=0).square().sum() - 1
        loss = self.loss(*(weights * inputs.logits).sum(dim=1).chunk(2)) + self.balance * imbalance
        self._log_loss(loss, len(step.positives))
        return loss

    def on_train_epoch_end(self) -> None:
        weights, self._epoch_weights = torch.cat(self._ranks.gathered(torch.cat(self._epoch_weights).cpu())), []
        load = weights.mean(dim=0)
        found = {f"load/{name}": share for name, share in zip(self.experts, load, strict=True)}
        found |= {"gate/entropy": entr(weights).sum(dim=1).mean(), "gate/load_entropy": entr(load).sum()}
        self.history.append({name: float(value) for name, value in found.items()})
        self.log_dict(self.history[-1])

    def configure_optimizers(self) -> Any:
        # The base class's optimiser for each, since one schedule must serve them all.
        own = filter(None, map(Expert.configure_optimizers, self.experts.values()))
        groups = [group for optimizer in own for group in optimizer.param_groups]
        groups.append({"params": list(self.gate.parameters()), "weight_decay": self.weight_decay})
        return torch.optim.Adam(groups, lr=self.lr, fused=True)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        for expert in self.experts.values():
            expert.on_before_optimizer_step(optimizer)
        super().on_before_optimizer_step(optimizer)

    def on_fit_end(self) -> None:
        self._folds = []
        self._prepared_graphs.clear()

    def _gate_inputs(self, state: list[Any], graph: Graph, pairs: Pairs, heuristics: Tensor) -> GateInputs:
        logits = [
            torch.cat([expert.decode(own, prepared, chunk) for chunk in pairs.chunks(expert.pairs_per_decode)])
            for expert, own, prepared in zip(self.experts.values(), state, graph.attached["prepared"], strict=True)
        ]
        stacked = torch.stack([column.to(self.device).double() for column in logits], dim=1)
        return GateInputs(pairs, stacked, heuristics.to(self.device), graph.features)

    def _heuristics(self, graph: Graph, pairs: Pairs) -> Tensor:
        return torch.from_numpy(self.heuristics.prepare(graph)(pairs))

    def _described_folds(self, graph: Graph) -> list[Fold]:
        if not self._folds:
            rng = np.random.default_rng(drawn_seed())
            for hidden in link_folds(graph, self.folds, rng):
                rest, links = graph.without(hidden), hidden[: max(10_000, graph.num_links // 20)]
                non_links = PairSpace(graph).sample(self.negatives_per_link * len(links), rng)
                heuristics = (self._heuristics(rest, pairs) for pairs in (links, non_links))
                self._folds.append(Fold(rest, links, non_links, *heuristics))
        return self._folds


def _joinable(name: str, options: dict[str, Any]) -> Expert:
    found = expert_class(name)
    if found.training_batches not in _JOINABLE_BATCHES:
        raise _refusal(name, "it learns from batches of its own")
    return found(**complete_options(name, found, options))


def _refusal(name: str, reason: str) -> LinkMoeError:
    return LinkMoeError(f"the expert {name!r} cannot be trained jointly: {reason}; use `link-moe run`")
