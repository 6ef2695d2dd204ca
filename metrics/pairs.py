"""The all-pairs metrics, in two steps.

`pair_sums` passes over the futures once, and what it finds of the truth serves every model.
`summarise_pairs` sees only a few numbers for each pair of branches.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.metrics.batching import kernel
from wamprobe_jax.metrics.geometry import (
    Rotations,
    difference,
    dot,
    features_first,
    inverse_length,
    norm,
    ratio,
    safe_sqrt,
    sums,
)
from wamprobe_jax.metrics.wide import WIDEST_AT_ONCE, sum_over_column_blocks


class Contrast(NamedTuple):
    """One context's all-pairs metrics. docs/reference/metrics.md has a card for each."""

    ads: jax.Array
    ads_where_affected: jax.Array
    """`ads`, but NaN where the action does not change the true future."""
    ads_truth: jax.Array
    separation: jax.Array
    cda: jax.Array
    cda_small: jax.Array
    cda_large: jax.Array
    cda_positive: jax.Array
    cda_positive_small: jax.Array
    cda_positive_large: jax.Array
    shuffle_drop: jax.Array
    action_pattern: jax.Array
    """[K, K] standardised action distances. A NaN on the diagonal marks an absent branch."""
    future_pattern: jax.Array
    """The same for predicted futures, or NaN. Off the diagonal, their dot product is `ads`."""


class PairSums(NamedTuple):
    """Sums over the steps that two branches share, for each of the P pairs `i < j`."""

    squared: jax.Array
    """The squared difference of the two predictions."""
    product: jax.Array
    """That difference times the true one."""
    added: jax.Array
    """The error that swapping the two predictions adds."""
    steps: jax.Array


def _of_pairs(array: jax.Array, axis: int) -> tuple[jax.Array, jax.Array]:
    """The first and the second branch of every pair, along the branches' axis."""
    first, second = (
        array.at[(*[slice(None)] * axis, branches)].get(mode="promise_in_bounds")
        for branches in np.triu_indices(array.shape[axis], 1)
    )
    return first, second


def _as_matrix(pairs: jax.Array, diagonal: jax.Array) -> jax.Array:
    """The symmetric [K, K] matrix of [P] values and a [K] diagonal."""
    size = len(diagonal)
    places = np.zeros((size, size), np.int32)
    places[np.triu_indices(size, 1)] = np.arange(len(pairs))
    places = places + places.T + np.diag(len(pairs) + np.arange(size, dtype=np.int32))
    return jnp.concatenate([pairs, diagonal]).at[places].get(mode="promise_in_bounds")


@kernel(predicted="K H D", truth="K H D", where="K H", batch_last=True)
def pair_sums(
    predicted: jax.Array,
    truth: jax.Array,
    *,
    where: jax.Array | None = None,
    rotations: Rotations = (),
) -> PairSums:
    """Compare every two of K futures. Give one array twice to describe it alone."""
    assert where is not None
    if predicted.shape[2] > WIDEST_AT_ONCE and not rotations:
        terms = _wide_terms(predicted, truth, where)
    else:
        p, y = (features_first(x, where, axis=2) for x in (predicted, truth))
        terms = _terms(p, y, rotations)
    # Behind a barrier, since XLA would gather from an absent mask as it compiles, for seconds.
    pairs = jax.lax.optimization_barrier(np.triu_indices(len(where), 1))
    shared = jnp.logical_and(*(where.at[side].get(mode="promise_in_bounds") for side in pairs))
    masked = {name: jnp.where(shared, term, 0) for name, term in terms.items()}
    return PairSums(**sums((1,), steps=shared, **masked))


def _terms(p: jax.Array, y: jax.Array, rotations: Rotations) -> dict[str, jax.Array]:
    """The [P, H] terms of `PairSums`, from [D, K, H] predictions and truths."""
    # The barriers keep XLA from working these out again for each pair.
    p, y = jax.lax.optimization_barrier((p, y))
    errors = jax.lax.optimization_barrier(norm(difference(p, y, rotations)))
    (p_i, p_j), (y_i, y_j), (error_i, error_j) = (
        _of_pairs(p, 1),
        _of_pairs(y, 1),
        _of_pairs(errors, 0),
    )
    predicted_gap = difference(p_i, p_j, rotations)
    swapped_i, swapped_j = (norm(difference(*x, rotations)) for x in ((p_j, y_i), (p_i, y_j)))
    return {
        "squared": dot(predicted_gap, predicted_gap),
        "product": dot(predicted_gap, difference(y_i, y_j, rotations)),
        # Each wrong assignment less the right one, step by step, so that masks cannot bias it.
        "added": (swapped_i - error_i) + (swapped_j - error_j),
    }


def _wide_terms(predicted: jax.Array, truth: jax.Array, where: jax.Array) -> dict[str, jax.Array]:
    """`_terms` of [K, H, D] arrays, without a copy of all D columns for every pair."""

    def squares(p: jax.Array, y: jax.Array) -> tuple[jax.Array, ...]:
        p, y = (jnp.where(where[..., None], x, 0) for x in (p, y))
        predicted_gap, true_gap = (jnp.subtract(*_of_pairs(x, 0)) for x in (p, y))
        return (
            (predicted_gap * predicted_gap).sum(2),
            (predicted_gap * true_gap).sum(2),
            ((p[:, None] - y[None]) ** 2).sum(3),
        )

    squared, product, crossed = sum_over_column_blocks(squares, predicted, truth)
    distance, (i, j) = safe_sqrt(crossed), np.triu_indices(len(crossed), 1)
    added = (distance[j, i] - distance[i, i]) + (distance[i, j] - distance[j, j])
    return {"squared": squared, "product": product, "added": added}


def summarise_pairs(
    predicted: PairSums,
    truth: PairSums,
    actions: PairSums,
    branches: jax.Array,
    *,
    tolerance: float = 0.0,
) -> Contrast:
    """The metrics, from the `pair_sums` of the prediction, of the truth and of the actions.

    [K] `branches` marks those that are present. Distances are root mean squares over steps, so
    that the length of a branch is no signal.
    """
    steps = jnp.maximum(truth.steps, 1)
    return _contrast(
        predicted2=predicted.squared / steps,
        product=predicted.product / steps,
        added=predicted.added / steps,
        true2=truth.squared / steps,
        spread=truth.added / steps,
        moves2=actions.squared / jnp.maximum(actions.steps, 1),
        pairs=truth.steps > 0,
        branches=branches,
        tolerance=tolerance,
    )


def _snapped(values: jax.Array, to: jax.Array) -> jax.Array:
    """`values`, moved onto `to` where only rounding parts them. The gradient is unchanged."""
    is_near = jnp.abs(values - to) <= 4 * jnp.finfo(to.dtype).eps * to
    return values + jax.lax.stop_gradient(jnp.where(is_near, to - values, 0))


@kernel(
    **dict.fromkeys(("predicted2", "product", "added", "true2", "spread", "moves2"), "P"),
    pairs="?P",
    branches="?K",
    batch_last=True,
)
def _contrast(
    predicted2: jax.Array,
    product: jax.Array,
    added: jax.Array,
    true2: jax.Array,
    spread: jax.Array,
    moves2: jax.Array,
    pairs: jax.Array,
    branches: jax.Array,
    *,
    tolerance: float,
) -> Contrast:
    """The metrics, from means over each pair's steps. A name ending in 2 is a squared distance."""
    # The truth's sums come from another program, which may round the same sum another way.
    predicted2, added = _snapped(predicted2, true2), _snapped(added, spread)
    moves = safe_sqrt(moves2)
    predicted, true = (jnp.where(s <= tolerance**2, 0, safe_sqrt(s)) for s in (predicted2, true2))
    differs = pairs & (true != 0)
    cosine = jnp.where(differs, ratio(product, predicted * true, otherwise=0.0), 0)
    # Rounding would leave a perfect prediction's cosine on either side of 1.
    is_parallel = jnp.abs(cosine) > 1 - 4 * jnp.finfo(cosine.dtype).eps
    cosine = jnp.where(is_parallel, jnp.sign(cosine), cosine)
    positive = jnp.where(differs, (jnp.sign(cosine) + 1) / 2, 0)
    distances = {"moves": moves, "predicted": predicted, "true": true}
    first = sums(
        (0,),
        pairs=pairs,
        differs=differs,
        cosine=cosine,
        positive=positive,
        added=jnp.where(pairs, added, 0),
        spread=spread,
        broken=~jnp.isfinite(predicted2 + true2 + moves),
        **distances,
    )
    mean = {name: ratio(first[name], first["pairs"], otherwise=0.0) for name in distances}
    centred = {name: jnp.where(pairs, distances[name] - mean[name][None], 0) for name in distances}
    small = centred["moves"] <= 1e-5 * mean["moves"][None]
    second = sums(
        (0,),
        ads=centred["moves"] * centred["predicted"],
        ads_truth=centred["true"] * centred["predicted"],
        small=differs & small,
        cosine_small=jnp.where(small, cosine, 0),
        positive_small=jnp.where(small, positive, 0),
        **{name: values**2 for name, values in centred.items()},
    )
    scale = {name: inverse_length(second[name], mean[name], first["pairs"]) for name in distances}
    large = first["differs"] - second["small"]

    def defined(value: jax.Array, posed: jax.Array = first["differs"]) -> jax.Array:
        return jnp.where((posed > 0) & (first["broken"] == 0), value, jnp.nan)

    def correlation(name: str, other: str) -> jax.Array:
        return defined(
            jnp.clip(second[name] * scale[other] * scale["predicted"], -1, 1), scale[other]
        )

    def pattern(name: str) -> jax.Array:
        # The matrix holds each pair twice.
        return centred[name] * (scale[name] * 0.5**0.5)[None]

    absent = jnp.where(branches, 0, jnp.nan).astype(predicted.dtype)
    has_pattern = (scale["moves"] > 0) & (first["broken"] == 0)
    future_pattern = _as_matrix(pattern("predicted"), jnp.zeros_like(absent))
    # For equal futures the sum is 0 but for rounding, which a test would find significant.
    drop = jnp.where(first["predicted"] == 0, 0, ratio(first["added"], first["spread"]))
    return Contrast(
        ads=correlation("ads", "moves"),
        ads_where_affected=defined(correlation("ads", "moves")),
        ads_truth=correlation("ads_truth", "true"),
        separation=defined(ratio(first["predicted"], first["true"])),
        cda=defined(ratio(first["cosine"], first["differs"])),
        cda_small=defined(ratio(second["cosine_small"], second["small"])),
        cda_large=defined(ratio(first["cosine"] - second["cosine_small"], large)),
        cda_positive=defined(ratio(first["positive"], first["differs"])),
        cda_positive_small=defined(ratio(second["positive_small"], second["small"])),
        cda_positive_large=defined(ratio(first["positive"] - second["positive_small"], large)),
        shuffle_drop=defined(drop),
        action_pattern=_as_matrix(pattern("moves"), absent),
        future_pattern=jnp.where(has_pattern[None, None], future_pattern, jnp.nan),
    )
