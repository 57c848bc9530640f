"""A run's models, which it trains or gathers from the checkpoints of `link-moe fit`."""

import inspect
import logging
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import cast

import numpy as np
import torch
from lightning import LightningDataModule

from link_moe.digests import derived_seed, digest
from link_moe.errors import LinkMoeError
from link_moe.experts.base import Expert
from link_moe.experts.registry import expert_class, package_of
from link_moe.files import reading
from link_moe.run.folder import Run
from link_moe.run.plan import Plan, requested_experts
from link_moe.run.schema import GATE, Stored
from link_moe.run.storage import model_file, rebuilt
from link_moe.tasks.split import Split
from link_moe.training.data_module import LinkDataModule
from link_moe.training.devices import Hardware
from link_moe.training.model_names import current_name, installed_experts
from link_moe.training.scorer import CHECKPOINT_FORMAT, Model, Options, PairScorer, complete_options
from link_moe.training.trainer import Curves, RowListener, train

log = logging.getLogger(__name__)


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
        _require_same_options(checkpoint, options.get(name) or {})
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
        self._listener_for: Callable[[str], RowListener | None] = lambda name: None

    def report_to(
        self, watcher: Watcher, split: Split, learned: Split, options: dict[str, Options], optional: Collection[str]
    ) -> None:
        """Tell it of every training from now on. The experts train on `learned`, and the sets of `split` are scored."""
        experts, data_digest = [name for name in options if name != GATE], learned.training_digest
        keys = {name: self._key(name, expert_class(name), options[name], data_digest) for name in experts}
        pairs = {name: ranking_set.digest for name, ranking_set in split.sets.items()}
        outline = Outline(
            self.run.path, split.name, self.plan.seed, version("link-moe"), options, keys, pairs, optional
        )
        self._listener_for = partial(watcher, outline)

    def trained(
        self,
        name: str,
        model_class: type[Model],
        options: Options,
        data: LightningDataModule,
        data_digest: str,
        advance: Callable[[], None],
    ) -> Model:
        """On the plan's device. The cache key leaves the hardware out, so that a run resumes on any."""
        key, found = self._key(name, model_class, options, data_digest), None
        if checkpoint := self.checkpoints.get(name):
            log.info("taking %s from %s", name, checkpoint.path)
            found = cast(Model, checkpoint.expert), self.run.keep_model(name, key, checkpoint.expert, options)
        else:
            try:
                if (found := self.run.trained(name, key, model_class)) and model_class.needs_trainer:
                    log.info("%s is already trained", name)
            except LinkMoeError as error:
                log.warning("%s; training it again", error)
        if found is None and not model_class.needs_trainer:
            model = model_class(**options)
            cast(Expert, model)._fit_without_trainer(cast(LinkDataModule, data).split.graph)
            found = model, self.run.keep_model(name, key, model, options)
        if found is None:
            curves, start = Curves(self._listener_for(name)), time.perf_counter()
            make, seed = partial(model_class, **options), derived_seed(self.plan.seed, name)
            model = train(make, data, seed, advance, callbacks=[curves], hardware=self.hardware)
            cost = {"seconds": time.perf_counter() - start, "parameters": sum(map(torch.numel, model.parameters()))}
            self.run.keep_training_log(name, key, curves.table(), cost)
            found = model, self.run.keep_model(name, key, model, options)
        self.stored[name] = Stored(key=key, digest=found[1], package=None if name == GATE else package_of(name))
        return found[0].to(self.hardware.device)

    def _key(self, name: str, model_class: type[PairScorer], options: Options, data_digest: str) -> str:
        given = self.checkpoints.get(name)
        origin = derived_seed(self.plan.seed, name) if given is None else model_file(given.expert, None, None)["digest"]
        return digest(name, options, origin, data_digest, code_digest(model_class))


def code_digest(model_class: type[PairScorer]) -> str:
    """Of link-moe's version and of the files that define the class, so that an edited model is trained again."""
    files = [Path(inspect.getfile(base)) for base in model_class.__mro__ if issubclass(base, PairScorer)]
    return digest(version("link-moe"), *(np.fromfile(file, np.uint8) for file in files))


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    name: str
    options: Options
    data_digest: str
    expert: Expert

    def require_data(self, training_digest: str, data: str) -> None:
        """Another split's held-out links may have been this expert's training links."""
        if self.data_digest != training_digest:
            raise LinkMoeError(
                f"{self.path}: was not trained on this split of {data}; "
                "give `fit` and `run` the same data, features and seed"
            )


def read_checkpoints(paths: Iterable[str | Path] | str | Path) -> dict[str, Checkpoint]:
    """By registry name. Reading executes nothing from the files."""
    found: dict[str, Checkpoint] = {}
    for path in [paths] if isinstance(paths, str | Path) else paths:
        checkpoint = _read(Path(path))
        if earlier := found.get(checkpoint.name):
            raise LinkMoeError(f"{path}: holds {checkpoint.name}, as {earlier.path} does; a run takes each expert once")
        found[checkpoint.name] = checkpoint
    return found


def _read(path: Path) -> Checkpoint:
    with reading(path, "a checkpoint of `link-moe fit`"):
        saved = torch.load(path, map_location="cpu", weights_only=True)
        header = saved.get("link_moe") if isinstance(saved, dict) else None
        if not isinstance(header, dict) or header.get("format") != CHECKPOINT_FORMAT:
            raise LinkMoeError(f"{path}: is not a checkpoint of `link-moe fit` in format {CHECKPOINT_FORMAT}")
        name = _registry_name(path, header["model"])
        try:
            options = complete_options(name, expert_class(name), saved.get("hyper_parameters", {}))
        except LinkMoeError as error:
            raise LinkMoeError(f"{path}: {error}") from error
        expert = rebuilt(expert_class(name), header | {"options": options, "state": saved["state_dict"]}, path)
        return Checkpoint(path, name, options, header["data"], expert)


def _registry_name(path: Path, stored: str) -> str:
    """A plugin's checkpoint may record the name of its class."""
    entries = installed_experts()
    if (name := current_name(stored)) in entries.names:
        return name
    names = sorted({entry.name for entry in entries if entry.attr == stored})
    if not names:
        raise LinkMoeError(f"{path}: holds a {stored!r}, which is not an installed expert")
    if len(names) > 1:
        raise LinkMoeError(f"{path}: holds a {stored!r}, which could be any of the experts {', '.join(names)}")
    return names[0]


def _require_same_options(checkpoint: Checkpoint, given: Options) -> None:
    asked = complete_options(checkpoint.name, type(checkpoint.expert), given) if given else {}
    for option in given:
        if asked[option] != (saved := checkpoint.options[option]):
            raise LinkMoeError(
                f"{checkpoint.path}: was trained with {option}={saved}, so it cannot take {asked[option]}"
            )
