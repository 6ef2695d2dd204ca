"""The action branches of a context, made from its expert's actions."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.layout import ActionSpec
from wamprobe_jax.core.suite import EXPERT, FAMILIES
from wamprobe_jax.simulation.draws import uniform

# These differ with every draw, so they can fill any number of branches.
_RANDOM = ("directional", "perturbed", "random_valid", "scaled")


def family_schedule(
    action: ActionSpec, branches: int, chosen: Sequence[str] | None = None
) -> tuple[str, ...]:
    """The family of each branch: `no_op`, `expert`, each other once, then the random ones."""
    known = [name for name in FAMILIES if name != "other"]
    possible = [name for name in known if name != "gripper_toggle" or action.gripper_axes]
    if chosen is None and len(action.motion_axes) == 1:
        possible.remove("orthogonal")
    for name in chosen or ():
        if name not in known:
            raise unknown_name("branch family", name, known)
        if name not in possible:
            raise InputError(f"The family {name!r} needs a gripper, and {action.name!r} has none.")
    first = list(dict.fromkeys(["no_op", "expert", *(possible if chosen is None else chosen)]))
    repeated = [name for name in _RANDOM if name in first]
    if branches > len(first) and not repeated:
        raise InputError(
            f"The families {', '.join(first)} give only {len(first)} different branches, not "
            f"{branches}. Add one of {', '.join(_RANDOM)}."
        )
    return tuple(itertools.islice(itertools.chain(first, itertools.cycle(repeated)), branches))


def _turned_axes(spec: ActionSpec) -> list[tuple[int, ...]]:
    """The planes in which `orthogonal` turns the motion. A gripper's arm turns on the table."""
    axes = spec.motion_axes[:2] if spec.gripper_axes else spec.motion_axes
    return list(zip(axes[::2], axes[1::2], strict=False))


def families_version(spec: ActionSpec) -> int:
    """The version of the families for this action, which a suite's identity holds.

    It is 2 for the actions that version 1 served badly: off centre, or of one axis or many.
    """
    is_centred = np.allclose(spec.span, spec.half_range)
    return 1 if is_centred and len(spec.motion_axes) != 1 and len(_turned_axes(spec)) < 2 else 2


class _Mix(NamedTuple):
    """A family's motion, in usual ranges, as a weighted sum, and where its gripper comes from."""

    expert: float = 0.0
    varied: float = 0.0
    """The expert's motion, times one draw for the branch."""
    turned: float = 0.0
    direction: float = 0.0
    """A random heading, stretched to between half and all of the usual range."""
    heading: float = 0.0
    jitter: float = 0.0
    """A new draw for every step and axis."""
    grip_expert: float = 1.0
    """Gripper commands are measured from the middle of their range."""
    grip_hold: float = 0.0
    grip_jitter: float = 0.0


_MIXES = {
    "no_op": _Mix(grip_expert=0, grip_hold=1),
    "reverse": _Mix(expert=-1),
    "scaled": _Mix(expert=0.5, varied=0.3),
    "orthogonal": _Mix(turned=1),
    "gripper_toggle": _Mix(expert=1, grip_expert=-1),
    "directional": _Mix(direction=1, grip_expert=0, grip_hold=1),
    "perturbed": _Mix(expert=1, heading=0.3, jitter=0.3),
    "random_valid": _Mix(jitter=1, grip_expert=0, grip_jitter=1),
}
_MIX_TABLE = np.array([_MIXES.get(name, _Mix()) for name in FAMILIES], np.float32)


@functools.partial(jax.jit, static_argnames="spec")
def branch_actions(
    spec: ActionSpec,
    keys: jax.Array,
    families: jax.Array,
    expert: jax.Array,
    no_op: jax.Array,
    reach: jax.Array,
) -> jax.Array:
    """[N, K, H, A] actions within the bounds.

    From [N, 2] keys, [K] families, [N, H, A] expert actions and [N, A] no-ops. `reach` scales
    the motion of every branch but the expert's. More branches or steps extend a context's
    actions, and never change the earlier ones.
    """
    count, horizon, size = expert.shape
    expert, hold = expert[:, None], no_op[:, None, None]
    mix = _Mix(*jnp.asarray(_MIX_TABLE)[families].T[:, None, :, None, None])
    is_motion = np.isin(np.arange(size), spec.motion_axes)[None, None, None]
    low, high, half_range = np.array([spec.low, spec.high, spec.half_range], np.float32)[
        :, None, None, None
    ]
    branches = jnp.arange(len(families))
    draws = jax.vmap(lambda words: uniform(words, branches, (horizon + 2) * size))(keys)
    draws = 2 * draws.reshape(count, len(families), horizon + 2, size) - 1
    strength, heading, jitter = draws[:, :, :1, :1], draws[:, :, 1:2] * is_motion, draws[:, :, 2:]

    usual = spec.usual_range * spec.span[None, None, None]
    motion = (expert - hold) / usual
    partner, sign = np.arange(size), np.zeros(size, np.float32)
    for first, second in _turned_axes(spec):
        partner[[first, second]], sign[[first, second]] = (second, first), (-1, 1)
    turned = motion[..., partner] * sign[None, None, None]
    longest = jnp.maximum(jnp.abs(heading).max(-1, keepdims=True), 1e-6)
    moves = (
        motion * (mix.expert + mix.varied * strength)
        + turned * mix.turned
        + heading * (mix.heading + mix.direction * (0.75 + 0.25 * strength) / longest)
        + jitter * mix.jitter
    )
    actions = hold + reach * usual * jnp.clip(moves, -1, 1)
    if spec.gripper_axes:
        middle = (low + high) / 2 * (1 - mix.grip_expert - mix.grip_hold)
        grips = expert * mix.grip_expert + hold * mix.grip_hold + middle
        actions = jnp.where(is_motion, actions, grips + jitter * half_range * mix.grip_jitter)
    is_expert = (families == EXPERT)[None, :, None, None]
    return jnp.clip(jnp.where(is_expert, expert, actions), low, high)
