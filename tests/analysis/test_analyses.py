from fractions import Fraction

import networkx as nx
import numpy as np
import pytest

import link_moe
from link_moe import LinkMoeError, analysis
from link_moe.analysis.study import Study
from link_moe.analysis.tables import mean_with_interval, ranges
from link_moe.tasks.ranking import RankingSet, Role
from tests.support import communities, graph_of, pairs_of, quick


def four_links(missed=0):
    """Four links, two fixed negatives and a pool of one. At Hits@1 `a` gets links 0 and 1, and `b` 1, 2 and 3."""
    role = np.array([Role.POSITIVE] * 4 + [Role.NEGATIVE] * 2 + [Role.POOL])
    pairs = pairs_of(*((0, node) for node in range(1, 8)))
    ranking_set = RankingSet("test", graph_of([(1, 2)], 8), pairs, role, np.ones(7), missed=missed)
    columns = {
        "cn": np.log1p([0, 0, 1, 3, 1, 0, 9]),
        "sp": np.log(1 / np.array([3, np.inf, 2, 2, 2, np.inf, 2]) + 0.05),
        "cosine": np.array([0.9, 0.1, 0.3, 0.0, 0.0, 0.6, 0.0]),
        "low_degree": np.log1p([1, 0, 2, 3, 1, 1, 9]),
        "high_degree": np.log1p([4, 4, 4, 4, 4, 4, 9]),
    }
    experts = {"a": np.array([5.0, 5, 0, 0, 1, 0, 1]), "b": np.array([0.0, 5, 5, 5, 1, 0, 1])}

    def mixed(names):
        return np.mean([experts[name] for name in names], axis=0)

    scores = {"mixture": mixed("ab")} | experts | {name: columns[name] for name in ("cn", "sp")}
    weights = np.array([[1, 0], [0.5, 0.5], [0.25, 0.75], [0, 1]])
    return Study(
        ranking_set,
        ["a", "b"],
        ["cn", "sp"],
        scores,
        columns,
        weights,
        mixed,
        {"a": {"seconds": 2.0, "parameters": 7}},
        {},
    )


def test_overlap_by_hand():
    table = analysis.overlap(four_links(), 1)
    # cn gets link 3 alone, since link 2 ties with a negative; cosine gets link 0; sp gets none.
    assert table.loc["a"].to_dict() == {"mixture": 0.5, "a": 1, "b": 0.25, "cn": 0, "sp": 0, "cosine": 0.5}
    assert table.loc["b", "cn"] == table.loc["cn", "b"] == 1 / 3
    assert np.isnan(table.loc["sp", "sp"])


def test_pairs_of_heuristics_by_hand():
    # Scaled: cn 0 0 1/3 1 | 1/3 0;  sp 2/3 0 1 1 | 1 0;  cosine 1 1/9 1/3 0 | 0 2/3. In cn + cosine link 2 ties.
    expected = [[1, 1, 2], [1, 0, 2], [2, 2, 1]]
    assert (4 * analysis.heuristic_pairs(four_links(), 1)).to_numpy().tolist() == expected
    assert 5 * analysis.heuristic_pairs(four_links(missed=1), 1).to_numpy() == pytest.approx(np.array(expected))


def test_groups_by_hand():
    table = analysis.groups(four_links(), 1)
    of_a = table[table.model == "a"].set_index("by")[["group", "share", "hits", "weight"]]
    assert of_a.loc["cn"].to_numpy().tolist() == [["0", 0.5, 1, 0.75], ["1", 0.25, 0, 0.25], ["3", 0.25, 0, 0]]
    assert of_a.loc["sp"].to_numpy().tolist() == [["2", 0.5, 0, 0.125], ["3", 0.25, 1, 1], ["no path", 0.25, 1, 0.5]]
    assert of_a.loc["cosine", "group"].tolist() == ["0", "0.1", "0.3", "0.9"]
    assert of_a.loc["degree", "weight"].tolist() == [0.5, 1, 0.25, 0]
    assert table[table.model == "cn"].weight.isna().all()


def test_contributions_by_hand():
    # A link above the pool's one pair has the merit 1, and one below it 1/3, as both negatives then beat it.
    table = analysis.contributions(four_links()).set_index("expert")
    assert table.alone.tolist() == pytest.approx([2 / 3, 5 / 6])
    assert table.gain.tolist() == pytest.approx([1 / 6, 1 / 3])
    assert table.weight.tolist() == [0.4375, 0.5625]
    assert table.loc["a", ["seconds", "parameters"]].tolist() == [2, 7]
    assert np.isnan(table.seconds["b"])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (range(10), [(0, 1), (2, 3), (4, 5), (6, 7), (8, 9)]),
        ([0] * 92 + list(range(1, 9)), [(0, 0), (1, 2), (3, 4), (5, 6), (7, 8)]),
        ([1, 2, 3, 4] + [np.inf] * 96, [(1, 1), (2, 2), (3, 3), (4, 4), (np.inf, np.inf)]),
        ([7] * 20, [(7, 7)]),
    ],
)
def test_tied_values_stay_together(values, expected):
    assert ranges(np.array(values, float)) == expected


def test_every_value_is_in_one_group_and_no_group_is_empty():
    rng = np.random.default_rng(0)
    for _ in range(200):
        values = rng.geometric(rng.uniform(0.05, 0.95), rng.integers(1, 40))
        members = np.array([(low <= values) & (values <= high) for low, high in ranges(values)])
        assert (members.sum(axis=0) == 1).all()
        assert members.any(axis=1).sum() == len(members) == min(5, len(set(values)))


@pytest.mark.parametrize("links", [400, 40_000])
def test_an_interval_is_that_of_a_proportion(links):
    margin = 1.96 * (0.25 / links) ** 0.5
    mean, low, high = mean_with_interval(np.arange(links) % 2.0)
    assert (mean, mean - low, high - mean) == pytest.approx((0.5, margin, margin), rel=0.1)


@pytest.mark.parametrize("k", [0, 3, 1.5])
def test_a_k_that_the_negatives_cannot_give_is_refused(k):
    with pytest.raises(LinkMoeError, match="from 1 to the 2 negatives"):
        analysis.overlap(four_links(), k)


@pytest.fixture(scope="module")
def scored(finished_run, split_folder):
    """The run's training graph in NetworkX, and its test links and negatives as `score` sees them."""
    rows = {name: np.loadtxt(split_folder / f"{name}.txt", int) for name in ("train_pos", "test_pos", "test_neg")}
    reference = nx.empty_graph(120)
    reference.add_edges_from(rows["train_pos"].tolist())
    mixture = link_moe.load(finished_run)
    return reference, *(mixture.score(rows[name].tolist(), details=True) for name in ("test_pos", "test_neg"))


def test_a_runs_overlap_and_groups_follow_from_its_scores(finished_run, scored):
    reference, links, negatives = scored
    right = {name: links[name] > negatives[name].nlargest(3).min() for name in ("score", "ncn_logit")}
    both, either = right["score"] & right["ncn_logit"], right["score"] | right["ncn_logit"]
    assert analysis.overlap(finished_run).loc["mixture", "ncn"] == both.sum() / either.sum()

    ends, x = links[["source", "target"]].to_numpy(int).tolist(), communities()[1].astype(float)
    hops = dict(nx.shortest_path_length(reference))
    facts = {
        "cn": [len(nx.common_neighbors(reference, u, v)) for u, v in ends],
        "sp": [hops[u].get(v, np.inf) for u, v in ends],
        "cosine": [round(x[u] @ x[v] / np.linalg.norm(x[u]) / np.linalg.norm(x[v]), 3) for u, v in ends],
        "degree": [min(reference.degree[u], reference.degree[v]) for u, v in ends],
    }
    table = analysis.groups(finished_run).query("model == 'ncn'")
    assert table.groupby("by").share.sum().to_dict() == pytest.approx(dict.fromkeys(facts, 1))
    for row in table.itertuples():
        members = np.array([row.low <= value <= row.high for value in facts[row.by]])
        expected = members.sum(), right["ncn_logit"][members].mean(), links.ncn_weight[members].mean()
        assert (row.links, row.hits, row.weight) == pytest.approx(expected, abs=1e-5)


def test_a_runs_pair_of_heuristics_equals_exact_arithmetic(finished_run, scored):
    reference, links, negatives = scored
    ends = [pair for table in (links, negatives) for pair in table[["source", "target"]].to_numpy(int).tolist()]
    hops = dict(nx.shortest_path_length(reference))
    shared = np.array([Fraction(len(nx.common_neighbors(reference, u, v))) for u, v in ends])
    nearness = np.array([Fraction(v in hops[u], hops[u].get(v, 1)) for u, v in ends])
    total = sum((values - values.min()) / np.ptp(values) for values in (shared, nearness))
    expected = (total[: len(links)] > sorted(total[len(links) :])[-3]).mean()
    assert analysis.heuristic_pairs(finished_run).loc["cn", "sp"] == pytest.approx(expected)


def test_a_runs_comparison_and_contributions_agree_with_its_metrics(finished_run):
    metrics = link_moe.load(finished_run).metrics["test"]
    merit = {model: figures["expected_mrr"] for model, figures in metrics.items()}
    table = analysis.comparison(finished_run).set_index("model")
    assert table.lead.to_dict() == pytest.approx({model: merit["mixture"] - merit[model] for model in merit})
    assert table.mrr.to_dict() == {model: figures["mrr"] for model, figures in metrics.items()}
    assert ((table.low < table.expected_mrr) & (table.expected_mrr < table.high)).all()
    added = analysis.contributions(finished_run).set_index("expert")
    assert added.alone.to_dict() == pytest.approx({expert: merit[expert] for expert in added.index})
    assert added.weight.sum() == pytest.approx(1)


def test_a_gain_is_the_loss_when_the_gate_may_not_use_the_expert(tmp_path, split_folder):
    """Of two experts, what is left is the other alone."""
    metrics = link_moe.fit(split_folder, out=tmp_path / "run", **quick("cn", "ppr")).metrics["test"]
    mixture, cn, ppr = (metrics[model]["expected_mrr"] for model in ("mixture", "cn", "ppr"))
    gains = analysis.contributions(tmp_path / "run").set_index("expert").gain
    assert gains.to_dict() == pytest.approx({"cn": mixture - ppr, "ppr": mixture - cn})
