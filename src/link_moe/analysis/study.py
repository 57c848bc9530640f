"""What every analysis starts from: a run's held-out pairs, and each model's scores for them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from link_moe.errors import LinkMoeError
from link_moe.gate.module import GateModule
from link_moe.heuristics.triple_scores import column_names, heuristic_names
from link_moe.run.cache import read_cache
from link_moe.run.folder import RunFolder, read_cost, read_curves
from link_moe.run.plan import GATE
from link_moe.run.run_caches import RunCaches
from link_moe.run.storage import read_model
from link_moe.run.view import View
from link_moe.serving.predictor import has_reverse_link, on_the_gates_scale, with_repeats
from link_moe.serving.recommender import Recommender
from link_moe.tasks.metrics import link_hits, link_merits
from link_moe.tasks.ranking import RankingSet, Role

MIXTURE, COSINE = "mixture", "cosine"
_SMALL_K, _LARGE_K, _MANY_NEGATIVES = 3, 20, 10_000  # the paper's K for its small graphs, and for OGB's


@dataclass(frozen=True)
class Study:
    """P pairs, of which L are links.

    Attributes:
        experts: the M experts that the gate weighs. A heuristic may be one.
        heuristics: the columns that rank links alone.
        scores: of the mixture, each expert and each heuristic, [P].
        columns: what the gate reads, on its logarithmic scales, [P]. Without features there is no `cosine`.
        weights: the gate's, [L, M].
        mixed: the saved gate's scores [P] when it may use only the given experts.
    """

    ranking_set: RankingSet
    experts: list[str]
    heuristics: list[str]
    scores: dict[str, np.ndarray]
    columns: dict[str, np.ndarray]
    weights: np.ndarray
    mixed: Callable[[list[str]], np.ndarray]

    def kind(self, model: str) -> str:
        return MIXTURE if model == MIXTURE else "heuristic" if model in self.heuristics else "expert"

    def chosen_k(self, k: int | None) -> int:
        negatives = self.ranking_set.own_negatives or len(self.ranking_set.rows(Role.NEGATIVE))
        if k is None:
            many = negatives >= _MANY_NEGATIVES and self.ranking_set.pairs.relation is None
            return _LARGE_K if many else max(min(_SMALL_K, negatives), 1)
        if not (isinstance(k, Integral) and 0 < k <= negatives):
            raise LinkMoeError(f"k must be a whole number from 1 to the {negatives:,} negatives, not {k!r}")
        return int(k)

    def hits(self, scores: np.ndarray, k: int) -> np.ndarray:
        """Whether each link is right at Hits@K, [L, D]. D is 2 for typed links, which are ranked from both ends."""
        return link_hits(self.ranking_set, torch.tensor(scores), k).numpy().astype(bool)

    def merits(self, scores: np.ndarray) -> np.ndarray:
        """Each link's term of the expected MRR."""
        return self.with_missed(link_merits(self.ranking_set, torch.tensor(scores)).numpy())

    def with_missed(self, per_link: np.ndarray) -> np.ndarray:
        """One value a link, and a zero for each link that no model could score, as in `metrics.json`."""
        return np.pad(per_link.mean(axis=1), (0, self.ranking_set.missed))


class StoredRun:
    """`part` names the held-out set that is studied: `test`, or `valid` if there is none."""

    def __init__(self, run: str | Path) -> None:
        self.folder = RunFolder(run)
        self.manifest = self.folder.manifest()
        self.metrics = self.folder.metrics(self.manifest)
        self.part = "test" if "test" in self.metrics else "valid"
        self.caches = RunCaches(str(run), fold=None)
        # Some cannot score a new graph.
        self.experts = [name for name in self.caches.experts if name in self.metrics[self.part]]
        self._columns = [self.caches.experts.index(name) for name in self.experts]
        self._held_out = self.caches.sets[self.part]
        saved = self.manifest["models"][GATE]
        self._gate = read_model(self.folder.weights_file(GATE, saved["recipe"]), GateModule, saved["digest"])[0]

    @cached_property
    def study(self) -> Study:
        ranking_set, inputs = self._held_out.ranking_set, self._held_out.inputs
        heuristics = list(heuristic_names(ranking_set.graph))
        columns = dict(zip(column_names(ranking_set.graph), inputs.heuristics.double().numpy().T, strict=True))
        if not ranking_set.graph.num_features:
            columns.pop(COSINE, None)
        scores = {MIXTURE: self._mixed(self.experts) if self.part == "test" else self._out_of_fold()}
        scores |= dict(zip(self.experts, inputs.logits.numpy().T[self._columns], strict=True))
        scores |= {name: columns[name] for name in heuristics}
        return Study(ranking_set, self.experts, heuristics, scores, columns, self._weights(), self._mixed)

    @property
    def costs(self) -> dict[str, dict[str, float]]:
        found = {name: read_cost(self.folder, self.manifest, name) for name in self.experts}
        return {name: cost for name, cost in found.items() if cost is not None}

    @property
    def curves(self) -> dict[str, pd.DataFrame]:
        """Of the models that trained in this run for more than a step or an epoch."""
        found = {name: read_curves(self.folder, self.manifest, name) for name in (*self.caches.experts, GATE)}
        return {name: curves for name, curves in found.items() if curves is not None and len(curves) > 1}

    @cached_property
    def recommender(self) -> Recommender:
        """The one thing here that loads the experts."""
        return View.of(self.folder.path).recommender

    def _mixed(self, experts: list[str]) -> np.ndarray:
        inputs = self._held_out.inputs
        if experts != self.caches.experts:
            allowed = torch.tensor([name in experts for name in self.caches.experts])
            inputs = replace(inputs, available=allowed.expand(len(inputs), -1))
        return self._amended(self._gate.score(inputs).numpy(), experts)

    def _out_of_fold(self) -> np.ndarray:
        saved = self.manifest["models"][GATE]
        path = self.folder.logits_file(GATE, saved["recipe"], self.part)
        return self._amended(read_cache(path, self._held_out.ranking_set, saved["digest"]), self.experts)

    def _amended(self, mixed: np.ndarray, experts: list[str]) -> np.ndarray:
        """The gate's scores as the mixture gives them, for ways back along a link and for repeats of one."""
        config, ranking_set = self.manifest["config"], self._held_out.ranking_set
        graph, pairs = ranking_set.graph, ranking_set.pairs
        if config["for_ways_back"] in experts:
            alone = self._held_out.inputs.logits[:, self.caches.experts.index(config["for_ways_back"])].numpy()
            mixed = np.where(has_reverse_link(graph, pairs), on_the_gates_scale(graph, alone), mixed)
        return with_repeats(graph, pairs, mixed, config.get("repeat_floor"))

    def _weights(self) -> np.ndarray:
        ranking_set = self._held_out.ranking_set
        links = self._held_out.inputs.take(ranking_set.rows(Role.POSITIVE))
        with torch.no_grad():
            weights = torch.cat([self._gate.weights(chunk) for chunk in links.chunks()]).double().numpy()
        weights = weights[:, self._columns]
        if (name := self.manifest["config"]["for_ways_back"]) in self.experts:
            weights[has_reverse_link(ranking_set.graph, links.pairs)] = np.array(self.experts) == name
        return weights
