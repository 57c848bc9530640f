"""One model's run in Weights & Biases: what is logged, writing it, and asking the server whether it arrived.

`Run.finish` raises only when its time is up. It returns as usual after the server has refused the stream of curves
and figures, a file or an artifact.
"""

import math
import re
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Thread
from typing import Any

import pandas as pd
import wandb
from wandb.apis import public
from wandb.apis.public import RunNotFoundError

from link_moe.analysis.study import costs_of, study_of
from link_moe.analysis.tables import comparison_table, contributions_table, groups_table, overlap_table, pairs_table
from link_moe.errors import LinkMoeError, one_line
from link_moe.run.folder import Run
from link_moe.run.models import Outline
from link_moe.run.schema import GATE
from link_moe.serving.predictor import MIXTURE
from link_moe.training.scorer import MONITOR
from link_moe.training.trainer import LOSS, Row

_WITHOUT_SERVER = ("offline", "dryrun", "disabled")
_MOST_UPLOAD_SECONDS = 1800


class Client:
    """Refuses a project that cannot be logged to, and never prompts."""

    def __init__(self, project: str) -> None:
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
        self.in_sweep, self.disabled = found.sweep_id is not None, found.mode == "disabled"
        self._project, self._trial = project, found.sweep_id and f"{found.project}/{found.run_id}"
        self.online = found.mode not in _WITHOUT_SERVER
        self.destination = [found.mode, found.base_url, found.entity, found.sweep_id and found.run_id, project]

    def start(self, run_id: str, resume: bool, group: str, name: str, config: dict[str, Any]) -> wandb.Run:
        return wandb.init(
            id=None if self.in_sweep else run_id,  # a trial's id is the agent's choice
            resume="allow" if resume else None,
            name=name,
            group=group,
            job_type=GATE if name == GATE else "expert",
            config=config,
            settings=self._settings.model_copy(),
        )

    def rows_held(self, run_id: str) -> int | None:
        """How much history the server has of a run. None if it has no such run: a deleted one's id is refused."""
        try:
            return wandb.Api().run(self._trial or f"{self._project}/{run_id}").historyLineCount or 0
        except wandb.errors.CommError as error:
            if isinstance(error.exc, RunNotFoundError):
                return None
            raise

    def discard_offline(self, run_id: str) -> None:
        for folder in Path(wandb.setup().settings.wandb_dir).glob("offline-run-*"):
            if folder.name.rpartition("-")[2] == run_id:
                shutil.rmtree(folder)


@dataclass(frozen=True)
class Record:
    """A W&B run's final contents. The gate's stands for the mixture, and has the tables and the model's files."""

    name: str
    history: list[Row]
    summary: dict[str, float]
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    files: dict[str, Path] = field(default_factory=dict)


def outline_of(run: Run) -> Outline:
    """Of a finished run: the one that its watcher was given."""
    manifest, config = run.manifest, run.manifest.config
    keys, pairs = {name: manifest.models[name].key for name in config.experts}, manifest.digests.pairs
    return Outline(run.path, manifest.data, manifest.seed, manifest.package_version, config.options, keys, pairs)


def config_of(outline: Outline, name: str) -> dict[str, Any]:
    config = {"data": outline.data, "seed": outline.seed, "package_version": outline.package_version}
    return config | {"model": name, "experts": list(outline.expert_keys), "options": outline.options[name]}


def records_of(run: Run, more_tables: dict[str, pd.DataFrame]) -> list[Record]:
    """The experts', and last the gate's. One that is left out on a new graph has no test figures, gain or weight."""
    study, metrics = study_of(run), run.metrics
    experts, added = run.manifest.config.experts, contributions_table(study, costs_of(run))

    def record(name: str, figures: dict[str, float], **extras: Any) -> Record:
        for part, by_model in metrics.items():
            figures |= _prefixed(part, by_model.get(MIXTURE if name == GATE else name, {}))
        figures |= _prefixed("cost", run.cost(name) or {})
        curves = run.curves(name)
        return Record(name, [] if curves is None else curves.to_dict("records"), figures, **extras)

    tables = {
        "comparison": comparison_table(study, metrics),
        "overlap": overlap_table(study, None).reset_index(),
        "heuristic_pairs": pairs_table(study, None).reset_index(),
        "groups": groups_table(study, None),
        "contributions": added,
    }
    shares = added.set_index("expert")[["gain", "weight"]].to_dict("index")
    found = [record(name, _prefixed("mixture", shares.get(name, {}))) for name in experts]
    return [*found, record(GATE, {}, tables=tables | more_tables, files=run.files_to_load())]


def _prefixed(prefix: str, figures: dict[str, float]) -> dict[str, float]:
    return {f"{prefix}/{name}": value for name, value in figures.items() if pd.notna(value)}


_PAUSES = (0, 1, 2, 4, 8, 15)  # in seconds: the server may take a while to show what it has accepted
_MOST_ANSWER_SECONDS = 60


@dataclass(frozen=True)
class Upload:
    record: Record
    run_path: str
    num_rows: int
    model: wandb.Artifact | None


def confirmed(uploads: list[Upload]) -> Iterator[str]:
    """The names of those that the server has whole. Then raises if there are others."""
    waiting, lacking = {upload.record.name: upload for upload in uploads}, {}
    for pause in _PAUSES:
        time.sleep(pause)
        api = wandb.Api()  # a new one, since it keeps each run that it has read
        for name, upload in list(waiting.items()):
            lacking[name] = _lacking(api, upload)
            if lacking[name] is None:
                del waiting[name]
                yield name
        if not waiting:
            return
    raise LinkMoeError("the server lacks " + ", ".join(f"{name}'s {lacking[name]}" for name in waiting))


def _lacking(api: wandb.Api, upload: Upload) -> str | None:
    stored = api.run(upload.run_path)
    record, summary = upload.record, stored.summary_metrics
    if (stored.historyLineCount or 0) < upload.num_rows:
        return "curves"
    if not all(key in summary and math.isclose(float(summary[key]), value) for key, value in record.summary.items()):
        return "figures"
    if record.tables and not _has_tables(api, stored, list(record.tables)):
        return "tables"
    if upload.model is not None:
        upload.model.wait(_MOST_ANSWER_SECONDS)  # the one call that passes a refusal on
    return None if stored.state == "finished" else "end of the run"


def _has_tables(api: wandb.Api, stored: public.Run, names: list[str]) -> bool:
    """The client sends each as a file and as an artifact, and gives no handle on either."""
    paths = [stored.summary_metrics.get(name, {}).get("path") for name in names]
    if None in paths or {file.name for file in stored.files(paths) if file.size} != set(paths):
        return False
    return all(api.artifact_exists(f"{stored.entity}/{stored.project}/run-{stored.id}-{name}:latest") for name in names)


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
