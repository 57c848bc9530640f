"""Run on a recommender's training file, list 20 items for each user, and judge the lists on its test file.

    python -m benchmarks.recommenders FOLDER... [--out runs/recommenders]

Each folder holds train.csv.gz and test.csv.gz. As in LightGCN's paper, Recall@20 and NDCG@20 are means over the users
who have a test item. The times mean something only if the run is new.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.commands import cost_of

ROWS = 20


def judged(listed: pd.DataFrame, test: pd.DataFrame) -> tuple[float, float]:
    """Recall and NDCG."""
    right, wanted = (
        listed.merge(test, left_on=["source", "target"], right_on=["user", "item"]),
        test.groupby("user").size(),
    )
    ideal = (1 / np.log2(np.arange(2, ROWS + 2))).cumsum()[wanted.clip(upper=ROWS) - 1]
    hits, gain = (
        each.groupby(right.user).sum().reindex(wanted.index, fill_value=0)
        for each in (right["rank"] > 0, 1 / np.log2(1 + right["rank"]))
    )
    return (hits / wanted).mean(), (gain / ideal).mean()


def measure(folder: Path, out: Path) -> None:
    run, links, link_moe = out / folder.name, out / f"{folder.name}.csv", [sys.executable, "-m", "link_moe"]
    commands = ["run", folder / "train.csv.gz", "--out", run], ["recommend", run, "--per-node", ROWS, "--out", links]
    costs = [cost_of([*link_moe, *map(str, command)], stdout=sys.stderr) for command in commands]
    recall, ndcg = judged(pd.read_csv(links), pd.read_csv(folder / "test.csv.gz"))
    print(
        f"{folder.name}: Recall@20 {100 * recall:.2f}, NDCG@20 {100 * ndcg:.2f}; "
        f"{' + '.join(f'{cost.seconds:.0f}' for cost in costs)} s, {max(cost.gigabytes for cost in costs):.1f} GB",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/recommenders"))
    given = parser.parse_args()
    for each in given.folders:
        measure(each, given.out)
