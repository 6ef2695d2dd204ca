import jax
import numpy as np
import pytest
from scipy import integrate, optimize, special
from scipy import stats as scipy_stats

from wamprobe_jax import stats
from wamprobe_jax.stats import sequences

ROWS, TRIALS = 300, 1000
BOUNDED = {
    "coin": (lambda g, shape: g.random(shape) < 0.5, 0.5),
    "rare": (lambda g, shape: g.random(shape) < 0.01, 0.01),
    "skewed": (lambda g, shape: g.beta(0.2, 2, shape), 0.2 / 2.2),
}


def ever_misses(found, mean, start=0):
    return np.mean(((found.low > mean) | (found.high < mean))[start:].any(0))


def simulated(draw):
    return np.asarray(draw(np.random.default_rng(0), (ROWS, TRIALS)), np.float64)


@pytest.mark.parametrize("name", BOUNDED)
def test_bounded_sequences_hold_at_every_row_at_once(name):
    draw, mean = BOUNDED[name]
    found = stats.confidence_sequence(simulated(draw), confidence=0.9, bounds=(0, 1))
    assert ever_misses(found, mean) <= 0.1
    assert np.max(found.high[-1] - found.low[-1]) < 0.25


def test_normal_sequences_hold_where_repeated_t_intervals_do_not():
    values = simulated(lambda g, shape: g.normal(3, 2, shape))
    assert 0.02 < ever_misses(stats.confidence_sequence(values, confidence=0.9), 3) <= 0.1
    p_values = [scipy_stats.ttest_1samp(values[:n], 3).pvalue for n in range(10, ROWS, 10)]
    assert (np.min(p_values, 0) < 0.1).mean() > 0.3


def test_stopping_at_a_precision_keeps_the_level_on_skewed_values():
    found = stats.confidence_sequence(simulated(np.random.Generator.standard_exponential))
    stops = 31 + np.argmax((found.high - found.low)[31:] < 0.7, 0)
    low, high = (np.asarray(end)[stops, np.arange(TRIALS)] for end in found[1:])
    assert np.ptp(stops) > 50
    assert np.mean((low <= 1) & (high >= 1)) >= 0.95


@pytest.mark.integration
def test_the_unbounded_ends_are_where_a_mixture_of_noncentral_t_reaches_the_level():
    values = np.random.default_rng(1).normal(size=25)
    t = scipy_stats.ttest_1samp(values, float(stats.confidence_sequence(values).low[-1])).statistic
    prior = scipy_stats.norm(0, sequences._PRIOR_COUNT**-0.5)
    mixture = integrate.quad(lambda d: scipy_stats.nct.pdf(t, 24, 5 * d) * prior.pdf(d), -1.5, 2.5)
    assert mixture[0] / scipy_stats.t.pdf(t, 24) == pytest.approx(20, rel=1e-3)


def test_the_bounded_ends_lie_beyond_those_of_the_exact_bets():
    values = np.random.default_rng(2).beta(2, 5, 400)

    def log_wealth(mean):
        gains = np.log1p(np.outer(sequences._BETS, values - mean)).sum(1)
        return special.logsumexp(gains + sequences._LOG_WEIGHTS) - np.log(2)

    exact = values.mean() - optimize.brentq(lambda m: log_wealth(m) - np.log(20), 0, values.mean())
    margin = values.mean() - stats.confidence_sequence(values, bounds=(0, 1)).low[-1]
    assert special.logsumexp(sequences._LOG_WEIGHTS) <= 0
    assert exact <= margin < 2 * exact


@pytest.mark.parametrize("width", [2.0, np.inf])
def test_a_p_value_is_the_level_at_which_the_interval_touches_zero(width):
    count, variance, width = np.float32([[200], [0.1], [width]])
    margin, _ = sequences.margins_and_p_values(count, 0 * count, variance, width, 0.05)
    assert sequences.margins_and_p_values(count, -margin, variance, width, 0.05)[
        1
    ] == pytest.approx(0.05, rel=1e-3)


def test_gaps_are_skipped_and_an_offset_costs_no_precision():
    values = np.random.default_rng(3).normal(size=(ROWS, TRIALS))
    plain = stats.confidence_sequence(values)
    gapped = stats.confidence_sequence(np.insert(values, [0, 5], np.nan, 0)[:ROWS] + 1000)
    assert (gapped.low[0, 0], gapped.high[0, 0]) == (-np.inf, np.inf)
    np.testing.assert_allclose(gapped.high[52:] - 1000, plain.high[50:-2], atol=2e-4)


def test_bad_values_and_bounds_are_refused():
    with pytest.raises(ValueError, match=r"within the bounds \(0, 1\), and one is 2"):
        stats.confidence_sequence(jax.numpy.array([0.0, 2.0]), bounds=(0, 1))
    with pytest.raises(ValueError, match="must be finite"):
        stats.confidence_sequence([0, np.inf])
    with pytest.raises(ValueError, match="the lower first"):
        stats.confidence_sequence([0.5], bounds=(1, 0))
    traced = jax.jit(lambda x: stats.confidence_sequence(x, bounds=(0, 1)))(np.array([0.0, 2.0]))
    assert np.isnan(traced.low).tolist() == [False, True]
