"""The two steps of a run: train each expert alone and cache its logits, then train the gate on the caches."""

import logging
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from link_moe.data.module import LinkDataModule
from link_moe.data.pair_set import PairSet, Role
from link_moe.data.split import Split
from link_moe.digests import derived_seed, digest
from link_moe.experts.base import Expert
from link_moe.experts.registry import expert_class, package_of
from link_moe.gate.data import FOLDS, GateData, fold_of
from link_moe.gate.inputs import CachedSet, GateInputs
from link_moe.gate.module import GateModule
from link_moe.gate.negatives import gate_negatives
from link_moe.heuristics.scores import COLUMNS, HEURISTICS, Heuristics
from link_moe.metrics import figures
from link_moe.mixture.cache import cached, kept
from link_moe.mixture.folder import RunFolder
from link_moe.mixture.models import Models
from link_moe.mixture.plan import Plan
from link_moe.mixture.predictor import Predictor
from link_moe.mixture.progress import Progress
from link_moe.mixture.serving import ListReport, calibrate, measure_lists
from link_moe.mixture.settings import GATE, full_options, requested_experts, suited_experts
from link_moe.mixture.stored_data import read_calibration, read_list_report, write_calibration, write_list_report
from link_moe.mixture.ways_back import expert_for_ways_back, is_way_back, on_the_gates_scale
from link_moe.nn.options import Options
from link_moe.nn.training import train

log = logging.getLogger(__name__)


def run(read: Callable[[], Split], out: Path, plan: Plan, progress: Progress) -> None:
    """Check everything that was given before the folder is touched."""
    names = requested_experts(plan.experts, plan.preset)
    all_options = full_options(names, plan.options)
    split = read()
    graph = split.graph
    log.info(
        "%s: %s nodes, %s features; %s",
        split.name,
        f"{graph.num_nodes:,}",
        f"{graph.num_features:,}",
        sizes(split),
    )
    names = suited_experts(names, graph, split.name, by_name=plan.experts is not None)
    GateModule(**all_options[GATE]).require_inputs(graph.num_features)
    split = replace(split, sets=split.sets | {"gate": gate_negatives(split, plan.seed)})
    # Sorted, so that the order in which experts are listed changes no score.
    chosen = {name: all_options[name] for name in [*sorted(names), GATE]}
    _Run(split, RunFolder(out), plan, chosen, progress).complete(plan.lists and "test" in split.sets)


class _Run:
    """Each step finds its result in the folder, or computes it and saves it there."""

    def __init__(self, split: Split, folder: RunFolder, plan: Plan, options: dict[str, Options], progress: Progress):
        self.split, self.folder, self.seed, self.options, self.progress = split, folder, plan.seed, options, progress
        self.experts = [name for name in options if name != GATE]
        self.budget = split.graph.shape.budget
        self.heuristics_digest = digest(version("link-moe"), COLUMNS, asdict(self.budget))
        self.for_ways_back = expert_for_ways_back(split, self.experts)
        self.store = Models(folder, plan)
        self.models = self.store.records
        self.trained: dict[str, Any] = {}

    def complete(self, lists: bool) -> None:
        self.folder.start(self.split, self.seed)
        logits = {name: self._expert_logits(name) for name in self.experts}
        heuristics = self._heuristics()
        sets = {}
        for name, pair_set in self.split.sets.items():
            columns = [logits[expert][name] for expert in self.experts]
            sets[name] = CachedSet(pair_set, GateInputs.of(pair_set.graph, pair_set.pairs, columns, heuristics[name]))
        metrics = {}
        for name, mixed in self._mixture_logits(sets).items():
            if self.for_ways_back is not None:
                back, alone = is_way_back(self.split.graph, self.split.sets[name].pairs), logits[self.for_ways_back]
                mixed = np.where(back, on_the_gates_scale(self.split.graph, alone[name]), mixed)
            scores = {"mixture": mixed} | {expert: logits[expert][name] for expert in self.experts}
            scores |= dict(zip(HEURISTICS, heuristics[name].T, strict=False))
            metrics[name] = {model: figures(self.split.sets[name], torch.tensor(row)) for model, row in scores.items()}
        config: dict[str, Any] = {"experts": self.experts, "options": self.options, "budget": asdict(self.budget)}
        config["for_ways_back"] = self.for_ways_back
        evaluation = {name: _description(self.split.sets[name], self.split.negatives) for name in metrics}
        serving, report = self._serving(sets, lists)
        if report is not None:
            metrics["test"] = {model: found | report.figures[model] for model, found in metrics["test"].items()}
            evaluation["test"]["lists"] = {key: value for key, value in vars(report).items() if key != "figures"}
        record = {"config": config, "models": self.models, "heuristics": self.heuristics_digest, "serving": serving}
        self.folder.finish(self.split, self.seed, metrics, evaluation=evaluation, **record)

    def _serving(self, sets: dict[str, CachedSet], lists: bool) -> tuple[dict[str, str], ListReport | None]:
        split, report = self.split, None
        predictor = Predictor(
            {name: self.trained[name] for name in self.experts}, self.trained[GATE], self.budget, self.for_ways_back
        )
        pairs = {name: pair_set.digest for name, pair_set in split.sets.items()}
        recipe = digest(self.models, self.heuristics_digest, pairs, split.serving_graph.digest)
        if lists:
            measure = partial(measure_lists, predictor, split, self.progress)
            report = kept(self.folder.serving_file("lists", recipe), read_list_report, write_list_report, measure)
        with self.progress("calibration", 2) as advance:
            make = partial(calibrate, predictor, split, sets, self.seed, advance)
            calibration = kept(
                self.folder.serving_file("calibration", recipe), read_calibration, write_calibration, make
            )
        return {"recipe": recipe, "digest": calibration.digest}, report

    def _expert_logits(self, name: str) -> dict[str, np.ndarray]:
        options = self.options[name]
        with self.progress(name, expert_class(name)(**options).max_epochs + len(self.split.sets)) as advance:
            data = LinkDataModule._of(self.split)
            expert = self.trained[name] = self.store.trained(
                name, expert_class(name), options, data, self.split.training_digest, advance
            )
            self.models[name]["package"] = package_of(name)
            logits = {}
            for set_name, pair_set in self.split.sets.items():
                logits[set_name] = self._cached_logits(name, pair_set, partial(_score, expert, pair_set))
                advance()
        return logits

    def _cached_logits(self, name: str, pair_set: PairSet, compute: Callable[[], np.ndarray]) -> np.ndarray:
        model = self.models[name]
        return cached(self.folder.logits_file(name, model["recipe"], pair_set.name), pair_set, model["digest"], compute)

    def _heuristics(self) -> dict[str, np.ndarray]:
        tables = {}
        with self.progress("heuristics", len(self.split.sets)) as advance:
            for name, pair_set in self.split.sets.items():
                compute = Heuristics(pair_set.graph, pair_set.pairs, self.budget).table
                tables[name] = cached(self.folder.heuristics_file(name), pair_set, self.heuristics_digest, compute)
                advance()
        return tables

    def _mixture_logits(self, sets: dict[str, CachedSet]) -> dict[str, np.ndarray]:
        """For `valid` and, if there is one, `test`."""
        for_training = {name: sets[name] for name in ("valid", "gate")}
        with self.progress(GATE, (FOLDS + 1) * self.options[GATE]["max_epochs"]) as advance:
            data = GateData(self.experts, for_training, fold=None)
            gate = self.trained[GATE] = self.store.trained(
                GATE, GateModule, self.options[GATE], data, data.digest, advance
            )
            out_of_fold = partial(self._out_of_fold, for_training, advance)
            logits = {"valid": self._cached_logits(GATE, sets["valid"].pair_set, out_of_fold)}
        if "test" in sets:
            logits["test"] = gate.score(sets["test"].inputs).numpy()
        return logits

    def _out_of_fold(self, sets: dict[str, CachedSet], advance: Callable[[], None]) -> np.ndarray:
        """The saved gate learned from every validation link, so each is scored by a twin that never saw it."""
        valid = sets["valid"].inputs
        logits = np.empty(len(valid))
        for fold in range(FOLDS):
            rows = np.flatnonzero(fold_of(np.arange(len(valid))) == fold)
            make_gate, data = partial(GateModule, **self.options[GATE]), GateData(self.experts, sets, fold)
            twin = train(make_gate, data, derived_seed(self.seed, GATE), advance, validate=False)
            logits[rows] = twin.score(valid.take(rows)).numpy()
        return logits


def _score(expert: Expert, pair_set: PairSet) -> np.ndarray:
    return expert.score(pair_set.graph, pair_set.pairs).numpy()


def sizes(split: Split) -> str:
    held_out = {"validation": split.sets["valid"], "test": split.sets.get("test")}
    counts = [f"{len(held.rows(Role.POSITIVE)) + held.missed:,} {name}" for name, held in held_out.items() if held]
    return f"{', '.join([f'{split.graph.num_links:,} training', *counts])} links"


def _description(pair_set: PairSet, drawn: str) -> dict[str, Any]:
    links, negatives, pool = (len(pair_set.rows(role)) for role in Role)
    # The validation links chose the experts' epochs, which flatters the experts and the gate above them.
    optimistic = pair_set.name == "valid"
    counts = {"links": links + pair_set.missed, "negatives": negatives, "pool": pool}
    return counts | {"negatives_per_link": pair_set.own_negatives, "drawn": drawn, "optimistic": optimistic}
