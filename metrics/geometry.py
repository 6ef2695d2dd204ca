"""Differences, distances and masked means that the kernels share.

Here the feature axis comes first. Short vectors are then summed component by component, which
XLA fuses and vectorises, where a reduction over a short last axis is several times slower.
"""

import functools
import math
import operator

import jax
import jax.numpy as jnp
import numpy as np

Rotations = tuple[tuple[int, int, float], ...]
"""(first column, size, scale) of each rotation: size 4 is a quaternion, any other is angles."""

_Terms = dict[str, jax.Array]

_SHORT = 16
# The joint reduction adds term by term, which loses digits in longer sums.
_SEQUENTIAL = 4096


def features_first(trajectory: jax.Array, where: jax.Array, axis: int = -1) -> jax.Array:
    """The feature `axis` first, with masked entries zeroed so that a NaN reaches no gradient."""
    return jnp.where(where[None], jnp.moveaxis(trajectory, axis, 0), 0)


def leading(constant: np.ndarray, like: jax.Array) -> np.ndarray:
    """A constant for the first axes of `like`, shaped to broadcast over the batch axes."""
    return constant.reshape(constant.shape + (1,) * (like.ndim - constant.ndim))


def dot(a: jax.Array, b: jax.Array) -> jax.Array:
    """The dot product over the first axis."""
    if len(a) > _SHORT:
        return (a * b).sum(0)
    return functools.reduce(operator.add, (a[i] * b[i] for i in range(len(a))))


@jax.custom_jvp
def safe_sqrt(squared: jax.Array) -> jax.Array:
    """A square root whose gradient at zero is zero."""
    return jnp.sqrt(squared)


@safe_sqrt.defjvp
def _safe_sqrt_jvp(
    primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    root = safe_sqrt(*primals)
    return root, tangents[0] * ratio(jnp.full_like(root, 0.5), root, otherwise=0.0)


def norm(vector: jax.Array) -> jax.Array:
    """The Euclidean length over the first axis, with a gradient of zero at zero."""
    return safe_sqrt(dot(vector, vector))


def difference(a: jax.Array, b: jax.Array, rotations: Rotations = ()) -> jax.Array:
    """`a - b` of [D, ...] arrays. A rotation's part is as long as its scaled geodesic angle."""
    plain = a - b
    pieces, done = [], 0
    for start, size, scale in sorted(rotations):
        columns = slice(start, start + size)
        turn = _rotation_vector(a[columns], b[columns]) if size == 4 else _wrap(plain[columns])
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
    length = jnp.where(lost, 0, length)
    angle = 2 * jnp.arctan2(length, jnp.where(length == 0, 1, jnp.abs(real)))
    turn = vector * (angle / jnp.where(length == 0, 1, length))[None]
    return jnp.concatenate([jnp.where(lost, jnp.pi, 0).astype(turn.dtype)[None], turn])


def ratio(top: jax.Array, bottom: jax.Array, otherwise: float = jnp.nan) -> jax.Array:
    """`top / bottom`, or `otherwise` where `bottom` is zero."""
    is_zero = bottom == 0
    return jnp.where(is_zero, otherwise, top / jnp.where(is_zero, 1, bottom))


def masked_mean(values: jax.Array, where: jax.Array, axis: int | None = None) -> jax.Array:
    """The mean of the values that `where` marks. NaN if it marks none."""
    axes = tuple(range(values.ndim)) if axis is None else (axis,)
    total = sums(axes, values=jnp.where(where, values, 0), count=where)
    return ratio(total["values"], total["count"])


def nan_unless_finite(value: jax.Array, *inputs: jax.Array) -> jax.Array:
    """`value`, or NaN if any input holds a NaN or an infinity."""
    finite = functools.reduce(operator.and_, (jnp.isfinite(array).all() for array in inputs))
    return jnp.where(finite, value, jnp.nan)


def sums(axes: tuple[int, ...], **terms: jax.Array) -> dict[str, jax.Array]:
    """Several sums over the same axes, in one pass.

    XLA compiles each reduction apart, and stores what two of them share. One reduction of many
    operands compiled and ran several times faster on a CPU.
    """
    dtype = jnp.result_type(jnp.float32, *terms.values())
    shape = jnp.broadcast_shapes(*(term.shape for term in terms.values()))
    operands = {name: jnp.broadcast_to(term, shape).astype(dtype) for name, term in terms.items()}
    if math.prod(shape[axis] for axis in axes) > _SEQUENTIAL:
        return {name: operand.sum(axes) for name, operand in operands.items()}
    return _joint_sum(operands, axes)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _joint_sum(operands: _Terms, axes: tuple[int, ...]) -> _Terms:
    zeros = {name: np.zeros((), operand.dtype) for name, operand in operands.items()}
    return jax.lax.reduce(operands, zeros, lambda a, b: jax.tree.map(jax.lax.add, a, b), axes)


@_joint_sum.defjvp
def _joint_sum_jvp(
    axes: tuple[int, ...], primals: tuple[_Terms], tangents: tuple[_Terms]
) -> tuple[_Terms, _Terms]:
    # JAX's own rule fails when an operand, such as a count, has no tangent.
    return _joint_sum(primals[0], axes), jax.tree.map(lambda t: t.sum(axes), tangents[0])


def inverse_length(squares: jax.Array, mean: jax.Array, count: jax.Array) -> jax.Array:
    """One over the root of centred values' sum of squares. 0 if they vary by rounding alone."""
    constant = squares <= (16 * jnp.finfo(squares.dtype).eps * mean) ** 2 * count
    return jnp.where(constant, 0, jax.lax.rsqrt(jnp.where(constant, 1, squares)))


def cosine_of_sums(product: jax.Array, predicted: jax.Array, truth: jax.Array) -> jax.Array:
    """The cosine of two vectors, from their dot product and their sums of squares.

    It is 0 if `predicted` is 0, NaN if `truth` is 0, and exactly 1 for equal vectors.
    """
    length = jnp.where(predicted == truth, truth, safe_sqrt(predicted) * safe_sqrt(truth))
    value = jnp.where(product == length, jnp.sign(length), ratio(product, length, otherwise=0.0))
    return jnp.where(truth == 0, jnp.nan, jnp.clip(value, -1, 1))
