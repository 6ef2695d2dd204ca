"""Reference models on environments, where they learn rewards and ends too."""

import dataclasses

import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax import training
from wamprobe_jax.models.learned.model import Domain
from wamprobe_jax.models.learned.scales import _steps
from wamprobe_jax.training.examples import _targets

SIZES = {"contexts": 32, "branches": 4, "horizon": 6}
ACTION = wp.ActionSpec("a", ("x",), (0.0,), (1.0,), no_op=None)


def spread_out(*spread):
    return wp.Layout((wp.Field("seen", len(spread), kind="scalar", spread=spread),), ACTION)


def test_each_column_has_its_own_step():
    """The busiest moves by one spread, so the still one's step is a tenth of its own spread."""
    changes = np.array([[1e-9, 500.0, 0.0], [-1e-9, -500.0, 0.0]])
    np.testing.assert_allclose(_steps(spread_out(1e-9, 1e3, 2.0), changes), [1e-9, 500, 0.2])


def test_a_model_fits_its_environment_under_another_policy():
    domain = Domain(spread_out(1.0, 2.0), 10.0, ("walk",))
    assert domain.fits(wp.Task("walk", spread_out(3.0, 0.1)))
    assert not domain.fits(wp.Task("walk", spread_out(1.0, 2.0, 3.0)))


def test_a_frames_targets_cover_the_valid_steps_that_lead_to_it(episodic):
    suite = wp.suite(episodic.Walk(discrete=True), **SIZES)
    targets, present = _targets(suite, ("rewards", "terminated"), 2), suite.valid[:, :, 1]
    np.testing.assert_allclose(targets.values["rewards"].sum(1), suite.returns[present], atol=1e-5)
    assert targets.values["terminated"][targets.begun].sum() == suite.terminated[present].sum() > 0


def test_a_suite_with_no_training_contexts_is_refused(episodic):
    suite = dataclasses.replace(wp.suite(episodic.Walk(discrete=True), **SIZES), origin=None)
    with pytest.raises(wp.InputError, match=r'no training contexts.*split="train"'):
        wp.train(suite)


@pytest.mark.integration
def test_a_trained_model_ranks_and_plans_by_its_own_rewards(episodic, tmp_path):
    world = episodic.Walk(discrete=True)
    suite = wp.suite(world, **SIZES | {"contexts": 512, "split": "train"})
    wp.train(suite, steps=600, options={"members": 1}, output=tmp_path)
    model = training.load(tmp_path)
    found = wp.evaluate(model, world, **SIZES, bootstrap=50).summary["results"]["walk"]["mlp"]
    means = {name: own["mean"] for name, own in found["metrics"].items()}
    assert means["reward_error"] < 0.1
    assert means["termination_brier"] < 0.02
    assert means["spearman"] > 0.9
    planner = {"kind": "shooting", "candidates": 16, "horizon": 6}
    played = wp.mpc(model, world, planner=planner, episodes=8, references="random").scalars()
    # Staying between 2 and 3 earns at least 2 in each of an episode's 20 steps.
    assert played["walk/mlp/return"] > 20 > played["walk/random/return"]


@pytest.mark.integration
def test_a_video_model_learns_rewards_from_a_dataset_of_frames(episodic, tmp_path):
    world = episodic.FilmedWalk(discrete=True)
    source = {"source": world, **SIZES, "contexts": 256, "split": "train,test"}
    wp.write_dataset(source, tmp_path, frames="images")
    with pytest.raises(wp.InputError, match="--architecture video"):
        wp.train(tmp_path)
    options = {"resolution": 16, "width": 8, "depth": 1}
    model = wp.train(tmp_path, architecture="video", options=options, steps=400)
    found = wp.evaluate(model, tmp_path, metrics="spearman", bootstrap=50).scalars()
    assert found["walk/video/spearman"] > 0.7
