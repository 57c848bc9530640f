"""The commands and their flags. Nothing heavy is imported, so help and mistakes are answered at once."""

import re
import sys
from collections.abc import Callable
from importlib.metadata import version
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, NoReturn

from jsonargparse import ArgumentParser, Namespace

from link_moe.errors import LinkMoeError, one_line, unknown_name
from link_moe.queries.syntax import BEAM, PER_SHAPE, TOP

_SWITCHES = ("--directed", "--bipartite", "--header")
_TRUTHS = {"true": True, "yes": True, "false": False, "no": False}
_WANTED = {"int": "a whole number", "float": "a number", "bool": "true or false"}

_RUN = "The folder of a finished run."
_RUN_OR_DATA = "The folder of a finished run, or a file of links for the pretrained predictor."
_DATA = "A file of links (- for standard input), a split folder, a folder of triples or of OGB, or a name such as cora."
_OUT = "Where to write: CSV, or .tsv, .gz, .jsonl, .parquet or .xlsx by the name. By default standard output."
_ACCELERATOR = "auto uses a GPU if there is one; cpu declines it, and cuda insists on it."
_WANDB = "Log to this Weights & Biases project. It needs `wandb login`, or WANDB_MODE=offline."
_SCORE = (
    "A score is any real number, and higher is likelier: "
    "the log-odds of a link if links and non-links were equally common."
)


class Parser(ArgumentParser):
    """Its errors are one line."""

    def add(self, flag: str, metavar: str | None, help: str, type: Any = str, **more: Any) -> None:
        self.add_argument(flag, metavar=metavar, help=help, type=type, **more)

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        # An optional value that fails is reported twice: as what it should be, and as not being null.
        cause = re.sub(r"Does not validate .*? Errors: - | - Expected a <class 'NoneType'>.*", "", one_line(message))
        if found := re.match(
            r"Parser key \"(\w+)\": Expected a <class '(int|float|bool)'>(?:\. Got value:(.*))?", cause
        ):
            cause = f"--{found[1].replace('_', '-')} takes {_WANTED[found[2]]}" + f", not{found[3]}" * bool(found[3])
        raise LinkMoeError(cause) from ex

    def parse_path(self, path: Any, *arguments: Any, **keywords: Any) -> Namespace:
        """jsonargparse would read it in the system's encoding."""
        from link_moe.files import reading

        with reading(Path(path), "UTF-8 text"):
            text = (sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()).decode("utf-8-sig")
        return self.parse_string(text, path, *arguments, **keywords)


def parsed(command: str, arguments: list[str]) -> dict[str, Any]:
    """The values of one command's flags. `command` may also be `--help` or `--version`, which print and exit."""
    if command not in (*_COMMANDS, "-h", "--help", "--version"):
        raise unknown_name("command", command, _COMMANDS)
    parser = Parser(
        prog="link-moe",
        usage="link-moe COMMAND [--help] ...",
        description="Predict the missing links of a graph with a gated mixture of link predictors.",
        epilog="Try `link-moe recommend demo`, or `link-moe run demo` to train a more accurate mixture.",
        print_config=None,
    )
    parser.add_argument("--version", action="version", version=version("link-moe"))
    commands = parser.add_subcommands(required=False, title="commands")
    for name, (add_flags, summary) in _COMMANDS.items():
        own = Parser(description=summary, print_config=None)
        if add_flags and name == command:
            add_flags(own)
        commands.add_subcommand(name, own, help=summary)
        own.prog = f"link-moe {name}"
    try:
        return parser.parse_args([command, *configs_first(_with_truths(arguments))]).as_dict().get(command, {})
    except LinkMoeError as error:
        raise LinkMoeError(_reworded(str(error), command, arguments)) from error


def _reworded(cause: str, command: str, arguments: list[str]) -> str:
    if cause.startswith("the following arguments are required"):
        return cause.replace(f" {command}.", " ")
    if re.match("unrecognized arguments: [^-]", cause):  # a switch leaves a word that is no truth to be DATA
        values = [(flag, word) for flag, word in pairwise(arguments) if flag in _SWITCHES and word[:1] != "-"]
        for flag, word in sorted(values, key=lambda each: not cause.endswith(each[1])):
            if word.lower() not in _TRUTHS:
                return f"{flag} takes true or false, not {word!r}"
    return cause


def configs_first(arguments: list[str]) -> list[str]:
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


def _with_truths(arguments: list[str]) -> list[str]:
    """`--directed` alone means true. An optional value would swallow the DATA of `run --directed DATA`."""
    words = list(arguments)
    for place, word in reversed(list(enumerate(words))):
        if word in _SWITCHES:
            has_value = "".join(words[place + 1 : place + 2]).lower() in _TRUTHS
            words[place] += f"={_TRUTHS[words.pop(place + 1).lower()] if has_value else True}".lower()
    return words


def _run(parser: Parser) -> None:
    add = parser.add
    add("--out", "RUN", "The run folder; by default runs/ and the data's name. Repeat to resume.")
    _data(parser)
    add("--test-graph", "FOLDER", "A second graph, of unseen nodes, to test on: triples or a split folder.")
    add("--test-features", "FILE", "Of that graph's nodes, in the form of --features.")
    add(
        "--preset",
        "NAME",
        "fast, instant (pretrained), full (every built-in expert) or paper (its ten).",
        default="fast",
    )
    add("--experts", "A,B,C", "Experts by name, in place of the preset's.", str | list[str])
    add(
        "--negatives", "KIND", "What held-out links are ranked against: random, or heart (hard ones).", default="random"
    )
    options = "Constructor arguments by expert, and for the gate: '{ncn: {hidden_dim: 256}}'."
    add("--options", "YAML", options, dict[str, dict[str, Any]], default={})
    add("--budget", "MINUTES", "About how long the run may take on two cores. It decides which experts train.", float)
    links = "What the gate learns from: the valid links, or train for held-back training links, as OGB's rules ask."
    add("--gate-links", "PART", links, default="valid")
    add("--checkpoints", "FILE", "Experts that `fit` trained on these data, mixed as they are.", nargs="+")
    add("--accelerator", "NAME", _ACCELERATOR, default="auto")
    add("--precision", "NAME", "32-true or bf16-mixed; by default the first on a CPU and the second on a GPU.")
    _processes(parser)
    add("--wandb", "PROJECT", _WANDB)
    parser.add_argument("--config", action="config", metavar="FILE", help="A YAML file of these settings.")


def _recommend(parser: Parser) -> None:
    parser.epilog = f"Writes source,target,score, then rank, probability, the experts and the evidence. {_SCORE}"
    add = parser.add
    add("run", "RUN|DATA", _RUN_OR_DATA)
    add("--top", "K", "How many links in all; 100 if nothing else is asked for.", int)
    add("--per-node", "K", "How many for each node. With --top, the best of those.", int)
    parser.add_argument("--for", action="append", metavar="NODE", help="List for this node alone. May be repeated.")
    add("--relation", "NAME", "List typed links of this relation alone.")
    add("--among", "FILE", "Keep the targets to these ids, one on each line, and score all of those pairs.")
    add("--exclude", "FILE", "A table of pairs to leave out.")
    parser.add_argument("--include-known", action="store_true", help="Rank the known links too, and mark them.")
    missing = "The share of all true links that the graph is taken to lack. It sets the probabilities, not the order."
    add("--missing", "SHARE", missing, float, default=0.1)
    add("--out", "FILE", f"{_OUT} .graphml or .gexf adds the known links among the listed nodes.")
    _serving(parser)
    _kind(parser)
    _columns(parser, typed=False)
    _file(parser, "DATA or --graph")


def _score(parser: Parser) -> None:
    parser.epilog = f"Writes source,target,score. {_SCORE}"
    add = parser.add
    add("run", "RUN|DATA", _RUN_OR_DATA)
    add("--pairs", "FILE", "A table of source, target and, if typed, relation; - for standard input.", required=True)
    add("--out", "FILE", _OUT)
    add("--expert", "NAME", "One of the run's experts, or a heuristic, in place of the mixture.")
    parser.add_argument("--details", action="store_true", help="Add each expert's logit and weight.")
    _serving(parser)
    _kind(parser)
    _columns(parser)
    _file(parser, "DATA or, with a RUN, of --pairs")


def _evaluate(parser: Parser) -> None:
    parser.add("run", "RUN", _RUN)
    parser.add("--links", "FILE", "A table of the links that were found later.", required=True)
    parser.add("--top", "K", "The length of the list.", int, default=100)
    parser.add("--label", "COLUMN", "The column that is above 0 for links, or none if all rows are.", str | int)
    parser.add("--out", "FILE.json", "Also write the figures there.")
    parser.add("--accelerator", "NAME", _ACCELERATOR, default="auto")
    _columns(parser)
    _file(parser, "--links")


def _explain(parser: Parser) -> None:
    parser.add("run", "RUN", _RUN)
    parser.add("source", "SOURCE", "The id of one end. Put -- before ids that start with a dash.")
    parser.add("target", "TARGET", "The id of the other.")
    parser.add("--relation", "NAME", "For typed links.")
    parser.add("--out", "FILE", "Also draw it as .html, or write it as .json.")
    parser.add("--accelerator", "NAME", _ACCELERATOR, default="auto")


def _update(parser: Parser) -> None:
    parser.add("run", "RUN", _RUN)
    parser.add("--links", "FILE", "Links to add, with any weights, times or labels. Their nodes may be new.")
    parser.add("--remove", "FILE", "Links to take out first.")
    for role in ("time", "label", "weight"):
        parser.add(f"--{role}", "COLUMN", f"The {role}s' column, if it is not named as the run's was.", str | int)
    parser.add("--features", "FILE", "Rows for new nodes, or in place of earlier rows.")
    _sides(parser)
    _columns(parser)
    _file(parser, "the files of links")


def _serve(parser: Parser) -> None:
    parser.epilog = "An address other than this machine's own needs a token in $LINK_MOE_TOKEN."
    parser.add("run", "RUN", _RUN)
    parser.add("--host", "ADDRESS", "The address to listen on.", default="127.0.0.1")
    parser.add("--port", "N", "The port, or 0 for any free one.", int, default=8000)
    parser.add_argument(
        "--allow-host", action="append", metavar="NAME", help="A further name of this server. May be repeated."
    )
    parser.add("--accelerator", "NAME", _ACCELERATOR, default="auto")


def _query(parser: Parser) -> None:
    parser.epilog = (
        "In a query, `X -> r` is the tails that relation r links X to, and `X <- r` the heads. Combine them with "
        'and, or, not and parentheses, and quote a name with spaces: "hay fever" <- treats and not nausea <- causes. '
        "Writes answer,score,proved,chain. A score lies between 0 and 1."
    )
    add = parser.add
    add("run", "RUN", "The folder of a finished run on typed links.")
    add("text", "QUERY", "In quotes, for the shell's sake.", nargs="?")
    add("--engine", "NAME", "beam (the default) searches over single links; fuzzy projects whole sets with nbfnet.")
    add("--expert", "NAME", "For the beam, one expert or heuristic in place of the mixture.")
    add("--beam", "K", "How many uncertain entities a step goes on from.", int, default=BEAM)
    add("--top", "K", "How many answers to list.", int, default=TOP)
    add("--graph", "FILE", "Triples with new entities, or a folder of them, to ask in place of the run's.")
    add("--encoding", "NAME", "Of that graph, such as cp1252 or utf-16.", default="utf-8")
    add("--train", "STEPS", "First train the fuzzy engine on sampled queries, and save it.", int)
    evaluate = "In place of a QUERY, measure the engine on sampled queries that need a test link, or a valid one."
    add("--evaluate", "PART", evaluate, nargs="?", const="test")
    add("--per-shape", "N", "Queries to evaluate on.", int, default=PER_SHAPE)
    add("--out", "FILE", _OUT)


def _split(parser: Parser) -> None:
    parser.add("--out", "FOLDER", "A new or empty folder.", required=True)
    _data(parser)


def _report(parser: Parser) -> None:
    parser.add("run", "RUN", _RUN)
    parser.add("--out", "FILE", "Where to write; by default report.html in the run.")


def _benchmark(parser: Parser) -> None:
    add = parser.add
    add("--config", "FILE", "A YAML file of datasets, seeds and methods.", required=True)
    add("--out", "FOLDER", "Configurations in one folder share their experts.", default="runs/benchmark")
    add("--datasets", "A,B", "In place of the file's. Those that it lists keep their settings.")
    add("--seeds", "0,1", "In place of the file's.")
    add("--wandb", "PROJECT", _WANDB)


def _profile(parser: Parser) -> None:
    parser.add("data", "DATA", f"{_DATA} Several are also clustered.", nargs="+")
    parser.add("--out", "FOLDER", "For the table and the heat map. Repeat to resume.", default="runs/profile")
    parser.add("--seeds", "0,1", "Each chooses the split of an edge list, and all else.", default="0,1,2")
    _reading(parser)


def _data(parser: Parser) -> None:
    parser.add("data", "DATA", _DATA)
    _reading(parser)
    parser.add("--seed", "N", "Chooses the split of an edge list, and all else.", int, default=0)


def _reading(parser: Parser) -> None:
    parser.add("--features", "FILE", "A table of nodes, or a .npy or .npz matrix whose row i belongs to the id i.")
    _kind(parser)
    parser.add_argument(
        "--repeats",
        action="store_true",
        default=None,
        help="With --time: predict the next events, old partners included.",
    )
    parser.add("--graph-id", "COLUMN", "For many small graphs: the column that says which one a row is of.", str | int)
    parser.add("--targets", "FILE", "With --graph-id: links to predict, which are never shown as structure.")
    _columns(parser)
    _file(parser, "DATA")


def _kind(parser: Parser) -> None:
    _switch(parser, "--directed", "Whether a link runs from its source to its target")
    _switch(parser, "--bipartite", "Whether sources and targets are two kinds of node")
    parser.add("--time", "COLUMN", "The column of times. The oldest links then train, and later ones test.", str | int)
    parser.add("--label", "COLUMN", "The column that is above 0 for links, or none if all rows are.", str | int)
    parser.add("--non-links", "FILE", "Pairs that are known not to be links.")
    parser.add("--weight", "COLUMN", "The column of weights, or none; by default one with a usual name.", str | int)
    _sides(parser)
    parser.add("--text-model", "NAME", "Embed the features' text with this sentence model, which may be downloaded.")


def _sides(parser: Parser) -> None:
    parser.add("--source-features", "FILE", "As --features, for the sources of a two-sided graph alone.")
    parser.add("--target-features", "FILE", "For its targets, likewise.")


def _columns(parser: Parser, typed: bool = True) -> None:
    add = parser.add
    add("--source", "COLUMN", "The column of sources, by name or by number from 1, if it has no usual name.", str | int)
    add("--target", "COLUMN", "The column of targets, likewise.", str | int)
    if typed:
        add("--relation", "COLUMN", "The column of relations, likewise, for typed links.", str | int)


def _file(parser: Parser, which: str) -> None:
    parser.add("--format", "NAME", f"The format of {which} in place of its suffix's, such as csv or adjlist.")
    parser.add("--separator", "TEXT", "What stands between its cells, such as :: or tab.")
    _switch(parser, "--header", "Whether its first row names the columns")
    parser.add("--encoding", "NAME", "Of the text files, such as cp1252 or utf-16.", default="utf-8")


def _serving(parser: Parser) -> None:
    parser.add("--graph", "FILE", "Use this graph, whose nodes may be unseen, in place of the run's.")
    parser.add("--features", "FILE", "Of the nodes of DATA, or of that graph if the run learned from features.")
    parser.add("--accelerator", "NAME", _ACCELERATOR, default="auto")
    _processes(parser)


def _processes(parser: Parser) -> None:
    parser.add("--devices", "N", "The processes on each machine, each with one GPU or with a share of the cores.", int)
    parser.add("--num-nodes", "M", "The machines, under torchrun or SLURM.", int)


def _switch(parser: Parser, flag: str, meaning: str) -> None:
    parser.add(flag, "true|false", f"{meaning}; by default as the data say.", bool | None)


LIGHTNING_COMMANDS = {
    "fit": "Train one expert, a gate or the end-to-end model with Lightning's CLI: --config experts/ncnc.yaml",
    "validate": "Measure what `fit` trained on the validation pairs.",
    "test": "Measure it on the test pairs.",
    "predict": "Write its scores as CSV.",
}
_COMMANDS: dict[str, tuple[Callable[[Parser], None] | None, str]] = {
    "run": (_run, "Train the experts and the gate on a graph, evaluate them, and save the mixture."),
    "recommend": (_recommend, "List the links that a graph most likely lacks, with the reasons."),
    "score": (_score, "Score pairs of nodes, with a saved mixture or the pretrained predictor."),
    "explain": (_explain, "Say why a pair gets its score."),
    "evaluate": (_evaluate, "Judge a run on links that were found later."),
    "update": (_update, "Add links, nodes and features to a run, or remove links, without training."),
    "serve": (_serve, "Answer over HTTP, with a page to explore the links."),
    "query": (_query, "Answer a query of several hops over typed links, with and, or and not."),
    "split": (_split, "Write the split that `run` would use, as a split folder."),
    "report": (_report, "Write what a run learned as one HTML page that opens offline."),
    "benchmark": (_benchmark, "Compare methods over datasets and seeds: --config configs/benchmarks/default.yaml"),
    "profile": (_profile, "Measure how much a graph's links depend on its features and on its structure."),
    "experts": (None, "List the installed experts."),
    **{name: (None, summary) for name, summary in LIGHTNING_COMMANDS.items()},
}
