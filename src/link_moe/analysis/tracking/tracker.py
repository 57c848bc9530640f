"""Sending runs to Weights & Biases: the curves as each model trains, and the rest when the mixture is finished."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path

import pandas as pd

from link_moe.analysis.tracking.client import Client
from link_moe.analysis.tracking.confirmation import confirmed
from link_moe.analysis.tracking.model_run import ModelRun, fail_all
from link_moe.analysis.tracking.receipts import Receipt
from link_moe.analysis.tracking.records import config_of, outline_of, records_of
from link_moe.digests import digest
from link_moe.errors import one_line
from link_moe.mixture.folder import RunFolder
from link_moe.mixture.progress import Outline, Watcher
from link_moe.mixture.settings import GATE
from link_moe.nn.curves import Row, RowListener

log = logging.getLogger(__name__)


class Tracker:
    """Make one before training: it refuses a project that cannot be logged to. A later failure is only a warning."""

    def __init__(self, project: str) -> None:
        self._client = Client(project)
        self._open: dict[tuple[str, str], ModelRun] = {}  # by group and model
        self._live = False

    @contextmanager
    def following(self, title: str) -> Iterator[Watcher]:
        """For one mixture. Each W&B run stays open for a `log` within the block, and without one ends as failed."""
        self._live = not self._client.disabled
        try:
            yield partial(self._listener, title)
        finally:
            self._fail_open_runs()

    def log(self, run: Path, title: str, **tables: pd.DataFrame) -> None:
        """Whatever is missing from the finished run's group."""
        try:
            if not self._client.disabled:
                self._log(RunFolder(run), title, tables)
        except Exception as error:
            cause = one_line(error)
            log.warning("%s: is saved, but was not logged to W&B (%s); repeat the command to try again", run, cause)
            self._fail_open_runs()

    def _listener(self, title: str, outline: Outline, name: str) -> RowListener | None:
        with self._pausing_on_failure():
            if self._live and name in self._logged_models(outline):
                receipt = Receipt(outline, title, self._client.destination)
                if not receipt.is_settled:  # else only the end tells whether this is a mixture that W&B has
                    return partial(self._add_row, self._opened(receipt, outline, name), count())
        return None

    def _add_row(self, run: ModelRun, indices: Iterator[int], row: Row) -> None:
        with self._pausing_on_failure():
            if self._live:
                run.add_row(next(indices), row)

    @contextmanager
    def _pausing_on_failure(self) -> Iterator[None]:
        """So that a server which is down delays one model, and not each."""
        try:
            yield
        except Exception as error:
            self._live = False
            log.warning("cannot log to W&B during training (%s); trying again when the run is saved", one_line(error))

    def _log(self, folder: RunFolder, title: str, tables: dict[str, pd.DataFrame]) -> None:
        manifest, outline = folder.manifest(), outline_of(folder)
        receipt = Receipt(outline, title, self._client.destination)
        receipt.settle(digest(manifest["models"], manifest["digests"], [table.to_csv() for table in tables.values()]))
        missing = [name for name in self._logged_models(outline) if not receipt.is_sent(name)]
        if not missing:
            log.info("already logged to W&B as the group %s; delete %s to log it again", receipt.group, receipt.file)
            return
        uploads = []
        for record in [each for each in records_of(folder, tables) if each.name in missing]:
            run = self._opened(receipt, outline, record.name)
            uploads.append(run.finish(record, title))
            del self._open[receipt.group, record.name]
            if not self._client.online:  # the client's files are then the destination
                receipt.mark_sent(record.name)
        for name in confirmed(uploads) if self._client.online else ():
            receipt.mark_sent(name)
        log.info("logged to W&B as the group %s, in %s", receipt.group, run.place)

    def _logged_models(self, outline: Outline) -> list[str]:
        return [GATE] if self._client.in_sweep else list(outline.options)  # a sweep's trial is one W&B run

    def _opened(self, receipt: Receipt, outline: Outline, name: str) -> ModelRun:
        if (key := (receipt.group, name)) not in self._open:
            run_id, rows_held = self._resumable(receipt, name) or (receipt.new_run_id(name), None)
            run = self._client.start(run_id, rows_held is not None, receipt.group, name, config_of(outline, name))
            self._open[key] = ModelRun(run, rows_held or 0)
        return self._open[key]

    def _resumable(self, receipt: Receipt, name: str) -> tuple[str, int] | None:
        """The id of an earlier attempt's W&B run, and the rows that it has."""
        if (run_id := receipt.run_id(name)) is None:
            return None
        if not self._client.online:  # nothing tells how far it got, and `wandb sync` would append the same rows again
            self._client.discard_offline(run_id)
            return None
        rows_held = self._client.rows_held(run_id)
        return None if rows_held is None else (run_id, rows_held)

    def _fail_open_runs(self) -> None:
        runs, self._open = self._open, {}
        fail_all(runs.values())
