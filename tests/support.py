"""Graphs, files and quick settings that several tests use."""

import importlib.util
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import torch
from scipy import sparse

from link_moe import Graph, LinkDataModule, Pairs
from link_moe.experts.registry import built_in_names, expert_class
from link_moe.heuristics.scores import HEURISTICS
from link_moe.training.scorer import option_names
from link_moe.training.trainer import train

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"

# The test graph of the fact sheets. Node 8 is isolated.
T_EDGES = [(0, 2), (1, 2), (0, 3), (3, 4), (1, 4), (2, 5), (0, 6), (5, 7)]
RING = [(f"n{i:02}", f"n{(i + step) % 30:02}") for i in range(30) for step in (1, 2)]

BUILT_IN = [name for name in built_in_names() if not expert_class(name).needs_edge_types]  # for untyped graphs
TYPED_ONLY = [name for name in built_in_names() if name not in BUILT_IN]
EVERY_LEARNED = tuple(name for name in BUILT_IN if expert_class(name).needs_trainer)
TRAINING_FREE = tuple(name for name in BUILT_IN if name not in (*EVERY_LEARNED, *HEURISTICS))
LEARNED = ("gcn", "mlp", "ncn", "ncnc", "ranker")  # enough for tests of what is built around the experts
_SMALL = {"hidden_dim": 24, "rank": 12, "passes": 3, "max_epochs": 3}
QUICK = {
    name: {option: value for option, value in _SMALL.items() if option in option_names(expert_class(name))}
    for name in (*EVERY_LEARNED, *TYPED_ONLY)
} | {
    "ranker": {"hidden_dim": 24, "steps": 100, "lr": 0.01, "most_folds": 5, "non_links": 3000, "num_topics": 4},
    "gate": {"max_epochs": 2},
}


def shared(relative):
    """A path under ../shared. Users may lack it, but CI must not."""
    path = SHARED / relative
    if not path.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs ../shared/{relative}")
    return path


def yardstick():
    spec = importlib.util.spec_from_file_location("yardstick", shared("tools/yardstick.py"))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def quick(*experts):
    return {"experts": experts, "options": {name: QUICK[name] for name in (*experts, "gate") if name in QUICK}}


def graph_of(edges, num_nodes=None, **kwargs):
    return Graph(np.array(list(edges), dtype=int).reshape(-1, 2).T, num_nodes, **kwargs)


def pairs_of(*rows):
    return Pairs.from_array(np.array(rows))


def all_pairs(num_nodes):
    return Pairs(*torch.cartesian_prod(torch.arange(num_nodes), torch.arange(num_nodes)).T)


def as_set(pairs):
    return {tuple(row) for row in pairs.array().tolist()}


def awkward_graph(seed):
    """A random graph with hubs, several components and isolated nodes, and ours of it with self-loops added."""
    rng = np.random.default_rng(seed)
    parts = [nx.barabasi_albert_graph(25, 1 + seed % 3, seed), nx.gnp_random_graph(12, rng.random() / 2, seed)]
    whole = nx.disjoint_union_all([*parts, nx.empty_graph(3)])
    reference = nx.empty_graph(40)
    reference.add_edges_from(rng.permutation(40)[np.array(whole.edges)].tolist())
    loops = [(node, node) for node in rng.integers(40, size=6)]
    return reference, graph_of([*reference.edges, *loops], 40)


def write_rows(path, rows, header="source,target", separator=","):
    lines = [header] * bool(header) + [separator.join(map(str, row)) for row in rows]
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def write_split_folder(folder, reference, features=None, seed=0):
    """An 80/10/10 split of a NetworkX graph whose nodes are numbers."""
    rng = np.random.default_rng(seed)
    links = rng.permutation(np.array(reference.edges))
    non_links = rng.permutation(np.array(list(nx.non_edges(reference))))
    tenth = len(links) // 10
    parts = {
        "valid_pos": links[:tenth],
        "test_pos": links[tenth : 2 * tenth],
        "train_pos": links[2 * tenth :],
        "valid_neg": non_links[:tenth],
        "test_neg": non_links[tenth : 2 * tenth],
    }
    folder.mkdir(parents=True)
    for name, rows in parts.items():
        write_rows(folder / f"{name}.txt", rows, header="", separator="\t")
    np.save(folder / "test_pool.npy", non_links[-3000:])
    if features is not None:
        sparse.save_npz(folder / "features.npz", sparse.csr_matrix(features))
    return folder


def communities(seed=0):
    """120 nodes in 8 dense groups, and sparse features that hint at the group."""
    rng = np.random.default_rng(seed)
    words = rng.random((120, 32)) < 0.05
    words[np.arange(120), np.arange(120) // 15 * 4 + rng.integers(4, size=120)] = True
    words[np.arange(120), np.arange(120) // 15 * 4 + rng.integers(4, size=120)] = True
    return nx.planted_partition_graph(8, 15, 0.5, 0.005, seed), words.astype(np.float32)


def trained(name, split, **options):
    return train(partial(expert_class(name), **options), LinkDataModule._of(split), 0, lambda: None)


def command(*arguments, **kwargs):
    """Run link-moe in a new process."""
    return subprocess.run(
        [sys.executable, "-m", "link_moe", *map(str, arguments)], capture_output=True, text=True, **kwargs
    )
