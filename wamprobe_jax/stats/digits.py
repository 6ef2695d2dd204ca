"""Keeps the digits of NumPy's float64, where JAX's float32 would round the answer away."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.placement import is_traced
from wamprobe_jax.stats.inputs import is_wide
from wamprobe_jax.stats.units import Units

Output = TypeVar("Output")

# Float32 leaves fewer than four digits of a range that is this share of the values' size.
_NARROWEST_RANGE = 2.0**-10
# Above these sizes a group of rows may hide such a range, and below them squares underflow.
_LARGEST, _SMALLEST = 2.0**20, 2.0**-40
# Up to this many ranges from 0, float32's spacing is under 1% of the margin of 10,000 values.
_MOST_RANGES = 256
_LEAST_WRITTEN, _MOST_WRITTEN = 1e-30, 1e30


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


def is_beyond_float32(values: Any, units: Units | None = None) -> bool:
    """Whether float32 could not even write a column's interval, by its offset or its scale.

    With strata, what counts is how much it varies within them.

    >>> is_beyond_float32(np.arange(9.0)), is_beyond_float32(1e8 + np.arange(9.0))
    (False, True)
    """
    if is_traced((values, units)):
        return False
    columns = np.asarray(values).reshape(len(values), -1)
    if columns.dtype.itemsize < 4 or columns.dtype.kind != "f":
        columns = columns.astype(float)
    if units is None or units.stratum_start is None:
        least, most = (extreme.reduce(columns, keepdims=True) for extreme in (np.fmin, np.fmax))
    else:
        stratum = np.asarray(units.stratum_start)[units.of_row]
        order = np.argsort(stratum, kind="stable")
        starts = np.flatnonzero(np.diff(stratum[order], prepend=-1))
        least, most = (extreme.reduceat(columns[order], starts) for extreme in (np.fmin, np.fmax))
    with np.errstate(invalid="ignore", over="ignore"):
        span, size = np.fmax.reduce(most - least), np.fmax.reduce(np.fmax(most, -least))
        is_far = (span > 0) & (size / _MOST_RANGES > span)
    is_extreme = ((size > 0) & (size < _LEAST_WRITTEN)) | (size > _MOST_WRITTEN)
    return bool(np.any(np.isfinite(size) & (is_far | is_extreme)))


def precisely(compute: Callable[..., Output], arrays: Iterable[Any], in_float64: bool) -> Output:
    """`compute(*arrays)`. In float64 it gives NumPy arrays, since JAX would round them on use.

    Inside a caller's `jit`, the caller's precision holds.
    """
    if not in_float64 or _is_tracing(arrays):
        return compute(*arrays)
    with jax.enable_x64():
        widened = (None if array is None else np.asarray(array, float) for array in arrays)
        return jax.device_get(compute(*widened))


def keeping_digits(compute: Callable[..., Output], *arrays: Any, axis: Any = 0) -> Output:
    """`compute(*arrays)`, in float64 if an array needs it. Results have JAX's usual types."""
    if not any(needs_float64(array, axis) for array in arrays) or _is_tracing(arrays):
        return compute(*arrays)
    results = precisely(compute, arrays, in_float64=True)
    with np.errstate(over="ignore"):
        return jax.tree.map(jnp.asarray, results)


def _is_tracing(arrays: Iterable[Any]) -> bool:
    # Under a caller's `jit`, even a constant becomes a tracer.
    return is_traced([*arrays, jax.device_put(np.float32(0))])
