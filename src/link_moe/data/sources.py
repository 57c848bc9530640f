"""Choosing the reader for whatever was given as `DATA`."""

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from link_moe.data.demo import DEMO_RELATIONS, demo_graph, typed_demo_graph
from link_moe.data.edge_list import cut_edge_list, cut_graph
from link_moe.data.folder_files import DESCRIPTION, FolderFiles
from link_moe.data.heart import with_generated_negatives
from link_moe.data.linked_nodes import features_for_numbered
from link_moe.data.named import NAMES, find_named
from link_moe.data.new_graph import Template
from link_moe.data.node_features import NodeFeatures, read_features_for_run, read_node_features
from link_moe.data.nodes import NodeIds
from link_moe.data.ogb_folder import is_ogb_folder, read_ogb_folder
from link_moe.data.pair_set import PairSet, Role
from link_moe.data.parts import Parts
from link_moe.data.readers import own_features, read_links
from link_moe.data.reading import PLAIN, Reading
from link_moe.data.split import Split
from link_moe.data.split_folder import read_split_folder
from link_moe.data.triples import cut_table, cut_triples, is_triple_folder, read_triple_folder
from link_moe.errors import LinkMoeError, unknown_name
from link_moe.graph import Graph, Pairs

log = logging.getLogger(__name__)

NEGATIVES = ("random", "heart")
_COLUMN_FLAGS = ("source", "target", "time", "relation")


def load_split(
    source: Any,
    features: Any = None,
    seed: int = 0,
    reading: Reading = PLAIN,
    negatives: str = "random",
    test_graph: str | Path | None = None,
    test_features: Any = None,
) -> Split:
    """Split a path, a dataset's name, or a table or graph in memory. A path wins over a name."""
    if negatives not in NEGATIVES:
        raise unknown_name("kind of negatives", negatives, NEGATIVES)
    if reading.bipartite and reading.directed:
        raise LinkMoeError("--bipartite links already run from a source to a target; leave out --directed")
    if test_graph is not None and negatives != "random":
        raise LinkMoeError("--test-graph brings its own negatives; leave out --negatives")
    if test_graph is None and test_features is not None:
        raise LinkMoeError("--test-features describes the nodes of a test graph; give that with --test-graph")
    split, table = _typed_split(source, features, seed, reading, negatives), None
    if split is None:
        features = own_features(source) if features is None else features
        table = None if features is None else read_node_features(features, reading.encoding)
        parts = _read_parts(source, table, seed, reading, negatives == "heart")
        if negatives == "heart" and not parts.valid.own_negatives:
            parts = with_generated_negatives(parts)
        split = parts.assembled(seed)
    # A folder may say what kind its graph is, without the flags.
    reading = replace(reading, directed=split.graph.directed, bipartite=split.nodes.side is not None)
    split = replace(split, reading=reading, feature_recipe=None if table is None else table.recipe)
    return split if test_graph is None else _tested_on(split, str(test_graph), test_features, seed)


def _tested_on(split: Split, name: str, features: Any, seed: int) -> Split:
    """The data's own test links stay known, under another name."""
    template, table = Template(split.graph, split.nodes.relations, split.reading, split.feature_recipe), None
    if features is not None:
        if split.graph.features is None:
            raise LinkMoeError(f"{split.name}: has no features; leave out --test-features")
        table = read_features_for_run(features, split.reading.encoding, split.feature_recipe, split.graph.num_features)
    test, nodes = template.test_set(local_path(name) or Path(name), table, seed)
    rows = test.part(Role.POSITIVE).array()
    rows[:, :2] = split.nodes.find(nodes.ids[rows[:, :2]])
    if repeats := int(split.seen.contains(Pairs.from_array(rows[(rows >= 0).all(axis=1)])).sum()):
        log.warning("%s: by their ids, the run learns from %s of these test links; is the graph new?", name, repeats)
    sets = split.sets | {"test": test}
    own = [each.part(Role.POSITIVE) for key, each in split.sets.items() if key in ("test", "left_out")]
    if own:
        sets["left_out"] = PairSet.of("left_out", split.graph, {Role.POSITIVE: Pairs.concat(*own)})
    return replace(split, sets=sets)


def _typed_split(source: Any, features: Any, seed: int, reading: Reading, negatives: str) -> Split | None:
    is_name = isinstance(source, str | Path)
    path = local_path(str(source)) if is_name else None
    is_demo = is_name and path is None and source == "demo-typed"
    if not (is_triple_folder(path) if path and path.is_dir() else is_demo or reading.relation is not None):
        return None
    origin = source if is_name else type(source).__name__
    _refuse_flags(origin, reading, ("time", "bipartite"), "typed links")
    if features is not None or negatives != "random":
        flag = "--negatives" if features is None else "--features"
        raise LinkMoeError(f"{origin}: {flag} does not apply to typed links")
    if is_demo:
        _refuse_flags(origin, reading, _COLUMN_FLAGS, "a ready-made dataset")
        whole = typed_demo_graph()
        nodes = NodeIds(NodeIds.numbered(whole.num_nodes).ids.tolist(), relations=DEMO_RELATIONS)
        return cut_triples("demo-typed (synthetic)", nodes, whole, seed)
    if path and path.is_dir():
        return read_triple_folder(path, reading)
    return cut_table(read_links(path or source, reading), seed)


def local_path(name: str) -> Path | None:
    """The file or folder of this name, here or under $LINK_MOE_DATA."""
    data = os.environ.get("LINK_MOE_DATA")
    homes = [Path(), Path(data), Path(data, "kg")] if data else [Path()]
    return next((home / name for home in homes if (home / name).exists()), None)


def _read_parts(source: Any, features: NodeFeatures | None, seed: int, reading: Reading, heart: bool) -> Parts:
    if isinstance(source, str | Path) and not Path(source).exists():
        found = demo_graph() if source == "demo" else find_named(str(source))
        if found is None:
            raise LinkMoeError(
                f"{source}: no such file or folder, nor one of the datasets demo, demo-typed, {', '.join(NAMES)}"
            )
        if not isinstance(found, Path):
            _refuse_flags_of_dataset(source, reading, features)
            return _cut_dataset(str(source), found, features, seed)
        source = found
    if not (isinstance(source, str | Path) and Path(source).is_dir()):
        return cut_edge_list(read_links(source, reading), features, seed, reading)
    if is_ogb_folder(Path(source)):
        _refuse_flags_of_dataset(source, reading, features)
        return read_ogb_folder(Path(source), features)
    _refuse_flags(source, reading, _COLUMN_FLAGS, "a split folder")
    files = FolderFiles(Path(source), reading)
    if files.is_ours and features is None:
        _refuse_flags(source, reading, ("encoding",), f"a folder with a {DESCRIPTION}, which is UTF-8")
    return read_split_folder(files, features, heart)


def _cut_dataset(name: str, dataset: Any, features: NodeFeatures | None, seed: int) -> Parts:
    if name == "demo":
        name, own = "demo (synthetic)", dataset.features
    else:
        log.warning("%s: PyG's copy comes without a link split, so figures are for a random one", name)
        own = dataset.x
    nodes = NodeIds.numbered(dataset.num_nodes)
    x = own if features is None else features_for_numbered(name, nodes, features)
    return cut_graph(name, nodes, Graph(dataset.edge_index, len(nodes), x=x), seed)


def _refuse_flags_of_dataset(source: Any, reading: Reading, features: NodeFeatures | None) -> None:
    flags = (*_COLUMN_FLAGS, "directed", "bipartite", *(["encoding"] if features is None else []))
    _refuse_flags(source, reading, flags, "a ready-made dataset")


def _refuse_flags(source: Any, reading: Reading, flags: tuple[str, ...], kind: str) -> None:
    for flag in flags:
        if getattr(reading, flag) != getattr(PLAIN, flag):
            raise LinkMoeError(f"{source}: --{flag} does not apply to {kind}")
