"""The losses and validation figures of one training, kept in memory."""

from typing import Any

import pandas as pd
import torch
from lightning import Callback, LightningModule, Trainer

from link_moe.nn.scorer import MONITOR

LOSS = "train/loss"
_MOST_STEPS_PER_ROW = 25


class Curves(Callback):
    """A row for each epoch and, within a long one, for every 25 steps. A row's loss is the mean since the last."""

    def __init__(self) -> None:
        self._rows: list[dict[str, Any]] = []
        self._losses: list[torch.Tensor] = []

    def table(self) -> pd.DataFrame:
        rows = [row | {LOSS: float(row[LOSS])} for row in self._rows]
        return pd.DataFrame(rows, columns=["step", "epoch", LOSS, MONITOR])

    def on_train_batch_end(self, trainer: Trainer, model: LightningModule, outputs: Any, *batch: Any) -> None:
        if len(self._losses) == _MOST_STEPS_PER_ROW:
            self._add_row(trainer, trainer.global_step - 1)
        self._losses.append(outputs["loss"].detach())

    def on_train_epoch_end(self, trainer: Trainer, model: LightningModule) -> None:
        if self._losses:
            self._add_row(trainer, trainer.global_step)
            if MONITOR in trainer.callback_metrics:
                self._rows[-1][MONITOR] = float(trainer.callback_metrics[MONITOR])

    def _add_row(self, trainer: Trainer, step: int) -> None:
        self._rows.append({"step": step, "epoch": trainer.current_epoch, LOSS: torch.stack(self._losses).mean()})
        self._losses = []
