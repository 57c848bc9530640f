"""Trained experts and their gate, and the one function that makes their final score."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch

from link_moe.errors import LinkMoeError
from link_moe.experts.model import LinkModel
from link_moe.gate.base import Gate
from link_moe.gate.inputs import GateInputs
from link_moe.graph import Graph, Pairs
from link_moe.heuristics.scores import LinkHeuristics
from link_moe.serving.calibration import Calibration
from link_moe.tasks.split import Task

log = logging.getLogger(__name__)

MIXTURE = "mixture"
_MOST_RETURNED = 0.95
_reciprocity: WeakKeyDictionary[Graph, float] = WeakKeyDictionary()


class Scores(NamedTuple):
    """The mixture's score [P], each expert's logit and weight [P, M], and the heuristics [P, S].

    The logit is NaN where a sparse gate did not ask the expert, or where it was left out.
    """

    score: np.ndarray
    logits: np.ndarray
    weights: np.ndarray
    heuristics: np.ndarray


@dataclass(frozen=True)
class Predictor:
    """All that was learned. It belongs to no graph and no folder.

    Attributes:
        experts: by registry name. `combine` needs none of them.
        reverse_links_expert: alone scores a pair whose reverse is a link. A random split holds a link out together
            with its reverse, so the gate never meets such a pair, though in real use those are often the likeliest.
        repeat_floor: where a link can happen again, every link of the graph scores above it. No model learns from
            such a pair, so this adds what the training years show.
        left_out: the experts that may not be used, as on nodes that they have not seen.
        thresholds: for the run's own graphs, by digest, what the experts' ranks follow from.
    """

    task: Task
    heuristics: LinkHeuristics
    experts: Mapping[str, LinkModel]
    gate: Gate
    reverse_links_expert: str | None = None
    repeat_floor: float | None = None
    calibration: Calibration | None = None
    left_out: Collection[str] = ()
    thresholds: Mapping[str, np.ndarray] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        """Of the experts, in the order of the gate's columns."""
        assert self.gate.blueprint is not None
        return self.gate.blueprint["experts"]

    def combine(self, graph: Graph, inputs: GateInputs, gated: np.ndarray | None = None) -> Scores:
        """The only final score: metrics, analyses, `score` and `recommend` all come from here.

        `gated` takes the place of the gate's own scores, for pairs that it has trained on. Its weights are then NaN.
        """
        logits = inputs.logits.numpy()
        if gated is None:
            score, weights = (each.numpy() for each in self.gate.mixed(self.usable(inputs)))
        else:
            score, weights = gated, np.full(logits.shape, np.nan, np.float32)
        if self.gate.needs_trainer and (rows := self.reverse_links(graph, inputs.pairs)).any():
            column = self.names.index(str(self.reverse_links_expert))
            # The expert's log-odds are against all missing links, and the gate's against those without a reverse.
            score = np.where(rows, logits[:, column] - np.log1p(-min(_share_returned(graph), _MOST_RETURNED)), score)
            weights[rows] = np.arange(len(self.names)) == column
        return Scores(self.lifted(graph, inputs.pairs, score), logits, weights, inputs.heuristics.numpy())

    def by_model(self, scores: Scores) -> dict[str, np.ndarray]:
        """The scores of the mixture, of each usable expert and of each heuristic that ranks alone."""
        experts = {
            name: row for name, row in zip(self.names, scores.logits.T, strict=True) if name not in self.left_out
        }
        return (
            {MIXTURE: scores.score} | experts | dict(zip(self.heuristics.reported, scores.heuristics.T, strict=False))
        )

    def lifted(self, graph: Graph, pairs: Pairs, score: np.ndarray) -> np.ndarray:
        if self.repeat_floor is None:
            return score
        return np.where(graph.contains(pairs), np.logaddexp(score, self.repeat_floor), score)

    def reverse_links(self, graph: Graph, pairs: Pairs) -> np.ndarray:
        """Booleans [P]: the pairs that `reverse_links_expert` scores."""
        if self.reverse_links_expert is None or self.reverse_links_expert in self.left_out:
            return np.zeros(len(pairs), bool)
        return graph.contains(pairs.flipped())

    def usable(self, inputs: GateInputs) -> GateInputs:
        if not self.left_out:
            return inputs
        mask = torch.tensor([name not in self.left_out for name in self.names]).expand(len(inputs), -1)
        return replace(inputs, available=inputs.where_available(mask, False))

    def for_unseen_nodes(self, origin: str) -> "Predictor":
        unable = [name for name, expert in self.experts.items() if not expert._scores_unseen_nodes]
        if len(unable) == len(self.experts):
            raise unable_on_unseen_nodes(origin, unable)
        if unable:
            log.warning(
                "on the new graph the mixture leaves out %s, which cannot score unseen nodes", ", ".join(unable)
            )
        return replace(self, left_out=unable)


def unable_on_unseen_nodes(origin: str, experts: list[str]) -> LinkMoeError:
    return LinkMoeError(f"{origin}: none of its experts ({', '.join(experts)}) can score unseen nodes; add ranker")


def _share_returned(graph: Graph) -> float:
    if graph not in _reciprocity:
        _reciprocity[graph] = graph.contains(graph.links.flipped()).mean()
    return _reciprocity[graph]
