"""The files of a split folder, each read into ids or nodes."""

import logging
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from link_moe.errors import LinkMoeError
from link_moe.files import read_json, reading
from link_moe.graph.features import Features
from link_moe.graph.nodes import NodeIds
from link_moe.io import limits
from link_moe.io.cells import cut
from link_moe.io.columns import Columns, read_labels
from link_moe.io.features.matrices import HEART_FEATURES, read_features
from link_moe.io.formats import file_at
from link_moe.io.id_pairs import IdPairs
from link_moe.io.options import PLAIN, ReadOptions
from link_moe.io.readers import read_links
from link_moe.io.tables import Table
from link_moe.io.times import kept_apart

log = logging.getLogger(__name__)

DESCRIPTION, RECIPE = "split.json", "feature-recipe.json"
SIDES = ("source", "target")
# Marks an array whose rows or entries are places in nodes.txt, for ids that an array cannot hold.
_BY_PLACE = ".by_place"


@dataclass(frozen=True)
class Description:
    """What `split.json` holds.

    `nodes` is the digest of the ids that the files by place were written for. `missed` counts test links that name
    unknown nodes, and so could not be written.
    """

    directed: bool = False
    bipartite: bool = False
    negatives: str = "random"
    nodes: str = ""
    missed: int = 0


class FolderFiles:
    """A folder with a description is ours: UTF-8, tabs and quoted ids. Any other is read as people save text."""

    def __init__(self, folder: Path, flags: ReadOptions) -> None:
        self.folder, self.flags = folder, flags
        self.description = Description(bool(flags.directed), bool(flags.bipartite))
        self.is_ours = (folder / DESCRIPTION).exists()
        if self.is_ours:
            with reading(folder / DESCRIPTION, "the description of a split"):
                self.description = Description(**read_json(folder / DESCRIPTION))
            self._check_description()

    def has(self, name: str) -> bool:
        return (self.folder / name).exists()

    def has_array(self, name: str) -> bool:
        return self.has(name) or self.has(by_place(name))

    def pairs(self, name: str, ids: Any = ()) -> IdPairs:
        """`ids` are nodes that other files have named."""
        path, flags = self.folder / name, self.flags
        if not self.is_ours:
            options = ReadOptions(encoding=flags.encoding, separator=flags.separator, header=flags.header)
            table, columns, rows = read_links(path, options, ids=ids)
            return only_links(table, columns, rows) if name.endswith("_pos.txt") else rows
        (source, target), lines = self._table(name, 2, "two node ids with a tab between")
        return IdPairs.of(str(path), source, target, lines)

    def listed_nodes(self) -> NodeIds | None:
        """Those of nodes.txt."""
        if not self.has("nodes.txt"):
            return None
        if not self.is_ours:
            text = file_at(self.folder / "nodes.txt", ReadOptions(encoding=self.flags.encoding)).text(
                limits.MOST_TEXT_BYTES
            )
            return NodeIds.collected(filter(None, map(str.strip, re.split("[\r\n]", text))))
        if not self.description.bipartite:
            return NodeIds.collected(self._table("nodes.txt", 1, "one node id")[0][0])
        (ids, sides), lines = self._table("nodes.txt", 2, "a node id, a tab, and source or target")
        for row in np.flatnonzero(~sides.isin(SIDES))[:1]:
            raise LinkMoeError(f"{self.folder / 'nodes.txt'}, line {lines[row]}: a node's side is source or target")
        return NodeIds.two_sided(*(ids[sides == side] for side in SIDES))

    def timed_links(self) -> IdPairs | None:
        if not self.has("times.txt"):
            return None
        (source, target, cells), lines = self._table("times.txt", 3, "two node ids and a time, with tabs between")
        rows, (codes, distinct) = IdPairs.of(str(self.folder / "times.txt"), source, target, lines), pd.factorize(cells)
        for row in np.flatnonzero(~np.isfinite(pd.to_numeric(distinct, errors="coerce"))[codes])[:1]:
            raise LinkMoeError(f"{rows.place(row)}: the time {cells[row]!r} is not a finite number")
        times = distinct.to_numpy(object).astype(float)  # pandas may be off in the last digit
        return replace(rows, times=kept_apart(times, distinct)[codes])

    def feature_recipe(self) -> dict[str, Any] | None:
        """How a table became the folder's matrix, if one did."""
        return read_json(self.folder / RECIPE) if self.has(RECIPE) else None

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

    def _table(self, name: str, width: int, expected: str) -> tuple[list[pd.Series], np.ndarray]:
        """The columns, exactly as written, and each row's line."""
        file = file_at(self.folder / name, PLAIN)
        cells = cut(file.origin, file.text(limits.MOST_TEXT_BYTES), "\t", exact=True)
        columns = [cells.column(index) for index in range(width)]
        for row in np.flatnonzero((cells.widths != width) | np.any([each == "" for each in columns], axis=0))[:1]:
            raise LinkMoeError(f"{cells.place(row)}: expected {expected}")
        return columns, cells.places

    def _check_description(self) -> None:
        path, said = self.folder / DESCRIPTION, self.description
        for flag in ("directed", "bipartite"):
            if not isinstance(getattr(said, flag), bool):
                raise LinkMoeError(f"{path}: {flag} must be true or false")
            if getattr(self.flags, flag) and not getattr(said, flag):
                raise LinkMoeError(f"{path}: the split is not {flag}; leave out --{flag}, or change this file")
            if getattr(self.flags, flag) is False and getattr(said, flag):
                log.info("%s: the split was made %s, and stays so", path, flag)
        if type(said.missed) is not int or said.missed < 0:
            raise LinkMoeError(f"{path}: missed must be a count")
        if said.directed and said.bipartite:
            raise LinkMoeError(f"{path}: bipartite links already run from a source to a target; directed must be false")


def only_links(table: Table, columns: Columns, rows: IdPairs) -> IdPairs:
    """A file of a split holds links or non-links, and never both."""
    unused = [column for column, name in enumerate(table.names) if name and column not in columns.roles.values()]
    labels = read_labels(table, None, unused)[1]
    for row in () if labels is None else np.flatnonzero(~(labels > 0))[:1]:
        raise LinkMoeError(f"{rows.place(row)}: by its label this row is no link; move such rows to non_links.txt")
    return rows


def by_place(name: str) -> str:
    return name.replace(".", f"{_BY_PLACE}.")
