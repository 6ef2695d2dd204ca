"""Correlations with intervals and permutation p-values."""

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from wamprobe_jax.stats import inputs
from wamprobe_jax.stats.blocks import gathered_chunk_size
from wamprobe_jax.stats.columns import column_frame
from wamprobe_jax.stats.digits import keeping_digits
from wamprobe_jax.stats.general_bootstrap import bootstrap_statistic
from wamprobe_jax.stats.inputs import Alternative, Key, Labels
from wamprobe_jax.stats.intervals import Method
from wamprobe_jax.stats.permutation import permutation_test
from wamprobe_jax.stats.ranks import average_ranks

Kind = Literal["pearson", "spearman", "kendall"]

MAX_KENDALL_ROWS = 2000


class CorrelationResult(NamedTuple):
    """A correlation with its interval, its p-value and its number of complete pairs."""

    estimate: jax.Array
    low: jax.Array
    high: jax.Array
    p_value: jax.Array
    """Against independence. NaN with clusters, whose rows cannot be shuffled."""
    n: jax.Array


def correlation(
    key: Key,
    x: ArrayLike,
    y: ArrayLike,
    *,
    kind: Kind = "pearson",
    resamples: int = 2000,
    confidence: float = 0.95,
    method: Method = "t",
    alternative: Alternative = "two-sided",
    clusters: Labels | None = None,
) -> CorrelationResult:
    """Correlate two `[N, ...]` samples, column by column: Pearson's, Spearman's or Kendall's.

    The interval is that of `bootstrap_statistic`, cut to -1 and 1. Pairs with NaN are left out. A
    constant sample gives NaN. Kendall's tau-b compares all pairs, and takes at most 2,000 rows.

    >>> result = correlation(0, [1, 2, 3, 4, 5], [1, 3, 2, 5, 40], kind="spearman", resamples=200)
    >>> round(float(result.estimate), 3), round(float(result.p_value), 3)
    (0.9, 0.083)
    """
    inputs.check_choice(kind, Kind, "kind")
    x, y = inputs.as_pair(x, y, ranks=None)
    if kind == "kendall" and len(x) > MAX_KENDALL_ROWS:
        raise ValueError(f"Kendall's tau takes at most {MAX_KENDALL_ROWS:,} rows. Use Spearman's.")
    options = {"resamples": resamples, "confidence": confidence, "method": method}
    of_column = functools.partial(_correlation, key, kind, alternative, clusters, options)

    def each_column(x: inputs.Array, y: inputs.Array) -> CorrelationResult:
        if x.ndim == 1:
            return of_column(x, y)
        columns = inputs.as_columns(x).T, inputs.as_columns(y).T
        results = jax.lax.map(lambda pair: of_column(*pair), columns)
        return jax.tree.map(lambda field: field.reshape(x.shape[1:]), results)

    return keeping_digits(each_column, x, y)


def _correlation(
    key: Key,
    kind: Kind,
    alternative: Alternative,
    clusters: Labels | None,
    options: dict[str, Any],
    x: inputs.Array,
    y: inputs.Array,
) -> CorrelationResult:
    x, y, n = _complete_pairs(x, y)
    interval = bootstrap_statistic(
        key,
        _COEFFICIENTS[kind],
        x,
        y,
        clusters=clusters,
        bounds=(-1, 1),
        weighted=True,
        **options,
    )
    p_value = jnp.full_like(interval.estimate, jnp.nan)
    if clusters is None:
        p_value = permutation_test(
            key,
            _shuffled_coefficient(kind),
            *_for_shuffling(x, y, kind),
            resamples=options["resamples"],
            kind="pairings",
            alternative=alternative,
            chunk_size=gathered_chunk_size(len(x) ** 2) if kind == "kendall" else None,
        ).p_value
    return CorrelationResult(*interval[:3], p_value, n)


@jax.jit
def _complete_pairs(x: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Both samples with NaN wherever either has it, and how many pairs are left."""
    x, y = inputs.as_float(x), inputs.as_float(y)
    missing = jnp.isnan(x) | jnp.isnan(y)
    return jnp.where(missing, jnp.nan, x), jnp.where(missing, jnp.nan, y), jnp.sum(~missing)


def weighted_pearson(x: jax.Array, y: jax.Array, weights: jax.Array) -> jax.Array:
    """Pearson's correlation of rows taken `weights` times each. NaN if either is constant."""
    pair = jnp.where(weights[:, None] > 0, jnp.stack([x, y], axis=1), jnp.nan)
    weights = jnp.where(jnp.isnan(x), 0, weights)
    # The frame turns a constant column into exact zeros, so that its correlation is NaN.
    x, y = column_frame(pair).standardise(pair).T
    x, y = x - jnp.average(x, weights=weights), y - jnp.average(y, weights=weights)
    spread = jnp.sqrt(jnp.sum(weights * x**2) * jnp.sum(weights * y**2))
    return jnp.clip(jnp.sum(weights * x * y) / spread, -1, 1)


def weighted_spearman(x: jax.Array, y: jax.Array, weights: jax.Array) -> jax.Array:
    """Spearman's correlation of rows taken `weights` times each.

    A row to leave out has NaN in both x and y.
    """
    return weighted_pearson(average_ranks(x, weights), average_ranks(y, weights), weights)


def _kendall(x: jax.Array, y: jax.Array, weights: jax.Array) -> jax.Array:
    """Kendall's tau-b of rows taken `weights` times each."""

    def order(values: jax.Array) -> jax.Array:
        above = (values[:, None] > values[None]).astype(weights.dtype)
        return above - above.T

    def over_pairs(table: jax.Array) -> jax.Array:
        return jnp.sum(weights * jnp.matmul(table, weights, precision="highest"))

    first, second = order(x), order(y)
    untied = jnp.sqrt(over_pairs(first**2) * over_pairs(second**2))
    return jnp.clip(over_pairs(first * second) / untied, -1, 1)


_COEFFICIENTS = {"pearson": weighted_pearson, "spearman": weighted_spearman, "kendall": _kendall}


def _present_first(values: jax.Array) -> jax.Array:
    """The values in their order, with NaN moved to the end."""
    rows = jnp.nonzero(~jnp.isnan(values), size=len(values), fill_value=len(values))[0]
    return values.at[rows].get(mode="fill", fill_value=jnp.nan)


@jax.jit(static_argnames="kind")
def _for_shuffling(x: jax.Array, y: jax.Array, kind: Kind) -> tuple[jax.Array, jax.Array]:
    """The samples as the permutation test takes them. Ranks are taken once, before shuffling."""
    if kind != "pearson":
        x, y = average_ranks(x), average_ranks(y)
    return _present_first(x), y


@functools.cache
def _shuffled_coefficient(kind: Kind) -> Callable[[jax.Array, jax.Array], jax.Array]:
    """The statistic of the permutation test, as one function object for each kind.

    It closes the gaps of a shuffled y, so that its values meet those of x and not its NaN.
    """
    coefficient = _kendall if kind == "kendall" else weighted_pearson
    return lambda x, y: coefficient(x, _present_first(y), jnp.ones_like(x))
