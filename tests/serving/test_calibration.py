import numpy as np
import pytest
from scipy.special import expit

from link_moe.run.calibrating import Scored, calibration_of
from link_moe.serving.calibration import Calibration


@pytest.mark.parametrize(("scale", "lift"), [(1, 0), (0.3, 0), (4, 0), (1, 1.5)])
def test_the_true_chance_is_found_although_missing_links_sit_among_the_negatives(scale, lift):
    """Links score N(4, 1) and non-links N(0, 1), so Bayes' rule gives the answer. Serving may lift every score."""
    rng, known, missing, valid, test, non_links = np.random.default_rng(0), 36_000, 4000, 1800, 3600, 400_000

    def scores(links):
        return np.concatenate([rng.normal(4, 1, links), rng.normal(0, 1, non_links)])

    others, open_pairs = scores(test + missing), scores(missing) + lift
    sample = [scale * others, np.ones(len(others)), scale * open_pairs, np.ones(len(open_pairs))]
    calibration = Calibration(scale * rng.normal(4, 1, valid), *sample, known, test)
    asked = np.array([2.5, 3, 3.5, 4, 5])
    expected = expit(4 * asked - 8 + np.log(missing / non_links))
    np.testing.assert_allclose(calibration.probabilities(scale * (asked + lift), 0.1), expected, atol=0.06)


@pytest.mark.parametrize("met", [0, 1])
def test_plausible_pairs_that_are_no_candidates_do_not_sway_the_candidates_chances(met):
    """Half of the links are no candidates, and score as high. Of 3,500 open candidates, 1,500 are missing links."""
    rng = np.random.default_rng(0)
    links = Scored(rng.normal(8, 0.1, 1000), np.ones(1000), np.arange(1000) % 2 == 0)
    is_far, score = np.arange(6500) >= 3500, np.append(rng.normal(8, 0.1, 3500 + met), rng.normal(0, 1, 3000 - met))
    others = Scored(score, np.where(is_far, 1e6, 1), is_far)
    [chance] = calibration_of(links, others, others, 27_000, 0).probabilities(np.array([8.0]), 0.1)
    assert chance == pytest.approx(1500 / 3500, abs=0.05)


def test_two_links_and_constant_scores_give_the_base_rate():
    calibration = Calibration(np.zeros(2), np.zeros(50), np.full(50, 2.0), np.zeros(40), np.ones(40), 36, 4)
    assert calibration.probabilities(np.zeros(1), 0.1) == pytest.approx(4 / 40)
    assert calibration.probabilities(np.zeros(1), 0.99) < 1
