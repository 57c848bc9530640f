"""CPU time, wall time and peak memory of whole commands, start-up included. Run it on an idle machine.

    python benchmarks/commands.py DATA [fit] [seal] [fast] [paper]

`fit` and `seal` use one thread. Numba's kernels should be compiled already, by any earlier run.
"""

import os
import subprocess
import sys
import tempfile
import time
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
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "link_moe", *arguments]
        cost = cost_of(command, cwd=scratch, env=os.environ | environment, stderr=subprocess.DEVNULL)
    print(f"== {label}: {cost.cpu_seconds:.0f} CPU s, {cost.seconds:.0f} s, {cost.gigabytes:.2f} GB", flush=True)
    return cost.cpu_seconds


def main(data: str, *jobs: str) -> None:
    data = str(Path(data).resolve())
    for job in jobs or (*FITS, "fast", "paper"):
        if job in FITS:
            fit = ["fit", "--data.source", data, "--config"]
            total = sum(measure(name, [*fit, str(CONFIGS / f"{name}.yaml")], OMP_NUM_THREADS="1") for name in FITS[job])
            print(f"== in all: {total:.0f} CPU s", flush=True)
        else:
            measure(f"--preset {job}", ["run", data, "--preset", job])


if __name__ == "__main__":
    main(*sys.argv[1:])
