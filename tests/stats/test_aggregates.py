"""Scores of runs by tasks, beside their definitions in SciPy, and beside rliable's own code."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats as reference

from wamprobe_jax import stats

# 35 runs, which 4 does not divide, with ties within and between the two.
X, Y = (np.random.default_rng(runs).lognormal(size=(runs, 7)).round(1) for runs in (5, 3))
THRESHOLDS = np.array([-1, 0.5, 1.0, 2.0, 99])
CLOSE = {"rtol": 1e-5, "atol": 1e-6}  # float32 sums of a few dozen values
slow = pytest.mark.integration


def improvement(x, y):
    return np.mean(reference.mannwhitneyu(x, y, method="asymptotic").statistic) / len(x) / len(y)


DEFINITIONS = {
    "aggregate_iqm": ((X,), (), lambda x: reference.trim_mean(x, 0.25, axis=None)),
    "aggregate_mean": ((X,), (), np.mean),
    "aggregate_median": ((X,), (), lambda x: np.median(x.mean(0))),
    "optimality_gap": ((X,), (2.0,), lambda x: 2 - np.minimum(x, 2).mean()),
    "performance_profile": (
        (X,),
        (THRESHOLDS,),
        lambda x: (x[..., None] > THRESHOLDS).mean((0, 1)),
    ),
    "probability_of_improvement": ((X, Y), (), improvement),
}


@pytest.mark.parametrize("name", DEFINITIONS)
def test_each_follows_its_definition(name):
    scores, args, definition = DEFINITIONS[name]
    np.testing.assert_allclose(getattr(stats, name)(*scores, *args), definition(*scores), **CLOSE)


def test_they_equal_rliable():
    theirs = pytest.importorskip("rliable.metrics")
    for name in ("aggregate_iqm", "aggregate_mean", "aggregate_median"):
        np.testing.assert_allclose(getattr(stats, name)(X), getattr(theirs, name)(X), **CLOSE)
    gap, chance = theirs.aggregate_optimality_gap(X, 2), theirs.probability_of_improvement(X, Y)
    np.testing.assert_allclose(stats.optimality_gap(X, 2.0), gap, **CLOSE)
    np.testing.assert_allclose(stats.probability_of_improvement(X, Y), chance, **CLOSE)


@pytest.mark.parametrize("name", DEFINITIONS)
def test_a_task_with_fewer_runs_weighs_the_same_and_one_with_none_gives_nan(name):
    (_, *others), args, definition = DEFINITIONS[name]
    sparse, doubled = np.full((2, 5, 7), np.nan)
    sparse[1:], doubled[1:] = X[1:], X[1:]
    # That leaves 20 runs for 28, so the IQM cuts exactly a quarter of either.
    sparse[3:, :4], doubled[3:, :4] = np.nan, X[1:3, :4]
    found = getattr(stats, name)(sparse, *others, *args)
    np.testing.assert_allclose(found, definition(doubled[1:], *others), **CLOSE)
    sparse[:, 0] = np.nan
    assert np.isnan(getattr(stats, name)(sparse, *others, *args)).all()


@slow
def test_further_axes_are_kept():
    curves = np.stack([X, 2 * X, X[::-1] + 1], axis=2)
    for name in ("aggregate_iqm", "performance_profile"):
        _, args, definition = DEFINITIONS[name]
        expected = np.stack([definition(own) for own in curves.transpose(2, 0, 1)], axis=-1)
        found = stats.stratified_bootstrap(0, getattr(stats, name), curves, args=args, resamples=9)
        np.testing.assert_allclose(found.estimate, expected, **CLOSE)


def flattened(*tables):
    return jnp.hstack([table.ravel() for table in tables])


@pytest.mark.parametrize(
    "name",
    [own if own == "aggregate_iqm" else pytest.param(own, marks=slow) for own in DEFINITIONS],
)
def test_replicates_are_the_definition_on_runs_drawn_within_tasks(name):
    scores, args, definition = DEFINITIONS[name]
    options = {"resamples": 60, "replicates": True}
    places = [np.arange(own.size).reshape(own.shape) for own in scores]
    drawn = np.asarray(stats.stratified_bootstrap(0, flattened, *places, **options).replicates, int)
    assert (drawn % 7 == np.arange(drawn.shape[1]) % 7).all()
    expected = [
        definition(
            *(own.ravel()[at].reshape(own.shape) for own, at in zip(scores, row, strict=False))
        )
        for row in zip(*np.split(drawn, [X.size], axis=1), strict=True)
    ]
    result = stats.stratified_bootstrap(0, getattr(stats, name), *scores, args=args, **options)
    np.testing.assert_allclose(result.replicates, expected, **CLOSE)
    np.testing.assert_allclose(result[1:3], np.quantile(expected, [0.025, 0.975], 0), **CLOSE)


@slow
def test_missing_runs_stay_missing_and_the_error_is_that_of_the_tasks_means():
    scores = X.copy()
    scores[0, 1] = scores[2:, 3] = scores[1:, 5] = np.nan
    drawn = stats.stratified_bootstrap(0, flattened, scores, resamples=60, replicates=True)
    assert (np.isnan(drawn.replicates) == np.isnan(scores).ravel()).all()

    def interval(scores):
        return stats.stratified_bootstrap(0, stats.aggregate_mean, scores, replicates=True)

    spread = np.sqrt(np.sum(np.nanvar(scores, 0) / np.sum(~np.isnan(scores), 0))) / 7
    # Three standard errors of a deviation from 2,000 resamples.
    assert interval(scores).replicates.std() == pytest.approx(spread, rel=0.05)
    np.testing.assert_allclose(
        jax.jit(interval)(scores).replicates, interval(scores).replicates, **CLOSE
    )


@slow
def test_one_run_gives_no_interval_and_an_offset_changes_nothing():
    lone = stats.stratified_bootstrap(0, stats.aggregate_iqm, X[:1])
    assert np.isnan(lone[1:3]).all()
    near, far = (stats.stratified_bootstrap(0, stats.aggregate_iqm, X + x) for x in (0, 1e9))
    np.testing.assert_allclose(np.subtract(far[:3], 1e9), near[:3], **CLOSE)
    assert stats.probability_of_improvement(X + 1e9, Y + 1e9) == pytest.approx(improvement(X, Y))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: stats.aggregate_iqm(X[0]), r"\[runs, tasks\]"),
        (lambda: stats.probability_of_improvement(X, Y[:, 1:]), "only in runs"),
        (lambda: stats.optimality_gap(X, X[0]), "one number"),
        (lambda: stats.aggregate_mean(X, weights=Y), "must have shape"),
        (lambda: stats.stratified_bootstrap(0, X), "Call this as"),
        (lambda: stats.stratified_bootstrap(0, jnp.mean, [[1, np.nan]]), "Task 1 has no score"),
        (lambda: stats.stratified_bootstrap(0, jnp.mean, X, args=THRESHOLDS), "must be a tuple"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
