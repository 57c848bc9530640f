"""A run's nodes, graphs and sets of pairs on disk, as JSON and plain arrays."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from link_moe.data.pair_set import PairSet
from link_moe.digests import digest
from link_moe.errors import LinkMoeError
from link_moe.files import read_arrays, read_json, reading, write_arrays, write_json
from link_moe.graph import Graph, Pairs
from link_moe.graph.features import Features
from link_moe.graph.nodes import NodeIds
from link_moe.mixture.calibration import Calibration
from link_moe.mixture.serving import ListReport

_KIND = "part of a run"


def write_nodes(path: Path, nodes: NodeIds) -> None:
    side = None if nodes.side is None else nodes.side.tolist()
    write_json(path, {"ids": nodes.ids.tolist(), "side": side, "relations": nodes.relations.tolist()})


def read_nodes(path: Path, expected: str) -> NodeIds:
    with reading(path, _KIND):
        nodes = NodeIds(**read_json(path))
        require_digest(path, nodes.digest, expected)
    return nodes


def write_features(path: Path, features: Features) -> None:
    rows = features.matrix
    if isinstance(rows, np.ndarray):
        write_arrays(path, {"dense": rows})
    else:
        write_arrays(path, {"data": rows.data, "indices": rows.indices, "indptr": rows.indptr, "shape": rows.shape})


def read_features(path: Path, expected: str) -> Features:
    with reading(path, _KIND):
        saved = read_arrays(path)
        matrix = saved.get("dense")
        if matrix is None:
            matrix = sparse.csr_array((saved["data"], saved["indices"], saved["indptr"]), tuple(saved["shape"]))
            matrix.check_format()
        features = Features(matrix, dense="dense" in saved)
        require_digest(path, features.digest, expected)
    return features


def write_graph(path: Path, graph: Graph) -> None:
    """The names are the arguments of `Graph`."""
    sizes = {"num_nodes": graph.num_nodes, "num_relations": graph.num_relations, "directed": graph.directed}
    tensors = {name: getattr(graph, name) for name in ("edge_index", "edge_type", "edge_weight", "edge_time", "side")}
    write_arrays(path, sizes | tensors)


def read_graph(path: Path, features: Features | None, expected: str) -> Graph:
    with reading(path, _KIND):
        graph = Graph(x=features, **read_arrays(path))
        require_digest(path, graph.digest, expected)
    return graph


def write_pair_set(path: Path, pair_set: PairSet) -> None:
    names = ("name", "role", "weight", "own_negatives", "missed", "fold", "has_new_nodes")
    fields = {name: getattr(pair_set, name) for name in names}
    write_arrays(path, fields | {"pairs": pair_set.pairs.array()})


def read_pair_set(path: Path, graph: Graph, expected: str) -> PairSet:
    with reading(path, _KIND):
        saved: dict[str, Any] = read_arrays(path)
        pair_set = PairSet(graph=graph, pairs=Pairs.from_array(saved.pop("pairs")), **saved)
        require_digest(path, pair_set.digest, expected)
    return pair_set


def write_calibration(path: Path, calibration: Calibration) -> None:
    write_arrays(path, vars(calibration) | {"digest": calibration.digest})


def read_calibration(path: Path, expected: str | None = None) -> Calibration:
    with reading(path, _KIND):
        saved = read_arrays(path)
        claimed, calibration = saved.pop("digest"), Calibration(**saved)
        require_digest(path, calibration.digest, expected or claimed)
    return calibration


def write_list_report(path: Path, report: ListReport) -> None:
    write_json(path, vars(report) | {"digest": digest(vars(report))})


def read_list_report(path: Path) -> ListReport:
    with reading(path, _KIND):
        saved = read_json(path)
        claimed = saved.pop("digest")
        require_digest(path, digest(saved), claimed)
        return ListReport(**saved)


def require_digest(path: Path, found: str, expected: str) -> None:
    if found != expected:
        raise LinkMoeError(f"{path}: the file is damaged or belongs to another run; its digest has changed")
