"""What the commands do with their arguments."""

import inspect
import logging
import sys
from contextlib import nullcontext
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from link_moe.api import load
from link_moe.cli.console import progress
from link_moe.cli.results import print_comparison, print_table, spare_inputs, spare_run
from link_moe.cli.splitting import split_by_flags
from link_moe.errors import LinkMoeError
from link_moe.experts.registry import expert_class, expert_names, package_of
from link_moe.io.formats import PACKINGS, STANDARD_STREAM
from link_moe.io.output import GRAPH_FORMATS, output_format, write_graph, write_table
from link_moe.run.folder import Run
from link_moe.run.pipeline import train_run
from link_moe.run.plan import Plan
from link_moe.serving.recommender import recommendations
from link_moe.tasks.dataset import ReadOptions

if TYPE_CHECKING:
    from link_moe.analysis.tracking import Tracker

log = logging.getLogger(__name__)


def run(data: str, out: str | None, wandb: str | None, **given: Any) -> None:
    tracker = _tracker(wandb)
    folder = Path(out or Path("runs") / short_name(data))
    given["checkpoints"] = given["checkpoints"] or ()
    plan = Plan(**{field.name: given.pop(field.name) for field in fields(Plan) if field.name in given})
    with tracker.following(folder.resolve().name) if tracker else nullcontext() as watcher:
        _show_results(
            train_run(partial(split_by_flags, data, seed=plan.seed, **given), folder, plan, progress, watcher)
        )
        if tracker is not None:
            tracker.log(folder, folder.resolve().name)


def _show_results(finished: Run) -> None:
    log.info("saved in %s\n", finished.path)
    print_comparison(finished.manifest, finished.metrics)
    sys.stdout.flush()
    from link_moe.analysis.report import write_report

    log.info("\nthe report is %s", write_report(finished.path))


def _tracker(project: str | None) -> "Tracker | None":
    if project is None:
        return None
    from link_moe.analysis.tracking import Tracker

    return Tracker(project)


def recommend(run: str, out: str | None, graph: str | None, features: str | None, **given: Any) -> None:
    spare_inputs(out, graph, features)
    spare_run(out, run)
    as_graph, relation = output_format(out, graphs=True) in GRAPH_FORMATS, given.pop("relation")
    opened = Run.open(run)
    session = opened.session_on(opened.session(given["accelerator"]), graph, features, ReadOptions.among(given))
    top, per_node, nodes, missing = (given[name] for name in ("top", "per_node", "for", "missing"))
    table = recommendations(session, top, per_node, nodes, relation, missing, progress)
    if out is not None and as_graph:
        write_graph(table, session.served.known, session.served.nodes, out)
    else:
        write_table(table, out)


def score(run: str, pairs: str, out: str | None, accelerator: str, **given: Any) -> None:
    spare_inputs(out, pairs, given["graph"], given["features"])
    spare_run(out, run)
    output_format(out)
    write_table(load(run, accelerator).score(pairs, **given), out)


def benchmark(config: str, out: str, datasets: str | None, seeds: str | None, wandb: str | None) -> None:
    from link_moe.analysis.benchmark import run_benchmark
    from link_moe.analysis.benchmark_config import read_benchmark

    path = Path(config)
    asked = read_benchmark(path, datasets, seeds)
    print(run_benchmark(asked, path.stem, Path(out), progress, _tracker(wandb)), end="")


def profile(data: list[str], out: str, seeds: str, features: str | None, **reading: Any) -> None:
    from link_moe.analysis.profile import run_profile

    if not all(seed.strip().isdecimal() for seed in seeds.split(",")):
        raise LinkMoeError(f"--seeds takes whole numbers such as 0,1,2, not {seeds!r}")
    spare_inputs(str(Path(out) / "fingerprints.csv"), features, *data)
    names = [short_name(each) for each in data]
    datasets = {
        name if names.count(name) == 1 else each: partial(split_by_flags, each, features, **reading)
        for name, each in zip(names, data, strict=True)
    }
    print(run_profile(datasets, list(map(int, seeds.split(","))), Path(out), progress), end="")


def report(run: str, out: str | None) -> None:
    from link_moe.analysis.report import write_report

    spare_run(out, run)
    print(write_report(run, out))


def experts() -> None:
    rows = [("name", "package", "needs", "idea")]
    for name in expert_names():
        try:
            found = expert_class(name)
        except LinkMoeError as error:
            log.warning("%s", error)
            continue
        idea = inspect.cleandoc(found.__doc__ or "").partition("\n")[0]
        needs = "features" if found.needs_features else "relations" if found.needs_edge_types else "-"
        rows.append((name, package_of(name), needs, idea))
    print_table(rows)


def short_name(data: str) -> str:
    """`cora` for data/cora/, and `edges` for edges.csv.gz."""
    path = Path(data).resolve()
    if data == STANDARD_STREAM or path.is_dir():
        return "stdin" if data == STANDARD_STREAM else path.name
    return Path(path.stem if path.suffix[1:].lower() in PACKINGS else path.name).stem
