"""Writing one model's curves and results to its W&B run."""

import re
from collections.abc import Iterable
from contextlib import suppress
from threading import Thread

import pandas as pd
import wandb

from link_moe.analysis.tracking.confirmation import Upload
from link_moe.analysis.tracking.records import Record
from link_moe.nn.curves import LOSS, Row
from link_moe.nn.scorer import MONITOR

STEP = "trainer/global_step"  # as Lightning's logger names it, so that one panel also serves `fit`
_LONGEST_TITLE = 80  # an artifact's name has at most 128 characters


class ModelRun:
    """W&B's own step is a row's place in the curves, so a resumed run takes only the rows after those that it has."""

    def __init__(self, run: wandb.Run, rows_held: int) -> None:
        self._run, self._num_rows = run, rows_held
        self.place = str(run.settings.wandb_dir if run.offline else run.project_url)
        for key in ("epoch", LOSS, MONITOR):
            run.define_metric(key, step_metric=STEP)

    def add_row(self, index: int, row: Row) -> None:
        if index >= self._num_rows:
            values = {STEP if key == "step" else key: value for key, value in row.items() if pd.notna(value)}
            self._run.log(values, step=index, commit=True)
            self._num_rows = index + 1

    def finish(self, record: Record, title: str) -> Upload:
        for index, row in enumerate(record.history):
            self.add_row(index, row)
        if record.tables:
            self._run.log({name: wandb.Table(dataframe=table) for name, table in record.tables.items()})
            self._num_rows += 1
        self._run.summary.update(record.summary)
        model = self._run.log_artifact(_artifact(record, title)) if record.files else None
        self._run.finish(0)
        return Upload(record, self._run.path, self._num_rows, model)

    def fail(self) -> None:
        with suppress(Exception):  # the failure that led here is the one to report
            self._run.finish(1)


def fail_all(runs: Iterable[ModelRun]) -> None:
    """Side by side: in turn, each would wait its own time for a server that is down."""
    threads = [Thread(target=run.fail, daemon=True) for run in runs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def _artifact(record: Record, title: str) -> wandb.Artifact:
    model = wandb.Artifact(re.sub(r"[^A-Za-z0-9_.-]", "-", title[:_LONGEST_TITLE]) + "-mixture", type="model")
    for name, file in record.files.items():
        model.add_file(str(file), name)
    return model
