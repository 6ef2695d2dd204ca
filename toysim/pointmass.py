"""A point moves to a goal."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from wamprobe_jax.core.layout import Field, Layout
from wamprobe_jax.core.task import Criterion, Task
from wamprobe_jax.toysim.base import EFFECTOR, KINEMATICS, PLANAR, Draws, ToyWorld, steer
from wamprobe_jax.toysim.plane import Scalar, Vector, heading


class State(NamedTuple):
    effector: Vector
    goal: Vector
    goal_radius: Scalar
    drift: Vector


@dataclass(frozen=True)
class PointMass(ToyWorld):
    """The effector alone. The goal's disc stands in for the object in `ood_object`."""

    task = Task(
        name="pointmass",
        layout=Layout(
            (EFFECTOR, Field("goal", 2, "setting"), Field("goal_radius", 1, "setting", "scalar")),
            PLANAR,
        ),
        reward="-distance(effector, goal)",
        success=Criterion("in-goal", "distance(effector, goal) < goal_radius"),
        instruction="Move to the goal.",
        kinematics=KINEMATICS,
    )

    def reset(self, key: jax.Array, split: str) -> State:
        draws = Draws(key, 7)
        distance = draws.between(*((0.72, 0.84) if split == "ood_layout" else (0.35, 0.7)))
        radius = draws.between(*((0.03, 0.045) if split == "ood_object" else (0.05, 0.08)))
        half_way = heading(draws.between(-math.pi, math.pi)) * (distance / 2)
        room_x, room_y = 0.42 - jnp.abs(half_way.x), 0.42 - jnp.abs(half_way.y)
        middle = Vector(0.5 + draws.between(-room_x, room_x), 0.5 + draws.between(-room_y, room_y))
        return State(middle - half_way, middle + half_way, radius, draws.point(-0.02, 0.02))

    def step(self, state: State, action: jax.Array, noise: jax.Array) -> State:
        return state._replace(effector=self.moved(state.effector, action, noise))

    def expert(self, state: State) -> jax.Array:
        return steer(state.goal - state.effector)
