"""Keeps the digits of NumPy's float64, where JAX's float32 would round the answer away."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.stats.inputs import is_wide

Output = TypeVar("Output")

# Float32 leaves fewer than four digits of a range that is this share of the values' size.
_NARROWEST_RANGE = 2.0**-10
# Above these sizes a group of rows may hide such a range, and below them squares underflow.
_LARGEST, _SMALLEST = 2.0**20, 2.0**-40


def needs_float64(array: Any, axis: Any = 0) -> bool:
    """Whether float32 would spoil the values along `axis`, by their offset or their scale.

    >>> needs_float64(np.arange(9.0)), needs_float64(1e5 + np.arange(9.0))
    (False, True)
    """
    if not is_wide(array) or not array.size:
        return False
    values = np.asarray(array)
    least, most = (extreme.reduce(values, axis).astype(float) for extreme in (np.fmin, np.fmax))
    size = np.maximum(-least, most)
    is_offset = (least < most) & (least > most * (1 - _NARROWEST_RANGE))
    is_offset |= (least < most) & (most < least * (1 - _NARROWEST_RANGE))
    is_extreme = ((size > _LARGEST) & (size < np.inf)) | ((size > 0) & (size < _SMALLEST))
    return bool(np.any(is_offset | is_extreme))


def keeping_digits(compute: Callable[..., Output], *arrays: Any, axis: Any = 0) -> Output:
    """`compute(*arrays)`, in float64 if an array needs it. Results have JAX's usual types.

    Inside a caller's `jit`, the caller's precision holds.
    """
    if not any(needs_float64(array, axis) for array in arrays) or _is_tracing(arrays):
        return compute(*arrays)
    with jax.enable_x64():
        widened = (None if array is None else np.asarray(array, float) for array in arrays)
        results = jax.device_get(compute(*widened))
    with np.errstate(over="ignore"):
        return jax.tree.map(jnp.asarray, results)


def _is_tracing(arrays: tuple[Any, ...]) -> bool:
    # Under a caller's `jit`, even a constant becomes a tracer.
    leaves = [*jax.tree.leaves(arrays), jax.device_put(np.float32(0))]
    return any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)
