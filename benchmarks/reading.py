"""Time and peak memory of `link-moe split` on generated CSV files, start-up included. Run it on an idle machine.

python -m benchmarks.reading [ROWS]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.commands import cost_of
from benchmarks.graphs import heavy_tailed


def tables(rows: int):
    (source, target), _ = heavy_tailed(rows // 10, rows)
    links, rng = pd.DataFrame({"source": source, "target": target}), np.random.default_rng(0)
    yield "numbered nodes", links, []
    yield "named nodes", "account-" + links.astype(str) + "@example.org", []
    more = {"rating": rng.integers(1, 11, rows) / 2, "timestamp": 10**9 + rng.integers(10**8, size=rows)}
    ratings = links.set_axis(["userId", "movieId"], axis=1).assign(**more)
    yield "ratings", ratings, []
    yield "ratings, by time", ratings, ["--time", "timestamp"]


def write(folder: Path, rows: int) -> None:
    for number, (label, table, flags) in enumerate(tables(rows)):
        table.to_csv(folder / f"{number}.csv", index=False)
        print(label, *flags, sep="\t")


def main(rows: str = "5000000") -> None:
    with tempfile.TemporaryDirectory() as scratch:
        # In a process of its own, since a child's peak memory starts from its parent's.
        code = f"from benchmarks.reading import *; write(Path({scratch!r}), {int(rows)})"
        written = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
        for number, (label, *flags) in enumerate(line.split("\t") for line in written.splitlines()):
            command = [sys.executable, "-m", "link_moe", "split", f"{number}.csv", "--out", str(number), *flags]
            costs = [cost_of(command, cwd=scratch, stderr=subprocess.DEVNULL) for _ in range(3)]
            seconds, size = sorted(cost.seconds for cost in costs), Path(scratch, f"{number}.csv").stat().st_size
            print(
                f"{label}, {size / 1e6:.0f} MB: {seconds[1]:.1f} s ({seconds[0]:.1f} to {seconds[2]:.1f}), "
                f"{max(cost.gigabytes for cost in costs):.2f} GB",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
