"""`link-moe benchmark`: measuring every model on each dataset with each seed, unless that was done before."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from filelock import FileLock

from link_moe.analysis.benchmark_config import END_TO_END, LIST_METRICS, Benchmark, Dataset, Method
from link_moe.analysis.benchmark_results import Result, Trial, as_csv, as_markdown, per_link_values
from link_moe.digests import derived_seed, digest, source_digest
from link_moe.errors import LinkMoeError
from link_moe.experts.registry import expert_class
from link_moe.files import read_json, reading, write_json, writing
from link_moe.gate.inputs import CachedSet
from link_moe.gate.module import GateModule
from link_moe.gate.ranks import ranked
from link_moe.io.sources import load_split
from link_moe.paper.baselines import METHODS, method
from link_moe.paper.end_to_end import EndToEndModule
from link_moe.paper.gate import PaperGate
from link_moe.progress import Progress, RowListener
from link_moe.run.caches import RunCaches
from link_moe.run.models import Outline, Watcher, code_digest
from link_moe.run.pipeline import train_run
from link_moe.run.plan import Plan, full_options, requested_experts, suited_experts
from link_moe.run.schema import GATE, RunProtocol
from link_moe.run.storage import kept
from link_moe.serving.list_metrics import Listed, is_listable, precision_terms
from link_moe.serving.panel import Panel
from link_moe.serving.predictor import MIXTURE
from link_moe.tasks.dataset import ReadOptions
from link_moe.tasks.ranking import Role
from link_moe.tasks.split import Split
from link_moe.training.data_module import LinkDataModule
from link_moe.training.scorer import Options, complete_options
from link_moe.training.trainer import train

if TYPE_CHECKING:
    from link_moe.analysis.tracking import Tracker

log = logging.getLogger(__name__)

# The code behind a result. After an edit of it, the result is made again.
MEASURING = ("serving/list_metrics.py", "tasks/metrics.py", "tasks/ranking.py")
COMBINING = (
    *MEASURING,
    *("paper/baselines.py", "paper/gate.py", "gate/data.py", "gate/inputs.py", "gate/ranks.py"),
    *("serving/predictor.py", "nn/layers.py", "nn/losses.py", "training/trainer.py"),
)
_Job = tuple[list[Any], Callable[[], Result]]  # all that a result depends on, and how to make it


class TrialRunner:
    """Each result is a file in `cache`, named by the digest of what it depends on."""

    def __init__(
        self, benchmark: Benchmark, dataset: str, seed: int, split: Split, run: Path, cache: Path, progress: Progress
    ) -> None:
        self.benchmark, self.dataset, self.seed, self.split = benchmark, dataset, seed, split
        if benchmark.gate_links == "train":  # its experts differ, and would replace those of the other protocol
            run = run.with_name(f"{run.name}-held-back")
        self.folder, self.cache, self.progress = run, cache, progress
        self.methods = benchmark.methods_on(benchmark.datasets[dataset])
        self.test = split.sets["test"]
        self.has_lists = not LIST_METRICS.keys().isdisjoint(benchmark.metrics) and is_listable(split)
        self.data_digest = digest(split.training_digest, self.test.digest, self.has_lists)

    def complete(self, watcher: Watcher | None = None) -> Trial:
        links = digest(self.split.nodes.digest, self.test.part(Role.POSITIVE).digest, self.test.missed)
        protocol, results = RunProtocol.of(self.split, self.benchmark.gate_links), self._results(watcher)
        return Trial(self.dataset, self.seed, self.split.negatives, links, results, protocol.label, protocol.metric)

    def _results(self, watcher: Watcher | None) -> dict[str, Result]:
        """An index spares a finished trial its run, whose gate another configuration may have replaced since."""
        index = self.cache / f"index-{self._request_digest()[:16]}.json"
        with suppress(LinkMoeError):
            return {label: Result.read(self.cache / file) for label, file in read_json(index).items()}
        self.train(watcher)
        # The run's own models come first: how long they took to train is known only now.
        jobs = {name: self._expert_job(name) for name in self.caches.experts}
        jobs |= {name: self._heuristic_job(name) for name in self.split.task.heuristics.reported if name not in jobs}
        jobs |= {label: self._method_job(label, chosen) for label, chosen in self.methods.items()}
        # Every model's list is drawn from the candidates that all the experts propose.
        shared = self.data_digest, self.seed, self.has_lists and digest(self.listed.keys, self.listed.sample.keys)
        files = {label: f"{digest(*shared, *key)[:24]}.npz" for label, (key, _) in jobs.items()}
        found = {name: kept(self.cache / files[name], Result.read, Result.write, job[1]) for name, job in jobs.items()}
        rows = dict.fromkeys([*self.methods, *jobs])
        write_json(index, {label: files[label] for label in rows})
        return {label: found[label] for label in rows}

    def _request_digest(self) -> str:
        experts = requested_experts(self.benchmark.experts, self.benchmark.preset, self.split)
        joined = [name for each in self.methods.values() for name in each.options.get("experts") or []]
        code = {name: code_digest(expert_class(name)) for name in (*experts, *joined)}  # plugins' too
        methods = [(label, each.model_dump()) for label, each in self.methods.items()]
        asked = experts, self.benchmark.options, self.benchmark.gate_links, methods
        return digest(self.data_digest, self.seed, *asked, code, source_digest())

    def train(self, watcher: Watcher | None) -> None:
        stage_seconds: dict[str, float] = defaultdict(float)
        trained = []

        @contextmanager
        def timed(label: str, most_steps: int) -> Iterator[Callable[[], None]]:
            start = time.perf_counter()
            with self.progress(label, most_steps) as advance:
                yield advance
            stage_seconds[label] += time.perf_counter() - start

        def untimed_watcher(outline: Outline, name: str) -> RowListener | None:
            """It may wait for a server, which is no cost of the model's."""
            start = time.perf_counter()
            listener = None if watcher is None else watcher(outline, name)
            trained.append(name)
            stage_seconds[name] -= time.perf_counter() - start
            return listener

        asked = self.benchmark
        plan = Plan(asked.experts, asked.preset, self.seed, asked.options, asked.gate_links, lists=False)
        run = train_run(lambda: self.split, self.folder, plan, timed, untimed_watcher)
        self.models, self.metrics, self.predictor = run.manifest.models, run.metrics, run.predictor(with_experts=False)
        self.training_seconds = {name: stage_seconds[name] for name in trained}
        self.caches = RunCaches(str(self.folder), fold=None)
        logits = {name: self.models[name].digest for name in self.caches.experts}
        self.caches_digest = digest(logits, run.manifest.heuristics_key, run.manifest.digests.pairs)
        # Every model scores the test set and then, for the metrics of lists, the candidates.
        self.scored, self.training_free = self.caches.sets["test"].inputs, run.manifest.config.training_free
        if self.has_lists:
            graph = self.split.graph
            self.listed = Listed.of(Panel(graph, run.predictor().experts, run.heuristics), self.split, self.progress)
            self.scored = self.scored.followed_by(ranked(graph, self.listed.inputs, run.thresholds))

    def _expert_job(self, name: str) -> _Job:
        logits = self.scored.logits[:, self.caches.experts.index(name)].numpy()
        facts = {"seconds": self.training_seconds.get(name), "valid": self.metrics["valid"][name]["expected_mrr"]}
        return [self.models[name].digest, source_digest(MEASURING)], partial(self._measured, logits, **facts)

    def _heuristic_job(self, name: str) -> _Job:
        scores = self.scored.heuristics[:, self.split.task.heuristics.reported.index(name)].numpy()
        return [name, digest(scores), source_digest(MEASURING)], partial(self._measured, scores)

    def _method_job(self, label: str, chosen: Method) -> _Job:
        name, options = chosen.method, chosen.options
        if name == MIXTURE:
            key = [self.caches_digest, self.models[GATE].digest, options, source_digest(COMBINING)]
            return key, partial(self._mixture, options.get("without", []))
        if name == END_TO_END:
            options = complete_options(name, EndToEndModule, options)
            members = [code_digest(expert_class(expert)) for expert in options["experts"]]
            key = [name, options, members, source_digest(COMBINING, EndToEndModule, PaperGate)]
            return key, partial(self._attempt, label, options["max_epochs"], partial(self._end_to_end, options))
        key = [self.caches_digest, name, options, source_digest(COMBINING, METHODS[name])]
        return key, partial(self._attempt, label, 1, partial(self._combined, chosen))

    def _mixture(self, without: list[str]) -> Result:
        if set(without).issuperset(self.predictor.names):
            return Result(reason="no expert is left to combine")
        scores = replace(self.predictor, left_out=without).combine(self.test.graph, self.scored).score
        return self._measured(scores, seconds=self.training_seconds.get(GATE))

    def _combined(self, chosen: Method, advance: Callable[[], None]) -> tuple[np.ndarray, dict[str, float]]:
        combine = method(chosen.method, chosen.options)
        # The run's seed for its gate, so that a variant differs from the mixture by its options alone.
        sets = self.caches.sets_for_methods | {"test": CachedSet(self.test, self.scored)}
        return combine(self.caches.experts, sets, derived_seed(self.seed, GATE), self.training_free), {}

    def _end_to_end(self, options: Options, advance: Callable[[], None]) -> tuple[np.ndarray, dict[str, float]]:
        data, seed = LinkDataModule._of(self.split), derived_seed(self.seed, END_TO_END)
        model = train(partial(EndToEndModule, **options), data, seed, advance)
        return model.score(self.test.graph, self.scored.pairs).numpy(), model.history[-1]

    def _attempt(self, label: str, steps: int, fit: Callable[..., tuple[np.ndarray, dict[str, float]]]) -> Result:
        """The options were checked, so a refusal now means that the method does not suit these data."""
        start = time.perf_counter()
        try:
            with self.progress(label, steps) as advance:
                logits, routing = fit(advance)
            scores = self.predictor.lifted(self.test.graph, self.scored.pairs, logits)
            return self._measured(scores, seconds=time.perf_counter() - start, routing=routing)
        except LinkMoeError as error:
            return Result(reason=str(error))

    def _measured(self, scores: np.ndarray, **facts: Any) -> Result:
        tested, candidates = np.split(scores, [len(self.test)])
        values = per_link_values(self.test, tested)
        for name, rows in LIST_METRICS.items() if self.has_lists else ():
            if (terms := precision_terms(self.listed, self.test, tested, candidates, rows)) is not None:
                values[name] = terms
        return Result(values, **facts)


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
                    runner.train(watcher)  # another configuration may have replaced the gate of a finished trial
                    rows = [{"model": label, **each.metrics} for label, each in trials[-1].results.items()]
                    tracker.log(runner.folder, f"{title}-{folder}", benchmark=pd.DataFrame(rows))
    tables = {"results.csv": as_csv(trials), "results.md": as_markdown(title, benchmark, trials)}
    with _locked(out / title):
        for name, text in tables.items():
            with writing(out / title / name) as file:
                file.write(text.encode())
    log.info("saved in %s\n", out / title)
    return tables["results.md"]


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
