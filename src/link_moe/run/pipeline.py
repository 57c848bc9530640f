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

from link_moe.digests import derived_seed, digest
from link_moe.errors import LinkMoeError, counted
from link_moe.experts.base import Expert
from link_moe.experts.registry import expert_class, package_of
from link_moe.gate.data import FOLDS, HELD_BACK, GateData, folds_of, without_repeats
from link_moe.gate.inputs import CachedSet, GateInputs
from link_moe.gate.module import GateModule
from link_moe.graph import Budget
from link_moe.heuristics.triple_scores import column_names, heuristic_names, heuristic_table
from link_moe.progress import Progress
from link_moe.run.cache import cached, kept
from link_moe.run.folder import RunFolder
from link_moe.run.models import Models, Watcher, checked
from link_moe.run.plan import (
    GATE,
    Plan,
    check_options,
    full_options,
    left_out_on_new_nodes,
    requested_experts,
    suited_experts,
)
from link_moe.run.storage import read_calibration, read_list_report, write_calibration, write_list_report
from link_moe.serving.predictor import (
    Predictor,
    expert_for_reverse_links,
    has_reverse_link,
    on_the_gates_scale,
    with_repeats,
)
from link_moe.serving.serving import ListReport, calibrate, measure_lists
from link_moe.tasks.links import held_back_split
from link_moe.tasks.metrics import evaluate
from link_moe.tasks.negatives import gate_negatives
from link_moe.tasks.ranking import RankingSet, Role
from link_moe.tasks.split import OGB_NEGATIVES, Split
from link_moe.training.data_module import LinkDataModule
from link_moe.training.scorer import Options
from link_moe.training.trainer import train

log = logging.getLogger(__name__)


def set_description(ranking_set: RankingSet, drawn: str, gate_links: str) -> dict[str, Any]:
    links, negatives, pool = (len(ranking_set.rows(role)) for role in Role)
    # The gate's links chose the experts' epochs, which flatters the experts and the gate above them.
    optimistic = ranking_set.name == gate_links
    counts = {"links": links + ranking_set.missed, "negatives": negatives, "pool": pool}
    counts["repeats"] = int(ranking_set.graph.contains(ranking_set.part(Role.POSITIVE)).sum())
    counts |= {"entities": ranking_set.graph.num_nodes} if ranking_set.graph.num_relations else {}
    return counts | {
        "new_graph": ranking_set.has_new_nodes,
        "negatives_per_link": ranking_set.own_negatives,
        "drawn": drawn,
        "optimistic": optimistic,
    }


def protocol_of(split: Split, gate_links: str) -> dict[str, Any]:
    """For the manifest. `label` says it all in words, and the keys about OGB are None for other data."""
    official = split.official
    said = [f"the gate learns from {'validation' if gate_links == 'valid' else 'held-back training'} links"]
    facts = {"gate_links": gate_links, "dataset": None, "metric": None, "within_ogb_rules": None}
    if split.is_tested_on_new_nodes:
        said.append("the test links are on a new graph")
    if official is None:
        return facts | {"label": "; ".join(said)}
    if official.uses_validation:
        said.append("validation links join the graph at test time")
    if split.repeat_floor is not None:
        said.append("the mixture lifts pairs that are linked already")
    if official.external_features:
        said.append("the features are external data")
    breach = None
    if split.is_tested_on_new_nodes:
        breach = "the test links are not OGB's"
    elif split.negatives != OGB_NEGATIVES:
        breach = "the negatives are not OGB's"
    elif gate_links == "valid" and not official.uses_validation:
        breach = "they forbid training on validation links; use --gate-links train"
    said.append("within OGB's rules" if breach is None else f"outside OGB's rules ({breach})")
    label = f"{official.name}; {'; '.join(said)}"
    return facts | {"dataset": official.name, "metric": official.metric, "within_ogb_rules": not breach, "label": label}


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
        self.for_ways_back = expert_for_reverse_links(learned, self.experts)
        self.trained: dict[str, Any] = {}

    def complete(self) -> None:
        split, gate_links = self.split, self.plan.gate_links
        logits = {name: self._expert_logits(name) for name in self.experts}
        if split.is_tested_on_new_nodes:
            left_out_on_new_nodes({name: self.trained[name] for name in self.experts}, split.name)
        heuristics = self._heuristics()
        sets = {}
        for name, ranking_set in split.scored_sets.items():
            columns = [logits[expert].get(name) for expert in self.experts]
            sets[name] = CachedSet(
                ranking_set, GateInputs.of(ranking_set.graph, ranking_set.pairs, columns, heuristics[name])
            )
        metrics = {}
        for name, mixed in self._gate_logits(sets).items():
            graph, pairs = split.sets[name].graph, split.sets[name].pairs
            if self.for_ways_back is not None and name in logits[self.for_ways_back]:
                alone = on_the_gates_scale(graph, logits[self.for_ways_back][name])
                mixed = np.where(has_reverse_link(graph, pairs), alone, mixed)
            scores = {"mixture": with_repeats(graph, pairs, mixed, split.repeat_floor)}
            scores |= {expert: logits[expert][name] for expert in self.experts if name in logits[expert]}
            scores |= dict(zip(heuristic_names(graph), heuristics[name].T, strict=False))
            metrics[name] = {model: evaluate(split.sets[name], torch.tensor(row)) for model, row in scores.items()}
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
        pairs = {name: ranking_set.digest for name, ranking_set in split.sets.items()}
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
            for set_name, ranking_set in self.split.scored_sets.items():
                if expert._scores_unseen_nodes or not ranking_set.has_new_nodes:
                    logits[set_name] = self._cached_logits(name, ranking_set, partial(_score, expert, ranking_set))
                advance()
        return logits

    def _cached_logits(self, name: str, ranking_set: RankingSet, compute: Callable[[slice], np.ndarray]) -> np.ndarray:
        model = self.models[name]
        return cached(
            self.folder.logits_file(name, model["recipe"], ranking_set.name), ranking_set, model["digest"], compute
        )

    def _heuristics(self) -> dict[str, np.ndarray]:
        tables = {}
        with self.progress("heuristics", len(self.split.scored_sets)) as advance:
            for name, ranking_set in self.split.scored_sets.items():
                compute = partial(_table, self.budget, ranking_set)
                tables[name] = cached(self.folder.heuristics_file(name), ranking_set, self.heuristics_digest, compute)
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

            logits = {"valid": self._cached_logits(GATE, valid.ranking_set, partial(_out_of_fold, blind_to, valid))}
        if "test" in sets:
            logits["test"] = gate.score(sets["test"].inputs).numpy()
        return logits


def _out_of_fold(blind_to: Callable[[int], GateModule], valid: CachedSet, chunk: slice) -> np.ndarray:
    rows = np.arange(*chunk.indices(len(valid.inputs)))
    logits, folds = np.empty(len(rows)), folds_of(valid.ranking_set, chunk)
    for fold in np.unique(folds).tolist():
        logits[folds == fold] = blind_to(fold).score(valid.inputs.take(rows[folds == fold])).numpy()
    return logits


def _score(expert: Expert, ranking_set: RankingSet, rows: slice) -> np.ndarray:
    return expert.score(ranking_set.graph, ranking_set.pairs[rows]).numpy()


def _table(budget: Budget, ranking_set: RankingSet, rows: slice) -> np.ndarray:
    return heuristic_table(ranking_set.graph, ranking_set.pairs[rows], budget)
