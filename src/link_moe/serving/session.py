"""A predictor at work on one graph."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from link_moe.device.current import computing_on
from link_moe.digests import derived_seed, digest
from link_moe.errors import LinkMoeError, unknown_name
from link_moe.experts.registry import registered_spelling
from link_moe.gate.inputs import GateInputs
from link_moe.gate.ranks import with_ranks
from link_moe.graph import Pairs
from link_moe.graph.keys import distinct_keys
from link_moe.processes import job
from link_moe.progress import Progress
from link_moe.serving.calibration import Calibration, listable_links
from link_moe.serving.lists import Listing, best_overall, best_per_node, proposals_per_node, without_pairs
from link_moe.serving.panel import Panel, Result
from link_moe.serving.predictor import Predictor, Scores
from link_moe.tasks.negatives import NEGATIVES, Strata
from link_moe.tasks.split import ServedGraph, require_non_links

Scored = tuple[np.ndarray, np.ndarray, np.ndarray]  # keys, scores and weights
_LEAST_TO_THIN = 2_000_000


class Session(Panel):
    """The experts with their gate."""

    def __init__(self, predictor: Predictor, served: ServedGraph, seed: int = 0) -> None:
        super().__init__(served.graph, predictor.experts, predictor.heuristics, predictor.left_out)
        self.predictor, self.served, self.seed = predictor, served, seed
        if self.graph.digest in predictor.thresholds:
            self.thresholds = predictor.thresholds[self.graph.digest]

    def on(self, served: ServedGraph, thresholds: np.ndarray | None = None) -> "Session":
        """On a graph that differs a little. The experts' ranks are still taken against this one's `thresholds`."""
        other = Session(self.predictor, served, self.seed)
        if self.predictor.gate.reads_ranks:
            other.thresholds = self.thresholds if thresholds is None else thresholds
        return other

    def score(self, pairs: Pairs) -> Scores:
        return Scores(*map(np.concatenate, zip(*self._each(self._scores, pairs), strict=True)))

    def logits(self, pairs: Pairs, model: str | None = None) -> np.ndarray:
        """Of the mixture, or of one expert or heuristic."""
        if model:
            job().require_same(lambda: pairs.digest)
            return np.concatenate([*self.in_passes(lambda rows: self._alone(model, pairs[rows]), len(pairs))])
        return np.concatenate([*self._each(lambda some: self._scores(some).score, pairs)])

    def model_named(self, name: str) -> str:
        """One of the usable experts, or a heuristic."""
        name, known = registered_spelling(name), {*self.experts, *self.predictor.heuristics.reported}
        if name in self.predictor.left_out:
            raise LinkMoeError(f"the expert {name!r} cannot score unseen nodes; choose from {', '.join(sorted(known))}")
        if name not in known:
            raise unknown_name("expert of this run", name, known)
        return name

    def passes(self, keys: np.ndarray, kept: Callable[[Pairs, Scores], Result], progress: Progress) -> Iterator[Result]:
        """What is `kept` of the scores for these `Graph.keys`, as many at a time as keep the memory bounded."""

        def scored(rows: slice) -> Result:
            pairs = self.graph.pairs_of(keys[rows])
            return kept(pairs, self._scores(pairs))

        job().require_same(lambda: digest(keys))
        with progress("scoring", 1):
            yield from self._ready().in_passes(scored, len(keys)) if len(keys) else ()

    @cached_property
    def usual_candidates(self) -> np.ndarray:
        """Sorted keys, without the known non-links."""
        return without_pairs(self.graph, self.candidates(self.served.known), self.served.non_links)

    def top(
        self,
        keys: np.ndarray,
        count: int,
        owners: np.ndarray | None,
        progress: Progress,
        targets: np.ndarray | None = None,
        scored: Scored | None = None,
    ) -> tuple[Listing, Pairs, np.ndarray, np.ndarray]:
        """The best `count` of these candidates, in all or for each of `owners`.

        The listing points into the pairs, scores and weights that come with it. Beaten pairs are dropped on the way,
        so that memory follows the list. A node's list holds only `targets`. Further pairs may be `scored` already.
        """

        def listed(keys: np.ndarray, scores: np.ndarray) -> Listing:
            with computing_on(self.device):
                if owners is None:
                    return best_overall(scores, count)
                return best_per_node(self.graph, self.graph.pairs_of(keys), scores, owners, count, targets)

        held = [list(scored or (keys[:0], np.empty(0), np.empty((0, len(self.predictor.names)), np.float32)))]
        for found in self.passes(keys, lambda pairs, of: [self.graph.keys(pairs), of.score, of.weights], progress):
            held.append(found)
            if sum(len(part[0]) for part in held[1:]) > max(len(held[0][0]), _LEAST_TO_THIN):
                columns = list(map(np.concatenate, zip(*held, strict=True)))
                kept = distinct_keys(listed(*columns[:2]).places)  # in the keys' order, which settles ties
                held = [[column[kept] for column in columns]]
        keys, score, weights = map(np.concatenate, zip(*held, strict=True))
        return listed(keys, score), self.graph.pairs_of(keys), score, weights

    @cached_property
    def calibration(self) -> Calibration:
        """For a new graph the run's curve is moved, until the probabilities add up to that graph's missing links."""
        if self.predictor.calibration is None:  # nothing was held out, and the scores are log-odds as they are
            nothing, opened = np.empty(0), self.open_pairs(NEGATIVES // 4)
            return Calibration(nothing, nothing, nothing, *opened, listable_links(self.served.known), 0)
        if not self.served.is_new:
            return self.predictor.calibration
        require_non_links("--graph", self.graph)
        scores, weight = self.open_pairs()
        run = self.predictor.calibration
        # A collection comes without its targets, and is taken to have as many for each pair as the run's had.
        lacks_all = any(expert._record.get("has_targets") for expert in self.predictor.experts.values())
        known = round(run.num_known / run.open_weight.sum() * weight.sum()) + 1 if lacks_all else self.graph.num_links
        return replace(run, open_pairs=scores, open_weight=weight, num_known=known, lacks_all=lacks_all)

    def open_pairs(self, count: int = NEGATIVES) -> tuple[np.ndarray, np.ndarray]:
        """The scores of an `open_sample`, and how many pairs each stands for."""
        pairs, weight = self.open_sample(count)
        return self.logits(pairs), weight

    def open_sample(self, count: int = NEGATIVES) -> tuple[Pairs, np.ndarray]:
        """Of the pairs that could be listed, with weights."""
        graph, rng = self.graph, np.random.default_rng(derived_seed(self.seed, "open pairs"))
        pairs, weight = Strata(graph, self.served.known, self.proposals(proposals_per_node(graph))).draw(count, rng)
        is_open = ~np.isin(graph.keys(pairs), graph.keys(self.served.non_links))
        if not is_open.any():  # every pair is labelled, so there is nothing to list either
            is_open[:] = True
        return pairs[is_open], weight[is_open]

    def _ready(self) -> "Session":
        """With its thresholds, which the processes of a job would otherwise each find alone."""
        if self.predictor.gate.reads_ranks:
            _ = self.thresholds
        return self

    def _each(self, compute: Callable[[Pairs], Result], pairs: Pairs) -> Iterator[Result]:
        def of_rows(rows: slice) -> Result:
            return compute(pairs if rows.stop - rows.start == len(pairs) else pairs[rows])

        job().require_same(lambda: pairs.digest)
        return self._ready().in_passes(of_rows, len(pairs))

    def _scores(self, pairs: Pairs) -> Scores:
        predictor = self.predictor
        table = self._table(pairs) if predictor.gate.reads_heuristics else np.empty((len(pairs), 0))
        inputs = GateInputs.of(self.graph, pairs, [np.full(len(pairs), np.nan)] * len(predictor.names), table)
        asked, logits = predictor.gate.needed(predictor.usable(inputs)), inputs.logits.numpy()
        keys = self.graph.keys(pairs)  # checked once, since for a few pairs sorting costs an expert more than scoring
        is_sorted = bool((np.diff(keys) > 0).all()) and self.graph.pairs_of(keys).source.equal(pairs.source)
        for column, (name, rows) in enumerate(zip(predictor.names, asked.numpy().T, strict=True)):
            if name == predictor.reverse_links_expert:
                rows = rows | predictor.reverse_links(self.graph, pairs)
            if rows.all() and name in self.experts:
                logits[:, column] = self._of_expert(name, pairs, table, is_sorted)
            elif rows.any():
                logits[rows, column] = self._of_expert(name, pairs[torch.from_numpy(rows)], table[rows])
        if predictor.gate.reads_ranks:
            inputs = with_ranks(self.graph, inputs, self.thresholds)
        return predictor.combine(self.graph, inputs if asked.all() else replace(inputs, available=asked))

    def _alone(self, name: str, pairs: Pairs) -> np.ndarray:
        if name in self.experts:
            return self.experts[name].score(pairs).numpy()
        return self.heuristics.column(name, self.graph, pairs)
