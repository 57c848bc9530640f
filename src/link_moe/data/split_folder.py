"""Reading a split folder, in the layout of the HeaRT benchmark."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, combinations

import numpy as np
import pandas as pd

from link_moe.data.folder_files import Description, FolderFiles
from link_moe.data.graphs import graph_of
from link_moe.data.heart import GENERATED, PUBLISHED, with_own_negatives
from link_moe.data.parts import Parts
from link_moe.data.split import LEFT_OUT, NON_LINKS, HeldOut
from link_moe.errors import LinkMoeError, counted
from link_moe.graph import Graph, Pairs
from link_moe.graph.nodes import NodeIds
from link_moe.io.features.node_features import FeatureSource
from link_moe.io.id_pairs import IdPairs
from link_moe.io.names import are_two_kinds

log = logging.getLogger(__name__)

_TRAINING_PARTS = ("train_pos", "valid_pos", "valid_neg")
_TEST_PARTS = ("test_pos", "test_neg")


def read_split_folder(files: FolderFiles, given: FeatureSource | None, heart: bool) -> Parts:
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
    features = None if given is None else given.read(pd.unique(linked.ids))
    recipe = files.feature_recipe() if features is None else features.recipe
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
    times = _times_of(rows["train_pos"], files.timed_links(), nodes, kind.directed)
    graph = graph_of(pairs["train_pos"], rows["train_pos"].origin, nodes, x, kind.directed, times)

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
    return replace(parts, non_links=non_links, feature_recipe=None if x is None else recipe)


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


def _times_of(links: IdPairs, timed: IdPairs | None, nodes: NodeIds, directed: bool) -> np.ndarray | None:
    """Times are looked up by link, so links may move between the parts."""
    if timed is None:
        return None

    def keys(rows: IdPairs) -> np.ndarray:
        ends = rows.found_in(nodes) + 1  # so that an unknown id makes no link's key
        return (ends if directed else np.sort(ends, axis=1)) @ [len(nodes) + 1, 1]

    times: np.ndarray = pd.Series(timed.times).groupby(keys(timed)).min().reindex(keys(links)).to_numpy()
    for row in np.flatnonzero(np.isnan(times))[:1]:
        raise LinkMoeError(f"{links.place(row)}: the link has no time in times.txt; add one, or delete that file")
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
