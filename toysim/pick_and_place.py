"""A hand with a noisy wrist camera moves a puck past a vase and into a tray."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.layout import Field, Layout
from wamprobe_jax.core.suite import Resolution
from wamprobe_jax.core.task import Criterion, Task
from wamprobe_jax.toysim import renderer
from wamprobe_jax.toysim.base import (
    EFFECTOR,
    GRIPPER,
    KINEMATICS,
    PLANAR_WITH_GRIPPER,
    Draws,
    ToyWorld,
    steer,
)
from wamprobe_jax.toysim.plane import Scalar, Vector, heading, select
from wamprobe_jax.toysim.renderer import EFFECTOR_RADIUS

JAW_REACH = 0.06
"""Closing jaws hold a puck that lies wholly within this many metres of the hand's centre."""
SQUIRT = 0.012
"""Metres per step at which a puck leaves jaws that close on its edge."""
DRAG = 0.01
PEN = Vector(0.72, 0.1), Vector(0.95, 0.9)
"""The corners of the low walls that turn a rolling puck back."""
RANGE_BLUR, FLOW_BLUR = 3.0, 0.1
"""The camera's error grows by the first for each metre. The second is its share in a velocity."""
BERTH = 0.03
"""The metres that a planned move leaves between hand and vase."""
HIDDEN = ("puck", "puck_velocity", "lifted")


class State(NamedTuple):
    effector: Vector
    gripper: Scalar
    holding: Scalar
    sighting: Vector
    flow: Vector
    blur: Scalar
    goal: Vector
    goal_radius: Scalar
    vase: Vector
    vase_radius: Scalar
    toppled: Scalar
    puck: Vector
    puck_velocity: Vector
    puck_radius: Scalar
    lifted: Scalar


def detour(start: Vector, target: Vector, vase: Vector, vase_radius: Scalar) -> Vector:
    """The displacement to a target, turned onto the nearer tangent if the vase is in the way.

    >>> way = detour(Vector(0.0, 0.0), Vector(1.0, 0.0), Vector(0.2, -0.01), 0.02)
    >>> round(float(way.x), 2), round(float(way.y), 2)
    (0.89, 0.46)
    """
    way, to_vase, reach = target - start, vase - start, vase_radius + EFFECTOR_RADIUS + BERTH
    along, aside = to_vase.dot(way.unit), to_vase.dot(way.unit.left)
    is_blocked = (along > 0) & (along < way.length) & (jnp.abs(aside) < reach)
    sine = jnp.minimum(reach / to_vase.length, 1)
    turn = jnp.where(aside > 0, -sine, sine)
    tangent = to_vase.unit * jnp.sqrt(1 - sine**2) + to_vase.unit.left * turn
    return select(is_blocked, tangent * way.length, way)


def _with_camera_frame(state: State, noise: jax.Array) -> State:
    """The state with a new camera frame, from four standard normal draws."""
    error = state.blur * (1 + RANGE_BLUR * (state.puck - state.effector).length)
    return state._replace(
        sighting=state.puck + Vector(noise[0], noise[1]) * error,
        flow=state.puck_velocity + Vector(noise[2], noise[3]) * (FLOW_BLUR * error),
    )


def _bounced(position: Scalar, speed: Scalar, low: Scalar, high: Scalar) -> jax.Array:
    """The speed along one axis, turned inwards if the position is past a wall."""
    size = jnp.abs(speed)
    return jnp.where(position < low, size, jnp.where(position > high, -size, speed))


def _flag(name: str) -> Field:
    return Field(name, 1, "other", "flag")


@dataclass(frozen=True)
class PickAndPlace(ToyWorld):
    """Seen from above. The hand passes over the puck, but topples the vase if it touches it.

    The puck's true position and velocity are hidden: `sighting` and `flow` are the camera's
    readings of them. Scenes differ in the camera's `blur`, the sizes, and whether the puck rolls.
    """

    noise: float = 0.03

    task = Task(
        name="pick-and-place",
        layout=Layout(
            (
                EFFECTOR,
                GRIPPER,
                _flag("holding"),
                Field("sighting", 2, scale=0.0),
                Field("flow", 2, "other", "velocity", "m/step", scale=0.0),
                Field("blur", 1, "setting", "scalar"),
                Field("goal", 2, "setting"),
                Field("goal_radius", 1, "setting", "scalar"),
                Field("vase", 2, "setting"),
                Field("vase_radius", 1, "setting", "scalar"),
                _flag("toppled"),
                Field("puck", 2, "object"),
                Field("puck_velocity", 2, "object", "velocity", "m/step", scale=0.0),
                Field("puck_radius", 1, "setting", "scalar"),
                _flag("lifted"),
            ),
            PLANAR_WITH_GRIPPER,
        ),
        reward="-distance(puck, goal) - distance(effector, puck) - toppled",
        success=Criterion(
            "released-in-tray",
            "lifted > 0.5 and holding < 0.5 and toppled < 0.5"
            " and distance(puck, goal) < goal_radius",
            when="any",
        ),
        instruction="Put the puck in the tray, and do not touch the vase.",
        kinematics=KINEMATICS,
    )
    history = 1
    noise_sources = 6
    phases = ("free", "held")
    tracker = None

    @property
    def noise_size(self) -> int:
        """The camera is noisy even if the motion is not."""
        return self.noise_sources

    def reset(self, key: jax.Array, split: str) -> State:
        draws, zero = Draws(key, 19), jnp.float32(0)
        speed = jnp.where(draws.between(0.0, 1.0) < 0.5, draws.between(0.002, 0.012), 0)
        radii = (0.046, 0.05) if split == "ood_object" else (0.03, 0.045)
        vase_radii = (0.09, 0.11) if split == "ood_layout" else (0.04, 0.09)
        state = State(
            effector=Vector(draws.between(0.1, 0.9), draws.between(0.03, 0.1)),
            gripper=zero,
            holding=zero,
            sighting=Vector(zero, zero),
            flow=Vector(zero, zero),
            blur=draws.between(0.003, 0.05),
            goal=Vector(draws.between(0.08, 0.22), draws.between(0.3, 0.85)),
            goal_radius=draws.between(0.02, 0.05),
            vase=Vector(draws.between(0.42, 0.52), draws.between(0.3, 0.8)),
            vase_radius=draws.between(*vase_radii),
            toppled=zero,
            puck=Vector(draws.between(0.75, 0.92), draws.between(0.35, 0.85)),
            puck_velocity=heading(draws.between(0.0, 2 * np.pi)) * speed,
            puck_radius=draws.between(*radii),
            lifted=zero,
        )
        signed = jnp.array([draws.between(-0.9999, 0.9999) for _ in range(4)])
        return _with_camera_frame(state, 2**0.5 * jax.lax.erf_inv(signed))

    def step(self, state: State, action: jax.Array, noise: jax.Array) -> State:
        effector, closed = self.moved(state.effector, action, noise), action[2] > 0.5
        was_held = jnp.greater(state.holding, 0.5)
        motion = select(was_held & closed, effector - state.effector, state.puck_velocity)
        puck = state.puck + motion
        offset, closes = puck - effector, closed & jnp.less(state.gripper, 0.5)
        held = (was_held & closed) | (closes & (offset.length < JAW_REACH - state.puck_radius))
        is_pinched = closes & (offset.length < JAW_REACH + state.puck_radius)

        rolled, (low, high) = state.puck_velocity * (1 - DRAG), PEN
        rolled = select(is_pinched, offset.unit * SQUIRT, rolled)
        velocity = Vector(
            _bounced(puck.x, rolled.x, low.x, high.x), _bounced(puck.y, rolled.y, low.y, high.y)
        )
        touches = (effector - state.vase).length < state.vase_radius + EFFECTOR_RADIUS
        after = state._replace(
            effector=effector,
            gripper=closed.astype(jnp.float32),
            holding=held.astype(jnp.float32),
            toppled=jnp.maximum(state.toppled, touches),
            puck=puck,
            puck_velocity=select(held, Vector(0.0, 0.0), velocity),
            lifted=jnp.maximum(state.lifted, held),
        )
        return _with_camera_frame(after, noise[2:])

    def visible(self, state: State) -> jax.Array:
        fields = self.task.layout.fields
        return jnp.array([field.name not in HIDDEN for field in fields for _ in range(field.size)])

    def lead_in(self, state: State) -> jax.Array:
        return steer(Vector(0.0, 0.0), state.gripper)

    def expert(self, state: State) -> jax.Array:
        """A scripted action. It reads the hidden puck, so it can teach but cannot be routed to."""
        held = jnp.greater(state.holding, 0.5)
        error = select(
            held, state.goal - state.puck, state.puck + state.puck_velocity - state.effector
        )
        is_over = jnp.less(state.gripper, 0.5) & (error.length < JAW_REACH - state.puck_radius)
        grips = jnp.where(held, error.length > 0.7 * state.goal_radius, is_over)
        way = detour(state.effector, state.effector + error, state.vase, state.vase_radius)
        return steer(way, grips)

    def phase(self, state: State) -> jax.Array:
        return jnp.asarray(state.holding, jnp.int32)

    def render(self, pose: jax.Array, camera: str, size: Resolution) -> jax.Array:
        frame = super().render(pose, camera, size)
        fields = renderer.named_fields(self.task.layout, pose)
        grid = renderer.frame_grid(size)
        cover = renderer.disc_cover(grid, Vector(*fields["vase"]), fields["vase_radius"][0])
        colour, share = jnp.array([[renderer.SCREEN_COLOUR]]), jnp.nan_to_num(cover)[..., None]
        return jnp.round(frame * (1 - share) + colour * share).astype(jnp.uint8)
