import gzip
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
from tests.support import as_set

EDGES = np.array(nx.circulant_graph(40, [1, 2]).edges)


def write_ogb_folder(folder, **more_for_training):
    (folder / "raw").mkdir(parents=True)
    (folder / "split" / "target").mkdir(parents=True)
    (folder / "raw" / "num-node-list.csv.gz").write_bytes(gzip.compress(b"41\n"))
    far = np.stack([np.arange(10), np.arange(10) + 20], axis=1)
    parts = {
        "train": {"edge": EDGES[10:], **more_for_training},
        "valid": {"edge": EDGES[:5], "edge_neg": far[:5]},
        "test": {"edge": EDGES[5:10], "edge_neg": far[5:]},
    }
    for name, part in parts.items():
        torch.save(part, folder / "split" / "target" / f"{name}.pt")
    return folder


def test_demo_is_one_graph_labelled_as_synthetic():
    first, second = load_split("demo"), load_split("demo", seed=1)
    assert "synthetic" in first.name
    assert first.serving_graph.digest == second.serving_graph.digest
    assert first.graph.digest != second.graph.digest


def test_a_name_is_looked_up_under_the_data_folder(split_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("LINK_MOE_DATA", str(tmp_path / "home"))
    shutil.copytree(split_folder, tmp_path / "home" / "cora")
    write_ogb_folder(tmp_path / "home" / "ogbl_ddi")
    assert load_split("Cora").training_digest == load_split(split_folder).training_digest
    split = load_split("ogbl-ddi")
    assert (split.graph.num_nodes, split.graph.num_links) == (41, 70)
    assert as_set(split.sets["test"].part(Role.POSITIVE)) == set(map(tuple, EDGES[5:10].tolist()))


def test_an_ogb_protocol_that_is_not_built_is_refused_and_not_approximated(tmp_path):
    with pytest.raises(LinkMoeError, match="time, weights, direction or types"):
        load_split(write_ogb_folder(tmp_path / "ogbl_collab", year=np.zeros(70, int)))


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


def test_an_ogb_name_is_downloaded_once_and_a_failure_is_one_line(tmp_path, monkeypatch):
    from ogb.utils import url

    def offline(address, folder):
        raise urllib.error.URLError("no network")

    def online(address, folder):
        assert address.endswith("/ddi.zip")
        return shutil.make_archive(f"{folder}/ddi", "zip", write_ogb_folder(tmp_path / "site" / "ddi").parent)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(url, "download_url", offline)
    with pytest.raises(LinkMoeError, match=r"the download failed.*no network"):
        load_split("ogbl-ddi")
    for download in (online, offline):
        monkeypatch.setattr(url, "download_url", download)
        assert load_split("ogbl-ddi").graph.num_links == 70
