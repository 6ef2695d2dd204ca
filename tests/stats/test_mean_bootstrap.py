"""The fast path is compared with plain float64 NumPy on the very same resamples."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats as reference

from wamprobe_jax import stats
from wamprobe_jax.stats import draws, intervals
from wamprobe_jax.stats.units import Units, sampling_units

KEY = np.array([0, 3], np.uint32)
ROWS, RESAMPLES = 40, 2000
# Sums of a few dozen float32 values near 1.
CLOSE = {"rtol": 2e-5, "atol": 2e-5}
slow = pytest.mark.integration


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


@pytest.mark.parametrize(
    ("method", "alternative"),
    [
        ("percentile", "two-sided"),
        ("bca", "two-sided"),
        ("basic", "greater"),
        pytest.param("basic", "two-sided", marks=slow),
        pytest.param("bca", "less", marks=slow),
    ],
)
def test_other_methods_equal_scipy_on_the_same_resamples(method, alternative):
    values = skewed().astype(float)

    class Earlier:
        bootstrap_distribution = values[drawn(ROWS)].mean(1).T

    options = {"method": method, "alternative": alternative}
    expected = reference.bootstrap(
        (values,), np.mean, n_resamples=0, bootstrap_result=Earlier, **options
    ).confidence_interval
    np.testing.assert_allclose(ends(stats.bootstrap(KEY, values, **options))[1:], expected, **CLOSE)


def test_trailing_axes_and_replicates_leave_the_five_fields():
    values = skewed().reshape(ROWS, 2, 3)
    result = stats.bootstrap(KEY, values, replicates=True, bounds=(np.zeros((2, 3)), None))
    mean, low, high, _, n = jax.tree.map(np.asarray, result)
    plain = stats.bootstrap(KEY, skewed())
    np.testing.assert_allclose([mean, low, high], ends(plain).reshape(3, 2, 3), **CLOSE)
    np.testing.assert_allclose(result.replicates, values[drawn(ROWS)].mean(1), **CLOSE)
    assert n.shape == (2, 3)
    assert plain.replicates is None


@slow
def test_replicates_join_across_blocks_of_columns_and_are_plain_means_within_strata(monkeypatch):
    monkeypatch.setattr("wamprobe_jax.stats.blocks._HELD_REPLICATES", 3 * 99)
    result = stats.bootstrap(
        KEY, skewed(), strata=np.arange(ROWS) // 20, resamples=99, replicates=True
    )
    units = sampling_units(ROWS, strata=np.arange(ROWS) // 20)
    rows = jax.jit(draws.bootstrap_indices)(KEY, np.arange(1, 100, dtype=np.int32), units)
    np.testing.assert_allclose(result.replicates, skewed()[np.asarray(rows)].mean(1), **CLOSE)


@pytest.mark.parametrize(("offset", "scale"), [(1e8, 1), (0, 1e60), (0, 1e-60)])
def test_float64_that_float32_cannot_hold_keeps_its_interval(offset, scale):
    values = skewed().astype(float)
    moved = (ends(stats.bootstrap(KEY, offset + scale * values)) - offset) / scale
    np.testing.assert_allclose(moved, ends(stats.bootstrap(KEY, values)), **CLOSE)


def test_strata_that_are_each_constant_give_a_point():
    strata = np.arange(ROWS) % 4
    values = np.array([0.1, 0.7, -0.3, -0.5])[strata, None] * np.arange(1, 7)
    result = stats.bootstrap(KEY, values, strata=strata)
    assert result.degenerate.all()
    np.testing.assert_array_equal(result.low, result.high)


@slow
@pytest.mark.parametrize("labels", ["strata", "clusters"])
def test_the_mean_of_huge_strata_or_clusters_does_not_drift(labels):
    group = np.arange(2_000_000) // 500_000
    values = (np.array([0.1, 0.2, 0.3, 1.1])[group] + (np.arange(len(group)) % 7 == 0)).astype("f")
    result = stats.bootstrap(KEY, values, resamples=7, method="percentile", **{labels: group})
    # A tenth of the standard error. One float32 sum for each group is off by over ten of them.
    assert float(result.mean) == pytest.approx(values.mean(dtype=float), abs=2.5e-5)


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


@slow
@pytest.mark.parametrize("rows", [draws.POISSON_FROM + 1, 70_001])
def test_a_long_column_gets_the_same_resamples_alone_as_among_many(rows):
    values, options = skewed(rows), {"resamples": 99, "replicates": True}
    alone, among = (
        stats.bootstrap(KEY, values[:, 0], **options),
        stats.bootstrap(KEY, values, **options),
    )
    np.testing.assert_allclose(alone.replicates, among.replicates[:, 0], rtol=1e-6)
    np.testing.assert_allclose(alone[:3], ends(among, 0), rtol=1e-6)
    assert alone.n == rows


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
        ({"values": 1.0}, "no rows"),
        ({"values": ["a", "b"]}, "real numbers"),
        ({"key": np.ones(2)}, "one JAX key"),
        ({"method": "normal"}, "'t', 'percentile', 'basic', 'bca'"),
        ({"alternative": "both"}, "'two-sided', 'greater', 'less'"),
        ({"alternative": "less", "confidence": 0.5}, "above 0.5"),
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
