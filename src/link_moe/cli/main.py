"""The `link-moe` command. Nothing heavy is imported until the arguments are known to be good."""

import gc
import io
import os
import signal
import sys
from importlib import import_module
from importlib.metadata import version
from itertools import islice

from link_moe.cli import query
from link_moe.cli.arguments import SWITCHES, TRUTHS, OneLineErrors, add_arguments
from link_moe.cli.console import notices_on_stderr
from link_moe.errors import LinkMoeError, unknown_name

_OWN_COMMANDS = {
    "run": "Train the experts and the gate on a graph, evaluate them, and save the mixture.",
    "recommend": "List the links that a run's graph most likely lacks, with the reasons.",
    "score": "Score pairs of nodes with a saved mixture.",
    "query": "Answer a question of several hops over typed links, with and, or and not.",
    "split": "Write the split that `run` would use, as a split folder.",
    "report": "Write what a run learned as one HTML page that opens offline.",
    "benchmark": "Compare methods over datasets and seeds: --config configs/benchmarks/default.yaml",
    "profile": "Measure how much a graph's links depend on its features and on its structure.",
    "experts": "List the installed experts.",
}
_LIGHTNING_COMMANDS = {
    "fit": "Train one expert, a gate or the end-to-end model with Lightning's CLI: --config experts/ncnc.yaml",
    "validate": "Measure what `fit` trained on the validation pairs.",
    "test": "Measure it on the test pairs.",
    "predict": "Write its scores as CSV.",
}
_COMMANDS = _OWN_COMMANDS | _LIGHTNING_COMMANDS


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
        with notices_on_stderr():
            _dispatch(command, rest)
    except LinkMoeError as error:
        print(f"link-moe: error: {' '.join(str(error).splitlines())}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("link-moe: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as after `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return 0


def _dispatch(command: str, rest: list[str]) -> None:
    if command in ("-h", "--help"):
        print(_overview())
    elif command == "--version":
        print(version("link-moe"))
    elif command in _LIGHTNING_COMMANDS:
        from link_moe.cli.lightning import run_lightning

        run_lightning(command, _configs_first(rest))
    elif command in _OWN_COMMANDS:
        parser = OneLineErrors(prog=f"link-moe {command}", description=_COMMANDS[command], print_config=None)
        if command == "query":
            query.add_arguments(parser)
        add_arguments(command, parser)
        given = parser.parse_args(_configs_first(_with_truths(rest))).as_dict()
        if command != "benchmark":  # which reads its own
            given.pop("config", None)
        if command == "query":  # which checks its text before the heavy imports
            query.query(**given)
        else:
            module = import_module(f"link_moe.cli.{'splitting' if command == 'split' else 'commands'}")
            getattr(module, command)(**given)
    else:
        raise unknown_name("command", command, _COMMANDS)


def _with_truths(arguments: list[str]) -> list[str]:
    """`--directed` alone means true. An optional value would swallow the DATA of `run --directed DATA`."""
    words = list(arguments)
    for place, word in reversed(list(enumerate(words))):
        if word in SWITCHES:
            has_value = "".join(words[place + 1 : place + 2]).lower() in TRUTHS
            words[place] += f"={TRUTHS[words.pop(place + 1).lower()] if has_value else True}".lower()
    return words


def _configs_first(arguments: list[str]) -> list[str]:
    """The parser lets a file override the flags before it, so `--data.source X --config Y` would ignore X."""
    configs: list[str] = []
    others: list[str] = []
    words = iter(arguments)
    for word in words:
        if word.partition("=")[0] in ("-c", "--config"):
            configs += [word] if "=" in word else [word, *islice(words, 1)]
        else:
            others.append(word)
    return configs + others


def _overview() -> str:
    commands = "\n".join(f"  {name:<11}{summary}" for name, summary in _COMMANDS.items())
    return (
        "usage: link-moe COMMAND [--help] ...\n\n"
        "Predict the missing links of a graph with a gated mixture of link predictors.\n\n"
        f"commands:\n{commands}\n\n"
        "example:\n  link-moe run demo --out runs/demo\n  link-moe recommend runs/demo --per-node 10 --out links.csv"
    )
