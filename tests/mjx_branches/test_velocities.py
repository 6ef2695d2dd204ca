"""Velocities are scored on request, and the results say when they are not."""

import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import digest
from wamprobe_jax.mjx_branches.benchmarks import built_in


def test_wrong_velocities_cost_the_distance_of_a_step_or_are_noted(cart_options):
    def step(state, action):
        # The cart's true step, by the sums of semi-implicit Euler, with 1 m/s too much speed.
        place, speed, push = state[0], state[1], 2 * action[0]
        return state.at[0].set(place + 0.1 * speed + 55e-4 * push).at[1].add(0.1 * push + 1)

    def scored(**changes):
        options = cart_options(start={"uniform": {"x": [0, 1]}, "joints": {"rail": "x"}}, **changes)
        benchmark = {"source": "mjcf", "backend": "c", "options": options}
        result = wp.evaluate(wp.from_jax(step), benchmark, contexts=4, horizon=1, metrics="ade")
        return result.per_context["ade"].to_numpy(), result.summary["benchmarks"]["cart"]["notes"]

    errors, (note,) = scored()
    np.testing.assert_allclose(errors, 0, atol=1e-6)
    assert "velocities in `speed` are not scored" in note
    assert "score_velocities: true" in note
    errors, notes = scored(score_velocities=True)
    np.testing.assert_allclose(errors, 0.1, rtol=1e-5)
    assert notes == []


def test_a_state_without_velocities_gains_them_all_in_their_fields_scales(scene, generate):
    assert "the state holds none" in scene("push")[0].notes[0]
    simulator = built_in("push", "c", score_velocities=True)
    assert simulator.notes == ()
    # Two slides and a free block, of which 1 rad counts as 3 cm, at 10 Hz.
    weights = simulator.task.layout.fields[-1].weights
    np.testing.assert_allclose(weights, [0.1] * 5 + [0.003] * 3, rtol=1e-5)
    suite = generate(simulator)
    # The pusher's servo reaches 0.3 m/s for each unit of action, unless the block resists.
    misses = (
        suite.futures[..., suite.task.layout.columns("velocities")][..., :2] - 0.3 * suite.actions
    )
    assert np.median(abs(misses)) < 1e-3


def test_a_hinge_takes_its_angles_scale_or_else_its_bodys_size():
    def weights(**fields):
        action = {"axes": {"turn": {"no_op": 0}}, "actuators": {"shoulder": "turn"}}
        fields |= {"rates": {"velocities": ["shoulder", "elbow"]}}
        bare = {"reward": None, "success": None, "action": action}
        simulator = built_in("reach", "c", fields=fields, score_velocities=True, **bare)
        return simulator.task.layout.fields[-1].weights

    shoulder, elbow = weights(angle={"joints": "shoulder", "scale": 0.5})
    assert shoulder == pytest.approx(0.05)
    # The forearm is 0.2 m long, with its mass in the middle.
    assert 0.1 <= elbow / 0.1 <= 0.25


def test_a_fields_own_scale_is_kept(cart):
    fields = {"cart": {"body": "cart", "axes": "x"}, "speed": {"velocities": "rail", "scale": 3}}
    assert cart(fields=fields, score_velocities=True).task.layout.fields[1].weights.tolist() == [3]


def test_the_added_field_needs_its_name(cart):
    with pytest.raises(InputError, match="'velocities' names two"):
        cart(fields={"velocities": {"body": "cart"}}, score_velocities=True)


@pytest.mark.parametrize(
    ("name", "released"),
    [("push", "633e83bacbe4"), ("grasp", "007c35127541"), ("reach", "4d9e59bb8e31")],
)
def test_our_scenes_keep_their_released_descriptions_and_tasks(name, released):
    simulator = built_in(name, "c")
    assert digest([simulator.recipe["parameters"], simulator.task.hash])[:12] == released
