"""The `link-moe` command. Nothing heavy is imported until the arguments are known to be good."""

import gc
import io
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from link_moe.cli import commands
from link_moe.cli.arguments import LIGHTNING_COMMANDS, configs_first, parsed
from link_moe.errors import LinkMoeError, flags_spelled

log = logging.getLogger("link_moe")


def program() -> int:
    """`main`, with settings that suit a process of its own."""
    # Idle threads would spin for milliseconds after each small operation, and starve a second process.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    gc.set_threshold(100_000)  # importing torch makes a million lasting objects, and each full sweep visits them all
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # Windows gives a pipe or a file an encoding that lacks most ids
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
    try:
        return main()
    finally:
        gc.freeze()


def main(arguments: list[str] | None = None) -> int:
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        with _notices_on_stderr():
            _dispatch(command, rest)
    except LinkMoeError as error:
        print(f"link-moe: error: {' '.join(str(error).splitlines())}", file=sys.stderr)
        return 2
    except RuntimeError as error:
        if not isinstance(error, getattr(sys.modules.get("torch"), "OutOfMemoryError", ())):
            raise
        print("link-moe: error: the GPU's memory ran out; give --accelerator cpu", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("link-moe: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as after `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return 0


def _dispatch(command: str, rest: list[str]) -> None:
    if command in LIGHTNING_COMMANDS:
        _announce(command, rest)
        from link_moe.cli.lightning import run_lightning

        return run_lightning(command, configs_first(rest))
    given = parsed(command, rest)
    _announce(command, rest)
    if command == "run":
        del given["config"]  # its settings are among the others
    with flags_spelled(lambda name, value: None):  # as they are, also within the functions that Python's users call
        return getattr(commands, command)(**given)


def _announce(command: str, rest: list[str]) -> None:
    """The libraries take seconds to load, so the first line comes before them."""
    is_quick = command == "experts" or any(word in ("-h", "--print_config") or "help" in word for word in rest)
    if not is_quick and all(os.environ.get(rank, "0") == "0" for rank in ("RANK", "LOCAL_RANK", "SLURM_PROCID")):
        log.info("starting link-moe %s", command)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, because a progress bar swaps it to keep notices above itself.
        print(("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage(), file=sys.stderr)


@contextmanager
def _notices_on_stderr() -> Iterator[None]:
    handler, level = _Notices(), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
