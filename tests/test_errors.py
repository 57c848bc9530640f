"""Errors and notices name the arguments of whoever called: Python's, `run`'s, or those of Lightning's CLI."""

import ast
import inspect
import logging
import re
from pathlib import Path

import pandas as pd
import pytest

import link_moe
from link_moe import LinkDataModule, LinkMoeError, Mixture, analysis
from link_moe.errors import as_argument, flags_spelled
from tests.support import RING, quick, write_rows

SOURCE = Path(link_moe.__file__).parent
ONLY_ON_THE_COMMAND_LINE = {"--wandb", "--allow-host"}


def flags_in_messages():
    texts = (
        node.value
        for path in SOURCE.rglob("*.py")
        if path.parent.name != "cli"
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
    return {
        flag
        for text in texts
        for flag in re.findall(r"(?<![\w-])--[a-z][a-z-]*(?![\w-]|\.\w)", re.sub("`.*?`", "", text))
    }


def in_python(message, *given):
    with flags_spelled(as_argument, given):
        return str(LinkMoeError(message))


def test_every_flag_in_a_message_is_an_argument_in_python_and_a_flag_of_a_command():
    functions = (
        link_moe.fit,
        Mixture.score,
        Mixture.recommend,
        Mixture.add,
        Mixture.serve,
        link_moe.query,
        analysis.fingerprint,
    )
    arguments = {f"`{name}`" for function in functions for name in inspect.signature(function).parameters}
    flags = flags_in_messages()
    assert len(flags) > 20
    assert {in_python(flag) for flag in flags - ONLY_ON_THE_COMMAND_LINE} <= arguments
    assert flags <= set(re.findall(r'"(--[a-z-]+)"', (SOURCE / "cli" / "arguments.py").read_text("utf-8")))


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("--per-node takes a number", "`per_node` takes a number"),
        ("--checkpoints needs --gate-links valid: so", '`checkpoints` needs gate_links="valid": so'),
        (
            "the run's ids; --bipartite false overrides the data's",
            "the run's ids; bipartite=False overrides the data's",
        ),
        ("say --bipartite true or false", "say bipartite=True or False"),
        ("say --header true or --header false", "say header=True or header=False"),
        ("say --label 'is it'; else --label none reads all", """say label='is it'; else label="none" reads all"""),
        ("add --time 3", "add time=3"),
        ("are missing (--missing). So", "are missing (`missing`). So"),
        ("use --source and --target to choose", "use `source` and `target` to choose"),
    ],
)
def test_a_flag_and_its_value_are_spelled_as_an_argument(message, expected):
    assert in_python(message) == expected


@pytest.mark.parametrize("text", ["--top", "a --top b", "it's --top 3", """'" --top \\""", "` --top"])
def test_the_users_own_text_stays(text):
    assert in_python(f"node {text!r} is unknown; raise --beam") == f"node {text!r} is unknown; raise `beam`"
    assert in_python(f"{text}: is empty", Path(text)) == f"{text}: is empty"


def test_fit_and_the_data_module_name_their_own_arguments(refusal):
    path = write_rows(Path("my --time table.csv"), [(*row, "x") for row in RING], "--top,b,c")
    for read, source in (
        (link_moe.fit, "source"),
        (lambda *data, **how: LinkDataModule(*data, **how).split, "source_column"),
    ):
        with pytest.raises(LinkMoeError, match=f"^my --time table.csv: .*no column 'a' for `{source}`.*'--top'"):
            read(path, **{source: "a"})
        with pytest.raises(LinkMoeError, match=r"^`bipartite` links .* leave out `directed`$"):
            read(path, directed=True, bipartite=True)
    assert "'a' for --source;" in refusal("run", path, "--source", "a")
    assert "'a' for --data.source_column;" in refusal(
        "fit", "--model=cn", "--data.source", path, "--data.source_column=a"
    )


def test_a_mixture_names_arguments_and_its_commands_name_flags(finished_run, ring_file, refusal, caplog):
    caplog.set_level(logging.INFO)
    mixture = link_moe.load(finished_run)
    with pytest.raises(LinkMoeError, match=r"^`per_node` "):
        mixture.recommend(per_node=0)
    with pytest.raises(LinkMoeError, match="node '--top' is not"):
        mixture.score(pd.DataFrame({"source": ["--top"], "target": ["1"]}))
    with pytest.raises(LinkMoeError, match="leave out `expert`"):
        mixture.score([], expert="cn", details=True)
    assert "leave out --expert" in refusal("score", finished_run, "--pairs", ring_file, "--expert", "cn", "--details")
    mixture.recommend(top=1)
    assert "are missing (`missing`)" in caplog.text
    logging.getLogger("link_moe.any").info("raise --top")
    assert caplog.messages[-1] == "raise --top"


def test_queries_and_analyses_name_arguments(ring_file):
    with pytest.raises(LinkMoeError, match=r"^`beam` takes"):
        link_moe.query("run", "a -> r", beam=0)
    with pytest.raises(LinkMoeError, match=r"<HERE>--top $"):
        link_moe.query("run", "a --top ")
    with pytest.raises(LinkMoeError, match="choose another `out`"):
        analysis.write_report("run", ring_file)
    with pytest.raises(LinkMoeError, match="for `time`"):
        analysis.fingerprint(ring_file, time="when")


def test_a_runs_folder_keeps_its_name_in_a_later_error(ring_file):
    mixture = link_moe.fit(ring_file, out="my --top run", **quick("cn"))
    with pytest.raises(LinkMoeError, match=r"^my --top run: .*leave out `features`$"):
        mixture.recommend(graph=ring_file, features="nodes.csv")
