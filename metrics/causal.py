"""Does the predicted future follow the action? Kernels of one context's K branches.

A pair of branches is compared on the steps that both have. Futures whose root-mean-square
distance is within `tolerance` count as equal. A non-finite prediction gives NaN.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from wamprobe_jax.metrics.accuracy import ade
from wamprobe_jax.metrics.batching import kernel
from wamprobe_jax.metrics.geometry import (
    Rotations,
    dot,
    masked_mean,
    nan_unless_finite,
    norm,
    ratio,
    safe_sqrt,
    standardise,
)
from wamprobe_jax.metrics.pairs import Distances, between, pair_distances, pair_means


class Patterns(NamedTuple):
    """Standardised [K, K] distances between actions and between futures, and the [K] branches.

    Their dot product is the action dependence. `futures` is NaN where that is undefined.
    """

    actions: jax.Array
    futures: jax.Array
    branches: jax.Array


class Contrast(NamedTuple):
    """All that one pass over the pairs of branches gives. See docs/metrics.md for each."""

    cda: jax.Array
    cda_positive: jax.Array
    shuffle_drop: jax.Array
    ads_truth: jax.Array
    separation: jax.Array
    ads: jax.Array | None = None
    ads_where_affected: jax.Array | None = None
    """`ads`, but NaN where the action does not change the true future."""
    cda_small: jax.Array | None = None
    cda_large: jax.Array | None = None
    cda_positive_small: jax.Array | None = None
    cda_positive_large: jax.Array | None = None
    patterns: Patterns | None = None


def _beyond(distances: jax.Array, tolerance: float) -> jax.Array:
    return jnp.where(distances <= tolerance, 0, distances)


def _patterns(actions: Distances, futures: Distances) -> Patterns:
    pairs = actions.pairs & futures.pairs
    cause, posed = standardise(actions.values, pairs)
    effect, _ = standardise(futures.values, pairs)
    effect = nan_unless_finite(jnp.where(posed, effect, jnp.nan), futures.values)
    return Patterns(cause, effect, pairs.any(0))


def _correlation(patterns: Patterns) -> jax.Array:
    return jnp.clip((patterns.actions * patterns.futures).sum(), -1, 1)


def _action_distances(actions: jax.Array, where: jax.Array) -> Distances:
    # With fewer frames than actions, every action still counts towards its frame.
    frames, steps = where.shape[1], actions.shape[1]
    if steps % frames:
        raise ValueError(f"{steps} actions cannot be shared evenly among {frames} frames.")
    return pair_distances(actions, jnp.repeat(where, steps // frames, axis=1))


@kernel(predicted="K F D", actions="K H A", where="K F")
def dependence_patterns(
    predicted: jax.Array,
    actions: jax.Array,
    *,
    where: jax.Array | None = None,
    tolerance: float = 0.0,
    rotations: Rotations = (),
) -> Patterns:
    """What `action_dependence` correlates, and its null permutes."""
    assert where is not None
    values, pairs = pair_distances(predicted, where, rotations)
    futures = Distances(_beyond(values, tolerance), pairs)
    return _patterns(_action_distances(actions, where), futures)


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
    options = {"where": where, "tolerance": tolerance, "rotations": rotations}
    return _correlation(dependence_patterns(predicted, actions, **options))  # type: ignore[arg-type]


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

    def terms(p: jax.Array, y: jax.Array) -> tuple[jax.Array, ...]:
        said, true = between(p, p, rotations), between(y, y, rotations)
        crossed = norm(between(p, y, rotations))
        # Each wrong assignment less the right one, step by step, so that masks cannot bias it.
        added = crossed - jnp.diagonal(crossed)[None]
        return dot(said, said), dot(true, true), dot(said, true), added, norm(true)

    (said2, true2, product, added, spread), pairs = pair_means(terms, predicted, truth, where=where)
    said, true = (_beyond(safe_sqrt(squared), tolerance) for squared in (said2, true2))
    differs = pairs & (true != 0)

    def checked(value: jax.Array) -> jax.Array:
        return nan_unless_finite(jnp.where(differs.any(), value, jnp.nan), said2, true2)

    def total(values: jax.Array) -> jax.Array:
        return jnp.where(pairs, values, 0).sum()

    cosine = jnp.clip(ratio(product, said * true, otherwise=0.0), -1, 1)
    positive = (jnp.sign(cosine) + 1) / 2
    futures = Distances(said, pairs)
    result = Contrast(
        cda=checked(masked_mean(cosine, differs)),
        cda_positive=checked(masked_mean(positive, differs)),
        # For equal futures the sum is 0 but for rounding, which a test would find significant.
        shuffle_drop=checked(jnp.where(total(said) == 0, 0, ratio(total(added), total(spread)))),
        ads_truth=checked(_correlation(_patterns(Distances(true, pairs), futures))),
        separation=checked(ratio(total(said), total(true))),
    )
    if actions is None:
        return result
    moves = _action_distances(actions, where)
    patterns = _patterns(moves, futures)
    small = moves.values <= masked_mean(moves.values, pairs)
    return result._replace(
        ads=_correlation(patterns),
        ads_where_affected=checked(_correlation(patterns)),
        cda_small=checked(masked_mean(cosine, differs & small)),
        cda_large=checked(masked_mean(cosine, differs & ~small)),
        cda_positive_small=checked(masked_mean(positive, differs & small)),
        cda_positive_large=checked(masked_mean(positive, differs & ~small)),
        patterns=patterns,
    )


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
    errors = ade(jnp.stack([predicted, altered]), truth, where=where, rotations=rotations)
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
