"""Reading a split folder, in the layout of the HeaRT benchmark."""

import logging
from itertools import combinations
from pathlib import Path

import numpy as np

from link_moe.data.delimited import read_pairs
from link_moe.data.edge_list import graph_of, no_feature_row
from link_moe.data.id_pairs import IdPairs
from link_moe.data.matrices import HEART_FEATURES, read_features
from link_moe.data.nodes import NodeIds
from link_moe.data.rows import read_lines
from link_moe.data.split import HeldOut, Split, assemble
from link_moe.errors import LinkMoeError, counted
from link_moe.files import reading
from link_moe.graph import Graph, Pairs
from link_moe.graph.features import Features

log = logging.getLogger(__name__)

_TRAINING_PARTS = ("train_pos", "valid_pos", "valid_neg")
_TEST_PARTS = ("test_pos", "test_neg")


def read_split_folder(folder: Path, features: Features | None, seed: int) -> Split:
    has_test = any((folder / f"{part}.txt").exists() for part in _TEST_PARTS)
    rows = {part: read_pairs(folder / f"{part}.txt") for part in _TRAINING_PARTS + (_TEST_PARTS if has_test else ())}
    for name in ("features.npz", HEART_FEATURES):
        if features is None and (folder / name).exists():
            features = read_features(folder / name)
    _refuse_shared_pairs(rows)

    missed = 0
    if features is not None:
        nodes = NodeIds.numbered(features.matrix.shape[0])
        unknown = no_feature_row(nodes)
    elif (folder / "nodes.txt").exists():
        nodes = NodeIds.collected(filter(None, map(str.strip, read_lines(folder / "nodes.txt"))))
        unknown = "is not in nodes.txt"
    else:
        # Nodes that only the test files name stay unknown, or those files would shape the models.
        nodes = NodeIds.collected(np.concatenate([rows[part].ids.ravel() for part in _TRAINING_PARTS]))
        unknown = "is in no training or validation file; list every node in nodes.txt"
        if has_test:
            missed = _drop_unknown_test_pairs(rows, nodes)
    pairs = {part: part_rows.indexed(nodes, unknown) for part, part_rows in rows.items()}
    graph = graph_of(pairs["train_pos"], rows["train_pos"].origin, len(nodes), features)

    def held_out(name: str, pool: Pairs | None = None, missed: int = 0) -> HeldOut:
        # Sorted, so that the order of a file's lines changes nothing.
        positives = graph_of(pairs[f"{name}_pos"], rows[f"{name}_pos"].origin, len(nodes)).links
        negatives = graph.pairs_of(np.sort(graph.keys(pairs[f"{name}_neg"])))
        for part, found in ((f"{name}_pos", positives), (f"{name}_neg", negatives)):
            if not len(found):
                raise LinkMoeError(f"{rows[part].origin}: holds no pair that can be used")
        return HeldOut(positives, negatives, pool, missed=missed)

    test = None
    if has_test:
        links = graph.plus(pairs["test_pos"])
        test = held_out("test", _read_pool(folder / "test_pool.npy", nodes, unknown, links), missed)
    if any(folder.glob("heart_*_samples.npy")):
        log.info("%s: the figures use the shared negatives, not heart_*_samples.npy", folder)
    return assemble(str(folder), nodes, graph, held_out("valid"), test, seed)


def _refuse_shared_pairs(rows: dict[str, IdPairs]) -> None:
    """No link may be in two parts, and no negative a training link or a link of its own part."""
    nodes = NodeIds.collected(np.concatenate([part.ids.ravel() for part in rows.values()]))
    pairs = {part: Pairs.from_array(nodes.find(part_rows.ids)) for part, part_rows in rows.items()}
    for earlier, later in combinations(rows, 2):
        related = later.endswith("pos") or earlier in ("train_pos", later.replace("neg", "pos"))
        if earlier.endswith("neg") or not related:
            continue
        links = Graph(np.stack(pairs[earlier].ends()), len(nodes))
        for row in np.flatnonzero(links.contains(pairs[later]))[:1]:
            twin = np.flatnonzero(links.keys(pairs[earlier]) == links.keys(pairs[later])[row])[0]
            u, v = rows[later].ids[row]
            rule = "the parts of a split must share no link" if later.endswith("pos") else "a link is no negative"
            raise LinkMoeError(
                f"{rows[later].place(row)}: {u!r} - {v!r} is also in {earlier}.txt, "
                f"line {rows[earlier].places[twin]}; {rule}"
            )


def _drop_unknown_test_pairs(rows: dict[str, IdPairs], nodes: NodeIds) -> int:
    """Returns how many links went."""
    dropped = {}
    for part in _TEST_PARTS:
        listed = rows[part]
        known = (nodes.find(listed.ids) >= 0).all(axis=1)
        rows[part] = IdPairs(listed.origin, listed.ids[known], listed.places[known])
        dropped[part] = len({frozenset(pair) for pair in listed.ids[~known] if pair[0] != pair[1]})
        if dropped[part]:
            log.warning(
                "%s: no training or validation file names a node of %s, %s; list every node in nodes.txt",
                listed.origin,
                counted(dropped[part], "pair"),
                "counted as missed" if part == "test_pos" else "left out",
            )
    return dropped["test_pos"]


def _read_pool(path: Path, nodes: NodeIds, unknown: str, links: Graph) -> Pairs | None:
    if not path.exists():
        return None
    with reading(path, "a NumPy array"):
        ids = np.load(path, allow_pickle=False)
    if ids.ndim != 2 or ids.shape[1] != 2 or not len(ids) or ids.dtype.kind not in "iuU":
        raise LinkMoeError(f"{path}: expected node ids of shape [pairs, 2], not {ids.dtype} of {list(ids.shape)}")
    rows = IdPairs.from_table(ids, str(path))
    pool = rows.indexed(nodes, unknown)
    for row in np.flatnonzero(links.contains(pool))[:1]:
        raise LinkMoeError(f"{rows.place(row)}: is a training or test link; a link is no negative")
    return pool
