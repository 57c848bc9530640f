import shutil
import urllib.error

import networkx as nx
import numpy as np
import pytest
import torch
from torch_geometric import datasets
from torch_geometric.data import Data

from link_moe import LinkMoeError
from link_moe.data.pair_set import Role
from link_moe.data.sources import load_split
from tests.data.ogb_support import write_ogb_folder
from tests.support import as_set

EDGES = np.array(nx.circulant_graph(40, [1, 2]).edges)


def test_demo_is_one_graph_labelled_as_synthetic():
    first, second = load_split("demo"), load_split("demo", seed=1)
    assert "synthetic" in first.name
    assert first.serving_graph.digest == second.serving_graph.digest
    assert first.graph.digest != second.graph.digest


def test_a_name_is_looked_up_under_the_data_folder(split_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("LINK_MOE_DATA", str(tmp_path / "home"))
    shutil.copytree(split_folder, tmp_path / "home" / "cora")
    assert load_split("Cora").training_digest == load_split(split_folder).training_digest
    test = write_ogb_folder(tmp_path / "home" / "ogbl_ddi", "ddi")["test"]
    assert as_set(load_split("ogbl-ddi").sets["test"].part(Role.POSITIVE)) == set(map(tuple, test["edge"].tolist()))


def test_a_name_that_is_not_there_comes_from_pyg(tmp_path, monkeypatch):
    asked = []

    def planetoid(root, name):
        asked.append((root, name))
        return [Data(x=torch.eye(40), edge_index=torch.tensor(EDGES.T))]

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(datasets, "Planetoid", planetoid)
    split = load_split("citeseer")
    assert asked == [(str(tmp_path / "link-moe" / "Planetoid"), "CiteSeer")]
    assert (split.serving_graph.num_links, split.graph.num_features) == (80, 40)


@pytest.mark.parametrize(
    ("name", "archive"), [("ddi", "ddi"), ("collab", "collab"), ("ppa", "ppassoc"), ("citation2", "citation-v2")]
)
def test_an_ogb_name_is_downloaded_once_and_a_failure_is_one_line(tmp_path, monkeypatch, name, archive):
    from ogb.utils import url

    def offline(address, folder):
        raise urllib.error.URLError("no network")

    def online(address, folder):
        assert address.endswith(f"/{archive}.zip")
        write_ogb_folder(tmp_path / "site" / archive, name)
        return shutil.make_archive(f"{folder}/{archive}", "zip", tmp_path / "site")

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(url, "download_url", offline)
    with pytest.raises(LinkMoeError, match=r"the download failed.*no network"):
        load_split(f"ogbl-{name}")
    for download in (online, offline):
        monkeypatch.setattr(url, "download_url", download)
        assert load_split(f"ogbl-{name}").official.name == f"ogbl-{name}"
