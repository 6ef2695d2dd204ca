"""The effector follows a ball that rolls under a screen."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.layout import Field, Layout
from wamprobe_jax.core.task import Criterion, Task
from wamprobe_jax.toysim.base import EFFECTOR, KINEMATICS, PLANAR, Draws, ToyWorld, steer
from wamprobe_jax.toysim.plane import Scalar, Vector


class Screen(NamedTuple):
    """The x of each edge of a band that runs from the top of the arena to its bottom."""

    left: Scalar
    right: Scalar

    def hides(self, ball: Vector) -> jax.Array:
        """1 where the ball's centre is behind the screen, else 0."""
        return (jnp.greater(ball.x, self.left) & jnp.less(ball.x, self.right)).astype(jnp.float32)


class State(NamedTuple):
    effector: Vector
    ball: Vector
    ball_hidden: jax.Array
    screen: Screen
    ball_radius: Scalar
    ball_velocity: Vector
    drift: Vector


def _bounce(position: Scalar, velocity: Scalar) -> tuple[jax.Array, jax.Array]:
    """One coordinate and its velocity, mirrored in the walls at 0 and 1."""
    inside = jnp.clip(position, 0, 1)
    return 2 * inside - position, jnp.where((position - inside) * velocity > 0, -velocity, velocity)


@dataclass(frozen=True)
class OccludedObject(ToyWorld):
    """Seen from above. The ball keeps its speed, which is not observed, and bounces off the walls.

    The effector hovers over the ball and the screen, and touches neither. The first two observed
    steps always show the ball.
    """

    task = Task(
        name="occluded-object",
        layout=Layout(
            (
                EFFECTOR,
                Field("ball", 2, "object"),
                Field("ball_hidden", 1, "object", "flag", unit="1"),
                Field("screen", 2, "setting"),
                Field("ball_radius", 1, "setting", "scalar"),
            ),
            PLANAR,
        ),
        reward="-distance(effector, ball)",
        success=Criterion("over-ball-for-3-steps", "distance(effector, ball) < 0.05", "held", 3),
        instruction="Follow the ball and stay over it.",
        kinematics=KINEMATICS,
    )
    history = 6
    noise_sources = 4
    phases = ("visible", "hidden")
    steps_in_view = (1.5, 7.0)
    """The range of steps from the oldest observed one until the ball reaches the screen."""

    def reset(self, key: jax.Array, split: str) -> State:
        draws = Draws(key, 11)
        other_object = split == "ood_object"
        radius = draws.between(*((0.1, 0.12) if other_object else (0.07, 0.09)))
        speed = draws.either_side(*((0.037, 0.043) if other_object else (0.02, 0.035)))
        half_width = draws.between(*((0.17, 0.21) if split == "ood_layout" else (0.1, 0.15)))
        middle, steps_in_view = draws.between(0.46, 0.54), draws.between(*self.steps_in_view)
        aside = draws.either_side(0.05, 0.2)
        ball = Vector(middle - jnp.sign(speed) * half_width - speed * steps_in_view, 0.5 + aside)
        across = 0.5 - jnp.sign(aside) * draws.between(0.15, 0.3)
        screen = Screen(middle - half_width, middle + half_width)
        return State(
            effector=Vector(draws.between(0.2, 0.8), across),
            ball=ball,
            ball_hidden=screen.hides(ball),
            screen=screen,
            ball_radius=radius,
            ball_velocity=Vector(speed, draws.between(-0.015, 0.015)),
            drift=draws.point(-0.015, 0.015),
        )

    def step(self, state: State, action: jax.Array, noise: jax.Array) -> State:
        ahead = state.ball + self.blown(state.ball_velocity, noise)
        x, velocity_x = _bounce(ahead.x, state.ball_velocity.x)
        y, velocity_y = _bounce(ahead.y, state.ball_velocity.y)
        return state._replace(
            effector=self.moved(state.effector, action, noise),
            ball=Vector(x, y),
            ball_hidden=state.screen.hides(Vector(x, y)),
            ball_velocity=Vector(velocity_x, velocity_y),
        )

    def visible(self, state: State) -> jax.Array:
        always = np.ones(self.task.layout.size, bool)
        always[self.task.layout.columns("ball")] = False
        return (state.ball_hidden == 0) | always

    def expert(self, state: State) -> jax.Array:
        offset = state.ball - state.effector
        steps_ahead = jnp.maximum(1.0, offset.length / 0.06)
        return steer(offset + state.ball_velocity * steps_ahead)

    def phase(self, state: State) -> jax.Array:
        return state.ball_hidden.astype(jnp.int32)
