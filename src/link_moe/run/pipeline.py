"""The two steps of a run: train each expert alone and cache its logits, then train the gate on the caches."""

import logging
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, replace
from functools import cache, lru_cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from link_moe.device.current import computing_on
from link_moe.digests import digest
from link_moe.errors import LinkMoeError
from link_moe.experts.heuristic import Heuristic, heuristic_column
from link_moe.experts.model import EncodedGraph, LinkModel
from link_moe.experts.registry import scoring_class
from link_moe.experts.training_free import CollaborativeFilter
from link_moe.gate.base import Gate
from link_moe.gate.default import DefaultGate
from link_moe.gate.folds import HELD_BACK
from link_moe.gate.inputs import CachedSet, GateInputs
from link_moe.gate.ranks import MOST_RANKED_NODES
from link_moe.graph import Pairs
from link_moe.heuristics.blocks import record_of
from link_moe.processes import job
from link_moe.progress import SLOW_ABOVE, Progress
from link_moe.run.calibrating import calibrate
from link_moe.run.folder import Run
from link_moe.run.list_inputs import ListInputs
from link_moe.run.models import Models, Watcher, checked
from link_moe.run.plan import PRESETS, Plan, check_options, planned_options, requested_experts, suited_experts
from link_moe.run.schema import GATE, Config, Evaluation, Lists, Manifest, RunProtocol, Started, Stored, StoredReading
from link_moe.run.selection import Selection
from link_moe.run.shared import SharedRun
from link_moe.run.storage import calibration_digest
from link_moe.serving.calibration import Calibration
from link_moe.serving.cold_start import has_cold_nodes, measure_cold_start
from link_moe.serving.list_metrics import is_listable, measure_lists
from link_moe.serving.panel import deal_filters
from link_moe.serving.predictor import Predictor, unable_on_unseen_nodes
from link_moe.tasks.metrics import NON_LINK_AUROC, evaluate, non_link_auroc
from link_moe.tasks.negatives import gate_negatives
from link_moe.tasks.ranking import RankingSet, Role
from link_moe.tasks.split import DENIED, Split
from link_moe.training.scorer import Options

log = logging.getLogger(__name__)


def train_run(
    read: Callable[[], Split], out: str | Path | None, plan: Plan, progress: Progress, watcher: Watcher | None = None
) -> Run:
    """Everything that was given is checked before the folder is touched. Without `out` the run stays in memory."""
    plan = checked(plan)
    for name in requested_experts(plan.experts, plan.preset):
        scoring_class(name)
    check_options(plan.options)
    split, ranks = read(), job()
    ranks.require_same(
        lambda: digest(split.training_digest, [each.digest for each in split.sets.values()], plan.accelerator)
    )
    models = Models(Run(out) if ranks.size == 1 else SharedRun(out, ranks), plan)
    with computing_on(models.hardware.device):
        _train(split, models, progress, watcher)
    return models.run


def _train(split: Split, models: Models, progress: Progress, watcher: Watcher | None) -> None:
    plan = models.plan
    if models.hardware.accelerator == "cuda":
        log.info("using the GPU, in %s; --accelerator cpu declines it", models.hardware.precision)
    graph, task = split.graph, split.task
    log.info("%s: %s nodes, %s; %s", split.name, f"{graph.num_nodes:,}", task.describe(graph), task.sizes(split))
    options = planned_options(plan, split)
    by_name = plan.experts is not None
    names = suited_experts(options, graph, split.name, by_name, models.hardware.device, models.checkpoints)
    names = job().of_first(names)  # the machines may differ in their memory
    if (
        task.is_plain
        and split.is_tested_on_new_nodes
        and not any(scoring_class(name).supports_unseen_nodes for name in names)
    ):
        raise LinkMoeError(f"--test-graph: none of the experts ({', '.join(names)}) can score unseen nodes; add ranker")
    (gate := DefaultGate(**options[GATE])).require_inputs(graph.num_features)
    if gate.reads_ranks and split.sets["valid"].groups.are_complete:
        raise LinkMoeError(
            f"{split.name}: a gate with inputs=with_ranks is for links without types, events or --graph-id"
        )
    for checkpoint in models.checkpoints.values():
        checkpoint.require_data(split.training_digest, split.name)
    with progress("negatives", 1) if graph.num_links > SLOW_ABOVE else nullcontext():
        split = learned = replace(split, sets=split.sets | {"gate": gate_negatives(split, plan.seed)})
    if plan.gate_links == "train":
        learned = task.held_back(split, plan.seed)
        own = learned.sets | {"gate": gate_negatives(learned, plan.seed)}
        split = replace(split, sets=split.sets | {new: replace(own[old], name=new) for old, new in HELD_BACK.items()})
    is_default = not by_name and not PRESETS[plan.preset]
    # To give an expert options is to ask for it.
    asked = [*models.checkpoints, *plan.options]
    optional = [name for name in names if is_default and name in task.optional_for(graph) and name not in asked]
    experts = {name: scoring_class(name)(**options[name]) for name in names}
    selection = Selection(
        experts,
        learned.graph,
        plan.budget,
        is_default,
        optional,
        asked,
        models.checkpoints,
        models.hardware.accelerator,
    )
    options = {name: options[name] for name in [*sorted(selection.order), GATE]}
    if watcher is not None:
        models.report_to(watcher, split, learned, options, optional)
    _Steps(split, learned, models, options, selection, progress).complete()


class _Steps:
    """Each finds its result in the run, or computes it and keeps it there.

    The sets of `split` are scored. The experts train on `learned`: that split, or one within its training graph.
    """

    def __init__(
        self,
        split: Split,
        learned: Split,
        models: Models,
        options: dict[str, Options],
        selection: Selection,
        progress: Progress,
    ) -> None:
        self.split, self.learned, self.models, self.options, self.progress = split, learned, models, options, progress
        self.run, self.plan, self.selection = models.run, models.plan, selection
        self.heuristics = split.task.heuristics.for_graph(learned.graph)
        self.heuristics_key = digest(version("link-moe"), record_of(self.heuristics))
        self.experts: dict[str, LinkModel] = {}
        self.has_gate = not self.plan.is_instant

    def complete(self) -> None:
        split, learned_from = self.split, self.plan.gate_links if self.has_gate else None
        started = Started(
            package_version=version("link-moe"),
            data=split.name,
            seed=self.plan.seed,
            training_digest=split.training_digest,
        )
        with self.run.claimed(split, started) as digests:
            sets = self._cached_sets()
            key = digest([each.digest for each in self.models.stored.values()], self.heuristics_key)
            shared = ListInputs(self.run, self.experts, self.heuristics, key, self.progress)
            with_ranks = split.graph.num_nodes <= MOST_RANKED_NODES or self.options[GATE]["inputs"] == "with_ranks"
            sets = shared.for_the_gate(sets, self.learned, with_ranks) if self.has_gate else sets
            predictor, out_of_fold = self._predictor(sets, shared.thresholds)
            metrics = {"valid": self._metrics(predictor, sets["valid"], out_of_fold)}
            if "test" in sets:
                on_test = predictor.for_unseen_nodes(split.name) if split.is_tested_on_new_nodes else predictor
                metrics["test"] = self._metrics(on_test, sets["test"])
            evaluation = {name: Evaluation.of(split.sets[name], split.negatives, learned_from) for name in metrics}
            for name in [name for name in metrics if DENIED[name] in sets and not split.sets[name].has_new_nodes]:
                _add(
                    metrics[name],
                    _against_non_links(
                        predictor, sets[name], sets[DENIED[name]], out_of_fold if name == "valid" else None
                    ),
                )
                evaluation[name] = evaluation[name].model_copy(update={"non_links": len(split.sets[DENIED[name]])})

            key = digest([each.digest for each in self.models.stored.values()], self.heuristics_key, dict(digests))
            if self.plan.lists and is_listable(split):
                lists = self.run.kept_lists(key, partial(self._lists, shared, predictor, sets["test"]))
                _add(metrics["test"], lists["metrics"])
                evaluation["test"] = evaluation["test"].model_copy(update={"lists": Lists(**lists["counts"])})
            if self.plan.lists and has_cold_nodes(split) and len(predictor.experts) > len(self._left_out):
                with self.progress("new nodes", 1):
                    cold = self.run.kept_lists(key, partial(measure_cold_start, predictor, split), "cold")
                _add(metrics["test"], cold["metrics"])
                evaluation["test"] = evaluation["test"].model_copy(update={"cold_nodes": cold["nodes"]})
            with self.progress("calibration", 1):
                calibration = self._calibration(key, shared, predictor, sets)

            manifest = Manifest(
                **started.model_dump(exclude={"finished"}),
                task=split.task.name,
                config=self._config(predictor),
                digests=digests,
                models=self.models.stored,
                heuristics_key=self.heuristics_key,
                serving=Stored(key=key, digest=calibration_digest(calibration)),
                thresholds=shared.stored_thresholds,
                list_negatives=shared.stored_negatives,
                metrics_digest=digest(metrics),
                evaluation=evaluation,
                protocol=RunProtocol.of(split, learned_from, self._is_pretrained),
            )
            self.run.finish(split, manifest, metrics)
            self.run.at_work = {name: expert.eval() for name, expert in self.experts.items()}

    def _calibration(
        self, key: str, shared: ListInputs, predictor: Predictor, sets: dict[str, CachedSet]
    ) -> Calibration:
        """The figures are taken, so the experts now meet the graph that they serve on, with all its links."""
        shared.scored.clear()
        if self.split.serving_graph is not self.split.graph:
            self._forget_graphs()
        if shared.thresholds:
            shared.keep_thresholds(self.split.serving_graph)
        return self.run.kept_calibration(key, partial(calibrate, predictor, self.split, sets, self.plan.seed))

    def _forget_graphs(self) -> None:
        for expert in self.experts.values():
            expert._prepared_graphs.clear()

    @property
    def names(self) -> list[str]:
        return list(self.experts)

    @property
    def _training_free(self) -> list[str]:
        return [name for name, expert in self.experts.items() if not expert.needs_trainer]

    @property
    def _is_pretrained(self) -> bool:
        return any(expert._has_outside_weights for expert in self.experts.values())

    @property
    def _left_out(self) -> list[str]:
        return [name for name, expert in self.experts.items() if not expert._scores_unseen_nodes]

    def _config(self, predictor: Predictor) -> Config:
        return Config(
            experts=self.names,
            has_gate=self.has_gate,
            options={name: self.options[name] for name in self.names}
            | {GATE: self.options[GATE] if self.has_gate else {}},
            heuristics=record_of(self.heuristics),
            reverse_links_expert=predictor.reverse_links_expert,
            repeat_floor=predictor.repeat_floor,
            reading=StoredReading(**asdict(self.split.reading)),
            left_out_on_new_nodes=self._left_out,
            training_free=self._training_free,
            optional=list(self.selection.optional),
            skipped=self.selection.skipped,
            budget=self.plan.budget,
            attribute_levels=self.split.attribute_levels,
        )

    def _cached_sets(self) -> dict[str, CachedSet]:
        sets, prepared, tables = self.split.scored_sets, cache(self.heuristics.prepare), {}

        def table(held_out: RankingSet, rows: slice) -> np.ndarray:
            return _in_shares(prepared(held_out.graph), held_out.pairs[rows])

        with self.progress("heuristics", len(sets)) as advance:
            for name, each in sets.items():
                tables[name] = self.run.kept_heuristics(self.heuristics_key, each, partial(table, each))
                advance()
        logits, judged = {}, sets.get(HELD_BACK["valid"], sets["valid"])
        so_far = dict(zip(self.heuristics.columns, tables[judged.name].T, strict=True))
        if job().size > 1:
            self._deal_experts()
        for name in self.selection.order:
            if self.selection.admits(name, judged, so_far):
                logits[name] = self._expert_logits(name, tables)
                so_far[name] = logits[name][judged.name]
        # Sorted, so that the order in which experts are listed changes no score.
        self.experts, self.models.stored = dict(sorted(self.experts.items())), dict(sorted(self.models.stored.items()))
        columns = {part: [logits[name].get(part) for name in self.experts] for part in sets}
        return {
            part: CachedSet(each, GateInputs.of(each.graph, each.pairs, columns[part], tables[part]))
            for part, each in sets.items()
        }

    def _deal_experts(self) -> None:
        options = {name: self.options[name] for name in self.selection.order if name not in self.selection.optional}
        self.models.deal(options, self.learned, self.progress)
        for name in [name for name in options if issubclass(scoring_class(name), CollaborativeFilter)]:
            self.experts[name] = self.models.expert(name, options[name], self.learned, lambda: None)
        with self.progress("filters", 1):
            deal_filters(EncodedGraph(each, self.split.graph) for each in self.experts.values())

    def _lists(self, shared: ListInputs, predictor: Predictor, test: CachedSet) -> dict[str, Any]:
        listed, links = shared.listed(self.split), test.inputs.take(test.ranking_set.rows(Role.POSITIVE))
        with self.progress("lists", 1):
            return measure_lists(listed, predictor, self.split, predictor.combine(self.split.graph, links).score)

    def _expert_logits(self, name: str, tables: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """By set. An expert that cannot score a new graph has none for it."""
        options, kind, sets, logits = self.options[name], scoring_class(name), self.split.scored_sets, {}
        steps = kind(**options).max_epochs + len(sets)
        with nullcontext(lambda: None) if issubclass(kind, Heuristic) else self.progress(name, steps) as advance:
            if name not in self.experts:
                self.experts[name] = self.models.expert(name, options, self.learned, advance)
            encoded = lru_cache(1)(partial(EncodedGraph, expert := self.experts[name]))

            def scores(held_out: RankingSet, rows: slice) -> np.ndarray:
                if (column := heuristic_column(expert, self.heuristics)) is not None:
                    return tables[held_out.name][rows, column]
                return _in_shares(lambda some: encoded(held_out.graph).score(some).numpy(), held_out.pairs[rows])

            # Graph by graph, so that each is encoded once, and the training graph last, as the lists need it next.
            for each in sorted(sets.values(), key=lambda each: (each.graph is self.split.graph, each.graph.digest)):
                if expert._scores_unseen_nodes or not each.has_new_nodes:
                    logits[each.name] = self.run.kept_logits(
                        name, self.models.stored[name], each, partial(scores, each)
                    )
                advance()
            encoded.cache_clear()  # a spent Trainer is a cycle that holds this frame
        return logits

    def _predictor(
        self, sets: dict[str, CachedSet], thresholds: dict[str, np.ndarray]
    ) -> tuple[Predictor, np.ndarray | None]:
        """And the gated scores of the validation pairs, each from a gate that never saw it."""
        split = self.split
        if split.is_tested_on_new_nodes and self._left_out == self.names:
            raise unable_on_unseen_nodes(split.name, self.names)
        gate, out_of_fold = self._gate(sets) if self.has_gate else (self.models.sole_gate(*self.names), None)
        able = (name for name, expert in self.experts.items() if expert.learns_reciprocity)
        reverse = next(able, None) if self.learned.hides_reverse_links else None
        parts = split.task, self.heuristics, self.experts, gate, reverse, split.repeat_floor
        return Predictor(*parts, thresholds=thresholds), out_of_fold

    def _gate(self, sets: dict[str, CachedSet]) -> tuple[Gate, np.ndarray]:
        from link_moe.gate.data import GateData
        from link_moe.run.gate_training import trained_gate

        for_training = {name: each for name, each in sets.items() if name not in ("test", DENIED["test"])}
        facts: dict[str, Any] = {"left_out": self._left_out, "training_free": self._training_free}
        without = partial(GateData, self.names, for_training, heuristics=self.heuristics, **facts)
        return trained_gate(self.models, self.options[GATE], without, self.heuristics_key, self.progress)

    def _metrics(self, predictor: Predictor, cached: CachedSet, gated: np.ndarray | None = None) -> dict[str, Any]:
        scores = predictor.by_model(predictor.combine(cached.ranking_set.graph, cached.inputs, gated))
        held_out, more = cached.ranking_set, self.split.task.more_metrics
        return {model: evaluate(held_out, torch.tensor(row)) | more(held_out, row) for model, row in scores.items()}


def _in_shares(compute: Callable[[Pairs], np.ndarray], pairs: Pairs) -> np.ndarray:
    """Each process of a job takes one."""
    if job().size == 1:
        return compute(pairs)
    return np.concatenate(job().mapped(lambda rows: compute(pairs[rows]), job().cut(len(pairs), len(pairs) + 1)))


def _add(metrics: dict[str, dict[str, float]], more: dict[str, dict[str, float]]) -> None:
    for model, found in metrics.items():
        found |= more.get(model, {})


def _against_non_links(
    predictor: Predictor, held_out: CachedSet, denied: CachedSet, gated: np.ndarray | None
) -> dict[str, Any]:
    graph, rows = denied.ranking_set.graph, held_out.ranking_set.rows(Role.POSITIVE)
    links = predictor.by_model(
        predictor.combine(graph, held_out.inputs.take(rows), None if gated is None else gated[rows])
    )
    others = predictor.by_model(predictor.combine(graph, denied.inputs))
    return {model: {NON_LINK_AUROC: non_link_auroc(links[model], others[model])} for model in links}
