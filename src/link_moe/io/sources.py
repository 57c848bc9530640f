"""Choosing the reader for whatever was given as `DATA`."""

import logging
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from link_moe.errors import LinkMoeError, unknown_name
from link_moe.graph import Graph, Pairs
from link_moe.graph.nodes import NodeIds
from link_moe.io.dataset import SideFiles, read_dataset
from link_moe.io.features import (
    AnyFeatures,
    FeatureSource,
    feature_source,
    features_for_numbered,
    one_table,
    with_table,
)
from link_moe.io.formats import STANDARD_STREAM
from link_moe.io.lrgb import PCQM_CONTACT, read_pcqm_contact
from link_moe.io.named import DEMO_RELATIONS, NAMES, demo_graph, find_named, typed_demo_graph
from link_moe.io.new_graph import Template
from link_moe.io.ogb import is_ogb_folder, read_ogb_folder
from link_moe.io.readers import own_features
from link_moe.io.split_folder import DESCRIPTION, FolderFiles, read_split_folder
from link_moe.io.triple_folder import is_triple_folder, read_triple_folder, require_few
from link_moe.tasks.choice import cut_dataset, task_of
from link_moe.tasks.dataset import PLAIN, ReadOptions, graph_and_non_links, knowing_non_links
from link_moe.tasks.heart import with_generated_negatives
from link_moe.tasks.links import LinkTask
from link_moe.tasks.ranking import Role
from link_moe.tasks.split import LEFT_OUT, UNRANKED, Parts, ServedGraph, Split
from link_moe.tasks.triples import TripleTask
from link_moe.tasks.weights import with_useful_weights

log = logging.getLogger(__name__)

NEGATIVES = ("random", "heart")
_COLUMN_FLAGS = ("source", "target", "time", "relation", "label", "format", "weight", "graph_id")
_DEMOS = {"demo": demo_graph, "demo-typed": typed_demo_graph}
_MOST_SHARED = 2 / 3
_TEXT_FLAGS = ("separator", "header")


def load_split(
    source: Any,
    features: Any = None,
    seed: int = 0,
    reading: ReadOptions = PLAIN,
    negatives: str = "random",
    test_graph: str | Path | None = None,
    test_features: Any = None,
    side_files: SideFiles | None = None,
) -> Split:
    """Split a path, a dataset's name, or a table or graph in memory. A path wins over a name."""
    if negatives not in NEGATIVES:
        raise unknown_name("kind of negatives", negatives, NEGATIVES)
    if test_graph is not None and negatives != "random":
        raise LinkMoeError("--test-graph brings its own negatives; leave out --negatives")
    if test_graph is None and test_features is not None:
        raise LinkMoeError("--test-features describes the nodes of a test graph; give that with --test-graph")
    features = own_features(source) if features is None else features
    parts, ends = _read(source, feature_source(features, reading), seed, reading, negatives, side_files or SideFiles())
    if (task := task_of(parts.graph)).name != LinkTask.name and negatives != "random":
        raise LinkMoeError(
            f"{parts.name}: --negatives does not apply to {'typed links' if task.is_plain else task.name}"
        )
    if test_graph is not None and not task.is_plain:
        raise LinkMoeError(f"{parts.name}: --test-graph does not apply to {task.name}")
    parts = with_useful_weights(parts, seed)
    if negatives == "heart" and not parts.valid.own_negatives:
        parts = with_generated_negatives(parts)
    split = task.split(parts, seed)
    split = replace(split, reading=_as_read(reading, split.graph, ends))
    return split if test_graph is None else _tested_on(split, str(test_graph), test_features, seed)


def load_whole(
    source: str, features: Any, reading: ReadOptions, side_files: SideFiles
) -> tuple[ServedGraph, ReadOptions]:
    """All the links of a file, with none held out, and how they were read. A given split keeps its parts."""
    if source != STANDARD_STREAM and (not (path := local_path(source) or Path(source)).exists() or path.is_dir()):
        split = load_split(source, features, reading=reading, side_files=side_files)
        return split.served, split.reading
    data = read_dataset(
        source if source == STANDARD_STREAM else path, reading, feature_source(features, reading), side_files=side_files
    )
    graph, non_links = graph_and_non_links(data)
    graph = knowing_non_links(graph, non_links)
    return ServedGraph(data.nodes, graph, graph, non_links, {}), _as_read(reading, graph, data.end_names)


def is_data(name: str) -> bool:
    """Whether `load_whole` should be tried on it, where it could also name a run."""
    path = Path(name) if Path(name).exists() or name in _DEMOS else local_path(name) or Path(name)
    if path.is_dir():
        return is_triple_folder(path) or is_ogb_folder(path) or any(path.glob("train_pos.*"))
    return path.exists() or name in (STANDARD_STREAM, *_DEMOS, *NAMES)


def _as_read(reading: ReadOptions, graph: Graph, ends: tuple[str, str]) -> ReadOptions:
    """A new graph must be of the same kind, and pairs may name the columns in either order."""
    reading = replace(reading, directed=graph.directed, bipartite=graph.side is not None)
    reading = replace(reading, graph_id=reading.graph_id or ("graph" if graph.shape.many_graphs else None))
    if (reading.source, reading.target) == (None, None) and all(re.search(r"\D", end) for end in ends):
        return replace(reading, source=ends[0], target=ends[1])
    return reading


def _tested_on(split: Split, name: str, features: Any, seed: int) -> Split:
    """The data's own test links stay known, under another name."""
    if features is not None and split.graph.features is None:
        raise LinkMoeError(f"{split.name}: has no features; leave out --test-features")
    sets, nodes = Template(split).test_sets(local_path(name) or Path(name), features, seed)
    _require_new(split, sets["test"].part(Role.POSITIVE), nodes, name)
    replaced = [key for key in ("test", UNRANKED["test"], LEFT_OUT) if key in split.sets]
    own = Pairs.concat(*(split.sets[key].part(Role.POSITIVE) for key in replaced)) if replaced else None
    kept = {key: each for key, each in split.sets.items() if key not in replaced}
    return replace(split, sets=kept | sets).knowing(LEFT_OUT, own)


def _require_new(split: Split, links: Pairs, nodes: NodeIds, name: str) -> None:
    """Two graphs that are numbered alike share some links by chance. Another split of one graph shares nearly all."""
    rows = links.array()
    rows[:, :2] = split.nodes.find(nodes.ids[rows[:, :2]])
    repeats = int(split.seen.contains(Pairs.from_array(rows[(rows >= 0).all(axis=1)])).sum())
    if repeats > _MOST_SHARED * len(rows):
        raise LinkMoeError(
            f"{name}: by their ids, the run learns from {repeats:,} of these {len(rows):,} test links, so the graph "
            "is not new; if its nodes are others, give them other ids"
        )
    if repeats:
        log.info("%s: %s of its test links have the ids of links that the run learns from", name, f"{repeats:,}")


def local_path(name: str) -> Path | None:
    """The file or folder of this name, here or under $LINK_MOE_DATA."""
    data = os.environ.get("LINK_MOE_DATA")
    homes = [Path(), Path(data), Path(data, "kg")] if data else [Path()]
    return next((home / name for home in homes if (home / name).exists()), None)


def _read(
    source: Any, described: AnyFeatures | None, seed: int, reading: ReadOptions, negatives: str, side_files: SideFiles
) -> tuple[Parts, tuple[str, str]]:
    """A table also gives the names of its ends."""

    def ready_made() -> FeatureSource | None:
        for flag in (
            flag for flag, given in zip(("non-links", "targets"), side_files, strict=True) if given is not None
        ):
            raise LinkMoeError(f"{source}: --{flag} goes with a table of links, not with a folder or a named dataset")
        return one_table(described) if described else None

    if isinstance(source, str) and source.lower().replace("_", "-") == PCQM_CONTACT:
        if ready_made():
            raise LinkMoeError(f"{source}: brings its own features; leave out --features")
        _refuse_flags_of_dataset(source, reading, None)
        return read_pcqm_contact(), ("", "")
    if isinstance(source, str | Path) and str(source) != STANDARD_STREAM and not Path(source).exists():
        name = str(source)
        source = (name != "demo" and local_path(name)) or _named(name)
        if not isinstance(source, Path):
            _refuse_flags_of_dataset(name, reading, described, typed=name == "demo-typed")
            return _cut_named(name, source, ready_made(), seed), ("", "")
    if isinstance(source, str | Path) and Path(source).is_dir():
        return _read_folder(Path(source), ready_made(), reading, negatives), ("", "")
    data = read_dataset(source, reading, described, side_files=side_files)
    pa.default_memory_pool().release_unused()  # Arrow would keep the table's memory to itself
    require_few(data.origin, data.nodes)
    return cut_dataset(data, seed), data.end_names


def _read_folder(folder: Path, features: FeatureSource | None, reading: ReadOptions, negatives: str) -> Parts:
    if is_triple_folder(folder):
        _refuse_flags(
            folder, reading, ("time", "bipartite", "label", "format", "weight", "graph_id"), "a folder of typed links"
        )
        parts = read_triple_folder(folder, reading)
        graph, encoder = with_table(parts.graph, parts.nodes, features)
        return replace(parts, graph=graph, serving_graph=graph, feature_encoder=encoder) if features else parts
    if is_ogb_folder(folder):
        _refuse_flags_of_dataset(folder, reading, features)
        return read_ogb_folder(folder, features)
    _refuse_flags(folder, reading, _COLUMN_FLAGS, "a split folder")
    files = FolderFiles(folder, reading)
    if files.is_ours:
        flags = (*_TEXT_FLAGS, *["encoding"] * (features is None))
        _refuse_flags(folder, reading, flags, f"a folder with a {DESCRIPTION}, which is UTF-8 with tabs")
    return read_split_folder(files, features, negatives == "heart")


def _named(name: str) -> Any:
    """A path, or a graph without a split."""
    found = _DEMOS[name]() if name in _DEMOS else find_named(name)
    if found is None:
        raise LinkMoeError(
            f"{name}: no such file or folder, nor one of the datasets {', '.join([*_DEMOS, *NAMES, PCQM_CONTACT])}"
        )
    return found


def _cut_named(name: str, dataset: Any, features: FeatureSource | None, seed: int) -> Parts:
    nodes = NodeIds.numbered(dataset.num_nodes)
    if name == "demo-typed":
        graph, encoder = with_table(dataset, nodes := NodeIds(nodes.ids.tolist(), None, DEMO_RELATIONS), features)
        return replace(TripleTask().cut(f"{name} (synthetic)", nodes, graph, seed), feature_encoder=encoder)
    if name == "demo":
        name, own = "demo (synthetic)", dataset.features
    else:
        log.info("%s: PyG's copy comes without a link split, so figures are for a random one", name)
        own = dataset.x
    given = None if features is None else features.read(nodes.ids)
    x = own if given is None else features_for_numbered(name, nodes, given)
    parts = LinkTask().cut(name, nodes, Graph(dataset.edge_index, len(nodes), x=x), seed)
    return replace(parts, feature_encoder=None if given is None else given.encoder)


def _refuse_flags_of_dataset(source: Any, reading: ReadOptions, features: object, typed: bool = False) -> None:
    flags = (*_COLUMN_FLAGS, *_TEXT_FLAGS, "bipartite", *["directed"] * (not typed), *["encoding"] * (features is None))
    _refuse_flags(source, reading, flags, "a ready-made dataset")


def _refuse_flags(source: Any, reading: ReadOptions, flags: tuple[str, ...], kind: str) -> None:
    """A flag that is false asks for nothing."""
    for flag in flags:
        if getattr(reading, flag) is not False and getattr(reading, flag) != getattr(PLAIN, flag):
            raise LinkMoeError(f"{source}: --{flag.replace('_', '-')} does not apply to {kind}")
