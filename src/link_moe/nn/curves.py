"""The losses and validation figures of one training, kept in memory."""

from collections.abc import Callable
from typing import Any

import pandas as pd
import torch
from lightning import Callback, LightningModule, Trainer

from link_moe.nn.scorer import MONITOR

LOSS = "train/loss"
_MOST_STEPS_PER_ROW = 25

Row = dict[str, float]
RowListener = Callable[[Row], None]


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
