"""Node features as a user gives them, in a table or a matrix, and their join to the nodes by id."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from link_moe.errors import LinkMoeError, counted
from link_moe.files import reading
from link_moe.graph import Graph
from link_moe.graph.features import Features
from link_moe.graph.nodes import NodeIds
from link_moe.io.feature_encoders import FeatureEncoder, encode
from link_moe.io.feature_table import find_table, match_table, read_node_table, with_graphs_in_ids
from link_moe.tasks.dataset import ReadOptions

log = logging.getLogger(__name__)

HEART_FEATURES = "gnn_feature"


def read_features(source: Any) -> Features:
    """From a `.npy` array, a `.npz` of SciPy or NumPy, HeaRT's `gnn_feature`, or such a matrix in memory."""
    if not isinstance(source, str | Path):
        return _checked(source, origin_of(source))
    path = Path(source)
    with reading(path, "a feature matrix"):
        if path.suffix.lower() == ".npz":
            return _checked(_read_archive(path), str(path))
        if path.name == HEART_FEATURES:
            return _checked(torch.load(path, map_location="cpu", weights_only=True)["entity_embedding"], str(path))
        return _checked(np.load(path, allow_pickle=False), str(path))


def is_matrix_file(path: str | Path) -> bool:
    return Path(path).suffix.lower() in (".npy", ".npz") or Path(path).name == HEART_FEATURES


def origin_of(source: Any) -> str:
    return str(source) if isinstance(source, str | Path) else "features"


def _read_archive(path: Path) -> Any:
    with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        names = archive.files
        if {"format", "shape", "data"} <= set(names):
            return sparse.load_npz(path)
        if len(names) != 1:  # a second array may hold ids, which would give the rows another order
            raise LinkMoeError(f"{path}: expected one array, whose row i belongs to node i, but found {names}")
        return archive[names[0]]


def _checked(values: Any, origin: str) -> Features:
    if not (isinstance(values, np.ndarray | torch.Tensor) or sparse.issparse(values)):
        raise LinkMoeError(f"{origin}: expected an array, a tensor or a SciPy matrix, not {type(values).__name__}")
    numeric = isinstance(values, torch.Tensor) or values.dtype.kind in "biuf"
    if values.ndim != 2 or 0 in values.shape or not numeric:
        raise LinkMoeError(
            f"{origin}: expected numbers of shape [nodes, features], not {values.dtype} of {list(values.shape)}"
        )
    if sparse.issparse(values) and hasattr(values, "check_format"):
        values.check_format()  # SciPy's products and our kernels trust the indices
    with np.errstate(over="ignore"):
        features = Features(values)
    broken = np.flatnonzero(~np.isfinite(abs(features.matrix).sum(axis=1, dtype=np.float64)))
    if len(broken):
        raise LinkMoeError(f"{origin}, row {broken[0]}: a feature is not a finite 32-bit number")
    return features


@dataclass(frozen=True)
class NodeFeatures:
    """Row i of `rows` belongs to node i of `nodes`."""

    origin: str
    nodes: NodeIds
    rows: Features
    id_column: str | None = None  # a matrix has none
    encoder: FeatureEncoder | None = field(default=None, repr=False)  # how a table became `rows`

    sides: ClassVar[tuple[Any, Any]] = (), ()

    @property
    def ids(self) -> np.ndarray:
        return self.nodes.ids

    def for_nodes(self, ids: np.ndarray) -> Features:
        """One row for each id, in that order. A table may lack some, whose features are then all missing."""
        found = self.nodes.find(ids)
        if np.array_equal(found, np.arange(len(self.nodes))):
            return self.rows
        if not len(absent := ids[found < 0]):
            return Features(self.rows.matrix[found])
        if self.id_column is None:
            raise LinkMoeError(f"{self.origin}: {self._lacks(absent[0])}")
        count = counted(len(absent), "node")
        log.info("%s: no row for %s, such as %r; their features are missing", self.origin, count, str(absent[0]))
        return Features(sparse.diags_array((found >= 0).astype(np.float32)) @ self.rows.matrix[found])

    def for_graph(self, nodes: NodeIds) -> Features:
        if nodes.side is not None and (both := {*nodes.ids[nodes.side]}.intersection(nodes.ids[~nodes.side], self.ids)):
            raise LinkMoeError(
                f"{self.origin}: {min(both)!r} names a source and a target, so its features could be either's; "
                "give each side its own table with --source-features and --target-features"
            )
        return self.for_nodes(nodes.ids)

    def require_match(self, linked: np.ndarray) -> None:
        """Refuse features that belong to none of the nodes in the links."""
        unmatched = linked[self.nodes.find(linked) < 0]
        if len(unmatched) == len(linked) > 0:
            raise LinkMoeError(f"{self.origin}: no row matches a node in the links: {self._lacks(min(unmatched))}")
        if 2 * len(unmatched) > len(linked):
            counts = f"only {len(linked) - len(unmatched):,} of the {len(linked):,} linked nodes have features"
            log.warning("%s: %s: %s", self.origin, counts, self._lacks(min(unmatched)))

    def _lacks(self, node: str) -> str:
        if self.id_column is None:
            return f"node {node!r} has no row in the matrix, whose rows belong to the ids 0 to {len(self.nodes) - 1}"
        column = f"whose column {self.id_column} holds ids such as {self.ids[0]!r}"
        return f"node {node!r} has no row in the features, {column}; to join by another column, name it node_id"


@dataclass(frozen=True)
class FeatureSource:
    """A table joined by id, or a matrix whose row i belongs to the id `i`; in a file or in memory.

    For a new graph, `width` is that of the run's features, and `encoder` is their table's, if they were no matrix.
    """

    source: Any
    encoding: str = "utf-8"
    encoder: FeatureEncoder | None = None
    width: int | None = None
    graph_id: str | int | None = None
    text_model: str | None = None

    def read(self, linked: Any = ()) -> NodeFeatures:
        """`linked` holds the ids that the links name, each once."""
        source, origin, encoder = self.source, origin_of(self.source), self.encoder
        is_table = isinstance(source, pd.DataFrame) or (isinstance(source, str | Path) and not is_matrix_file(source))
        expected = f"the run was trained on a matrix with {counted(self.width or 0, 'column')} of features"
        if encoder and not is_table:
            raise LinkMoeError(f"{origin}: the run was trained on a table of features, so give one, not a matrix")
        if self.width and is_table and not encoder:
            raise LinkMoeError(f"{origin}: {expected}, so give a .npy or .npz like it, not a table")
        if is_table:
            given = read_node_table(source, self.encoding, linked, encoder)
            given = given if self.graph_id is None else with_graphs_in_ids(given, self.graph_id, linked)
            table = match_table(given, linked, encoder) if encoder else find_table(given, linked)
            matrix, encoder = encode(table, encoder, self.text_model)
            nodes, key = NodeIds(table.ids.tolist()), given.label(table.key)
            features = NodeFeatures(origin, nodes, Features(matrix), key, encoder)
        elif self.graph_id is not None or self.text_model is not None:
            flag = "--graph-id" if self.text_model is None else "--text-model"
            raise LinkMoeError(f"{origin}: {flag} needs a table of features, not a matrix")
        else:
            rows = read_features(source)
            features = NodeFeatures(origin, NodeIds.numbered(rows.matrix.shape[0]), rows)
        if self.width not in (None, found := features.rows.matrix.shape[1]):
            raise LinkMoeError(f"{origin}: {expected}, but this one has {found:,}")
        features.require_match(np.asarray(linked, object))
        return features


class Sided(NamedTuple):
    """The features of the sources and of the targets of a two-sided graph. One may be None."""

    source: Any
    target: Any


def features_given(features: Any, source: Any, target: Any) -> Any:
    """From the flags of these names."""
    if source is None and target is None:
        return features
    if features is not None:
        raise LinkMoeError(
            "--features is for both sides; leave it out, or else --source-features and --target-features"
        )
    return Sided(source, target)


@dataclass(frozen=True)
class SidedFeatures:
    """Each side has columns of its own, which are zero for the other side."""

    parts: list[NodeFeatures | None]
    ids: ClassVar[tuple[str, ...]] = ()

    @property
    def sides(self) -> list[Any]:
        return [() if part is None else part.ids for part in self.parts]

    @property
    def encoder(self) -> FeatureEncoder:
        return {
            "sides": [part and {"encoder": part.encoder, "width": part.rows.matrix.shape[1]} for part in self.parts]
        }

    def for_graph(self, nodes: NodeIds) -> Features:
        own = zip(self.parts, (nodes.ids[nodes.side == side] for side in (False, True)), strict=True)
        blocks = [sparse.csr_array((len(ids), 0) if part is None else part.for_nodes(ids).matrix) for part, ids in own]
        return Features(
            sparse.block_diag(blocks, format="csr"),
            dense=any(part and isinstance(part.rows.matrix, np.ndarray) for part in self.parts),
        )


@dataclass(frozen=True)
class SidedSource:
    sides: list[FeatureSource | None]

    def read(self, linked: Any) -> SidedFeatures:
        return SidedFeatures([side.read(ids) if side else None for side, ids in zip(self.sides, linked, strict=True)])


AnyFeatures = FeatureSource | SidedSource


def feature_source(
    given: Any, options: ReadOptions, encoder: FeatureEncoder | None = None, width: int | None = None
) -> AnyFeatures | None:
    """`encoder` and `width` are a run's, where the features belong to further nodes."""
    if given is None and options.text_model is not None and width is None:
        raise LinkMoeError("--text-model embeds the text columns of a table of nodes; give that with --features")
    earlier = encoder.get("sides") if encoder else None
    if given is not None and width and isinstance(given, Sided) != bool(earlier):
        flags = "--source-features and --target-features" if earlier else "--features"
        raise LinkMoeError(f"give these features as the run had its own, with {flags}")
    if not isinstance(given, Sided):
        return (
            None
            if given is None
            else FeatureSource(given, options.encoding, encoder, width, options.graph_id, options.text_model)
        )
    sides: list[FeatureSource | None] = []
    for name, own, was in zip(Sided._fields, given, earlier or (None, None), strict=True):
        if earlier and own is not None and was is None:
            raise LinkMoeError(f"the run learned without --{name}-features; leave that out")
        sides.append(
            None if own is None else FeatureSource(own, options.encoding, **was or {}, text_model=options.text_model)
        )
    return SidedSource(sides)


def with_table(graph: Graph, nodes: NodeIds, source: AnyFeatures | None) -> tuple[Graph, FeatureEncoder | None]:
    """For a graph whose nodes are fixed. Rows of other nodes are passed over."""
    if source is None:
        return graph, None
    described = one_table(source).read(nodes.ids)
    return graph.with_features(described.for_graph(nodes)), described.encoder


def one_table(source: AnyFeatures) -> FeatureSource:
    if isinstance(source, SidedSource):
        raise LinkMoeError("--source-features and --target-features go with a table of links; here, use --features")
    return source


def features_for_numbered(origin: str, nodes: NodeIds, features: NodeFeatures) -> Features:
    """For a dataset that fixes its own nodes."""
    if strange := set(features.ids).difference(nodes.ids):
        raise LinkMoeError(f"{origin} has the nodes 0 to {len(nodes) - 1}, but the features name {min(strange)!r}")
    return features.for_nodes(nodes.ids)
