"""What every kernel promises to a caller's own JAX code."""

import functools
import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from wamprobe_jax import metrics

PATHS, BRANCHES, FRAMES, SAMPLES = (
    [(4, 2)] * 2,
    [(4, 3, 2)] * 2,
    [(12, 12, 1)] * 2,
    [(3, 4, 2), (4, 2)],
)
RANKED = [
    "kendall_tau",
    "ndcg",
    "normalized_regret",
    "pairwise_accuracy",
    "ranking",
    "spearman",
    "top1_regret",
]
# The shapes of one context's arguments. A list marks booleans.
SHAPES = {
    **dict.fromkeys(["ade", "fde", "step_errors", "discontinuity"], PATHS),
    **dict.fromkeys(
        ["action_dependence", "direction_cosine", "shuffle_drop", "command_tracking"], BRANCHES
    ),
    **dict.fromkeys([*RANKED, "penetration", "perceptual_distance"], ((6,), (6,))),
    **dict.fromkeys(["risk_coverage", "risk_coverage_area", "spread_correlation"], ((6,), (6,))),
    **dict.fromkeys(
        ["optimism_bias", "outcome_accuracy", "outcome_agreement", "contact_time_error"], ([8], [8])
    ),
    **dict.fromkeys(
        ["best_of_samples", "energy_score", "error_of_mean", "interval_coverage"], SAMPLES
    ),
    **dict.fromkeys(["psnr", "ssim", "pooled_change"], FRAMES),
    **dict.fromkeys(["added_error", "gaussian_nll"], ((4, 2),) * 3),
    "action_recovery": [*BRANCHES, (4,)],
    "calibration_error": [(5, 9)],
    "chunk_continuity": [(4, 2), (2,)],
    "contrast": [*BRANCHES, (4, 3, 2)],
    "decision_optimism": [(6,)] * 3,
    "decision_regret": [(6,)] * 2,
    "drift": [(4, 2), (2,)],
    "energy_distance": BRANCHES,
    "excess_motion": [*PATHS, [4], [4]],
    "executed_outcome": [(6,)],
    "frechet_distance": [(6, 2), (5, 2)],
    "limit_violation_rate": [*PATHS, (2,), (2,)],
    "long_horizon_score": [(20, 2, 2)] * 2,
    "mask_drop": [*BRANCHES, [4]],
    "mean_maximum_rank_violation": [(6,)] * 2,
    "moving_region_error": [(12, 12, 1)] * 3,
    "reward_error": PATHS,
    **dict.fromkeys(["termination_accuracy", "termination_brier"], ((4, 2), [4, 2])),
    "sample_spread": [(3, 4, 2)],
    "violation_rate": [*PATHS, ()],
}
QUICK = ("ade", "direction_cosine", "spearman", "ssim")


def test_every_kernel_is_listed_here():
    assert {*SHAPES, "action_dependence_null"} == set(metrics.__all__)


def inputs(name):
    """Three contexts, of values that bfloat16 holds exactly."""
    random = np.random.default_rng(0)
    return [
        random.random((3, *shape)) < 0.5
        if isinstance(shape, list)
        else random.integers(1, 256, (3, *shape)) / 256
        for shape in SHAPES[name]
    ]


def cast(arrays, dtype):
    return [a if a.dtype == bool else jnp.asarray(a, dtype) for a in arrays]


@pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.integration) for n in SHAPES]
)
def test_eager_jit_vmap_and_precisions_agree(name):
    kernel, arrays = getattr(metrics, name), inputs(name)
    if SHAPES[name][0] == FRAMES[0]:
        kernel = functools.partial(kernel, data_range=1.0)
    single = cast(arrays, jnp.float32)
    expected = kernel(*single)
    assert any(np.isfinite(leaf).any() for leaf in jax.tree.leaves(expected))
    with jax.disable_jit():
        eager = kernel(*single)
    with jax.enable_x64():
        double = kernel(*cast(arrays, jnp.float64))
    half = kernel(*cast(arrays, jnp.bfloat16))
    for found in (eager, jax.jit(kernel)(*single), jax.vmap(kernel)(*single), double, half):
        chex.assert_trees_all_close(found, expected, rtol=1e-4, atol=1e-5)
    assert {leaf.dtype for leaf in jax.tree.leaves(half)} == {np.dtype("float32")}
    if arrays[0].dtype != bool:
        assert {leaf.dtype for leaf in jax.tree.leaves(double)} == {np.dtype("float64")}


@pytest.mark.integration
def test_the_null_agrees_across_transformations_and_precisions():
    test = functools.partial(metrics.action_dependence_null, jax.random.key(0), permutations=20)
    arrays = inputs("action_dependence")
    single = cast(arrays, jnp.float32)
    with jax.disable_jit():
        eager = test(*single)
    with jax.enable_x64():
        double = test(*cast(arrays, jnp.float64))
    mapped = jax.tree.map(lambda leaf: leaf[0], jax.vmap(test)(*(a[None] for a in single)))
    for found in (eager, jax.jit(test)(*single), mapped, double, test(*cast(arrays, jnp.bfloat16))):
        chex.assert_trees_all_close(found, test(*single), atol=1e-4)


@pytest.mark.parametrize(
    "name",
    [
        "ade",
        "fde",
        "direction_cosine",
        "shuffle_drop",
        "energy_distance",
        "perceptual_distance",
        "discontinuity",
    ],
)
def test_distances_have_finite_gradients_at_zero_error(name):
    truth = jnp.asarray(inputs(name)[0][0], jnp.float32)
    assert np.isfinite(jax.jit(jax.grad(getattr(metrics, name)))(truth, truth)).all()


def test_gradients_are_right_and_ignore_masked_nans():
    predicted = jnp.array([[3.0, 4.0], [np.nan, 0.0]])
    gradient = jax.grad(metrics.ade)(predicted, jnp.zeros((2, 2)), where=np.array([True, False]))
    np.testing.assert_allclose(gradient, [[0.6, 0.8], [0, 0]], rtol=1e-6)
    unit = jnp.array([[1.0, 0, 0, 0]])
    assert np.isfinite(jax.grad(metrics.ade)(unit, unit, rotations=((0, 4, 1.0),))).all()


def test_batch_axes_broadcast():
    predicted, truth = np.ones((2, 5, 3, 4, 1)), np.zeros((2, 1, 3, 4, 1))
    np.testing.assert_array_equal(metrics.ade(predicted, truth), np.ones((2, 5, 3)))


def test_a_short_mask_covers_branches_or_steps_unless_it_could_be_either():
    predicted, truth = np.arange(6.0).reshape(2, 3, 1), np.zeros((2, 3, 1))
    np.testing.assert_array_equal(metrics.ade(predicted, truth, where=[True, False]), [1, np.nan])
    np.testing.assert_array_equal(metrics.ade(predicted, truth, where=[1, 0, 0]), [0, 3])
    with pytest.raises(ValueError, match="first axes or its last"):
        metrics.ade(predicted[:, :2], truth[:, :2], where=[True, False])


def test_new_values_of_the_same_shape_do_not_compile_again(caplog):
    metrics.spearman(np.arange(7.0), np.arange(7.0), tolerance=0.1)
    with jax.log_compiles():
        metrics.spearman(np.ones(7), -np.arange(7.0), tolerance=0.2)
        assert "Compiling" not in caplog.text
        metrics.spearman(np.ones(11), np.arange(11.0))
        assert "Compiling" in caplog.text


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (((4, 2), (4, 3)), "axis D differ"),
        (((4,), (4,)), "too few axes"),
        (((0, 2), (0, 2)), "is empty"),
        (((2, 4, 2), (3, 4, 2)), "batch axes"),
    ],
)
def test_wrong_shapes_are_named(shapes, message):
    with pytest.raises(ValueError, match=message):
        metrics.ade(*map(np.zeros, shapes))


def test_importing_the_kernels_loads_nothing_else_and_changes_no_setting():
    script = """
import os, sys, jax
before = dict(jax.config.values), dict(os.environ)
from wamprobe_jax import metrics, stats
assert before == (dict(jax.config.values), dict(os.environ))
assert not {"torch", "mujoco", "pyarrow", "pydantic", "typer"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
