"""The experts on directed graphs, against dense maths, and on two-sided ones."""

from itertools import product

import networkx as nx
import numpy as np
import pytest
import torch
from torch_geometric.nn import GATConv

from link_moe.experts.buddy import BUDDY
from link_moe.experts.gae import GAE
from link_moe.experts.gat import GAT
from link_moe.experts.gcn import GCN
from link_moe.experts.mf import MF
from link_moe.experts.ncn import NCN
from link_moe.experts.ncnc import NCNC
from link_moe.experts.registry import expert_class
from link_moe.experts.sage import SAGE
from link_moe.graph.nodes import NodeIds
from link_moe.tasks.choice import split_graph
from link_moe.training.batches import TrainingBatch
from tests.experts.support import X, built, logits
from tests.support import BUILT_IN, QUICK, T_EDGES, all_pairs, graph_of, trained

D = nx.empty_graph(9, nx.DiGraph)
D.add_edges_from([*T_EDGES, (2, 0), (4, 5), (7, 1)])
GRAPH, PAIRS = graph_of(D.edges, x=X, directed=True), all_pairs(9)
A = torch.tensor(nx.to_numpy_array(D)).float()
SMOOTH = (A + torch.eye(9)) / ((A.sum(1)[:, None] + 1) * (A.sum(0) + 1)).sqrt()


def halves(out, into, h):
    return torch.cat([out @ h[:, :4], into @ h[:, 4:]], dim=1)


def products(expert, h):
    return h[:, None] * (h + h @ expert.product.turn.weight.T)[None]


@pytest.mark.parametrize("model", [GCN, GAE])
def test_convolutions_gather_along_out_links_and_in_links_apart(model):
    expert = built(model(hidden_dim=8), GRAPH)
    h = halves(SMOOTH, SMOOTH.T, X @ expert.convolutions.input.project.weight) + expert.convolutions.biases[0]
    expected = expert.decoder(products(expert, h)) if model is GCN else products(expert, h).sum(dim=2)
    torch.testing.assert_close(logits(expert, GRAPH, PAIRS), expected.flatten())


def test_sage_takes_a_mean_each_way():
    expert = built(SAGE(hidden_dim=8), GRAPH)
    own, theirs = (X @ expert.input.project.weight).chunk(2, dim=1)
    means = (a / a.sum(dim=1, keepdim=True).clamp(min=1) for a in (A, A.T))
    torch.testing.assert_close(expert.encode(GRAPH), own + halves(*means, theirs) + expert.biases[0])


def test_gat_matches_pygs_layer_each_way():
    expert, layer = built(GAT(hidden_dim=8), GRAPH), GATConv(5, 8)
    layer.lin.weight.data, layer.bias.data = expert.input.project.weight.T, expert.biases[0]
    layer.att_dst.data, layer.att_src.data = expert.attend[0].weight.view(2, 1, 1, 8)
    expected = [layer(X, GRAPH.edge_index.flip(0))[:, :4], layer(X, GRAPH.edge_index)[:, 4:]]
    torch.testing.assert_close(expert.encode(GRAPH), torch.cat(expected, dim=1))


def test_mf_has_a_table_of_sources_and_one_of_targets():
    expert = built(MF(hidden_dim=8), GRAPH)
    sources, targets = expert.table.chunk(2)
    torch.testing.assert_close(logits(expert, GRAPH, PAIRS), (sources @ targets.T + expert.bias).flatten())


@pytest.mark.parametrize(("model", "options"), [(NCN, {}), (NCNC, {"scale": 2.0, "offset": 0.1})])
def test_ncn_pools_and_ncnc_completes_the_nodes_on_the_way(model, options):
    expert = built(model(hidden_dim=8, num_layers=1, **options), GRAPH)

    def scores(h, chances):
        """`chances` [N, N] of the links that are missing."""
        weights = A[:, None] * A.T + A[:, None] * chances.T + chances[:, None] * A.T  # [u, v, w]
        common = expert.common_blocks(weights @ expert.transform(h))
        return expert.head(expert.beta * common + expert.ends_block(products(expert, h))).squeeze(-1)

    h, chances = expert.gamma * halves(SMOOTH, SMOOTH.T, expert.input(GRAPH)), torch.zeros(9, 9)
    if model is NCNC:
        chances = (1 - A) * expert.completion(scores(expert.transform(h), chances))
    torch.testing.assert_close(logits(expert, GRAPH, PAIRS), scores(h, chances).flatten())


def test_buddy_counts_the_nodes_at_each_distance_each_way():
    expert, hops = BUDDY(), nx.floyd_warshall_numpy(D).clip(1, 3)
    cells = [(1, 1), (2, 1), (1, 2), (2, 2), (3, 1), (1, 3), (3, 2), (2, 3)]
    expected = [
        [[((a[u] == i) & (b[v] == j)).sum() for i, j in cells] for a, b in product([hops, hops.T], repeat=2)]
        for u, v in PAIRS.array()
    ]
    errors = abs(expert.counts(expert.prepare(GRAPH), PAIRS).numpy() - expected)
    assert errors.max() < 1
    assert errors.mean() < 0.15


def test_gae_takes_its_zeros_across_the_sides_even_from_a_small_block():
    star = graph_of([(0, 2), (1, 3)], 300, side=np.arange(300) < 2)
    expert, batch = built(GAE(hidden_dim=8, block_size=600), star), TrainingBatch(star, star.links, star.links[:0])
    h = expert.encode(star)
    across = (h[:2] @ h[2:].T)[~torch.eye(2, 298, dtype=torch.bool)]
    torch.testing.assert_close(expert.training_logits(batch)[1].sort().values, across.repeat(2).sort().values)
    expert.block_size = 4
    assert all(len(expert.training_logits(batch)[1]) for _ in range(20))


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_expert_trains_on_a_two_sided_graph(name):
    edges = [(drug, 20 + (drug + step) % 20) for drug, step in product(range(20), range(3))]
    x = np.eye(41) if expert_class(name).needs_features else None
    options = QUICK[name] | {"max_epochs": 1} if name in QUICK else {}
    for directed in {False, expert_class(name).supports_direction}:
        whole = graph_of(edges, 41, x=x, side=np.arange(41) >= 20, directed=directed)
        split = split_graph("drugs", NodeIds.numbered(41), whole, seed=0)
        expert = trained(name, split, **options)
        assert all(weights.isfinite().all() for weights in expert.state_dict().values())
        assert expert.score(split.graph, all_pairs(41)[20:41]).isfinite().all()
