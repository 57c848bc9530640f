"""Sending finished runs to Weights & Biases."""

import logging
import re
from pathlib import Path
from uuid import uuid4

import pandas as pd
import wandb

from link_moe.analysis.tracking.records import STEP, Record, records_of
from link_moe.digests import digest
from link_moe.errors import LinkMoeError, one_line
from link_moe.files import read_json, write_json
from link_moe.mixture.folder import RunFolder
from link_moe.mixture.settings import GATE

log = logging.getLogger(__name__)

_WITHOUT_SERVER = ("offline", "dryrun", "disabled")
_MOST_UPLOAD_SECONDS = 1800
_LONGEST_TITLE = 80  # an artifact's name has at most 128 characters


class Tracker:
    """Make one before training: it refuses a project that cannot be logged to, and never prompts."""

    def __init__(self, project: str) -> None:
        if not project.strip():
            raise LinkMoeError("--wandb: the project's name is empty")
        try:
            # Training is over by the time of logging, so the console and the machine's load would say nothing.
            self._settings = wandb.Settings(
                project=project,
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
        self._destination = [found.mode, found.base_url, found.entity, found.sweep_id and found.run_id, project]

    def log(self, run: Path, title: str, **tables: pd.DataFrame) -> None:
        """One group of W&B runs, unless they were sent before. A failure is only a warning."""
        try:
            if not self._disabled:
                self._log(RunFolder(run), title[:_LONGEST_TITLE], tables)
        except Exception as error:
            cause = one_line(error)
            log.warning("%s: is saved, but was not logged to W&B (%s); repeat the command to try again", run, cause)

    def _log(self, folder: RunFolder, title: str, tables: dict[str, pd.DataFrame]) -> None:
        manifest, receipts = folder.manifest(), folder.path / "wandb.json"
        group = f"{title}-{digest(manifest['models'], manifest['digests'])[:8]}"
        key = digest(self._destination, group, [table.to_csv() for table in tables.values()])
        sent = read_json(receipts) if receipts.exists() else {}
        if GATE in sent.setdefault(key, []):
            log.info("already logged to W&B as the group %s; delete %s to log it again", group, receipts)
            return
        records = records_of(folder, tables)
        for record in records[-1:] if self._in_sweep else records:  # a sweep's trial is one W&B run
            if record.name not in sent[key]:
                place = self._send(record, group, title)
                sent[key].append(record.name)
                write_json(receipts, sent)
        log.info("logged to W&B as the group %s, in %s", group, place)

    def _send(self, record: Record, group: str, title: str) -> str:
        """Returns where it went."""
        run = wandb.init(
            id=None if self._in_sweep else uuid4().hex[:12],  # else WANDB_RUN_ID would make them all one run
            name=record.name,
            group=group,
            job_type=GATE if record.name == GATE else "expert",
            config=record.config,
            settings=self._settings.model_copy(),
        )
        status = 1
        try:  # the run's own context manager would print a traceback
            _fill(run, record, title)
            status = 0
            return str(run.settings.wandb_dir if run.offline else run.project_url)
        finally:
            run.finish(status)


def _fill(run: wandb.Run, record: Record, title: str) -> None:
    for key in {key for row in record.history for key in row} - {STEP}:
        run.define_metric(key, step_metric=STEP)
    for row in record.history:
        run.log(row)
    if record.tables:
        run.log({name: wandb.Table(dataframe=table) for name, table in record.tables.items()})
    run.summary.update(record.summary)
    if record.files:
        model = wandb.Artifact(re.sub(r"[^A-Za-z0-9_.-]", "-", title) + "-mixture", type="model")
        for name, file in record.files.items():
            model.add_file(str(file), name)
        run.log_artifact(model)
