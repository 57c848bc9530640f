"""Wall time and peak memory of the large jobs, each in its own process, in a Markdown table. Use an idle machine.

    python -m benchmarks.scale DATA [heuristics] [collab] [1m] [10m] [30m] [ddi] [fb15k237] [wn18rr] [--out runs/scale]

DATA is the folder that holds ogbl_ddi and kg. Each job's figures are saved under --out, and a job that has them is not
run again. Numba's kernels should be compiled already, by any earlier run. The exit status is 1 if a must is missed.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import trials
from benchmarks.commands import cost_of

ROOT = Path(__file__).resolve().parents[1]
GENERATED = {  # nodes, links and features
    "collab": (236_000, 1_200_000, 128),
    "1m": (96_667, 1_000_000, 0),
    "10m": (966_670, 10_000_000, 0),
    "30m": (2_900_000, 30_000_000, 0),  # the size of ogbl-citation2
}
STORED = {"ddi": ("ogbl_ddi", "hits@20"), "fb15k237": ("kg/fb15k237", "mrr"), "wn18rr": ("kg/wn18rr", "mrr")}
NAMES = {
    "heuristics": "All heuristics, 1 million pairs, 30 million links",
    "collab": "Default run, ogbl-collab's size",
    "1m": "Default run, 1 million links",
    "10m": "Default run, 10 million links",
    "growth": "The second of those over the first",
    "30m": "Default run, 30 million links",
    "ddi": "Default run, ogbl-ddi",
    "fb15k237": "Default run, FB15k-237",
    "wn18rr": "Default run, WN18RR",
}
MARKS = {  # must and goal: the most allowed, or for a test figure the least
    ("heuristics", "minutes"): (12, 2),
    ("heuristics", "GB"): (8, None),
    ("collab", "minutes"): (20, 8),
    ("collab", "GB"): (6, 3),
    ("growth", "minutes"): (12, None),
    ("growth", "GB"): (12, None),
    ("30m", "minutes"): (90, 30),
    ("30m", "GB"): (16, None),
    ("30m", "test lead over the heuristics"): (0.01, None),
    ("ddi", "minutes"): (60, None),
    ("ddi", "test hits@20"): (50, 90),
    ("fb15k237", "minutes"): (120, None),
    ("fb15k237", "test mrr"): (36, 43),
    ("wn18rr", "minutes"): (120, None),
    ("wn18rr", "test mrr"): (50, 56),
}


def measure(job, data, scratch):
    if job == "heuristics":
        return _cost("benchmarks.large", 3_000_000, 30_000_000, 1_000_000)
    if job in STORED:
        files, metric = [data / STORED[job][0]], STORED[job][1]
    else:
        # In another process, since a child's peak memory starts from its parent's.
        subprocess.run(_python("benchmarks.graphs", *GENERATED[job], scratch), check=True)
        files = [scratch / "edges.csv", *("--features", scratch / "features.npy") * bool(GENERATED[job][2])]
        metric = "expected_mrr"
    cost = _cost("link_moe", "run", *files, "--out", scratch / "run")
    found = {
        name: 100 * each[metric]
        for name, each in json.loads((scratch / "run/metrics.json").read_text())["test"].items()
    }
    lead = found["mixture"] - max(found[name] for name in ("cn", "aa", "ra", "sp", "katz", "ppr"))
    return cost | {f"test {metric}": found["mixture"], "test lead over the heuristics": lead}


def rows(results):
    """The table's rows for the jobs that have figures."""
    if {"10m", "1m"} <= results.keys():
        results = results | {"growth": {key: results["10m"][key] / results["1m"][key] for key in ("minutes", "GB")}}
    for job in filter(results.__contains__, NAMES):
        for figure, value in results[job].items():
            marks, sign = MARKS.get((job, figure), (None, None)), -1 if figure.startswith("test") else 1
            met = [mark is not None and sign * value <= sign * mark for mark in marks]
            verdict = trials.verdict(*met) if marks[0] else ""
            yield NAMES[job], figure, f"{value:.2f}", *(str(mark or "") for mark in marks), verdict


def _python(module, *arguments):
    return [sys.executable, "-m", module, *map(str, arguments)]


def _cost(module, *arguments):
    cost = cost_of(_python(module, *arguments), cwd=ROOT, stdout=sys.stderr)
    return {"minutes": cost.seconds / 60, "CPU minutes": cost.cpu_seconds / 60, "GB": cost.gigabytes}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("jobs", nargs="*")
    parser.add_argument("--out", type=Path, default=Path("runs/scale"))
    options, known = parser.parse_args(), [job for job in NAMES if job != "growth"]
    if not set(options.jobs) <= set(known):
        parser.error(f"choose from {', '.join(known)}")
    options.out.mkdir(parents=True, exist_ok=True)
    for job in options.jobs or known:
        if not (saved := options.out / f"{job}.json").exists():
            with tempfile.TemporaryDirectory() as scratch:  # a run that resumed would look quick
                saved.write_text(json.dumps(measure(job, options.data.resolve(), Path(scratch))))
    table = list(rows({path.stem: json.loads(path.read_text()) for path in options.out.glob("*.json")}))
    trials.print_header("Work", "Figure", "Measured", "Must", "Goal", "Verdict")
    for row in table:
        trials.print_row(*row)
    sys.exit(int(any("MISSED" in row for row in table)))


if __name__ == "__main__":
    main()
