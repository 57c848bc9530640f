"""Hide a tenth of a graph's links, run on the rest, and count how many of them `recommend --top K` finds.

    python benchmarks/lists.py EDGE_LIST... --out FOLDER [--seed N]

K is the number hidden. The heuristics beside it come from SciPy, over every pair. A finished run is not repeated.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from link_moe.io.readers import read_links


def hidden_and_kept(path: Path, seed: int) -> tuple[np.ndarray, np.ndarray]:
    ends = pd.factorize(read_links(path)[2].ids.ravel())[0].reshape(-1, 2)
    links = np.unique(np.sort(ends[ends[:, 0] != ends[:, 1]], axis=1), axis=0)
    return tuple(np.split(np.random.default_rng(seed).permutation(links), [len(links) // 10]))


def heuristic_precisions(hidden: np.ndarray, kept: np.ndarray) -> dict[str, float]:
    """Ties at the cut count by their share."""
    size = max(hidden.max(), kept.max()) + 1
    adjacency, wanted = (sparse.csr_array((np.ones(len(each)), each.T), (size, size)) for each in (kept, hidden))
    adjacency, found = adjacency + adjacency.T, {}
    degree = np.maximum(adjacency.sum(axis=1), 2)
    for name, share in {"cn": degree**0, "aa": 1 / np.log(degree), "ra": 1 / degree}.items():
        best, right = np.empty(0), np.empty(0)
        for start in range(0, size, 1000):
            rows = slice(start, start + 1000)
            block = sparse.triu(adjacency[rows] @ sparse.diags_array(share) @ adjacency, start + 1).tocsr()
            block = block - block * adjacency[rows]
            best = np.sort(np.append(best, block.data[block.data >= (best[0] if len(best) else 0)].round(9)))
            best = best[best >= best[-len(hidden) :].min(initial=np.inf)]
            right = np.append(right, (block * wanted[rows]).data.round(9))
        tied = (len(hidden) - (best > best[0]).sum()) / (best == best[0]).sum()
        found[name] = ((right > best[0]).sum() + tied * (right == best[0]).sum()) / len(hidden)
    return found


def timed(log: Path, *arguments: object) -> str:
    start = time.monotonic()
    with log.open("a") as file:
        process = subprocess.Popen([sys.executable, "-m", "link_moe", *map(str, arguments)], stdout=file, stderr=file)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"link-moe failed; see {log}")
    return f"{time.monotonic() - start:.0f} s, {usage.ru_maxrss * 1024 / 1e9:.2f} GB"


def measure(path: Path, out: Path, seed: int) -> None:
    (folder := out / f"{path.name.partition('.')[0]}-{seed}").mkdir(parents=True, exist_ok=True)
    hidden, kept = hidden_and_kept(path, seed)
    pd.DataFrame(kept, columns=["source", "target"]).to_csv(folder / "kept.csv", index=False)
    run = timed(folder / "log.txt", "run", folder / "kept.csv", "--out", folder / "run")
    listing = timed(folder / "log.txt", "recommend", folder / "run", "--top", len(hidden), "--out", folder / "top.csv")
    top, wanted = pd.read_csv(folder / "top.csv"), set(map(frozenset, hidden.tolist()))
    right = sum(frozenset(pair) in wanted for pair in zip(top.source, top.target, strict=True))
    name, best = max(heuristic_precisions(hidden, kept).items(), key=lambda item: item[1])
    print(
        f"{folder.name}: precision {right / len(hidden):.1%}, {name} {best:.1%}, "
        f"ratio {right / len(hidden) / best:.2f}; "
        f"probabilities over right {top.probability.sum() / right:.2f}; run {run}; recommend {listing}",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("edge_lists", nargs="+", type=Path)
    parser.add_argument("--out", required=True, type=Path)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    for edge_list in given.edge_lists:
        measure(edge_list, given.out, given.seed)
