"""Datasets by name: the synthetic demos, and public ones under $LINK_MOE_DATA or downloaded by PyG or ogb."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import platformdirs
from filelock import FileLock
from scipy import sparse

from link_moe.errors import LinkMoeError, one_line
from link_moe.files import partial_of
from link_moe.graph import Graph
from link_moe.tasks.split import OGB

_NODES, _TOPICS, _WORDS_PER_TOPIC = 1000, 40, 12
DEMO_RELATIONS = ("member_of", "part_of", "works_for", "based_in", "lives_in", "located_in", "citizen_of", "knows")


def demo_graph() -> Graph:
    """The same graph for every seed of a run, which chooses only its split."""
    rng = np.random.default_rng(0)
    topic = np.arange(_NODES) % _TOPICS

    # Features: each node has some words of its topic, and some of any.
    own_words = topic[:, None] * _WORDS_PER_TOPIC + rng.integers(_WORDS_PER_TOPIC, size=(_NODES, 5))
    words = np.hstack([own_words, rng.integers(_TOPICS * _WORDS_PER_TOPIC, size=(_NODES, 5))])
    counts = sparse.coo_array((np.ones(words.size), (np.repeat(np.arange(_NODES), 10), words.ravel())))

    # Homophily, which features predict: two nodes of one topic.
    first = rng.integers(_NODES, size=1200)
    alike = np.stack([first, (first + _TOPICS * rng.integers(1, _NODES // _TOPICS, size=1200)) % _NODES])

    # Teams, which shared neighbours predict: most pairs within small groups that ignore topics.
    teams = rng.integers(_NODES, size=(130, 6))
    together = np.stack([teams[:, places].ravel() for places in np.triu_indices(6, 1)])
    together = together[:, rng.random(together.shape[1]) < 0.75]

    # Popularity, which degrees predict: anyone, to one of a few celebrities.
    fame = 1 / np.arange(1, 31)
    celebrities = rng.choice(rng.choice(_NODES, 30, replace=False), size=800, p=fame / fame.sum())
    followers = np.stack([rng.integers(_NODES, size=800), celebrities])

    return Graph(np.hstack([alike, together, followers]), _NODES, x=counts)


def typed_demo_graph() -> Graph:
    """People, teams, firms, towns and countries, numbered in that order, with the relations `DEMO_RELATIONS`."""
    rng = np.random.default_rng(0)
    people, teams, firms, towns, countries = np.split(np.arange(300), [220, 264, 282, 295])
    team, firm, town, country = np.zeros((4, 300), np.int64)
    team[people], firm[teams] = np.resize(teams, len(people)), np.resize(firms, len(teams))
    town[firms], country[towns] = np.resize(towns, len(firms)), np.resize(countries, len(towns))

    # Rules: a person works for the team's firm, mostly lives in its town, and is a citizen of that town's country.
    firm[people] = firm[team[people]]
    town[people] = np.where(rng.random(len(people)) < 0.8, town[firm[people]], rng.choice(towns, len(people)))
    country[people] = country[town[people]]

    # Most members of a team know each other, and knowing is mutual.
    mates = np.triu((team[people, None] == team[people]) & (rng.random((len(people),) * 2) < 0.6), 1)
    facts = [(people, team), (teams, firm), (people, firm), (firms, town), (people, town), (towns, country)]
    links = [np.stack([heads, answer[heads]]) for heads, answer in [*facts, (people, country)]]
    links.append(np.stack((mates | mates.T).nonzero()))
    relation = np.repeat(np.arange(len(links)), [each.shape[1] for each in links])
    return Graph(np.hstack(links), directed=True, edge_type=relation)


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
