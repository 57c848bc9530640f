"""All heuristics for pairs of a generated graph, half of them links and half random, with the time of each step.

python -m benchmarks.large NODES LINKS PAIRS
"""

import sys
import time
from contextlib import contextmanager

import numpy as np

from benchmarks.graphs import heavy_tailed
from link_moe import Graph, Pairs
from link_moe.heuristics.scores import COLUMNS, Heuristics, LinkHeuristics


@contextmanager
def step(name):
    wall, cpu = time.monotonic(), time.process_time()
    yield
    print(f"{name}: {time.monotonic() - wall:.1f} s, {time.process_time() - cpu:.1f} CPU s", flush=True)


def main(num_nodes, num_links, num_pairs):
    with step("generating"):
        edge_index, _ = heavy_tailed(num_nodes, num_links)
    with step("building the Graph"):
        graph = Graph(edge_index, num_nodes)
    random = np.random.default_rng(1).integers(num_nodes, size=(2, num_pairs // 2))
    pairs = Pairs.from_array(np.hstack([edge_index[:, : num_pairs // 2], random]).T)  # the links come shuffled
    heuristics, table = Heuristics(graph, pairs, LinkHeuristics(katz_steps=4, ppr_tolerance=1e-4)), {}
    for column in COLUMNS:
        with step(column):
            table[column] = getattr(heuristics, column)()
    for column, values in table.items():
        links, others = np.split(values, 2)
        print(f"mean {column}: {links.mean():.3f} for links, {others.mean():.3f} for random pairs")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
