"""MJX beside C MuJoCo. Each test compiles MJX, which takes seconds."""

import os
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from wamprobe_jax.core.errors import InputError, WamprobeError
from wamprobe_jax.mjx_branches import world as world_module
from wamprobe_jax.mjx_branches.benchmarks import built_in
from wamprobe_jax.simulation.generated import GeneratedBenchmark
from wamprobe_jax.simulation.rollout import WorldSimulator

pytestmark = pytest.mark.integration
figures = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("figures.py"))))
VARIED = {"uniform": {"x": [-0.3, 0.3]}, "joints": {"rail": "x"}}
SCRIPTED = {"axes": {"push": {"expert": "0.5 - cart - speed"}}, "actuators": {"motor": "4 * push"}}


@pytest.fixture
def compiled():
    """The names of the programs that XLA compiles during a test."""
    names = []

    def note(event, duration, fun_name="", **_):
        if event.endswith("backend_compile_duration"):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(note)
    yield names
    jax.monitoring.unregister_event_duration_listener(note)


@pytest.mark.parametrize("name", ["push", "grasp"])
def test_our_scenes_match_c_in_any_order_with_one_program(scene, name, compiled, request):
    if name == "grasp":
        request.getfixturevalue("unchecked")
    _, suite = scene(name)
    states = figures.replay(built_in(name, "mjx"), suite)
    free, contact = figures.position_errors(suite, states)
    assert len(free) >= 5
    assert free.max() < 1e-4
    # Contact amplifies rounding in a few branches. docs/evidence/simulators.md has the spread.
    assert np.median(contact) < 1e-4

    reopened, backwards = built_in(name, "mjx"), np.s_[::-1]
    again = figures.replay(reopened, suite.take(np.s_[15::-1]), backwards)
    np.testing.assert_array_equal(again[::-1, ::-1], states[:16])
    assert sum("rollout" in program for program in compiled) == 1


def test_both_back_ends_draw_the_same_contexts(cart, generate, compiled):
    options = {"start": {**VARIED, "steps": [0, 3]}, "history": 3, "action": SCRIPTED}
    mjx = cart("mjx", **options)
    on_c, on_mjx = generate(cart("c", **options), 40), generate(mjx, 40)
    for name in ("history", "past_actions", "actions", "futures"):
        np.testing.assert_allclose(getattr(on_mjx, name), getattr(on_c, name), atol=1e-5)
    np.testing.assert_array_equal(figures.replay(mjx, on_mjx.take(np.s_[:32])), on_mjx.futures[:32])
    # The comparison with C MuJoCo and the starts share one program.
    assert [sum(word in name for name in compiled) for word in ("rollout", "advance")] == [1, 1]


def test_the_world_serves_wherever_a_toy_does(cart, generate, unchecked):
    options = {"start": VARIED, "history": 2, "action": SCRIPTED, "cameras": {"top": [16, 24]}}
    on_c = generate(cart("c", **options))
    world = cart("mjx", **options).engine.world
    as_toy = next(GeneratedBenchmark("cart", (WorldSimulator(world),), 4).chunks())
    np.testing.assert_allclose(as_toy.futures, on_c.futures, atol=1e-5)
    frames, expected = (suite.history_frames("top", (16, 24)) for suite in (as_toy, on_c))
    assert expected.any()
    np.testing.assert_allclose(frames, expected, atol=2)


@pytest.mark.parametrize(
    ("change", "feature"),
    [
        ({"option": 'noslip_iterations="2"'}, "noslip"),
        ({"option": 'integrator="implicit"'}, "IMPLICIT"),
        (
            {
                "bodies": '<geom type="box" size="1 1 1" pos="0 5 0"/>'
                '<body pos="0 9 0"><freejoint/><geom type="ellipsoid" size="1 2 1"/></body>'
            },
            "ELLIPSOID",
        ),
    ],
)
def test_a_feature_that_mjx_lacks_points_to_c(cart, change, feature):
    with pytest.raises(InputError, match=f"cart.xml .* MJX: it lacks.*{feature}.*--backend c"):
        cart("mjx", **change)
    assert cart("c", **change).recipe["backend"] == "c"


def test_a_large_batch_runs_in_blocks_with_the_same_states(cart, generate, unchecked):
    simulator = cart("mjx")
    suite = generate(cart(), 5)
    state = simulator.restore(suite.snapshots)
    simulator.engine.most_at_once = 3
    np.testing.assert_allclose(
        simulator.rollout(state, suite.actions).states, suite.futures, atol=1e-5
    )
    moved = simulator.advance(state, suite.actions[:, 2])
    np.testing.assert_allclose(moved.states, suite.futures[:, 2], atol=1e-5)


def test_a_batch_that_does_not_fit_is_halved_until_it_does(
    cart, generate, monkeypatch, caplog, unchecked
):
    simulator, suite = cart("mjx"), generate(cart(), 5)
    state, rollout, tried = simulator.restore(suite.snapshots), world_module._rollout, []
    room, problem = 12, "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9 bytes."

    def on_a_small_device(world, most, *arrays):
        tried.append(most)
        if most > room:
            raise jax.errors.JaxRuntimeError(problem)
        return rollout(world, most, *arrays)

    monkeypatch.setattr(world_module, "_rollout", on_a_small_device)
    for _ in range(2):
        states = simulator.rollout(state, suite.actions).states
        np.testing.assert_allclose(states, suite.futures, atol=1e-5)
    assert tried == [40, 20, 10, 10]
    assert "10 branches at a time" in caplog.text
    room = 0
    with pytest.raises(WamprobeError, match="no memory for even one branch"):
        simulator.rollout(state, suite.actions)
    problem = "INTERNAL: another fault"
    with pytest.raises(jax.errors.JaxRuntimeError, match="another fault"):
        simulator.rollout(state, suite.actions)


def test_only_an_accelerators_batch_follows_its_memory(cart, monkeypatch, unchecked):
    def batch(memory):
        monkeypatch.setenv("WAMPROBE_DEVICE_MEMORY", str(memory))
        return cart("mjx").recipe["branches_per_batch"]

    assert batch(2**22) == batch(2**36) == 128
    real, card = jax.local_devices(), [SimpleNamespace(platform="gpu")]
    # The model is placed first, and then the engine asks for the platform.
    answers = iter([real, card] * 3)
    monkeypatch.setattr(world_module, "devices", lambda: next(answers))
    assert 4 * batch(2**22) == batch(2**24) < batch(2**36) == 32_768


def test_the_model_is_put_on_the_chosen_device():
    script = """
import jax, numpy as np
from wamprobe_jax.mjx_branches import built_in

first, second = jax.devices()
with jax.default_device(second):
    simulator = built_in("reach", "mjx")
    assert {device for array in jax.live_arrays() for device in array.devices()} == {second}
state = simulator.scene.reset(np.zeros((1, simulator.scene.draw_count), np.float32), "test", np)
for device in (first, second):
    with jax.default_device(device):
        assert simulator.observe(state).devices() == {device}
"""
    two = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run([sys.executable, "-c", script], env=two, check=True)
