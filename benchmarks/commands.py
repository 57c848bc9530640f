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

CONFIGS = Path(__file__).resolve().parents[1] / "experts"
FITS = {"fit": ("gcn", "ncn", "ncnc", "buddy", "neognn"), "seal": ("seal",)}


def measure(label: str, arguments: list[str], **environment: str) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        start = time.monotonic()
        command = [sys.executable, "-m", "link_moe", *arguments]
        process = subprocess.Popen(command, cwd=scratch, env=os.environ | environment, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: link-moe {' '.join(arguments)}")
    seconds, gigabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9  # Linux counts in KiB
    print(f"== {label}: {seconds:.0f} CPU s, {time.monotonic() - start:.0f} s, {gigabytes:.2f} GB", flush=True)
    return seconds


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
