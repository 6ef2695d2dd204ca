"""The fast path is compared with plain float64 NumPy on the very same resamples."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats as reference

from wamprobe_jax import stats
from wamprobe_jax.stats import draws, intervals
from wamprobe_jax.stats.units import Units

KEY = np.array([0, 3], np.uint32)
ROWS, RESAMPLES = 40, 2000
# Sums of a few dozen float32 values near 1.
CLOSE = {"rtol": 2e-5, "atol": 2e-5}


def skewed(rows=ROWS, columns=6):
    return np.random.default_rng(0).lognormal(size=(rows, columns)).astype(np.float32)


def drawn(units, resamples=RESAMPLES):
    numbers = np.arange(1, resamples + 1, dtype=np.int32)
    return np.asarray(jax.jit(draws.bootstrap_indices)(KEY, numbers, Units(units)))


def plain_t(clusters, indices):
    """The default interval, from its definition, for a list of clusters of values."""

    def summary(chosen):
        chosen = [cluster for cluster in chosen if len(cluster)]
        pooled, count = np.concatenate(chosen), len(chosen)
        squares = sum((cluster - pooled.mean()).sum() ** 2 for cluster in chosen)
        return pooled.mean(), np.sqrt(squares * count / (count - 1)) / len(pooled), count

    mean, error, n = summary(clusters)
    means, errors, _ = np.array([summary([clusters[i] for i in row]) for row in indices]).T
    lower, upper = np.quantile((means - mean) / np.sqrt(errors**2 + error**2 / n), [0.025, 0.975])
    student = reference.t.ppf(0.975, n - 1)
    return mean, mean - error * max(upper, student), mean + error * max(-lower, student)


def ends(result, column=...):
    return np.array(result[:3])[:, column]


def test_default_interval_follows_its_definition_with_missing_values():
    values = skewed()
    values[::3, 1] = np.nan
    result = stats.bootstrap(KEY, values)
    for column in (0, 1):
        rows = [row[~np.isnan(row)].astype(float) for row in values[:, [column]]]
        np.testing.assert_allclose(ends(result, column), plain_t(rows, drawn(ROWS)), **CLOSE)
    assert result.n.tolist() == [40, 26, 40, 40, 40, 40]


def test_clusters_of_unequal_sizes_are_resampled_whole():
    values = skewed()
    values[:9, 1] = np.nan
    codes = np.repeat(np.arange(10), [1, 7, 2, 6, 3, 5, 4, 4, 4, 4])
    result = stats.bootstrap(KEY, values, clusters=[("task", str(-code)) for code in codes])
    for column in (0, 1):
        present = ~np.isnan(values[:, column])
        clusters = [values[present & (codes == code), column].astype(float) for code in range(10)]
        np.testing.assert_allclose(ends(result, column), plain_t(clusters, drawn(10)), **CLOSE)


@pytest.mark.parametrize("method", ["percentile", "bca"])
def test_other_methods_equal_scipy_on_the_same_resamples(method):
    values = skewed().astype(float)

    class Earlier:
        bootstrap_distribution = values[drawn(ROWS)].mean(1).T

    expected = reference.bootstrap(
        (values,), np.mean, n_resamples=0, method=method, bootstrap_result=Earlier
    ).confidence_interval
    np.testing.assert_allclose(
        ends(stats.bootstrap(KEY, values, method=method))[1:], expected, **CLOSE
    )


def test_strata_remove_the_variance_between_them():
    strata = np.arange(ROWS) % 4
    noise = np.random.default_rng(1).normal(size=(ROWS, 6))
    result = stats.bootstrap(KEY, noise + 100 * strata[:, None], strata=strata)
    error = np.sqrt(sum(noise[strata == s].var(0, ddof=1) / 10 for s in range(4))) / 4
    margin = reference.t.ppf(0.975, ROWS - 4) * error
    np.testing.assert_allclose(result.mean, noise.mean(0) + 150, rtol=1e-6)
    unshifted = stats.bootstrap(KEY, noise, strata=strata)
    np.testing.assert_allclose(ends(result) - 150, ends(unshifted), atol=1e-4)  # float32 at 300
    # Never inside Student's stratified interval, which on normal data is often the wider one.
    ratio = np.array([result.mean - result.low, result.high - result.mean]) / margin
    assert ratio.min() == pytest.approx(1, abs=1e-3)


def test_awkward_columns_do_not_disturb_the_others():
    values = skewed()
    awkward = values.copy()
    awkward[:, 1], awkward[1:, 2], awkward[:, 3], awkward[0, 4] = np.nan, np.nan, 0.1, np.inf
    result = stats.bootstrap(KEY, awkward)
    np.testing.assert_allclose(
        ends(result, [0, 5]), ends(stats.bootstrap(KEY, values), [0, 5]), **CLOSE
    )
    assert np.isnan(ends(result, 1)).all()
    assert (ends(result, 2) == values[0, 2]).all()
    assert (ends(result, 3) == np.float32(0.1)).all()
    np.testing.assert_array_equal(ends(result, 4), [np.inf, np.nan, np.nan])
    assert result.degenerate.tolist() == [False, False, True, True, False, False]
    assert result.n.tolist() == [40, 0, 1, 40, 40, 40]


def test_one_cluster_gives_no_interval():
    result = stats.bootstrap(KEY, [1.0, 2.0, 6.0], clusters=["a"] * 3, method="percentile")
    np.testing.assert_array_equal(result[:3], [3, np.nan, np.nan])


def test_bounds_cut_each_column():
    free = stats.bootstrap(KEY, skewed())
    limit = float(free.mean[0]) + 0.01
    cut = stats.bootstrap(KEY, skewed(), bounds=(None, [limit, *[None] * 5]))
    np.testing.assert_allclose(cut.high, [limit, *free.high[1:]], rtol=1e-6)
    np.testing.assert_allclose(cut.low, free.low, rtol=1e-6)


def test_values_near_a_million_keep_their_interval():
    values = (1e6 + np.random.default_rng(2).normal(size=(ROWS, 6))).astype(np.float32)
    rows = list(values[:, :1].astype(float))
    # Half of float32's spacing at 1e6, so each end is the nearest one that can be written.
    np.testing.assert_allclose(
        ends(stats.bootstrap(KEY, values), 0), plain_t(rows, drawn(ROWS)), rtol=0, atol=0.0315
    )


@given(exponent=st.integers(-30, 30), sign=st.sampled_from([-1, 1]))
def test_the_interval_scales_with_the_values(exponent, sign):
    factor = np.float32(sign * 10.0**exponent)
    scaled = ends(stats.bootstrap(KEY, skewed() * factor)) / factor
    np.testing.assert_allclose(
        scaled[[0, sign, -sign]], ends(stats.bootstrap(KEY, skewed())), **CLOSE
    )


@pytest.mark.parametrize("chunk_size", [pytest.param(None, marks=pytest.mark.integration), 7])
def test_tiles_and_chunks_do_not_change_the_interval(chunk_size):
    values = skewed(30_001, 2)  # several tiles, with an overlapping last one
    values[::5, 1] = np.nan
    numbers = np.arange(1, 153, dtype=np.int32)
    counts = np.asarray(jax.jit(draws.bootstrap_counts)(KEY, numbers, Units(len(values))))[:150]
    means = [np.nanmean(values.astype(float).repeat(own, axis=0), axis=0) for own in counts]
    result = stats.bootstrap(KEY, values, resamples=150, method="percentile", chunk_size=chunk_size)
    np.testing.assert_allclose(result[1:3], np.quantile(means, [0.025, 0.975], axis=0), **CLOSE)
    assert result.n.tolist() == [30_001, 24_000]


@pytest.mark.parametrize("confidence", [0.5, 0.95, 0.9999])
def test_student_quantiles_equal_scipy(confidence):
    freedom = np.array([1, 2, 3, 11, 255, 256, 257, 500, 1e6], np.float32)
    found = jax.jit(intervals.student_quantile, static_argnums=0)(confidence, freedom)
    # The extension past the table is first order in 1 / df.
    np.testing.assert_allclose(found, reference.t.ppf((1 + confidence) / 2, freedom), rtol=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"values": []}, "no rows"),
        ({"values": np.ones((2, 2, 2))}, "1 or 2 axes"),
        ({"values": ["a", "b"]}, "real numbers"),
        ({"key": np.ones(2)}, "one JAX key"),
        ({"method": "basic"}, "'t', 'percentile', 'bca'"),
        ({"confidence": 95}, "between 0 and 1"),
        ({"resamples": 0}, "integer from 1"),
        ({"clusters": [1, 2]}, "each of 3 rows"),
        ({"clusters": ["a", None, "b"]}, "missing label"),
        ({"clusters": [1, 1, 2], "strata": [1, 2, 2]}, "spans several strata"),
        ({"bounds": (1, 0)}, "above its high bound"),
        ({"bounds": ([0, 0], 1)}, "Each bound"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        stats.bootstrap(**{"key": 0, "values": [1.0, 2.0, 3.0], **change})
