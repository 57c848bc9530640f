"""How long work tells its caller that it is getting on."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from link_moe.nn.curves import RowListener
from link_moe.nn.options import Options

log = logging.getLogger(__name__)

# `with progress(label, most_steps) as advance:` shows one stage.
Progress = Callable[[str, int], AbstractContextManager[Callable[[], None]]]


@dataclass(frozen=True)
class Outline:
    """What tells a run from others before it has trained. Its manifest will say the same."""

    folder: Path
    data: str
    seed: int
    package_version: str
    options: dict[str, Options]  # each expert's, and the gate's
    expert_recipes: dict[str, str]
    pair_digests: dict[str, str]


# `watcher(outline, name)` is called as a model starts to train, and returns what hears the rows of its curves.
Watcher = Callable[[Outline, str], RowListener | None]


@contextmanager
def logged_progress(label: str, most_steps: int) -> Iterator[Callable[[], None]]:
    log.info("%s", label)
    yield lambda: None
