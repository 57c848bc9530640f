"""The experts that need no trainer, against dense maths."""

import networkx as nx
import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.linear_model import Ridge

from link_moe import Pairs
from link_moe.experts.lightgcn import LightGCN
from link_moe.experts.model import EncodedGraph
from link_moe.experts.registry import expert_class
from link_moe.experts.training_free import interactions, leading_subspace
from link_moe.kernels.products import best_of_product, entries_of_product
from tests.support import TRAINING_FREE, all_pairs, as_set, awkward_graph, graph_of, pairs_of

SIZE, USERS = 50, 20


@pytest.fixture(params=["plain", "directed", "two-sided"])
def case(request):
    """A graph whose last node has no links, its matrix R, and the nodes of R's rows and columns."""
    linked = np.random.default_rng(0).random((SIZE, SIZE)) < np.linspace(0.4, 0.1, SIZE)
    linked[-1] = linked[:, -1] = False
    np.fill_diagonal(linked, False)
    rows = columns = np.arange(SIZE)
    kind = {"directed": request.param == "directed"}
    if request.param == "plain":
        linked = np.triu(linked) | np.triu(linked).T
    elif request.param == "two-sided":
        order = np.random.default_rng(1).permutation(SIZE)
        rows, columns = np.sort(order[:USERS]), np.sort(order[USERS:])
        kind["side"] = np.isin(np.arange(SIZE), columns)
    matrix = linked[np.ix_(rows, columns)].astype(float)
    u, v = matrix.nonzero()
    return graph_of(zip(rows[u], columns[v], strict=True), SIZE, **kind), matrix, rows, columns


def fitted(name, graph, **options):
    expert = expert_class(name)(**options)
    expert._fit_without_trainer(graph)
    return expert


def check(name, case, expected, atol=1e-4, **options):
    graph, _, rows, columns = case
    expert = fitted(name, graph, **options)
    logits = expert.score(graph, Pairs(*torch.cartesian_prod(torch.tensor(rows), torch.tensor(columns)).T))
    expected = expected if graph.directed or graph.side is not None else (expected + expected.T) / 2
    np.testing.assert_allclose(expert.unit * logits.sinh().view(expected.shape), expected, atol=atol, rtol=1e-4)


def degrees(matrix):
    return matrix.sum(axis=1, keepdims=True).clip(1), matrix.sum(axis=0, keepdims=True).clip(1)


def pruned(weights, count):
    np.fill_diagonal(weights, 0)
    return weights * (weights >= np.sort(weights)[:, [-count]])


def test_ease_is_a_ridge_regression_of_each_column_on_the_others(case):
    matrix = case[1]
    others = [np.delete(matrix, column, axis=1) for column in range(matrix.shape[1])]
    fits = [Ridge(7, fit_intercept=False).fit(x, y).predict(x) for x, y in zip(others, matrix.T, strict=True)]
    check("ease", case, np.transpose(fits), ridge=7)
    if not case[0].directed:  # one block then holds every column
        check("ease", case, np.transpose(fits), ridge=7, exact_up_to=5)


def test_ease_in_blocks_is_near_the_closed_form():
    graph = graph_of(nx.planted_partition_graph(40, 25, 0.4, 0.002, seed=0).edges)
    pairs = all_pairs(1000)[::11]
    exact, in_blocks = (fitted("ease", graph, exact_up_to=most).score(graph, pairs).sinh() for most in (1000, 999))
    assert 0.95 < np.corrcoef(exact, in_blocks)[0, 1] < 1 - 1e-6


def test_itemknn_and_popularity(case):
    matrix = case[1]
    cosines = matrix.T @ matrix / np.sqrt(degrees(matrix)[1].T * degrees(matrix)[1])
    check("itemknn", case, matrix @ pruned(cosines, len(cosines)))
    check("popularity", case, np.outer(matrix.sum(axis=1), matrix.sum(axis=0)))


def test_rp3beta(case):
    matrix = case[1]
    by_row, by_column = degrees(matrix)
    walks = (matrix / by_column).T ** 0.7 @ (matrix / by_row) ** 0.7 / by_column**0.4
    check("rp3beta", case, matrix @ pruned(walks, len(walks)), alpha=0.7, beta=0.4)


def test_l3(case):
    matrix = case[1]
    by_row, by_column = degrees(matrix)
    check("l3", case, np.einsum("ua,ba,bv->uv", matrix / by_column**0.5, matrix, matrix / by_row**0.5))


@pytest.mark.parametrize("name", ["gfcf", "spectral"])
def test_the_filters_follow_the_singular_value_decomposition(case, name, monkeypatch):
    monkeypatch.setattr("link_moe.experts.spectral._ROUNDS", 600)
    matrix = case[1]
    by_row, by_column = degrees(matrix)
    if name == "spectral":
        by_row, by_column = (matrix.sum(axis, keepdims=True) + matrix.sum(axis).mean() for axis in (1, 0))
    normalised = matrix / np.sqrt(by_row * by_column)
    u, values, v = np.linalg.svd(normalised)
    low_rank = (u[:, :3] * values[:3]) @ v[:3] * np.sqrt(by_row * by_column)
    expected = low_rank if name == "spectral" else matrix @ normalised.T @ normalised + 0.3 * low_rank
    check(name, case, expected, atol=1e-3, rank=3)


def test_a_rank_above_the_matrixs_own_gives_the_matrix_back():
    star = graph_of([(0, leaf) for leaf in range(1, 9)]).adjacency()
    basis = leading_subspace(star, 6, 8)
    np.testing.assert_allclose(star @ basis @ basis.T, star.toarray(), atol=1e-6)


def test_als_ends_where_its_loss_is_flat(case):
    graph, matrix = case[:2]
    [factors] = fitted("als", graph, rank=3, alpha=4, ridge=2, sweeps=150).completed(interactions(graph))
    x, y = (torch.tensor(each, requires_grad=True) for each in (factors.left, factors.right))
    wanted = torch.tensor(matrix)
    loss = ((1 + 4 * wanted) * (wanted - x @ y.T) ** 2).sum() + 2 * (x.square().sum() + y.square().sum())
    assert max(each.abs().max() for each in torch.autograd.grad(loss, [x, y])) < 0.05
    assert loss < 0.7 * 5 * matrix.sum()  # with no factors, which is flat too


def test_the_block_model_finds_planted_rates_and_degrees():
    rng, block = np.random.default_rng(0), np.arange(300) % 3
    rates = np.array([[0.02, 0.4, 0.02], [0.4, 0.02, 0.02], [0.02, 0.02, 0.3]])  # two blocks link across, not within
    activity = rng.uniform(0.4, 1.5, 300)
    chance = rates[np.ix_(block, block)] * np.outer(activity, activity)
    graph = graph_of(np.argwhere(np.triu(rng.random(chance.shape) < chance, 1)))
    found = 0.01 * fitted("sbm", graph, blocks=8, fits=2).score(graph, all_pairs(300)).sinh().numpy()
    assert np.corrcoef(found, chance.ravel())[0, 1] > 0.96
    assert found.sum() == pytest.approx(2 * graph.num_links, rel=0.02)


@pytest.mark.parametrize(
    "name",
    [name for name in TRAINING_FREE if name not in ("l3", "gfcf", "popularity", "pretrained", "wcn", "wra", "ch2")],
)
def test_an_expert_proposes_each_sources_best_new_links(case, name):
    graph, matrix, rows, columns = case
    expert = fitted(name, graph)
    [term] = expert.completed(interactions(graph))
    scores = term.at(Pairs(*torch.cartesian_prod(*map(torch.arange, matrix.shape)).T)).reshape(matrix.shape)
    scores[(matrix > 0) | (rows[:, None] == columns)] = 0
    proposed = as_set(expert.propose(None, expert.prepare(graph), 3))
    for row, own in zip(rows, scores, strict=True):
        found = sorted(own[columns.searchsorted([v for u, v in proposed if u == row])], reverse=True)
        assert found == pytest.approx([best for best in np.sort(own)[:-4:-1] if best > 0], abs=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_the_product_kernels_match_scipy(seed):
    a, b, c, closed = (
        sparse.random_array(shape, density=0.05 * (seed + 1), format="csr", rng=10 * seed + place, dtype=np.float32)
        for place, shape in enumerate([(70, 40), (40, 50), (60, 50), (70, 50)])
    )
    a.data -= 0.3
    expected = (a @ b).toarray() * (closed.toarray() == 0)
    expected *= (expected >= np.sort(expected)[:, [-4]]) & (expected > 0)
    np.testing.assert_allclose(best_of_product(a, b, 4, closed).toarray(), expected, atol=1e-6)
    pairs = Pairs(*torch.cartesian_prod(torch.arange(70), torch.arange(60)).T)
    np.testing.assert_allclose(entries_of_product(a, b, c, pairs), (a @ b @ c.T).toarray().ravel(), atol=1e-5)
    with pytest.raises(IndexError):
        entries_of_product(a, b, c, pairs.flipped())


def test_lightgcn_is_the_mean_of_its_layers():
    reference = nx.karate_club_graph()
    graph, expert = graph_of(reference.edges), LightGCN(hidden_dim=5, num_layers=2)
    expert.build(graph.shape)
    smoothing = np.eye(34) - nx.normalized_laplacian_matrix(reference, weight=None).toarray()
    vectors = (np.eye(34) + smoothing + smoothing @ smoothing) @ expert.table.detach().numpy() / 3
    np.testing.assert_allclose(expert.score(graph, all_pairs(34)), (vectors @ vectors.T).ravel(), atol=1e-6)
    assert not graph.contains(graph.pairs_of(EncodedGraph(expert, graph).proposed_keys(2))).any()


@pytest.mark.parametrize("seed", range(3))
def test_cannistraci_hebb_is_the_sum_over_networkxs_paths(seed):
    reference, graph = awkward_graph(seed)
    pairs, expected = [pair for pair in all_pairs(40).array()[::7].tolist() if len({*pair}) == 2], []
    for ends in pairs:
        paths = [path[1:3] for path in nx.all_simple_paths(reference, *ends, 3) if len(path) == 4]
        members = {node for path in paths for node in path}
        weight = {
            node: (1 + len(members & {*reference[node]})) / (1 + len({*reference[node]} - members - {*ends}))
            for node in members
        }
        expected.append(sum((weight[first] * weight[last]) ** 0.5 for first, last in paths))
    assert max(expected) > 1
    np.testing.assert_allclose(fitted("ch2", graph).score(graph, pairs_of(*pairs)).exp() - 0.01, expected, atol=1e-9)
