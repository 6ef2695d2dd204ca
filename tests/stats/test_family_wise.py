"""Max-T and the cluster-mass test, beside MNE and beside enumeration with SciPy's t."""

import itertools
import json
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats as reference

from wamprobe_jax import stats

slow = pytest.mark.integration
RNG = np.random.default_rng(0)
EFFECT = np.array([0, 0, 1, 2, 1.5, 0, -1.5, -2, 0.5, 0, 1, 1.5])
CURVES = RNG.normal(size=(9, 12)) + EFFECT
A, B = RNG.normal(size=(6, 12)), 2 * RNG.normal(size=(4, 12)) + 2 * EFFECT
SIDES = {"two-sided": np.abs, "greater": np.positive, "less": np.negative}
STRATA = {"strata_a": list("xyxyyx"), "strata_b": list("yyxy")}


def flipped_t(values):
    """[patterns, M], with the observed signs first."""
    signs = np.array(list(itertools.product((1, -1), repeat=len(values))))[..., None]
    flipped = signs * values
    error = np.nanstd(flipped, 1, ddof=1) / np.sqrt(np.sum(~np.isnan(values), 0))
    return np.nanmean(flipped, 1) / error


def split_t(a, b, strata_a=None, strata_b=None):
    """[splits, M] of Welch's t, with the observed split first."""
    pooled = np.concatenate([a, b])
    labels = np.array(strata_a + strata_b) if strata_a else np.zeros(len(pooled))
    pooled -= np.array([np.nanmean(pooled[labels == own], 0) for own in labels])
    every = itertools.combinations(range(len(pooled)), len(a))
    firsts = [list(own) for own in every if sorted(labels[list(own)]) == sorted(labels[: len(a)])]
    sides = pooled[firsts], np.array([np.delete(pooled, own, 0) for own in firsts])
    summaries = [(np.nanmean(x, 1), np.nanstd(x, 1, ddof=1), np.sum(x == x, 1)) for x in sides]
    return reference.ttest_ind_from_stats(*summaries[1], *summaries[0], equal_var=False).statistic


def westfall_young(t, alternative="two-sided", step_down=False):
    scores = SIDES[alternative](t)
    rivals = [scores[0] <= own if step_down else slice(None) for own in scores[0]]
    reached = [scores[:, x].max(1) >= own - 1e-9 for x, own in zip(rivals, scores[0], strict=True)]
    p = np.mean(reached, 1)
    return np.array([p[scores[0] >= own].max() for own in scores[0]])


def masses(t, threshold, alternative):
    """For each step, the mass of its stretch."""
    sides = np.sign(t) * (SIDES[alternative](t) > threshold)
    runs = np.split(sides * t, np.flatnonzero(np.diff(sides)) + 1)
    return np.concatenate([np.full(len(run), run.sum()) for run in runs])


def maris_oostenveld(t, threshold, alternative="two-sided"):
    """From [arrangements, curves, H]."""
    every = np.array([[masses(curve, threshold, alternative) for curve in own] for own in t])
    return np.mean(every.max((1, 2))[:, None, None] >= every[0] - 1e-9, 0)


def assert_found(result, t, p):
    np.testing.assert_allclose(result.statistic, t, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(result.p_value, p, rtol=1e-6)


def test_max_t_equals_mne():
    mne = pytest.importorskip("mne.stats")
    t, p, _ = mne.permutation_t_test(CURVES, 2**9, verbose=False)
    assert_found(stats.max_t(0, CURVES), t, p)
    assert_found(stats.paired_max_t(0, CURVES[::-1], CURVES[::-1] + CURVES), t, p)
    assert p.min() < 0.05 < 0.9 < p.max()


def test_cluster_mass_equals_mne():
    mne = pytest.importorskip("mne.stats")
    t, found, p, _ = mne.permutation_cluster_1samp_test(CURVES, n_permutations=512, verbose=False)
    result = stats.cluster_mass_test(0, CURVES)
    theirs = sorted(
        (own[0], own[-1] + 1, t[own].sum(), q) for (own,), q in zip(found, p, strict=True)
    )
    assert len(theirs) > 2
    np.testing.assert_allclose([own[1:] for own in result.stretches()], theirs, rtol=1e-5)


@slow
def test_sampled_tests_agree_with_mne_within_their_noise():
    mne = pytest.importorskip("mne.stats")
    rng = np.random.default_rng(1)
    a, b = rng.normal(size=(2, 30, 40)) + np.sin(np.arange(40) / 4) * [[[0]], [[0.7]]]
    noise = 4 * np.sqrt(0.25 / 2000 + 0.25 / 20_000)
    _, p, _ = mne.permutation_t_test(b, 2000, rng=0, verbose=False)
    np.testing.assert_allclose(stats.max_t(0, b, resamples=20_000).p_value, p, atol=noise)

    def welch(x, y):
        return mne.ttest_ind_no_p(y, x, equal_var=False)

    # One-sided, since MNE leaves negative masses out of this null.
    _, found, p, _ = mne.permutation_cluster_test(
        [a, b], 2.0, 2000, tail=1, stat_fun=welch, rng=0, verbose=False
    )
    theirs = sorted((own[0], own[-1] + 1, q) for (own,), q in zip(found, p, strict=True))
    ours = stats.two_sample_cluster_mass_test(
        0, a, b, threshold=2.0, alternative="greater", resamples=20_000
    ).stretches()
    np.testing.assert_allclose([(x.start, x.stop, x.p_value) for x in ours], theirs, atol=noise)


@pytest.mark.parametrize(
    ("alternative", "step_down", "has_gaps"),
    [
        ("two-sided", True, False),
        pytest.param("greater", False, False, marks=slow),
        pytest.param("less", True, True, marks=slow),
    ],
)
def test_sign_flips_equal_enumeration_with_ties(alternative, step_down, has_gaps):
    values = CURVES.round(1)  # tenths tie, though float32 cannot hold them
    values[:, 1] = values[:, 3]
    if has_gaps:
        values[:4, 2] = values[7, 6] = np.nan
    t = flipped_t(values)
    result = stats.max_t(0, values, alternative=alternative, step_down=step_down)
    assert_found(result, t[0], westfall_young(t, alternative, step_down))


@pytest.mark.parametrize(
    ("alternative", "step_down", "strata"),
    [
        ("two-sided", False, {}),
        pytest.param("greater", True, {}, marks=slow),
        pytest.param("less", False, STRATA, marks=slow),
    ],
    ids=["plain", "step-down", "strata"],
)
def test_two_samples_equal_enumeration(alternative, step_down, strata):
    a, b = (B.round(1), A.round(1)) if step_down else (A.round(1), B.round(1))
    if alternative != "two-sided":
        a[0, 2] = b[1, 7] = np.nan
    t = split_t(a, b, **strata)
    result = stats.two_sample_max_t(0, a, b, alternative=alternative, step_down=step_down, **strata)
    assert_found(result, t[0], westfall_young(t, alternative, step_down))


@slow
def test_stretches_end_with_their_curve_and_at_gaps_and_share_one_family():
    values = CURVES.copy()
    values[:, 7] = np.nan
    t = np.nan_to_num(np.insert(flipped_t(np.delete(values, 7, 1)), 7, 0, 1)).reshape(-1, 3, 4)
    expected = maris_oostenveld(t, 1.0, "greater")
    expected[1, 3] = np.nan
    curves = values.reshape(9, 3, 4).swapaxes(1, 2)
    result = stats.cluster_mass_test(0, curves, threshold=1.0, alternative="greater")
    np.testing.assert_allclose(result.p_value.T, expected, rtol=1e-6)
    assert len(result.stretches()) >= 3
    for stretch in result.stretches():
        assert t[0].T[stretch.where].sum() == pytest.approx(stretch.mass, rel=1e-5)


@pytest.mark.parametrize("offset_or_scale", [(0, 1e-30), (0, 1e30), (1e3, 1)], ids=str)
def test_float32_keeps_its_answer_at_any_scale(offset_or_scale):
    offset, scale = offset_or_scale
    a, b = (jnp.asarray(offset + scale * x, jnp.float32) for x in (A, B))
    t = split_t(np.asarray(a, float), np.asarray(b, float))
    assert_found(stats.two_sample_max_t(0, a, b), t[0], westfall_young(t))
    values = np.float32(offset + scale * CURVES)
    t = flipped_t(values.astype(float))
    assert_found(stats.max_t(0, values), t[0], westfall_young(t))


@slow
def test_float64_keeps_its_answer_past_the_reach_of_float32():
    t = split_t(A, B)
    assert_found(stats.two_sample_max_t(0, A + 1e9, B + 1e9), t[0], westfall_young(t))
    values = CURVES * np.logspace(-100, 100, 12) + 1e9 * (np.arange(12) == 5)
    values[:, 5] = CURVES[:, 5] + 1e9
    t = flipped_t(values)
    assert_found(stats.max_t(0, values), t[0], westfall_young(t))


@slow
def test_columns_with_no_t_are_no_tests_and_constants_are_plain():
    lone, infinite = np.r_[1, np.full(8, np.nan)], np.r_[np.inf, CURVES[1:, 0]]
    odd = np.column_stack([np.zeros(9), np.full(9, -0.1), np.full(9, np.nan), lone, infinite])
    result = stats.max_t(0, np.hstack([odd, CURVES]), step_down=True)
    t = flipped_t(CURVES)
    # The constant column is the most extreme, so stepping down leaves it behind.
    assert_found(
        result,
        [0, -np.inf, np.nan, np.nan, np.nan, *t[0]],
        [1, 2 / 2**9, np.nan, np.nan, np.nan, *westfall_young(t, step_down=True)],
    )
    two = stats.two_sample_max_t(0, np.full((6, 12), 0.1), np.tile([0.1, 0.3], (4, 6)))
    assert_found(two, [0, np.inf] * 6, [1, 1 / 210] * 6)


@slow
def test_clusters_flip_together_and_long_tied_columns_follow_the_binomial():
    t = flipped_t(CURVES)
    result = stats.max_t(0, np.repeat(CURVES, 3, 0), clusters=np.repeat(list("abcdefghi"), 3))
    assert_found(result, t[0], westfall_young(t))
    signs = np.where(np.arange(20_001) < 10_100, 0.1, -0.1)
    # The same flips, and one column, so only a lost tie could tell them apart.
    assert stats.max_t(0, signs).p_value == pytest.approx(stats.sign_flip_test(0, np.sign(signs)))


def test_a_level_out_of_reach_is_warned_of():
    with pytest.warns(stats.TooFewResamplesWarning, match="below 0.00391.*only more rows") as seen:
        stats.max_t(0, CURVES, alpha=0.001)
    assert seen[0].filename == __file__
    with pytest.warns(stats.TooFewResamplesWarning, match="at least 19 resamples"):
        stats.max_t(0, CURVES, resamples=9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: stats.max_t(0, CURVES, alternative="both"), "'two-sided'"),
        (lambda: stats.max_t(0, CURVES, resamples=0), "`resamples`"),
        (lambda: stats.paired_max_t(0, A, B), "one shape"),
        (lambda: stats.two_sample_max_t(0, A, B, strata_a=[0] * 6), "both"),
        (lambda: stats.two_sample_max_t(0, A, B, strata_a=[0] * 6, strata_b=[1] * 4), "no label"),
        (lambda: stats.two_sample_max_t(0, A, B, strata_a=[0] * 6, strata_b=[0]), "`strata_b`"),
        (lambda: stats.cluster_mass_test(0, CURVES[:, 0]), "axis of steps"),
        (lambda: stats.cluster_mass_test(0, CURVES, axis=0), "axis of steps"),
        (lambda: stats.cluster_mass_test(0, CURVES, threshold=-2), "positive t"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@slow
def test_memory_is_far_below_resamples_by_columns_and_products_keep_float32():
    values = jax.ShapeDtypeStruct((20, 50_000), jnp.float32)

    def every(x):
        options = {"resamples": 20_000}
        return stats.max_t(0, x, step_down=True, **options), stats.cluster_mass_test(
            0, x, **options
        )

    lowered = jax.jit(every).lower(values)
    assert lowered.compile().memory_analysis().temp_size_in_bytes < 4 * 20_000 * 50_000 / 40
    products = [line for line in lowered.as_text().splitlines() if "dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)


ON_DEVICES = """
import json, jax, numpy as np
from wamprobe_jax import stats
a, b = np.random.default_rng(0).normal(size=(2, 20, 70))
b += np.sin(np.arange(70) / 9)
strata = {"strata_a": np.arange(20) % 3, "strata_b": np.arange(20) % 3}
found = (
    stats.max_t(0, b, resamples=998, step_down=True),
    stats.two_sample_max_t(0, a, b, resamples=998, **strata),
    stats.cluster_mass_test(0, b, resamples=998),
)
print(json.dumps([len(found[0].p_value.devices()), [own.p_value.tolist() for own in found]]))
"""


@slow
def test_four_devices_with_little_memory_give_the_answer_of_one():
    def run(devices, **settings):
        environment = {**os.environ, "JAX_NUM_CPU_DEVICES": str(devices), **settings}
        command = [sys.executable, "-c", ON_DEVICES]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        used, p_values = json.loads(done.stdout)
        assert used == devices
        return p_values

    # This budget cuts the columns into many blocks, which stretches and maxima must cross.
    np.testing.assert_array_equal(run(4, WAMPROBE_DEVICE_MEMORY="2e6"), run(1))


def _null_curves(rng, rows):
    """Heavy tails, unequal scales and correlated steps. Rows are symmetric about zero."""
    smooth = rng.normal(size=(rows, 30)).cumsum(1) + rng.standard_t(3, (rows, 30))
    return np.float32(smooth * np.logspace(-2, 2, 30))


def _partial_null(key, rng):
    values = _null_curves(rng, 20)
    values[:, :15] += 3 * values[:, :15].std(0)
    return stats.max_t(key, values, resamples=399, step_down=True).p_value[15:]


def _confounded(key, rng):
    strata = np.arange(20) < 14, np.arange(20) < 6
    a, b = (_null_curves(rng, 20) + np.float32(500 * own[:, None]) for own in strata)
    options = {"strata_a": strata[0], "strata_b": strata[1], "resamples": 399}
    return stats.two_sample_max_t(key, a, b, **options).p_value


FAMILIES = {
    "max_t": lambda key, rng: stats.max_t(key, _null_curves(rng, 20), resamples=399).p_value,
    "step-down, half the columns with effects": _partial_null,
    "two samples": lambda key, rng: (
        stats.two_sample_max_t(
            key, _null_curves(rng, 10), _null_curves(rng, 25), resamples=399
        ).p_value
    ),
    "two samples, confounded by strata": _confounded,
    "cluster mass": lambda key, rng: (
        stats.cluster_mass_test(key, _null_curves(rng, 20), resamples=399).p_value
    ),
}


@slow
@pytest.mark.parametrize("name", FAMILIES)
def test_the_family_wise_error_is_at_its_level(name):
    rng, studies = np.random.default_rng(0), 2000
    # The allowance is for float32's 20 / 400.
    rate = np.mean([np.min(np.asarray(FAMILIES[name](k, rng))) <= 0.050001 for k in range(studies)])
    print(f"{name}: {rate:.3f}")
    assert abs(rate - 0.05) < 3 * np.sqrt(0.05 * 0.95 / studies)
