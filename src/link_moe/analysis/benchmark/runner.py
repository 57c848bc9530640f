"""`link-moe benchmark`: every trial of a configuration, and then its tables."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
from filelock import FileLock

from link_moe.analysis.benchmark.config import Benchmark, Dataset
from link_moe.analysis.benchmark.results import Trial
from link_moe.analysis.benchmark.tables import as_csv, as_markdown
from link_moe.analysis.benchmark.trial import TrialRunner
from link_moe.data.sources import load_split
from link_moe.data.split import Split
from link_moe.errors import LinkMoeError
from link_moe.files import reading, writing
from link_moe.gate.module import GateModule
from link_moe.io.options import ReadOptions
from link_moe.mixture.progress import Progress
from link_moe.mixture.settings import GATE, full_options, requested_experts, suited_experts
from link_moe.nn.options import complete_options

if TYPE_CHECKING:
    from link_moe.analysis.tracking import Tracker

log = logging.getLogger(__name__)


def run_benchmark(
    benchmark: Benchmark, title: str, out: Path, progress: Progress, tracker: "Tracker | None" = None
) -> str:
    """Returns the Markdown. `out/runs` and `out/cache` serve every configuration, and `out/title` gets the tables."""
    # Read first, so that a fault in the last dataset does not wait for the training on the others.
    splits = {name: _checked_split(benchmark, name) for name in benchmark.datasets}
    trials = []
    for name, dataset in benchmark.datasets.items():
        for seed in benchmark.seeds:
            log.info("%s, seed %d", name, seed)
            split = splits.pop(name, None) or _split(dataset, seed)
            folder = f"{name}{'-heart' * (dataset.negatives == 'heart')}-{seed}"
            run, cache = out / "runs" / folder, out / "cache" / folder
            with _locked(cache), tracker.following(f"{title}-{folder}") if tracker else nullcontext() as watcher:
                runner = TrialRunner(benchmark, name, seed, split, run, cache, progress)
                trials.append(runner.complete(watcher))
                if tracker is not None:
                    runner._run(watcher)  # another configuration may have replaced the gate of a finished trial
                    tracker.log(runner.folder.path, f"{title}-{folder}", benchmark=_figures(trials[-1]))
    tables = {"results.csv": as_csv(trials), "results.md": as_markdown(title, benchmark, trials)}
    with _locked(out / title):
        for name, text in tables.items():
            with writing(out / title / name) as file:
                file.write(text.encode())
    log.info("saved in %s\n", out / title)
    return tables["results.md"]


def _figures(trial: Trial) -> pd.DataFrame:
    return pd.DataFrame([{"model": label, **each.figures} for label, each in trial.results.items()])


def _split(dataset: Dataset, seed: int) -> Split:
    how = ReadOptions.among(dataset.model_dump())
    return load_split(dataset.data, dataset.features, seed, how, dataset.negatives)


def _checked_split(benchmark: Benchmark, name: str) -> Split:
    split = _split(benchmark.datasets[name], benchmark.seeds[0])
    if "test" not in split.sets:
        raise LinkMoeError(f"{name}: has no test links, which a benchmark needs")
    if benchmark.experts is not None:
        names = requested_experts(benchmark.experts, benchmark.preset)
        options = full_options(names, {key: each for key, each in benchmark.options.items() if key in names})
        suited_experts(options, split.graph, name, by_name=True)
    gate = GateModule(**complete_options(GATE, GateModule, benchmark.options.get(GATE, {})))
    gate.require_inputs(split.graph.num_features)
    return split


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """A second process waits here. The system frees the lock of one that is killed."""
    with ExitStack() as stack:
        with reading(folder, "a folder to write in"):
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(folder / ".lock"))
        yield
