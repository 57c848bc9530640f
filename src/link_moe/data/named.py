"""Public datasets by name: found under $LINK_MOE_DATA, else downloaded by PyG or ogb."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import platformdirs
from filelock import FileLock

from link_moe.data.official import OGB
from link_moe.errors import LinkMoeError, one_line
from link_moe.files import partial_of


class _PygDataset(NamedTuple):
    kind: str
    name: str
    nodes: int
    edges: int  # the columns of PyG's `edge_index`


_PYG = {
    "cora": _PygDataset("Planetoid", "Cora", 2708, 10_556),
    "citeseer": _PygDataset("Planetoid", "CiteSeer", 3327, 9104),
    "pubmed": _PygDataset("Planetoid", "PubMed", 19_717, 88_648),
    "chameleon": _PygDataset("WikipediaNetwork", "chameleon", 2277, 36_101),
    "squirrel": _PygDataset("WikipediaNetwork", "squirrel", 5201, 217_073),
    "coauthor_cs": _PygDataset("Coauthor", "CS", 18_333, 163_788),
}
_OGB = tuple(each.name.replace("-", "_") for each in OGB)
NAMES = (*_PYG, *(each.name for each in OGB))


def find_named(name: str) -> Any:
    """A path, a PyG `Data`, or None if no dataset has this name."""
    key = name.lower().replace("-", "_")
    if home := os.environ.get("LINK_MOE_DATA"):
        for spelling in (name, key, key.replace("_", "-")):
            if (Path(home) / spelling).exists():
                return Path(home) / spelling
    if key not in (*_PYG, *_OGB):
        return None
    downloads = platformdirs.user_cache_path("link-moe", appauthor=False)
    try:
        with redirect_stdout(sys.stderr):
            return _from_pyg(_PYG[key], downloads) if key in _PYG else _from_ogb(key, downloads)
    except Exception as error:  # each library fails in its own way without a network
        raise LinkMoeError(f"{name}: not under $LINK_MOE_DATA, and the download failed: {one_line(error)}") from error


def _from_pyg(dataset: _PygDataset, downloads: Path) -> Any:
    """PyG takes any file that exists for a whole one, and reads a text file that was cut short as a smaller graph."""
    from torch_geometric import datasets

    folder = downloads / dataset.kind / dataset.name

    def read(root: Path) -> Any:
        data = getattr(datasets, dataset.kind)(str(root), dataset.name)[0]
        if data.num_nodes < dataset.nodes or data.num_edges < dataset.edges:
            raise ValueError("only a part of the graph arrived")
        return data

    def stored() -> Any:
        with suppress(Exception):  # decoders raise nearly any type on half a file
            return read(folder.parent) if folder.exists() else None

    if (data := stored()) is None:
        with _scratch_for(folder) as scratch:
            if (data := stored()) is None:  # unless another process has just fetched it
                data = read(scratch)
                shutil.rmtree(folder, ignore_errors=True)
                (scratch / dataset.name).rename(folder)
    return data


def _from_ogb(key: str, downloads: Path) -> Path:
    folder = downloads / key
    if not folder.exists():
        from ogb.utils.url import download_url, extract_zip

        catalogue = pd.read_csv(str(files("ogb") / "linkproppred" / "master.csv"), index_col=0)
        entry = catalogue[key.replace("_", "-")]
        with _scratch_for(folder) as scratch:
            if not folder.exists():
                extract_zip(download_url(entry["url"], str(scratch)), scratch)
                (scratch / entry["download_name"]).rename(folder)
    return folder


@contextmanager
def _scratch_for(folder: Path) -> Iterator[Path]:
    """An empty folder beside `folder`, for one process at a time. What a killed one left there is discarded."""
    scratch = partial_of(folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(scratch.with_suffix(".lock")):
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        try:
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
