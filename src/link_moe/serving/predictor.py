"""Trained experts and their gate, and the one function that makes their final score.

The random split of a directed graph holds a link out together with its reverse. So no validation link is the way back
along a training link, though in real use those are often the likeliest of all.

No model learns from such a pair, so what it says of one is a guess. The mixture adds what the training years show.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from link_moe.experts.base import Expert
from link_moe.experts.registry import expert_class
from link_moe.gate.inputs import GateInputs
from link_moe.gate.module import GateModule
from link_moe.graph import Budget, Graph, Pairs
from link_moe.heuristics.triple_scores import heuristic_column, heuristic_table
from link_moe.tasks.split import Split

_MOST_RETURNED = 0.95


def expert_for_reverse_links(split: Split, experts: list[str]) -> str | None:
    """The expert that alone scores such pairs, or None if the gate does."""
    able = [name for name in experts if expert_class(name).learns_reciprocity]
    return able[0] if able and split.hides_reverse_links else None


def has_reverse_link(graph: Graph, pairs: Pairs) -> np.ndarray:
    return graph.contains(pairs.flipped())


def on_the_gates_scale(graph: Graph, logits: np.ndarray) -> np.ndarray:
    """The expert's log-odds are against all missing links, and the gate's against those without a reverse."""
    return logits - np.log1p(-min(has_reverse_link(graph, graph.links).mean(), _MOST_RETURNED))


def with_repeats(graph: Graph, pairs: Pairs, logits: np.ndarray, floor: float | None) -> np.ndarray:
    """Every link of the graph scores above `Split.repeat_floor`, whatever its label. Other pairs keep their logits."""
    return logits if floor is None else np.where(graph.contains(pairs), np.logaddexp(logits, floor), logits)


PAIRS_PER_PASS = 2**18


class Opinions(NamedTuple):
    """The mixture's score [P], each expert's logit and weight [P, M], and the heuristics [P, S].

    The logit is NaN where a sparse gate did not ask the expert, or where it was left out.
    """

    score: np.ndarray
    logits: np.ndarray
    weights: np.ndarray
    heuristics: np.ndarray


@dataclass(frozen=True)
class Predictor:
    experts: dict[str, Expert]
    gate: GateModule
    budget: Budget
    for_ways_back: str | None = None
    repeat_floor: float | None = None
    left_out: tuple[str, ...] = ()  # the experts that cannot score this graph

    def alone(self, name: str, graph: Graph, pairs: Pairs) -> np.ndarray:
        """The logits of one expert or heuristic."""
        if name in self.experts:
            return self.experts[name].score(graph, pairs).numpy()
        return heuristic_column(name, graph, pairs, self.budget)

    def opinions(self, graph: Graph, pairs: Pairs) -> Opinions:
        table = heuristic_table(graph, pairs, self.budget)
        usable = torch.tensor([name not in self.left_out for name in self.experts]).expand(len(pairs), -1)
        available = usable if self.left_out else None
        inputs = self.gate.gather(graph, pairs, table, lambda name, asked: self.alone(name, graph, asked), available)
        score, weights = self._mixed(inputs)
        found = Opinions(score, inputs.logits.numpy(), weights, table)
        if (
            self.for_ways_back
            and self.for_ways_back not in self.left_out
            and (back := has_reverse_link(graph, pairs)).any()
        ):
            column = list(self.experts).index(self.for_ways_back)
            found.logits[back, column] = self.alone(self.for_ways_back, graph, pairs[torch.from_numpy(back)])
            found.score[back] = on_the_gates_scale(graph, found.logits[back, column])
            found.weights[back] = np.arange(len(self.experts)) == column
        return found._replace(score=with_repeats(graph, pairs, found.score, self.repeat_floor))

    def passes(
        self, graph: Graph, keys: np.ndarray, advance: Callable[[], None] = lambda: None
    ) -> Iterator[tuple[Pairs, Opinions]]:
        """For the pairs with these `Graph.keys`, as many at a time as keep the memory bounded."""
        for start in range(0, len(keys), PAIRS_PER_PASS):
            pairs = graph.pairs_of(keys[start : start + PAIRS_PER_PASS])
            yield pairs, self.opinions(graph, pairs)
            advance()

    def forget_graphs(self) -> None:
        """Free what the experts have prepared, to make room for another graph."""
        for expert in self.experts.values():
            expert._prepared_graphs.clear()

    def _mixed(self, inputs: GateInputs) -> tuple[np.ndarray, np.ndarray]:
        """What `gate.score` and `gate.weights` give, from one pass through the gate."""
        gate, scores, weights = self.gate, [], []
        with gate._evaluating():
            for chunk in inputs.chunks():
                shares = gate.weights(on_device := chunk.to(gate.device))
                scores.append((shares * gate.calibrated(on_device)).sum(dim=1).cpu())
                weights.append(shares.cpu())
        return gate._require_finite(torch.cat(scores).double()).numpy(), torch.cat(weights).numpy()


def count_passes(keys: np.ndarray) -> int:
    return -(-len(keys) // PAIRS_PER_PASS)
