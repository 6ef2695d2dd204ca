"""Checks and conversions shared by the public functions. None of them compiles a program."""

import numbers
from collections.abc import Collection, Hashable, Sequence
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

Array = jax.Array | np.ndarray
Key = jax.Array | np.ndarray | int
Labels = ArrayLike | Sequence[Hashable]
"""One label of any kind for each row."""
Alternative = Literal["two-sided", "greater", "less"]

# Counts are summed in float32, which holds every integer up to here.
MAX_ROWS = 2**24
MAX_RESAMPLES = 2**24


def as_array(values: ArrayLike, name: str, *, ranks: Collection[int] | None = (1, 2)) -> Array:
    """Real numbers with at least one row, left on the host or the device where they are."""
    if isinstance(values, jax.Array):
        array: Array = values
    elif isinstance(values, np.ma.MaskedArray):
        array = np.ma.filled(values.astype(float), np.nan)
    else:
        try:
            array = np.asarray(values)
        except jax.errors.TracerArrayConversionError:
            array = jnp.asarray(values)
    if not any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.floating, jnp.integer, bool)):
        raise ValueError(f"`{name}` must hold real numbers (NaN if missing), not {array.dtype}.")
    if ranks is not None and array.ndim not in ranks:
        axes = " or ".join(map(str, ranks))
        raise ValueError(f"`{name}` must have {axes} axes, rows first. Its shape is {array.shape}.")
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"`{name}` has no rows or no columns: its shape is {array.shape}.")
    if len(array) > MAX_ROWS:
        raise ValueError(f"`{name}` has {len(array):,} rows, and the limit is {MAX_ROWS:,}.")
    if isinstance(array, np.ndarray) and array.dtype.kind in "iu":
        return array.astype(float)  # JAX would wrap 64-bit integers to 32 bits
    return array


def as_pair(
    a: ArrayLike, b: ArrayLike, *, ranks: Collection[int] | None = (1, 2)
) -> tuple[Array, Array]:
    """Two arrays of one shape, paired row by row."""
    a, b = as_array(a, "a", ranks=ranks), as_array(b, "b", ranks=ranks)
    if a.shape != b.shape:
        raise ValueError(f"Paired samples need one shape, but have {a.shape} and {b.shape}.")
    return a, b


def as_samples(
    a: ArrayLike, b: ArrayLike, *, ranks: Collection[int] | None = (1, 2)
) -> tuple[Array, Array]:
    """Two independent samples, which may differ only in their number of rows."""
    a, b = as_array(a, "a", ranks=ranks), as_array(b, "b", ranks=ranks)
    if a.shape[1:] != b.shape[1:]:
        raise ValueError(f"Samples may differ only in rows, but have {a.shape} and {b.shape}.")
    return a, b


def paired_differences(a: ArrayLike, b: ArrayLike) -> Array:
    """`b - a`. It is taken on the host, before float64 or large integers are rounded to float32."""
    a, b = as_pair(a, b, ranks=None)
    wide = is_wide(a) or is_wide(b)
    is_traced = isinstance(a, jax.core.Tracer) or isinstance(b, jax.core.Tracer)
    if (wide and not is_traced) or (isinstance(a, np.ndarray) and isinstance(b, np.ndarray)):
        return np.subtract(np.asarray(b), np.asarray(a), dtype=np.float64 if wide else np.float32)
    return as_float(b) - as_float(a)


def is_wide(array: Any) -> bool:
    """Whether this is an array whose type has more digits than float32, and is not traced."""
    if not isinstance(array, np.ndarray | jax.Array) or isinstance(array, jax.core.Tracer):
        return False
    kind, size = array.dtype.kind, array.dtype.itemsize
    return (kind == "f" and size > 4) or (kind in "iu" and size > 2)


def as_float(values: Array) -> jax.Array:
    """At least float32: sums in bfloat16 lose the answer, and unsigned differences wrap."""
    values = jnp.asarray(values)
    return values.astype(jnp.float64 if values.dtype == jnp.float64 else jnp.float32)


def as_columns(values: Array) -> jax.Array:
    """`[N, ...]` as floats of shape `[N, M]`."""
    return as_float(values).reshape(len(values), -1)


def as_key(key: Key) -> Array:
    """A JAX key of either style, or an integer seed that stands for `jax.random.key(seed)`."""
    if isinstance(key, int | np.integer):
        return np.array([int(key) >> 32 & 0xFFFFFFFF, int(key) & 0xFFFFFFFF], np.uint32)
    if isinstance(key, jax.Array | np.ndarray):
        if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) and key.shape == ():
            return key
        if key.dtype == np.uint32 and key.shape in ((2,), (4,)):
            return key
    raise ValueError(
        "The first argument must be one JAX key, such as jax.random.key(0), or a seed."
    )


def check_count(count: Any, name: str = "resamples") -> int:
    """Return a positive count as an `int`, or raise ValueError."""
    if not isinstance(count, numbers.Integral) or not 1 <= int(count) <= MAX_RESAMPLES:
        raise ValueError(
            f"`{name}` must be an integer from 1 to {MAX_RESAMPLES:,} (static under jit), "
            f"not {count!r}."
        )
    return int(count)


def check_chunk_size(chunk_size: Any) -> int | None:
    return None if chunk_size is None else check_count(chunk_size, "chunk_size")


def check_probability(value: Any, name: str = "confidence") -> float:
    """Return a number strictly between 0 and 1 as a `float`, or raise ValueError."""
    if not isinstance(value, numbers.Real) or not 0 < float(value) < 1:
        raise ValueError(
            f"`{name}` must be a number between 0 and 1 (static under jit), not {value!r}."
        )
    return float(value)


def check_choice(value: Any, choices: Any, name: str) -> None:
    """Refuse a value that the `Literal` type `choices` does not list."""
    if value not in get_args(choices):
        listed = ", ".join(map(repr, get_args(choices)))
        raise ValueError(f"`{name}` must be one of {listed}, not {value!r}.")
