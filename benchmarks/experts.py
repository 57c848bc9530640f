"""Each expert's test accuracy and CPU time with its defaults, on one thread, as a Markdown table.

    python benchmarks/experts.py DATA [DATA ...] [--experts a,b,c] [--seeds 3] [--log runs/experts.jsonl]

Every result is appended to the log, and what the log already holds is not run again.
"""

import argparse
import json
import time
from pathlib import Path

import pandas as pd
import torch

from link_moe import LinkDataModule
from link_moe.digests import derived_seed
from link_moe.experts.registry import expert_class, expert_names
from link_moe.heuristics.scores import HEURISTICS
from link_moe.tasks.metrics import evaluate
from link_moe.training.trainer import train


def measure(name: str, data: LinkDataModule, seed: int) -> dict[str, float]:
    """Trains as `link-moe run --seed` does. The time is that of training, without start-up or the test."""
    start = time.process_time()
    expert = train(expert_class(name), data, derived_seed(seed, name), lambda: None)
    seconds, test = time.process_time() - start, data.split.sets["test"]
    found = evaluate(test, expert.score(test.graph, test.pairs))
    return {"hits@100": 100 * found["hits@100"], "expected_mrr": 100 * found["expected_mrr"], "cpu_seconds": seconds}


def logged(log: Path) -> list[dict]:
    return [json.loads(line) for line in log.read_text().splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--experts", default=",".join(name for name in expert_names() if name not in HEURISTICS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--log", type=Path, default=Path("runs/experts.jsonl"))
    given = parser.parse_args()
    torch.set_num_threads(1)
    given.log.parent.mkdir(parents=True, exist_ok=True)
    given.log.touch()

    for source in given.data:
        for seed in range(given.seeds):
            data = LinkDataModule(source, seed=seed)
            for name in given.experts.split(","):
                job = {"data": Path(source).name, "expert": name, "seed": seed}
                done = any(job.items() <= row.items() for row in logged(given.log))
                if not done and expert_class(name).unsuited_to(data.split.graph) is None:
                    row = job | measure(name, data, seed)
                    with given.log.open("a") as file:
                        print(json.dumps(row), file=file)

    print("| data | expert | seeds | Hits@100 | expected MRR | CPU s |\n| --- | --- | --- | --- | --- | --- |")
    for (source, name), rows in pd.DataFrame(logged(given.log)).groupby(["data", "expert"]):
        hits, mrr, seconds = (rows[column] for column in ("hits@100", "expected_mrr", "cpu_seconds"))
        spread = f" ± {hits.std():.1f}" * (len(rows) > 1)
        cells = [source, name, len(rows), f"{hits.mean():.2f}{spread}", f"{mrr.mean():.1f}", f"{seconds.mean():.0f}"]
        print("| " + " | ".join(map(str, cells)) + " |")


if __name__ == "__main__":
    main()
