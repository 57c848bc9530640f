"""Wall time and peak memory of the large jobs, each in its own process, in a Markdown table. Use an idle machine.

    python -m benchmarks.scale DATA [heuristics] [tenth] [collab] [ddi] [--out runs/scale]

DATA is the folder that holds ogbl_ddi. Each job's figures are saved under --out, and a job that has figures is not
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
NODES, LINKS, FEATURES = 236_000, 1_200_000, 128  # the size of ogbl-collab
NAMES = {
    "heuristics": "All heuristics, 1 million pairs, 30 million links",
    "tenth": "Default run, a tenth of ogbl-collab's size",
    "collab": "Default run, ogbl-collab's size",
    "growth": "The larger run over the smaller",
    "ddi": "Default run, ogbl-ddi",
}
MARKS = {  # must and goal: the most allowed, or for Hits@20 the least
    ("heuristics", "minutes"): (12, 2),
    ("heuristics", "GB"): (8, None),
    ("collab", "minutes"): (20, 8),
    ("collab", "GB"): (6, 3),
    ("growth", "minutes"): (13, 10),
    ("growth", "GB"): (13, 10),
    ("ddi", "minutes"): (60, None),
    ("ddi", "test Hits@20"): (50, 90),
}


def measure(job, data, scratch):
    if job == "heuristics":
        return _cost("benchmarks.large", 3_000_000, 30_000_000, 1_000_000)
    if job == "ddi":
        cost = _cost("link_moe", "run", data / "ogbl_ddi", "--out", scratch / "run")
        reported = json.loads((scratch / "run" / "metrics.json").read_text())
        return cost | {"test Hits@20": 100 * reported["test"]["mixture"]["hits@20"]}
    shrink = 10 if job == "tenth" else 1
    # In another process, since a child's peak memory starts from its parent's.
    subprocess.run(_python("benchmarks.graphs", NODES // shrink, LINKS // shrink, FEATURES, scratch), check=True)
    files = scratch / "edges.csv", "--features", scratch / "features.npy"
    return _cost("link_moe", "run", *files, "--out", scratch / "run")


def rows(results):
    """The table's rows for the jobs that have figures."""
    if {"collab", "tenth"} <= results.keys():
        results = results | {"growth": {key: results["collab"][key] / small for key, small in results["tenth"].items()}}
    for job in filter(results.__contains__, NAMES):
        for figure, value in results[job].items():
            marks, sign = MARKS.get((job, figure), (None, None)), -1 if "Hits" in figure else 1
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
