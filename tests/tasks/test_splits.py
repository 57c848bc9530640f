import logging
import shutil
from itertools import combinations

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

from link_moe import LinkDataModule, LinkMoeError
from link_moe.io.sources import load_split
from link_moe.tasks.negatives import gate_negatives
from link_moe.tasks.ranking import Role
from tests.support import RING, as_set, shared, write_rows, write_split_folder


def part(split, name, role):
    return as_set(split.sets[name].part(role))


def append(path, text):
    path.write_text(path.read_text() + text)


@pytest.fixture
def folder(split_folder, tmp_path):
    return shutil.copytree(split_folder, tmp_path / "folder")


@pytest.mark.parametrize("seed", range(10))
def test_an_edge_list_is_cut_into_disjoint_parts(tmp_path, seed, caplog):
    caplog.set_level(logging.INFO)
    rows = RING + [row[::-1] for row in RING] + RING + [("n00", "n00")]
    split = load_split(write_rows(tmp_path / "ring.csv", rows), seed=seed)
    links = {tuple(sorted(int(name[1:]) for name in row)) for row in RING}
    train, valid, test = as_set(split.graph.links), *(part(split, name, Role.POSITIVE) for name in ("valid", "test"))
    assert (len(train), len(valid), len(test)) == (51, 3, 6)
    assert train | valid | test == links == as_set(split.serving_graph.links)
    negatives = [part(split, name, Role.NEGATIVE) for name in ("valid", "test")]
    assert [len(each - links) for each in negatives] == [3, 6]
    assert not part(split, "test", Role.POOL) & links
    assert "merged 120 rows" in caplog.text
    assert "dropped 1 self-loop" in caplog.text


def test_the_gate_and_the_pool_avoid_the_seen_links_and_only_those(ring_file):
    split = load_split(ring_file)
    negatives = gate_negatives(split, 0)
    pool, gate = part(split, "valid", Role.POOL), as_set(negatives.pairs)
    fixed = part(split, "valid", Role.NEGATIVE)
    seen = as_set(split.graph.links) | part(split, "valid", Role.POSITIVE)
    assert pool | gate | fixed == set(combinations(range(30), 2)) - seen
    assert not gate & (pool | fixed)
    assert negatives.weight.sum() == pytest.approx(435 - 54)


def test_the_seed_chooses_the_split_and_the_order_of_rows_does_not(ring_file):
    shuffled = pd.DataFrame(RING[::-1], columns=["Target", "Source"])
    digests = [load_split(ring_file).training_digest, load_split(shuffled).training_digest]
    assert digests[0] == digests[1] != load_split(ring_file, seed=1).training_digest


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "found 0 links; at least 20 are needed"),
        ([("a", "b")], "found 1 link; at least 20"),
        (list(combinations(range(12), 2)), "no missing link"),
    ],
)
def test_a_graph_that_cannot_be_split_is_refused(tmp_path, rows, message):
    with pytest.raises(LinkMoeError, match=message):
        load_split(write_rows(tmp_path / "edges.csv", rows))


def test_a_split_folder_is_used_as_it_is(split_folder):
    split = load_split(split_folder)

    def listed(name):
        return {tuple(sorted(row)) for row in np.loadtxt(split_folder / f"{name}.txt", dtype=int).tolist()}

    assert as_set(split.graph.links) == as_set(split.serving_graph.links) == listed("train_pos")
    for name in ("valid", "test"):
        assert part(split, name, Role.POSITIVE) == listed(f"{name}_pos")
        assert part(split, name, Role.NEGATIVE) == listed(f"{name}_neg")
    assert split.sets["test"].part(Role.POOL).array().tolist() == np.load(split_folder / "test_pool.npy").tolist()
    np.testing.assert_array_equal(split.graph.x, sparse.load_npz(split_folder / "features.npz").toarray())


def test_hearts_feature_file_does_the_job_of_ours(folder, split_folder):
    torch.save({"entity_embedding": load_split(folder).graph.x}, folder / "gnn_feature")
    (folder / "features.npz").unlink()
    assert load_split(folder).graph.digest == load_split(split_folder).graph.digest


@pytest.mark.parametrize(
    ("earlier", "later"),
    [*combinations(["train_pos", "valid_pos", "test_pos"], 2), ("train_pos", "test_neg"), ("valid_pos", "valid_neg")],
)
def test_parts_that_share_a_link_are_refused_in_either_direction(folder, earlier, later):
    u, v = (folder / f"{earlier}.txt").read_text().splitlines()[1].split()
    append(folder / f"{later}.txt", f"{v}\t{u}\n")
    with pytest.raises(LinkMoeError, match=rf"{later}.txt, line \d+: '{v}' - '{u}' is also in {earlier}.txt, line 2"):
        load_split(folder)


def test_a_node_without_a_feature_row_is_refused(folder):
    append(folder / "valid_pos.txt", "5\t120\n")
    with pytest.raises(LinkMoeError, match=r"valid_pos.txt, line \d+: node '120' has no row"):
        load_split(folder)


def test_a_node_that_only_the_test_files_name_cannot_shape_training(tmp_path, caplog):
    folder = write_split_folder(tmp_path / "folder", nx.circulant_graph(50, [1, 2, 3]))
    before = load_split(folder)
    append(folder / "test_pos.txt", "0\tnew\n")
    after = load_split(folder)
    assert (after.training_digest, after.sets["test"].missed) == (before.training_digest, 1)
    assert "counted as missed" in caplog.text
    (folder / "nodes.txt").write_text("\n".join([*map(str, range(50)), "new"]))
    assert (len(load_split(folder).nodes), load_split(folder).sets["test"].missed) == (51, 0)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.ones(5), "shape"),
        (np.array([["a"]]), "expected numbers"),
        (np.array([[1.0], [np.nan]]), "row 1: a feature is not a finite"),
        (np.array([[1e300]]), "row 0: a feature is not a finite"),
        (np.ones((30, 2)), "node 'n00' has no row"),
    ],
)
def test_unusable_features_are_refused(ring_file, matrix, message):
    np.save("x.npy", matrix)
    with pytest.raises(LinkMoeError, match=message):
        load_split(ring_file, "x.npy")


def test_training_negatives_are_fresh_each_epoch_and_never_training_links(split_folder):
    module = LinkDataModule(str(split_folder))
    loader, links = module.train_dataloader(), as_set(module.split.graph.links)
    epochs = [list(loader) for _ in range(2)]
    negatives = [set().union(*(as_set(batch.negatives) for batch in epoch)) for epoch in epochs]
    assert sorted(row for batch in epochs[0] for row in as_set(batch.positives)) == sorted(links)
    assert all(len(batch.negatives) == len(batch.positives) for batch in epochs[0])
    assert not (negatives[0] | negatives[1]) & links
    assert len(negatives[0] & negatives[1]) < len(negatives[0]) / 4


@pytest.mark.parametrize(
    ("name", "nodes", "links"),
    [("ca-GrQc.txt", 5242, 14484), ("marvel-unimodal-edges.csv", 327, 9891), ("foodweb-baydry.konect", 128, 2137)],
)
def test_published_edge_lists(name, nodes, links):
    whole = load_split(shared(f"data/edge_lists/{name}")).serving_graph
    assert (whole.num_nodes, whole.num_links) == (nodes, links)
