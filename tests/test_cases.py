"""The worked values of the fact sheet of cases that no other test holds."""

from itertools import combinations

import numpy as np
import pytest
import torch

from link_moe.kernels.neighbours import neighbour_counts
from link_moe.tasks.metrics import AUROC, MRR, HitsAtK
from link_moe.tasks.space import PairSpace
from tests.support import RING, as_set, command, graph_of, pairs_of

A, B, C, D, E, F = range(6)
SIX = [(A, C), (A, D), (B, C), (B, D), (B, E), (C, D), (E, F)]


def test_a_held_out_link_reaches_no_heuristic_in_either_direction():
    graph = graph_of(SIX).without(pairs_of((D, C)))
    counts = neighbour_counts(graph, pairs_of((A, C), (A, B)))
    assert (graph.degree[C], counts[0, 0], counts[1, 1]) == pytest.approx((2, 0, 2.885390), abs=1e-6)


def test_no_negative_is_a_link_or_a_self_pair():
    drawn = [as_set(PairSpace(graph_of(SIX)).sample(3, np.random.default_rng(seed))) for seed in range(100)]
    assert set().union(*drawn) == set(combinations(range(6), 2)) - set(SIX)


def test_easy_negatives_flatter():
    ring = graph_of([(int(u[1:]), int(v[1:])) for u, v in RING])
    non_links = pairs_of(*set(combinations(range(30), 2)) - as_set(ring.links))
    links, others = (torch.tensor(neighbour_counts(ring, pairs)[:, 0]) for pairs in (ring.links, non_links))
    assert [AUROC().of(links, some).item() for some in (others, others[others > 0])] == pytest.approx([0.92, 0.5])


@pytest.mark.parametrize(
    ("positive", "negative", "expected"),
    [([0.5], [0.5] * 4, [0.333333, 0.5, 0]), ([0.9, 0.5, 0.1], [0.7, 0.5, 0.3, 0.2], [0.533333, 0.541667, 0.333333])],
)
def test_tied_scores(positive, negative, expected):
    found = [metric.of(torch.tensor(positive), torch.tensor(negative)) for metric in (MRR(), AUROC(), HitsAtK(2))]
    assert found == pytest.approx(expected, abs=1e-6)


def test_self_loops_change_no_heuristic():
    counts = neighbour_counts(graph_of([*SIX, (C, C), (F, F)]), pairs_of((A, B), (B, F), (E, F), (E, E)))
    np.testing.assert_allclose(counts[:3], [[2, 1.820478, 0.666667], [1, 1.442695, 0.5], [0, 0, 0]], atol=1e-6)
    assert np.isfinite(counts).all()


def test_the_split_ignores_pythons_hash_seed(ring_file, tmp_path, cli, monkeypatch):
    cli("split", ring_file, "--out", "here")
    monkeypatch.setenv("PYTHONHASHSEED", "12345")
    assert command("split", ring_file, "--out", "there").returncode == 0
    here, there = ({path.name: path.read_bytes() for path in (tmp_path / name).iterdir()} for name in ("here", "there"))
    assert here == there
