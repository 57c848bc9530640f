"""The two steps of a run: train each expert alone and cache its logits, then train the gate on the caches."""

import logging
import operator
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import LightningDataModule

from link_moe.data.module import LinkDataModule
from link_moe.data.pair_set import PairSet, Role
from link_moe.data.sources import load_split
from link_moe.data.split import Split
from link_moe.digests import derived_seed, digest
from link_moe.errors import LinkMoeError
from link_moe.experts.base import Expert
from link_moe.experts.registry import expert_class, package_of
from link_moe.gate.data import FOLDS, GateData, fold_of
from link_moe.gate.inputs import CachedSet, GateInputs
from link_moe.gate.module import GateModule
from link_moe.heuristics.scores import COLUMNS, HEURISTICS, Heuristics
from link_moe.metrics import figures
from link_moe.mixture.cache import cached
from link_moe.mixture.folder import RunFolder
from link_moe.mixture.mixture import Mixture, load
from link_moe.mixture.settings import GATE, full_options, requested_experts, suited_experts
from link_moe.mixture.stored_models import code_digest, read_model, write_model
from link_moe.nn.options import Options
from link_moe.nn.scorer import Model
from link_moe.nn.training import train

log = logging.getLogger(__name__)

# `with progress(label, most_steps) as advance:` shows one stage of a run.
Progress = Callable[[str, int], AbstractContextManager[Callable[[], None]]]


def fit(
    data: Any,
    *,
    features: Any = None,
    out: str | Path | None = None,
    experts: str | Sequence[str] | None = None,
    preset: str = "fast",
    seed: int = 0,
    options: Mapping[str, Options] | None = None,
) -> Mixture:
    """Train the experts and the gate, evaluate them, and return the mixture.

    Args:
        data: An edge list, a split folder, an OGB folder, a dataset's name, or a DataFrame of links.
        features: A matrix, or a .npy or SciPy .npz file, whose row i belongs to the node with the id i.
        out: The run folder. One that holds this run, finished or not, is resumed. By default nothing is kept.
        experts: Registry names, in place of the preset's.
        preset: `fast`, `full` or `paper`.
        seed: Chooses the split of an edge list, and everything else that is random.
        options: Constructor arguments by expert, and for `gate`: `{"ncn": {"hidden_dim": 256}}`.
    """
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch if out is None else out)
        run(data, features, folder, experts, preset, seed, options or {}, _logged_progress)
        return load(folder)


def run(
    data: Any,
    features: Any,
    out: Path,
    experts: str | Sequence[str] | None,
    preset: str,
    seed: int,
    options: Mapping[str, Options],
    progress: Progress,
) -> None:
    """Check everything that was given before the folder is touched."""
    names, seed = requested_experts(experts, preset), operator.index(seed)
    all_options = full_options(names, options)
    split = load_split(data, features, seed)
    graph = split.graph
    log.info(
        "%s: %s nodes, %s features; %s",
        split.name,
        f"{graph.num_nodes:,}",
        f"{graph.num_features:,}",
        _sizes(split),
    )
    names = suited_experts(names, graph, split.name, by_name=experts is not None)
    # Sorted, so that the order in which experts are listed changes no score.
    _Run(split, RunFolder(out), seed, {name: all_options[name] for name in [*sorted(names), GATE]}, progress).complete()


class _Run:
    """Each step finds its result in the folder, or computes it and saves it there."""

    def __init__(self, split: Split, folder: RunFolder, seed: int, options: dict[str, Options], progress: Progress):
        self.split, self.folder, self.seed, self.options, self.progress = split, folder, seed, options, progress
        self.experts = [name for name in options if name != GATE]
        self.budget = split.graph.shape.budget
        self.heuristics_digest = digest(version("link-moe"), COLUMNS, asdict(self.budget))
        self.models: dict[str, dict[str, str]] = {}

    def complete(self) -> None:
        self.folder.start(self.split, self.seed)
        logits = {name: self._expert_logits(name) for name in self.experts}
        heuristics = self._heuristics()
        sets = {}
        for name, pair_set in self.split.sets.items():
            columns = [logits[expert][name] for expert in self.experts]
            sets[name] = CachedSet(pair_set, GateInputs.of(pair_set.graph, pair_set.pairs, columns, heuristics[name]))
        metrics = {}
        for name, mixed in self._mixture_logits(sets).items():
            scores = {"mixture": mixed} | {expert: logits[expert][name] for expert in self.experts}
            scores |= dict(zip(HEURISTICS, heuristics[name].T, strict=False))
            metrics[name] = {model: figures(self.split.sets[name], torch.tensor(row)) for model, row in scores.items()}
        config = {"experts": self.experts, "options": self.options, "budget": asdict(self.budget)}
        evaluation = {name: _description(self.split.sets[name]) for name in metrics}
        record = {"config": config, "models": self.models, "heuristics": self.heuristics_digest}
        self.folder.finish(self.split, self.seed, metrics, evaluation=evaluation, **record)

    def _expert_logits(self, name: str) -> dict[str, np.ndarray]:
        options = self.options[name]
        with self.progress(name, expert_class(name)(**options).max_epochs + len(self.split.sets)) as advance:
            data = LinkDataModule._of(self.split)
            expert = self._trained(name, expert_class(name), data, self.split.training_digest, advance)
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
            gate = self._trained(GATE, GateModule, data, data.digest, advance)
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

    def _trained(
        self,
        name: str,
        model_class: type[Model],
        data: LightningDataModule,
        data_digest: str,
        advance: Callable[[], None],
    ) -> Model:
        options, seed = self.options[name], derived_seed(self.seed, name)
        recipe = digest(name, options, seed, data_digest, code_digest(model_class))
        path = self.folder.weights_file(name, recipe)
        if path.exists():
            try:
                model, model_digest = read_model(path, model_class)
            except LinkMoeError as error:
                log.warning("%s; training it again", error)
            else:
                log.info("%s is already trained", name)
                self.models[name] = {"recipe": recipe, "digest": model_digest}
                return model
        model = train(partial(model_class, **options), data, seed, advance)
        self.models[name] = {"recipe": recipe, "digest": write_model(path, model, options, recipe)}
        return model


def _score(expert: Expert, pair_set: PairSet) -> np.ndarray:
    return expert.score(pair_set.graph, pair_set.pairs).numpy()


def _sizes(split: Split) -> str:
    held_out = {"validation": split.sets["valid"], "test": split.sets.get("test")}
    counts = [f"{len(held.rows(Role.POSITIVE)) + held.missed:,} {name}" for name, held in held_out.items() if held]
    return f"{', '.join([f'{split.graph.num_links:,} training', *counts])} links"


def _description(pair_set: PairSet) -> dict[str, Any]:
    links, negatives, pool = (len(pair_set.rows(role)) for role in Role)
    # The validation links chose the experts' epochs, which flatters the experts and the gate above them.
    optimistic = pair_set.name == "valid"
    return {"links": links + pair_set.missed, "negatives": negatives, "pool": pool, "optimistic": optimistic}


@contextmanager
def _logged_progress(label: str, most_steps: int) -> Iterator[Callable[[], None]]:
    log.info("%s", label)
    yield lambda: None
