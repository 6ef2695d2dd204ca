"""The permutation null of action dependence: one test for a whole suite."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.metrics.causal import contrast
from wamprobe_jax.metrics.geometry import Rotations, ratio
from wamprobe_jax.stats.devices import over_devices, shared_range, working_elements
from wamprobe_jax.stats.draws import random_words

_TIE = 1e-5
_PAIRS_PER_BLOCK = 2**18


class DependenceTest(NamedTuple):
    """The mean action dependence, its [permutations] null, and where it stands in that null."""

    statistic: jax.Array
    null: jax.Array
    effect: jax.Array
    """Standard deviations of the null above its mean. 0 when the null does not vary."""
    p_value: jax.Array
    """One-sided: `(b + 1) / (B + 1)`, where b permutations reach the statistic."""


def action_dependence_null(
    key: jax.Array,
    predicted: jax.Array,
    actions: jax.Array,
    *,
    permutations: int = 2000,
    where: jax.Array | None = None,
    tolerance: float = 0.0,
    rotations: Rotations = (),
) -> DependenceTest:
    """Test the mean `action_dependence` of [N, K, H, D] futures and [N, K, H, A] actions.

    Actions are permuted within each context, independently. Contexts whose value is NaN are left
    out, and if all are, so is the result.

    >>> actions = jax.random.normal(jax.random.key(0), (20, 4, 3, 2))
    >>> test = action_dependence_null(jax.random.key(1), actions, actions, permutations=99)
    >>> round(float(test.p_value), 4)
    0.01
    """
    if np.ndim(predicted) != 4:
        raise ValueError(f"predicted must be [N, K, H, D], not {np.shape(predicted)}.")
    if permutations < 1:
        raise ValueError(f"permutations must be at least 1, not {permutations}.")
    pairs = contrast(
        predicted, predicted, actions, where=where, tolerance=tolerance, rotations=rotations
    )
    return pattern_test(key, pairs.action_pattern, pairs.future_pattern, permutations=permutations)


@over_devices
@functools.partial(jax.jit, static_argnames="permutations")
def pattern_test(
    key: jax.Array, actions: jax.Array, futures: jax.Array, *, permutations: int
) -> DependenceTest:
    """The test from the [N, K, K] patterns of `Contrast`.

    `futures` may be [M, N, K, K] for M models, which then share the work of permuting.
    """
    count, size, _ = actions.shape
    first, second = np.triu_indices(size, 1)
    # With the present branches first, permuting them alone is ranking their random draws.
    absent = jnp.isnan(jnp.diagonal(actions, axis1=1, axis2=2))
    absent, order = jax.lax.sort_key_val(
        absent, jax.lax.broadcasted_iota(jnp.int32, (count, size), 1)
    )
    present = ~absent.T
    rows = np.arange(count, dtype=np.int32)[:, None, None]
    actions = actions[rows, order[:, :, None], order[:, None]].ravel()
    futures = futures[..., rows[..., 0], order[:, first], order[:, second]]
    defined = ~jnp.isnan(futures).any(-1)
    weights = 2 * ratio(
        defined.astype(futures.dtype), defined.sum(-1, futures.dtype, keepdims=True)
    )
    futures = (jnp.where(defined[..., None], futures, 0) * weights[..., None]).swapaxes(-1, -2)
    index = np.arange(size, dtype=np.int32)

    def statistic(ranks: jax.Array) -> jax.Array:
        cells = (rows[:, 0].T * size + ranks[first]) * size + ranks[second]
        permuted = actions.at[cells].get(mode="promise_in_bounds", wrap_negative_indices=False)
        return jnp.tensordot(futures, permuted, 2, precision="highest")

    def permuted(number: jax.Array) -> jax.Array:
        bits = random_words(key, number[None], size * count).reshape(size, count)
        # The low bits hold the position, which breaks ties and keeps absent branches in place.
        spare = size.bit_length()
        draws = jnp.where(present, bits >> 1, np.uint32(2**31)) >> spare << spare
        draws |= index.astype(np.uint32)[:, None]
        return statistic((draws[None] < draws[:, None]).sum(1, jnp.int32))

    def stretch(start: jax.Array, length: int) -> jax.Array:
        fits = working_elements(_PAIRS_PER_BLOCK) // (count * max(1, len(first)))
        block = min(length, max(1, fits))
        numbers = start + jnp.arange(-(-length // block) * block, dtype=jnp.int32)
        return jax.lax.map(permuted, numbers, batch_size=block)[:length]

    null = jnp.moveaxis(shared_range(stretch, permutations), 0, -1)
    observed = statistic(jnp.broadcast_to(index[:, None], (size, count)))
    observed = jnp.where(defined.any(-1), observed, jnp.nan)
    spread = null.std(-1)
    reached = (null >= observed[..., None] - _TIE).sum(-1, null.dtype)
    return DependenceTest(
        statistic=observed,
        null=null,
        effect=ratio(observed - null.mean(-1), jnp.where(spread < _TIE, 0, spread), otherwise=0.0),
        p_value=jnp.where(defined.any(-1), (reached + 1) / (permutations + 1), jnp.nan),
    )
