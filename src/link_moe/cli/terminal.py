"""Tables and progress bars."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

log = logging.getLogger(__name__)


def print_table(rows: Sequence[Sequence[str]], numbers: bool = False) -> None:
    """Plain columns that are never cut to the terminal's width. `numbers` sets all but the first to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    sides = [">" if column and numbers else "<" for column in range(len(widths))]
    for row in rows:
        print("  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths, strict=True)).rstrip())


def printable(text: str) -> str:
    """An id must not send commands to the terminal."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


@contextmanager
def progress(label: str, most_steps: int) -> Iterator[Callable[[], None]]:
    """A bar on a terminal, and everywhere one line when the stage is done."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    console, start = Console(stderr=True), time.monotonic()
    columns = TextColumn("{task.description:<11}", markup=False), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(label, total=most_steps)
        yield lambda: bar.advance(task)
    log.info("%-11s done in %.1f s", label, time.monotonic() - start)
