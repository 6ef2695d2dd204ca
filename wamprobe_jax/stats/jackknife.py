"""How much each unit moves a statistic, which gives a BCa interval its acceleration."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from wamprobe_jax.stats import draws
from wamprobe_jax.stats.blocks import map_chunks
from wamprobe_jax.stats.units import Units

# Past this many units, random groups are taken together, to keep the cost linear.
_MAX_GROUPS = 2048
# Random stand-ins for a group within strata. Their own noise adds 1/16 to the variance of the
# influences, and so takes 9% from the acceleration.
_STAND_INS = 16


def influence(
    key: jax.Array,
    evaluate: Callable[[tuple[jax.Array, ...]], jax.Array],
    estimate: jax.Array,
    designs: tuple[Units, ...],
    chunk_size: int,
) -> jax.Array:
    """`[J, M]` centred influences of the units of all samples, each over its sample's size.

    `evaluate` gives `[C, M]` statistics from one `[C, G]` list of units for each sample.
    """

    def of_sample(index: int) -> jax.Array:
        def change(chosen: jax.Array) -> jax.Array:
            lists = [jnp.tile(jnp.arange(design.count), (len(chosen), 1)) for design in designs]
            lists[index] = chosen
            return estimate[None] - evaluate(tuple(lists))

        return _changes(draws.independent_key(key, 0), change, designs[index], chunk_size)

    sampled = [of_sample(index) for index, design in enumerate(designs) if design.count > 1]
    return jnp.concatenate(sampled) if sampled else jnp.zeros_like(estimate)[None]


def _changes(key: jax.Array, change: Callable, units: Units, chunk_size: int) -> jax.Array:
    """Leave out each unit or group. In strata it is replaced, so that rows keep their places."""
    count, starts, sizes = units.count, units.stratum_start, units.stratum_size
    # A group within strata costs an evaluation for each stand-in, so grouping pays only later.
    is_exact = count <= _MAX_GROUPS * (1 if starts is None else _STAND_INS)
    group = 1 if is_exact else math.ceil(count / _MAX_GROUPS)
    order = jnp.arange(count) if is_exact else jax.random.permutation(key, count)

    def left_out(numbers: jax.Array) -> jax.Array:
        position = jnp.arange(count - group)[None]
        kept = order[position + group * (position >= group * numbers[:, None])]
        return change(kept) * (1 - group / count)

    def replaced(numbers: jax.Array) -> jax.Array:
        is_member = jnp.argsort(order)[None] // group == numbers[:, None]

        def by(others: jax.Array) -> jax.Array:
            return change(jnp.where(is_member, others[None], jnp.arange(count)[None]))

        if group == 1:  # all of a stratum get one stand-in, whose influence the centring removes
            return by(jnp.asarray(starts))
        return lax.map(by, draws.bootstrap_indices(key, jnp.arange(_STAND_INS) + 1, units)).mean(0)

    changes = map_chunks(left_out if starts is None else replaced, count // group, chunk_size)
    changes = jnp.where(jnp.isnan(changes), 0, changes)
    if group > 1 or starts is None or sizes is None:
        return changes - changes.mean(0, keepdims=True)
    return changes - jax.ops.segment_sum(changes, starts, count)[starts] / sizes[:, None]
