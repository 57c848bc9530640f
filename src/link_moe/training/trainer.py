"""Training one model quietly and repeatably with Lightning, and keeping its curves."""

import copy
import logging
import os
import signal
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pandas as pd
import torch
from lightning import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import SIGTERMException

from link_moe.device.current import computing_on
from link_moe.progress import Row, RowListener
from link_moe.training.devices import CPU, Hardware
from link_moe.training.scorer import LOSS, MONITOR
from link_moe.training.trainable import Module


def train(
    make_model: Callable[[], Module],
    data: LightningDataModule,
    seed: int,
    on_epoch: Callable[[], None],
    validate: bool = True,
    max_epochs: int | None = None,
    callbacks: Sequence[Callback] = (),
    hardware: Hardware = CPU,
) -> Module:
    """Make a model, and fit and leave it on `hardware`. If validation runs, the weights are its best epoch's."""
    with without_lightning_greetings(), warnings.catch_warnings(), _repeatable(seed, hardware.device):
        warnings.filterwarnings("ignore", module="lightning")  # on settings that a run's user does not control
        model = make_model()
        trainer = Trainer(
            accelerator=hardware.accelerator,
            precision=hardware.precision,
            devices=[hardware.device.index] if hardware.device.type == "cuda" else 1,
            plugins=[LightningEnvironment()],  # one process, also inside a cluster's job
            default_root_dir=os.devnull,  # under SLURM, Lightning resumes from any `hpc_ckpt` that it finds there
            max_epochs=max_epochs or model.max_epochs,
            callbacks=[_KeepBest(), _EachEpoch(on_epoch), *callbacks],
            limit_val_batches=None if validate else 0,
            num_sanity_val_steps=0,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        with signals_passed_on(trainer), computing_on(hardware.device):
            trainer.fit(model, datamodule=data)
    model.trainer = None
    return model.to(hardware.device)  # Lightning has moved it to the CPU


class _KeepBest(Callback):
    def __init__(self) -> None:
        self.figure = -1.0
        self.weights: dict[str, Any] | None = None

    def on_validation_end(self, trainer: Trainer, model: LightningModule) -> None:
        figure = float(trainer.callback_metrics[MONITOR])
        if figure > self.figure:
            self.figure, self.weights = figure, copy.deepcopy(model.state_dict())

    def on_train_end(self, trainer: Trainer, model: LightningModule) -> None:
        if self.weights is not None:
            model.load_state_dict(self.weights)


class _EachEpoch(Callback):
    def __init__(self, tell: Callable[[], None]) -> None:
        self.tell = tell

    def on_train_epoch_end(self, trainer: Trainer, model: LightningModule) -> None:
        self.tell()


@contextmanager
def _repeatable(seed: int, device: torch.device) -> Iterator[None]:
    """Seeded, and on a CPU deterministic. The caller's random state is left as it was."""
    gpus = [device.index] if device.type == "cuda" else []
    before = (
        torch.are_deterministic_algorithms_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
    )
    settings: Any = torch.utils.deterministic
    filled_before, settings.fill_uninitialized_memory = settings.fill_uninitialized_memory, False
    torch.use_deterministic_algorithms(not gpus, warn_only=True)  # a GPU's deterministic scatter sorts, and is slow
    try:
        with torch.random.fork_rng(devices=gpus):
            torch.default_generator.manual_seed(seed)
            if gpus:
                torch.cuda.default_generators[gpus[0]].manual_seed(seed)
            yield
    finally:
        torch.use_deterministic_algorithms(before[0], warn_only=before[1])
        settings.fill_uninitialized_memory = filled_before


@contextmanager
def signals_passed_on(trainer: Trainer) -> Iterator[None]:
    """Lightning would exit with status 0 on SIGTERM, and on Ctrl-C exit even from a notebook."""
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SIGTERMException:
        raise SystemExit(128 + signal.SIGTERM) from None
    except SystemExit as error:
        if trainer.interrupted and isinstance(error.__context__, KeyboardInterrupt):
            signal.signal(signal.SIGINT, on_interrupt)  # Lightning leaves it ignored
            raise error.__context__ from None
        raise


@contextmanager
def without_lightning_greetings() -> Iterator[None]:
    """Every new trainer would list the devices and advertise a service."""
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


_MOST_STEPS_PER_ROW = 25


class Curves(Callback):
    """A row for each epoch and, within a long one, for every 25 steps. A row's loss is the mean since the last."""

    def __init__(self, listener: RowListener | None = None) -> None:
        self._listener = listener
        self._rows: list[dict[str, Any]] = []
        self._losses: list[torch.Tensor] = []

    def table(self) -> pd.DataFrame:
        return pd.DataFrame(map(_on_host, self._rows), columns=["step", "epoch", LOSS, MONITOR])

    def on_train_batch_end(self, trainer: Trainer, model: LightningModule, outputs: Any, *batch: Any) -> None:
        if len(self._losses) == _MOST_STEPS_PER_ROW:
            self._add_row(trainer, trainer.global_step - 1, {})
        self._losses.append(outputs["loss"].detach())

    def on_train_epoch_end(self, trainer: Trainer, model: LightningModule) -> None:
        if self._losses:
            found = trainer.callback_metrics
            self._add_row(trainer, trainer.global_step, {MONITOR: float(found[MONITOR])} if MONITOR in found else {})

    def _add_row(self, trainer: Trainer, step: int, figures: Row) -> None:
        row = {"step": step, "epoch": trainer.current_epoch, LOSS: torch.stack(self._losses).mean(), **figures}
        self._rows.append(row)
        self._losses = []
        if self._listener is not None:
            self._listener(_on_host(row))


def _on_host(row: dict[str, Any]) -> Row:
    """Reading the loss waits for the device, so it is put off until a row is asked for."""
    return row | {LOSS: float(row[LOSS])}
