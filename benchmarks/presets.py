"""The validation accuracy and CPU time of several sets of experts, on one thread, as a Markdown table.

    python benchmarks/presets.py DATA [DATA ...] --sets ranker ranker,buddy [--out runs/presets]

The sets share one run folder for each dataset, so each expert is trained once. Repeat the command to resume.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import torch

from link_moe import LinkDataModule
from link_moe.experts.registry import expert_class
from link_moe.files import read_json, write_json
from link_moe.mixture.pipeline import run


@contextmanager
def timed(file: Path, record: dict, stage: str, most_steps: int) -> Iterator[Callable[[], None]]:
    """Keeps the first time of each stage, since later ones find their result in the folder."""
    start = time.process_time()
    yield lambda: None
    record["seconds"].setdefault(stage, time.process_time() - start)
    write_json(file, record)


def cells(source: str, sets: list[str], out: Path) -> Iterator[str]:
    folder, graph = out / Path(source).name, LinkDataModule(source).split.graph
    file = out / f"{folder.name}.json"
    record = read_json(file) if file.exists() else {"seconds": {}, "expected_mrr": {}}
    for listed in sets:
        names = sorted(name for name in listed.split(",") if expert_class(name).unsuited_to(graph) is None)
        key = ",".join(names)
        if key not in record["expected_mrr"]:
            run(source, None, folder, names, "fast", 0, {}, partial(timed, file, record))
            record["expected_mrr"][key] = read_json(folder / "metrics.json")["valid"]["mixture"]["expected_mrr"]
            write_json(file, record)
        seconds = sum(record["seconds"][stage] for stage in (*names, "heuristics", "gate"))
        yield f"{100 * record['expected_mrr'][key]:.1f} ({seconds:.0f} s)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--sets", nargs="+", required=True)
    parser.add_argument("--out", type=Path, default=Path("runs/presets"))
    given = parser.parse_args()
    torch.set_num_threads(1)
    print(f"| data | {' | '.join(given.sets)} |\n{'| --- ' * (len(given.sets) + 1)}|")
    for source in given.data:
        print(f"| {Path(source).name} | {' | '.join(cells(source, given.sets, given.out))} |", flush=True)


if __name__ == "__main__":
    main()
