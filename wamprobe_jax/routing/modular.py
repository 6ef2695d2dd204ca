"""Sense, plan, act: average some frames, propose a grasp, and move there round the vase.

Averaging beats a blurred camera and planning avoids the vase, but both take the puck to be at rest.
"""

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.routing.families import KEEP, Family, Phase, Step, View
from wamprobe_jax.routing.pick_and_place import after_carry, after_grasp, began_far, points
from wamprobe_jax.toysim.base import steer
from wamprobe_jax.toysim.pick_and_place import BERTH, detour
from wamprobe_jax.toysim.plane import Vector, heading, select
from wamprobe_jax.toysim.renderer import EFFECTOR_RADIUS

FIRST_FRAMES, MOST_FRAMES, WANTED_ERROR = 6, 20, 0.008
STAND_OFF, APPROACHES = 0.04, 8
ARRIVED = 0.01


def _proposal(view: View) -> jax.Array:
    """The nearest point to start the grasp from that is on the table and clear of the vase."""
    hand, vase = points(view.observation, "effector", "vase")
    angles = jnp.linspace(0, 2 * np.pi, APPROACHES, endpoint=False)
    ring = Vector(*view.notes["estimate"]) + heading(angles) * STAND_OFF
    ring = Vector(jnp.clip(ring.x, 0, 1), jnp.clip(ring.y, 0, 1))
    room = (ring - vase).length - view.observation["vase_radius"][0] - EFFECTOR_RADIUS - BERTH
    best = jnp.argmin((ring - hand).length + 10 * jnp.maximum(-room, 0))
    return jnp.stack([jnp.asarray(ring.x), jnp.asarray(ring.y)], 1)[best]


def _act(view: View) -> Step:
    seen, step = view.observation, view.step
    perceives, proposes, approaches, grasps, carries = (view.phase == phase for phase in Phase)
    hand, goal, vase = points(seen, "effector", "goal", "vase")

    # A grasp begins with a second look from close by, which lasts as long as the blur calls for.
    needed = jnp.clip(jnp.ceil((seen["blur"][0] / WANTED_ERROR) ** 2), 1, MOST_FRAMES)
    frames = jnp.where(grasps, needed, FIRST_FRAMES)
    looks = (perceives | grasps) & (step < frames)
    total = view.memory[1:] + jnp.where(looks, seen["sighting"], 0)
    has_looked = looks & (step == frames - 1)
    estimate = jnp.where(has_looked, total / frames, view.notes["estimate"])
    pregrasp = jnp.where(proposes, _proposal(view), view.notes["pregrasp"])

    target = select(carries, goal, Vector(*jnp.where(approaches, pregrasp, estimate)))
    waits, has_arrived = looks & ~has_looked, (target - hand).length < ARRIVED
    way = select(waits, Vector(0.0, 0.0), detour(hand, target, vase, seen["vase_radius"][0]))
    grips = jnp.where(carries, ~has_arrived, grasps & ~waits & has_arrived)
    hand_overs = [
        jnp.where(has_looked, Phase.PROPOSE, KEEP),
        jnp.asarray(Phase.PRE_MANIPULATE),
        jnp.where(has_arrived, Phase.PERFORM, KEEP),
        after_grasp(view, step > 0),
        after_carry(view),
    ]
    return Step(
        steer(way, grips),
        jnp.stack(hand_overs)[view.phase],
        {"estimate": estimate, "pregrasp": pregrasp},
        jnp.append(began_far(view), total),
    )


MODULAR = Family("modular", _act, memory=3, traceable=True)
