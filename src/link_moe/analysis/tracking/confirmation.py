"""Asking the server whether it has an upload.

`Run.finish` raises only when its time is up. It returns as usual after the server has refused the stream of curves
and figures, a file or an artifact.
"""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

import wandb
from wandb.apis import public

from link_moe.analysis.tracking.records import Record
from link_moe.errors import LinkMoeError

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
