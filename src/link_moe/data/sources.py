"""Choosing the reader for whatever was given as `DATA`."""

import logging
from pathlib import Path
from typing import Any

import pandas as pd

from link_moe.data.delimited import read_pairs
from link_moe.data.demo import demo_graph
from link_moe.data.edge_list import split_edge_list, split_graph
from link_moe.data.id_pairs import IdPairs
from link_moe.data.matrices import read_features
from link_moe.data.named import NAMES, find_named
from link_moe.data.nodes import NodeIds
from link_moe.data.ogb_folder import is_ogb_folder, read_ogb_folder
from link_moe.data.split import Split
from link_moe.data.split_folder import read_split_folder
from link_moe.errors import LinkMoeError
from link_moe.graph import Graph
from link_moe.graph.features import Features

log = logging.getLogger(__name__)


def load_split(source: Any, features: Any = None, seed: int = 0) -> Split:
    """Split a path, a dataset's name, or a DataFrame of links. A path wins over a name."""
    matrix = None if features is None else read_features(features)
    if isinstance(source, pd.DataFrame):
        return split_edge_list(IdPairs.from_table(source, "DataFrame"), matrix, seed)
    if not isinstance(source, str | Path):
        raise LinkMoeError(f"the data must be a path, a dataset's name or a DataFrame, not {type(source).__name__}")
    if Path(source).exists():
        return _split_path(Path(source), matrix, seed)
    if source == "demo":
        demo = demo_graph()
        return _split_numbered("demo (synthetic)", demo.edge_index, demo.num_nodes, matrix or demo.features, seed)
    found = find_named(str(source))
    if found is None:
        raise LinkMoeError(f"{source}: no such file or folder, nor one of the datasets demo, {', '.join(NAMES)}")
    if isinstance(found, Path):
        return _split_path(found, matrix, seed)
    log.warning("%s: PyG's copy comes without a link split, so figures are for a random one", source)
    return _split_numbered(str(source), found.edge_index, found.num_nodes, matrix or read_features(found.x), seed)


def _split_path(path: Path, features: Features | None, seed: int) -> Split:
    if not path.is_dir():
        return split_edge_list(read_pairs(path), features, seed)
    return (read_ogb_folder if is_ogb_folder(path) else read_split_folder)(path, features, seed)


def _split_numbered(name: str, edge_index: Any, num_nodes: int, features: Features | None, seed: int) -> Split:
    if features is not None and features.matrix.shape[0] != num_nodes:
        raise LinkMoeError(f"{name} has {num_nodes} nodes, but the features have {features.matrix.shape[0]} rows")
    return split_graph(name, NodeIds.numbered(num_nodes), Graph(edge_index, num_nodes, x=features), seed)
