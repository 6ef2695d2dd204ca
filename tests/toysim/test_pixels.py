"""The renderer, and the tracker that inverts it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.registry import import_object
from wamprobe_jax.toysim import renderer
from wamprobe_jax.toysim.blockpush import BlockPush
from wamprobe_jax.toysim.gripper_catch import GripperCatch
from wamprobe_jax.toysim.occluded_object import OccludedObject
from wamprobe_jax.toysim.pointmass import PointMass
from wamprobe_jax.toysim.tracker import make_tracker

PIXEL = 1.2 / 64
CONTEXTS = 6


def draw(world, state, size=(64, 64)):
    return np.asarray(
        jax.jit(world.render, static_argnums=(1, 2))(np.float32(state), "front", size)
    )


def colour_at(frame, x, y):
    return tuple(frame[int((1.1 - y) / PIXEL), int((x + 0.1) / PIXEL)])


def clip_of(toy, name):
    """A world's tracker, a few contexts, and their frames."""
    world, suite = toy(name)
    suite = suite.take(slice(CONTEXTS))
    frames = suite.future_frames("front", (64, 64), range(1, 13))
    return import_object(world.tracker)(world.task), suite, frames


def degraded(frames, blur, noise):
    blurred = gaussian_filter(frames.astype(np.float32), blur, axes=(3, 4))
    grain = np.random.default_rng(0).standard_normal(frames.shape, np.float32)
    return np.clip(blurred + noise * grain, 0, 255).round().astype(np.uint8)


def test_things_are_drawn_where_they_are_with_y_upwards():
    frame = draw(BlockPush(), [0.2, 0.9, 0.6, 0.3, 0.8, 0.8, 0.08, 0.5])
    assert colour_at(frame, 0.2, 0.9) == renderer.EFFECTOR_COLOUR
    assert colour_at(frame, 0.6, 0.3) == renderer.OBJECT_COLOUR
    assert colour_at(frame, 0.8, 0.8) == renderer.BACKGROUND_COLOUR
    assert max(colour_at(frame, 0.85, 0.8)) < 140


@pytest.mark.parametrize("size", [(64, 64), (96, 160)])
def test_a_disc_has_its_true_area_at_any_size(size):
    frame = draw(PointMass(), [0.413, 0.577, 5, 5, 0.05], size)
    cover = (240 - frame[..., 0].astype(float)) / (240 - renderer.EFFECTOR_COLOUR[0])
    assert frame.shape == (*size, 3)
    # The linear edge adds a twelfth of a pixel squared to the squared radius: 1.2% at 64 pixels.
    assert cover.mean() * 1.2**2 == pytest.approx(np.pi * 0.05**2, rel=0.03)


def test_the_screen_hides_the_ball_but_not_the_effector():
    frame = draw(OccludedObject(), [0.5, 0.8, 0.5, 0.3, 1, 0.35, 0.65, 0.08])
    assert colour_at(frame, 0.5, 0.3) == renderer.SCREEN_COLOUR
    assert colour_at(frame, 0.5, 0.8) == renderer.EFFECTOR_COLOUR


def test_an_open_gripper_shows_a_slot():
    opened, closed = (draw(GripperCatch(), [0.5, 0.5, g, 1, 1, 0, 0, 0, 0, 0.05]) for g in (0, 1))
    assert colour_at(opened, 0.5, 0.5) == renderer.BACKGROUND_COLOUR
    assert colour_at(closed, 0.5, 0.5) == renderer.EFFECTOR_COLOUR


def test_what_is_not_finite_is_not_drawn():
    frame = draw(BlockPush(), [np.nan, 0.5, np.inf, 0.5, 1e30, 0.5, 0.08, 0.5])
    assert (frame == 240).all()


def test_an_unknown_camera_is_named():
    with pytest.raises(InputError, match="front"):
        PointMass().render(jnp.zeros(5), "frnt", (64, 64))


@pytest.mark.parametrize("name", ["blockpush", "gripper-catch", "occluded-object"])
@pytest.mark.parametrize(("blur", "noise", "pixels"), [(0, 0, 0.1), (1, 0, 0.1), (1, 5, 1)])
def test_tracking_is_within_a_fraction_of_a_pixel(toy, name, blur, noise, pixels):
    tracker, suite, frames = clip_of(toy, name)
    layout = suite.task.layout
    errors = np.asarray(tracker(degraded(frames, blur, noise), suite.initial)) - suite.futures
    assert not errors[..., layout.column_mask("setting")].any()
    for field in layout.scored():
        distance = field.weight * np.linalg.norm(errors[..., layout.columns(field.name)], axis=-1)
        assert np.quantile(distance, 0.95) < pixels * PIXEL, field.name


def test_a_ball_is_followed_while_no_frame_shows_it(toy):
    tracker, suite, frames = clip_of(toy, "occluded-object")
    covered = "ball.x > screen[0] + ball_radius and ball.x < screen[1] - ball_radius"
    covered = suite.task.layout.evaluate(covered, suite.futures, np)
    states = np.asarray(tracker(frames, suite.initial))
    assert covered.mean() > 0.1
    np.testing.assert_allclose(states[covered], suite.futures[covered], atol=0.2 * PIXEL)


def test_a_ball_that_never_comes_out_stays_behind_the_screen(toy):
    tracker, suite, frames = clip_of(toy, "occluded-object")
    frames = frames.copy()
    frames[:, :, 2:] = 240
    states = np.asarray(tracker(frames, suite.initial))[:, :, 2:]
    within = "ball.x >= screen[0] and ball.x <= screen[1]"
    assert suite.task.layout.evaluate(within, states, np).all()


def test_blank_frames_give_the_start_and_any_frames_give_finite_states(toy):
    tracker, suite, frames = clip_of(toy, "gripper-catch")
    start = np.broadcast_to(suite.initial[:, None, None], suite.futures.shape)
    np.testing.assert_array_equal(tracker(np.zeros_like(frames), suite.initial), start)
    static = np.random.default_rng(0).integers(0, 256, frames.shape, np.uint8)
    for junk in (static, np.broadcast_to(np.uint8(renderer.OBJECT_COLOUR), frames.shape)):
        assert np.isfinite(tracker(junk, suite.initial)).all()


def test_float_frames_of_another_shape_with_a_colour_cast_and_holes():
    state = np.float32([0.313, 0.677, 0.8, 0.2, 0.05])
    frame = np.float32(draw(PointMass(), state, (96, 160)) / 255 + [-0.03, 0, 0.03])
    frame[0, :3, 0] = np.nan, np.inf, -np.inf
    found = make_tracker(PointMass.task)(frame[None, None, None], np.zeros((1, 5)))
    np.testing.assert_allclose(found[0, 0, 0, :2], state[:2], atol=0.1 * PIXEL)


@pytest.mark.parametrize(
    ("shape", "dtype", "message"),
    [
        ((1, 1, 1, 3, 64, 64), np.uint8, "height, width, 3"),
        ((2, 1, 1, 64, 64, 3), np.uint8, "starts"),
        ((1, 1, 1, 64, 64, 3), np.int32, "uint8"),
        ((1, 1, 1, 8, 64, 3), np.uint8, "16 pixels"),
    ],
)
def test_unusable_frames_are_refused(shape, dtype, message):
    with pytest.raises(InputError, match=message):
        make_tracker(PointMass.task)(np.zeros(shape, dtype), np.zeros((1, 5)))
