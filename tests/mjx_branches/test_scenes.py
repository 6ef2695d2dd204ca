"""`mjx-push` and `mjx-grasp`, on C MuJoCo."""

from pathlib import Path

import mujoco
import mujoco.rollout
import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.core.suite import EXPERT, NO_OP, SPLITS
from wamprobe_jax.evaluation.benchmarks import load_benchmark
from wamprobe_jax.mjx_branches.benchmarks import SCENES
from wamprobe_jax.mjx_branches.models import INTEGRATION
from wamprobe_jax.runtime.config import resolve

ours = pytest.mark.parametrize("name", ["push", "grasp"])


def value(suite, text, states=None):
    return suite.task.layout.evaluate(text, suite.futures if states is None else states, np)


def touches(suite):
    contact = suite.task.contacts[0]
    return value(suite, contact.gap) <= contact.margin


@ours
def test_restoring_and_reordering_change_nothing(scene, name):
    simulator, suite = scene(name)
    suite = suite.take(np.arange(12)[::-1])
    assert len(set(suite.contexts.phases)) > 1
    state = simulator.restore(suite.snapshots)
    rolled = simulator.rollout(state, suite.actions[:, ::-1])
    np.testing.assert_array_equal(rolled.states[:, ::-1], suite.futures)
    np.testing.assert_array_equal(simulator.snapshot(state), suite.snapshots)


def test_branches_equal_those_of_mujoco_rollout(scene):
    simulator, suite = scene("push")
    state = simulator.restore(suite.snapshots[:6])
    models = [simulator.scene.compiled.models[variant] for variant in state.variant]
    size = mujoco.mj_stateSize(models[0], mujoco.mjtState.mjSTATE_FULLPHYSICS)
    controls = np.repeat(0.3 * suite.actions[:6, EXPERT].astype(float), 20, axis=1)
    rows, _ = mujoco.rollout.rollout(
        models, mujoco.MjData(models[0]), state.physics[:, :size], controls
    )
    # After the time come the pusher's two coordinates and the block's three.
    expected = rows[:, 19::20, 1:6].astype(np.float32)
    np.testing.assert_array_equal(suite.futures[:6, EXPERT, :, :5], expected)


@pytest.mark.parametrize(
    ("name", "tips"), [("push", ["tip"]), ("grasp", ["left_tip", "right_tip"])]
)
def test_the_gap_formula_equals_the_distance_that_mujoco_finds(scene, name, tips):
    simulator, suite = scene(name)
    state, data = simulator.restore(suite.snapshots), mujoco.MjData(simulator.scene.model)
    state = simulator.advance(state, suite.actions[:, -1, :4]).state
    seen, expected = simulator.observe(state), []
    for row, variant in zip(state.physics, state.variant, strict=True):
        model = simulator.scene.compiled.models[variant]
        mujoco.mj_setState(model, data, row, INTEGRATION)
        mujoco.mj_forward(model, data)
        pairs = [(model.geom(tip).id, model.geom("block").id) for tip in tips]
        expected.append(min(mujoco.mj_geomDistance(model, data, *pair, 1, None) for pair in pairs))
    np.testing.assert_allclose(value(suite, suite.task.contacts[0].gap, seen), expected, atol=1e-6)


@ours
def test_contexts_vary_and_can_be_ranked(scene, name):
    simulator, suite = scene(name)
    touch = touches(suite).any(2)
    assert not suite.unstable.any()
    assert (np.ptp(suite.returns, axis=1) > suite.task.tolerance).mean() >= 0.9
    assert (touch.any(1) & ~touch.all(1)).mean() >= 0.5
    assert set(suite.contexts.phases) == set(simulator.phases)
    for text in ("goal.x", "block.y", "effector.x"):
        assert value(suite, text, suite.initial).std() > 0.02
    assert len(np.unique(value(suite, "half_width", suite.initial))) == 4
    assert suite.successes[:, EXPERT].mean() > 0.75
    assert suite.successes[:, NO_OP].mean() < 0.1


@ours
def test_free_motion_follows_the_declared_kinematics(scene, name):
    _, suite = scene(name)
    motion = suite.task.kinematics
    path = suite.futures[..., suite.task.layout.columns(motion.field)]
    moves, commands = np.diff(path, axis=2), motion.gain * suite.actions[:, :, 1:, motion.axes]
    clear = value(suite, suite.task.contacts[0].gap) > 0.02
    clear &= path[..., 2] > 0.02 if name == "grasp" else True
    free = clear[..., 1:] & clear[..., :-1]
    # The servo needs a moment to reverse, which costs at most a third of a step's travel.
    errors = np.abs(moves - commands).max(-1)[free]
    assert errors.max() < motion.gain / 3
    assert np.median(errors) < motion.gain / 100
    assert np.linalg.norm(moves, axis=-1).max() < motion.max_speed


def test_the_block_moves_only_when_pushed(scene):
    _, suite = scene("push")
    travel = np.linalg.norm(suite.futures[:, :, -1, 2:4] - suite.initial[:, None, 2:4], axis=-1)
    far = (value(suite, suite.task.contacts[0].gap) > 0.02).all(2)
    far &= (value(suite, suite.task.contacts[0].gap, suite.initial) > 0.02)[:, None]
    assert travel[far].max() < 1e-6
    assert travel[:, EXPERT].min() > 0.04
    assert touches(suite)[:, EXPERT].any(1).all()


def test_the_expert_grasps_lifts_and_places(scene):
    _, suite = scene("grasp")
    early = np.isin(suite.contexts.phases, ["reach", "grasp"]) & suite.successes[:, EXPERT]
    assert early.sum() >= 5
    height = value(suite, "block.z - half_width")[early, EXPERT]
    gripped = value(suite, suite.task.contacts[0].grip)[early, EXPERT]
    assert height.max(1).min() > 0.06
    assert gripped[height > 0.01].all()
    assert not gripped[:, -1].any()
    assert np.abs(height[:, -1]).max() < 0.005


def test_holding_still_keeps_a_grasp_and_opening_drops_the_block(scene):
    simulator, suite = scene("grasp")
    carried = suite.take(np.flatnonzero(suite.contexts.phases == "carry"))
    actions = np.repeat(carried.actions[:, NO_OP, None], 2, axis=1)
    actions[:, 1, :, 3] = 0
    final = simulator.rollout(simulator.restore(carried.snapshots), actions).states[:, :, -1]
    height = value(carried, "block.z - half_width", final)
    assert height[:, 0].min() > 0.035
    assert np.abs(height[:, 1]).max() < 0.001


@pytest.mark.parametrize(
    ("name", "split", "quantity"),
    [
        ("push", "ood_object", "half_width"),
        ("push", "ood_object", "-friction"),
        ("push", "ood_layout", "distance(block, goal) - distance(effector, goal)"),
        ("grasp", "ood_object", "mass"),
        ("grasp", "ood_layout", "distance(block.xy, goal)"),
    ],
)
def test_shifted_splits_draw_from_disjoint_ranges(scene, name, split, quantity):
    simulator, suite = scene(name)
    draws = np.random.default_rng(0).uniform(size=(200, simulator.scene.draw_count))
    usual, shifted = (
        value(suite, quantity, simulator.observe(simulator.scene.reset(draws, own, np)))
        for own in ("test", split)
    )
    assert simulator.splits == SPLITS
    assert usual.max() < shifted.min()


@ours
def test_the_name_the_config_and_the_description_open_one_scene(name):
    config = Path(__file__).parents[2] / "configs" / "benchmarks" / f"mjx_{name}.yaml"
    sources = [f"mjx-{name}", config, SCENES / f"{name}.yaml"]
    opened = [load_benchmark(one) for one in resolve(benchmark=sources, backend="c").benchmark]
    assert len({(one.info.name, one.info.identity) for one in opened}) == 1


@pytest.mark.integration
@ours
def test_the_baseline_table_holds(name):
    names = ["oracle", "noisy-linear", "action-agnostic", "copy-last", "wrong-direction"]
    names += ["arm-only", "random-scorer"]
    metrics = "ads,cda,cda_objects,shuffle_drop,spearman,noop_error"
    result = wp.evaluate(names, f"mjx-{name}", contexts=64, metrics=metrics, backend="c")
    results = result.summary["results"][f"mjx-{name}"]
    oracle, noisy, agnostic, still, wrong, arm, chance = (
        {metric: row["mean"] for metric, row in results[model]["metrics"].items()}
        for model in names
    )
    zero, one = pytest.approx(0, abs=1e-4), pytest.approx(1, abs=1e-4)

    assert results["oracle"]["metrics"]["spearman"]["n"] >= 0.9 * 64
    assert 0.3 < oracle["ads"] < 1
    assert noisy["ads"] == pytest.approx(oracle["ads"], rel=0.2)
    for metric in ("cda", "shuffle_drop", "spearman"):
        assert oracle[metric] == one
        assert 0 < noisy[metric] < 1
        assert [agnostic[metric], still[metric]] == [zero] * 2
        assert wrong[metric] < 0
    assert [agnostic["ads"], still["ads"]] == [zero] * 2
    assert [model["noop_error"] for model in (oracle, wrong, arm)] == [zero] * 3
    assert agnostic["noop_error"] > max(0.1, noisy["noop_error"])
    assert noisy["noop_error"] > 0
    # Mirroring is exact for positions, and only nearly so for the block's rotation.
    assert wrong["ads"] == pytest.approx(oracle["ads"], abs=0.02)
    assert wrong["cda"] == pytest.approx(-1, abs=0.02)
    assert min(arm["ads"], arm["cda"], arm["shuffle_drop"]) > 0
    assert arm["cda_objects"] == zero
    # Three standard errors of Spearman's rho, for 64 contexts of 8 branches.
    assert abs(chance["spearman"]) < 3 / np.sqrt(7 * 64)
    assert abs(arm["spearman"]) < 0.15
    assert "cda" in results["random-scorer"]["skipped"]


@pytest.mark.integration
def test_a_run_lists_unstable_branches_as_failures(cart_options):
    action = {"axes": {"push": {}}, "actuators": {"motor": "where(push > 0.9, 1e9, push)"}}
    benchmark = {"source": "mjcf", "name": "cart", "options": cart_options(action=action)}
    result = wp.evaluate("oracle", benchmark, contexts=16, metrics="ade")
    result = result.summary["results"]["cart"]["oracle"]
    assert result["failures"]
    assert all("unstable" in failure["kind"] for failure in result["failures"])
    assert result["metrics"]["ade"]["mean"] == 0
