"""How long work tells its caller that it is getting on."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import TypeVar

log = logging.getLogger(__name__)

# `with progress(label, most_steps) as advance:` shows one stage.
Progress = Callable[[str, int], AbstractContextManager[Callable[[], None]]]
SLOW_ABOVE = 50_000  # with more links, the preparations take long enough to be stages of their own
Row = dict[str, float]  # of a training curve
RowListener = Callable[[Row], None]


@contextmanager
def logged_progress(label: str, most_steps: int) -> Iterator[Callable[[], None]]:
    log.info("%s", label)
    yield lambda: None


Item = TypeVar("Item")
_listener: ContextVar[Callable[[float], None] | None] = ContextVar("listener", default=None)


@contextmanager
def hearing_portions(listener: Callable[[float], None]) -> Iterator[None]:
    """It is told what share of the step in hand is done. A step with several loops starts from 0 in each."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def portions(items: Sequence[Item]) -> Iterator[Item]:
    """The items of a long loop, each of which is an equal share of its work. A loop within divides that share."""
    if (outer := _listener.get()) is None:
        yield from items
        return
    try:
        for done, item in enumerate(items):
            _listener.set(partial(_tell, outer, done, len(items)))
            yield item
            if len(items) > 1:
                outer((done + 1) / len(items))
    finally:
        if getattr(_listener.get(), "args", [None])[0] is outer:  # a loop that was left may be closed much later
            _listener.set(outer)


def _tell(listener: Callable[[float], None], done: int, count: int, share: float) -> None:
    listener((done + share) / count)
