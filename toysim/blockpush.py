"""A round pusher slides a round block to a goal."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from wamprobe_jax.core.layout import Field, Layout
from wamprobe_jax.core.task import Contact, Criterion, Task
from wamprobe_jax.toysim.base import (
    EFFECTOR,
    GAIN,
    KINEMATICS,
    PLANAR,
    TOUCH_MARGIN,
    USUAL_RANGE,
    Draws,
    ToyWorld,
    steer,
)
from wamprobe_jax.toysim.plane import Scalar, Vector, heading, pushed, select
from wamprobe_jax.toysim.renderer import EFFECTOR_RADIUS

GAP = f"distance(effector, block) - block_radius - {EFFECTOR_RADIUS}"
# Where the pusher belongs. The 0.01 keeps the direction finite when the block is on the goal.
_BEHIND = (
    f"block + (block - goal) * ((block_radius + {EFFECTOR_RADIUS})"
    " / (distance(block, goal) + 0.01))"
)
# The expert walks round the block by this angle a step, and pushes once it is within it.
_TURN = 0.4


class State(NamedTuple):
    effector: Vector
    block: Vector
    goal: Vector
    block_radius: Scalar
    friction: Scalar
    drift: Vector


@dataclass(frozen=True)
class BlockPush(ToyWorld):
    """Quasi-static pushing, seen from above: the block moves only while it is pushed."""

    task = Task(
        name="blockpush",
        layout=Layout(
            (
                EFFECTOR,
                Field("block", 2, "object"),
                Field("goal", 2, "setting"),
                Field("block_radius", 1, "setting", "scalar"),
                Field("friction", 1, "setting", "scalar", unit="1"),
            ),
            PLANAR,
        ),
        reward=f"-distance(block, goal) - 0.2 * distance(effector, {_BEHIND})",
        success=Criterion("block-within-5cm", "distance(block, goal) < 0.05"),
        instruction="Push the block to the goal.",
        kinematics=KINEMATICS,
        contacts=(Contact("block", "effector", GAP, TOUCH_MARGIN),),
    )
    phases = ("free", "contact")

    def reset(self, key: jax.Array, split: str) -> State:
        draws = Draws(key, 10)
        other_object = split == "ood_object"
        radius = draws.between(*((0.1, 0.12) if other_object else (0.06, 0.09)))
        friction = draws.between(*((0.1, 0.2) if other_object else (0.3, 0.6)))
        # The pusher's bearing from the block, where 0 is opposite the goal.
        bearing = draws.either_side(*((1.2, 2.2) if split == "ood_layout" else (0.0, 0.8)))
        angle = draws.between(-math.pi, math.pi)
        forward, inward = heading(angle), heading(angle + bearing)
        block = draws.point(0.38, 0.62) - forward * 0.04
        return State(
            effector=block - inward * (radius + EFFECTOR_RADIUS + draws.between(0.0, 0.14)),
            block=block,
            goal=block + forward * draws.between(0.25, 0.38),
            block_radius=radius,
            friction=friction,
            drift=inward * draws.between(0.0, 0.025) + inward.left * draws.between(-0.01, 0.01),
        )

    def step(self, state: State, action: jax.Array, noise: jax.Array) -> State:
        effector = self.moved(state.effector, action, noise)
        reach = state.block_radius + EFFECTOR_RADIUS
        slide = pushed(
            state.block - state.effector, effector - state.effector, reach, state.friction
        )
        return state._replace(effector=effector, block=state.block + slide)

    def expert(self, state: State) -> jax.Array:
        reach = state.block_radius + EFFECTOR_RADIUS
        to_goal = state.goal - state.block
        forward, inward = to_goal.unit, (state.block - state.effector).unit
        turn = jnp.where(inward.left.dot(forward) < 0, -math.sin(_TURN), math.sin(_TURN))
        around = (inward * math.cos(_TURN) + inward.left * turn) * -(reach + 2 * TOUCH_MARGIN)
        alignment = inward.dot(forward)
        # Inside the friction cone the block follows the pusher, so there is no need to line up.
        sticks = jnp.abs(inward.left.dot(forward)) < state.friction * alignment
        contact = select(sticks, inward, forward) * -reach
        through = contact + forward * jnp.minimum(to_goal.length, GAIN * USUAL_RANGE)
        lined_up = sticks | (alignment > math.cos(_TURN))
        target = state.block + select(lined_up, through, around)
        return steer(select(to_goal.length < 0.02, state.effector, target) - state.effector)

    def phase(self, state: State) -> jax.Array:
        gap = (state.block - state.effector).length - state.block_radius - EFFECTOR_RADIUS
        return (gap <= TOUCH_MARGIN).astype(jnp.int32)
