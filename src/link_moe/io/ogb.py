"""Reading a link dataset in OGB's layout, which is recognised by its contents and never by its folder's name.

The files are read directly: ogb's dataset classes prompt on standard input and unpickle without limits.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from link_moe.errors import LinkMoeError, counted
from link_moe.files import reading
from link_moe.graph import Graph, Pairs
from link_moe.graph.features import Features
from link_moe.graph.keys import distinct_keys
from link_moe.graph.nodes import NodeIds
from link_moe.io.features import FeatureSource, features_for_numbered, read_features
from link_moe.io.limits import MOST_DECLARED_NODES, require_at_most
from link_moe.tasks.dataset import graph_of
from link_moe.tasks.split import OGB, OGB_NEGATIVES, HeldOut, Official, Parts


@dataclass(frozen=True)
class OgbPart:
    """The arrays of `train`, `valid` or `test`, whose rows keep their order."""

    origin: str
    arrays: dict[str, np.ndarray]
    num_nodes: int

    @property
    def directed(self) -> bool:
        return "source_node" in self.arrays

    def links(self) -> Pairs:
        if not self.directed:
            return Pairs.from_array(self._nodes("edge", None, 2))
        source = self._nodes("source_node", None)
        return Pairs(torch.from_numpy(source), torch.from_numpy(self._nodes("target_node", len(source))))

    def negatives(self) -> tuple[Pairs, int]:
        """And how many each link has of its own, or 0 if they are shared."""
        if not self.directed:
            return Pairs.from_array(self._nodes("edge_neg", None, 2)), 0
        source = self.links().source
        targets = self._nodes("target_node_neg", len(source), None)
        return Pairs(source.repeat_interleave(targets.shape[1]), torch.from_numpy(targets.ravel())), targets.shape[1]

    def per_link(self, name: str) -> np.ndarray:
        values = self._array(name, "iuf", len(self.arrays["edge"]))
        for row in np.flatnonzero(~np.isfinite(values))[:1]:
            raise LinkMoeError(f"{self.origin}, row {row} of {name}: not a finite number")
        return values

    def _nodes(self, name: str, *shape: int | None) -> np.ndarray:
        values = self._array(name, "iu", *shape)
        for place in np.argwhere((values < 0) | (values >= self.num_nodes))[:1]:
            raise LinkMoeError(
                f"{self.origin}, row {place[0]} of {name}: "
                f"node {values[tuple(place)]} is not among the {counted(self.num_nodes, 'node')}"
            )
        return values.astype(np.int64, copy=False)

    def _array(self, name: str, kinds: str, *shape: int | None) -> np.ndarray:
        """None in `shape` allows any size but 0."""
        if name not in self.arrays:
            raise LinkMoeError(f"{self.origin}: lacks the array {name}")
        values = self.arrays[name]
        fits = values.ndim == len(shape) and all(
            size in (None, found) for size, found in zip(shape, values.shape, strict=True)
        )
        if not (fits and values.size and values.dtype.kind in kinds):
            wanted = ", ".join(str(size or "any") for size in shape)
            raise LinkMoeError(
                f"{self.origin}: {name} must be {'numbers' if 'f' in kinds else 'integers'} of shape [{wanted}], "
                f"not {values.dtype} of {list(values.shape)}"
            )
        return values


def read_table(path: Path, dtype: type) -> np.ndarray:
    with reading(path, "CSV"):
        return pd.read_csv(path, header=None, dtype=dtype).to_numpy()


def read_parts(folder: Path, num_nodes: int) -> dict[str, OgbPart]:
    """`train`, `valid` and, if it is there, `test`: each from a file of its own, or all from `split_dict.pt`."""
    together, parts = folder / "split_dict.pt", {}
    saved = _load(together) if together.exists() else None
    for name in ("train", "valid", "test"):
        path = folder / f"{name}.pt" if saved is None else together
        with reading(path, "an OGB split"):
            if name != "test" or (path.exists() if saved is None else name in saved):
                arrays = _load(path) if saved is None else saved[name]
                origin = str(path) if saved is None else f"{path}, {name}"
                parts[name] = OgbPart(origin, {key: np.asarray(each) for key, each in arrays.items()}, num_nodes)
    return parts


def _load(path: Path) -> Any:
    rebuild = np.empty(0).__reduce__()[0]
    allowed: list[Any] = [rebuild, (rebuild, "numpy.core.multiarray._reconstruct"), np.ndarray, np.dtype]
    allowed += [type(np.dtype(kind)) for kind in ("i4", "i8", "f4", "f8")]
    with reading(path, "an OGB split"), torch.serialization.safe_globals(allowed):
        return torch.load(path, weights_only=True)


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
    return replace(
        found, official=official, repeat_floor=floor, feature_encoder=None if given is None else given.encoder
    )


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
