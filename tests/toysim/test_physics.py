"""Cases solved by hand."""

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wamprobe_jax.toysim import blockpush, gripper_catch, occluded_object, pointmass
from wamprobe_jax.toysim.plane import Vector, heading, pushed

STILL = Vector(0.0, 0.0)


def run(world, state, actions):
    for action in actions:
        state = world.step(state, jnp.array(action, jnp.float32), None)
    return state


def assert_at(point, x, y):
    np.testing.assert_allclose([point.x, point.y], [x, y], atol=1e-6)


def block_scene(friction=0.5):
    """The pusher is 0.02 m short of touching."""
    return blockpush.State(Vector(0.35, 0.5), Vector(0.5, 0.5), STILL, 0.08, friction, STILL)


def ball_scene(height, gripper):
    """The ball touches the gripper at a height of 0.6."""
    ball = Vector(0.5, height)
    return gripper_catch.State(Vector(0.5, 0.5), gripper, ball, STILL, STILL, 0.05, STILL)


def test_actions_and_positions_stay_within_their_limits():
    state = pointmass.State(Vector(0.5, 0.1), STILL, 0.05, STILL)
    assert_at(run(pointmass.PointMass(), state, [(5, -1)] * 2).effector, 0.65, 0)


def test_noise_adds_to_the_command():
    state = pointmass.State(Vector(0.5, 0.5), STILL, 0.05, STILL)
    after = pointmass.PointMass(0.1).step(state, jnp.array([0.2, 0]), jnp.array([2.0, -4.0]))
    assert_at(after.effector, 0.53, 0.47)


def test_a_straight_push_moves_the_block_by_the_travel_less_the_gap():
    assert_at(run(blockpush.BlockPush(), block_scene(), [(0.4, 0)] * 3).block, 0.57, 0.5)


def test_a_block_is_never_pulled():
    assert_at(run(blockpush.BlockPush(), block_scene(), [(0.4, 0), (-1, 0)]).block, 0.51, 0.5)


def test_a_block_follows_inside_the_friction_cone_and_slips_outside_it():
    touching = block_scene()._replace(effector=Vector(0.37, 0.5))
    assert_at(run(blockpush.BlockPush(), touching, [(0.4, 0.12)]).block, 0.53, 0.509)
    slipped = run(blockpush.BlockPush(), touching._replace(friction=0.0), [(0.4, 0.12)])
    assert slipped.block.y < 0.5


@given(st.floats(0, 6.3), st.floats(0, 0.1), st.floats(-0.075, 0.075), st.floats(-0.075, 0.075))
def test_a_pushed_disc_ends_in_touch_on_the_side_where_it_was(angle, gap, x, y):
    offset, approach = heading(angle) * (0.11 + gap), Vector(x, y)
    after = offset - approach + pushed(offset, approach, 0.11, 0.4)
    np.testing.assert_allclose(after.length, max(0.11, (offset - approach).length), atol=1e-6)
    assert after.dot(offset) > 0


def test_a_ball_falls_against_drag_and_rests_on_the_floor():
    world, state = gripper_catch.GripperCatch(), ball_scene(0.3, 0.0)
    assert_at(run(world, state, [(0, 0, 0)] * 2).ball, 0.5, 0.3 - 0.004 - 0.0076)
    landed = run(world, state, [(0, 0, 0)] * 18)
    assert_at(landed.ball, 0.5, 0)
    assert_at(landed.ball_velocity, 0, 0)


def test_the_gripper_closes_in_two_steps_then_carries_and_releases():
    world = gripper_catch.GripperCatch()
    closing = run(world, ball_scene(0.6, 0.0), [(0, 0, 1)])
    assert (closing.gripper, world.phase(closing)) == (pytest.approx(0.35), 0)
    carried = run(world, closing, [(1, -0.4, 1)])
    assert world.phase(carried) == 1
    assert_at(carried.ball, 0.575, 0.57)
    assert_at(run(world, carried, [(1, -0.4, 0)]).ball, 0.575, 0.566)


def test_a_ball_passes_the_screen_and_bounces():
    world, screen = occluded_object.OccludedObject(), occluded_object.Screen(0.4, 0.6)
    state = occluded_object.State(
        STILL, Vector(0.35, 0.05), jnp.float32(0), screen, 0.08, Vector(0.1, -0.02), STILL
    )
    behind, beyond = (run(world, state, [(0, 0)] * steps) for steps in (2, 4))
    assert world.visible(behind).tolist() == [True] * 2 + [False] * 2 + [True] * 4
    assert world.visible(beyond).all()
    assert_at(beyond.ball, 0.75, 0.03)
