"""Tables and progress bars."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from link_moe.progress import hearing_portions

log = logging.getLogger(__name__)

_QUIET_SECONDS = 60  # between the lines that stand in for a bar


def print_table(rows: Sequence[Sequence[str]], numbers: bool = False) -> None:
    """Plain columns that are never cut to the terminal's width. `numbers` sets all but the first to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    sides = [">" if column and numbers else "<" for column in range(len(widths))]
    for row in rows:
        print("  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths, strict=True)).rstrip())


def printable(text: str) -> str:
    """An id must not send commands to the terminal."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


class Stage:
    """How far one stage has come. The time left goes by the pace since its first news, before which it prepares."""

    def __init__(self, most_steps: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.most_steps, self.clock, self.start = max(most_steps, 1), clock, clock()
        self.steps, self.share, self._due = 0, 0.0, self.start
        self._first: tuple[float, float] | None = None

    def reach(self, within_step: float) -> None:
        """A step is never done before it says so, and the share never falls."""
        if (share := min((self.steps + 0.9 * within_step) / self.most_steps, 1)) > self.share:
            now, self.share = self.clock(), share
            then, done = self._first = self._first or (now, share)
            self._due = now + (now - then) * (1 - share) / (share - done) if share > done else now

    def advance(self) -> None:
        self.steps += 1
        self.reach(0)

    def __str__(self) -> str:
        left = self._due - self.clock()
        return "" if left < 1 else f"about {left:.0f} s left" if left < 100 else f"about {left / 60:.0f} min left"


@contextmanager
def progress(label: str, most_steps: int) -> Iterator[Callable[[], None]]:
    """A bar on a terminal, and elsewhere a line a minute. Both get one line when the stage is done."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    console, stage = Console(stderr=True), Stage(most_steps)
    name, left = (TextColumn(text, markup=False) for text in ("{task.description:<11}", "{task.fields[stage]!s}"))
    is_shown, told = console.is_terminal and log.isEnabledFor(logging.INFO), stage.start

    def show(change: Callable[..., None], *arguments: float) -> None:
        nonlocal told
        change(*arguments)
        bar.update(task, completed=stage.share)
        if not is_shown and str(stage) and stage.clock() > told + _QUIET_SECONDS:
            told = stage.clock()
            log.info("%-11s %.0f%% done, %s", label, 100 * stage.share, stage)

    columns = name, BarColumn(), TimeElapsedColumn(), left
    with Progress(*columns, console=console, transient=True, disable=not is_shown) as bar:
        task = bar.add_task(label, total=1, stage=stage)
        with hearing_portions(partial(show, stage.reach)):
            yield partial(show, stage.advance)
    log.info("%-11s done in %.1f s", label, stage.clock() - stage.start)
