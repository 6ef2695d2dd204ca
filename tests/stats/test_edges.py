"""Offsets, scales, large counts, strata and trailing axes, in every test that they could spoil."""

import itertools
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special
from scipy import stats as reference

from wamprobe_jax import metrics, stats
from wamprobe_jax.stats.arrangements import Splits
from wamprobe_jax.stats.beta import student_tails

slow = pytest.mark.integration
FEW = {"resamples": 99}
X, Y = np.random.default_rng(0).integers(0, 20, (2, 12)) + np.array([[0.0], [3]])


def gap(x, y):
    return y.mean(0) - x.mean(0)


def test_exact_tests_of_a_million_trials_keep_their_digits_in_float32():
    trials = np.array([10**6, 10**6, 10**6, 16 * 10**6, 10**7, 10, 10, 1])
    successes = np.array([3, 499_000, 0, 8_002_000, 10**7 - 2, 10, 4, 0])
    exact = [
        reference.binomtest(*own).proportion_ci() for own in zip(successes, trials, strict=True)
    ]
    found = jax.jit(stats.clopper_pearson)(successes, trials)
    np.testing.assert_allclose(np.transpose(found[1:]), exact, rtol=1e-5)

    wins = np.arange(10**6)[:, None] < np.array([499_000, 500_000, 495_000, 500_001])
    exact = [reference.binomtest(own, 10**6).pvalue for own in wins.sum(0)]
    np.testing.assert_allclose(jax.jit(stats.mcnemar)(wins, ~wins).p_value, exact, rtol=1e-4)


def test_students_tails_keep_their_digits_in_float32():
    t, freedom = np.meshgrid([0, 1e-4, 0.5, 2, 8, np.inf], [1, 1.5, 7, 1000, 1e7])
    found = jax.jit(student_tails)(t, freedom)
    np.testing.assert_allclose(found, 2 * special.stdtr(freedom, -t), rtol=1e-4)


def test_what_is_no_count_is_refused_in_a_jax_array():
    with pytest.raises(ValueError, match="at most trials"):
        stats.clopper_pearson(jnp.array(3), 2)
    with pytest.raises(ValueError, match="true/false"):
        stats.mcnemar(jnp.array([0.5]), jnp.array([1.0]))


@slow
def test_what_is_no_count_gives_nan_under_jit():
    assert np.isnan(jax.jit(stats.clopper_pearson)(3, 2)).all()
    assert np.isnan(jax.jit(stats.mcnemar)(np.array([0.5, 1]), np.array([1.0, 0])).p_value)


# Each gives numbers that no shift of both samples changes, and that have no unit.
UNITLESS = {
    "pearson": lambda x, y: stats.correlation(0, x, y, method="percentile", **FEW)[:4],
    "kendall": lambda x, y: stats.correlation(0, x, y, kind="kendall", method="bca", **FEW)[::3],
    "effect sizes": lambda x, y: (
        stats.cohens_d(x, y),
        stats.cohens_d(x, y, paired=True),
        stats.hedges_g(x, y),
        stats.cliffs_delta(x, y),
    ),
    "paired": lambda x, y: stats.paired_test(0, x, y, **FEW)[3:],
    "wilcoxon": lambda x, y: stats.wilcoxon(0, x, y, **FEW),
    "two samples": lambda x, y: stats.two_sample_test(0, x, y, **FEW)[3:],
    "seeds": lambda x, y: stats.crossed_test(
        0, *(own.reshape(3, 4, *own.shape[1:]) for own in (x, y)), **FEW
    )[3:],
    "permutation": lambda x, y: stats.permutation_test(0, gap, x, y, kind="two-sample", **FEW)[2:],
}


def assert_same(found, expected):
    np.testing.assert_allclose(np.array(found, float), np.array(expected, float), 1e-4, 1e-6)


def test_a_correlation_far_from_the_origin():
    assert stats.correlation(
        0, X, 99_999_990 + Y, method="percentile", **FEW
    ).estimate == pytest.approx(reference.pearsonr(X, Y).statistic)


@slow
@pytest.mark.parametrize("name", UNITLESS)
def test_offsets_and_scales_change_nothing(name):
    call, tiny = UNITLESS[name], 2.0**-30
    expected = call(X, Y)
    for change in (
        lambda x: x + 1e12,
        lambda x: 1 + tiny * x,
        lambda x: x * 2.0**-200,
        lambda x: jnp.asarray(x, jnp.int32) + 2 * 10**9,
        lambda x: np.float32(x * 2.0**90),
        lambda x: np.float32(x * 2.0**-90),
    ):
        assert_same(call(change(X), change(Y)), expected)


@slow
@pytest.mark.parametrize(
    "name", ["pearson", "effect sizes", "paired", "wilcoxon", "two samples", "seeds"]
)
def test_trailing_axes_are_columns(name):
    x, y = np.random.default_rng(1).normal(size=(2, 12, 2, 3))
    x[:, 1, 0], y[:, 1, 0] = X, Y
    found = np.array(UNITLESS[name](x, y), float)
    assert found.shape[1:] == (2, 3)
    assert_same(found[:, 1, 0], UNITLESS[name](X, Y))


@slow
def test_a_difference_of_means_far_from_the_origin():
    near = stats.two_sample_test(0, X, Y, **FEW)
    assert near.difference == pytest.approx(gap(X, Y))
    assert_same(stats.two_sample_test(0, np.float32(X + 1e7), np.float32(Y + 1e7), **FEW), near)


def test_rank_metrics_far_from_the_origin():
    expected = reference.spearmanr(X, Y).statistic
    assert metrics.spearman(X, 99_999_990 + Y) == pytest.approx(expected)
    assert metrics.spread_correlation(1 + 1e-9 * X, Y) == pytest.approx(expected)


@slow
def test_metrics_of_states_far_from_the_origin():
    predicted, truth, actions = np.random.default_rng(0).normal(size=(3, 5, 4, 3, 2))
    for call in (
        metrics.ade,
        metrics.frechet_distance,
        lambda x, _: metrics.action_dependence(x, actions),
        lambda x, _: metrics.action_dependence_null(jax.random.key(0), x, actions).statistic,
    ):
        far = np.array([1e9, 0])
        assert_same(call(predicted + far, truth + far), call(predicted, truth))


STRATA = np.array(list("bacabbca"))
ROWS = np.arange(8.0)


def both(x, y):
    return jnp.concatenate([x, y])


@pytest.mark.parametrize(
    ("kind", "resamples", "ways"),
    [
        ("two-sample", 99, 3 * 3 * 2),
        pytest.param("pairings", 99, 6 * 6 * 2, marks=slow),
        pytest.param("pairings", 71, None, marks=slow),
        pytest.param("two-sample", 17, None, marks=slow),
    ],
)
def test_permutation_within_strata_leaves_each_position_its_stratum(kind, resamples, ways):
    x, y = np.split(ROWS, [4]) if kind == "two-sample" else (ROWS, ROWS)
    result = stats.permutation_test(0, both, x, y, kind=kind, strata=STRATA, resamples=resamples)
    orders = np.asarray(result.null, int)[:, -8:]
    np.testing.assert_array_equal(result.statistic[-8:], ROWS)
    assert (STRATA[orders] == STRATA).all()
    assert (np.sort(orders) == ROWS).all()
    distinct = len({tuple(sorted(own[:4]) if kind == "two-sample" else own) for own in orders})
    assert distinct == len(orders) == ways if ways else distinct > resamples / 2


@pytest.mark.parametrize("stratum", [[0] * 6, [1, 0, 0, 1, 0, 1]], ids=["free", "strata"])
def test_drawn_splits_are_uniform_over_the_allowed_ones(stratum):
    splits = Splits.of(2, np.array(stratum), 1)
    masks = np.asarray(jax.jit(splits.masks)(jax.random.key(0), np.arange(9000)))
    assert masks[0].tolist() == [1, 1, 0, 0, 0, 0]
    seen = Counter(tuple(np.flatnonzero(own)) for own in masks)
    pairs = itertools.combinations(range(6), 2)
    assert set(seen) == {(i, j) for i, j in pairs if stratum[i] + stratum[j] == sum(stratum[:2])}
    assert reference.chisquare(list(seen.values())).pvalue > 1e-3


@slow
def test_strata_remove_a_confounder_from_the_two_sample_test():
    strata = {"strata_a": np.arange(12) < 10, "strata_b": np.arange(12) < 2}
    a, b = (100.0 * own + X for own in strata.values())
    assert stats.welch_permutation_test(0, a, b) < 0.01
    within = stats.welch_permutation_test(0, a, b, **strata)
    assert_same(within, stats.welch_permutation_test(0, X, X, **strata))
    assert within > 0.05
