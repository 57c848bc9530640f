"""The arguments of link-moe's own commands."""

import re
import sys
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from jsonargparse import ArgumentParser, Namespace

from link_moe.errors import LinkMoeError, one_line

SWITCHES = ("--directed", "--bipartite", "--header")
TRUTHS = {"true": True, "yes": True, "false": False, "no": False}
_DATA = "A file of links (- for standard input), a split folder, a folder of triples or of OGB, or a name such as cora."
_OUT = "Where to write: CSV, or .tsv, .gz, .jsonl, .parquet or .xlsx by the name. By default CSV on standard output."
_ACCELERATOR = "cpu, cuda, or auto for a GPU if there is one."
_WANDB = "Log to this Weights & Biases project. It needs `wandb login`, or WANDB_MODE=offline."
_SCORE = (
    "A score is any real number, and higher is likelier: "
    "the log-odds of a link if links and non-links were equally common."
)


def add_arguments(command: str, parser: ArgumentParser) -> None:
    adders = {
        "run": _run,
        "recommend": _recommend,
        "score": _score,
        "split": _split,
        "report": _report,
        "benchmark": _benchmark,
        "profile": _profile,
    }
    if command in adders:
        adders[command](parser)


def _run(parser: ArgumentParser) -> None:
    add = partial(parser.add_argument, type=str)
    add("--out", metavar="RUN", help="The run folder; by default runs/ and the data's name. Repeat to resume.")
    _data(parser)
    add(
        "--test-graph",
        dest="test_graph",
        metavar="FOLDER",
        help="A second graph, of unseen nodes, to take the test figures on: triples or a split folder.",
    )
    add(
        "--test-features",
        dest="test_features",
        metavar="FILE",
        help="Of that graph's nodes, in the form of --features.",
    )
    add("--preset", default="fast", help="The set of experts: fast, full (all that are built in) or paper (its ten).")
    add("--experts", type=str | list[str], metavar="A,B,C", help="Experts by name, in place of the preset's.")
    add("--negatives", default="random", help="What held-out links are ranked against: random, or heart (hard ones).")
    add(
        "--options",
        type=dict[str, dict[str, Any]],
        default={},
        metavar="YAML",
        help="Constructor arguments by expert, and for the gate: '{ncn: {hidden_dim: 256}}'.",
    )
    add(
        "--gate-links",
        dest="gate_links",
        default="valid",
        help="What the gate learns from: the valid links, or train for held-back training links, as OGB's rules ask.",
    )
    add("--checkpoints", nargs="+", metavar="FILE", help="Experts that `fit` trained on these data, mixed as they are.")
    add("--accelerator", default="cpu", help=_ACCELERATOR)
    add("--precision", help="32-true or bf16-mixed; by default the first on a CPU and the second on a GPU.")
    add("--wandb", metavar="PROJECT", help=_WANDB)
    parser.add_argument("--config", action="config", metavar="FILE", help="A YAML file of these settings.")


def _recommend(parser: ArgumentParser) -> None:
    parser.epilog = f"Writes source,target,score, then rank, probability, the experts and the evidence. {_SCORE}"
    add = partial(parser.add_argument, type=str)
    add("run", metavar="RUN", help="The folder of a finished run.")
    add("--top", type=int, metavar="K", help="How many links in all; 100 if nothing else is asked for.")
    add(
        "--per-node",
        dest="per_node",
        type=int,
        metavar="K",
        help="How many for each node. With --top, the best of those.",
    )
    parser.add_argument("--for", action="append", metavar="NODE", help="List for this node alone. May be repeated.")
    add("--relation", metavar="NAME", help="List typed links of this relation alone.")
    add(
        "--missing",
        type=float,
        default=0.1,
        metavar="SHARE",
        help="The share of all true links that the graph is taken to lack. It sets the probabilities, not the order.",
    )
    add("--out", metavar="FILE", help=f"{_OUT} .graphml or .gexf adds the known links among the listed nodes.")
    _serving(parser)
    _file(parser, "--graph")


def _score(parser: ArgumentParser) -> None:
    parser.epilog = f"Writes source,target,score. {_SCORE}"
    add = partial(parser.add_argument, type=str)
    add("run", metavar="RUN", help="The folder of a finished run.")
    add(
        "--pairs",
        required=True,
        metavar="FILE",
        help="A table with the columns source, target and, if typed, relation; - for standard input.",
    )
    add("--out", metavar="FILE", help=_OUT)
    add("--expert", metavar="NAME", help="One of the run's experts, or a heuristic, in place of the mixture.")
    parser.add_argument("--details", action="store_true", help="Add each expert's logit and weight.")
    _serving(parser)
    _columns(parser)
    _file(parser, "--pairs")


def _split(parser: ArgumentParser) -> None:
    parser.add_argument("--out", type=str, required=True, metavar="FOLDER", help="A new or empty folder.")
    _data(parser)


def _report(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=str, metavar="RUN", help="The folder of a finished run.")
    parser.add_argument("--out", type=str, metavar="FILE", help="Where to write; by default report.html in the run.")


def _benchmark(parser: ArgumentParser) -> None:
    add = partial(parser.add_argument, type=str)
    add("--config", required=True, metavar="FILE", help="A YAML file of datasets, seeds and methods.")
    add("--out", default="runs/benchmark", metavar="FOLDER", help="Configurations in one folder share their experts.")
    add("--datasets", metavar="A,B", help="In place of the file's. Those that it lists keep their settings.")
    add("--seeds", metavar="0,1", help="In place of the file's.")
    add("--wandb", metavar="PROJECT", help=_WANDB)


def _profile(parser: ArgumentParser) -> None:
    add = partial(parser.add_argument, type=str)
    add("data", nargs="+", metavar="DATA", help=f"{_DATA} Several are also clustered.")
    add("--out", default="runs/profile", metavar="FOLDER", help="For the table and the heat map. Repeat to resume.")
    add("--seeds", default="0,1,2", metavar="0,1", help="Each chooses the split of an edge list, and all else.")
    _features_read(parser)


def _data(parser: ArgumentParser) -> None:
    add = partial(parser.add_argument, type=str)
    add("data", metavar="DATA", help=_DATA)
    _features_read(parser)
    add("--seed", type=int, default=0, metavar="N", help="Chooses the split of an edge list, and all else.")


def _features_read(parser: ArgumentParser) -> None:
    add = partial(parser.add_argument, type=str)
    add(
        "--features", metavar="FILE", help="A table of nodes, or a .npy or .npz matrix whose row i belongs to the id i."
    )
    _switch(parser, "--directed", "Whether a link runs from its source to its target")
    _switch(parser, "--bipartite", "Whether sources and targets are two kinds of node")
    add(
        "--time",
        type=str | int,
        metavar="COLUMN",
        help="The column of times. The oldest links then train, and later ones test.",
    )
    add(
        "--label",
        type=str | int,
        metavar="COLUMN",
        help="The column that is above 0 for links, or none if all rows are.",
    )
    _columns(parser)
    _file(parser, "DATA")


def _columns(parser: ArgumentParser) -> None:
    add = partial(parser.add_argument, type=str | int, metavar="COLUMN")
    add("--source", help="The column of sources, by name or by number from 1, if it has no usual name.")
    add("--target", help="The column of targets, likewise.")
    add("--relation", help="The column of relations, likewise, for typed links.")


def _switch(parser: ArgumentParser, flag: str, meaning: str) -> None:
    parser.add_argument(flag, type=bool | None, metavar="true|false", help=f"{meaning}; by default as the data say.")


def _file(parser: ArgumentParser, which: str) -> None:
    add = partial(parser.add_argument, type=str)
    add("--format", metavar="NAME", help=f"The format of {which} in place of its suffix's, such as csv or adjlist.")
    add("--separator", metavar="TEXT", help="What stands between its cells, such as :: or tab.")
    _switch(parser, "--header", "Whether its first row names the columns")
    parser.add_argument(
        "--encoding", type=str, default="utf-8", metavar="NAME", help="Of the text files, such as cp1252 or utf-16."
    )


def _serving(parser: ArgumentParser) -> None:
    add = partial(parser.add_argument, type=str)
    add("--graph", metavar="FILE", help="Use this graph, whose nodes may be unseen, in place of the run's.")
    add("--features", metavar="FILE", help="Of that graph's nodes, if the run learned from features.")
    add("--accelerator", default="cpu", help=_ACCELERATOR)


class OneLineErrors(ArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        # An optional value that fails is reported twice: as what it should be, and as not being null.
        cause = re.sub(r"Does not validate .*? Errors: - | - Expected a <class 'NoneType'>.*", "", one_line(message))
        cause = re.sub(r"^Parser key \"(\w+)\": Expected a <class '(int|float)'>\. Got value:", _number_wanted, cause)
        raise LinkMoeError(cause) from ex

    def parse_path(self, path: Any, *arguments: Any, **keywords: Any) -> Namespace:
        """jsonargparse would read it in the system's encoding."""
        from link_moe.files import reading

        with reading(Path(path), "UTF-8 text"):
            text = (sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()).decode("utf-8-sig")
        return self.parse_string(text, path, *arguments, **keywords)


def _number_wanted(match: re.Match[str]) -> str:
    return f"--{match[1].replace('_', '-')} takes {'a whole number' if match[2] == 'int' else 'a number'}, not"
