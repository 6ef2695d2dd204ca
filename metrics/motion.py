"""Sums that say how a predicted motion differs from the true one: in size, timing and place.

A verdict pools them over contexts before it divides, since the ratio of one context means little
where next to nothing moves. Motion is measured from the start. At each frame it has a part that
all branches share, and the rest is the action's effect.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.metrics.batching import kernel
from wamprobe_jax.metrics.geometry import sums
from wamprobe_jax.metrics.wide import WIDEST_AT_ONCE, sum_over_column_blocks

_MOST_EARLY, _MOST_LATE = 3, 6


class MotionSums(NamedTuple):
    """Sums over the valid frames of all branches, for each of G groups of columns.

    All but the counts are sums of squares or of products. A "systematic" square is the mean
    product of two different samples, to which the model's own sampling noise adds nothing.
    """

    frames: jax.Array
    true_motion: jax.Array
    true_effect: jax.Array
    effect_product: jax.Array
    """The predicted effect times the true one."""
    effect_error: jax.Array
    first_true_effect: jax.Array
    """At the first frame, and as if it lasted through all of them."""
    first_effect: jax.Array
    """The same for the systematic predicted effect."""
    speed: jax.Array
    """The change of the predicted effect from frame to frame."""
    late_speed: jax.Array
    """In the last third of the frames."""
    late_true_speed: jax.Array
    delayed_true_speed: jax.Array
    """[G, L]: the change of the true effect, after each of `delays`."""
    delayed_product: jax.Array
    """[G, L]: the predicted change times that."""
    untouched_frames: jax.Array
    untouched: jax.Array
    """The systematic predicted effect on what the action has truly left alone."""
    offset: jax.Array
    """The systematic error that all branches share at the first frame, as if it lasted."""
    drift: jax.Array
    """The systematic change in that shared error since the first frame."""
    offset_vector: jax.Array
    """[G, D]: the errors behind `offset`, not squared, in which noise cancels across contexts."""
    drift_vector: jax.Array


def delays(frames: int) -> np.ndarray:
    """The delays that are tried, in frames. 0 comes first, and a negative one is early.

    >>> delays(4).tolist()
    [0, -2, -1, 1, 2]
    """
    tried = np.arange(-min(_MOST_EARLY, frames // 2), min(_MOST_LATE, frames // 2) + 1)
    return np.concatenate([[0], tried[tried != 0]])


def _shared(values: jax.Array, mask: jax.Array) -> jax.Array:
    """[S, 1, F, D]: the mean of [S, K, F, D] values over the branches that `mask` marks."""
    count = jnp.maximum(mask.sum(1, keepdims=True), 1)
    return jnp.where(mask, values, 0).sum(1, keepdims=True) / count


def _effect(values: jax.Array, mask: jax.Array) -> jax.Array:
    """The action's effect: what is left of the values without the part that branches share."""
    return jnp.where(mask, values - _shared(values, mask), 0)


def _systematic_square(values: jax.Array) -> jax.Array:
    """The mean product of two different samples, which are on axis 0. With one, its square."""
    count = len(values)
    if count == 1:
        return values**2
    products = values.sum(0, keepdims=True) ** 2 - (values**2).sum(0, keepdims=True)
    return products / (count * (count - 1))


@kernel(errors="S K F D", moves="K F D", untouched="?K F D", groups="D G", where="K F")
def motion_sums(
    errors: jax.Array,
    moves: jax.Array,
    untouched: jax.Array,
    groups: jax.Array,
    *,
    where: jax.Array | None = None,
) -> MotionSums:
    """Compare S samples of K predicted branches with the truth.

    `errors` are predicted less true, and `moves` the true change since the frame before.
    `untouched` marks what the action has truly left alone so far, and `groups` is 1 where a
    column belongs to a group.

    >>> moves = np.array([1.0, -1.0]).reshape(2, 1, 1)
    >>> halved = motion_sums(-moves[None] / 2, moves, np.zeros((2, 1, 1)), np.ones((1, 1)))
    >>> (halved.effect_product / halved.true_effect).tolist()
    [0.5]
    """
    assert where is not None
    totals, vectors = _grouped_sums(where, errors, moves, untouched, groups.T)
    if moves.shape[-1] > WIDEST_AT_ONCE:
        totals = sum_over_column_blocks(
            lambda *block: _grouped_sums(where, *block)[0], errors, moves, untouched, groups.T
        )
    totals["untouched_frames"] /= jnp.maximum(groups.sum(0), 1)
    frames = jnp.broadcast_to(where.sum(dtype=errors.dtype), groups.shape[1:])
    return MotionSums(frames=frames, **totals, **vectors)


def _grouped_sums(
    where: jax.Array, errors: jax.Array, moves: jax.Array, untouched: jax.Array, groups: jax.Array
) -> tuple[dict[str, jax.Array], dict[str, jax.Array]]:
    """The sums over the columns of [G, D] groups, and the vectors, which keep their columns."""
    valid, count = where[None, :, :, None], moves.shape[1]
    errors, moves = jnp.where(valid, errors, 0), jnp.where(valid, moves[None], 0)
    motion = jnp.cumsum(moves, axis=2)
    true_effect, effect_error = _effect(motion, valid), _effect(errors, valid)
    effect, shared_error = true_effect + effect_error, _shared(errors, valid)
    true_speed = _effect(moves, valid)
    speed = true_speed + _effect(jnp.diff(errors, axis=2, prepend=0.0), valid)
    is_late = (np.arange(count) >= count - count // 3)[None, None, :, None]
    alone = valid & untouched[None]
    offset = shared_error[:, :, :1]

    def mean(values: jax.Array) -> jax.Array:
        return values.mean(0, keepdims=True)

    terms: dict[str, jax.Array] = {
        "true_motion": motion**2,
        "true_effect": true_effect**2,
        "effect_product": mean(effect) * true_effect,
        "effect_error": mean(effect_error**2),
        "first_true_effect": true_effect[:, :, :1] ** 2,
        "first_effect": _systematic_square(effect[:, :, :1]),
        "speed": mean(speed**2),
        "late_speed": mean(speed**2) * is_late,
        "late_true_speed": true_speed**2 * is_late,
        "untouched_frames": alone & (alone.sum(1, keepdims=True) > 1),
        "untouched": _systematic_square(_effect(errors, alone)),
        "offset": _systematic_square(offset),
        "drift": _systematic_square(shared_error - offset),
        "offset_vector": mean(offset),
        "drift_vector": mean(shared_error - offset),
    }
    by_column = sums((0, 1, 2), **{name: jnp.where(valid, x, 0) for name, x in terms.items()})
    vectors = {name: by_column.pop(name)[None] * groups for name in terms if "vector" in name}

    sources = np.arange(count)[None] - delays(count)[:, None]
    exists = ((sources >= 0) & (sources < count))[None, :, :, None]
    delayed = true_speed[0][:, sources.clip(0, count - 1)]  # [K, L, F, D]
    delayed = jnp.where(exists & where[:, None, :, None], delayed, 0)
    product = delayed * mean(speed)[0, :, None]
    by_column |= sums((0, 2), delayed_true_speed=delayed**2, delayed_product=product)

    grouped = jnp.matmul(groups, jnp.vstack(list(by_column.values())).T, precision="highest")
    ends = np.cumsum([np.prod(x.shape[:-1], dtype=int) for x in by_column.values()])
    pieces = zip(by_column.items(), jnp.split(grouped, ends[:-1], axis=1), strict=True)
    totals = {name: piece.reshape(-1, *x.shape[:-1]) for (name, x), piece in pieces}
    return totals, vectors
