"""Pair features and the default run on a GPU, beside the same on two CPU threads. Run it on an idle machine.

    python benchmarks/gpu.py [DATA] [TRIALS]

DATA is ogbl-ddi unless it is given. The two runs alternate, each in a new process and a new folder, and the
ratio is the median over the trials. Each run prints the time of its stages on standard error.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import torch

from link_moe.device.current import computing_on
from link_moe.experts.ranker_methods import LinkMethod
from link_moe.heuristics.candidates import near_pairs
from link_moe.heuristics.pair_features import PairFeatures
from link_moe.heuristics.scores import LinkHeuristics
from link_moe.io.sources import load_split
from link_moe.serving.panel import PAIRS_PER_PASS

GOAL = 20
TWO_THREADS = {"OMP_NUM_THREADS": "2", "NUMBA_NUM_THREADS": "2"}


def timed_run(data: str, accelerator: str, **environment: str) -> tuple[float, dict[str, float]]:
    """Its wall time with start-up, and the mixture's figures."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "link_moe", "run", data, "--out", folder, "--accelerator", accelerator]
        start = time.monotonic()
        if subprocess.run(command, env=os.environ | environment, stdout=subprocess.DEVNULL).returncode:
            sys.exit(f"failed: the run of {data} on {accelerator}")
        seconds, metrics = time.monotonic() - start, json.loads(Path(folder, "metrics.json").read_text())
    return seconds, metrics.get("test", metrics["valid"])["mixture"]


def compare(data: str, trials: int, accelerator: str) -> None:
    timed_run("demo", accelerator)  # compiles the kernels
    ratios = []
    for trial in range(1, trials + 1):
        runs = {accelerator: timed_run(data, accelerator), "2 threads": timed_run(data, "cpu", **TWO_THREADS)}
        for name, (seconds, figures) in runs.items():
            shown = ", ".join(
                f"{key} {100 * figures[key]:.2f}" for key in ("expected_mrr", "hits@20") if key in figures
            )
            print(f"trial {trial}, {name}: {seconds:.1f} s, {shown}", flush=True)
        ratios.append(runs["2 threads"][0] / runs[accelerator][0])
    print(f"{data}: {median(ratios):.1f} times as fast as two CPU threads; the goal is {GOAL}")


def compare_pair_features(data: str) -> None:
    """Those of `ranker` and of the gate, for the candidates of a list. The second of two trials counts."""
    graph, seconds = load_split(data).graph, {}
    keys = near_pairs(graph).keys[:PAIRS_PER_PASS]
    torch.set_num_threads(2)
    for name, device in {"2 threads": torch.device("cpu"), "cuda": torch.device("cuda", 0)}.items():
        with computing_on(device):
            tables = (
                PairFeatures(LinkMethod.blocks_for(graph.shape)).prepare(graph),
                LinkHeuristics.for_graph(graph).prepare(graph),
            )
            for pairs in (graph.pairs_of(keys[1::7]), graph.pairs_of(keys)):
                start = time.monotonic()
                for table in tables:
                    table(pairs)
                seconds[name] = time.monotonic() - start
    shown = ", ".join(f"{name} {each:.2f} s" for name, each in seconds.items())
    print(f"pair features of {len(keys):,} pairs: {shown}; {seconds['2 threads'] / seconds['cuda']:.2f} times as fast")


def main(data: str = "ogbl-ddi", trials: str = "1") -> None:
    if not torch.cuda.is_available():
        print(f"skipped: needs a CUDA device, and torch {torch.__version__} finds none")
        return
    print(f"{torch.cuda.get_device_name()} with {torch.get_num_threads()} CPU threads, torch {torch.__version__}")
    compare_pair_features(data)
    compare(data, int(trials), "cuda")


if __name__ == "__main__":
    main(*sys.argv[1:])
