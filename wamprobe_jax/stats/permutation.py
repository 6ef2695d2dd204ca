"""Permutation tests of any JAX statistic."""

import itertools
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.placement import over_devices
from wamprobe_jax.stats import draws, inputs
from wamprobe_jax.stats.blocks import gathered_chunk_size, map_chunks
from wamprobe_jax.stats.inputs import Alternative, Key
from wamprobe_jax.stats.intervals import TIE_TOLERANCE
from wamprobe_jax.stats.p_values import tail_share
from wamprobe_jax.stats.paired import sign_patterns
from wamprobe_jax.stats.units import Units, sampling_units

Kind = Literal["paired", "two-sample", "pairings"]

# The largest table of enumerated arrangements, in cells. Larger ones are sampled instead.
_MAX_ENUMERATED = 2**24


class PermutationResult(NamedTuple):
    statistic: jax.Array
    null: jax.Array
    """`[B, ...]` the statistic of each sampled arrangement, or of all when they are enumerated."""
    p_value: jax.Array


def permutation_test(
    key: Key,
    statistic: Callable[[jax.Array, jax.Array], jax.Array],
    x: Any,
    y: Any,
    *,
    resamples: int = 2000,
    kind: Kind = "paired",
    alternative: Alternative = "two-sided",
    clusters: Any = None,
    chunk_size: int | None = None,
) -> PermutationResult:
    """Test `statistic(x, y)`, which may be an array, by rearranging the rows of `x` and `y`.

    All arrangements are enumerated when there are at most `resamples`. "greater" asks whether the
    statistic is unusually large, and "two-sided" doubles the smaller tail. NaN in the samples is
    the statistic's to handle. The program is compiled once per function object.

    Args:
        kind: "paired" swaps `x[i]` with `y[i]`, "two-sample" deals the pooled rows anew, and
            "pairings" shuffles `y` against `x`.
        clusters: For "paired", `[N]` labels of rows that swap together.
        chunk_size: Arrangements evaluated at once. It bounds the memory, and changes no draw.

    >>> gap = lambda x, y: y.mean() - x.mean()
    >>> result = permutation_test(0, gap, [1, 2, 3], [4, 5, 6], kind="two-sample")
    >>> round(float(result.statistic), 3), len(result.null), round(float(result.p_value), 3)
    (3.0, 20, 0.1)
    """
    inputs.check_choice(kind, Kind, "kind")
    inputs.check_choice(alternative, Alternative, "alternative")
    resamples = inputs.check_count(resamples)
    if clusters is not None and kind != "paired":
        raise ValueError("`clusters` is for kind='paired'. Otherwise pass one row per cluster.")
    table = None
    if kind == "paired":
        x, y = inputs.as_pair(x, y, ranks=None)
    elif kind == "two-sample":
        x, y = inputs.as_samples(x, y, ranks=None)
        if (splits := all_splits(len(x), len(y), resamples)) is not None:
            table = np.argsort(~splits, axis=1, kind="stable")
    else:
        x, y = inputs.as_array(x, "x", ranks=None), inputs.as_array(y, "y", ranks=None)
        if len(x) != len(y):
            raise ValueError(f"Pairings need equally many rows, not {len(x)} and {len(y)}.")
        if len(y) < 10 and math.factorial(len(y)) <= resamples:
            table = np.array(list(itertools.permutations(range(len(y)))))
    return _permutation_test(
        inputs.as_key(key),
        x,
        y,
        sampling_units(len(x), clusters),
        table,
        statistic=statistic,
        resamples=resamples,
        kind=kind,
        alternative=alternative,
        chunk_size=inputs.check_chunk_size(chunk_size),
    )


def all_splits(first: int, second: int, limit: int) -> np.ndarray | None:
    """Masks of every way to take `first` of the pooled rows, or None if there are over `limit`.

    The observed split comes first.
    """
    rows, fewer = first + second, min(first, second)
    if fewer >= limit.bit_length() or math.comb(rows, fewer) > min(limit, _MAX_ENUMERATED // rows):
        return None
    taken = np.array(list(itertools.combinations(range(rows), first)))
    masks = np.zeros((len(taken), rows), bool)
    np.put_along_axis(masks, taken, True, axis=1)
    return masks


@over_devices
@jax.jit(static_argnames=("statistic", "resamples", "kind", "alternative", "chunk_size"))
def _permutation_test(
    key: jax.Array,
    x: jax.Array,
    y: jax.Array,
    units: Units,
    table: jax.Array | None,
    *,
    statistic: Callable[[jax.Array, jax.Array], jax.Array],
    resamples: int,
    kind: Kind,
    alternative: Alternative,
    chunk_size: int | None,
) -> PermutationResult:
    x, y = inputs.as_float(x), inputs.as_float(y)
    if kind == "paired":
        count, exact = sign_patterns(units.count, resamples)
    else:
        count, exact = (resamples + 1, False) if table is None else (len(table), True)

    def arrangements(numbers: jax.Array) -> jax.Array:
        if kind == "paired":
            return draws.signs(key, numbers, units.count, exact=exact)
        if table is not None:
            return table[numbers]
        return draws.permutations(key, numbers, len(y) + (len(x) if kind == "two-sample" else 0))

    def rearranged(arrangement: jax.Array) -> jax.Array:
        if kind == "pairings":
            return statistic(x, y[arrangement])
        if kind == "two-sample":
            return statistic(*jnp.split(jnp.concatenate([x, y])[arrangement], [len(x)]))
        kept = (arrangement if units.of_row is None else arrangement[units.of_row]) > 0
        kept = kept.reshape(-1, *[1] * (x.ndim - 1))
        return statistic(jnp.where(kept, x, y), jnp.where(kept, y, x))

    outcomes = map_chunks(
        lambda numbers: inputs.as_float(jax.vmap(rearranged)(arrangements(numbers))),
        count,
        chunk_size or gathered_chunk_size(x.size + y.size),
    )
    data_scale = jnp.fmax(jnp.nanmax(jnp.abs(x)), jnp.nanmax(jnp.abs(y)))
    p_value = tail_share(outcomes, _tolerance(outcomes, data_scale), alternative)
    return PermutationResult(outcomes[0], outcomes if exact else outcomes[1:], p_value)


def _tolerance(outcomes: jax.Array, data_scale: jax.Array) -> jax.Array:
    """How close to the observed statistic counts as tied with it.

    The statistic need not be in the data's units, so the tolerance is held to 1% of the null's
    spread. Otherwise a correlation of values near 1e6 would tie with everything.
    """
    finite = jnp.where(jnp.isfinite(outcomes), outcomes, jnp.nan)
    observed = jnp.nan_to_num(jnp.abs(finite[0]))
    wanted = TIE_TOLERANCE * jnp.maximum(data_scale, observed)
    rounding = 4 * jnp.finfo(outcomes.dtype).eps * observed
    return jnp.maximum(jnp.fmin(wanted, jnp.nanstd(finite, axis=0) / 100), rounding)
