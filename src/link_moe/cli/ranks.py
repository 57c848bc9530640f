"""How many processes a launcher has started, and which of them reports."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from link_moe.errors import LinkMoeError

_SECONDS_FOR_RANK_0 = 5


def tasks_started() -> int:
    """Only srun describes a step. What is typed in the shell of `srun --pty` runs once, whatever the step's size."""
    return 1 if os.isatty(0) else int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))


def processes_launched() -> int:
    """By torchrun or by srun."""
    return int(os.environ.get("WORLD_SIZE") or tasks_started())


def require_launched(devices: int, nodes: int, flags: tuple[str, str]) -> None:
    """Or each process would work alone and all would write to one folder, or some would wait for ever."""
    if (count := processes_launched()) not in (1, devices * nodes):
        raise LinkMoeError(f"{count} processes were launched, but {flags[0]} times {flags[1]} is {devices * nodes}")


def not_started(nodes: int, flag: str) -> LinkMoeError:
    return LinkMoeError(f"{flag} is {nodes}, but only one process was started; start them all with srun or torchrun")


@contextmanager
def rank_zero_speaks(rank: Callable[[], int]) -> Iterator[None]:
    """Another rank reports only an error that rank 0 does not share, and so has not ended the job for."""
    log = logging.getLogger("link_moe")
    level = log.level
    if rank():
        log.setLevel(logging.ERROR)
    try:
        yield
    except LinkMoeError as error:
        if not rank():
            raise
        time.sleep(_SECONDS_FOR_RANK_0)
        raise LinkMoeError(f"rank {rank()}: {error}") from error
    finally:
        log.setLevel(level)
