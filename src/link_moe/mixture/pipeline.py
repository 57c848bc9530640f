"""The two steps of a run: train each expert alone and cache its logits, then train the gate on the caches."""

import logging
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from link_moe.data.module import LinkDataModule
from link_moe.data.pair_set import PairSet
from link_moe.data.split import Split
from link_moe.digests import derived_seed, digest
from link_moe.errors import LinkMoeError, counted
from link_moe.experts.base import Expert
from link_moe.experts.registry import expert_class, package_of
from link_moe.gate.data import FOLDS, HELD_BACK, GateData, folds_of, without_repeats
from link_moe.gate.held_back import held_back_split
from link_moe.gate.inputs import CachedSet, GateInputs
from link_moe.gate.module import GateModule
from link_moe.gate.negatives import gate_negatives
from link_moe.graph import Budget
from link_moe.heuristics.columns import column_names, heuristic_names, heuristic_table
from link_moe.metrics import figures
from link_moe.mixture.cache import cached, kept
from link_moe.mixture.folder import RunFolder
from link_moe.mixture.models import Models, checked
from link_moe.mixture.plan import Plan
from link_moe.mixture.predictor import Predictor
from link_moe.mixture.progress import Progress, Watcher
from link_moe.mixture.protocol import protocol_of, set_description
from link_moe.mixture.repeats import with_repeats
from link_moe.mixture.serving import ListReport, calibrate, measure_lists
from link_moe.mixture.settings import (
    GATE,
    check_options,
    full_options,
    left_out_on_new_nodes,
    requested_experts,
    suited_experts,
)
from link_moe.mixture.stored_data import read_calibration, read_list_report, write_calibration, write_list_report
from link_moe.mixture.ways_back import expert_for_ways_back, is_way_back, on_the_gates_scale
from link_moe.nn.options import Options
from link_moe.nn.training import train

log = logging.getLogger(__name__)


def run(read: Callable[[], Split], out: Path, plan: Plan, progress: Progress, watcher: Watcher | None = None) -> None:
    """Check everything that was given before the folder is touched."""
    plan = checked(plan)
    for name in requested_experts(plan.experts, plan.preset):
        expert_class(name)
    check_options(plan.options)
    split, folder = read(), RunFolder(out)
    graph = split.graph
    kinds = counted(graph.num_relations, "relation") if graph.num_relations else f"{graph.num_features:,} features"
    log.info("%s: %s nodes, %s; %s", split.name, f"{graph.num_nodes:,}", kinds, split.sizes)
    names = requested_experts(plan.experts, plan.preset, typed=graph.num_relations > 0)
    all_options = full_options(names, plan.options)
    store = Models(folder, plan)
    names = suited_experts(
        all_options, graph, split.name, plan.experts is not None, store.hardware.device, store.checkpoints
    )
    if split.is_tested_on_new_nodes and not any(expert_class(name).supports_unseen_nodes for name in names):
        raise LinkMoeError(f"--test-graph: none of the experts ({', '.join(names)}) can score unseen nodes; add ranker")
    GateModule(**all_options[GATE]).require_inputs(graph.num_features)
    store.require_same_data(split)
    split = learned = replace(split, sets=split.sets | {"gate": gate_negatives(split, plan.seed)})
    if plan.gate_links == "train":
        learned = held_back_split(split, plan.seed)
        own = learned.sets | {"gate": gate_negatives(learned, plan.seed)}
        split = replace(split, sets=split.sets | {new: replace(own[old], name=new) for old, new in HELD_BACK.items()})
    # Sorted, so that the order in which experts are listed changes no score.
    chosen = {name: all_options[name] for name in [*sorted(names), GATE]}
    if watcher is not None:
        store.report_to(watcher, split, learned, chosen)
    with folder.claimed(split, plan.seed):
        _Run(split, learned, store, chosen, progress).complete()


class _Run:
    """Each step finds its result in the folder, or computes it and saves it there.

    The sets of `split` are scored. The experts train on `learned`: that split, or one within its training graph.
    """

    def __init__(self, split: Split, learned: Split, store: Models, options: dict[str, Options], progress: Progress):
        self.split, self.learned, self.store, self.options, self.progress = split, learned, store, options, progress
        self.folder, self.plan, self.models = store.folder, store.plan, store.records
        self.experts = [name for name in options if name != GATE]
        self.budget = learned.graph.shape.budget
        self.heuristics_digest = digest(version("link-moe"), column_names(split.graph), asdict(self.budget))
        self.for_ways_back = expert_for_ways_back(learned, self.experts)
        self.trained: dict[str, Any] = {}

    def complete(self) -> None:
        split, gate_links = self.split, self.plan.gate_links
        logits = {name: self._expert_logits(name) for name in self.experts}
        if split.is_tested_on_new_nodes:
            left_out_on_new_nodes({name: self.trained[name] for name in self.experts}, split.name)
        heuristics = self._heuristics()
        sets = {}
        for name, pair_set in split.scored_sets.items():
            columns = [logits[expert].get(name) for expert in self.experts]
            sets[name] = CachedSet(pair_set, GateInputs.of(pair_set.graph, pair_set.pairs, columns, heuristics[name]))
        metrics = {}
        for name, mixed in self._gate_logits(sets).items():
            graph, pairs = split.sets[name].graph, split.sets[name].pairs
            if self.for_ways_back is not None and name in logits[self.for_ways_back]:
                alone = on_the_gates_scale(graph, logits[self.for_ways_back][name])
                mixed = np.where(is_way_back(graph, pairs), alone, mixed)
            scores = {"mixture": with_repeats(graph, pairs, mixed, split.repeat_floor)}
            scores |= {expert: logits[expert][name] for expert in self.experts if name in logits[expert]}
            scores |= dict(zip(heuristic_names(graph), heuristics[name].T, strict=False))
            metrics[name] = {model: figures(split.sets[name], torch.tensor(row)) for model, row in scores.items()}
        config: dict[str, Any] = {"experts": self.experts, "options": self.options, "budget": asdict(self.budget)}
        config |= {"for_ways_back": self.for_ways_back, "repeat_floor": split.repeat_floor}
        config |= {"reading": asdict(split.reading), "left_out_on_new_nodes": self._left_out}
        evaluation = {name: set_description(split.sets[name], split.negatives, gate_links) for name in metrics}
        # A list holds new links of the training graph, so it cannot be measured on repeats or on another graph.
        listable = "test" in metrics and split.sets["test"].graph is split.graph and not evaluation["test"]["repeats"]
        serving, report = self._serving(sets, self.plan.lists and listable)
        if report is not None:
            metrics["test"] = {model: found | report.figures[model] for model, found in metrics["test"].items()}
            evaluation["test"]["lists"] = {key: value for key, value in vars(report).items() if key != "figures"}
        record = {"config": config, "models": self.models, "heuristics": self.heuristics_digest, "serving": serving}
        record |= {"evaluation": evaluation, "protocol": protocol_of(split, gate_links)}
        self.folder.finish(split, self.plan.seed, metrics, **record)

    @property
    def _left_out(self) -> list[str]:
        return [name for name in self.experts if not self.trained[name]._scores_unseen_nodes]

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
            sets = sets | {"valid": without_repeats(sets["valid"])}
            make = partial(calibrate, predictor, split, sets, self.plan.seed, advance)
            calibration = kept(
                self.folder.serving_file("calibration", recipe), read_calibration, write_calibration, make
            )
        predictor.forget_graphs()  # a spent Trainer is a cycle, and holds its model until the collector next sweeps
        return {"recipe": recipe, "digest": calibration.digest}, report

    def _expert_logits(self, name: str) -> dict[str, np.ndarray]:
        options = self.options[name]
        with self.progress(name, expert_class(name)(**options).max_epochs + len(self.split.scored_sets)) as advance:
            data = LinkDataModule._of(self.learned)
            expert = self.trained[name] = self.store.trained(
                name, expert_class(name), options, data, self.learned.training_digest, advance
            )
            self.models[name]["package"] = package_of(name)
            logits = {}
            for set_name, pair_set in self.split.scored_sets.items():
                if expert._scores_unseen_nodes or not pair_set.has_new_nodes:
                    logits[set_name] = self._cached_logits(name, pair_set, partial(_score, expert, pair_set))
                advance()
        return logits

    def _cached_logits(self, name: str, pair_set: PairSet, compute: Callable[[slice], np.ndarray]) -> np.ndarray:
        model = self.models[name]
        return cached(self.folder.logits_file(name, model["recipe"], pair_set.name), pair_set, model["digest"], compute)

    def _heuristics(self) -> dict[str, np.ndarray]:
        tables = {}
        with self.progress("heuristics", len(self.split.scored_sets)) as advance:
            for name, pair_set in self.split.scored_sets.items():
                compute = partial(_table, self.budget, pair_set)
                tables[name] = cached(self.folder.heuristics_file(name), pair_set, self.heuristics_digest, compute)
                advance()
        return tables

    def _gate_logits(self, sets: dict[str, CachedSet]) -> dict[str, np.ndarray]:
        """For `valid` and, if there is one, `test`."""
        options, valid, twins = self.options[GATE], sets["valid"], FOLDS * (self.plan.gate_links == "valid")
        for_training = {name: each for name, each in sets.items() if name != "test"}
        with self.progress(GATE, (twins + 1) * options["max_epochs"]) as advance:
            without = partial(GateData, self.experts, for_training, left_out=self._left_out)
            data = without(fold=None)
            gate = self.trained[GATE] = self.store.trained(GATE, GateModule, options, data, data.digest, advance)

            @cache
            def blind_to(fold: int) -> GateModule:
                """A gate that never saw this fold of the validation links: a twin, if the saved one did."""
                if not twins:
                    return gate
                rest, seed = without(fold=fold), derived_seed(self.plan.seed, GATE)
                return train(
                    partial(GateModule, **options), rest, seed, advance, validate=False, hardware=self.store.hardware
                )

            logits = {"valid": self._cached_logits(GATE, valid.pair_set, partial(_out_of_fold, blind_to, valid))}
        if "test" in sets:
            logits["test"] = gate.score(sets["test"].inputs).numpy()
        return logits


def _out_of_fold(blind_to: Callable[[int], GateModule], valid: CachedSet, chunk: slice) -> np.ndarray:
    rows = np.arange(*chunk.indices(len(valid.inputs)))
    logits, folds = np.empty(len(rows)), folds_of(valid.pair_set, chunk)
    for fold in np.unique(folds).tolist():
        logits[folds == fold] = blind_to(fold).score(valid.inputs.take(rows[folds == fold])).numpy()
    return logits


def _score(expert: Expert, pair_set: PairSet, rows: slice) -> np.ndarray:
    return expert.score(pair_set.graph, pair_set.pairs[rows]).numpy()


def _table(budget: Budget, pair_set: PairSet, rows: slice) -> np.ndarray:
    return heuristic_table(pair_set.graph, pair_set.pairs[rows], budget)
