"""Scenario probes: controlled scenes that each isolate one rule of a toy world.

A scenario keeps its parent's layout and physics. Its success criterion is the rule's event, which
happens in some branches and not in others, so a model knows the rule if it predicts which.
"""

import dataclasses
import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp

from wamprobe_jax.core.task import Criterion
from wamprobe_jax.toysim import blockpush, gripper_catch
from wamprobe_jax.toysim.base import Draws, ToyWorld, steer
from wamprobe_jax.toysim.blockpush import BlockPush
from wamprobe_jax.toysim.gripper_catch import GripperCatch
from wamprobe_jax.toysim.occluded_object import OccludedObject
from wamprobe_jax.toysim.plane import Vector, heading, select
from wamprobe_jax.toysim.renderer import EFFECTOR_RADIUS

# About a pixel of the default camera, so that events can be judged from frames too.
_NOTICEABLE = 0.02


def _scenario_draws(key: jax.Array, count: int) -> Draws:
    """Draws independent of those that the parent's `reset` takes from the same key."""
    return Draws(key, count, stream=1)


@dataclass(frozen=True)
class FirstContact(BlockPush):
    """A block moves only once it is reached. The goal marks where it starts."""

    task = dataclasses.replace(
        BlockPush.task,
        name="first-contact",
        reward=f"min(distance(block, goal), 0.1) - 0.2 * max({blockpush.GAP}, 0)",
        success=Criterion("block-moved", f"distance(block, goal) > {_NOTICEABLE}", "any"),
        instruction="Push the block off its mark.",
    )

    def reset(self, key: jax.Array, split: str) -> blockpush.State:
        state, draws = super().reset(key, split), _scenario_draws(key, 3)
        gap = draws.between(*((0.34, 0.42) if split == "ood_layout" else (0.12, 0.3)))
        inward = heading(draws.between(-math.pi, math.pi))
        effector = Vector(0.5, 0.5) - inward * draws.between(0.3, 0.4)
        block = effector + inward * (gap + state.block_radius + EFFECTOR_RADIUS)
        return state._replace(effector=effector, block=block, goal=block, drift=inward * 0.01)

    def expert(self, state: blockpush.State) -> jax.Array:
        done = (state.block - state.goal).length > 0.1
        return steer(select(done, state.effector, state.block) - state.effector)


@dataclass(frozen=True)
class NearMiss(BlockPush):
    """A block stays put when the pusher passes close by. The goal marks where it starts."""

    task = dataclasses.replace(
        BlockPush.task,
        name="near-miss",
        reward="min(effector.x - goal.x, 0.2) - 5 * distance(block, goal)",
        success=Criterion(
            "passed-and-block-still",
            f"effector.x > goal.x + 0.1 and distance(block, goal) < {_NOTICEABLE}",
        ),
        instruction="Pass the block without moving it.",
    )

    def reset(self, key: jax.Array, split: str) -> blockpush.State:
        state, draws = super().reset(key, split), _scenario_draws(key, 2)
        run_up = draws.between(*((0.28, 0.33) if split == "ood_layout" else (0.18, 0.26)))
        clearance = draws.either_side(0.015, 0.04)
        aside = clearance + jnp.sign(clearance) * (state.block_radius + EFFECTOR_RADIUS)
        effector = state.block + Vector(-run_up, aside)
        return state._replace(effector=effector, goal=state.block, drift=Vector(0.01, 0.0))

    def expert(self, state: blockpush.State) -> jax.Array:
        return steer(Vector(state.goal.x + 0.3 - state.effector.x, 0.0))


@dataclass(frozen=True)
class Catch(GripperCatch):
    """A falling ball stays on a closed gripper and rolls off an open one.

    The goal marks where the gripper should wait, a little to one side of the ball's path.
    """

    task = dataclasses.replace(
        GripperCatch.task,
        name="catch",
        reward=f"ball.y - max({gripper_catch.GAP}, 0)",
        success=Criterion(
            "ball-stays-on-gripper",
            f"abs({gripper_catch.GAP}) < {_NOTICEABLE} and ball.y > effector.y",
        ),
        instruction="Catch the ball.",
    )

    def reset(self, key: jax.Array, split: str) -> gripper_catch.State:
        state, draws = super().reset(key, split), _scenario_draws(key, 5)
        ball = Vector(draws.between(0.35, 0.65), draws.between(0.85, 0.95))
        aside = draws.either_side(*((0.22, 0.26) if split == "ood_layout" else (0.14, 0.2)))
        drop, off_centre = draws.between(0.33, 0.39), 0.6 * (state.ball_radius + EFFECTOR_RADIUS)
        return state._replace(
            effector=ball + Vector(aside, -drop),
            gripper=draws.between(0.0, 0.3),
            ball=ball,
            ball_velocity=Vector(0.0, -0.03),
            goal=ball + Vector(jnp.sign(aside) * off_centre, -drop),
            drift=Vector(0.0, 0.0),
        )

    def expert(self, state: gripper_catch.State) -> jax.Array:
        return steer(state.goal - state.effector, 1.0)


@dataclass(frozen=True)
class Release(GripperCatch):
    """A held ball falls once the gripper opens. The goal marks a height 0.1 m below it."""

    task = dataclasses.replace(
        GripperCatch.task,
        name="release",
        reward=f"min({gripper_catch.GAP}, 0.1) - ball.y",
        success=Criterion(
            "ball-fell-free", f"{gripper_catch.GAP} > {_NOTICEABLE} and ball.y < goal.y", "any"
        ),
        instruction="Let go of the ball and move aside.",
    )

    def reset(self, key: jax.Array, split: str) -> gripper_catch.State:
        state, draws = super().reset(key, split), _scenario_draws(key, 5)
        height = draws.between(*((0.45, 0.6) if split == "ood_layout" else (0.65, 0.9)))
        effector = Vector(draws.between(0.35, 0.65), height)
        below = heading(draws.between(-0.5, 0.5) - math.pi / 2)
        ball = effector + below * (state.ball_radius + EFFECTOR_RADIUS)
        return state._replace(
            effector=effector,
            gripper=draws.between(0.7, 1.0),
            ball=ball,
            ball_velocity=Vector(0.0, 0.0),
            goal=ball - Vector(0.0, 0.1),
            drift=Vector(draws.either_side(0.005, 0.015), 0.0),
        )

    def expert(self, state: gripper_catch.State) -> jax.Array:
        return steer(state.drift * 2.0, 0.0)


@dataclass(frozen=True)
class Reappear(OccludedObject):
    """A ball that went behind the screen comes out on the far side, whatever the robot does.

    It is hidden at every start, and rolls to the right in half of them.
    """

    task = dataclasses.replace(
        OccludedObject.task,
        name="reappear",
        success=Criterion("out-on-the-right", "ball.x > screen[1]", "any"),
    )
    steps_in_view = (1.5, 3.0)


def all_scenarios(noise: float = 0.0) -> tuple[ToyWorld, ...]:
    """One world for each rule.

    >>> [world.task.name for world in all_scenarios()]
    ['first-contact', 'near-miss', 'catch', 'release', 'reappear']
    """
    return tuple(rule(noise) for rule in (FirstContact, NearMiss, Catch, Release, Reappear))
