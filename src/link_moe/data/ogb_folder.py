"""Reading a link dataset in OGB's layout, which is recognised by its contents and never by its folder's name."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from link_moe.data.graphs import features_for_numbered, graph_of
from link_moe.data.official import OGB, OGB_NEGATIVES, Official
from link_moe.data.ogb_files import OgbPart, read_parts, read_table
from link_moe.data.parts import Parts
from link_moe.data.split import HeldOut
from link_moe.errors import LinkMoeError, counted
from link_moe.files import reading
from link_moe.graph import Graph
from link_moe.graph.features import Features
from link_moe.graph.graph import distinct_keys
from link_moe.graph.nodes import NodeIds
from link_moe.io.features.matrices import read_features
from link_moe.io.features.node_features import FeatureSource
from link_moe.io.limits import MOST_DECLARED_NODES, require_at_most

_NODE_COUNT, _FEATURES = "raw/num-node-list.csv.gz", "raw/node-feat.csv.gz"


def is_ogb_folder(folder: Path) -> bool:
    return (folder / _NODE_COUNT).exists()


def read_ogb_folder(folder: Path, features: FeatureSource | None) -> Parts:
    """Held-out rows stay exactly as published, with their repeats, since the official figures count each row."""
    with reading(folder, "an OGB dataset"):
        count = int(read_table(folder / _NODE_COUNT, np.int64)[0, 0])
        require_at_most(MOST_DECLARED_NODES, count, "nodes", folder / _NODE_COUNT)
        splits = [each for each in folder.glob("split/*") if each.is_dir()]
    if len(splits) != 1:
        raise LinkMoeError(f"{folder / 'split'}: must hold one folder with a split, not {len(splits)}")
    name, nodes, parts = str(folder), NodeIds.numbered(count), read_parts(splits[0], count)
    train = parts.pop("train")
    official = _recognised(splits[0].name, train)
    given = None if features is None else features.read(nodes.ids)
    x = _own_features(folder, count) if given is None else features_for_numbered(name, nodes, given)
    held_out = {}
    for key, part in parts.items():
        negatives, own = part.negatives()
        held_out[key] = HeldOut(part.links(), negatives, own_negatives=own)
    if official is not None and official.uses_validation:
        graph, serving, floor = _dated(x, train), _dated(x, train, parts["valid"]), _repeat_floor(train)
        if "test" in held_out:
            held_out["test"] = replace(held_out["test"], graph=serving)
    else:
        graph = serving = graph_of(train.links(), name, nodes, x, train.directed)
        floor = None
    if official is None or official.split != "time":
        _refuse_repeats(graph, parts)
    found = Parts(name, nodes, graph, held_out["valid"], held_out.get("test"), serving, OGB_NEGATIVES)
    official = official and replace(official, external_features=features is not None)
    return replace(found, official=official, repeat_floor=floor, feature_recipe=None if given is None else given.recipe)


def _recognised(split: str, train: OgbPart) -> Official | None:
    """None for plain links in a layout that is none of the datasets'."""
    arrays = tuple(sorted(train.arrays))
    official = next((each for each in OGB if (each.split, each.arrays) == (split, arrays)), None)
    if official is None and arrays != ("edge",):
        raise LinkMoeError(
            f"{train.origin}: a split {split!r} with the arrays {', '.join(arrays)} is that of none of "
            f"{', '.join(each.name for each in OGB)}"
        )
    return official


def _own_features(folder: Path, count: int) -> Features | None:
    if not (path := folder / _FEATURES).exists():
        return None
    table = read_table(path, np.float32)
    if len(table) != count:
        raise LinkMoeError(f"{path}: has {counted(len(table), 'row')} for {counted(count, 'node')}")
    for row in np.flatnonzero(~np.isfinite(table).all(axis=1))[:1]:
        raise LinkMoeError(f"{path}, line {row + 1}: a feature is not a finite 32-bit number")
    return read_features(table)


def _dated(x: Features | None, *parts: OgbPart) -> Graph:
    """A pair has a row for each year. It keeps its first year, and its weights add up once its ends are in order."""
    ends = np.sort(np.concatenate([part.links().array() for part in parts]), axis=1)
    weights, years = (np.concatenate([part.per_link(name) for part in parts]) for name in ("weight", "year"))
    return Graph(ends.T, parts[0].num_nodes, x=x, edge_weight=weights, edge_time=years)


def _repeat_floor(train: OgbPart) -> float | None:
    """The logarithm of how much likelier a link of the last training year is than any pair to be an earlier link."""
    years, links = train.per_link("year"), train.links()
    earlier = Graph(links.array()[years < years.max()].T, train.num_nodes)
    latest = earlier.pairs_of(distinct_keys(earlier.keys(links)[years == years.max()]))
    if not (share := earlier.contains(latest).mean()):
        return None
    return float(np.log(share * train.num_nodes * (train.num_nodes - 1) / 2 / earlier.num_links))


def _refuse_repeats(graph: Graph, parts: dict[str, OgbPart]) -> None:
    earlier = np.empty(0, np.int64)
    for part in parts.values():
        links = part.links()
        for row in np.flatnonzero(graph.contains(links) | np.isin(graph.keys(links), earlier))[:1]:
            raise LinkMoeError(f"{part.origin}, row {row}: the link is in an earlier part too")
        earlier = graph.keys(links)
