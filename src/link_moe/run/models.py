"""A run's models: each is found in the folder, or else is gathered or trained, and saved there."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import cast

from lightning import LightningDataModule

from link_moe.digests import derived_seed, digest
from link_moe.errors import LinkMoeError
from link_moe.experts.base import Expert
from link_moe.experts.registry import expert_class
from link_moe.run.checkpoints import Checkpoint, read_checkpoints
from link_moe.run.folder import RunFolder, write_training_log
from link_moe.run.plan import GATE, Plan, requested_experts
from link_moe.run.storage import code_digest, read_model, weights_digest, write_model
from link_moe.tasks.split import Split
from link_moe.training.devices import Hardware
from link_moe.training.scorer import Model, Options, PairScorer, complete_options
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
    expert_recipes: dict[str, str]
    pair_digests: dict[str, str]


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
    """`records` holds each model's recipe and digest, for the manifest."""

    def __init__(self, folder: RunFolder, plan: Plan) -> None:
        self.folder, self.plan = folder, plan
        self.hardware = Hardware.chosen(plan.accelerator, plan.precision)
        self.records: dict[str, dict[str, str]] = {}
        self._listener_for: Callable[[str], RowListener | None] = lambda name: None

    def report_to(self, watcher: Watcher, split: Split, learned: Split, options: dict[str, Options]) -> None:
        """Tell it of every training from now on. The experts train on `learned`, and the sets of `split` are scored."""
        experts, data_digest = [name for name in options if name != GATE], learned.training_digest
        recipes = {name: self._recipe(name, expert_class(name), options[name], data_digest) for name in experts}
        pairs = {name: ranking_set.digest for name, ranking_set in split.sets.items()}
        outline = Outline(self.folder.path, split.name, self.plan.seed, version("link-moe"), options, recipes, pairs)
        self._listener_for = partial(watcher, outline)

    def require_same_data(self, split: Split) -> None:
        for checkpoint in self.checkpoints.values():
            checkpoint.require_data(split.training_digest, split.name)

    def trained(
        self,
        name: str,
        model_class: type[Model],
        options: Options,
        data: LightningDataModule,
        data_digest: str,
        advance: Callable[[], None],
    ) -> Model:
        """On the plan's device. The recipe leaves the hardware out, so that a run resumes on any."""
        if name in self.checkpoints:
            return cast(Model, self._gathered(self.checkpoints[name], data_digest).to(self.hardware.device))
        seed, recipe = derived_seed(self.plan.seed, name), self._recipe(name, model_class, options, data_digest)
        path = self.folder.weights_file(name, recipe)
        if path.exists():
            try:
                model, model_digest = read_model(path, model_class)
            except LinkMoeError as error:
                log.warning("%s; training it again", error)
            else:
                log.info("%s is already trained", name)
                self.records[name] = {"recipe": recipe, "digest": model_digest}
                return model.to(self.hardware.device)
        curves, start = Curves(self._listener_for(name)), time.perf_counter()
        model = train(partial(model_class, **options), data, seed, advance, callbacks=[curves], hardware=self.hardware)
        cost = {"seconds": time.perf_counter() - start, "parameters": sum(each.numel() for each in model.parameters())}
        write_training_log(self.folder, name, recipe, curves.table(), cost)
        self.records[name] = {"recipe": recipe, "digest": write_model(path, model, options, recipe)}
        return model

    @cached_property
    def checkpoints(self) -> dict[str, Checkpoint]:
        return read_checkpoints(self.plan.checkpoints)

    def _recipe(self, name: str, model_class: type[PairScorer], options: Options, data_digest: str) -> str:
        if (given := self.checkpoints.get(name)) is not None:
            return digest(name, given.options, weights_digest(given.expert), data_digest, code_digest(model_class))
        return digest(name, options, derived_seed(self.plan.seed, name), data_digest, code_digest(model_class))

    def _gathered(self, checkpoint: Checkpoint, data_digest: str) -> Expert:
        checkpoint.require_data(data_digest, "the data")
        name, options, expert = checkpoint.name, checkpoint.options, checkpoint.expert
        recipe = self._recipe(name, type(expert), options, data_digest)
        log.info("taking %s from %s", name, checkpoint.path)
        saved = write_model(self.folder.weights_file(name, recipe), expert, options, recipe)
        self.records[name] = {"recipe": recipe, "digest": saved}
        return expert


def _require_same_options(checkpoint: Checkpoint, given: Options) -> None:
    asked = complete_options(checkpoint.name, type(checkpoint.expert), given) if given else {}
    for option in given:
        if asked[option] != (saved := checkpoint.options[option]):
            raise LinkMoeError(
                f"{checkpoint.path}: was trained with {option}={saved}, so it cannot take {asked[option]}"
            )
