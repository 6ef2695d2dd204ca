"""A point that moves to a goal."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from wamprobe_jax.core.layout import ActionSpec, Field, Layout
from wamprobe_jax.core.task import Criterion, Kinematics, Task

GAIN = 0.075
TASK = Task(
    name="pointmass",
    layout=Layout(
        (Field("effector", 2, "effector", low=(0, 0), high=(1, 1)), Field("goal", 2, "setting")),
        ActionSpec("planar-delta", ("x", "y"), (-1.0, -1.0), (1.0, 1.0), usual_range=2 / 3),
    ),
    reward="-distance(effector, goal)",
    success=Criterion("within-5cm", "distance(effector, goal) < 0.05"),
    kinematics=Kinematics("effector", (0, 1), GAIN, 0.15, 0.3),
)


class State(NamedTuple):
    x: jax.Array
    y: jax.Array
    goal_x: jax.Array
    goal_y: jax.Array


@dataclass(frozen=True)
class PointMass:
    task = TASK
    version = 1
    history = 4
    noise_size = 0
    phases = ("free",)
    cameras = {}
    tracker = None

    def reset(self, key, split):
        return State(*jax.random.uniform(key, (4,), jnp.float32, 0.1, 0.9))

    def step(self, state, action, noise):
        x, y = state.x + GAIN * action[0], state.y + GAIN * action[1]
        return state._replace(x=jnp.clip(x, 0, 1), y=jnp.clip(y, 0, 1))

    def observe(self, state):
        return jnp.stack(state)

    pose = observe

    def visible(self, state):
        return jnp.ones(4, bool)

    def lead_in(self, state):
        return jnp.zeros(2)

    def expert(self, state):
        return jnp.clip(jnp.stack([state.goal_x - state.x, state.goal_y - state.y]) / GAIN, -2 / 3, 2 / 3)

    def phase(self, state):
        return jnp.int32(0)
