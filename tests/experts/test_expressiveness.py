"""The relational Weisfeiler-Leman colouring, and what it says that `rgcn` and `compgcn` can tell apart."""

from functools import partial

import networkx as nx
import numpy as np
import pytest
import torch

from link_moe import Graph
from link_moe.experts.compgcn import CompGCN
from link_moe.experts.rgcn import RGCN
from link_moe.graph.colouring import relational_colours
from tests.experts.support import built

MODELS = {"rgcn": RGCN} | {message: partial(CompGCN, message) for message in ("sub", "mult", "rotate")}

# Two four-cycles side by side, whose nodes have the colours a, a, b, b. The second has the relations exchanged.
_CYCLES = [(0, 1, 0), (2, 3, 0), (0, 2, 1), (1, 3, 1), (4, 6, 0), (5, 7, 0), (4, 5, 1), (6, 7, 1)]
CYCLES = np.array([*_CYCLES, *((v, u, r) for u, v, r in _CYCLES)]), np.array([0, 0, 1, 1] * 2)


def coloured(triples, colours):
    return Graph(triples[:, :2].T, x=np.eye(2)[colours], directed=True, edge_type=triples[:, 2], num_relations=2)


def covered(seed):
    """A random graph beside a threefold cover of it, which is no copy of it and yet has its colours."""
    rng = np.random.default_rng(seed)
    base = np.unique(rng.integers([10, 10, 2], size=(14, 3)), axis=0)
    cover = [(u + 10 * i, v + 10 * j, r) for u, v, r in base for i, j in enumerate(1 + rng.permutation(3), 1)]
    return np.array([*base, *cover]), np.tile(rng.integers(2, size=10), 4)


def alike(values):
    return np.array(values)[:, None] == np.array(values)


def distances(model, graph, num_layers):
    state = built(MODELS[model](hidden_dim=8, num_layers=num_layers), graph).encode(graph)
    x = state if isinstance(state, torch.Tensor) else state[0]
    return (x[:, None] - x).abs().amax(dim=2).detach().numpy()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.filterwarnings("ignore:The hashes produced")
def test_each_round_has_the_classes_of_networkxs_hashes(seed):
    triples, colours = covered(seed)
    reference = nx.DiGraph()
    reference.add_nodes_from((node, {"colour": colour}) for node, colour in enumerate(colours))
    for u, v, _ in triples:  # NetworkX takes one label for a pair, so it lists the pair's relations
        reference.add_edge(u, v, kinds=str(triples[(triples[:, :2] == (u, v)).all(axis=1), 2]))
    hashes = nx.weisfeiler_lehman_subgraph_hashes(reference, "kinds", "colour", iterations=8)
    graph = coloured(triples, colours)
    for rounds, place in [(1, 0), (2, 1), (None, -1)]:
        found = relational_colours(graph, colours, rounds)
        np.testing.assert_array_equal(alike(found), alike([hashes[node][place] for node in range(40)]))


def test_colours_do_not_depend_on_the_nodes_names():
    (triples, colours), name = covered(0), np.random.default_rng(0).permutation(40)
    renamed = coloured(np.column_stack([name[triples[:, :2]], triples[:, 2]]), colours)
    np.testing.assert_array_equal(relational_colours(renamed)[name], relational_colours(coloured(triples, colours)))


def test_relations_separate_graphs_that_are_alike_without_them():
    triples, colours = CYCLES
    typed = relational_colours(coloured(triples, colours), colours, rounds=1)
    untyped = relational_colours(coloured(triples * [1, 1, 0], colours), colours)
    assert not set(typed[:4]) & set(typed[4:])
    np.testing.assert_array_equal(untyped[:4], untyped[4:])


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("seed", range(4))
def test_no_convolution_separates_nodes_of_one_colour(model, seed):
    triples, colours = covered(seed)
    graph = coloured(triples, colours)
    same, apart = alike(relational_colours(graph, colours)), distances(model, graph, 1 + seed)
    assert same.sum(axis=1).min() >= 4
    assert apart[same].max() < 1e-4
    assert np.median(apart[~same]) > 1e-2


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("num_layers", [1, 2, 4])
def test_multiplying_separates_the_cycles_and_subtracting_cannot(model, num_layers):
    apart = distances(model, coloured(*CYCLES), num_layers)[:4, 4:]
    assert apart.diagonal().max() < 1e-5 if model == "sub" else apart.min() > 1e-3
