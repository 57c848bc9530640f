"""What the commands do with their arguments.

Each imports what it needs when it needs it: `split` loads no library that trains, and a mistyped query not even torch.
"""

import logging
import os
import sys
from collections import deque
from contextlib import ExitStack
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from link_moe import analysis
from link_moe.cli.job import launched
from link_moe.cli.terminal import print_table, progress
from link_moe.errors import LinkMoeError, unknown_name
from link_moe.queries.syntax import MOST_PER_SHAPE, MOST_STEPS, Engine, parse, require_count

if TYPE_CHECKING:
    from link_moe.analysis.tracking import Tracker
    from link_moe.io.dataset import SideFiles
    from link_moe.serving.session import Session
    from link_moe.tasks.dataset import ReadOptions
    from link_moe.tasks.split import Split

log = logging.getLogger(__name__)

_HELD_OUT = ("test", "valid")
_FEATURES = ("features", "source_features", "target_features")
_OF_DATA = ("directed", "bipartite", "time", "label", "weight", "non_links", "text_model")


def run(data: str, out: str | None, wandb: str | None, **given: Any) -> None:
    folder, given["checkpoints"] = Path(out or Path("runs") / short_name(data)), given["checkpoints"] or ()
    with ExitStack() as stack:
        with launched(given, data) as ranks:
            from link_moe.cli.results import print_comparison
            from link_moe.run.pipeline import train_run
            from link_moe.run.plan import Plan

            plan = Plan(**{field.name: given.pop(field.name) for field in fields(Plan) if field.name in given})
            tracker = None if ranks.own else _tracker(wandb)
            watcher = stack.enter_context(tracker.following(folder.resolve().name)) if tracker else None
            finished = train_run(partial(_split, data, plan.seed, **given), folder, plan, progress, watcher)
        if ranks.own:
            return
        log.info("saved in %s\n", folder)
        print_comparison(finished.manifest, finished.metrics)
        sys.stdout.flush()
        from link_moe.analysis.report import render, save_report

        log.info("\nthe report is %s", save_report(render(finished), folder / "report.html"))
        if tracker is not None:
            tracker.log(folder, folder.resolve().name)


def recommend(run: str, out: str | None, **given: Any) -> None:
    spare_inputs(out, run, *map(given.get, ("graph", "non_links", "among", "exclude", *_FEATURES)), run=run)
    with launched(given, run) as ranks:
        from link_moe.cli.results import print_links
        from link_moe.io.output import GRAPH_FORMATS, as_piece, is_streamed, output_format, write_graph, write_pieces
        from link_moe.serving.recommender import Wanted, recommendations, recommended_pieces

        as_graph, relation = output_format(out, graphs=True) in GRAPH_FORMATS, given.pop("relation")
        asked = ("top", "per_node", "missing", "among", "exclude", "include_known", "encoding")
        wanted = Wanted(for_nodes=given["for"], relation=relation, **{name: given[name] for name in asked})
        session, like, _ = _opened(run, given, ("source", "target"), of_graph=("format", "separator", "header"))
        wanted = replace(wanted, like=like)
        if ranks.of_first(is_streamed(out) and (out is not None or not sys.stdout.isatty())):
            pieces = recommended_pieces(session, wanted, progress, partial(as_piece, out=out))
            return deque(pieces, maxlen=0).clear() if ranks.own else write_pieces(pieces, out)
        table = recommendations(session, wanted, progress)
    if ranks.own:
        return None
    if out is not None and as_graph:
        return write_graph(table, session.served.known, session.served.nodes, out)
    return print_links(table, out)


def score(run: str, pairs: str, out: str | None, expert: str | None, details: bool, **given: Any) -> None:
    spare_inputs(out, run, pairs, *map(given.get, ("graph", "non_links", *_FEATURES)), run=run)
    if run == pairs == "-":
        raise LinkMoeError("standard input cannot hold both the links and --pairs")
    with launched(given, run, pairs) as ranks:
        from link_moe.cli.results import print_links
        from link_moe.io.output import output_format
        from link_moe.serving.scoring import scored_table

        output_format(out)
        session, like, unused = _opened(run, given)
        table = scored_table(session, pairs, unused, like, expert, details)
    if not ranks.own:
        print_links(table, out)


def _opened(
    name: str, given: dict[str, Any], of_data: tuple[str, ...] = (), of_graph: tuple[str, ...] = ()
) -> tuple["Session", "ReadOptions", "ReadOptions"]:
    """A session on a run or on data, how its links were read, and the flags that are left to describe pairs."""
    from link_moe.io.sources import is_data
    from link_moe.processes import job
    from link_moe.tasks.dataset import ReadOptions

    flags, features = ReadOptions.among(given), _features(given)
    if is_data(name):
        from link_moe.run.instant import instant_session

        if given["graph"] is not None:
            raise LinkMoeError(f"{name}: is a graph already; --graph is for a run")
        session, like = instant_session(name, features, flags, _side_files(given), given["accelerator"], progress)
        job().require_same(lambda: session.graph.digest)
        return session, like, ReadOptions(encoding=flags.encoding)
    from link_moe.run.folder import Run

    if not Path(name).exists():
        raise LinkMoeError(f"{name}: no such run folder or file")
    for flag in (*_OF_DATA, *of_data):
        if given[flag] is not None:
            raise LinkMoeError(f"--{flag.replace('_', '-')} describes a data file, and {name} is a run")
    run, written = Run.open(name), ReadOptions.among({flag: given[flag] for flag in (*of_graph, "encoding")})
    session = run.session_on(run.session(given["accelerator"]), given["graph"], features, written)
    job().require_same(lambda: f"{session.graph.digest} {run.manifest.serving.digest}")
    return session, run.split.reading, flags


def evaluate(run: str, links: str, top: int, out: str | None, accelerator: str, **given: Any) -> None:
    from link_moe.cli.results import print_evaluation
    from link_moe.files import write_json
    from link_moe.run.folder import Run
    from link_moe.serving.evaluation import evaluation
    from link_moe.tasks.dataset import ReadOptions

    spare_inputs(out, links, run=run)
    _require_suffix(out, ".json")
    opened = Run.open(run)
    table = evaluation(
        opened.session(accelerator), links, ReadOptions.among(given), opened.split.reading, top, progress
    )
    if out is not None:
        write_json(Path(out), table.to_dict("index") | table.attrs)
    print_evaluation(table)


def explain(run: str, source: str, target: str, relation: str | None, out: str | None, accelerator: str) -> None:
    from link_moe.analysis.explanation_page import page_of
    from link_moe.api import load
    from link_moe.cli.terminal import printable
    from link_moe.files import write_json, writing

    spare_inputs(out, run=run)
    _require_suffix(out, ".html", ".json")
    found = load(run, accelerator).explain(source, target, relation=relation)
    if out is not None and out.lower().endswith(".json"):
        write_json(Path(out), found.to_dict())
    elif out is not None:
        with writing(Path(out)) as file:
            file.write(page_of(found).encode())
    print("\n".join(map(printable, found.sentences)))


def update(run: str, links: str | None, remove: str | None, **given: Any) -> None:
    from link_moe.io.changes import Changes
    from link_moe.run.folder import Run
    from link_moe.tasks.dataset import ReadOptions

    if links == remove == "-":
        raise LinkMoeError("standard input cannot hold both --links and --remove")
    changes = partial(
        Changes.read, links=links, remove=remove, features=_features(given), written=ReadOptions.among(given)
    )
    with Run.changing(run) as opened:
        before, found = opened.update, opened.updated(opened.update, changes)
        if made := found.tally.since(None if before is None else before.tally):
            opened.keep_update(found)
    graph = found.served.known
    print(f"{run}: {made}; the graph has {graph.num_nodes:,} nodes and {graph.num_links:,} links")
    if made:
        log.info("The figures in metrics.json and in the report are from before the update, and are marked so.")


def serve(run: str, host: str, port: int, allow_host: list[str] | None, accelerator: str) -> None:
    from link_moe.server import launch
    from link_moe.server.live import Live

    launch.serve(
        partial(Live.following, run, accelerator), host, port, os.environ.get("LINK_MOE_TOKEN"), allow_host or ()
    )


def _require_suffix(out: str | None, *suffixes: str) -> None:
    if out is not None and Path(out).suffix.lower() not in suffixes:
        raise LinkMoeError(f"{out}: that format is not written; end the name in {' or '.join(suffixes)}")


def query(run: str, text: str | None, train: int | None, evaluate: str | None, out: str | None, **given: Any) -> None:
    graph, top, per_shape = given["graph"], given["top"], given["per_shape"]
    default = "beam" if train is None else "fuzzy"
    engine = Engine(default if given["engine"] is None else given["engine"], given["expert"], given["beam"])
    require_count("--top", top)
    require_count("--per-shape", per_shape, MOST_PER_SHAPE)
    if train is not None:
        require_count("--train", train, MOST_STEPS)
        if engine.name != "fuzzy":
            raise LinkMoeError("--train is for the fuzzy engine; the beam needs no training")
    if evaluate is not None and evaluate not in _HELD_OUT:
        raise unknown_name("part to evaluate on", evaluate, _HELD_OUT)
    if text is not None:
        if evaluate is not None:
            raise LinkMoeError("--evaluate draws its own queries; leave out the QUERY")
        parse(text)
    elif evaluate is None and (train is None or out is not None):
        raise LinkMoeError("give a QUERY, such as 'fever <- treats', or --evaluate" + ", or --train" * (train is None))

    from link_moe.io.output import write_table
    from link_moe.queries.runs import QueriedRun

    spare_inputs(out, graph, *(graph and f"{graph}/{part}.txt" for part in ("train", *_HELD_OUT)), run=run)
    queried = QueriedRun(run, graph, given["encoding"])
    if text is not None:
        queried.read(text)  # an unknown name should not wait for the training
    if train is not None:
        queried.train(train, progress)
    if text is not None:
        write_table(queried.answers(text, engine, top), out)
    elif evaluate is not None:
        write_table(queried.metrics({engine.name: engine}, evaluate, per_shape, progress), out)


def split(out: str, **given: Any) -> None:
    from link_moe.io.split_writer import write_split_folder

    write_split_folder(found := _split(**given), Path(out))
    log.info("%s: %s", out, found.sizes)


def report(run: str, out: str | None) -> None:
    spare_inputs(out, run=run)
    print(analysis.write_report(run, out))


def benchmark(config: str, out: str, datasets: str | None, seeds: str | None, wandb: str | None) -> None:
    from link_moe.analysis.benchmark import run_benchmark
    from link_moe.analysis.benchmark_config import read_benchmark

    names = None if datasets is None else [name.strip() for name in datasets.split(",")]
    if names and not all(names):
        raise LinkMoeError(f"--datasets has an empty item: {datasets!r}")
    asked = read_benchmark(Path(config), names, None if seeds is None else _seeds(seeds))
    print(run_benchmark(asked, Path(config).stem, Path(out), progress, _tracker(wandb)), end="")


def profile(data: list[str], out: str, seeds: str, **given: Any) -> None:
    from link_moe.analysis.profile import run_profile

    spare_inputs(f"{out}/fingerprints.csv", given["features"], *data)
    names = [short_name(each) for each in data]
    datasets = {
        name if names.count(name) == 1 else each: partial(_split, each, **given)
        for name, each in zip(names, data, strict=True)
    }
    print(run_profile(datasets, _seeds(seeds), Path(out), progress), end="")


def experts() -> None:
    from link_moe.experts.registry import expert_names, package_of, summary_of

    rows = [("name", "package", "needs", "idea")]
    for name in expert_names():
        try:
            rows.append((name, package_of(name), *summary_of(name)))
        except LinkMoeError as error:
            log.warning("%s", error)
    print_table(rows)


def _split(data: str, seed: int, negatives: str = "random", **given: Any) -> "Split":
    from link_moe.io.sources import load_split
    from link_moe.tasks.dataset import ReadOptions

    tested_on = given.get("test_graph"), given.get("test_features")
    return load_split(data, _features(given), seed, ReadOptions.among(given), negatives, *tested_on, _side_files(given))


def _features(given: dict[str, Any]) -> Any:
    from link_moe.io.features import features_given

    return features_given(*map(given.get, _FEATURES))


def _side_files(given: dict[str, Any]) -> "SideFiles":
    from link_moe.io.dataset import SideFiles

    return SideFiles(given.get("non_links"), given.get("targets"))


def _seeds(text: str) -> list[int]:
    if not all(seed.strip().isdecimal() for seed in text.split(",")):
        raise LinkMoeError(f"--seeds takes whole numbers such as 0,1,2, not {text!r}")
    return list(map(int, text.split(",")))


def _tracker(project: str | None) -> "Tracker | None":
    if project is None:
        return None
    from link_moe.analysis.tracking import Tracker

    return Tracker(project)


def spare_inputs(out: str | None, *inputs: str | None, run: str | None = None) -> None:
    if out is None or out == "-":
        return
    if Path(out).resolve() in {Path(given).resolve() for given in inputs if given}:
        raise LinkMoeError(f"{out}: the output would replace a file that is read; choose another --out")
    is_within = run is not None and Path(out).resolve().is_relative_to(Path(run).resolve())
    if is_within and Path(out).suffix in (".json", ".npy", ".npz", ".pt", ".lock"):
        raise LinkMoeError(f"{out}: the output could replace a file of the run; choose another --out")


def short_name(data: str) -> str:
    """`cora` for data/cora/, and `edges` for edges.csv.gz."""
    from link_moe.io.formats import PACKINGS, STANDARD_STREAM

    path = Path(data).resolve()
    if data == STANDARD_STREAM or path.is_dir():
        return "stdin" if data == STANDARD_STREAM else path.name
    return Path(path.stem if path.suffix[1:].lower() in PACKINGS else path.name).stem
