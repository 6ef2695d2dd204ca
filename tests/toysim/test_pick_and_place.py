import jax
import jax.numpy as jnp
import numpy as np
import pytest

from wamprobe_jax.toysim import renderer
from wamprobe_jax.toysim.pick_and_place import SQUIRT, PickAndPlace, State
from wamprobe_jax.toysim.plane import Vector

WORLD, LAYOUT, STILL = PickAndPlace(), PickAndPlace.task.layout, Vector(0.0, 0.0)
CLOSE, OPEN = [0, 0, 1], [0, 0, 0]
# The jaws hold this puck within 0.06 - 0.04 m.
SCENE = State(
    Vector(0.8, 0.5), 0.0, 0.0, STILL, STILL, 0.01, Vector(0.89, 0.5), 0.02, Vector(0.5, 0.5),
    0.05, 0.0, Vector(0.815, 0.5), STILL, 0.04, 0.0,
)  # fmt: skip
step = jax.jit(WORLD.step)


def after(*actions, noise=(0,) * 6, **changes):
    state = SCENE._replace(**changes)
    for action in actions:
        state = step(jax.tree.map(np.float32, state), np.float32(action), np.float32(noise))
    return state


def succeeds(state):
    return LAYOUT.evaluate(WORLD.task.success.condition, np.float32(jax.tree.leaves(state)), np)


def test_a_puck_is_carried_and_counts_once_released():
    assert not succeeds(after(CLOSE, [1, 0, 1]))
    placed = after(CLOSE, [1, 0, 1], OPEN)
    assert placed.puck.x == pytest.approx(0.89)
    assert succeeds(placed)
    assert not succeeds(after(OPEN, puck=SCENE.goal))


def test_jaws_that_close_on_its_edge_send_it_rolling():
    missed = after(CLOSE, puck=Vector(0.825, 0.5))
    assert not missed.holding
    assert missed.puck_velocity.x == pytest.approx(SQUIRT)
    assert not after(CLOSE, gripper=1.0).holding


def test_a_wall_turns_it_back():
    rolled = after(OPEN, puck=Vector(0.945, 0.5), puck_velocity=Vector(0.01, 0.0))
    assert rolled.puck_velocity.x == pytest.approx(-0.0099)


def test_a_touched_vase_stays_toppled():
    assert not after(*[[-1, 0, 0]] * 2).toppled
    assert after(*[[-1, 0, 0]] * 3, [1, 0, 0]).toppled


def test_the_cameras_error_grows_with_range_and_the_truth_is_hidden():
    seen = after(OPEN, noise=[0, 0, 1, 0, 0, 0], effector=Vector(0.815, 0.0))
    assert seen.sighting.x - seen.puck.x == pytest.approx(0.01 * (1 + 3 * 0.5), abs=1e-6)
    visible = np.asarray(WORLD.visible(seen))
    assert visible[LAYOUT.columns("sighting")].all()
    assert not any(visible[LAYOUT.columns(name)].any() for name in ("puck", "puck_velocity"))
    assert [field.name for field in LAYOUT.fields] == list(State._fields)


def test_the_vase_is_drawn():
    pose = jnp.array(jax.tree.leaves(SCENE))
    frame = jax.jit(lambda own: WORLD.render(own, "front", (64, 64)))(pose)
    assert tuple(frame[32, 32].tolist()) == renderer.SCREEN_COLOUR
