"""Public datasets by name: found under $LINK_MOE_DATA, else downloaded by PyG or ogb."""

import os
import shutil
import sys
import tempfile
from contextlib import redirect_stdout
from importlib.resources import files
from pathlib import Path
from typing import Any

import pandas as pd

from link_moe.data.official import OGB
from link_moe.errors import LinkMoeError, one_line

_PYG = {
    "cora": ("Planetoid", "Cora"),
    "citeseer": ("Planetoid", "CiteSeer"),
    "pubmed": ("Planetoid", "PubMed"),
    "chameleon": ("WikipediaNetwork", "chameleon"),
    "squirrel": ("WikipediaNetwork", "squirrel"),
    "coauthor_cs": ("Coauthor", "CS"),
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
    downloads = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "link-moe"
    try:
        with redirect_stdout(sys.stderr):
            return _from_pyg(key, downloads) if key in _PYG else _from_ogb(key, downloads)
    except Exception as error:  # each library fails in its own way without a network
        raise LinkMoeError(f"{name}: not under $LINK_MOE_DATA, and the download failed: {one_line(error)}") from error


def _from_pyg(key: str, downloads: Path) -> Any:
    from torch_geometric import datasets

    kind, name = _PYG[key]
    return getattr(datasets, kind)(str(downloads / kind), name)[0]


def _from_ogb(key: str, downloads: Path) -> Path:
    folder = downloads / key
    if not folder.exists():
        from ogb.utils.url import download_url, extract_zip

        catalogue = pd.read_csv(str(files("ogb") / "linkproppred" / "master.csv"), index_col=0)
        entry = catalogue[key.replace("_", "-")]
        downloads.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=downloads) as scratch:
            extract_zip(download_url(entry["url"], scratch), scratch)
            shutil.move(Path(scratch) / entry["download_name"], folder)
    return folder
