import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats as reference

from wamprobe_jax import stats
from wamprobe_jax.stats import intervals, jackknife
from wamprobe_jax.stats.units import sampling_units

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
@pytest.mark.parametrize("strata", [None, np.arange(2100) % 2], ids=["plain", "strata"])
def test_the_grouped_jackknife_keeps_the_acceleration_of_sorted_data(strata):
    values = np.sort(np.random.default_rng(1).lognormal(sigma=2.5, size=2100))
    general = stats.bootstrap_statistic(0, jnp.mean, values, method="bca", strata=strata)
    fast, plain = (
        stats.bootstrap(0, values, method=x, strata=strata) for x in ("bca", "percentile")
    )
    # Within strata, so few units are still taken one by one.
    share = 0.1 if strata is None else 0.01
    assert abs(general.high - fast.high) < share * abs(plain.high - fast.high)


@slow
def test_groups_within_strata_lose_the_stated_share_of_the_acceleration(monkeypatch):
    monkeypatch.setattr(jackknife, "_MAX_GROUPS", 256)
    values, units = np.zeros(4352, np.float32), sampling_units(4352, strata=np.arange(4352) // 2176)
    values[::1088] = 1

    def sums(chosen):
        return jnp.asarray(values)[chosen[0]].sum(1, keepdims=True)

    def skew(influences):
        return np.sum(influences**3) / np.sum(influences**2) ** 1.5

    found = jackknife.influence(jax.random.key(0), sums, values.sum()[None], (units,), 64)
    assert len(found) == 256
    # The stand-ins draw the four ones some 64 times, give or take 8, which moves this by 0.01.
    assert skew(np.asarray(found)) / skew(values - values.mean()) == pytest.approx(0.91, abs=0.05)


@pytest.mark.parametrize("wild", [10.0, 1e9])
def test_bca_counts_ties_as_half_however_wild_one_replicate_is(wild):
    # Of 1,000 replicates, 300 lie below the estimate of 1, and 200 equal it but for rounding.
    ties = 1 + np.linspace(-1e-6, 1e-6, 200)
    replicates = np.float32([*np.linspace(0, 0.9, 300), *ties, *np.linspace(1.1, 3, 499), wild])
    found = jax.jit(intervals.bca_ends, static_argnums=3)(
        replicates[:, None], np.ones(1, "f"), np.zeros((2, 1), "f"), 0.95
    )
    levels = reference.norm.cdf(2 * reference.norm.ppf(0.4) + reference.norm.ppf([0.025, 0.975]))
    np.testing.assert_allclose(np.ravel(found), np.quantile(replicates, levels), rtol=1e-4)


def test_undefined_resamples_are_counted_and_constants_are_degenerate():
    def statistic(values):
        return jnp.stack([jnp.where(values.max() == 9, values.mean(), jnp.nan), 0 * values[0] + 1])

    result = stats.bootstrap_statistic(0, statistic, [1.0, 2.0, 9.0], method="percentile")
    assert reference.binomtest(int(result.undefined[0]), 2000, (2 / 3) ** 3).pvalue > 1e-3
    assert result.degenerate.tolist() == [False, True]
    np.testing.assert_allclose([result.low[0], result.high[0]], [11 / 3, 9], rtol=1e-6)


@pytest.mark.parametrize(
    "method", ["percentile", *(pytest.param(own, marks=slow) for own in ("t", "basic", "bca"))]
)
def test_equal_scores_give_a_point(method):
    result = stats.bootstrap_statistic(0, jnp.mean, np.full(12, 0.5), method=method)
    assert result.low == result.high == result.estimate == pytest.approx(0.5)
    assert result.degenerate


@slow
def test_equal_scores_give_a_point_although_weighted_sums_round_differently():
    options = {"weighted": True, "clusters": np.sqrt(ROW).astype(int), "method": "percentile"}
    result = stats.bootstrap_statistic(0, weighted_mean, np.full(48, 0.1), **options)
    assert result.low == result.high == result.estimate == pytest.approx(0.1)
    assert (result.degenerate, result.standard_error) == (True, 0)


@pytest.mark.parametrize(
    "labels",
    [{"strata": ROW % 3}, pytest.param({"strata": ROW % 3, "clusters": ROW % 12}, marks=slow)],
)
def test_rows_keep_their_places_and_are_replaced_from_their_stratum(labels):
    result = stats.bootstrap_statistic(
        0, jnp.positive, ROW, resamples=99, method="percentile", replicates=True, **labels
    )
    np.testing.assert_array_equal(result.estimate, ROW)
    assert (result.replicates % 3 == ROW[None] % 3).all()
    assert len(np.unique(result.replicates[:, 0])) > 3


@slow
def test_a_statistic_that_reshapes_its_strata_gets_a_bca_interval():
    def first_task(flat):
        return flat.reshape(16, 3)[:, 0].mean()

    options = {"strata": ROW % 3, "method": "bca"}
    found = stats.bootstrap_statistic(0, first_task, VALUES, **options)
    expected = stats.bootstrap(0, 3 * VALUES * (ROW % 3 == 0), **options)
    np.testing.assert_allclose(found[:3], expected[:3], rtol=1e-4)


@slow
@pytest.mark.parametrize(("offset", "scale"), [(1e8, 1), (0, 1e25), (0, 1e-25)])
def test_the_interval_follows_large_offsets_and_scales(offset, scale):
    moved = stats.bootstrap_statistic(0, jnp.mean, offset + scale * VALUES.astype(float))
    expected = stats.bootstrap_statistic(0, jnp.mean, VALUES)
    np.testing.assert_allclose((np.array(moved[:3]) - offset) / scale, expected[:3], rtol=1e-4)


def variance_ratio(x, y, axis=-1):
    return x.var(axis) / y.var(axis)


@pytest.mark.parametrize(
    ("method", "alternative"),
    [
        ("bca", "two-sided"),
        pytest.param("percentile", "less", marks=slow),
        pytest.param("basic", "greater", marks=slow),
    ],
)
def test_independent_samples_equal_scipy_on_the_same_replicates(method, alternative):
    samples, options = (VALUES[:15], VALUES[15:]), {"method": method, "alternative": alternative}
    result = stats.bootstrap_statistic(
        0, variance_ratio, *samples, paired=False, replicates=True, **options
    )
    samples = [own.astype(float) for own in samples]
    replicates, estimate = np.asarray(result.replicates, float), variance_ratio(*samples)
    # One replicate is within our tolerance of the estimate, and SciPy knows only exact ties.
    width = np.ptp(np.quantile(replicates, [0.025, 0.975]))
    is_tie = np.abs(replicates - estimate) <= intervals.TIE_TOLERANCE * width
    assert is_tie.sum() <= 1

    class Earlier:
        bootstrap_distribution = np.where(is_tie, estimate, replicates)

    expected = reference.bootstrap(
        samples, variance_ratio, n_resamples=0, bootstrap_result=Earlier, **options
    )
    _, low, high, *_ = result
    np.testing.assert_allclose([low, high], expected.confidence_interval, rtol=2e-4)
    theirs = reference.bootstrap(samples, variance_ratio, method="percentile", rng=0)
    assert reference.ks_2samp(result.replicates, theirs.bootstrap_distribution).pvalue > 1e-3


@slow
def test_independent_samples_get_welchs_error_and_at_least_his_interval():
    rng = np.random.default_rng(3)
    a, b = rng.normal(0, 3, 6), rng.normal(0, 1, 60)
    result = stats.bootstrap_statistic(0, lambda a, b: a.mean() - b.mean(), a, b, paired=False)
    low, high = reference.ttest_ind(a, b, equal_var=False).confidence_interval()
    # Three standard errors of a deviation from 2,000 resamples.
    error = np.hypot(reference.sem(a), reference.sem(b))
    assert result.standard_error == pytest.approx(error, rel=0.05)
    assert (
        min(result.high - result.estimate, result.estimate - result.low) > 0.95 * (high - low) / 2
    )


@slow
def test_samples_of_one_length_are_drawn_independently_with_their_own_labels_and_weights():
    def means(a, b, weights):
        return jnp.stack([weighted_mean(a, weights[0]), weighted_mean(b, weights[1])])

    options = {"paired": False, "weighted": True, "method": "percentile", "replicates": True}
    result = stats.bootstrap_statistic(0, means, ROW, ROW, strata=[None, ROW // 24], **options)
    assert abs(np.corrcoef(result.replicates.T)[0, 1]) < 4 / np.sqrt(2000)
    expected = np.array([ROW.std(), ROW[:24].std()]) / np.sqrt(48)
    np.testing.assert_allclose(result.replicates.std(0), expected, rtol=0.06)


@slow
def test_a_wide_statistic_is_the_same_in_several_passes(monkeypatch):
    def interval():
        options = {"resamples": 99, "method": "bca", "replicates": True}
        return stats.bootstrap_statistic(0, column_means, VALUES.reshape(8, 2, 3), **options)

    def column_means(values):
        return values.mean(0)

    whole = interval()
    monkeypatch.setattr("wamprobe_jax.stats.general_bootstrap._HELD_REPLICATES", 4 * 99)
    assert whole.replicates.shape == (99, 2, 3)
    for ours, theirs in zip(jax.tree.leaves(interval()), jax.tree.leaves(whole), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5)


def test_independent_samples_must_be_declared_and_labelled_one_by_one():
    with pytest.raises(ValueError, match="paired=False"):
        stats.bootstrap_statistic(0, variance_ratio, VALUES[:5], VALUES)
    with pytest.raises(ValueError, match="each of the 2 samples"):
        stats.bootstrap_statistic(0, variance_ratio, VALUES, VALUES, paired=False, strata=ROW % 2)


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
