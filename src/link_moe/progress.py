"""How long work tells its caller that it is getting on."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

log = logging.getLogger(__name__)

# `with progress(label, most_steps) as advance:` shows one stage.
Progress = Callable[[str, int], AbstractContextManager[Callable[[], None]]]
Row = dict[str, float]  # of a training curve
RowListener = Callable[[Row], None]


@contextmanager
def logged_progress(label: str, most_steps: int) -> Iterator[Callable[[], None]]:
    log.info("%s", label)
    yield lambda: None
