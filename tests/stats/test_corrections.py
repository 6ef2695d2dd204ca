import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats as reference

from wamprobe_jax import stats

CORRECTIONS = {
    "holm": stats.holm,
    "fdr_bh": stats.benjamini_hochberg,
    "fdr_by": stats.benjamini_yekutieli,
}
P = np.random.default_rng(0).random((3, 4, 5)).round(2) ** 3  # with ties
each = pytest.mark.parametrize("method", CORRECTIONS)


@each
def test_corrections_equal_statsmodels_along_any_axis_or_over_all(method, monkeypatch):
    multitest = pytest.importorskip("statsmodels.stats.multitest")
    # Its Holm collects garbage at every call, which takes seconds beside JAX's caches.
    monkeypatch.setattr("gc.collect", lambda: 0)

    def theirs(p):
        q = p.copy()
        q[p == p] = multitest.multipletests(p[p == p], method=method)[1]
        return q

    p, ours = P.copy(), CORRECTIONS[method]
    p[1, 2, 3] = np.nan
    np.testing.assert_allclose(ours(p), np.apply_along_axis(theirs, -1, p))
    np.testing.assert_allclose(ours(p, axis=0), np.apply_along_axis(theirs, 0, p))
    np.testing.assert_allclose(ours(p, axis=None), theirs(p))
    np.testing.assert_allclose(ours(jnp.asarray(p), axis=None), theirs(p), rtol=1e-6)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=20))
def test_benjamini_yekutieli_equals_scipy(p):
    expected = [np.nan, *np.atleast_1d(reference.false_discovery_control(p, method="by"))]
    np.testing.assert_allclose(stats.benjamini_yekutieli([np.nan, *p]), expected, atol=1e-300)


@each
@pytest.mark.parametrize("kind", [list, np.array, jnp.array], ids=["list", "numpy", "jax"])
def test_invalid_p_values_are_refused_in_any_array(method, kind):
    for bad in (1.5, -0.1, np.inf):
        with pytest.raises(ValueError, match="between 0 and 1"):
            CORRECTIONS[method](kind([0.01, bad]))


def test_under_jit_an_invalid_p_value_spoils_its_family():
    found = jax.jit(stats.holm)(np.array([[0.01, 1.5], [0.01, 0.5]]))
    np.testing.assert_allclose(found, [[np.nan, np.nan], [0.02, 0.5]])


def test_one_huge_effect_among_5000_is_lost_with_a_warning_and_found_by_max_t():
    differences = np.random.default_rng(0).normal(size=(30, 5000))
    differences[:, 0] += 10
    p = stats.sign_flip_test(0, differences)
    for correction in CORRECTIONS.values():
        with pytest.warns(stats.TooFewResamplesWarning, match="5,000 tests.*max_t") as seen:
            assert correction(p)[0] > 0.05
        assert seen[0].filename == __file__
    assert stats.max_t(0, differences).p_value[0] == pytest.approx(1 / 2001)


def test_the_warning_comes_just_when_the_floor_decides():
    with pytest.warns(stats.TooFewResamplesWarning, match="at least 1.2 times"):
        stats.holm([0.01] + [1] * 5, resamples=99)
    on_a_grid = np.arange(1, 101) / 1000
    with warnings.catch_warnings(action="error"):
        stats.holm([0.01] + [1] * 4, resamples=99)
        stats.holm(on_a_grid, alpha=0.1)
        stats.holm(on_a_grid[:40])
        stats.holm(np.random.default_rng(0).random(5000))  # not resampled
        stats.benjamini_hochberg(np.r_[np.full(50, 0.001), on_a_grid])  # many effects together
