"""How long `Mixture.score` takes for ten pairs once its graph is encoded, and whether its memory grows.

python -m benchmarks.scoring RUN
"""

import sys
import time

import numpy as np
import psutil

import link_moe

CALLS, PAIRS = 1000, 10


def main(run: str) -> None:
    mixture, rng, process = link_moe.load(run), np.random.default_rng(0), psutil.Process()
    ids = mixture._session.served.nodes.ids
    seconds, memory = [], []
    for _ in range(CALLS + 1):
        pairs = rng.choice(ids, (PAIRS, 2)).tolist()
        start = time.perf_counter()
        mixture.score(pairs)
        seconds.append(time.perf_counter() - start)
        memory.append(process.memory_info().rss / 1e6)
    median, slow = 1000 * np.quantile(seconds[1:], [0.5, 0.99])
    print(f"the first call: {seconds[0]:.1f} s")
    print(f"{CALLS:,} more, of {PAIRS} random pairs each: median {median:.1f} ms, 99th percentile {slow:.1f} ms")
    print(f"resident memory after 1, 100 and {CALLS:,}: {memory[1]:,.1f}, {memory[100]:,.1f} and {memory[-1]:,.1f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
