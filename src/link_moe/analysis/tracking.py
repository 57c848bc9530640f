"""Sending runs to Weights & Biases: the curves as each model trains, and the rest when the mixture is finished."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any
from uuid import uuid4

import pandas as pd

from link_moe.analysis.wandb_client import Client, ModelRun, config_of, confirmed, fail_all, outline_of, records_of
from link_moe.digests import digest
from link_moe.errors import one_line
from link_moe.files import read_json, write_json
from link_moe.run.folder import Run
from link_moe.run.models import Outline, Watcher
from link_moe.run.schema import GATE
from link_moe.training.trainer import Row, RowListener

log = logging.getLogger(__name__)

_LONGEST_TITLE = 80  # W&B limits the length of a group's name


@dataclass
class _Entry:
    group: str
    contents: str | None = None  # a digest of the finished mixture
    run_ids: dict[str, str] = field(default_factory=dict)
    sent: list[str] = field(default_factory=list)


class Receipt:
    """One mixture at one destination. A change is saved at once, and the file's other entries stay as they are."""

    def __init__(self, outline: Outline, title: str, destination: Any) -> None:
        self.file, self._title = outline.folder / "wandb.json", title[:_LONGEST_TITLE]
        self._key = digest(destination, title, outline.options, outline.expert_keys, outline.pair_digests)
        saved = self._entries().get(self._key)
        self._entry = self._new_entry() if saved is None else _Entry(**saved)

    @property
    def group(self) -> str:
        return self._entry.group

    @property
    def is_settled(self) -> bool:
        return self._entry.contents is not None

    def settle(self, contents: str) -> None:
        """The same outline can end in other weights or tables, which are then a group of their own."""
        if self._entry.contents != contents:
            self._entry = self._new_entry() if self.is_settled else self._entry
            self._entry.contents = contents
            self._save()

    def run_id(self, name: str) -> str | None:
        return self._entry.run_ids.get(name)

    def new_run_id(self, name: str) -> str:
        self._entry.run_ids[name] = uuid4().hex[:12]
        self._save()
        return self._entry.run_ids[name]

    def is_sent(self, name: str) -> bool:
        return name in self._entry.sent

    def mark_sent(self, name: str) -> None:
        self._entry.sent.append(name)
        self._save()

    def _new_entry(self) -> _Entry:
        return _Entry(f"{self._title}-{uuid4().hex[:8]}")

    def _entries(self) -> dict[str, Any]:
        return read_json(self.file) if self.file.exists() else {}

    def _save(self) -> None:
        write_json(self.file, self._entries() | {self._key: asdict(self._entry)})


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
                self._log(Run.open(run), title, tables)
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

    def _log(self, finished: Run, title: str, tables: dict[str, pd.DataFrame]) -> None:
        manifest, outline = finished.manifest.model_dump(), outline_of(finished)
        receipt = Receipt(outline, title, self._client.destination)
        receipt.settle(digest(manifest["models"], manifest["digests"], [table.to_csv() for table in tables.values()]))
        missing = [name for name in self._logged_models(outline) if not receipt.is_sent(name)]
        if not missing:
            log.info("already logged to W&B as the group %s; delete %s to log it again", receipt.group, receipt.file)
            return
        uploads = []
        for record in [each for each in records_of(finished, tables) if each.name in missing]:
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
