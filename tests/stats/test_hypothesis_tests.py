import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats as reference

from wamprobe_jax import stats

# Tenths, which float32 cannot hold, so that ties between arrangements are only approximate.
A = np.array([0.1, 0.4, 0.3, 0.9, 0.5, 0.2, 0.7, 0.6])
B = np.array([0.3, 0.3, 0.6, 1.1, 0.5, 0.6, 0.5, 0.9])
slow = pytest.mark.integration
ALTERNATIVES = ["two-sided", *(pytest.param(side, marks=slow) for side in ("less", "greater"))]


def gap(x, y):
    return y.mean() - x.mean()


def exact_p(statistic, x, y, kind, alternative="two-sided"):
    return reference.permutation_test(
        (x, y), statistic, permutation_type=kind, alternative=alternative, n_resamples=np.inf
    ).pvalue


@pytest.mark.parametrize("alternative", ALTERNATIVES)
def test_enumerated_sign_flips_equal_scipy_per_column(alternative):
    differences = np.stack([B - A, B - A, 0 * A, np.nan * A], axis=1)
    differences[0, 1] = np.nan
    expected = [exact_p(gap, A[i:], B[i:], "samples", alternative) for i in (0, 1)]
    found = stats.sign_flip_test(0, differences, alternative=alternative)
    np.testing.assert_allclose(found, [*expected, 1, np.nan], rtol=1e-6)


def test_a_paired_test_reports_b_minus_a_without_missing_pairs():
    result = stats.paired_test(0, [*A, np.nan, 1], [*B, 1, np.nan])
    differences = B - A
    expected = (
        differences.mean(),
        exact_p(gap, A, B, "samples"),
        differences.mean() / differences.std(ddof=1),
    )
    np.testing.assert_allclose(
        (result.difference, result.p_value, result.effect_size), expected, rtol=1e-5
    )
    student = reference.ttest_rel(B, A).confidence_interval()
    assert result.low <= student.low + 1e-6
    assert result.high >= student.high - 1e-6
    assert result.n == 8


def test_clusters_flip_together():
    found = stats.sign_flip_test(0, np.repeat(B - A, 5), clusters=np.repeat(list("abcdefgh"), 5))
    np.testing.assert_allclose(found, exact_p(gap, A, B, "samples"), rtol=1e-6)


def test_sampled_sign_flips_approach_the_binomial_and_never_reach_zero():
    signs = np.where(np.arange(20_001) < 10_100, 0.1, -0.1)
    found = stats.sign_flip_test(0, np.stack([signs, np.abs(signs)], axis=1))
    exact = reference.binomtest(10_100, 20_001).pvalue
    assert abs(found[0] - exact) < 4 * np.sqrt(exact * (1 - exact) / 2000)
    assert found[1] == pytest.approx(1 / 2001)


@pytest.mark.parametrize(
    ("kind", "theirs", "statistic", "rows", "arrangements"),
    [
        ("paired", "samples", gap, (8, 8), 256),
        ("two-sample", "independent", gap, (5, 7), 792),
        ("pairings", "pairings", lambda x, y: (x * y).sum(), (4, 4), 24),
    ],
)
def test_enumerated_permutations_equal_scipy(kind, theirs, statistic, rows, arrangements):
    offset = 0 if kind == "pairings" else 100
    x, y = A[: rows[0]] + offset, B[: rows[1]] + offset
    result = stats.permutation_test(0, statistic, x, y, kind=kind)
    np.testing.assert_allclose(
        result.p_value, exact_p(statistic, x - offset, y - offset, theirs), rtol=1e-6
    )
    assert result.null.shape == (arrangements,)


def test_a_sampled_p_value_is_b_plus_one_over_resamples_plus_one():
    x, y = 1e6 + np.random.default_rng(0).integers(0, 1000, size=(2, 30))

    def statistic(x, y):  # small beside the data, which must not make everything a tie
        return jnp.mean(y - x) / 1000

    result = stats.permutation_test(
        0, statistic, x, y, kind="two-sample", resamples=499, alternative="greater"
    )
    assert result.null.shape == (499,)
    extreme = np.sum(np.asarray(result.null) >= result.statistic)
    # Ties reach 1% of the null's deviation, which holds at most 0.4% of a normal null.
    assert extreme + 1 <= round(500 * float(result.p_value)) <= extreme + 6


def test_wilcoxon_equals_scipy_with_zeros_and_ties():
    a, b = np.round(10 * A), np.round(10 * B)
    result = stats.wilcoxon(0, a, b, alternative="greater")
    expected = reference.wilcoxon(b, a, alternative="greater", method=reference.PermutationMethod())
    np.testing.assert_allclose(result[:2], expected, rtol=1e-6)
    assert result.effect_size == pytest.approx(2 * expected.statistic / 28 - 1)
    assert result.n == 7


@pytest.mark.parametrize("alternative", ["two-sided", pytest.param("less", marks=slow)])
def test_two_samples_get_the_larger_of_the_permuted_and_the_tabulated_welch_p(alternative):
    a = np.array([[0.11, 0.52, 0.33, 0.24], [9.3, 2.2, 5.1, 0.6]]).T
    b = np.tile([0.9, 2.7, 0.45, 1.6, 3.3, -0.4, 1.2], (2, 1)).T
    floor = np.var(np.vstack([a, b]), axis=0, ddof=1) / 11**2

    def welch(x, y, axis):
        variance = reference.sem(x, axis) ** 2 + reference.sem(y, axis) ** 2
        return (y.mean(axis) - x.mean(axis)) / np.sqrt(variance + floor)

    permuted = exact_p(welch, a, b, "independent", alternative)
    t, freedom = welch(a, b, 0), reference.ttest_ind(b, a, equal_var=False).df
    student = (
        2 * reference.t.sf(abs(t), freedom)
        if alternative == "two-sided"
        else reference.t.cdf(t, freedom)
    )
    assert (student > permuted).any()
    assert alternative == "less" or (student < permuted).any()
    found = stats.welch_permutation_test(0, a + 100, b + 100, alternative=alternative)
    np.testing.assert_allclose(found, np.maximum(permuted, student), rtol=1e-3)


def test_effect_sizes_follow_from_scipys_statistics():
    a, b = A[:6], B
    d = reference.ttest_ind(b, a).statistic * np.sqrt(1 / 6 + 1 / 8)
    with_gap = [*a, np.nan]
    np.testing.assert_allclose(stats.cohens_d(with_gap, b), d, rtol=1e-5)
    np.testing.assert_allclose(stats.hedges_g(with_gap, b), d * (1 - 3 / 47), rtol=1e-5)
    delta = np.sign(b[:, None] - a).mean()
    np.testing.assert_allclose(stats.cliffs_delta(with_gap, b), delta, rtol=1e-5)


@slow
def test_crossed_seeds_reduce_to_students_t_on_the_level_that_varies():
    rng = np.random.default_rng(0)
    difficulty = 100 * rng.normal(size=(1, 30, 1))
    a, b = np.zeros((1, 30, 3)) + difficulty, np.zeros((6, 30, 3)) + difficulty
    by_seed, by_context = rng.normal(size=6) + 1, rng.normal(size=30) + 0.3
    b[:, :, 0] += by_seed[:, None]
    b[:, :, 1] += by_context
    b[2, 0, 2] = np.nan
    result = stats.crossed_test(0, a, b, resamples=20_000)
    for column, sample in enumerate((by_seed, by_context)):
        student = reference.ttest_1samp(sample, 0)
        low, high = student.confidence_interval()
        # Resampled deviations are only nearly normal, and keep the sample's skew.
        found = result.low[column], result.high[column]
        np.testing.assert_allclose(found, (low, high), atol=0.05 * (high - low))
        np.testing.assert_allclose(result.p_value[column], student.pvalue, atol=0.015)
    assert (result.difference[2], result.p_value[2], result.n[2]) == (0, 1, 29)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=20))
def test_benjamini_hochberg_equals_scipy_and_passes_nan_through(p):
    expected = [np.nan, *np.atleast_1d(reference.false_discovery_control(p))]
    np.testing.assert_allclose(stats.benjamini_hochberg([np.nan, *p]), expected)


@given(st.integers(0, 60), st.integers(1, 60))
def test_exact_proportions_equal_scipy(wins, losses):
    exact = reference.binomtest(wins, wins + losses)
    found = stats.clopper_pearson(wins, wins + losses, confidence=0.9)
    np.testing.assert_allclose(found[1:], exact.proportion_ci(0.9), atol=1e-9)

    a = np.repeat([0, 1, 1, np.nan], [wins, losses, 3, 2])
    b = np.repeat([1, 0, 1, 1], [wins, losses, 3, 2])
    result = stats.mcnemar(a, b)
    assert result.p_value == pytest.approx(exact.pvalue)
    assert result.difference == pytest.approx((wins - losses) / (wins + losses + 3))
    assert -1 <= result.low < result.difference < result.high <= 1
    one_sided = reference.binomtest(wins, wins + losses, alternative="greater").pvalue
    assert stats.mcnemar(a, b, alternative="greater").p_value == pytest.approx(one_sided)


def test_no_trials_have_no_rate_and_no_disagreement_has_no_evidence():
    assert np.isnan(stats.clopper_pearson(0, 0)).all()
    assert stats.mcnemar([True, False], [True, False]).p_value == 1


@pytest.mark.parametrize("paired", [True, False])
def test_the_planned_size_reaches_its_power_in_simulation(paired):
    contexts = stats.contexts_needed(1.0, 2.5, power=0.9, paired=paired)
    powers = [stats.power(1.0, 2.5, n, paired=paired) for n in (contexts - 1, contexts)]
    assert powers[0] < 0.9 <= powers[1]
    a, b = np.random.default_rng(0).normal(scale=2.5, size=(2, contexts, 10_000))
    test = reference.ttest_1samp(b + 1, 0) if paired else reference.ttest_ind(a, b + 1)
    assert np.mean(test.pvalue < 0.05) == pytest.approx(powers[1], abs=0.01)  # 3 standard errors


def test_identical_contexts_in_a_cluster_count_once():
    clustered = stats.contexts_needed(0.5, 1.0, cluster_size=5, cluster_correlation=1.0)
    assert clustered == 5 * stats.contexts_needed(0.5, 1.0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: stats.paired_test(0, [1, 2], [1, 2, 3]), "one shape"),
        (lambda: stats.sign_flip_test(0, [1, 2], alternative="both"), "'two-sided'"),
        (lambda: stats.permutation_test(0, gap, A, B, kind="shuffle"), "'pairings'"),
        (lambda: stats.permutation_test(0, gap, A, B, kind="pairings", clusters=A), "'paired'"),
        (lambda: stats.crossed_test(0, np.ones((2, 3)), np.ones((2, 4))), "same contexts"),
        (lambda: stats.correlation(0, np.ones(2001), np.ones(2001), kind="kendall"), "2,000 rows"),
        (lambda: stats.mcnemar([0.5], [1]), "true/false"),
        (lambda: stats.clopper_pearson(3, 2), "at most trials"),
        (lambda: stats.benjamini_hochberg([1.5]), "between 0 and 1"),
        (lambda: stats.contexts_needed(-1.0, 1.0, alternative="greater"), "its sign"),
        (lambda: stats.power(1.0, 0.0, 10), "positive sd"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
