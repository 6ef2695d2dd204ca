"""The shipped routing problem, and what its two families share."""

import jax
import jax.numpy as jnp

from wamprobe_jax.core.layout import Field
from wamprobe_jax.routing.families import KEEP, Phase, View
from wamprobe_jax.routing.problem import Fields, Problem
from wamprobe_jax.simulation.rollout import WorldSimulator
from wamprobe_jax.toysim.pick_and_place import PickAndPlace
from wamprobe_jax.toysim.plane import Vector

NEAR = 0.1
"""Metres from the puck at which an approach ends, and from the tray at which a carry does."""


def points(fields: Fields, *names: str) -> list[Vector]:
    return [Vector(*fields[name]) for name in names]


def _clearance(start: Vector, end: Vector, seen: Fields) -> jax.Array:
    """How far a straight move would stay from the vase's edge."""
    way, to_vase = end - start, Vector(*seen["vase"]) - start
    nearest = way.unit * jnp.clip(to_vase.dot(way.unit), 0, way.length)
    return (to_vase - nearest).length - seen["vase_radius"][0]


def _features(seen: Fields, notes: Fields) -> jax.Array:
    hand, sighting, flow, goal = points(seen, "effector", "sighting", "flow", "goal")
    lengths = [offset.length for offset in (flow, sighting - hand, goal - hand, goal - sighting)]
    clearances = [_clearance(sighting, end, seen) for end in (hand, goal)]
    scalars = ("blur", "puck_radius", "goal_radius", "vase_radius", "holding", "gripper")
    return jnp.array([*lengths, *clearances, *(seen[name][0] for name in scalars)])


def after_grasp(view: View, has_tried: jax.Array) -> jax.Array:
    """The hand-over of a grasp: onwards if it holds, and back to the start if it missed."""
    holding, closed = (view.observation[name][0] > 0.5 for name in ("holding", "gripper"))
    missed = jnp.where(closed & has_tried, Phase.PERCEIVE, KEEP)
    return jnp.where(holding, Phase.POST_MANIPULATE, missed)


def after_carry(view: View) -> jax.Array:
    """The hand-over with the puck in hand. Carrying it and putting it down are two calls."""
    hand, goal = points(view.observation, "effector", "goal")
    has_arrived = (view.memory[0] > 0) & ((goal - hand).length <= NEAR)
    onwards = jnp.where(has_arrived, Phase.POST_MANIPULATE, KEEP)
    return jnp.where(view.observation["holding"][0] > 0.5, onwards, Phase.PERCEIVE)


def began_far(view: View) -> jax.Array:
    """What `after_carry` needs as the first number of a family's memory."""
    hand, goal = points(view.observation, "effector", "goal")
    return jnp.where(view.step == 0, (goal - hand).length > NEAR, view.memory[0])


PICK_AND_PLACE = Problem(
    WorldSimulator(PickAndPlace()),
    perceived="distance(estimate, puck) < 0.03",
    manipulated="holding > 0.5",
    failure="toppled > 0.5",
    notes=(Field("estimate", 2), Field("pregrasp", 2)),
    max_steps=80,
    max_calls=12,
    features=_features,
)
