"""A benchmark's results: what each model scored link by link, and the tables of that as CSV and as Markdown."""

import csv
import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from statistics import fmean, stdev

import numpy as np
import pandas as pd
import torch

from link_moe.analysis.benchmark_config import LIST_METRICS, METRIC_TITLES, Benchmark, Published
from link_moe.analysis.tables import RESAMPLES, Interval, resampled
from link_moe.arrays import read_arrays, write_arrays
from link_moe.errors import LinkMoeError, one_line
from link_moe.files import reading
from link_moe.heuristics.scores import HEURISTICS
from link_moe.tasks.metrics import link_terms
from link_moe.tasks.ranking import RankingSet

_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")  # an underscore within a word is plain
_FORMULA = re.compile(r"^(?=\s*[=+\-@])")


@dataclass(frozen=True)
class Result:
    """A metric is the mean of its values in `per_link`.

    Attributes:
        per_link: by metric, [test links]. Empty if the method cannot apply, and then `reason` says why.
        seconds: to train and to score. None for a heuristic, and for a model that was found already trained.
        valid: an expert's validation expected MRR.
        routing: the end-to-end model's loads and entropies in its last epoch.
    """

    per_link: dict[str, np.ndarray] = field(default_factory=dict)
    seconds: float | None = None
    valid: float | None = None
    routing: dict[str, float] = field(default_factory=dict)
    reason: str | None = None

    @property
    def metrics(self) -> dict[str, float]:
        return {metric: float(values.mean()) for metric, values in self.per_link.items()}

    @classmethod
    def read(cls, path: Path) -> "Result":
        with reading(path, "a benchmark's result"):
            arrays = read_arrays(path)
            return cls(arrays, **json.loads(arrays.pop("facts")))

    @staticmethod
    def write(path: Path, result: "Result") -> None:
        facts = {name: value for name, value in vars(result).items() if name != "per_link"}
        write_arrays(path, result.per_link | {"facts": json.dumps(facts)})


@dataclass(frozen=True)
class Trial:
    """One dataset with one seed. `results` has the methods, then the experts, then the heuristics."""

    dataset: str
    seed: int
    negatives: str
    test_links: str  # a digest, to tell whether two seeds share them
    results: dict[str, Result]
    protocol: str = ""
    official_metric: str | None = None


def per_link_values(ranking_set: RankingSet, scores: np.ndarray) -> dict[str, np.ndarray]:
    """The terms that `evaluate` averages, with a zero for each link that no model can score."""
    if not np.isfinite(scores).all():
        raise LinkMoeError("a score is not finite")
    return link_terms(ranking_set, torch.tensor(scores))


def best_expert(trials: Sequence[Trial]) -> str:
    """By mean validation expected MRR, since test links choose nothing."""
    experts = [name for name in _shared_labels(trials) if trials[0].results[name].valid is not None]
    return max(experts, key=lambda name: fmean(trial.results[name].valid or 0 for trial in trials))


def share_test_links(trials: Sequence[Trial]) -> bool:
    return len({trial.test_links for trial in trials}) == 1


def paired_difference(trials: Sequence[Trial], method: str, expert: str, metric: str) -> Interval:
    """The mean over seeds, with its interval under resampling of the test links."""
    gaps = [
        np.subtract(trial.results[method].per_link[metric], trial.results[expert].per_link[metric], dtype=float)
        for trial in trials
    ]
    # One link under three seeds is one observation, and not three.
    return resampled(np.mean(gaps, axis=0)) if share_test_links(trials) else resampled(*gaps)


def as_csv(trials: Sequence[Trial]) -> str:
    """Fractions, as in `metrics.json`. Text is quoted, and an apostrophe guards what a spreadsheet would compute."""
    found = [(trial, label, result) for trial in trials for label, result in trial.results.items()]
    names = [{"dataset": trial.dataset, "seed": trial.seed, "method": label} for trial, label, _ in found]
    facts = [
        {"seconds": each.seconds, "negatives": trial.negatives, "protocol": trial.protocol}
        | {"valid_expected_mrr": each.valid, "reason": each.reason}
        for trial, _, each in found
    ]
    parts = names, [each.metrics for *_, each in found], facts, [each.routing for *_, each in found]
    table = pd.concat(map(pd.DataFrame, parts), axis=1)
    guarded = table.map(lambda cell: _FORMULA.sub("'", cell) if isinstance(cell, str) else cell)
    return guarded.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")


def as_markdown(title: str, benchmark: Benchmark, trials: Sequence[Trial]) -> str:
    blocks = [
        f"# {_text(title)}",
        f"Test metrics in percent: mean ± standard deviation over the seeds {', '.join(map(str, benchmark.seeds))}.\n"
        "Δ is the difference from the best single expert, with a paired bootstrap 95% interval "
        f"({RESAMPLES:,} resamples of the test links).",
    ]
    for name in benchmark.datasets:
        blocks += _section(name, benchmark, [trial for trial in trials if trial.dataset == name])
    if len(benchmark.datasets) > 1 and not LIST_METRICS.keys().isdisjoint(benchmark.metrics):
        blocks += _summary(benchmark, trials)
    return "\n\n".join(blocks) + "\n"


def _summary(benchmark: Benchmark, trials: Sequence[Trial]) -> Iterator[str]:
    """For a benchmark of lists, which is run on many graphs."""
    groups = [[trial for trial in trials if trial.dataset == name] for name in benchmark.datasets]
    metrics = [metric for metric in benchmark.metrics if metric != "ap"]

    def row(title: str, kind: str, labels: list[str]) -> list[str]:
        found = [trial.results[label].metrics for group, label in zip(groups, labels, strict=True) for trial in group]
        means = (100 * fmean(each.get(metric, math.nan) for each in found) for metric in metrics)
        return [title, kind, *("n/a" if math.isnan(mean) else f"{mean:.2f}" for mean in means)]

    rows = [["Method", "Kind", *(METRIC_TITLES[metric] for metric in metrics)]]
    for label in _shared_labels(trials):
        rows.append(row(_text(label), "combined" if label in benchmark.methods else "member", [label] * len(groups)))
    yield "## All datasets"
    yield "Means over the datasets. The best expert is chosen on each one's validation links."
    yield _table([*rows, row("best expert", "member", list(map(best_expert, groups)))])
    method, losses = next(iter(benchmark.methods), None), []
    for group, metric in product(groups if method else (), metrics):
        rivals = [name for name in HEURISTICS if name in group[0].results and _measured(group, str(method), metric)]
        if ahead := [name for name in rivals if paired_difference(group, str(method), name, metric).high < 0]:
            losses.append(f"- {_text(group[0].dataset)}, {METRIC_TITLES[metric]}: {', '.join(ahead)}")
    if method:
        yield f"Where a heuristic beats {_text(method)} beyond noise:" + ("" if losses else " nowhere.")
    yield from ["\n".join(losses)] * bool(losses)


def _shared_labels(trials: Sequence[Trial]) -> list[str]:
    """A run may skip an expert that another trains."""
    return [label for label in trials[0].results if all(label in trial.results for trial in trials)]


def _section(name: str, benchmark: Benchmark, trials: list[Trial]) -> Iterator[str]:
    paper, best = benchmark.datasets[name].paper, best_expert(trials)
    asked = list(dict.fromkeys(filter(None, [trials[0].official_metric, *benchmark.metrics])))
    # The paper's value needs ours beside it.
    metrics = list(dict.fromkeys(asked + [paper.metric] * bool(paper.tables)))
    # AP is no mean of independent terms: each link's precision depends on the other links.
    compared = [metric for metric in asked if metric != "ap"]
    reasons = {label: each.reason for trial in trials for label, each in trial.results.items() if each.reason}
    header = ["Method", "Kind", *(METRIC_TITLES[metric] for metric in metrics)]
    header += [f"Paper's {METRIC_TITLES[paper.metric]}"] * bool(paper.tables)
    rows = [header + [f"Δ {METRIC_TITLES[metric]}" for metric in compared]]
    for label in _shared_labels(trials):
        result, combines = trials[0].results[label], label in benchmark.methods
        kind = "combined" if combines else "heuristic" if result.valid is None else "expert"
        row = [_text(label), "best expert" if label == best else kind]
        row += [_spread(trials, label, metric) for metric in metrics]
        row += [_published(paper, label)] * bool(paper.tables)
        rows.append(row + [_difference(trials, label, best, metric) if combines else "" for metric in compared])
    resampling = (
        "The seeds share their test links, so each link's values are averaged over the seeds and then resampled."
        if share_test_links(trials)
        else "Each seed has its own test links, which are resampled within it."
    )
    yield f"## {_text(name)}"
    yield (
        f"Protocol: {_text(trials[0].protocol)}.\n"
        f"Negatives: {trials[0].negatives}. Best single expert, by mean validation expected MRR: {_text(best)}.\n"
        + resampling
    )
    yield _table(rows)
    notes = [f"{_text(label)} is n/a: {_text(reason)}." for label, reason in reasons.items()]
    notes += [f"The paper: {_text(paper.note)}"] * bool(paper.note)
    if notes:
        yield "\n".join(f"- {note}" for note in notes)
    yield from _routing(trials)


def _routing(trials: list[Trial]) -> Iterator[str]:
    """Seed by seed: collapses to different experts would average to an even load."""
    found = [(label, trial.seed, trial.results[label].routing) for label in _shared_labels(trials) for trial in trials]
    columns = sorted({column for *_, routing in found for column in routing}, key=lambda name: ("gate/" in name, name))
    if columns:
        rows = [
            [_text(label), str(seed), *(f"{routing[name]:.3f}" if name in routing else "" for name in columns)]
            for label, seed, routing in found
            if routing
        ]
        yield "Loads and entropies (nats) in the last epoch of joint training. A load entropy near 0 is a collapse."
        yield _table([["Method", "Seed", *map(_text, columns)], *rows])


def _measured(trials: list[Trial], label: str, metric: str) -> bool:
    """Under every seed: a mean of only those that worked would flatter."""
    return all(metric in trial.results[label].per_link for trial in trials)


def _spread(trials: list[Trial], label: str, metric: str) -> str:
    if not _measured(trials, label, metric):
        return "n/a"
    values = [100 * trial.results[label].metrics[metric] for trial in trials]
    return f"{fmean(values):.2f}" + (f" ± {stdev(values):.2f}" if len(values) > 1 else "")


def _difference(trials: list[Trial], label: str, best: str, metric: str) -> str:
    if not _measured(trials, label, metric):
        return "n/a"
    mean, low, high = (100 * value for value in paired_difference(trials, label, best, metric))
    return f"{mean:+.2f}" + ("" if math.isnan(low) else f" [{low:+.2f}, {high:+.2f}]")


def _published(paper: Published, label: str) -> str:
    return ", ".join(f"{table[label]:.2f} (Table {number})" for number, table in paper.tables.items() if label in table)


def _table(rows: list[list[str]]) -> str:
    """Padded, to be read in a terminal too. The first two columns are names, and the rest are numbers."""
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * (width - 1) + ("-" if place < 2 else ":") for place, width in enumerate(widths)]
    padded = (
        [cell.ljust(widths[place]) if place < 2 else cell.rjust(widths[place]) for place, cell in enumerate(row)]
        for row in (rows[0], rule, *rows[1:])
    )
    return "\n".join(f"| {' | '.join(row)} |" for row in padded)


def _text(name: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", one_line(name))
