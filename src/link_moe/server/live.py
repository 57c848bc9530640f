"""The newest state of a run that may be updated while it is served."""

import gc
import logging
import threading
from collections.abc import Callable
from pathlib import Path

from link_moe.errors import LinkMoeError
from link_moe.run.folder import MANIFEST, Run
from link_moe.server.answers import Answers
from link_moe.serving.session import Session
from link_moe.tasks.dataset import ReadOptions

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LOOKS = 0.5


class Live:
    """A request keeps the `answers` that it started with, and a new state takes their place only once it is ready."""

    def __init__(self, load: Callable[[], Answers], stamp: Callable[[], object]) -> None:
        self._load, self._stamp, self._seen = load, stamp, stamp()
        self.answers, self.loads = load(), 1

    @classmethod
    def following(cls, folder: str, accelerator: str = "auto") -> "Live":
        def load() -> Answers:
            run = Run.open(folder)
            return Answers(run.session(accelerator), run.split.reading)

        def stamp() -> bytes | None:
            try:
                return Path(folder, MANIFEST).read_bytes()
            except OSError:
                return None

        return cls(load, stamp)

    @classmethod
    def fixed(cls, session: Session, like: ReadOptions) -> "Live":
        return cls(lambda: Answers(session, like), lambda: None)

    def refresh(self) -> None:
        if (stamp := self._stamp()) == self._seen:
            return
        self._seen = stamp
        try:
            self.answers, self.loads = self._load(), self.loads + 1
        except LinkMoeError as error:
            log.warning("%s; still serving the run as it was", error)
            return
        gc.collect()  # the old graph and its caches are cycles
        log.info("took up the changed run")

    def watch(self, stop: threading.Event) -> None:
        while not stop.wait(_SECONDS_BETWEEN_LOOKS):
            self.refresh()
