"""Hide a tenth of each graph's links, and count how many of them `recommend FILE --top K` finds.

    python -m benchmarks.instant DATA_FOLDER [--seed N]

The graphs are those of configs/benchmarks/fields.yaml. K is the number hidden. CN, AA and RA come from SciPy.
"""

import argparse
import tempfile
from contextlib import redirect_stderr
from pathlib import Path

import pandas as pd
import yaml

from benchmarks.lists import heuristic_precisions, hidden_and_kept
from link_moe.cli.main import main

FIELDS = Path(__file__).resolve().parents[1] / "configs/benchmarks/fields.yaml"


def measure(path: Path, seed: int) -> dict[str, float]:
    hidden, kept = hidden_and_kept(path, seed)
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log, redirect_stderr(log):
        pd.DataFrame(kept, columns=["source", "target"]).to_csv(f"{folder}/kept.csv", index=False)
        main(["recommend", f"{folder}/kept.csv", "--top", str(len(hidden)), "--out", f"{folder}/top.csv"])
        top, wanted = pd.read_csv(f"{folder}/top.csv"), set(map(frozenset, hidden.tolist()))
    right = sum(frozenset(pair) in wanted for pair in zip(top.source, top.target, strict=True))
    best = max(heuristic_precisions(hidden, kept).values())
    counts = {"hidden": len(hidden), "right": right, "expected": top.probability.sum()}
    return counts | {"instant": 100 * right / len(hidden), "heuristic": 100 * best}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    names = yaml.safe_load(FIELDS.read_bytes())["datasets"]
    table = pd.DataFrame({Path(name).name[:-7]: measure(given.data / name, given.seed) for name in names}).T
    print(table.round(1).to_string())
    print(f"mean precision: instant {table.instant.mean():.2f}, best heuristic {table.heuristic.mean():.2f}")
    ratio = (table.expected / table.right)[table.right >= 10]
    print(f"probabilities over right: {table.expected.sum() / table.right.sum():.2f} in all; within a factor of 1.5 on")
    print(f"{ratio.between(1 / 1.5, 1.5).sum()} of the {len(ratio)} graphs with at least 10 right")
