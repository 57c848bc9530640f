import io
import shutil
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout, suppress

import numpy as np
import platformdirs
import pytest
from torch_geometric import datasets

from link_moe import LinkMoeError
from link_moe.io.named import find_named
from link_moe.io.sources import load_split
from link_moe.tasks.ranking import Role
from tests.io.ogb_support import write_ogb_folder
from tests.support import as_set

LINKS, FEATURES, LAST = "out1_graph_edges.txt", "out1_node_feature_label.txt", "chameleon_split_0.6_0.2_9.npz"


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


class Site:
    """Serves files of chameleon's size to PyG's own downloader. A test may spoil one."""

    def __init__(self):
        self.asked, self.spoiled = [], {}

    def urlopen(self, address, **_):
        self.asked.append(name := address.rpartition("/")[2])
        if name.endswith(".npz"):
            np.savez(file := io.BytesIO(), **dict.fromkeys(("train_mask", "val_mask", "test_mask"), np.ones(2277)))
            content = file.getvalue()
        elif name == LINKS:
            content = ("header\n" + "".join(f"{link % 2277}\t{link // 2277}\n" for link in range(36_101))).encode()
        else:
            content = ("header\n" + "".join(f"{node}\t0,1\t0\n" for node in range(2277))).encode()
        return self.spoiled.get(name, io.BytesIO)(content)


class Interrupted(io.BytesIO):
    def read(self, _):
        raise KeyboardInterrupt


def cut_short(content):
    """urllib reports nothing when a server hangs up early."""
    return io.BytesIO(content[: len(content) // 2])


@pytest.fixture
def downloads(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "link-moe"


@pytest.fixture
def site(downloads, monkeypatch):
    monkeypatch.setattr(urllib.request, "urlopen", (site := Site()).urlopen)
    return site


def chameleon_is_whole():
    data = find_named("chameleon")
    return (data.num_nodes, data.num_edges) == (2277, 36_101)


def test_a_name_that_is_not_there_comes_from_pyg_once(site, downloads):
    with redirect_stdout(None), ThreadPoolExecutor() as ranks:  # the threads would restore each other's stream
        assert all(ranks.map(lambda _: chameleon_is_whole(), range(2)))
    assert load_split("chameleon").graph.num_features == 2
    assert site.asked.count(LINKS) == 1
    assert [each.name for each in downloads.glob("*/*") if each.is_dir()] == ["chameleon"]


def test_what_a_killed_download_left_is_not_used(site, downloads):
    (left := downloads / "WikipediaNetwork/.chameleon.partial/chameleon/geom_gcn/raw").mkdir(parents=True)
    (left / LINKS).touch()
    assert chameleon_is_whole()


@pytest.mark.parametrize("file", [LINKS, FEATURES, LAST])
@pytest.mark.parametrize(("fault", "error"), [(Interrupted, KeyboardInterrupt), (cut_short, LinkMoeError)])
def test_a_broken_download_leaves_nothing_and_the_next_one_works(site, downloads, file, fault, error):
    site.spoiled[file] = fault
    with pytest.raises(error):
        find_named("chameleon")
    assert not list(downloads.rglob("raw"))
    site.spoiled.clear()
    assert chameleon_is_whole()


@pytest.mark.parametrize("file", [LINKS, FEATURES, LAST])
def test_a_half_written_folder_is_replaced_but_only_by_a_whole_one(site, downloads, file):
    site.spoiled[file] = cut_short
    with suppress(Exception):
        datasets.WikipediaNetwork(str(downloads / "WikipediaNetwork"), "chameleon")
    with pytest.raises(LinkMoeError, match="the download failed"):
        find_named("chameleon")
    assert list(downloads.rglob(file))
    site.spoiled.clear()
    assert chameleon_is_whole()


def test_the_cache_folder_is_the_systems_own(site, tmp_path, monkeypatch):
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda name, **_: tmp_path / "Caches" / name)
    assert chameleon_is_whole()
    assert list((tmp_path / "Caches" / "link-moe").rglob(LINKS))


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
