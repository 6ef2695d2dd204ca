"""Does the predicted future follow the action? Kernels of one context's K branches.

A pair of branches is compared on the steps that both have. Futures whose root-mean-square
distance is within `tolerance` count as equal. A non-finite prediction gives NaN.
"""

import functools

import jax
import jax.numpy as jnp

from wamprobe_jax.metrics.accuracy import ade
from wamprobe_jax.metrics.batching import kernel
from wamprobe_jax.metrics.geometry import Rotations, masked_mean
from wamprobe_jax.metrics.pairs import Contrast, pair_sums, summarise_pairs


@kernel(predicted="K F D", truth="K F D", actions="K H A", where="K F")
def contrast(
    predicted: jax.Array,
    truth: jax.Array,
    actions: jax.Array | None = None,
    *,
    where: jax.Array | None = None,
    tolerance: float = 0.0,
    rotations: Rotations = (),
) -> Contrast:
    """Every all-pairs metric of [K, F, D] futures at once. Some need the [K, H, A] actions.

    >>> truth = jnp.array([0.0, 1.0, 3.0]).reshape(3, 1, 1)
    >>> float(contrast(truth / 2, truth).separation)
    0.5
    """
    assert where is not None
    return _contrast(predicted, truth, actions, where, tolerance, rotations)


def _contrast(
    predicted: jax.Array,
    truth: jax.Array | None,
    actions: jax.Array | None,
    where: jax.Array,
    tolerance: float,
    rotations: Rotations,
) -> Contrast:
    """`contrast` of one context. With no truth, only `ads` and the two patterns mean anything."""
    if len(predicted) == 1:
        # One branch has no pair, just as if its only partner were missing.
        predicted, truth, actions = jax.tree.map(
            lambda x: jnp.concatenate([x, x]), (predicted, truth, actions)
        )
        masked = jnp.concatenate([where, jnp.zeros_like(where)])
        both = _contrast(predicted, truth, actions, masked, tolerance, rotations)
        return jax.tree.map(lambda x: x[:1, :1] if x.ndim else x, both)
    sums_of = functools.partial(pair_sums, where=where, rotations=rotations)
    if truth is None:
        # XLA drops the sums that go unused, which take most of the time and the memory.
        own = sums_of(predicted, predicted)
        unused = jnp.zeros_like(own.squared)
        predicted_sums = true_sums = own._replace(product=unused, added=unused)
    else:
        predicted_sums, true_sums = sums_of(predicted, truth), sums_of(truth, truth)
    action_sums = jax.tree.map(jnp.zeros_like, true_sums)
    if actions is not None:
        steps, frames = actions.shape[1], predicted.shape[1]
        if steps % frames:
            raise ValueError(f"{steps} actions cannot be shared evenly among {frames} frames.")
        action_sums = pair_sums(actions, actions, where=jnp.repeat(where, steps // frames, axis=1))
    return summarise_pairs(
        predicted_sums, true_sums, action_sums, where.any(1), tolerance=tolerance
    )


@kernel(predicted="K F D", actions="K H A", where="K F")
def action_dependence(
    predicted: jax.Array,
    actions: jax.Array,
    *,
    where: jax.Array | None = None,
    tolerance: float = 0.0,
    rotations: Rotations = (),
) -> jax.Array:
    """Correlation, over pairs, of the distance between actions with that between futures.

    From [K, F, D] futures and [K, H, A] actions, where H is F or a multiple of it. Equal futures
    give 0. NaN when all action distances are equal, as with fewer than 3 branches.

    >>> actions = jnp.array([0.0, 1.0, 3.0]).reshape(3, 1, 1)
    >>> round(float(action_dependence(-2 * actions, actions)), 4)
    1.0
    """
    assert where is not None
    return _contrast(predicted, None, actions, where, tolerance, rotations).ads


@kernel(predicted="K F D", actions="K H A", where="K F")
def dependence_patterns(
    predicted: jax.Array,
    actions: jax.Array,
    *,
    where: jax.Array | None = None,
    tolerance: float = 0.0,
    rotations: Rotations = (),
) -> tuple[jax.Array, jax.Array]:
    """The `action_pattern` and the `future_pattern` of `Contrast`, which need no truth."""
    assert where is not None
    pairs = _contrast(predicted, None, actions, where, tolerance, rotations)
    return pairs.action_pattern, pairs.future_pattern


@kernel(predicted="K H D", truth="K H D", where="K H")
def direction_cosine(
    predicted: jax.Array,
    truth: jax.Array,
    *,
    where: jax.Array | None = None,
    tolerance: float = 0.0,
    rotations: Rotations = (),
) -> jax.Array:
    """Mean cosine of `p[i] - p[j]` with `y[i] - y[j]`, over pairs whose true futures differ.

    From [K, H, D] futures. A zero predicted difference counts 0. NaN when no true futures differ.

    >>> truth = jnp.array([0.0, 1.0, 3.0]).reshape(3, 1, 1)
    >>> float(direction_cosine(-truth, truth))
    -1.0
    """
    return contrast(predicted, truth, where=where, tolerance=tolerance, rotations=rotations).cda


@kernel(predicted="K H D", truth="K H D", where="K H")
def shuffle_drop(
    predicted: jax.Array,
    truth: jax.Array,
    *,
    where: jax.Array | None = None,
    tolerance: float = 0.0,
    rotations: Rotations = (),
) -> jax.Array:
    """Error added by matching [K, H, D] futures with the wrong actions, relative to the oracle's.

    The exact expectation over wrong assignments. NaN when no true futures differ.

    >>> truth = jnp.array([0.0, 4.0]).reshape(2, 1, 1)
    >>> float(shuffle_drop(truth / 2 + 1, truth))
    0.5
    """
    pairs = contrast(predicted, truth, where=where, tolerance=tolerance, rotations=rotations)
    return pairs.shuffle_drop


@kernel(predicted="H D", altered="H D", truth="H D", where="H")
def added_error(
    predicted: jax.Array,
    altered: jax.Array,
    truth: jax.Array,
    *,
    where: jax.Array | None = None,
    rotations: Rotations = (),
) -> jax.Array:
    """ADE of an [H, D] prediction made from an altered input, less that of the unaltered one.

    >>> float(added_error([[1.0]], [[3.0]], [[0.0]]))
    2.0
    """
    assert where is not None
    errors = ade(jnp.stack([predicted, altered]), truth, where=where[None], rotations=rotations)
    return errors[1] - errors[0]


@kernel(predicted="K H D", truth="K H D", no_op="?K", where="K H")
def mask_drop(
    predicted: jax.Array,
    truth: jax.Array,
    no_op: jax.Array,
    *,
    where: jax.Array | None = None,
    rotations: Rotations = (),
) -> jax.Array:
    """ADE added by using the prediction of the branch that [K] `no_op` marks for every branch.

    >>> truth = jnp.array([0.0, 4.0]).reshape(2, 1, 1)
    >>> float(mask_drop(truth, truth, [True, False]))
    2.0
    """
    assert where is not None
    index = jnp.argmax(no_op & where.any(1))
    shared = where & (where[index] & no_op[index])[None]
    added = added_error(predicted, predicted[index], truth, where=shared, rotations=rotations)
    return masked_mean(added, shared.any(1))
