"""Sending runs to Weights & Biases: the curves as each model trains, and the rest when the mixture is finished.

`wandb.Run.finish` raises only when its time is up. It returns as usual after the server has refused the curves, the
metrics, a file or an artifact, so the server is asked what it has.
"""

import logging
import math
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path
from threading import Thread
from typing import Any
from uuid import uuid4

import pandas as pd
import wandb
from wandb.apis import public

from link_moe import analysis
from link_moe.analysis.study import study_of
from link_moe.digests import digest
from link_moe.errors import LinkMoeError, one_line
from link_moe.files import read_json, write_json
from link_moe.progress import Row, RowListener
from link_moe.run.folder import Run
from link_moe.run.models import Outline, Watcher
from link_moe.run.schema import GATE
from link_moe.serving.predictor import MIXTURE
from link_moe.training.scorer import LOSS, MONITOR

log = logging.getLogger(__name__)

STEP = "trainer/global_step"  # as Lightning's logger names it, so that one panel also serves `fit`
_WITHOUT_SERVER = ("offline", "dryrun", "disabled")
_LONGEST_TITLE = 80  # W&B limits the names of groups and of artifacts
_MOST_UPLOAD_SECONDS, _MOST_ANSWER_SECONDS = 1800, 60
_PAUSES = (0, 1, 2, 4, 8, 15)  # in seconds: the server may take a while to show what it has accepted


@dataclass(frozen=True)
class Record:
    """A W&B run's final contents. The gate's stands for the mixture, and has the tables and the model's files."""

    name: str
    history: list[Row]
    summary: dict[str, float]
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    files: dict[str, Path] = field(default_factory=dict)


def records_of(run: Run, more_tables: dict[str, pd.DataFrame]) -> list[Record]:
    """The experts', and last the gate's. One that is left out on a new graph has no test metrics, gain or weight."""
    added = analysis.contributions(study := study_of(run))
    shares = added.set_index("expert")[["gain", "weight"]].to_dict("index")

    def record(name: str, **extras: Any) -> Record:
        sections = {part: found.get(MIXTURE if name == GATE else name, {}) for part, found in run.metrics.items()}
        sections |= {"mixture": shares.get(name, {}), "cost": run.cost(name) or {}}
        summary = {f"{prefix}/{key}": value for prefix, found in sections.items() for key, value in found.items()}
        history = [] if (curves := run.curves(name)) is None else curves.to_dict("records")
        return Record(name, history, {key: value for key, value in summary.items() if pd.notna(value)}, **extras)

    tables = {
        "comparison": analysis.comparison(study),
        "overlap": analysis.overlap(study).reset_index(),
        "heuristic_pairs": analysis.heuristic_pairs(study).reset_index(),
        "groups": analysis.groups(study),
        "contributions": added,
    }
    gate = record(GATE, tables=tables | more_tables, files=run.files_to_load())
    return [*map(record, run.manifest.config.experts), gate]


class ModelRun:
    """W&B's own step is a row's place in the curves, so a resumed run takes only the rows after those that it has."""

    def __init__(self, run: wandb.Run, rows_held: int) -> None:
        self._run, self._num_rows = run, rows_held
        self._model: wandb.Artifact | None = None
        self.place = str(run.settings.wandb_dir if run.offline else run.project_url)
        for key in ("epoch", LOSS, MONITOR):
            run.define_metric(key, step_metric=STEP)

    def add_row(self, index: int, row: Row) -> None:
        if index >= self._num_rows:
            values = {STEP if key == "step" else key: value for key, value in row.items() if pd.notna(value)}
            self._run.log(values, step=index, commit=True)
            self._num_rows = index + 1

    def finish(self, record: Record, title: str) -> None:
        for index, row in enumerate(record.history):
            self.add_row(index, row)
        if record.tables:
            self._run.log({name: wandb.Table(dataframe=table) for name, table in record.tables.items()})
            self._num_rows += 1
        self._run.summary.update(record.summary)
        if record.files:
            model = wandb.Artifact(re.sub(r"[^A-Za-z0-9_.-]", "-", title[:_LONGEST_TITLE]) + "-mixture", type="model")
            for name, file in record.files.items():
                model.add_file(str(file), name)
            self._model = self._run.log_artifact(model)
        self._run.finish(0)

    def fail(self) -> None:
        with suppress(Exception):  # the failure that led here is the one to report
            self._run.finish(1)

    def lacking(self, api: wandb.Api, record: Record) -> str | None:
        """What the server has not got of the finished run."""
        stored = api.run(self._run.path)
        summary = stored.summary_metrics
        if (stored.historyLineCount or 0) < self._num_rows:
            return "curves"
        if not all(key in summary and math.isclose(float(summary[key]), sent) for key, sent in record.summary.items()):
            return "metrics"
        if record.tables and not _has_tables(api, stored, list(record.tables)):
            return "tables"
        if self._model is not None:
            self._model.wait(_MOST_ANSWER_SECONDS)  # the one call that passes a refusal on
        return None if stored.state == "finished" else "end of the run"


def _has_tables(api: wandb.Api, stored: public.Run, names: list[str]) -> bool:
    """The client sends each as a file and as an artifact, and gives no handle on either."""
    paths = [stored.summary_metrics.get(name, {}).get("path") for name in names]
    if None in paths or {file.name for file in stored.files(paths) if file.size} != set(paths):
        return False
    return all(api.artifact_exists(f"{stored.entity}/{stored.project}/run-{stored.id}-{name}:latest") for name in names)


class Receipt:
    """What `wandb.json` says of one mixture at one destination. The file's other entries stay as they are.

    Attributes:
        contents: a digest of the finished mixture, once there is one.
        run_ids, sent: each model's W&B run, and the models whose runs are whole.
    """

    def __init__(self, outline: Outline, title: str, destination: Any) -> None:
        self.file, self._title = outline.folder / "wandb.json", title[:_LONGEST_TITLE]
        parts: list[dict[str, Any]] = [outline.options, outline.expert_keys]
        sure = [{name: value for name, value in each.items() if name not in outline.optional} for each in parts]
        self._key = digest(destination, title, *sure, outline.pair_digests)
        self._take(self._entries().get(self._key, {}))

    def _take(self, entry: dict[str, Any]) -> None:
        self.group: str = entry.get("group", f"{self._title}-{uuid4().hex[:8]}")
        self.contents: str | None = entry.get("contents")
        self.run_ids: dict[str, str] = entry.get("run_ids", {})
        self.sent: list[str] = entry.get("sent", [])

    def settle(self, contents: str) -> None:
        """The same outline can end in other weights or tables, which are then a group of their own."""
        if self.contents not in (None, contents):
            self._take({})
        if self.contents is None:
            self.contents = contents
            self.save()

    def mark_sent(self, name: str) -> None:
        self.sent.append(name)
        self.save()

    def save(self) -> None:
        entry = {"group": self.group, "contents": self.contents, "run_ids": self.run_ids, "sent": self.sent}
        write_json(self.file, self._entries() | {self._key: entry})

    def _entries(self) -> dict[str, Any]:
        return read_json(self.file) if self.file.exists() else {}


class Tracker:
    """Make one before training: it refuses a project that cannot be logged to, and later only warns."""

    def __init__(self, project: str) -> None:
        """Never prompts."""
        if not project.strip():
            raise LinkMoeError("--wandb: the project's name is empty")
        try:
            # A mixture's runs are open side by side, so the console and the machine's load belong to none of them.
            self._settings = wandb.Settings(
                project=project,
                reinit="create_new",
                silent=True,
                console="off",
                x_disable_stats=True,
                x_disable_meta=True,
                x_save_requirements=False,
                disable_git=True,
                save_code=False,
                finish_timeout=_MOST_UPLOAD_SECONDS,
                finish_timeout_raises=True,
            )
            found = wandb.setup().settings
            ready = found.mode in _WITHOUT_SERVER or wandb.login(prompt=False, verify=True)
        except Exception as error:  # the client's errors share no base: its own, pydantic's and the network's
            raise LinkMoeError(f"--wandb: {one_line(error)}") from error
        if not ready:
            raise LinkMoeError("--wandb: found no API key; run `wandb login`, or set WANDB_MODE=offline")
        self._in_sweep, self._disabled = found.sweep_id is not None, found.mode == "disabled"
        self._project, self._trial = project, found.sweep_id and f"{found.project}/{found.run_id}"
        self._online = found.mode not in _WITHOUT_SERVER
        self._destination = [found.mode, found.base_url, found.entity, found.sweep_id and found.run_id, project]
        self._open: dict[tuple[str, str], ModelRun] = {}  # by group and model
        self._live = False

    @contextmanager
    def following(self, title: str) -> Iterator[Watcher]:
        """For one mixture. Each W&B run stays open for a `log` within the block, and without one ends as failed."""
        self._live = not self._disabled
        try:
            yield partial(self._listener, title)
        finally:
            self._fail_open_runs()

    def log(self, run: Path, title: str, **tables: pd.DataFrame) -> None:
        """Whatever is missing from the finished run's group."""
        try:
            if not self._disabled:
                self._log(Run.open(run), title, tables)
        except Exception as error:
            cause = one_line(error)
            log.warning("%s: is saved, but was not logged to W&B (%s); repeat the command to try again", run, cause)
            self._fail_open_runs()

    def _listener(self, title: str, outline: Outline, name: str) -> RowListener | None:
        with self._pausing_on_failure():
            if self._live and name in self._logged_models(outline):
                receipt = Receipt(outline, title, self._destination)
                if receipt.contents is None:  # else only the end tells whether this is a mixture that W&B has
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
        manifest, config = finished.manifest, finished.manifest.config
        keys, facts = {name: manifest.models[name].key for name in config.experts}, manifest.model_dump()
        made_from = manifest.data, manifest.seed, manifest.package_version, config.options, keys, manifest.digests.pairs
        receipt = Receipt(outline := Outline(finished.path, *made_from, config.optional), title, self._destination)
        receipt.settle(digest(facts["models"], facts["digests"], [table.to_csv() for table in tables.values()]))
        if not (missing := set(self._logged_models(outline)) - set(receipt.sent)):
            log.info("already logged to W&B as the group %s; delete %s to log it again", receipt.group, receipt.file)
            return
        waiting = {}
        for record in [each for each in records_of(finished, tables) if each.name in missing]:
            (run := self._opened(receipt, outline, record.name)).finish(record, title)
            del self._open[receipt.group, record.name]
            if self._online:
                waiting[record.name] = run, record
            else:  # the client's files are then the destination
                receipt.mark_sent(record.name)
        if waiting:
            _confirm(waiting, receipt)
        log.info("logged to W&B as the group %s, in %s", receipt.group, run.place)

    def _logged_models(self, outline: Outline) -> list[str]:
        return [GATE] if self._in_sweep else list(outline.options)  # a sweep's trial is one W&B run

    def _opened(self, receipt: Receipt, outline: Outline, name: str) -> ModelRun:
        if (key := (receipt.group, name)) not in self._open:
            if (rows_held := self._rows_held(receipt.run_ids.get(name))) is None:
                receipt.run_ids[name] = uuid4().hex[:12]
                receipt.save()
            config = {"data": outline.data, "seed": outline.seed, "package_version": outline.package_version}
            run = wandb.init(
                id=None if self._in_sweep else receipt.run_ids[name],  # a trial's id is the agent's choice
                resume=None if rows_held is None else "allow",
                name=name,
                group=receipt.group,
                job_type=GATE if name == GATE else "expert",
                config=config | {"model": name, "experts": list(outline.expert_keys), "options": outline.options[name]},
                settings=self._settings.model_copy(),
            )
            self._open[key] = ModelRun(run, rows_held or 0)
        return self._open[key]

    def _rows_held(self, run_id: str | None) -> int | None:
        """How much history an earlier attempt's W&B run has. None if there is none to resume."""
        if run_id is None:
            return None
        if not self._online:  # nothing tells how far it got, and `wandb sync` would append the same rows again
            for folder in Path(wandb.setup().settings.wandb_dir).glob("offline-run-*"):
                if folder.name.rpartition("-")[2] == run_id:
                    shutil.rmtree(folder)
            return None
        try:
            return wandb.Api().run(self._trial or f"{self._project}/{run_id}").historyLineCount or 0
        except wandb.errors.CommError as error:
            if isinstance(error.exc, public.RunNotFoundError):  # a deleted run's id is refused
                return None
            raise

    def _fail_open_runs(self) -> None:
        """Side by side: in turn, each would wait its own time for a server that is down."""
        threads, self._open = [Thread(target=run.fail, daemon=True) for run in self._open.values()], {}
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()


def _confirm(waiting: dict[str, tuple[ModelRun, Record]], receipt: Receipt) -> None:
    """Marks as sent those that the server has whole, and raises if there are others."""
    for pause in _PAUSES:
        time.sleep(pause)
        api, lacking = wandb.Api(), []  # a new one, since it keeps each run that it has read
        for name, (run, record) in waiting.items():
            if name in receipt.sent:
                continue
            if part := run.lacking(api, record):
                lacking.append(f"{name}'s {part}")
            else:
                receipt.mark_sent(name)
        if not lacking:
            return
    raise LinkMoeError(f"the server lacks {', '.join(lacking)}")
