"""A run's models, which it trains or gathers from the checkpoints of `link-moe fit`."""

import inspect
import logging
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch

from link_moe.device.current import out_of_memory
from link_moe.digests import derived_seed, digest
from link_moe.errors import LinkMoeError
from link_moe.experts.model import LinkModel
from link_moe.experts.registry import expert_class, package_of, scoring_class
from link_moe.gate.base import Gate
from link_moe.gate.sole import SoleGate
from link_moe.processes import job
from link_moe.progress import SLOW_ABOVE, Progress, RowListener
from link_moe.run.checkpoints import read_checkpoints, require_same_options
from link_moe.run.folder import Run
from link_moe.run.plan import Plan, requested_experts
from link_moe.run.schema import GATE, Stored
from link_moe.run.storage import model_file, rebuilt
from link_moe.tasks.split import Split
from link_moe.training.devices import Hardware
from link_moe.training.scorer import Model, Options, PairScorer

if TYPE_CHECKING:
    from link_moe.gate.data import GateData

log = logging.getLogger(__name__)

_FIRST_SMALLER_BATCH, _LEAST_BATCH = 512, 16


@dataclass(frozen=True)
class Outline:
    """What tells a run from others before it has trained. Its manifest will say the same."""

    folder: Path
    data: str
    seed: int
    package_version: str
    options: dict[str, Options]  # each expert's, and the gate's
    expert_keys: dict[str, str]
    pair_digests: dict[str, str]
    optional: Collection[str] = ()  # the experts that validation may still turn away


# `watcher(outline, name)` is called as a model starts to train, and returns what hears the rows of its curves.
Watcher = Callable[[Outline, str], RowListener | None]


def checked(plan: Plan) -> Plan:
    """The plan with its hardware settled, and with its checkpoints' experts and options among its own."""
    hardware = Hardware.chosen(plan.accelerator, plan.precision)
    plan = replace(plan, accelerator=hardware.accelerator, precision=hardware.precision)
    if not plan.checkpoints:
        return plan
    if plan.gate_links == "train":
        raise LinkMoeError("--checkpoints needs --gate-links valid: those experts learned every training link")
    gathered, options = read_checkpoints(plan.checkpoints), dict(plan.options)
    for name, checkpoint in gathered.items():
        require_same_options(checkpoint, options.get(name) or {})
        options[name] = checkpoint.options
    named = [] if plan.experts is None else requested_experts(plan.experts, plan.preset)
    return replace(plan, experts=list(dict.fromkeys([*named, *gathered])), options=options)


class Models:
    """Each model of a run is found there, or else is gathered or trained and kept there.

    `stored` holds each one's cache key and digest, for the manifest.
    """

    def __init__(self, run: Run, plan: Plan) -> None:
        self.run, self.plan = run, plan
        self.hardware = Hardware.chosen(plan.accelerator, plan.precision)
        self.checkpoints = read_checkpoints(plan.checkpoints)
        self.stored: dict[str, Stored] = {}
        self._ahead: dict[str, LinkModel] = {}
        self._listener_for: Callable[[str], RowListener | None] = lambda name: None

    def report_to(
        self, watcher: Watcher, split: Split, learned: Split, options: dict[str, Options], optional: Collection[str]
    ) -> None:
        """Tell it of every training from now on. The experts train on `learned`, and the sets of `split` are scored."""
        experts, data_digest = [name for name in options if name != GATE], learned.training_digest
        keys = {name: self._expert_key(name, options[name], data_digest) for name in experts}
        pairs = {name: ranking_set.digest for name, ranking_set in split.sets.items()}
        outline = Outline(
            self.run.path, split.name, self.plan.seed, version("link-moe"), options, keys, pairs, optional
        )
        self._listener_for = partial(watcher, outline)

    def deal(self, options: dict[str, Options], learned: Split, progress: Progress) -> None:
        """Give each process of a job its own experts to train, for as many rounds as have one for at least two."""
        from link_moe.training.data_module import LinkDataModule

        ranks, names = (
            job(),
            [name for name in options if scoring_class(name).needs_trainer and name not in self.checkpoints],
        )
        keys = {name: self._expert_key(name, options[name], learned.training_digest) for name in names}
        self._ahead = {name: found for name in names if (found := self._found(name, keys[name], scoring_class(name)))}
        seconds = {name: scoring_class(name)(**options[name]).seconds_needed(learned.graph) for name in names}
        waiting = sorted((name for name in names if name not in self._ahead), key=seconds.__getitem__, reverse=True)

        def fitted(name: str) -> tuple[dict[str, Any], pd.DataFrame, dict[str, float]]:
            model, curves, cost = self._fitted(
                name, expert_class(name), options[name], LinkDataModule._of(learned), lambda: None
            )
            return model_file(model, options[name], keys[name]), curves, cost

        for some in (waiting[start : start + ranks.size] for start in range(0, len(waiting) - 1, ranks.size)):
            with progress(", ".join(some), 1):
                for name, (saved, curves, cost) in zip(some, ranks.mapped(fitted, some), strict=True):
                    self.run.keep_training_log(name, keys[name], curves, cost)
                    model = rebuilt(scoring_class(name), saved, Path(name))
                    self._ahead[name] = self._kept(name, keys[name], model, options[name])

    def expert(self, name: str, options: Options, learned: Split, advance: Callable[[], None]) -> LinkModel:
        kind, key = scoring_class(name), self._expert_key(name, options, learned.training_digest)
        if checkpoint := self.checkpoints.get(name):
            log.info("taking %s from %s", name, checkpoint.path)
            return self._kept(name, key, checkpoint.expert, options)
        if found := self._ahead.pop(name, None) or self._found(name, key, kind):
            return found
        if kind.needs_trainer:
            from link_moe.training.data_module import LinkDataModule

            model: LinkModel = self._trained(
                name, key, expert_class(name), options, LinkDataModule._of(learned), advance
            )
        else:
            (model := kind(**options))._fit_without_trainer(learned.graph)
        return self._kept(name, key, model, options)

    def gate(self, options: Options, data: "GateData", heuristics_key: str, advance: Callable[[], None]) -> Gate:
        from link_moe.gate.module import GateModule

        seed, data_digest = derived_seed(self.plan.seed, GATE), digest(data.digest, heuristics_key)
        key = digest(GATE, options, seed, data_digest, code_digest(GateModule))
        found = self._found(GATE, key, GateModule)
        return found or self._kept(GATE, key, self._trained(GATE, key, GateModule, options, data, advance), options)

    def sole_gate(self, expert: str) -> Gate:
        return self._kept(GATE, digest(GATE, expert), SoleGate.of(expert), {})

    def _found(self, name: str, key: str, model_class: type[Model]) -> Model | None:
        try:
            found = self.run.trained(name, key, model_class)
        except LinkMoeError as error:
            log.warning("%s; training it again", error)
            return None
        if found and model_class.needs_trainer:
            log.info("%s is already trained", name)
        return found and self._listed(name, key, *found)

    def _trained(
        self, name: str, key: str, model_class: Any, options: Options, data: Any, advance: Callable[[], None]
    ) -> Any:
        """The processes of a job train it side by side, sharing what work they can, and keep the first one's."""
        model, curves, cost = self._fitted(name, model_class, options, data, advance)
        self.run.keep_training_log(name, key, curves, cost)
        if job().size == 1:
            return model
        saved = job().of_first(model_file(model, options, key))
        return rebuilt(scoring_class(name) if name != GATE else model_class, saved, Path(name)) if job().own else model

    def _fitted(
        self, name: str, model_class: Any, options: Options, data: Any, advance: Callable[[], None]
    ) -> tuple[Any, pd.DataFrame, dict[str, float]]:
        """With its curves and its cost. Where the device has no room for an expert's batches, they are halved."""
        from link_moe.training.trainer import Curves, train

        start, seed = time.perf_counter(), derived_seed(self.plan.seed, name)
        # With one epoch there is none to choose, and on a large graph the curve's one point would cost much.
        validate = name == GATE or options.get("max_epochs") != 1 or data.split.graph.num_links <= SLOW_ABOVE
        while True:
            curves, make = Curves(self._listener_for(name)), partial(model_class, **options)
            try:
                model = train(make, data, seed, advance, validate, callbacks=[curves], hardware=self.hardware)
                break
            except torch.OutOfMemoryError as error:
                if job().size > 1:  # the others are training it too, and would wait for a step that never comes
                    raise LinkMoeError(
                        f"{name} ran out of the GPU's memory; give it a smaller batch_size in --options"
                    ) from error
                options = options | {"batch_size": _halved(name, options, error)}
            log.warning(
                "%s ran out of the GPU's memory, and trains again with batch_size %d", name, options["batch_size"]
            )
        cost = {"seconds": time.perf_counter() - start, "parameters": sum(map(torch.numel, model.parameters()))}
        return model, curves.table(), cost

    def _kept(self, name: str, key: str, model: Model, options: Options) -> Model:
        return self._listed(name, key, model, self.run.keep_model(name, key, model, options))

    def _listed(self, name: str, key: str, model: Model, model_digest: str) -> Model:
        """On the plan's device. The cache key leaves the hardware out, so that a run resumes on any."""
        self.stored[name] = Stored(key=key, digest=model_digest, package=None if name == GATE else package_of(name))
        return model.to(self.hardware.device)

    def _expert_key(self, name: str, options: Options, data_digest: str) -> str:
        given, kind = self.checkpoints.get(name), scoring_class(name)
        origin = derived_seed(self.plan.seed, name) if given is None else model_file(given.expert, None, None)["digest"]
        return digest(
            name, options, origin, data_digest, code_digest(expert_class(name) if kind.needs_trainer else kind)
        )


def _halved(name: str, options: Options, error: Exception) -> int:
    if (size := options.get("batch_size", 0)) is not None and size <= _LEAST_BATCH:
        raise out_of_memory(name) from error
    return _FIRST_SMALLER_BATCH if size is None else size // 2


def code_digest(model_class: type[PairScorer]) -> str:
    """Of link-moe's version and of the files that define the class, so that an edited model is trained again."""
    files = [Path(inspect.getfile(base)) for base in model_class.__mro__ if issubclass(base, PairScorer)]
    return digest(version("link-moe"), *(np.fromfile(file, np.uint8) for file in files))
