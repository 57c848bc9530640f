"""The W&B client, set up for one project."""

import shutil
from pathlib import Path
from typing import Any

import wandb
from wandb.apis.public import RunNotFoundError

from link_moe.errors import LinkMoeError, one_line
from link_moe.mixture.settings import GATE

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
