"""Reading a split folder, in the layout of the HeaRT benchmark."""

import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain, combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from link_moe.errors import LinkMoeError, counted
from link_moe.files import read_json, reading
from link_moe.graph import Graph, Pairs
from link_moe.graph.features import Features
from link_moe.graph.nodes import NodeIds
from link_moe.io import limits
from link_moe.io.cells import cut
from link_moe.io.columns import Columns, read_labels
from link_moe.io.features import HEART_FEATURES, AnyFeatures, FeatureSource, one_table, read_features
from link_moe.io.formats import file_at
from link_moe.io.id_pairs import IdPairs
from link_moe.io.names import are_two_kinds
from link_moe.io.readers import read_links
from link_moe.io.tables import Table
from link_moe.io.times import kept_apart
from link_moe.tasks.dataset import PLAIN, ReadOptions, graph_of, with_events
from link_moe.tasks.heart import GENERATED, PUBLISHED, with_own_negatives
from link_moe.tasks.split import LEFT_OUT, NON_LINKS, HeldOut, Parts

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

    def valued_links(self, name: str, value: str = "time") -> IdPairs | None:
        """With the number in each row as its `times`."""
        if not self.has(name):
            return None
        (source, target, cells), lines = self._table(name, 3, f"two node ids and a {value}, with tabs between")
        rows, (codes, distinct) = IdPairs.of(str(self.folder / name), source, target, lines), pd.factorize(cells)
        for row in np.flatnonzero(~np.isfinite(pd.to_numeric(distinct, errors="coerce"))[codes])[:1]:
            raise LinkMoeError(f"{rows.place(row)}: the {value} {cells[row]!r} is not a finite number")
        times = distinct.to_numpy(object).astype(float)  # pandas may be off in the last digit
        return replace(rows, times=kept_apart(times, distinct)[codes])

    def feature_encoder(self) -> dict[str, Any] | None:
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


_TRAINING_PARTS = ("train_pos", "valid_pos", "valid_neg")
_TEST_PARTS = ("test_pos", "test_neg")


def read_split_folder(files: FolderFiles, given: AnyFeatures | None, heart: bool) -> Parts:
    """With `heart`, the folder's own hard negatives are used, if it has any."""
    name, kind = str(files.folder), files.description
    has_test = any(files.has(f"{part}.txt") for part in _TEST_PARTS)
    rows = {"train_pos": files.pairs("train_pos.txt")}
    for part in _TRAINING_PARTS[1:] + (_TEST_PARTS if has_test else ()):
        rows[part] = files.pairs(f"{part}.txt", rows["train_pos"].names)

    # Nodes that only the test files name stay unknown, or those files would shape the models.
    training, listed, unknown = [rows[part] for part in _TRAINING_PARTS], files.listed_nodes(), "is not in nodes.txt"
    by_ids = not (listed or files.feature_matrix()) and _are_sided(training)  # a listed node may have no side
    if files.flags.bipartite is None and not files.is_ours and (by_ids or are_two_kinds(*rows["train_pos"].end_names)):
        log.info("%s: two-sided, by its ids or the names of its columns; --bipartite false overrides that", name)
        kind = replace(kind, directed=False, bipartite=True)
    _refuse_shared_pairs(rows, kind)
    linked = _named_in(training, kind.bipartite)
    features = None if given is None else one_table(given).read(pd.unique(linked.ids))
    recipe = files.feature_encoder() if features is None else features.encoder
    if features is None and (matrix := files.feature_matrix()):
        features = FeatureSource(matrix).read()
        if not kind.bipartite:
            listed = NodeIds(features.ids.tolist())
            unknown = f"has no row in the feature matrix, whose rows belong to the ids 0 to {len(listed) - 1}"
    others = chain(() if listed is None else listed.ids, () if features is None else features.ids)
    if listed is not None and listed.side is not None:
        nodes, missed = listed, 0
    elif listed is not None and not kind.bipartite:
        nodes, missed = NodeIds.collected(others), 0
    else:
        nodes = linked.including(others, name)
        unknown = "is in no training or validation file" + ("" if kind.bipartite else "; list every node in nodes.txt")
        missed = _drop_unknown_test_pairs(rows, nodes, kind.directed or kind.bipartite) if has_test else 0

    pairs = {part: part_rows.indexed(nodes, unknown) for part, part_rows in rows.items()}
    x = files.features_by_place(nodes) if features is None else features.for_graph(nodes)
    times, weights = (_values_of(rows["train_pos"], files, value, nodes, kind.directed) for value in ("time", "weight"))
    graph = graph_of(pairs["train_pos"], rows["train_pos"].origin, nodes, x, kind.directed, times, weights)
    if times is not None and (events := files.valued_links("events.txt")) is not None:
        listed_events = events.indexed(nodes, unknown)
        kept = graph.contains(listed_events)
        shares = files.valued_links("event_weights.txt", "weight")
        if shares is not None and not np.array_equal(shares.ids, events.ids):
            raise LinkMoeError(f"{shares.origin}: needs the pairs of events.txt, in their order")
        weights = None if shares is None else np.asarray(shares.times)[kept]
        graph = with_events(graph, listed_events[kept], np.asarray(events.times)[kept], False, weights)

    has_heart = any(map(files.has_array, map(_heart_file, ("valid", "test") if has_test else ("valid",))))
    if has_heart and not heart:
        log.info("%s: the figures use the shared negatives; --negatives heart uses heart_*_samples.npy", name)

    def held_out(name: str, pool: Pairs | None = None, missed: int = 0) -> HeldOut:
        # Sorted, so that the order of a file's lines changes nothing.
        positives = graph_of(pairs[f"{name}_pos"], rows[f"{name}_pos"].origin, nodes, None, kind.directed).links
        negatives = graph.pairs_of(np.sort(graph.keys(pairs[f"{name}_neg"])))
        for part, found in ((f"{name}_pos", positives), (f"{name}_neg", negatives)):
            if not len(found):
                raise LinkMoeError(f"{rows[part].origin}: holds no pair that can be used")
        held = HeldOut(positives, negatives, pool, missed=missed)
        if heart and has_heart:
            return with_own_negatives(held, _read_heart(files, name, nodes, unknown, graph, pairs[f"{name}_pos"]))
        return held

    valid, test = held_out("valid"), None
    if has_test:
        test = held_out("test", _read_pool(files, nodes, unknown, graph.plus(pairs["test_pos"])), missed + kind.missed)
    protocol = GENERATED if kind.negatives == GENERATED else PUBLISHED
    left_out, non_links = (_optional_pairs(files, f"{part}.txt", nodes) for part in (LEFT_OUT, NON_LINKS))
    parts = Parts(name, nodes, graph, valid, test, graph, protocol if heart and has_heart else "random", left_out)
    return replace(parts, non_links=non_links, feature_encoder=None if x is None else recipe)


def _named_in(parts: Iterable[IdPairs], two_sided: bool) -> NodeIds:
    sources, targets = (list(chain(*(part.names_at(end) for part in parts))) for end in (0, 1))
    return NodeIds.two_sided(sources, targets) if two_sided else NodeIds.collected(sources + targets)


def _are_sided(parts: list[IdPairs]) -> bool:
    sources, targets = (set(chain(*(part.names_at(end) for part in parts))) for end in (0, 1))
    return sources.isdisjoint(targets) and min(len(sources), len(targets)) > 1


def _optional_pairs(files: FolderFiles, name: str, nodes: NodeIds) -> Pairs | None:
    if not files.has(name):
        return None
    ends = files.pairs(name, nodes.ids).found_in(nodes)
    return Pairs.from_array(ends[(ends >= 0).all(axis=1)])


def _refuse_shared_pairs(rows: dict[str, IdPairs], kind: Description) -> None:
    """No link may be in two parts, and no negative a training link or a link of its own part."""
    nodes = _named_in(rows.values(), kind.bipartite)
    pairs = {part: Pairs.from_array(part_rows.found_in(nodes)) for part, part_rows in rows.items()}
    for earlier, later in combinations(rows, 2):
        related = later.endswith("pos") or earlier in ("train_pos", later.replace("neg", "pos"))
        if earlier.endswith("neg") or not related:
            continue
        links = Graph(np.stack(pairs[earlier].ends()), len(nodes), directed=kind.directed)
        for row in np.flatnonzero(links.contains(pairs[later]))[:1]:
            twin = np.flatnonzero(links.keys(pairs[earlier]) == links.keys(pairs[later])[row])[0]
            u, v = rows[later].ids[row]
            rule = "the parts of a split must share no link" if later.endswith("pos") else "a link is no negative"
            raise LinkMoeError(
                f"{rows[later].place(row)}: {u!r} - {v!r} is also in {earlier}.txt, "
                f"line {rows[earlier].places[twin]}; {rule}"
            )


def _drop_unknown_test_pairs(rows: dict[str, IdPairs], nodes: NodeIds, ordered: bool) -> int:
    """Returns how many links went."""
    dropped = {}
    for part in _TEST_PARTS:
        listed = rows[part]
        known = (listed.found_in(nodes) >= 0).all(axis=1)
        rows[part] = listed.take(known)
        dropped[part] = len(
            {(u, v) if ordered or u < v else (v, u) for u, v in listed.ids[~known] if u != v or nodes.side is not None}
        )
        if dropped[part]:
            log.warning(
                "%s: no training or validation file names a node of %s, %s%s",
                listed.origin,
                counted(dropped[part], "pair"),
                "counted as missed" if part == "test_pos" else "left out",
                "; list every node in nodes.txt" if nodes.side is None else "",
            )
    return dropped["test_pos"]


def _values_of(links: IdPairs, files: FolderFiles, value: str, nodes: NodeIds, directed: bool) -> np.ndarray | None:
    """Times and weights are looked up by link, so links may move between the parts."""
    if (timed := files.valued_links(f"{value}s.txt", value)) is None:
        return None

    def keys(rows: IdPairs) -> np.ndarray:
        ends = rows.found_in(nodes) + 1  # so that an unknown id makes no link's key
        return (ends if directed else np.sort(ends, axis=1)) @ [len(nodes) + 1, 1]

    times: np.ndarray = pd.Series(timed.times).groupby(keys(timed)).min().reindex(keys(links)).to_numpy()
    for row in np.flatnonzero(np.isnan(times))[:1]:
        raise LinkMoeError(f"{links.place(row)}: the link has no {value} in {value}s.txt; add one, or delete that file")
    return times


def _read_pool(files: FolderFiles, nodes: NodeIds, unknown: str, links: Graph) -> Pairs | None:
    found = files.array("test_pool.npy", ("pairs",), nodes, unknown)
    if found is None:
        return None
    pool = Pairs.from_array(found[1])
    for row in np.flatnonzero(links.contains(pool))[:1]:
        raise LinkMoeError(
            f"{found[0]}, row {row}: is a training or test link; delete the file to have a new pool drawn"
        )
    return pool


def _heart_file(part: str) -> str:
    return f"heart_{part}_samples.npy"


def _read_heart(files: FolderFiles, part: str, nodes: NodeIds, unknown: str, graph: Graph, listed: Pairs) -> np.ndarray:
    """[P, K, 2], for the sorted positives. The file follows the lines `listed`, less their self-loops."""
    found = files.array(_heart_file(part), ("links", "negatives"), nodes, unknown)
    if found is None:
        raise LinkMoeError(f"{files.folder / _heart_file(part)}: no such file; delete the other one to generate both")
    (path, samples), listed = found, listed[listed.source != listed.target]
    if len(samples) != len(listed):
        raise LinkMoeError(
            f"{path}: has {counted(len(samples), 'row')} for the {len(listed):,} links of {part}_pos.txt"
        )
    keeps_an_end = (samples[..., None] == listed.array()[:, None, None]).any(axis=(2, 3))
    for row in np.flatnonzero(~keeps_an_end.all(axis=1))[:1]:
        raise LinkMoeError(f"{path}, row {row}: a negative shares no node with that link of {part}_pos.txt")
    is_link = graph.contains(Pairs.from_array(samples.reshape(-1, 2)))
    for place in np.flatnonzero(is_link)[:1]:
        raise LinkMoeError(f"{path}, row {place // samples.shape[1]}: holds a training link; a link is no negative")
    return samples[np.unique(graph.keys(listed), return_index=True)[1]]
