import shutil
from itertools import combinations

import networkx as nx
import numpy as np
import pytest
import torch

from link_moe import LinkMoeError
from link_moe.io.sources import load_split
from link_moe.io.split_writer import write_split_folder
from link_moe.tasks import heart
from link_moe.tasks.dataset import PLAIN, ReadOptions
from link_moe.tasks.metrics import evaluate
from link_moe.tasks.ranking import Role
from tests.io.split_support import DRUGS, frame, timed_rows
from tests.support import RING, shared


def own_negatives(split, name):
    held_out = split.sets[name]
    negatives = held_out.part(Role.NEGATIVE).array().reshape(-1, held_out.own_negatives, 2)
    return zip(held_out.part(Role.POSITIVE).array(), negatives, strict=True)


def dense_scores(graph):
    a = graph.adjacency().toarray().astype(float)
    a = np.maximum(a, a.T)
    step = a / np.maximum(a.sum(axis=1), 1)[:, None]
    scores = [a @ step, np.linalg.inv(np.eye(len(a)) - 0.85 * step)]
    if graph.num_features:
        unit = torch.nn.functional.normalize(graph.x.double()).numpy()
        scores.append(unit @ unit.T)
    return scores


def allowed_pairs(split, name):
    graph = split.graph
    allowed = ~np.eye(graph.num_nodes, dtype=bool)
    parts = [split.sets[each].part(Role.POSITIVE) for each in {"valid", name}]
    for u, v in (links.ends() for links in [graph.links, *parts]):
        allowed[u, v] = False
        if not graph.directed:
            allowed[v, u] = False
    if graph.side is not None:
        allowed &= np.outer(~split.nodes.side, split.nodes.side)
    if graph.link_times is not None:
        present = np.isin(np.arange(graph.num_nodes), graph.links.array())
        allowed &= np.outer(present, present)
    return allowed


def least_rank(scores, allowed, slack):
    """Each node's best rank, if near ties fall for it (positive `slack`) or against it."""
    ranks = np.full(len(allowed), np.inf)
    for row in scores:
        beaten = (row[allowed] > (row * (1 + slack))[:, None]).sum(axis=1) - (slack < 0)
        ranks = np.minimum(ranks, np.where(row > 1e-12, beaten, np.inf))
    return ranks


RNG = np.random.default_rng(0)
SPARSE = list(nx.gnm_random_graph(90, 110, seed=1).edges)  # in pieces, so that some ends have few scores
HUB = [*RING, *(("hub", f"n{i:02}") for i in range(30))]


@pytest.mark.parametrize(
    ("rows", "features", "reading"),
    [
        (SPARSE, None, PLAIN),
        (SPARSE, RNG.normal(size=(92, 5)), PLAIN),
        (SPARSE, RNG.random((90, 40)) * (RNG.random((90, 40)) < 0.05), PLAIN),
        (list(nx.gnm_random_graph(60, 300, seed=2, directed=True).edges), None, ReadOptions(directed=True)),
        (DRUGS, None, ReadOptions(bipartite=True)),
        (timed_rows(), None, ReadOptions(time="time")),
        (HUB, None, PLAIN),
    ],
)
def test_generated_negatives_are_the_best_ranked_non_links(rows, features, reading, monkeypatch):
    monkeypatch.setattr(heart, "_BLOCK_ENTRIES", 500)
    split = load_split(frame(rows), features, reading=reading, negatives="heart")
    scores = dense_scores(split.graph)
    assert split.negatives == "heart (generated)"
    for name in ("valid", "test"):
        allowed = allowed_pairs(split, name)
        for link, negatives in own_negatives(split, name):
            assert allowed[*negatives.T].all()
            assert len(np.unique(negatives, axis=0)) == len(negatives)
            assert ((negatives == link).sum(axis=1) == 1).all()
            for column, choice in enumerate([allowed[link[0]], allowed[:, link[1]]]):
                taken = negatives[negatives[:, column] == link[column], 1 - column]
                passed_over = np.setdiff1d(np.flatnonzero(choice), taken)
                assert len(taken) >= min(len(negatives) // 2, choice.sum())
                from_end = [matrix[link[column]] for matrix in scores]
                best, worst = (least_rank(from_end, choice, slack) for slack in (1e-3, -1e-3))
                assert best[taken].max(initial=0) <= worst[passed_over].min(initial=np.inf)


def test_a_graph_of_some_size_gets_250_for_each_end():
    split = load_split(frame(nx.random_labeled_tree(600, seed=0).edges), negatives="heart")
    for (a, b), negatives in own_negatives(split, "test"):
        assert negatives[:250, 0].tolist() + negatives[250:, 1].tolist() == [a] * 250 + [b] * 250


def test_validation_negatives_do_not_depend_on_the_test_files(split_folder, tmp_path):
    folder = shutil.copytree(split_folder, tmp_path / "folder", ignore=shutil.ignore_patterns("test_*"))
    digests = [load_split(each, negatives="heart").training_digest for each in (split_folder, folder)]
    assert digests[0] == digests[1] != load_split(folder).training_digest


def test_common_neighbours_on_citeseers_published_negatives():
    split = load_split(shared("data/citeseer"), negatives="heart")
    test, a = split.sets["test"], split.graph.adjacency()
    found = evaluate(test, torch.tensor((a @ a)[*test.pairs.array().T.copy()]))
    assert (split.negatives, test.own_negatives) == ("heart (published)", 500)
    assert [100 * found["mrr"], 100 * found["hits@10"]] == pytest.approx([8.42, 18.68], abs=0.005)


def test_a_file_of_negatives_follows_the_lines_of_its_positives(tmp_path):
    split, folder = load_split(frame(RING), negatives="heart"), tmp_path / "out"
    write_split_folder(split, folder)
    links, samples = folder / "test_pos.txt", folder / "heart_test_samples.npy"
    links.write_text("n00\tn00\n" + "".join(links.read_text().splitlines(keepends=True)[::-1]))
    with pytest.raises(LinkMoeError, match=r"heart_test_samples.npy, row 0: a negative shares no node"):
        load_split(folder, negatives="heart")
    np.save(samples, np.load(samples)[::-1])
    assert load_split(folder, negatives="heart").sets["test"].digest == split.sets["test"].digest
    np.save(samples, np.load(samples)[1:])
    with pytest.raises(LinkMoeError, match="has 5 rows for the 6 links"):
        load_split(folder, negatives="heart")
    samples.unlink()
    with pytest.raises(LinkMoeError, match=r"heart_test_samples.npy: no such file"):
        load_split(folder, negatives="heart")


@pytest.mark.parametrize(
    ("negatives", "message"), [("heart", "too dense for HeaRT's negatives"), ("hard", "unknown kind of negatives")]
)
def test_negatives_that_cannot_be_had_are_refused(negatives, message):
    with pytest.raises(LinkMoeError, match=message):
        load_split(frame(list(combinations(range(14), 2))[8:]), negatives=negatives)
