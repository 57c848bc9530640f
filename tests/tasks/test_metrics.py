from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score, roc_auc_score

from link_moe.tasks.metrics import (
    AUROC,
    MRR,
    AveragePrecision,
    ExpectedMRR,
    HitsAtK,
    evaluate,
    expected_reciprocal_ranks,
)
from link_moe.tasks.ranking import RankingSet, Role
from tests.support import all_pairs, graph_of, yardstick

ALL = [MRR, lambda: HitsAtK(1), lambda: ExpectedMRR(5), AUROC, AveragePrecision]


def measure(metric, positive, negative):
    return metric.of(torch.tensor(positive, dtype=torch.float64), torch.tensor(negative, dtype=torch.float64)).item()


def tied_scores(seed, *shape):
    rng = np.random.default_rng(seed)
    return rng.normal(1, size=60).round(1), rng.normal(size=shape).round(1)


def ogb(dataset, positive, negative):
    from ogb.linkproppred import Evaluator

    return Evaluator(dataset).eval({"y_pred_pos": torch.tensor(positive), "y_pred_neg": torch.tensor(negative)})


@pytest.mark.parametrize("seed", range(4))
def test_shared_negatives_agree_with_ogb_and_scikit_learn(seed):
    positive, negative = tied_scores(seed, 200)
    for dataset, k in (("ogbl-ddi", 20), ("ogbl-collab", 50), ("ogbl-ppa", 100)):
        assert measure(HitsAtK(k), positive, negative) == pytest.approx(ogb(dataset, positive, negative)[f"hits@{k}"])
    ranks = ogb("ogbl-citation2", positive, np.tile(negative, (60, 1)))["mrr_list"]
    assert measure(MRR(), positive, negative) == pytest.approx(ranks.mean().item())
    labels, scores = [1] * 60 + [0] * 200, np.concatenate([positive, negative])
    assert measure(AUROC(), positive, negative) == pytest.approx(roc_auc_score(labels, scores))
    assert measure(AveragePrecision(), positive, negative) == pytest.approx(average_precision_score(labels, scores))


@pytest.mark.parametrize("seed", range(4))
def test_own_negatives_agree_with_ogb_and_scikit_learn(seed):
    positive, negative = tied_scores(seed, 60, 30)
    expected = ogb("ogbl-citation2", positive, negative)
    assert measure(MRR(), positive, negative) == pytest.approx(expected["mrr_list"].mean().item())
    for k in (1, 3, 10):
        assert measure(HitsAtK(k), positive, negative) == pytest.approx(expected[f"hits@{k}_list"].mean().item())
    labels, scores = [1] * 60 + [0] * 1800, np.concatenate([positive, negative.ravel()])
    assert measure(AUROC(), positive, negative) == pytest.approx(roc_auc_score(labels, scores))
    assert measure(AveragePrecision(), positive, negative) == pytest.approx(average_precision_score(labels, scores))


@pytest.mark.parametrize("seed", range(4))
def test_agreement_with_the_yardstick(seed):
    oracle, (positive, negative) = yardstick(), tied_scores(seed, 500)
    assert measure(MRR(), positive, negative) == pytest.approx(oracle.mrr(positive, negative))
    assert measure(HitsAtK(10), positive, negative) == pytest.approx(oracle.hits(positive, negative, 10))
    assert measure(ExpectedMRR(40), positive, negative) == pytest.approx(oracle.expected_mrr(positive, negative, 40))


def test_expected_mrr_is_the_mean_over_every_draw():
    positive, pool = [-1, 0.15, 0.35, 9], [0.1, 0.2, 0.3, 0.4]
    ranks = [1 + sum(other > score for other in drawn) for drawn in product(pool, repeat=3) for score in positive]
    expected = np.mean(1 / np.array(ranks))
    assert measure(ExpectedMRR(3), positive, pool) == pytest.approx(expected)
    assert measure(ExpectedMRR(3), positive, [pool] * 4) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("positive", "negative", "expected"),
    [([0.5], [0.5] * 4, [1 / 3, 0.5, 0]), ([0.9, 0.5, 0.1], [0.7, 0.5, 0.3, 0.2], [0.533333, 0.541667, 1 / 3])],
)
def test_ties(positive, negative, expected):
    found = [measure(metric, positive, negative) for metric in (MRR(), AUROC(), HitsAtK(2))]
    assert found == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("make", ALL)
def test_large_logits_do_not_tie(make):
    positive, negative = tied_scores(0, 200)
    assert measure(make(), positive + 1000, negative + 1000) == pytest.approx(measure(make(), positive, negative))


@pytest.mark.parametrize("make", ALL)
@pytest.mark.parametrize(("positive", "negative"), [([np.nan], [0]), ([1], [-np.inf]), ([], [0]), ([1], [])])
def test_bad_scores_yield_no_figure(make, positive, negative):
    with pytest.raises(ValueError, match=r"not finite|at least one"):
        measure(make(), positive, negative)


def test_too_few_negatives_yield_no_hits_and_missed_links_count_as_zero():
    with pytest.raises(ValueError, match="needs 3 negatives"):
        measure(HitsAtK(3), [1], [0, 0])
    pairs = all_pairs(3)
    ranking_set = RankingSet.of(
        "test", graph_of([(0, 1)], 3), dict(zip(Role, (pairs[:1], pairs[:3], pairs), strict=True))
    )
    scores = torch.tensor([1.0] + [0] * 12)
    names = ["mrr", "expected_mrr", "hits@1", "hits@3", "auroc", "ap"]
    assert evaluate(ranking_set, scores) == dict.fromkeys(names, 1)
    assert evaluate(replace(ranking_set, missed=3), scores) == dict.fromkeys(names, 0.25)


def test_a_negative_with_a_weight_counts_as_that_many():
    positive, negative, weight = (torch.randint(low, 9, (size,)).double() for low, size in ((0, 30), (0, 50), (1, 50)))
    expected = ExpectedMRR(20).per_positive(positive, negative.repeat_interleave(weight.long()))
    torch.testing.assert_close(expected_reciprocal_ranks(positive, negative, weight, 20), expected)
