import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats as reference

from wamprobe_jax import stats

VALUES = np.random.default_rng(0).lognormal(size=48).astype(np.float32)
ROW = np.arange(48)
slow = pytest.mark.integration


def weighted_mean(values, weights):
    return jnp.average(values, weights=weights)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "percentile", "clusters": ROW % 12},
        pytest.param(
            {"method": "bca", "clusters": np.sqrt(ROW).astype(int), "weighted": True}, marks=slow
        ),
        pytest.param({"method": "bca"}, marks=slow),
        pytest.param({"method": "bca", "strata": ROW % 3}, marks=slow),
        pytest.param({"method": "percentile", "strata": ROW % 3, "clusters": ROW % 12}, marks=slow),
    ],
)
def test_the_general_path_agrees_with_the_fast_one_on_means(options):
    statistic = weighted_mean if "weighted" in options else jnp.mean
    general = stats.bootstrap_statistic(0, statistic, VALUES, chunk_size=300, **options)
    fast = stats.bootstrap(0, VALUES, **{k: v for k, v in options.items() if k != "weighted"})
    np.testing.assert_allclose(general[:3], fast[:3], rtol=1e-4)  # the same draws, in float32


@slow
def test_nested_standard_errors_give_nearly_the_exact_bootstrap_t():
    general, fast = stats.bootstrap_statistic(0, jnp.mean, VALUES), stats.bootstrap(0, VALUES)
    # 25 nested resamples add about as much noise as 24 degrees of freedom: some 5% of a margin.
    np.testing.assert_allclose(general[:3], fast[:3], atol=0.06 * float(fast.high - fast.low))
    np.testing.assert_allclose(general.standard_error, reference.sem(VALUES), rtol=0.05)


@slow
def test_the_grouped_jackknife_keeps_the_acceleration_of_sorted_data():
    values = np.sort(np.random.default_rng(1).lognormal(sigma=2.5, size=5000))
    general = stats.bootstrap_statistic(0, jnp.mean, values, method="bca")
    fast, plain = (stats.bootstrap(0, values, method=method) for method in ("bca", "percentile"))
    assert abs(general.high - fast.high) < 0.1 * abs(plain.high - fast.high)


def test_undefined_resamples_are_counted_and_constants_are_degenerate():
    def statistic(values):
        return jnp.stack([jnp.where(values.max() == 9, values.mean(), jnp.nan), 0 * values[0] + 1])

    result = stats.bootstrap_statistic(0, statistic, [1.0, 2.0, 9.0], method="percentile")
    assert reference.binomtest(int(result.undefined[0]), 2000, (2 / 3) ** 3).pvalue > 1e-3
    assert result.degenerate.tolist() == [False, True]
    np.testing.assert_allclose([result.low[0], result.high[0]], [11 / 3, 9], rtol=1e-6)


def test_unequal_clusters_ask_for_weights():
    with pytest.raises(ValueError, match="weighted=True"):
        stats.bootstrap_statistic(0, jnp.mean, [1.0, 2.0, 3.0], clusters=[0, 0, 1])


@given(st.lists(st.tuples(st.integers(-5, 5), st.integers(0, 3)), min_size=7, max_size=7))
def test_weights_stand_for_copies_in_the_median_and_interquartile_mean(rows):
    values, weights = np.array([*rows, (2, 1), (np.nan, 2)], float).T
    copies = np.repeat(values[:-1], weights[:-1].astype(int))
    assert stats.median(values, weights) == np.median(copies)
    # Four of each copy make the quartiles fall between values, where trimming is exact.
    expected = reference.trim_mean(np.repeat(copies, 4), 0.25)
    np.testing.assert_allclose(stats.interquartile_mean(values, weights), expected, atol=1e-6)


@slow
def test_the_weighted_median_has_the_interval_of_the_gathered_one():
    weighted = stats.bootstrap_statistic(0, stats.median, VALUES)
    np.testing.assert_allclose(
        weighted, stats.bootstrap_statistic(0, jnp.median, VALUES), rtol=1e-5
    )


@slow
@pytest.mark.parametrize(
    ("kind", "coefficient"),
    [
        ("pearson", reference.pearsonr),
        ("spearman", reference.spearmanr),
        ("kendall", reference.kendalltau),
    ],
)
def test_correlations_equal_scipy_with_ties_and_missing_pairs(kind, coefficient):
    x, y = np.array([[np.nan, 1, 2, 2, 4, 7], [3, 1, 3, 2, 9, 9]]) + 1e6
    result = stats.correlation(0, x, y, kind=kind, resamples=720, method="percentile")
    x, y = x[1:] - 1e6, y[1:] - 1e6
    exact = reference.permutation_test(
        (y,), lambda y: coefficient(x, y).statistic, permutation_type="pairings"
    )
    np.testing.assert_allclose(
        [result.estimate, result.p_value], [exact.statistic, exact.pvalue], rtol=1e-5
    )
    assert -1 <= result.low < result.estimate < result.high <= 1
    assert result.n == 5

    constant = stats.correlation(
        0, np.full(6, 0.1), np.arange(6.0), kind=kind, resamples=720, method="percentile"
    )
    assert np.isnan(jax.device_get(constant[:4])).all()
