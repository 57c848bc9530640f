"""The kernels' twins in torch, against the kernels. They run on torch's CPU, on the pretend device, and on a GPU."""

import gc
from contextlib import nullcontext

import networkx as nx
import numpy as np
import pytest
import torch
from scipy import sparse

from link_moe import Pairs
from link_moe.device import walks
from link_moe.device.current import Device, computing_on
from link_moe.errors import LinkMoeError
from link_moe.experts.model import EncodedGraph
from link_moe.experts.registry import scoring_class
from link_moe.heuristics.pair_features import PairFeatures
from link_moe.heuristics.resemblance import Direction, Resemblance
from link_moe.heuristics.scores import Heuristics
from link_moe.heuristics.similarity import Similarity
from link_moe.heuristics.structure import Structure
from link_moe.kernels.nearby import nearby_nodes
from link_moe.kernels.products import best_of_product
from link_moe.kernels.votes import votes
from link_moe.kernels.walks import directed_walk_counts, walk_counts
from link_moe.serving.lists import best_overall, best_per_node
from tests.devices.pretend import DEVICE, pretend_gpu
from tests.support import all_pairs, awkward_graph, graph_of

PAIRS = all_pairs(40)


class Counting(Device):
    runs = 0

    def run(self, work, *arguments):
        self.runs += 1
        return super().run(work, *arguments)


@pytest.fixture(params=["in pieces", "pretend", pytest.param("cuda", marks=pytest.mark.gpu)])
def both(request):
    """The results of a function on the host and on the device. It makes its own graph, so that nothing is reused."""
    where, cells = {"in pieces": ("cpu", 2000), "pretend": (DEVICE, 2**22), "cuda": ("cuda", 2000)}[request.param]

    def results(compute):
        expected, device = compute(), Counting(torch.device(where), cells, least=1)
        with pretend_gpu() if where is DEVICE else nullcontext(), computing_on(device):
            found = compute()
        assert device.runs
        return found, expected

    return results


def graph(directed=False, seed=1, **more):
    links = np.random.default_rng(seed).permuted(np.array(awkward_graph(seed)[0].edges), axis=1)
    return graph_of(links, 40, directed=directed, **more)


@pytest.mark.parametrize("directed", [False, True])
def test_the_heuristics_are_the_same(both, directed):
    np.testing.assert_allclose(*both(lambda: Heuristics(graph(directed), PAIRS).table()), rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("steps", [1, 2, 4])
def test_walks_that_meet_in_the_middle_are_as_many(both, monkeypatch, steps):
    monkeypatch.setattr(walks, "_MOST_SWEPT", 0)
    found = both(lambda: [walk_counts(graph(), PAIRS, steps), directed_walk_counts(graph(True), PAIRS, steps)])
    np.testing.assert_array_equal(*found)


def test_the_votes_are_the_same_among_hubs_and_many_shared_neighbours(both):
    links = [*nx.gnp_random_graph(40, 0.6, 0).edges, *((0, leaf) for leaf in range(1, 260))]
    np.testing.assert_allclose(*both(lambda: votes(graph_of(links), PAIRS[::7], 25)), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("is_dense", [False, True])
def test_the_rankers_pair_features_are_the_same(both, is_dense):
    x = np.random.default_rng(0).random((40, 60), np.float32)
    x, blocks = x if is_dense else sparse.csr_array(x * (x < 0.05)), [Structure(compact=True), Similarity()]
    features = PairFeatures(blocks if is_dense else [*blocks, Resemblance(), Direction()])
    np.testing.assert_allclose(*both(lambda: features.prepare(graph(True, x=x))(PAIRS[::5])), rtol=1e-3, atol=2e-3)


@pytest.mark.parametrize("name", ["als", "gfcf", "l3", "ease", "spectral"])
def test_a_filter_scores_and_proposes_the_same(both, name):
    def compute():
        expert, weighted = scoring_class(name)(), graph(edge_weight=np.random.default_rng(0).random(len(graph().links)))
        expert._fit_without_trainer(weighted)
        prepared = expert.prepare(weighted)
        proposed = expert.decode(None, prepared, expert.propose(None, prepared, 3))
        return expert.decode(None, prepared, PAIRS), proposed.clamp(min=0).sum()

    found, expected = both(compute)
    torch.testing.assert_close(found[0], expected[0], rtol=1e-3, atol=1e-3)
    assert float(found[1]) == pytest.approx(float(expected[1]), rel=0.02)


def test_the_best_entries_of_a_product_are_the_same_and_in_order(both):
    left, right, without = (sparse.random_array((60, 60), density=0.1, format="csr", rng=seed) for seed in range(3))
    found, expected = both(lambda: best_of_product(left, right, 4, without))
    assert (found.indptr.tolist(), found.indices.tolist()) == (expected.indptr.tolist(), expected.indices.tolist())
    np.testing.assert_allclose(found.data, expected.data, rtol=1e-5)


@pytest.mark.parametrize("is_two_sided", [False, True])
def test_the_candidates_differ_only_by_ties(both, is_two_sided):
    rng, side = np.random.default_rng(0), np.arange(70) >= 30 if is_two_sided else None
    reference = nx.bipartite.random_graph(30, 40, 0.2, 0) if is_two_sided else nx.gnp_random_graph(68, 0.12, 0)
    quota, suggested = rng.integers(12, size=70), rng.integers(-1, 70, size=(70, 2))
    (starts, found), (expected_starts, expected) = both(
        lambda: nearby_nodes(graph_of(reference.edges, 70, side=side), quota, suggested)
    )
    np.testing.assert_array_equal(starts, expected_starts)
    owner = np.repeat(np.arange(70), np.diff(starts))
    assert len(set(zip(owner, found, strict=True))) == len(found)
    assert not any(u == v or reference.has_edge(u, v) for u, v in zip(owner, found, strict=True))
    assert side is None or (side[owner] != side[found]).all()
    assert np.isin(owner * 70 + found, owner * 70 + expected).mean() > 0.9


def test_the_top_of_a_list_is_the_same_with_its_ties(both):
    pairs = PAIRS[PAIRS.source < PAIRS.target]
    scores, owners = np.random.default_rng(0).integers(30, size=len(pairs)).astype(float), np.array([7, 3, 30])
    found, expected = both(lambda: [*best_overall(scores, 50), *best_per_node(graph(), pairs, scores, owners, 6)])
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_an_array_stays_on_the_device_for_as_long_as_it_lives():
    device, array = Device(torch.device("cpu")), np.arange(3)
    assert device.kept(array) is device.kept(array)
    del array
    gc.collect()
    assert not device._resident


def test_batches_are_halved_until_they_fit():
    def work(device, room):
        if device.cells > room:
            raise torch.OutOfMemoryError
        return device.cells

    assert Device(torch.device("cpu"), 2**20).run(work, 5000) == 4096
    with pytest.raises(LinkMoeError, match="--accelerator cpu"):
        Device(torch.device("cpu"), 2**20).run(work, 0)


def test_an_expert_scores_in_halves_where_the_whole_does_not_fit(monkeypatch):
    (expert := scoring_class("aa")())._fit_without_trainer(graph())
    expected, decode = expert.score(graph(), PAIRS), expert.decode

    def within_room(state, graph, pairs: Pairs):
        if len(pairs) > 100:
            raise torch.OutOfMemoryError
        return decode(state, graph, pairs)

    monkeypatch.setattr(expert, "decode", within_room)
    assert torch.equal(EncodedGraph(expert, graph()).score(PAIRS), expected)
