import numpy as np
import pytest
from scipy import stats

from wamprobe_jax import metrics
from wamprobe_jax.metrics.uncertainty import LEVELS


def draws(samples, spread=1.0, count=20_000):
    random = np.random.default_rng(samples)
    return spread * random.normal(size=(count, samples, 1, 1)), random.normal(size=(count, 1, 1))


@pytest.mark.parametrize("samples", [2, 9])
def test_the_fair_energy_score_does_not_depend_on_the_sample_count(samples):
    # For standard normals, E|x - y| - E|x - x'| / 2 = 1 / sqrt(pi).
    assert metrics.energy_score(*draws(samples)).mean() == pytest.approx(np.pi**-0.5, abs=0.015)


@pytest.mark.parametrize("samples", [2, 9])
def test_calibrated_samples_have_nominal_coverage_at_any_count(samples):
    coverage = metrics.interval_coverage(*draws(samples))
    np.testing.assert_allclose(coverage.mean(0), LEVELS, atol=0.012)
    assert metrics.calibration_error(coverage) < 0.01
    assert metrics.calibration_error(metrics.interval_coverage(*draws(samples, 0.1))) > 0.15


def test_the_energy_distance_is_unbiased_and_matches_scipy():
    random = np.random.default_rng(0)
    a, b = random.normal(size=(2, 5000, 3, 1, 1))
    assert metrics.energy_distance(a, b).mean() == pytest.approx(0, abs=0.03)
    # SciPy's is the root of the biased form, which the unbiased one nears in large samples.
    x, y = random.normal(size=(2, 1000, 1, 1))
    expected = stats.energy_distance(x.ravel(), y.ravel() + 2) ** 2
    assert metrics.energy_distance(x, y + 2) == pytest.approx(expected, abs=0.005)


def test_nll_equals_scipy():
    mean, truth, sd = np.random.default_rng(0).uniform(0.5, 2, size=(3, 4, 2))
    expected = -stats.norm.logpdf(truth, mean, sd).mean()
    assert metrics.gaussian_nll(mean, sd**2, truth) == pytest.approx(expected, rel=1e-5)


def test_spread_statistics_share_ties_and_give_chance_for_a_constant():
    spread, errors = np.array([2, 1, 2, 3.0]), np.array([4, 1, 2, 9.0])
    np.testing.assert_allclose(metrics.risk_coverage(spread, errors), [1, 2, 7 / 3, 4], rtol=1e-6)
    assert metrics.spread_correlation(spread, errors) == pytest.approx(
        stats.spearmanr(spread, errors)[0]
    )
    assert metrics.risk_coverage_area(np.ones(4), errors) == pytest.approx(4)
    assert metrics.spread_correlation(np.ones(4), errors) == 0
