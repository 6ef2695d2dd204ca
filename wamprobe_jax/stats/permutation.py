"""Permutation tests of any JAX statistic."""

import functools
from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from wamprobe_jax.placement import over_devices
from wamprobe_jax.stats import arrangements, draws, inputs
from wamprobe_jax.stats.blocks import gathered_chunk_size, map_chunks
from wamprobe_jax.stats.digits import keeping_digits
from wamprobe_jax.stats.inputs import Alternative, Key, Labels
from wamprobe_jax.stats.intervals import TIE_TOLERANCE
from wamprobe_jax.stats.p_values import tail_share
from wamprobe_jax.stats.paired import sign_patterns
from wamprobe_jax.stats.units import Units, label_codes, sampling_units

Kind = Literal["paired", "two-sample", "pairings"]


class PermutationResult(NamedTuple):
    """A statistic with its null distribution and its p-value."""

    statistic: jax.Array
    null: jax.Array
    """`[B, ...]` the statistic of each sampled arrangement, or of all when they are enumerated."""
    p_value: jax.Array


def permutation_test(
    key: Key,
    statistic: Callable[[jax.Array, jax.Array], jax.Array],
    x: ArrayLike,
    y: ArrayLike,
    *,
    resamples: int = 2000,
    kind: Kind = "paired",
    alternative: Alternative = "two-sided",
    clusters: Labels | None = None,
    strata: Labels | None = None,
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
        strata: A label for each row, or for "two-sample" those of `x` and then those of `y`. Rows
            change places only within their stratum, so every position keeps its label. Paired
            swaps always do.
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
    if kind == "paired":
        x, y = inputs.as_pair(x, y, ranks=None)
    elif kind == "two-sample":
        x, y = inputs.as_samples(x, y, ranks=None)
    else:
        x, y = inputs.as_array(x, "x", ranks=None), inputs.as_array(y, "y", ranks=None)
        if len(x) != len(y):
            raise ValueError(f"Pairings need equally many rows, not {len(x)} and {len(y)}.")
    rows = len(y) + (len(x) if kind == "two-sample" else 0)
    stratum = np.zeros(rows, np.int32) if strata is None else label_codes(strata, rows, "strata")
    table = None
    if kind == "pairings":
        table = arrangements.all_orders(stratum, resamples)
    elif kind == "two-sample":
        splits = arrangements.all_splits(len(x), stratum, resamples)
        table = None if splits is None else arrangements.orders_of_splits(splits, stratum)
    test = functools.partial(
        _permutation_test,
        inputs.as_key(key),
        sampling_units(len(x), clusters),
        None if strata is None else stratum,
        table,
        statistic=statistic,
        resamples=resamples,
        kind=kind,
        alternative=alternative,
        chunk_size=inputs.check_chunk_size(chunk_size),
    )
    return keeping_digits(test, x, y)


@over_devices
@jax.jit(static_argnames=("statistic", "resamples", "kind", "alternative", "chunk_size"))
def _permutation_test(
    key: jax.Array,
    units: Units,
    stratum: jax.Array | None,
    table: jax.Array | None,
    x: jax.Array,
    y: jax.Array,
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

    def arranged(numbers: jax.Array) -> jax.Array:
        if kind == "paired":
            return draws.signs(key, numbers, units.count, exact=exact)
        if table is not None:
            return table[numbers]
        if stratum is not None:
            return arrangements.random_orders(key, numbers, stratum)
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
        lambda numbers: inputs.as_float(jax.vmap(rearranged)(arranged(numbers))),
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
    eps = float(jnp.finfo(outcomes.dtype).eps)
    share = TIE_TOLERANCE * eps / float(np.finfo(np.float32).eps)
    # Scaled first, since the squares of very large or small outcomes overflow or vanish.
    largest = jnp.nanmax(jnp.abs(finite), axis=0)
    spread = largest * jnp.nanstd(finite / jnp.where(largest > 0, largest, 1)[None], axis=0)
    wanted = jnp.fmin(share * jnp.maximum(data_scale, observed), spread / 100)
    return jnp.maximum(wanted, 4 * eps * observed)
