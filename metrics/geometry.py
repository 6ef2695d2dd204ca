"""Differences, distances and masked means that the kernels share.

Here the feature axis comes first. Short vectors are then summed component by component, which
XLA fuses and vectorises, where a reduction over a short last axis is several times slower.
"""

import functools
import operator

import jax
import jax.numpy as jnp

Rotations = tuple[tuple[int, int, float], ...]
"""(first column, size, scale) of each rotation: size 4 is a quaternion, any other is angles."""

_SHORT = 16


def features_first(trajectory: jax.Array, where: jax.Array) -> jax.Array:
    """[..., D] as [D, ...], with masked entries zeroed so that a NaN there reaches no gradient."""
    return jnp.moveaxis(jnp.where(where[..., None], trajectory, 0), -1, 0)


def dot(a: jax.Array, b: jax.Array) -> jax.Array:
    if len(a) > _SHORT:
        return (a * b).sum(0)
    return functools.reduce(operator.add, (a[i] * b[i] for i in range(len(a))))


def safe_sqrt(squared: jax.Array) -> jax.Array:
    """A square root whose gradient at zero is zero."""
    is_zero = squared == 0
    return jnp.where(is_zero, 0, jnp.sqrt(jnp.where(is_zero, 1, squared)))


def norm(vector: jax.Array) -> jax.Array:
    return safe_sqrt(dot(vector, vector))


def difference(a: jax.Array, b: jax.Array, rotations: Rotations = ()) -> jax.Array:
    """`a - b` of [D, ...] arrays. A rotation's part is as long as its scaled geodesic angle."""
    plain = a - b
    pieces, done = [], 0
    for start, size, scale in sorted(rotations):
        own = slice(start, start + size)
        turn = _rotation_vector(a[own], b[own]) if size == 4 else _wrap(plain[own])
        pieces += [plain[done:start], scale * turn]
        done = start + size
    return jnp.concatenate([*pieces, plain[done:]]) if pieces else plain


def _wrap(angle: jax.Array) -> jax.Array:
    return angle - 2 * jnp.pi * jnp.round(angle / (2 * jnp.pi))


def _rotation_vector(a: jax.Array, b: jax.Array) -> jax.Array:
    """The shortest turn from quaternion b to a, as (0, x, y, z). Neither need be unit."""
    real = dot(a, b)
    # With d = a - b the product a * conj(b) has no cancellation, and is exactly 0 for a = b.
    d = jnp.where(real[None] < 0, -a, a) - b
    b = jnp.broadcast_to(b, d.shape)
    vector = b[:1] * d[1:] - d[:1] * b[1:] - jnp.cross(d[1:], b[1:], axis=0)
    length = norm(vector)
    # A zero quaternion is no rotation at all, so it is half a turn from any real one.
    lost = (dot(a, a) == 0) != (dot(b, b) == 0)
    angle = 2 * jnp.arctan2(length, jnp.where(length == 0, 1, jnp.abs(real)))
    turn = vector * (angle / jnp.where(length == 0, 1, length))[None]
    return jnp.concatenate([jnp.where(lost, jnp.pi, 0).astype(turn.dtype)[None], turn])


def ratio(top: jax.Array, bottom: jax.Array, otherwise: float = jnp.nan) -> jax.Array:
    """`top / bottom`, or `otherwise` where `bottom` is zero."""
    is_zero = bottom == 0
    return jnp.where(is_zero, otherwise, top / jnp.where(is_zero, 1, bottom))


def masked_mean(values: jax.Array, where: jax.Array, axis: int | None = None) -> jax.Array:
    """NaN where the mask leaves nothing."""
    dtype = jnp.promote_types(values.dtype, jnp.float32)
    return ratio(jnp.where(where, values, 0).sum(axis, dtype), where.sum(axis, dtype))


def nan_unless_finite(value: jax.Array, *inputs: jax.Array) -> jax.Array:
    """`value`, or NaN if any input holds a NaN or an infinity."""
    finite = functools.reduce(operator.and_, (jnp.isfinite(array).all() for array in inputs))
    return jnp.where(finite, value, jnp.nan)


def standardise(values: jax.Array, where: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The masked values with mean 0 and length 1, and whether they vary beyond rounding.

    The dot product of two of these is Pearson's correlation. Constant values become zeros.
    """
    count = jnp.maximum(where.sum(dtype=values.dtype), 1)
    mean = jnp.where(where, values, 0).sum() / count
    centred = jnp.where(where, values - mean, 0)
    length = safe_sqrt((centred**2).sum())
    constant = length <= 16 * jnp.finfo(values.dtype).eps * jnp.abs(mean) * jnp.sqrt(count)
    return jnp.where(constant, 0, centred / jnp.where(constant, 1, length)), ~constant
