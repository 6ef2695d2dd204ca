"""Seeded simulations of coverage and false positives. Run with -s to print their tables.

Each simulated sample is a column. The columns are dealt to several keys, so that no result hangs
on one set of resamples.
"""

import jax
import numpy as np
import pytest

from wamprobe_jax import stats

slow = pytest.mark.integration
SAMPLES, KEYS = 2000, 8
# name: (draw, true mean)
DATA = {
    "normal": (lambda rng, shape: rng.normal(size=shape), 0.0),
    "log-normal": (lambda rng, shape: rng.lognormal(size=shape), np.exp(0.5)),
    "80% zeros": (lambda rng, shape: rng.exponential(size=shape) * (rng.random(shape) < 0.2), 0.2),
}
# The coverage that the default was designed to, as (percentile, default) at n = 12, 50 and 200.
DESIGNED = {
    "normal": {12: (0.91, 0.95), 50: (0.94, 0.96), 200: (0.95, 0.95)},
    "log-normal": {12: (0.82, 0.89), 50: (0.90, 0.95), 200: (0.93, 0.95)},
    "80% zeros": {12: (0.73, 0.82), 50: (0.87, 0.97), 200: (0.94, 0.97)},
}


def error(rate, samples=SAMPLES):
    """Three standard errors of a simulated rate."""
    return 3 * np.sqrt(rate * (1 - rate) / samples)


def rate(event, *arrays):
    parts = zip(*(np.split(array, KEYS, axis=-1) for array in arrays), strict=True)
    return float(np.mean([event(key, *part) for key, part in enumerate(parts)]))


def covers(result, truth):
    return (np.asarray(result.low) <= truth) & (truth <= np.asarray(result.high))


@pytest.mark.parametrize("n", [12, pytest.param(50, marks=slow), pytest.param(200, marks=slow)])
@pytest.mark.parametrize("name", DATA)
def test_coverage_of_the_mean_is_as_designed(name, n):
    draw, truth = DATA[name]
    values = draw(np.random.default_rng(n), (n, SAMPLES))
    for method, designed in zip(("percentile", "t"), DESIGNED[name][n], strict=True):
        found = rate(
            lambda key, x, m=method: covers(stats.bootstrap(key, x, method=m), truth), values
        )
        print(f"{name}, n = {n}, {method}: {found:.3f}")
        # The designed figure is a rounded simulation of the same size, so it has that error too.
        assert abs(found - designed) < np.sqrt(2) * error(designed) + 0.005


@slow
def test_clusters_and_strata_restore_coverage():
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(20), rng.integers(2, 9, size=20))
    noise = rng.normal(size=(len(labels), SAMPLES))
    shared = noise + rng.normal(size=(20, SAMPLES))[labels]
    naive = rate(lambda key, x: covers(stats.bootstrap(key, x), 0), shared)
    clustered = rate(lambda key, x: covers(stats.bootstrap(key, x, clusters=labels), 0), shared)
    stratified = rate(
        lambda key, x: covers(stats.bootstrap(key, x, strata=labels), labels.mean()),
        noise + labels[:, None],
    )
    print(f"clusters ignored {naive:.3f}, clustered {clustered:.3f}, stratified {stratified:.3f}")
    assert naive < 0.85
    assert abs(clustered - 0.95) < error(0.95)
    assert abs(stratified - 0.95) < error(0.95)


@slow
@pytest.mark.parametrize("n", [12, 50])
@pytest.mark.parametrize("name", ["median", "interquartile mean", "pearson"])
def test_coverage_of_other_statistics(name, n):
    samples, options = 1000, {"resamples": 400}
    x, noise = np.random.default_rng(n).normal(size=(2, samples, n))
    truth, interval = {
        "median": (0, lambda k, x, y: stats.bootstrap_statistic(k, stats.median, x, **options)),
        "interquartile mean": (
            0,
            lambda k, x, y: stats.bootstrap_statistic(k, stats.interquartile_mean, x, **options),
        ),
        "pearson": (0.6, lambda k, x, y: stats.correlation(k, x, y, **options)),
    }[name]
    keys = jax.random.split(jax.random.key(0), samples)
    found = covers(jax.lax.map(lambda row: interval(*row), (keys, x, 0.6 * x + 0.8 * noise)), truth)
    print(f"{name}, n = {n}: {found.mean():.3f}")
    assert 0.95 - error(0.95, samples) < found.mean() < 0.99


EPISODES = np.arange(40) // 4
TESTS = {
    "sign flip": lambda key, a, b: stats.sign_flip_test(key, b - a),
    "clustered sign flip": lambda key, a, b: stats.sign_flip_test(
        key, (b - a)[EPISODES], clusters=EPISODES
    ),
    "wilcoxon": lambda key, a, b: stats.wilcoxon(key, a, b).p_value,
    "mcnemar": lambda key, a, b: stats.mcnemar(a > 1, b > 1).p_value,
    "two samples": lambda key, a, b: stats.welch_permutation_test(key, a[:15], b),
    "two samples, unequal variances": lambda key, a, b: stats.welch_permutation_test(
        key, 3 * np.log(a[:15]), np.log(b)
    ),
    "permuted medians": lambda key, a, b: (
        stats.permutation_test(key, median_gap, a, b, kind="two-sample", resamples=199).p_value
    ),
}


def median_gap(x, y):
    return stats.median(y) - stats.median(x)


@pytest.mark.parametrize(
    "name", [name if name == "sign flip" else pytest.param(name, marks=slow) for name in TESTS]
)
def test_false_positives_are_at_most_five_percent(name):
    a, b = np.random.default_rng(0).lognormal(size=(2, 40, SAMPLES))
    found = rate(lambda *arguments: np.asarray(TESTS[name](*arguments)) <= 0.05, a, b)
    print(f"{name}: {found:.3f}")
    assert 0.015 < found < 0.05 + error(0.05)


@slow
@pytest.mark.parametrize("seeds", [2, 3, 5, 10])
def test_false_positives_with_few_training_seeds(seeds):
    rng = np.random.default_rng(seeds)
    found, ignoring_seeds = [], []
    # Deviations of a's seeds, of b's seeds, of contexts, and of each single score.
    for seed_a, seed_b, context, noise in [
        (0, 0, 0, 1),
        (0, 0, 1, 0.3),
        (1, 1, 0.3, 0.3),
        (0, 1, 0, 0.1),
        (0.3, 1, 0, 0.1),
        (0, 0.3, 1, 0.3),
    ]:
        a, b = noise * rng.normal(size=(2, seeds, 30, SAMPLES))
        a += seed_a * rng.normal(size=(seeds, 1, SAMPLES))
        b += seed_b * rng.normal(size=(seeds, 1, SAMPLES)) + context * rng.normal(
            size=(30, SAMPLES)
        )
        found.append(rate(lambda key, a, b: stats.crossed_test(key, a, b).p_value <= 0.05, a, b))
        differences = b.mean(0) - a.mean(0)
        ignoring_seeds.append(
            rate(lambda key, d: stats.sign_flip_test(key, d) <= 0.05, differences)
        )
    print(f"{seeds} seeds: {np.round(found, 3)}, ignoring seeds {np.round(ignoring_seeds, 3)}")
    assert 0.03 < max(found) < 0.05 + error(0.05)
    assert max(ignoring_seeds) > 0.5
