import numpy as np
import pytest

from link_moe.analysis.benchmark_results import Result, Trial, best_expert, paired_difference


def trial(links, **values):
    return Trial("data", 0, "random", links, {name: Result({"mrr": each}) for name, each in values.items()})


def normal_interval(mean, variance):
    return pytest.approx((mean, mean - 1.96 * variance**0.5, mean + 1.96 * variance**0.5), abs=0.2 * variance**0.5)


def test_a_link_that_the_seeds_share_counts_once():
    rng = np.random.default_rng(0)
    expert, gaps = rng.random((3, 500)), rng.normal(0.02, 0.05, 500) + rng.normal(0, 0.01, (3, 500))
    trials = [trial("same", ours=own + gap, expert=own) for own, gap in zip(expert, gaps, strict=True)]
    expected = normal_interval(gaps.mean(), gaps.mean(axis=0).var() / 500)
    assert paired_difference(trials, "ours", "expert", "mrr") == expected


def test_seeds_with_their_own_links_are_resampled_apart_and_weigh_the_same():
    rng = np.random.default_rng(1)
    gaps = [rng.normal(mean, 0.05, size) for mean, size in [(0.3, 200), (-0.1, 800)]]
    trials = [trial(str(len(gap)), ours=gap + 0.5, expert=np.full(len(gap), 0.5)) for gap in gaps]
    expected = normal_interval(sum(gap.mean() for gap in gaps) / 2, sum(gap.var() / len(gap) for gap in gaps) / 4)
    assert paired_difference(trials, "ours", "expert", "mrr") == expected


def test_hits_give_the_binomial_interval():
    trials = [trial("same", ours=np.zeros(100, bool), expert=np.arange(100) < 10)]
    assert paired_difference(trials, "ours", "expert", "mrr") == pytest.approx((-0.1, -0.16, -0.05), abs=0.011)


def test_the_best_expert_is_chosen_on_validation():
    def results(first, second):
        high, low = {"expected_mrr": np.ones(5)}, {"expected_mrr": np.zeros(5)}
        return {"mixture": Result(high), "a": Result(high, valid=first), "b": Result(low, valid=second)}

    trials = [Trial("data", seed, "random", "", results(*valid)) for seed, valid in enumerate([(0.5, 0.4), (0.1, 0.4)])]
    assert best_expert(trials) == "b"
