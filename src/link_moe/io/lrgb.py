"""PCQM-Contact, of the Long Range Graph Benchmark, through PyG's `LRGBDataset`."""

import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from scipy import sparse

from link_moe.errors import LinkMoeError, one_line
from link_moe.graph import Graph
from link_moe.graph.extras import Extras
from link_moe.graph.nodes import IN_GRAPH, NodeIds
from link_moe.tasks.graphs import GraphsTask
from link_moe.tasks.split import Parts

PCQM_CONTACT = "pcqm-contact"


def read_pcqm_contact() -> Parts:
    """With its own split. PyG's root is $LINK_MOE_DATA if the dataset lies there, and else a folder for downloads."""
    from torch_geometric.datasets import LRGBDataset

    home = Path(os.environ.get("LINK_MOE_DATA", ""))
    root = home if (home / PCQM_CONTACT).is_dir() else platformdirs.user_cache_path("link-moe", appauthor=False)
    try:
        with redirect_stdout(sys.stderr):
            splits = [LRGBDataset(str(root), PCQM_CONTACT, split) for split in ("train", "val", "test")]
    except Exception as error:  # PyG fails in many ways without a network
        raise LinkMoeError(f"{PCQM_CONTACT}: cannot be read from {root}, nor downloaded: {one_line(error)}") from error
    graphs = [graph for split in splits for graph in split]
    sizes = np.array([graph.num_nodes for graph in graphs])
    starts, part = (sizes.cumsum() - sizes).tolist(), np.repeat(np.arange(len(graphs)), sizes)
    bonds, contacts = (
        np.hstack([ends(graph).numpy() + start for graph, start in zip(graphs, starts, strict=True)])
        for ends in (lambda graph: graph.edge_index, lambda graph: graph.edge_label_index[:, graph.edge_label == 1])
    )
    x, attributes = (_one_hot([graph[name].numpy() for graph in graphs]) for name in ("x", "edge_attr"))
    extras = Extras(part, bonds.T, attributes.toarray(), np.unique(np.sort(contacts.T, axis=1), axis=0))
    nodes = NodeIds(
        [f"{node}{IN_GRAPH}{graph}" for graph, size in enumerate(sizes) for node in range(size)], graph_column="graph"
    )
    _, valid, test = np.split(np.arange(len(graphs)), np.cumsum([len(split) for split in splits[:2]]))
    whole = Graph(bonds, len(nodes), x=x, extras=extras)
    return GraphsTask().given(PCQM_CONTACT, nodes, whole, valid, test, np.random.default_rng(0))


def _one_hot(tables: list[Any]) -> sparse.csr_array:
    """Every column holds the number of a category."""
    codes = np.vstack(tables).astype(np.int64)
    widths = codes.max(axis=0) + 1
    columns, starts = (codes + widths.cumsum() - widths).ravel(), np.arange(len(codes) + 1) * codes.shape[1]
    return sparse.csr_array((np.ones(len(columns), np.float32), columns, starts), (len(codes), widths.sum()))
