"""The experts of typed links against dense maths."""

from unittest.mock import patch

import networkx as nx
import numpy as np
import pytest
import torch

from link_moe import Graph, Pairs
from link_moe.experts.compgcn import CompGCN
from link_moe.experts.complex import ComplEx
from link_moe.experts.nbfnet import NBFNet
from link_moe.experts.nodepiece import NodePiece, tokens
from link_moe.experts.rgcn import RGCN
from link_moe.experts.typed import picking_loss
from link_moe.io.named import DEMO_RELATIONS, typed_demo_graph
from link_moe.kernels import typed
from link_moe.kernels.typed import Inbox
from link_moe.nn.relational import relational_sum, scattered_sum
from link_moe.tasks.triple_negatives import corruptions, draw_negatives
from link_moe.training.batches import TrainingBatch
from tests.experts.support import built, logits

N, R = 20, 3
EVERY = Pairs(*torch.cartesian_prod(torch.arange(N), torch.arange(N), torch.arange(R)).T)


def typed_graph(triples, num_nodes=N):
    head, tail, relation = np.array(triples).T
    return Graph([head, tail], num_nodes, directed=True, edge_type=relation, num_relations=R)


def random_triples(seed):
    """With a hub, a self-loop, a pair that has two relations, and two isolated nodes."""
    drawn = np.random.default_rng(seed).integers([N - 2, N - 2, R], size=(18, 3))
    return np.array([*drawn, *((0, node, node % 2) for node in range(1, 6)), (7, 7, 1), (0, 1, 2)])


GRAPH = typed_graph(random_triples(0))
A = torch.zeros(2 * R, N, N)  # [relation, receiver, sender]
for head, tail, relation in random_triples(0):
    A[relation, tail, head] = A[R + relation, head, tail] = 1


def complex_of(x):
    return torch.complex(x[..., ::2], x[..., 1::2])


def complex_scores(x, z):
    return torch.einsum("hk,rk,tk->htr", complex_of(x), complex_of(z[:R]), complex_of(x).conj()).real


def assert_same_in_both_passes(found, expected, module):
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    weights = list(module.parameters())
    gradients = (torch.autograd.grad(out.square().mean(), weights, allow_unused=True) for out in (found, expected))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("total", [relational_sum, scattered_sum])
def test_a_relational_sum_is_a_dense_product(total):
    inputs = torch.nn.ParameterList([torch.randn(N, 5), torch.randn(2 * R, 5)])
    assert_same_in_both_passes(total(Inbox.of(GRAPH), *inputs), torch.einsum("rvu,uk,rk->vk", A, *inputs), inputs)


def test_the_paths_from_fuzzy_sets_follow_their_equations():
    paths = built(NBFNet(hidden_dim=6, num_layers=3), GRAPH).paths
    sources, relation = torch.rand(4, N), torch.tensor([0, 5, 2, 0])
    q = paths.query(relation)[:, None]
    x = boundary = sources[..., None] * q
    for step in paths.steps:
        heard = boundary + torch.einsum("rvu,buk,rk->bvk", A, x, step.scales)
        x = x + step.norm(step.from_self(x) + step.from_others(heard) + step.bias).relu()
    hidden = (paths.from_state(x) + paths.from_query(q)).relu()
    expected = paths.output(hidden)[..., 0] + (hidden * paths.own_output[relation, None]).sum(dim=2)
    assert_same_in_both_passes(paths(GRAPH, sources, relation), expected, paths)


@pytest.mark.parametrize(
    ("depth", "limit"), [(1, None), (2, "_PAIRS_AT_ONCE"), (3, "_ROWS_AT_ONCE"), (4, "_MESSAGES_AT_ONCE"), (6, None)]
)
def test_nbfnets_local_scoring_is_the_dense_pass_both_ways(depth, limit, monkeypatch):
    graph, pairs = typed_graph(random_triples(depth)), EVERY[torch.randperm(len(EVERY))[:300]]
    expert = built(NBFNet(hidden_dim=6, num_layers=depth), graph)
    if limit:
        monkeypatch.setattr(typed, limit, 101)
        assert len(list(typed.typed_plans(Inbox.of(graph), 2 * R, pairs, depth))) > 2
    dense = torch.stack([expert.paths(graph, torch.eye(N), torch.full([N], kind)) for kind in range(2 * R)])
    h, t, r = pairs.source, pairs.target, pairs.relation
    assert_same_in_both_passes(logits(expert, graph, pairs), (dense[r, h, t] + dense[R + r, t, h]) / 2, expert)


def test_nbfnet_trains_on_a_thinned_graph_and_its_first_view_is_its_score():
    expert, shares = built(NBFNet(hidden_dim=6, num_layers=2, link_dropout=0.3), GRAPH), []
    with patch.object(expert, "encode", wraps=expert.encode) as encode:
        for _ in range(20):
            views = expert.training_views(GRAPH, EVERY[:50])
            shares.append(encode.call_args.args[0].num_links / GRAPH.num_links)
    assert np.mean(shares) == pytest.approx(0.7, abs=0.08)
    torch.testing.assert_close(views[0], logits(expert, encode.call_args.args[0], EVERY[:50]))


def test_a_dense_typed_graph_gets_fewer_steps():
    depths = []
    for reference in (nx.cycle_graph(300), nx.gnp_random_graph(300, 0.1, seed=0)):
        graph = typed_graph([(u, v, u % R) for u, v in reference.edges], 300)
        expert = built(NBFNet(), graph)
        expert.pretrain(graph)
        depths.append(int(expert.paths.depth))
    assert depths[0] == 6
    assert 2 <= depths[1] < 6


def test_rgcn_has_a_matrix_for_each_relation():
    expert = built(RGCN(hidden_dim=6, num_bases=2), GRAPH)
    x, means = expert.input.table, A / A.sum(dim=2, keepdim=True).clamp(min=1)
    for depth, layer in enumerate(expert.layers):
        x = x.relu() if depth else x
        matrices = torch.einsum("rb,bij->rij", layer.coefficients, layer.bases.weight.view(2, 6, 6))
        x = layer.own(x) + torch.einsum("rvu,rij,uj->vi", means, matrices, x)
    expected = torch.einsum("hk,rk,tk->htr", x, expert.relations, x)
    assert_same_in_both_passes(logits(expert, GRAPH, EVERY), expected.flatten(), expert)


def composed(layers, x, z, message):
    def f(x, z):
        rotated = torch.view_as_real(complex_of(x) * complex_of(z)).flatten(-2)
        return {"sub": x - z, "mult": x * z, "rotate": rotated}[message]

    degree = A.sum(dim=(0, 2)).clamp(min=1)
    for loop, mix, norm, turn in zip(layers.loops, layers.mixes, layers.norms, layers.turns, strict=True):
        heard = (A / (degree[:, None] * degree).sqrt()) @ f(x[None], z[:, None])
        x, z = x + norm(mix(torch.cat([f(x, loop), heard[:R].sum(0), heard[R:].sum(0)], dim=1))).tanh(), turn(z)
    return x, z


@pytest.mark.parametrize("message", ["sub", "mult", "rotate"])
def test_compgcn_composes_each_neighbour_with_its_relation(message):
    expert = built(CompGCN(message, hidden_dim=6, num_layers=2), GRAPH)
    expected = complex_scores(*composed(expert.layers, expert.input.table, expert.relations, message))
    assert_same_in_both_passes(logits(expert, GRAPH, EVERY), expected.flatten(), expert)


def test_nodepiece_spells_a_node_by_its_most_frequent_relations():
    counts, expert = A.sum(dim=2).T.tolist(), built(NodePiece(num_tokens=2, hidden_dim=6, num_layers=2), GRAPH)
    chosen = [sorted(sorted(np.flatnonzero(row), key=lambda kind: -row[kind])[:2]) for row in counts]
    assert max(np.count_nonzero(counts, axis=1)) > 2
    spelling = [[*each, 2 * R, 2 * R][:2] for each in chosen]
    assert tokens(GRAPH, 2).tolist() == spelling
    x = expert.spell(torch.cat([expert.relations, torch.zeros(1, 6)])[torch.tensor(spelling)].flatten(1))
    expected = complex_scores(*composed(expert.layers, x, expert.relations, "rotate"))
    assert_same_in_both_passes(logits(expert, GRAPH, EVERY), expected.flatten(), expert)


@pytest.mark.parametrize("model", [NBFNet, NodePiece])
def test_an_inductive_expert_scores_a_renamed_graph_alike(model):
    expert, triples = built(model(hidden_dim=6), GRAPH), np.random.default_rng(0).integers([30, 30, R], size=(90, 3))
    name, asked = (
        np.random.default_rng(1).permutation(30),
        np.random.default_rng(2).integers([30, 30, R], size=(200, 3)),
    )
    before = expert.score(typed_graph(triples, 30), Pairs.from_array(asked))
    triples[:, :2], asked[:, :2] = name[triples[:, :2]], name[asked[:, :2]]
    after = expert.score(typed_graph(triples, 30), Pairs.from_array(asked))
    assert before.std() > 0.01
    torch.testing.assert_close(after, before, atol=1e-4, rtol=1e-4)


def complex_loss(expert):
    expert.logged = lambda loss, *levels: loss
    return expert.train().training_step(TrainingBatch(GRAPH, GRAPH.links, GRAPH.links))


def test_complex_has_three_cross_entropies_and_n3():
    expert = built(ComplEx(rank=4, penalty=0.3, relation_weight=2.0), GRAPH)
    expert.table.data.normal_()
    (h, t, r), scores = GRAPH.links.array().T, complex_scores(*expert.table.split([N, R]))
    heads, tails, kinds = (-scores.log_softmax(dim)[h, t, r].mean() for dim in range(3))
    cubes = complex_of(expert.table).abs().pow(3).sum(dim=1)
    expected = (heads + tails) / 2 + 2 * kinds + 0.3 * (cubes[h] + cubes[t] + cubes[N + r]).mean()
    assert_same_in_both_passes(complex_loss(expert), expected, expert)

    expert.mean_table.normal_()
    expert.pretrain(GRAPH)
    loops = torch.eye(N)[..., None] * (A[:R].diagonal(dim1=1, dim2=2).sum(dim=1) == 0)
    assert 0 < loops.sum() < N * R
    expected = complex_scores(*expert.mean_table.split([N, R])) + expert.bias - 10 * loops
    torch.testing.assert_close(logits(expert.eval(), GRAPH, EVERY), expected.flatten())


def test_complex_proposes_each_questions_best_answer_among_those_that_have_the_relation():
    expert = built(ComplEx(rank=4), GRAPH).eval()
    scores = complex_scores(*expert.mean_table.normal_().split([N, R]))
    known = GRAPH.links.array()
    scores[*known.T] = -torch.inf
    expected = set()
    for h, t, r in known.tolist():
        heads, tails = (np.unique(known[known[:, 2] == r, end]) for end in (0, 1))
        expected |= {(h, tails[scores[h, tails, r].argmax()], r), (heads[scores[heads, t, r].argmax()], t, r)}
    found = set(map(tuple, expert.propose(expert.encode(GRAPH), GRAPH, 1).array().tolist()))
    assert found <= expected
    assert len(found) >= min(len(expected), N)


def test_complex_lets_drawn_entities_stand_for_all():
    expert = built(ComplEx(rank=4), GRAPH)
    exact = complex_loss(expert).item()
    expert.rivals = 8
    sampled = [complex_loss(expert).item() for _ in range(20)]
    assert np.std(sampled) > 0
    assert np.mean(sampled) == pytest.approx(exact, abs=0.06)  # the logarithm of an unbiased sum falls short
    weights = [expert._rivals(TrainingBatch(GRAPH, GRAPH.links, GRAPH.links), 1)[1].sum() for _ in range(300)]
    assert np.mean(weights) == pytest.approx(N, rel=0.03)


def test_drawn_negatives_stand_for_every_wrong_answer_once():
    links, repeats = GRAPH.links[::6], 3000
    drawn = draw_negatives(GRAPH, links[torch.arange(len(links)).repeat(repeats)], 8, np.random.default_rng(0))
    end, link, _ = drawn.weights.nonzero()
    totals = np.zeros((2, len(links), N))
    entities = drawn.triples.array()[np.arange(len(end)), end]
    np.add.at(totals, (end, link % len(links), entities), drawn.weights[drawn.weights > 0])
    wrong = np.array([~GRAPH.contains(corruptions(links, np.arange(N), end)).reshape(-1, N) for end in (0, 1)])
    assert not totals[~wrong].any()
    np.testing.assert_allclose(totals[wrong] / repeats, 1, atol=0.2)


def test_the_picking_loss_weighs_each_groups_own_negatives():
    weights = torch.tensor([[[2.0, 0.0], [0.0, 0.0]], [[1.0, 3.0], [0.0, 5.0]]])
    positive, negative = torch.randn(3, 2), torch.randn(3, 4)
    (p, q), (a, b, c, d) = positive.exp().T, negative.exp().T
    shares = torch.stack([p / (p + 2 * a), q / q, p / (p + b + 3 * c), q / (q + 5 * d)])
    torch.testing.assert_close(picking_loss(positive, negative, weights), -shares.log().mean())


def test_the_typed_demo_follows_its_rules():
    graph = typed_demo_graph()
    by_name = {name: np.zeros((300, 300)) for name in DEMO_RELATIONS}
    for head, tail, relation in graph.links.array():
        by_name[DEMO_RELATIONS[relation]][head, tail] = 1
    np.testing.assert_array_equal(by_name["works_for"], by_name["member_of"] @ by_name["part_of"])
    np.testing.assert_array_equal(by_name["citizen_of"], by_name["lives_in"] @ by_name["located_in"])
    assert all(each.any() for each in by_name.values())
    assert graph.digest == typed_demo_graph().digest
