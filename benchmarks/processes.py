"""A list from two processes of one thread, against one. Use an idle machine.

python -m benchmarks.processes RUN [ROWS_PER_NODE]
"""

import os
import sys
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.commands import cost_of


def compare(run: str, per_node: str = "10") -> None:
    seconds, lists = [], []
    with tempfile.TemporaryDirectory() as scratch:
        for count in ("1", "2"):
            asked = ["recommend", run, "--per-node", per_node, "--out", str(out := Path(scratch, f"{count}.csv"))]
            command = [sys.executable, "-m", "link_moe", *asked, "--accelerator", "cpu", "--devices", count]
            seconds.append(cost_of(command, env=os.environ | {"OMP_NUM_THREADS": "1"}).seconds)
            lists.append(pd.read_csv(out, dtype={"source": str, "target": str}))
    same = (lists[0][["source", "target"]] == lists[1][["source", "target"]]).all(axis=1)
    print(f"one process {seconds[0]:.1f} s, two {seconds[1]:.1f} s: {seconds[0] / seconds[1]:.2f} times as fast")
    gap = (lists[0].score - lists[1].score).abs().max()
    print(f"{same.sum():,} of {len(same):,} rows are the same; the scores differ by at most {gap:.1e}")


if __name__ == "__main__":
    compare(*sys.argv[1:])
