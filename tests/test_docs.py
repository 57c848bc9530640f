"""The docs' examples run, on tiny stand-ins for their files and with short training."""

import json
import pkgutil
import re
import shlex
import shutil
import tomllib
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from jsonargparse import ArgumentParser

import link_moe
from link_moe.cli.main import main
from tests.support import QUICK, ROOT, write_rows

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^(?:\$ )?(?:link-moe|torchrun .* -m link_moe) (.*)", re.MULTILINE)
ONLY_PARSED = re.compile(
    r"cuda|configs/trainer|--(trainer\.)?devices|[wW]andb"  # a GPU, several processes or a server
    r"|^benchmark |cora|citeseer|pubmed|chameleon|squirrel|coauthor_cs|ogbl-|fb237"  # a real benchmark
    r"|^serve |--text-model|--graph-id|runs/molecules"  # these have tests of their own, and take long
    r"|runs/demo"  # the run of `make demo`
)

SHORT = {name: QUICK[name] | {"max_epochs": 1} for name in ("buddy", "complex", "nbfnet", "ncn", "gate")}
SHORT["ranker"] = QUICK["ranker"] | {"steps": 5, "most_folds": 1, "non_links": 300}
SHORTER = {  # flags to add to a command that matches
    "^run .* --repeats": ["--options", json.dumps({"ranker": SHORT["ranker"]})],
    "^run (?!.* --repeats)": ["--options", json.dumps(SHORT | {"dot": {"max_epochs": 1}})],
    "^fit (?!--model.help)": ["--trainer.max_epochs", "1"],
    "gate/paper.yaml": ["--model.max_steps", "5"],
    "--train ": ["--train", "1"],
    "--evaluate": ["--per-shape", "1"],
}


def blocks(page, *languages):
    return [(language, text) for language, text in BLOCK.findall(page.read_text("utf-8")) if language in languages]


def commands(text):
    return [shlex.split(line, comments=True) for line in COMMAND.findall(text.replace("\\\n", ""))]


def write_triples(folder):
    """Drugs treat the illnesses that their germs cause."""
    germs = ["virus", *(f"germ{i}" for i in range(5))]
    drugs = ["aspirin", "antibiotic", *(f"drug{i}" for i in range(10))]
    facts = [(germs[i % 6], "causes", f"illness{i}") for i in range(12)]
    facts += [(drug, "kills", germs[i % 6]) for i, drug in enumerate(drugs)]
    facts += [(drug, "treats", f"illness{i % 6 + later}") for i, drug in enumerate(drugs) for later in (0, 6)]
    parts = {"train": facts[:-12] + facts[-12::2], "valid": facts[-11::4], "test": facts[-9::4]}
    folder.mkdir(parents=True)
    for name, rows in parts.items():
        write_rows(folder / f"{name}.txt", rows, header="", separator="\t")
    return facts


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A clone's configurations, and a stand-in for every file that an example reads."""
    home = tmp_path_factory.mktemp("docs")
    shutil.copytree(ROOT / "configs", home / "configs")
    shutil.copytree(ROOT / "experts", home / "experts", ignore=shutil.ignore_patterns("plugin-template"))

    graph = nx.planted_partition_graph(4, 10, 0.6, 0.02, seed=0)
    names = ["ann", "bo", *(f"person{i}" for i in range(38))]
    write_rows(home / "edges.csv", np.array(names)[np.array(graph.edges)])
    write_rows(home / "nodes.csv", [(name, f"team{i // 10}") for i, name in enumerate(names)], "id,team")
    write_rows(home / "pairs.csv", [("ann", "bo"), ("bo", "person20")])
    write_rows(home / "found.csv", [("ann", "person21"), ("bo", "person22")])
    write_rows(home / "wrong.csv", np.array(names)[list(graph.edges)[:1]])
    sent = [(*ends, turn) for turn, ends in enumerate(np.random.default_rng(0).choice(names[:12], (200, 2)))]
    write_rows(home / "messages.csv", sent, "source,target,sent")

    facts = write_triples(home / "data/kg/umls")
    others = [(f"new-{head}", relation, f"new-{tail}") for head, relation, tail in facts]
    write_rows(home / "facts.csv", facts, "subject,predicate,object")
    write_rows(home / "other.csv", [*others, ("ibuprofen", "kills", "new-virus")], "subject,predicate,object")
    write_rows(home / "triples.csv", [("aspirin", "illness3", "treats")], "source,target,relation")

    # The expert of "Writing an expert", installed as that page says.
    page = ROOT / "docs/plugins.md"
    [(group, entries)] = tomllib.loads(blocks(page, "toml")[0][1])["project"]["entry-points"].items()
    record = home / "site/my_package-1.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text("Name: my-package\nVersion: 1\n")
    (record / "entry_points.txt").write_text(f"[{group}]\n" + "".join(f"{k} = {v}\n" for k, v in entries.items()))
    (home / "site/my_package.py").write_text(blocks(page, "python")[0][1])
    return home


@pytest.fixture
def at_home(isolated, home, monkeypatch):
    monkeypatch.chdir(home)
    monkeypatch.syspath_prepend(home / "site")


@pytest.fixture(scope="module")
def finished():
    """Several pages start with the same command, which need run only once."""
    return []


class Parsed(BaseException):
    """Ends a command as soon as its arguments are accepted."""


def parse(arguments):
    real, depth = ArgumentParser.parse_args, []

    def parse_and_stop(parser, *given, **keywords):
        depth.append(parser)  # a subcommand and a model each have a parser of their own
        try:
            found = real(parser, *given, **keywords)
        finally:
            depth.pop()
        if not depth:
            raise Parsed
        return found

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ArgumentParser, "parse_args", parse_and_stop)
        with pytest.raises(Parsed):
            main(arguments)


def execute(arguments):
    shorter = [word for cue, flags in SHORTER.items() if re.search(cue, " ".join(arguments)) for word in flags]
    with pytest.MonkeyPatch.context() as patch:
        if arguments[0] == "run":  # drawing would take as long as training; the example of `report` draws
            patch.setattr("link_moe.analysis.report.render", lambda run: "")
        try:
            status = main(arguments + shorter)
        except SystemExit as error:  # after help
            status = error.code
    assert status == 0, shlex.join(arguments)


@pytest.mark.usefixtures("at_home")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
@pytest.mark.slow
def test_a_pages_examples_work(page, finished, monkeypatch):
    fit = link_moe.fit
    monkeypatch.setattr(link_moe, "fit", lambda *given, **keywords: fit(*given, **keywords, options=SHORT))
    names = {"__name__": "my_package"}
    for language, text in blocks(page, "sh", "console", "python"):
        if language == "python":
            exec(compile(text, page.name, "exec"), names)
            continue
        for arguments in commands(text):
            if ONLY_PARSED.search(" ".join(arguments)):
                parse(arguments)
            elif arguments not in finished:
                execute(arguments)
                finished.append(arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_no_command_is_in_a_block_that_would_be_skipped(page):
    text = BLOCK.sub(lambda block: "" if block[1] in ("sh", "console") else block[2], page.read_text("utf-8"))
    assert not re.findall(r"^ +link-moe .*|^link-moe .* --.*", text, re.MULTILINE)


@pytest.mark.usefixtures("at_home")
def test_the_example_of_a_benchmark_passes_its_checks(refusal):
    """They come before any dataset is read."""
    Path("example.yaml").write_text(blocks(ROOT / "docs/benchmarking.md", "yaml")[0][1])
    assert refusal("benchmark", "--config", "example.yaml", "--datasets", "absent").startswith(
        "link-moe: error: absent"
    )


# What the docs of release 0.1.0 showed. A program that followed them must keep working.

DATA = "--features f --directed --bipartite --time t --relation r --source s --target t --encoding cp1252"
TRAINER = "--trainer.accelerator cpu --trainer.precision 32-true --trainer.devices 1 --trainer.num_nodes 1"
FIRST_COMMANDS = f"""
run d {DATA} --out o --preset paper --experts a,b --seed 1 --negatives heart --test-graph g --test-features f
run d --gate-links train --accelerator auto --precision bf16-mixed --wandb p --checkpoints a b
run d --config configs/run.yaml --options '{{gate: {{top_k: 2}}}}'
recommend r --top 1 --per-node 1 --for a --for b --relation r --missing 0.3 --graph g --features f --out o
score r --pairs p --details --expert e --graph g --features f --out o
split d {DATA} --seed 1 --out o
profile a b {DATA} --seeds 0,1 --out o
report r --out o
query r q --engine fuzzy --expert e --beam 1 --top 1 --graph g --train 1 --evaluate valid --per-shape 1 --out o
benchmark --config c --out o --datasets a,b --seeds 0,1 --wandb p
experts
fit --model ncn --data.source d --data.seed 1 --model.fan_out all --model.clip_norm 1 --model.batch_size 8 {TRAINER}
fit --config experts/buddy.yaml --model.folds 0 --model.patience 1 --model.weight_decay 0 --ckpt_path last
fit --config experts/compgcn.yaml --model.message rotate --model.lr 0.1 --model.max_epochs 1
validate --config configs/gate/default.yaml --data.fold 1 --data.experts [a] --model.inputs local --model.caution 1
test --config configs/gate/paper.yaml --model.top_k 3 --model.hits_at 3 --model.max_steps 1 --model.lr [0.1]
"""
FIRST_NAMES = {
    "link_moe": "fit load query check_expert LinkMoeError Mixture Expert Graph GraphShape Pairs LinkDataModule "
    "GateModule EndToEndModule",
    "link_moe.analysis": "comparison contributions fingerprint groups heuristic_pairs overlap write_report",
    "link_moe:Mixture": "score recommend",
    "link_moe:Expert": "build encode decode pretrain prepare loss peak_memory training_batches training_logits "
    "training_graph score needs_features needs_edge_types learns_reciprocity masks_targets supports_unseen_nodes "
    "supports_direction supports_edge_types pairs_per_decode",
    "link_moe.nn.layers": "NodeInput",
    "link_moe.graph.colouring": "relational_colours",
}
FIRST_EXPERTS = (
    "ranker mlp mf node2vec gcn gat sage gae gps peg neognn buddy ncn ncnc lpformer seal nbfnet "
    "complex rgcn compgcn nodepiece cn aa ra sp katz ppr"
)


@pytest.mark.usefixtures("at_home")
@pytest.mark.parametrize("line", FIRST_COMMANDS.strip().splitlines(), ids=lambda line: line.split()[0])
def test_the_first_releases_flags_remain(line):
    parse(shlex.split(line))


def test_the_first_releases_names_remain(cli):
    for owner, names in FIRST_NAMES.items():
        assert [name for name in names.split() if not hasattr(pkgutil.resolve_name(owner), name)] == []
    graph = link_moe.Graph(np.array([[0], [1]]), 2, x=np.ones((2, 1), np.float32))
    shown = "x edge_index num_nodes indptr indices degree directed simple attach attached"
    assert [name for name in shown.split() if not hasattr(graph, name)] == []
    assert set(FIRST_EXPERTS.split()) <= set(cli("experts").out.split())
