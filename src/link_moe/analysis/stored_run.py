"""Everything that the analyses and the report read from a run folder."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from link_moe.analysis.study import COSINE, MIXTURE, Study
from link_moe.data.pair_set import Role
from link_moe.gate.module import GateModule
from link_moe.heuristics.columns import column_names, heuristic_names
from link_moe.mixture.cache import read_cache
from link_moe.mixture.folder import RunFolder
from link_moe.mixture.recommender import Recommender
from link_moe.mixture.repeats import with_repeats
from link_moe.mixture.run_caches import RunCaches
from link_moe.mixture.settings import GATE
from link_moe.mixture.stored_models import read_model
from link_moe.mixture.training_logs import read_cost, read_curves
from link_moe.mixture.view import View
from link_moe.mixture.ways_back import is_way_back, on_the_gates_scale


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
        pair_set, inputs = self._held_out.pair_set, self._held_out.inputs
        heuristics = list(heuristic_names(pair_set.graph))
        columns = dict(zip(column_names(pair_set.graph), inputs.heuristics.double().numpy().T, strict=True))
        if not pair_set.graph.num_features:
            columns.pop(COSINE, None)
        scores = {MIXTURE: self._mixed(self.experts) if self.part == "test" else self._out_of_fold()}
        scores |= dict(zip(self.experts, inputs.logits.numpy().T[self._columns], strict=True))
        scores |= {name: columns[name] for name in heuristics}
        return Study(pair_set, self.experts, heuristics, scores, columns, self._weights(), self._mixed)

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
        return self._amended(read_cache(path, self._held_out.pair_set, saved["digest"]), self.experts)

    def _amended(self, mixed: np.ndarray, experts: list[str]) -> np.ndarray:
        """The gate's scores as the mixture gives them, for ways back along a link and for repeats of one."""
        config, pair_set = self.manifest["config"], self._held_out.pair_set
        graph, pairs = pair_set.graph, pair_set.pairs
        if config["for_ways_back"] in experts:
            alone = self._held_out.inputs.logits[:, self.caches.experts.index(config["for_ways_back"])].numpy()
            mixed = np.where(is_way_back(graph, pairs), on_the_gates_scale(graph, alone), mixed)
        return with_repeats(graph, pairs, mixed, config.get("repeat_floor"))

    def _weights(self) -> np.ndarray:
        pair_set = self._held_out.pair_set
        links = self._held_out.inputs.take(pair_set.rows(Role.POSITIVE))
        with torch.no_grad():
            weights = torch.cat([self._gate.weights(chunk) for chunk in links.chunks()]).double().numpy()
        weights = weights[:, self._columns]
        if (name := self.manifest["config"]["for_ways_back"]) in self.experts:
            weights[is_way_back(pair_set.graph, links.pairs)] = np.array(self.experts) == name
        return weights
