"""The action branches of a context, made from its expert's actions."""

import functools
import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.layout import ActionSpec
from wamprobe_jax.core.suite import FAMILIES
from wamprobe_jax.simulation.rollout import as_key

# These differ with every draw, so they can fill any number of branches.
_RANDOM = ("directional", "perturbed", "random_valid", "scaled")


def family_schedule(
    action: ActionSpec, branches: int, chosen: Sequence[str] | None = None
) -> tuple[str, ...]:
    """The family of each branch: `no_op`, `expert`, each other once, then the random ones."""
    known = [name for name in FAMILIES if name != "other"]
    possible = [name for name in known if name != "gripper_toggle" or action.gripper_axes]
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


def _branch(
    spec: ActionSpec,
    key: jax.Array,
    family: jax.Array,
    expert: jax.Array,
    no_op: jax.Array,
    reach: jax.Array,
) -> jax.Array:
    """[H, A] actions of one branch. Motion is measured from the no-op, in usual ranges."""
    horizon, size = expert.shape
    is_motion = np.isin(np.arange(size), spec.motion_axes)[None]
    low, high = np.array([spec.low], np.float32), np.array([spec.high], np.float32)
    usual, hold = spec.usual_range * spec.half_range[None], no_op[None]
    draws = jax.random.uniform(key, (horizon + 2, size), jnp.float32, -1.0, 1.0)
    strength, heading, jitter = draws[:1, :1], jnp.where(is_motion, draws[1:2], 0), draws[2:]

    motion = (expert - hold) / usual
    quarter_turn = np.zeros((size, size), np.float32)
    if len(spec.motion_axes) > 1:
        first, second = spec.motion_axes[:2]
        quarter_turn[first, second], quarter_turn[second, first] = 1, -1
    direction = heading / jnp.maximum(jnp.abs(heading).max(), 1e-6)
    by_family = {
        "no_op": (0.0, hold),
        "reverse": (-motion, expert),
        "scaled": (motion * (0.5 + 0.3 * strength), expert),
        "orthogonal": (jnp.matmul(motion, quarter_turn, precision="highest"), expert),
        "gripper_toggle": (motion, low + high - expert),
        "directional": (direction * (0.75 + 0.25 * strength), hold),
        "perturbed": (motion + 0.3 * heading + 0.3 * jitter, expert),
        "random_valid": (jitter, (low + high + jitter * (high - low)) / 2),
    }
    actions = expert
    for name, (moves, grips) in by_family.items():
        own = jnp.where(is_motion, hold + reach * usual * jnp.clip(moves, -1, 1), grips)
        actions = jnp.where(family == FAMILIES.index(name), own, actions)
    return jnp.clip(actions, low, high)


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

    def context(words: jax.Array, own_expert: jax.Array, own_no_op: jax.Array) -> jax.Array:
        def branch(index: jax.Array, family: jax.Array) -> jax.Array:
            key = jax.random.fold_in(as_key(words), index)
            return _branch(spec, key, family, own_expert, own_no_op, reach)

        return jax.vmap(branch)(jnp.arange(len(families)), families)

    with jax.threefry_partitionable(True):
        return jax.vmap(context)(keys, expert, no_op)
