"""What every back end owes, on a cart whose motion is known by arithmetic."""

import importlib.util
from types import SimpleNamespace

import mujoco
import numpy as np
import pytest

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.suite import EXPERT, NO_OP
from wamprobe_jax.mjx_branches import simulator as simulator_module
from wamprobe_jax.mjx_branches.benchmarks import SCENES, built_in, mjcf
from wamprobe_jax.mjx_branches.scene import State
from wamprobe_jax.simulation.generated import GeneratedBenchmark

slow = pytest.mark.integration
needs_warp = pytest.mark.skipif(not importlib.util.find_spec("warp"), reason="needs warp-lang")
every_back_end = pytest.mark.parametrize(
    "backend",
    ["c", pytest.param("mjx", marks=slow), pytest.param("warp", marks=[slow, needs_warp])],
)


def at_rest(simulator, count=1):
    state = simulator.scene.reset(np.zeros((count, simulator.scene.draw_count)), "test", np)
    return simulator.restore(simulator.snapshot(state))


def held(*pushes, horizon=3):
    return np.repeat(np.float32(pushes)[None, :, None, None], horizon, axis=2)


@every_back_end
def test_each_variant_follows_newton_and_actions_are_bounded(cart, backend):
    variants = {"values": {"mass": [2, 8]}, "geoms": {"cart": {"mass": "mass"}}}
    # With a limit but no possible contact, an elliptic cone crashes plain MJX.
    simulator = cart(backend, variants=variants, option='cone="elliptic"', joint='range="-9 9"')
    draws = np.repeat([[0.0], [0.9]], simulator.scene.draw_count, axis=1)
    state = simulator.restore(simulator.snapshot(simulator.scene.reset(draws, "test", np)))
    rolled = simulator.rollout(state, np.repeat(held(0.5, -7), 2, axis=0))

    # After n semi-implicit Euler steps of h, x = a h^2 n (n + 1) / 2 and v = a h n.
    acceleration, n = np.array([[2, -4]]) / np.array([[2], [8]]), np.array([10, 20, 30])
    expected = acceleration[..., None, None] * np.stack([1e-4 * n * (n + 1) / 2, 0.01 * n], -1)
    np.testing.assert_allclose(rolled.states, expected, rtol=1e-5)
    assert not rolled.unstable.any()
    assert simulator.recipe["backend"] == backend
    assert simulator.recipe["mujoco"] == mujoco.__version__


@every_back_end
def test_unstable_branches_are_flagged_alone_and_quietly(
    cart, backend, tmp_path, monkeypatch, capfd
):
    monkeypatch.chdir(tmp_path)
    # 9e9 N on 0.1 kg passes MuJoCo's limit, so C resets the cart to a state that looks sound.
    # 1e4 N is within that limit, but far past `unstable_speed`.
    force = "where(push > 0.9, 9e9, where(push < -0.9, 1e4, push))"
    simulator = cart(
        backend,
        action={"axes": {"push": {}}, "actuators": {"motor": force}},
        variants={"geoms": {"cart": {"mass": 0.1}}},
    )
    actions = held(0.5, 0.5, -1, np.nan, 0.5)
    actions[0, 1, 1] = 1
    rolled = simulator.rollout(at_rest(simulator), actions)
    states = np.asarray(rolled.states)[0]
    assert rolled.unstable.tolist() == [[False, True, True, True, False]]
    np.testing.assert_array_equal(states[1, 0], states[0, 0])
    assert np.isnan(states[1, 1:]).all()
    np.testing.assert_allclose(states[4, :, 1], [0.5, 1.0, 1.5], rtol=1e-5)
    assert capfd.readouterr() == ("", "")
    assert not (tmp_path / "MUJOCO_LOG.TXT").exists()
    assert mujoco.MjLogConfig.get().logto_console


def test_an_unstable_start_is_masked_and_finite(cart, generate):
    start = {"uniform": {"kick": [0, 2000]}, "velocities": {"rail": "kick"}}
    suite = generate(cart(start=start, history=2), 16)
    failed = suite.unstable.all(1)
    assert 0 < failed.sum() < 16
    np.testing.assert_array_equal(suite.valid.any((1, 2)), ~failed)
    for name in ("futures", "history", "actions", "returns"):
        assert np.isfinite(getattr(suite, name)).all()


def test_controls_may_follow_the_state(cart):
    simulator = cart(action={"axes": {"push": {}}, "actuators": {"motor": "20 * (push - speed)"}})
    speeds = simulator.rollout(at_rest(simulator), held(0.3)).states[0, 0, :, 1]
    # 20 N per m/s for 0.1 s on 2 kg closes the whole difference in one step.
    np.testing.assert_allclose(speeds, 0.3, rtol=1e-6)


def test_an_actuator_with_several_inputs_does_not_shift_the_next(cart_options, tmp_path):
    options = cart_options(
        bodies='<body pos="0 9 0"><joint name="ball" type="ball"/><geom size="1"/></body>'
    )
    path = tmp_path / "cart.xml"
    path.write_text(path.read_text().replace("<motor", '<orientation joint="ball" kp="1"/><motor'))
    simulator = mjcf("c", **options)
    assert simulator.scene.model.nu > 2
    speeds = simulator.rollout(at_rest(simulator), held(1)).states[0, 0, :, 1]
    np.testing.assert_allclose(speeds, [0.2, 0.4, 0.6], rtol=1e-6)


def test_a_snapshot_in_mid_grasp_resumes_exactly_with_a_warm_started_solver(scene, tmp_path):
    path = tmp_path / "grasp.xml"
    path.write_text((SCENES / "grasp.xml").read_text().replace('"disable"', '"enable"'))
    simulator, (_, suite) = built_in("grasp", "c", scene_path=path), scene("grasp")
    suite = suite.take(np.flatnonzero(np.isin(suite.contexts.phases, ["grasp", "lift"])))
    start, actions = simulator.restore(suite.snapshots), suite.actions[:, EXPERT]
    midway = simulator.snapshot(simulator.advance(start, actions[:, :1]).state)
    end = simulator.advance(simulator.restore(midway), actions[:, 1:]).state
    unbroken = simulator.rollout(start, actions[:, None])
    np.testing.assert_array_equal(simulator.observe(end), unbroken.states[:, 0, -1])


def test_the_history_leads_to_the_start(cart, generate):
    suite = generate(cart(history=3, start={"steps": [0, 5]}), 32)
    speeds, pushes = suite.history[..., 1], suite.past_actions[..., 0]
    np.testing.assert_allclose(np.diff(speeds), 0.2 * pushes, atol=1e-6)
    # The wander is the same in every lead step, so the oldest speed counts them.
    assert set(np.round(speeds[:, 0] / (0.2 * pushes[:, 0])).tolist()) == set(range(6))


def test_a_context_does_not_depend_on_its_batch_or_threads(cart, generate):
    simulator = cart(start={"steps": [0, 5], "uniform": {"x": [0, 1]}, "joints": {"rail": "x"}})
    usual = generate(simulator, 7)
    simulator.engine.branches_per_batch, simulator.engine.threads = 16, 1
    np.testing.assert_array_equal(generate(simulator, 7).futures, usual.futures)


def test_without_a_script_the_expert_is_the_best_of_some_held_actions(cart, generate):
    suite = generate(cart(), 32)
    expert = suite.actions[:, EXPERT, :, 0]
    assert (expert == expert[:, :1]).all()
    # One random push beats standing still under half the time.
    assert (suite.returns[:, EXPERT] > suite.returns[:, NO_OP]).mean() > 0.9


def test_a_scene_needs_no_reward(cart, generate):
    suite = generate(cart(reward=None))
    assert suite.returns is None
    assert np.abs(suite.futures[:, EXPERT]).max() > 0


def test_the_identity_follows_the_content_and_not_the_path(cart, cart_options, tmp_path):
    def identity(simulator):
        return GeneratedBenchmark("cart", (simulator,)).info.identity

    first, moved = identity(cart()), tmp_path / "elsewhere" / "cart.xml"
    moved.parent.mkdir()
    moved.write_bytes(
        b"\xef\xbb\xbf" + (tmp_path / "cart.xml").read_bytes().replace(b"\n", b"\r\n")
    )
    assert identity(cart(scene_path=moved)) == first
    assert identity(cart(option='viscosity="0.1"')) != first
    assert identity(cart(start={"wander": 0.1})) != first


@pytest.mark.parametrize(("platform", "backend"), [("cpu", "c"), ("gpu", "mjx"), ("tpu", "mjx")])
def test_the_default_back_end_follows_the_device(monkeypatch, platform, backend):
    monkeypatch.setattr(simulator_module, "devices", lambda: [SimpleNamespace(platform=platform)])
    assert simulator_module.default_backend() == backend


def test_wrong_snapshots_and_actions_are_refused(cart):
    simulator = cart()
    state = at_rest(simulator)
    with pytest.raises(InputError, match="Use those that this scene made"):
        simulator.restore(simulator.snapshot(state)[:, 8:])
    with pytest.raises(InputError, match="damaged"):
        simulator.restore(simulator.snapshot(State(state.physics, state.drawn + 3)))
    with pytest.raises(InputError, match=r"takes actions \[N, K, H, 1\] with N = 1"):
        simulator.rollout(state, np.zeros((1, 2, 3, 2)))
