"""CPU time, wall time and peak memory of whole commands, start-up included. Run it on an idle machine.

    python benchmarks/commands.py DATA [start] [instant] [first] [fast] [paper] [fit] [seal]

`fit` and `seal` use one thread. Numba's kernels should be compiled already, by any earlier run. `first` alone starts
without them.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

CONFIGS = Path(__file__).resolve().parents[1] / "experts"
FITS = {"fit": ("gcn", "ncn", "ncnc", "buddy", "neognn"), "seal": ("seal",)}


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    gigabytes: float  # the peak resident memory


def cost_of(command: list[str], **process_options) -> Cost:
    start = time.monotonic()
    _, status, usage = os.wait4(subprocess.Popen(command, **process_options).pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(command)}")
    gigabytes = usage.ru_maxrss * 1024 / 1e9  # Linux counts in KiB
    return Cost(time.monotonic() - start, usage.ru_utime + usage.ru_stime, gigabytes)


def measure(label: str, arguments: list[str], **environment: str) -> float:
    command, quiet = [sys.executable, "-m", "link_moe", *arguments], subprocess.DEVNULL
    cost = cost_of(command, env=os.environ | environment, stdout=quiet, stderr=quiet)
    print(f"== {label}: {cost.cpu_seconds:.1f} CPU s, {cost.seconds:.1f} s, {cost.gigabytes:.2f} GB", flush=True)
    return cost.cpu_seconds


def job_on(data: str, job: str) -> None:
    """In an empty working folder."""
    if job in FITS:
        fit = ["fit", "--data.source", data, "--config"]
        total = sum(measure(name, [*fit, str(CONFIGS / f"{name}.yaml")], OMP_NUM_THREADS="1") for name in FITS[job])
        print(f"== in all: {total:.0f} CPU s", flush=True)
    elif job == "start":
        for word in ("--help", "--version", "experts"):
            measure(word, [word])
    elif job == "instant":
        measure("recommend FILE", ["recommend", data])
        measure("recommend FILE --per-node 10", ["recommend", data, "--per-node", "10"])
    elif job == "first":
        measure("recommend FILE, compiling", ["recommend", data], NUMBA_CACHE_DIR=str(Path.cwd()))
    else:
        measure(f"run --preset {job}", ["run", data, "--preset", job, "--out", "run"])
        measure("recommend RUN --top 2", ["recommend", "run", "--top", "2", "--out", "pairs.csv"])
        measure("score RUN, two pairs", ["score", "run", "--pairs", "pairs.csv"])


if __name__ == "__main__":
    given = str(Path(sys.argv[1]).resolve())
    for each in sys.argv[2:] or ("start", "instant", "first", "fast"):
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            job_on(given, each)
