"""A gripper catches a falling ball and carries it to a goal."""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from wamprobe_jax.core.layout import Field, Layout
from wamprobe_jax.core.task import Contact, Criterion, Task
from wamprobe_jax.toysim.base import (
    EFFECTOR,
    GRIPPER,
    KINEMATICS,
    PLANAR_WITH_GRIPPER,
    TOUCH_MARGIN,
    Draws,
    ToyWorld,
    steer,
)
from wamprobe_jax.toysim.plane import Scalar, Vector, heading, pushed, select
from wamprobe_jax.toysim.renderer import EFFECTOR_RADIUS

GRAVITY = 0.004
"""Metres per step squared. With the drag, a ball falls at most 0.04 m a step."""
DRAG = 0.1
CLOSING_RATE = 0.35
CLOSED = 0.5

GAP = f"distance(effector, ball) - ball_radius - {EFFECTOR_RADIUS}"
GRIP = f"gripper > {CLOSED}"
HELD = f"{GRIP} and {GAP} <= {TOUCH_MARGIN}"


class State(NamedTuple):
    effector: Vector
    gripper: Scalar
    ball: Vector
    ball_velocity: Vector
    goal: Vector
    ball_radius: Scalar
    drift: Vector


def _gap(state: State) -> jax.Array:
    """The distance between the surfaces of ball and gripper, which is negative in an overlap."""
    return (state.ball - state.effector).length - state.ball_radius - EFFECTOR_RADIUS


def _holds(state: State, gripper: Scalar) -> jax.Array:
    return (_gap(state) <= TOUCH_MARGIN) & (gripper > CLOSED)


@dataclass(frozen=True)
class GripperCatch(ToyWorld):
    """Seen from the side. A closed gripper holds a ball that touches it; an open one deflects it.

    A missed ball comes to rest at y = 0, below the effector's reach. `ball_velocity` is that of
    free flight, so it is zero in a grasp and a released ball drops from rest.
    """

    task = Task(
        name="gripper-catch",
        layout=Layout(
            (
                dataclasses.replace(EFFECTOR, low=(0.0, 0.2)),
                GRIPPER,
                Field("ball", 2, "object"),
                Field("ball_velocity", 2, "object", "velocity", "m/step", scale=0.0),
                Field("goal", 2, "setting"),
                Field("ball_radius", 1, "setting", "scalar"),
            ),
            PLANAR_WITH_GRIPPER,
        ),
        reward=(
            f"-distance(ball, goal) - max({GAP}, 0)"
            f" + 0.2 * min(gripper, 1) * exp(-10 * max({GAP}, 0))"
        ),
        success=Criterion("held-within-7cm", f"{HELD} and distance(ball, goal) < 0.07"),
        instruction="Catch the ball and carry it to the goal.",
        kinematics=KINEMATICS,
        contacts=(Contact("ball", "effector", GAP, TOUCH_MARGIN, GRIP),),
    )
    noise_sources = 4
    phases = ("falling", "held")

    def reset(self, key: jax.Array, split: str) -> State:
        draws = Draws(key, 14)
        other_layout = split == "ood_layout"
        radius = draws.between(*((0.07, 0.09) if split == "ood_object" else (0.04, 0.06)))
        ball = Vector(draws.between(0.38, 0.62), draws.between(0.85, 1.0))
        aside = draws.either_side(*((0.3, 0.38) if other_layout else (0.12, 0.28)))
        effector = Vector(ball.x + aside, draws.between(0.35, 0.6))
        goal_aside = draws.either_side(*((0.25, 0.35) if other_layout else (0.0, 0.2)))
        velocity = Vector(draws.between(-0.015, 0.015), draws.between(-0.03, 0.0))
        held = draws.between(0.0, 1.0) < 0.2
        in_hand = effector + heading(draws.between(0.6, 2.54)) * (radius + EFFECTOR_RADIUS)
        slack = draws.between(0.0, 0.3)
        return State(
            effector=effector,
            gripper=jnp.where(held, 1 - slack, slack),
            ball=select(held, in_hand, ball),
            ball_velocity=select(held, Vector(0.0, 0.0), velocity),
            goal=Vector(0.5 + goal_aside, draws.between(0.55, 0.85)),
            ball_radius=radius,
            drift=draws.point(-0.015, 0.015),
        )

    def step(self, state: State, action: jax.Array, noise: jax.Array) -> State:
        effector = self.moved(state.effector, action, noise)
        motion = effector - state.effector
        command = jnp.clip(action[2], 0, 1).astype(jnp.float32)
        gripper = jnp.clip(command, state.gripper - CLOSING_RATE, state.gripper + CLOSING_RATE)

        velocity = state.ball_velocity * (1 - DRAG) - Vector(0.0, GRAVITY)
        flight = self.blown(velocity, noise)
        reach = state.ball_radius + EFFECTOR_RADIUS
        free = state.ball + flight + pushed(state.ball - state.effector, motion - flight, reach)
        landed, held = jnp.less_equal(free.y, 0), _holds(state, gripper)
        free = select(landed, Vector(state.ball.x, 0.0), free)
        return state._replace(
            effector=effector,
            gripper=gripper,
            ball=select(held, state.ball + motion, free),
            ball_velocity=select(held | landed, Vector(0.0, 0.0), velocity),
        )

    def lead_in(self, state: State) -> jax.Array:
        return steer(state.drift, state.gripper)

    def expert(self, state: State) -> jax.Array:
        chase = state.ball + state.ball_velocity * 3.0 - state.effector
        carry = state.goal - state.ball
        return steer(select(_holds(state, state.gripper), carry, chase), _gap(state) < 0.2)

    def phase(self, state: State) -> jax.Array:
        return _holds(state, state.gripper).astype(jnp.int32)
