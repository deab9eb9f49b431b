import numpy as np
import pytest

from tapwood.forest.calibration import Platt


def test_a_fit_recovers_the_curve_that_made_the_labels():
    rng = np.random.default_rng(0)
    scores = rng.random(50_000)
    fitted = Platt.fit(scores, rng.random(len(scores)) < 1 / (1 + np.exp(6 - 8 * scores)))
    assert (fitted.slope, fitted.intercept) == pytest.approx((8, -6), abs=0.2)


def test_separable_scores_reach_platts_targets():
    fitted = Platt.fit([0] * 998 + [1] * 8, [0] * 998 + [1] * 8)
    np.testing.assert_allclose(fitted.probability([0, 1]), [1 / 1000, 9 / 10], rtol=1e-5)


def test_a_weight_counts_as_that_many_rows():
    scores, y, weights = np.array([0.1, 0.3, 0.5, 0.9]), np.array([0, 1, 0, 1]), np.array([20, 1, 5, 3])
    weighted, repeated = Platt.fit(scores, y, weights), Platt.fit(scores.repeat(weights), y.repeat(weights))
    assert (weighted.slope, weighted.intercept) == pytest.approx((repeated.slope, repeated.intercept))


@pytest.mark.parametrize(("scores", "y", "expected"), [([0.1, 0.9], [0, 0], 0.25), ([0.3] * 2, [0, 1], 0.5)])
def test_scores_that_tell_nothing_give_a_flat_curve(scores, y, expected):
    np.testing.assert_allclose(Platt.fit(scores, y).probability([0, 1]), expected)


@pytest.mark.parametrize("arguments", [([], []), ([0.5], [0, 1]), ([np.nan], [1]), ([0.5], [1], [-1])])
def test_unusable_rows_are_refused(arguments):
    with pytest.raises(ValueError, match="scores"):
        Platt.fit(*arguments)


def test_a_probability_is_accurate_and_depends_on_its_score_alone():
    platt, scores = Platt(60, -35), np.linspace(0, 1, 301)
    together = platt.probability(scores)
    np.testing.assert_allclose(together, 1 / (1 + np.exp(35 - 60 * scores)), rtol=1e-13)
    assert together.tolist() == [platt.probability([score])[0] for score in scores]


def test_extreme_odds_do_not_overflow():
    np.testing.assert_allclose(Platt(1e6, -5e5).probability([0, 1]), [0, 1], atol=1e-300)
