"""Reading a link dataset in OGB's layout.

The files are read directly: ogb's dataset classes prompt on standard input and unpickle without limits.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from link_moe.data.linked_nodes import features_for_numbered, graph_of
from link_moe.data.matrices import read_features
from link_moe.data.node_features import NodeFeatures
from link_moe.data.nodes import NodeIds
from link_moe.data.parts import Parts
from link_moe.data.split import HeldOut
from link_moe.errors import LinkMoeError
from link_moe.files import reading
from link_moe.graph import Pairs


def is_ogb_folder(folder: Path) -> bool:
    return (folder / "raw" / "num-node-list.csv.gz").exists()


def read_ogb_folder(folder: Path, features: NodeFeatures | None) -> Parts:
    """For the undirected datasets without time, such as ogbl-ddi and ogbl-ppa."""
    with reading(folder, "an OGB dataset"):
        nodes = NodeIds.numbered(int(_read_table(folder / "raw" / "num-node-list.csv.gz")[0, 0]))
        [split_folder] = (folder / "split").iterdir()
        parts = {name: _read_part(split_folder / f"{name}.pt") for name in ("train", "valid")}
        if (split_folder / "test.pt").exists():
            parts["test"] = _read_part(split_folder / "test.pt")
        if set(parts["train"]) != {"edge"}:
            raise LinkMoeError(f"{folder}: OGB datasets with time, weights, direction or types are not supported")
        x = None if features is None else features_for_numbered(str(folder), nodes, features)
        if x is None and (folder / "raw" / "node-feat.csv.gz").exists():
            x = read_features(_read_table(folder / "raw" / "node-feat.csv.gz"))
        graph = graph_of(Pairs.from_array(parts.pop("train")["edge"]), str(folder), nodes, x)
        held_out, seen = {}, graph
        for name, part in parts.items():
            held_out[name] = HeldOut(Pairs.from_array(part["edge"]), Pairs.from_array(part["edge_neg"]))
            for row in np.flatnonzero(seen.contains(held_out[name].positives))[:1]:
                raise LinkMoeError(f"{split_folder / name}.pt, row {row}: the link is in an earlier part too")
            seen = seen.plus(held_out[name].positives)
    return Parts(str(folder), nodes, graph, held_out["valid"], held_out.get("test"), graph)


def _read_table(path: Path) -> np.ndarray:
    with reading(path, "CSV"):
        return pd.read_csv(path, header=None).to_numpy()


def _read_part(path: Path) -> dict[str, np.ndarray]:
    rebuild = np.empty(0).__reduce__()[0]
    allowed: list[Any] = [rebuild, (rebuild, "numpy.core.multiarray._reconstruct"), np.ndarray, np.dtype]
    allowed += [type(np.dtype(kind)) for kind in ("i4", "i8", "f4", "f8")]
    with reading(path, "an OGB split"), torch.serialization.safe_globals(allowed):
        return {key: np.asarray(value) for key, value in torch.load(path, weights_only=True).items()}
