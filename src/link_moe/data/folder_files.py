"""The files of a split folder, each read into ids or nodes."""

import csv
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from link_moe.data.delimited import read_pairs
from link_moe.data.id_pairs import IdPairs
from link_moe.data.matrices import HEART_FEATURES, read_features
from link_moe.data.nodes import NodeIds
from link_moe.data.reading import Reading
from link_moe.data.rows import read_lines
from link_moe.errors import LinkMoeError
from link_moe.files import read_json, reading
from link_moe.graph.features import Features

DESCRIPTION = "split.json"
SIDES = ("source", "target")
# Marks an array whose rows or entries are places in nodes.txt, for ids that an array cannot hold.
_BY_PLACE = ".by_place"


@dataclass(frozen=True)
class Description:
    """What `split.json` holds. `nodes` is the digest of the ids that the files by place were written for."""

    directed: bool = False
    bipartite: bool = False
    negatives: str = "random"
    nodes: str = ""


class FolderFiles:
    """A folder with a description is ours: UTF-8, tabs and quoted ids. Any other is read as people save text."""

    def __init__(self, folder: Path, flags: Reading) -> None:
        self.folder, self.flags = folder, flags
        self.description = Description(flags.directed, flags.bipartite)
        self.is_ours = (folder / DESCRIPTION).exists()
        if self.is_ours:
            with reading(folder / DESCRIPTION, "the description of a split"):
                self.description = Description(**read_json(folder / DESCRIPTION))
            self._check_description()

    def has(self, name: str) -> bool:
        return (self.folder / name).exists()

    def has_array(self, name: str) -> bool:
        return self.has(name) or self.has(by_place(name))

    def pairs(self, name: str) -> IdPairs:
        path = self.folder / name
        if not self.is_ours:
            return read_pairs(path, Reading(encoding=self.flags.encoding))
        return IdPairs(str(path), *self._table(name, 2, "two node ids with a tab between"))

    def listed_nodes(self) -> NodeIds | None:
        """Those of nodes.txt."""
        if not self.has("nodes.txt"):
            return None
        if not self.is_ours:
            names = read_lines(self.folder / "nodes.txt", self.flags.encoding)
            return NodeIds.collected(filter(None, map(str.strip, names)))
        if not self.description.bipartite:
            return NodeIds.collected(self._table("nodes.txt", 1, "one node id")[0][:, 0])
        cells, lines = self._table("nodes.txt", 2, "a node id, a tab, and source or target")
        for row in np.flatnonzero(~np.isin(cells[:, 1], SIDES))[:1]:
            raise LinkMoeError(f"{self.folder / 'nodes.txt'}, line {lines[row]}: a node's side is source or target")
        return NodeIds.two_sided(*(cells[cells[:, 1] == side, 0] for side in SIDES))

    def timed_links(self) -> IdPairs | None:
        if not self.has("times.txt"):
            return None
        cells, lines = self._table("times.txt", 3, "two node ids and a time, with tabs between")
        rows = IdPairs(str(self.folder / "times.txt"), cells[:, :2], lines)
        for row in np.flatnonzero(~np.isfinite(pd.to_numeric(cells[:, 2], errors="coerce")))[:1]:
            raise LinkMoeError(f"{rows.place(row)}: the time {cells[row, 2]!r} is not a finite number")
        return replace(rows, times=cells[:, 2].astype(float))  # pandas may be off in the last digit

    def feature_matrix(self) -> Path | None:
        """The file whose row i belongs to the id `i`."""
        return next((self.folder / name for name in ("features.npz", HEART_FEATURES) if self.has(name)), None)

    def features_by_place(self, nodes: NodeIds) -> Features | None:
        path = self._by_place("features.npz", nodes)
        features = None if path is None else read_features(path)
        if features is not None and features.matrix.shape[0] != len(nodes):
            raise LinkMoeError(f"{path}: has {features.matrix.shape[0]} rows, but there are {len(nodes)} nodes")
        return features

    def array(self, name: str, axes: tuple[str, ...], nodes: NodeIds, unknown: str) -> tuple[Path, np.ndarray] | None:
        """A file of ids whose shape is [*axes, 2], and its entries as node indices."""
        path = self.folder / name if self.has(name) else self._by_place(name, nodes)
        if path is None:
            return None
        with reading(path, "a NumPy array"):
            ids = np.load(path, allow_pickle=False)
        if ids.shape[len(axes) :] != (2,) or not ids.size or ids.dtype.kind not in "iuU":
            wanted = ", ".join(axes)
            raise LinkMoeError(
                f"{path}: expected node ids of shape [{wanted}, 2], not {ids.dtype} of {list(ids.shape)}"
            )
        names = nodes if path.name == name else NodeIds.numbered(len(nodes))
        found = np.empty(ids.shape, np.int64)
        for column in range(2):
            codes, distinct = pd.factorize(ids[..., column].ravel())
            found[..., column] = names.find_in_column(distinct.astype(str), column)[codes].reshape(ids.shape[:-1])
        for place in np.argwhere(found < 0)[:1]:
            raise LinkMoeError(f"{path}, row {place[0]}: node {str(ids[tuple(place)])!r} {unknown}")
        return path, found

    def _by_place(self, name: str, nodes: NodeIds) -> Path | None:
        path = self.folder / by_place(name)
        if path.exists() and nodes.digest != self.description.nodes:
            raise LinkMoeError(f"{path}: belongs to the nodes that nodes.txt first listed; restore them, or delete it")
        return path if path.exists() else None

    def _table(self, name: str, width: int, expected: str) -> tuple[np.ndarray, np.ndarray]:
        """The cells [rows, width], exactly as written, and each row's line."""
        path, cells, lines = self.folder / name, [], []
        with reading(path, "text with tabs"), path.open(encoding="utf-8-sig", newline="") as file:
            reader, line = csv.reader(file, delimiter="\t"), 1
            for row in reader:
                if row:
                    if len(row) != width or "" in row:
                        raise LinkMoeError(f"{path}, line {line}: expected {expected}")
                    cells.append(row)
                    lines.append(line)
                line = reader.line_num + 1  # a quoted id may span lines
        return np.array(cells, dtype=object).reshape(-1, width), np.array(lines)

    def _check_description(self) -> None:
        path, said = self.folder / DESCRIPTION, self.description
        for flag in ("directed", "bipartite"):
            if not isinstance(getattr(said, flag), bool):
                raise LinkMoeError(f"{path}: {flag} must be true or false")
            if getattr(self.flags, flag) and not getattr(said, flag):
                raise LinkMoeError(f"{path}: the split is not {flag}; leave out --{flag}, or change this file")
        if said.directed and said.bipartite:
            raise LinkMoeError(f"{path}: bipartite links already run from a source to a target; directed must be false")


def by_place(name: str) -> str:
    return name.replace(".", f"{_BY_PLACE}.")
