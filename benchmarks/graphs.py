"""Seeded graphs with hubs, triangles and informative features, for timing at any size.

    python benchmarks/graphs.py NODES LINKS FEATURES FOLDER

writes FOLDER/edges.csv and, unless FEATURES is 0, FOLDER/features.npy.
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

TAIL = 1.7  # The share of nodes with more than d links falls as d ** -TAIL.
LOCAL_SHARE = 0.6  # The chance that a link of an ordinary node stays in its community.
COMMUNITIES_PER_FIELD = 20


def heavy_tailed(num_nodes, num_links, num_features=0, seed=0):
    """Exactly num_links distinct undirected links as an edge index [2, E], and features [N, F] or None.

    Nodes have Pareto weights and lie in small communities, which lie in fields. A link stays in a community, stays in
    a field or joins any two nodes by weight. Node numbers and the order of links are shuffled, so neither tells
    anything. A node's features are its community's centre, plus its field's, plus noise.
    """
    if num_links > num_nodes * (num_nodes - 1) // 8:
        raise ValueError(f"{num_links} links are too many for a sparse graph of {num_nodes} nodes")
    rng = np.random.default_rng(seed)
    size = min(num_nodes, max(8, 3 * num_links // num_nodes))
    weights = (1 - rng.random(num_nodes)) ** (-1 / TAIL)
    weights = np.minimum(weights / weights.sum(), 2 / np.sqrt(num_links))
    weights /= weights.sum()
    keys = np.empty(0, dtype=np.int64)
    while len(keys) < num_links:
        count = max(int(1.4 * (num_links - len(keys))), num_links // 10, 100)
        keys = np.concatenate([keys, _draw_keys(rng, weights, size, count)])
        keys.sort()
        keys = keys[np.append(True, keys[1:] != keys[:-1])]
    rng.shuffle(keys)
    numbers = rng.permutation(num_nodes)
    edge_index = np.stack([numbers[ends] for ends in np.divmod(keys[:num_links], num_nodes)])
    if not num_features:
        return edge_index, None
    return edge_index, _features(rng, np.argsort(numbers) // size, num_features)


def _draw_keys(rng, weights, size, count):
    """Links as low * N + high, with repeats. A community is a run of `size` node numbers."""
    num_nodes = len(weights)
    degrees = rng.multinomial(count, weights)
    sources = np.repeat(np.arange(num_nodes, dtype=np.int32), degrees)
    targets = rng.permutation(sources)
    # A hub would fill its community at once, so more of its links leave.
    local = np.repeat((LOCAL_SHARE * np.minimum(1, size / np.maximum(degrees, 1))).astype(np.float32), degrees)
    draws = rng.random(count, dtype=np.float32)
    for span, chosen in ((size * COMMUNITIES_PER_FIELD, draws < 1.25 * local), (size, draws < local)):
        first = sources[chosen] // span * span
        targets[chosen] = first + rng.integers(np.minimum(span, num_nodes - first), dtype=np.int32)
    keys = np.minimum(sources, targets).astype(np.int64) * num_nodes + np.maximum(sources, targets)
    return keys[sources != targets]


def _features(rng, communities, width):
    features = 2 * rng.standard_normal((len(communities), width), dtype=np.float32)
    for groups in (communities, communities // COMMUNITIES_PER_FIELD):
        features += rng.standard_normal((groups.max() + 1, width), dtype=np.float32)[groups]
    return features


def write_graph(num_nodes, num_links, num_features, folder):
    """Write edges.csv, whose node ids are the row numbers of features.npy."""
    edge_index, features = heavy_tailed(num_nodes, num_links, num_features)
    folder.mkdir(parents=True, exist_ok=True)
    csv.write_csv(pa.table([*edge_index], ["source", "target"]), folder / "edges.csv")
    if features is not None:
        np.save(folder / "features.npy", features)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("nodes", "links", "features"):
        parser.add_argument(name, type=int)
    parser.add_argument("folder", type=Path)
    write_graph(*vars(parser.parse_args()).values())
