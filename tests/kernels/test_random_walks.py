import networkx as nx
import numpy as np
import pytest
import torch

from link_moe.kernels.random_walks import biased_walks
from tests.support import awkward_graph, graph_of


@pytest.mark.parametrize("seed", range(3))
def test_every_step_is_a_link_whatever_the_threads(seed):
    reference, graph = awkward_graph(seed)
    starts, threads = np.flatnonzero(graph.degree), torch.get_num_threads()
    walks = biased_walks(graph, starts, 12, 0.5, 3, seed)
    assert walks[:, 0].tolist() == starts.tolist()
    assert all(nx.is_path(reference, walk) for walk in walks.tolist())
    torch.set_num_threads(threads + 1)
    try:
        np.testing.assert_array_equal(biased_walks(graph, starts, 12, 0.5, 3, seed), walks)
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize(("p", "q"), [(1, 1), (0.25, 2), (4, 0.5)])
def test_steps_follow_the_papers_weights(p, q):
    graph = graph_of([(0, 1), (0, 2), (1, 2), (1, 3), (1, 4)])
    walks = biased_walks(graph, np.zeros(40_000, int), 3, p, q, 0)
    after_one = walks[walks[:, 1] == 1, 2]
    weights = np.array([1 / p, 0, 1, 1 / q, 1 / q])
    np.testing.assert_allclose(np.bincount(after_one) / len(after_one), weights / weights.sum(), atol=0.012)


def test_an_isolated_start_is_refused():
    with pytest.raises(ValueError, match="isolated"):
        biased_walks(graph_of([(0, 1)], 3), np.array([2]), 3, 1, 1, 0)
