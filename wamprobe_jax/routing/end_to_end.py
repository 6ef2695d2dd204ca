"""A network from sensors to actions, cloned from the world's expert.

It reacts to every frame, so it can chase a rolling puck. It has no memory and no planner.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.models.learned.layers import Mlp
from wamprobe_jax.routing.batches import in_batches
from wamprobe_jax.routing.cloning import cloning_loss
from wamprobe_jax.routing.families import KEEP, PHASES, Family, Phase, Step, View
from wamprobe_jax.routing.pick_and_place import (
    NEAR,
    PICK_AND_PLACE,
    after_carry,
    after_grasp,
    began_far,
    points,
)
from wamprobe_jax.routing.problem import Fields
from wamprobe_jax.routing.states import scenes
from wamprobe_jax.training.loop import Progress, fit

NETWORK = Mlp(64, 3, 3)
DEMONSTRATION_STEPS = 56
SHAKE = 0.2
"""The noise on a demonstration's motion, so that it also shows how to recover."""


def _inputs(seen: Fields) -> jax.Array:
    """Positions from the hand, both coarse and fine, and the rest, all of about unit size."""
    offsets = jnp.concatenate([seen[n] - seen["effector"] for n in ("sighting", "goal", "vase")])
    sizes = [100 * seen[name] for name in ("flow", "blur")]
    radii = [30 * seen[f"{name}_radius"] - 1 for name in ("puck", "goal", "vase")]
    flags = [2 * seen[name] - 1 for name in ("holding", "gripper")]
    # How far the vase lies to the left of the lines to the puck and to the tray.
    hand, vase, *ends = points(seen, "effector", "vase", "sighting", "goal")
    asides = jnp.array([(vase - hand).dot((end - hand).unit.left) for end in ends])
    fine = [2 * jnp.tanh(20 * offsets[:4]), 2 * jnp.tanh(8 * asides), jnp.tanh(50 * asides)]
    return jnp.concatenate([5 * offsets, *fine, *sizes, *radii, *flags])


@jax.jit
def _demonstrate(state: Any, observation: jax.Array, noise: jax.Array) -> Any:
    """`[N, T, ...]` inputs, the expert's actions, and which steps came before the episode's end."""
    problem, notes = PICK_AND_PLACE, jnp.zeros((len(observation), PICK_AND_PLACE.notes_size))

    def step(carry: Any, draws: jax.Array) -> Any:
        state, observation, is_open = carry
        inputs = jax.vmap(lambda *row: _inputs(problem.named(*row)[0]))(observation, notes)
        action = problem.simulator.expert_actions(state, 1)[:, 0]
        # The jaws obey half of the time, which gives more examples near a grasp and a release.
        jaws = jnp.where(
            draws[:, 2] > 0, action[:, 2], problem.layout.no_op(observation, jnp)[:, 2]
        )
        shaken = jnp.column_stack([action[:, :2] + SHAKE * draws[:, :2], jaws])
        moved = problem.simulator.advance(state, shaken[:, None])
        truth = moved.states[:, 0]
        ends = problem.judge(jnp.concatenate([truth, notes], 1), jnp)[:, 2:].any(1)
        after = (moved.state, jnp.where(moved.visible[:, 0], truth, 0), is_open & ~ends)
        return after, (inputs, action, is_open)

    first = (state, observation, jnp.ones(len(observation), bool))
    steps = jax.lax.scan(step, first, noise.swapaxes(0, 1))[1]
    return jax.tree.map(lambda array: array.swapaxes(0, 1), steps)


def _loss(params: Any, batch: tuple[jax.Array, jax.Array], key: jax.Array) -> jax.Array:
    return cloning_loss(jnp.asarray(NETWORK.apply(params, batch[0])), batch[1])


def _act(params: Any, view: View) -> Step:
    """The network gives every action. Rules say only when a call is over."""
    outputs = jnp.asarray(NETWORK.apply(params, _inputs(view.observation)))
    hand, sighting = points(view.observation, "effector", "sighting")
    # An approach spans perceive and pre-manipulate, and needs no proposal.
    after_approach = jnp.where((sighting - hand).length < NEAR, Phase.PERFORM, KEEP)
    hand_over = jnp.select(
        [view.phase == Phase.POST_MANIPULATE, view.phase == Phase.PERFORM],
        [after_carry(view), after_grasp(view, view.step > 0)],
        after_approach,
    )
    estimate = jnp.where(hand_over == KEEP, view.notes["estimate"], view.observation["sighting"])
    action = jnp.append(outputs[:2], outputs[2] > 0)
    return Step(action, hand_over, {"estimate": estimate}, began_far(view))


UNTRAINED = Family(
    "end-to-end",
    functools.partial(_act, {}),
    [phase for phase in PHASES if phase != "propose"],
    memory=1,
    traceable=True,
)
"""Its name and phases, for checks that come before training. With no weights it cannot act."""


def end_to_end(
    *,
    demonstrations: int = 2048,
    steps: int = 6000,
    seed: int = 0,
    progress: Progress | None = None,
) -> Family:
    """Train the family by behaviour cloning, on training scenes that serve nothing else."""
    starts = scenes(PICK_AND_PLACE, "train", demonstrations, seed, "demonstrations")
    shape = (demonstrations, DEMONSTRATION_STEPS, 3)
    noise = np.random.default_rng(seed).standard_normal(shape, np.float32)
    inputs, actions, valid = in_batches(
        lambda batch, _: _demonstrate(*batch), (starts.state, starts.observation, noise)
    )
    params = jax.jit(NETWORK.init)(jax.random.key(seed), inputs[0, 0])
    data = (inputs[valid], actions[valid])
    params = fit(_loss, params, data, steps=steps, seed=seed, progress=progress).params
    return dataclasses.replace(UNTRAINED, act=functools.partial(_act, params))
