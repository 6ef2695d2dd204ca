"""`setting_leak`: a prediction must not move with a setting that the physics ignores."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.evaluation.benchmarks import load_benchmark
from wamprobe_jax.runtime.config import BenchmarkConfig
from wamprobe_jax.simulation.rollout import WorldSimulator
from wamprobe_jax.simulation.settings import inert_settings
from wamprobe_jax.toysim import BlockPush, PointMass

SIZES = {"contexts": 2, "branches": 3, "horizon": 4}
"""Of two contexts, each can borrow only from the other."""
MEAN_STEP = 2.5


def scored(models, benchmark="blockpush", metrics=("setting_leak",), **options):
    result = wp.evaluate(models, benchmark, metrics=list(metrics), **(SIZES | options))
    return {key.split("/", 1)[1]: value for key, value in result.scalars().items()}, result


def goals_apart(name, columns):
    goals = np.asarray(wp.suite(name, **SIZES).initial)[:, columns]
    return np.linalg.norm(goals[0] - goals[1])


def found_in(name):
    (simulator,) = load_benchmark(BenchmarkConfig(source=name)).simulators
    return inert_settings(simulator.task, simulator)


def leaky(state, action):
    return state.at[2:4].add(0.02 * state[4:6])


def noisy_with_friction(state, action, key):
    return state.at[2:4].add(state[7] * action + jax.random.normal(key, (2,)))


def test_the_leak_is_the_distance_by_which_the_goal_moves_the_prediction():
    models = [
        "oracle",
        "goal-seeking",
        wp.from_jax(leaky),
        wp.from_jax(noisy_with_friction, key=True),
    ]
    found, _ = scored(models)
    apart = goals_apart("blockpush", slice(4, 6))
    assert found["goal-seeking/setting_leak"] == pytest.approx(0.01 * MEAN_STEP * apart, rel=1e-4)
    assert found["leaky/setting_leak"] == pytest.approx(0.02 * MEAN_STEP * apart, rel=1e-4)
    assert found["oracle/setting_leak"] == found["noisy_with_friction/setting_leak"] == 0


def test_a_setting_that_enters_the_physics_is_left_alone():
    assert found_in("blockpush").names == ("goal",)


def test_only_a_setting_can_be_inert():
    with pytest.raises(InputError, match="role must be 'setting'"):
        wp.Field("block", 2, "object", inert=True)


@pytest.mark.integration
def test_without_a_simulator_only_the_declaration_counts():
    suite = dataclasses.replace(wp.suite("blockpush", **SIZES), origin=None)
    result = wp.evaluate(wp.from_jax(leaky), suite, metrics=["setting_leak"])
    assert "inert=True" in str(result.summary["results"])
    layout = suite.task.layout
    fields = tuple(dataclasses.replace(f, inert=f.name == "goal") for f in layout.fields)
    task = dataclasses.replace(suite.task, layout=dataclasses.replace(layout, fields=fields))
    declared = dataclasses.replace(suite, task=task)
    (leak,) = wp.evaluate(wp.from_jax(leaky), declared, metrics=["setting_leak"]).scalars().values()
    assert leak == pytest.approx(0.02 * MEAN_STEP * goals_apart("blockpush", slice(4, 6)), rel=1e-4)


@dataclasses.dataclass(frozen=True)
class Magnetic(PointMass):
    def step(self, state, action, noise):
        return state._replace(effector=state.effector + (state.goal - state.effector) * 0.01)


@pytest.mark.integration
def test_a_goal_that_pulls_is_no_inert_setting():
    assert inert_settings(Magnetic.task, WorldSimulator(Magnetic())).names == ("goal_radius",)


@pytest.mark.integration
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("gripper-catch", ("goal",)),
        ("occluded-object", ()),
        ("mjx-grasp", ("goal",)),
    ],
)
def test_the_goals_of_the_built_in_worlds_are_inert_and_can_be_redrawn(name, expected):
    found = found_in(name)
    assert found.names == expected
    assert len(found.in_poses) == 2 * len(expected)


@pytest.mark.integration
def test_the_batch_size_changes_nothing():
    whole, single = (scored("goal-seeking", contexts=5, batch_size=n)[0] for n in (5, 2))
    assert whole == pytest.approx(single, rel=1e-6)


class Drawn(wp.Model):
    """Draws the start in every frame, with the block moved by `pull` times the goal."""

    def __init__(self, name, pull):
        self._pull = pull
        self.capabilities = wp.Capabilities(name, future="pixels", inputs=("state", "pixels"))

    def predict_future(self, request):
        start = jnp.asarray(request.observation.states[:, -1])
        moved = start.at[:, 2:4].add(self._pull * start[:, 4:6])
        frames = np.asarray(WorldSimulator(BlockPush()).render(moved, "front", (64, 64)))
        shape = (len(start), 1, *request.actions.shape[1:3], 64, 64, 3)
        future = np.broadcast_to(frames[:, None, None, None], shape)
        return wp.Predictions(request.context_ids, request.branch_ids, future)


@pytest.mark.integration
def test_showing_or_encoding_the_new_goal_is_no_leak():
    models = ["pixel-oracle", "pixel-copy-last", "latent-oracle", Drawn("drawn", 0.1)]
    found, _ = scored(models, metrics=["setting_leak", "setting_leak_pixels"])
    assert found["pixel-oracle/setting_leak"] == pytest.approx(0, abs=1e-6)
    assert found["latent-oracle/setting_leak"] == pytest.approx(0, abs=1e-6)
    assert found["pixel-copy-last/setting_leak_pixels"] == 0
    assert found["drawn/setting_leak_pixels"] > 1e-4
    # The tracker finds the block to within a tenth of a pixel, which is 2 mm.
    apart = goals_apart("blockpush", slice(4, 6))
    assert found["drawn/setting_leak"] == pytest.approx(0.1 * apart, abs=0.002)
