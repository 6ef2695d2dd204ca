"""`compare` over the steps of the horizon, from arrays whose errors are known."""

import dataclasses
import json

import numpy as np
import pytest
from scipy import stats as reference

import wamprobe_jax as wp
from wamprobe_jax import stats
from wamprobe_jax.reporting.content.comparison import terminal_summary

N, H = 24, 8
RNG = np.random.default_rng(0)
TRUTH = RNG.normal(size=(N, 2, H, 1))
ERRORS = 1 + RNG.random((8, N, H)) / 2
LATE = np.arange(H) >= 5
ERRORS[4:] += LATE


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Four seeds of a method, and four of one that is worse from step 6 on, in shuffled rows."""
    folder = tmp_path_factory.mktemp("horizon")
    for seed, errors in enumerate(ERRORS):
        rows = np.random.default_rng(seed).permutation(N)
        arrays = {"predicted": TRUTH + errors[:, None, :, None], "truth": TRUTH}
        arrays["context_ids"] = np.array([f"c{row}" for row in range(N)])
        np.savez(folder / f"{seed}.npz", **{name: own[rows] for name, own in arrays.items()})
    return folder


@pytest.fixture(scope="module")
def runs(folder):
    return [wp.score(folder / f"{n}.npz", metrics="ade", output=folder / str(n)) for n in (0, 4)]


def test_a_late_difference_is_found_late_and_reported_as_a_stretch(runs, tmp_path):
    comparison = wp.compare(*(run.folder for run in runs), output=tmp_path)
    (pair,) = json.loads((tmp_path / "comparison.json").read_text())["pairs"]
    horizon, t = pair["horizon"], reference.ttest_rel(ERRORS[4], ERRORS[0]).statistic
    assert (horizon["steps"], horizon["n"]) == (list(range(1, H + 1)), N)
    np.testing.assert_allclose(horizon["mean_b"], ERRORS[4].mean(0), rtol=1e-5)
    np.testing.assert_allclose(horizon["t"], t, atol=1e-3)
    (found,) = (own for own in horizon["stretches"] if own["significant"])
    assert (found["first"], found["last"]) == (6, 8)
    assert (found["mass"], found["p"]) == pytest.approx((t[LATE].sum(), 1 / 2001), rel=1e-4)
    pages = [(tmp_path / f"comparison.{end}").read_text() for end in ("html", "md")]
    for text in (*pages, str(terminal_summary(comparison.document))):
        assert "higher around steps 6 to 8" in text
        assert "does not show that any one step differs" in text


def test_equal_models_have_no_stretch_and_an_older_run_says_what_it_lacks(runs):
    (pair,) = wp.compare(runs[0], runs[0]).document["pairs"]
    assert pair["horizon"]["stretches"] == []
    older = wp.compare(dataclasses.replace(runs[0], per_step=None), runs[1]).document
    assert older["pairs"][0]["horizon"] is None
    assert "has no errors by step" in older["notes"][0]


@pytest.mark.integration
def test_with_several_seeds_it_is_the_seeds_that_are_exchanged(folder):
    files = [folder / f"{seed}.npz" for seed in range(8)]
    (pair,) = wp.compare(files[:4], files[4:], metrics="ade").document["pairs"]
    assert pair["horizon"]["stretches"][-1]["p"] == pytest.approx(2 / 70)
    with pytest.warns(stats.TooFewResamplesWarning, match="steps of the horizon.*below 0.333"):
        wp.compare(files[:2], files[6:], metrics="ade")
    uneven = wp.compare(files[:1], files[6:], metrics="ade").document
    assert uneven["pairs"][0]["horizon"] is None
