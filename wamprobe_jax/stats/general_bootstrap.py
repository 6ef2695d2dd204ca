"""The bootstrap of any JAX statistic. It draws the same resamples as the bootstrap of means."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from wamprobe_jax.placement import over_devices
from wamprobe_jax.stats import draws, inputs, intervals, ranks
from wamprobe_jax.stats.blocks import gathered_chunk_size, map_chunks
from wamprobe_jax.stats.inputs import Array, Key
from wamprobe_jax.stats.intervals import Method
from wamprobe_jax.stats.units import Units, constant_units

# Resamples of each resample that estimate its standard error, for the bootstrap-t.
_INNER_RESAMPLES = 25
# Past this many units the jackknife leaves out random groups, to keep its cost linear.
_MAX_JACKKNIFE = 2048


class StatisticResult(NamedTuple):
    """Each field has the shape of the statistic."""

    estimate: jax.Array
    low: jax.Array
    high: jax.Array
    standard_error: jax.Array
    degenerate: jax.Array
    """The interval is a point, because the statistic did not vary."""
    undefined: jax.Array
    """Resamples whose statistic was NaN. They are left out."""


def bootstrap_statistic(
    key: Key,
    statistic: Callable[..., jax.Array],
    *samples: Any,
    resamples: int = 2000,
    confidence: float = 0.95,
    method: Method = "t",
    clusters: Any = None,
    strata: Any = None,
    bounds: Any = None,
    weighted: bool = False,
    chunk_size: int | None = None,
) -> StatisticResult:
    """An interval for `statistic(*samples)`, where the samples' first axes are the same N rows.

    The options are those of `bootstrap`. "t" takes each resample's standard error from 25 nested
    resamples, so it costs about 25 times as much as "percentile" or "bca". NaN in the samples is
    the statistic's to handle. The program is compiled once per function object.

    Args:
        statistic: Any JAX function of the samples that returns an array.
        weighted: Call `statistic(*samples, weights=copies)` on the original rows, with the `[N]`
            number of copies of each, instead of gathering rows. Clusters of unequal sizes need
            this. `median` and `interquartile_mean` are always called this way.

    >>> result = bootstrap_statistic(0, ranks.median, jnp.arange(101.0), method="percentile")
    >>> float(result.estimate), bool(35 < result.low < 45 and 55 < result.high < 65)
    (50.0, True)
    """
    if not callable(statistic) or not samples:
        raise ValueError("Call this as bootstrap_statistic(key, statistic, sample, ...).")
    arrays = tuple(inputs.as_array(sample, "samples", ranks=None) for sample in samples)
    if len({len(array) for array in arrays}) > 1:
        raise ValueError(f"Samples must share their rows, but have {[len(a) for a in arrays]}.")
    inputs.check_choice(method, Method, "method")
    units = constant_units(len(arrays[0]), clusters, strata)
    weighted = weighted or statistic in (ranks.median, ranks.interquartile_mean)
    if not weighted and not units.are_equal:
        raise ValueError(
            "Clusters of unequal sizes give resamples of unequal lengths, which JAX cannot batch. "
            "Let the statistic take `weights`, each row's number of copies, and pass weighted=True."
        )
    return statistic_interval(
        inputs.as_key(key),
        arrays,
        units,
        intervals.as_bounds(bounds),
        statistic=statistic,
        weighted=weighted,
        resamples=inputs.check_count(resamples),
        confidence=inputs.check_probability(confidence),
        method=method,
        chunk_size=inputs.check_chunk_size(chunk_size),
    )


@over_devices
@jax.jit(
    static_argnames=("statistic", "weighted", "resamples", "confidence", "method", "chunk_size")
)
def statistic_interval(
    key: jax.Array,
    samples: tuple[jax.Array, ...],
    units: Units,
    bounds: tuple[Array, Array] | None,
    *,
    statistic: Callable[..., jax.Array],
    weighted: bool,
    resamples: int,
    confidence: float,
    method: Method,
    chunk_size: int | None,
) -> StatisticResult:
    """The program behind `bootstrap_statistic`, which checks no argument."""
    of_units = _on_units(statistic, tuple(map(inputs.as_float, samples)), units, weighted)
    shape = jax.eval_shape(of_units, jnp.arange(units.count)).shape
    evaluate = jax.vmap(lambda chosen: of_units(chosen).ravel())
    chunk_size = chunk_size or gathered_chunk_size(sum(sample.size for sample in samples))

    def replicate(numbers: jax.Array) -> tuple[jax.Array, jax.Array | None]:
        chosen = draws.bootstrap_indices(key, numbers, units)
        if method != "t":
            return evaluate(chosen), None

        def nested(index: jax.Array) -> jax.Array:
            unused = resamples + 1 + numbers * _INNER_RESAMPLES + index
            again = draws.bootstrap_indices(key, unused, units)
            return evaluate(jnp.take_along_axis(chosen, again, axis=1))

        return evaluate(chosen), _variance(lax.map(nested, lax.iota(jnp.int32, _INNER_RESAMPLES)))

    estimates, nested_variances = map_chunks(replicate, resamples + 1, chunk_size)
    estimate, replicates = estimates[0], estimates[1:]
    # Resampling G units in H strata understates a variance by (G - H) / G.
    freedom = jnp.full_like(estimate, units.count - units.strata)
    variance = _variance(replicates) * units.count / freedom
    if method == "percentile":
        ends = intervals.percentile_ends(replicates, confidence)
    elif method == "t":
        variances = (nested_variances * (units.count / freedom)[None]).at[0].set(variance)
        ends = intervals.studentised_ends(estimates, variances, units.count, freedom, confidence)
    else:
        influence = _jackknife(key, evaluate, estimate, units, chunk_size)
        ends = intervals.bca_ends(replicates, estimate, influence, confidence)

    defined = ~jnp.isnan(estimate) & (units.count > 1)
    low, high = (jnp.where(defined, end, jnp.nan).reshape(shape) for end in ends)
    return StatisticResult(
        estimate.reshape(shape),
        *intervals.cut_to_bounds((low, high), estimate.reshape(shape), bounds),
        jnp.sqrt(variance).reshape(shape),
        low == high,
        jnp.isnan(replicates).sum(0).reshape(shape),
    )


def _on_units(
    statistic: Callable[..., jax.Array], samples: tuple, units: Units, weighted: bool
) -> Callable[[jax.Array], jax.Array]:
    """The statistic as a function of a list of units, which may repeat."""

    def by_weights(chosen: jax.Array) -> jax.Array:
        copies = jnp.zeros(units.count, samples[0].dtype).at[chosen].add(1)
        weights = copies if units.of_row is None else copies[units.of_row]
        return inputs.as_float(statistic(*samples, weights=weights))

    def by_rows(chosen: jax.Array) -> jax.Array:
        if units.of_row is not None:
            chosen = jnp.argsort(units.of_row).reshape(units.count, -1)[chosen].ravel()
        return inputs.as_float(statistic(*(sample[chosen] for sample in samples)))

    return by_weights if weighted else by_rows


def _variance(replicates: jax.Array) -> jax.Array:
    """Over the first axis, ignoring NaN. Exactly 0 for identical values."""
    return jnp.nanvar(replicates - jnp.nanmin(replicates, 0, keepdims=True), axis=0, ddof=1)


def _jackknife(
    key: jax.Array, evaluate: Callable, estimate: jax.Array, units: Units, chunk_size: int
) -> jax.Array:
    """`[J, M]` centred changes of the statistic as each unit, or group of units, is left out."""
    if units.count == 1:
        return jnp.zeros_like(estimate)[None]
    group = math.ceil(units.count / _MAX_JACKKNIFE)
    order = jnp.arange(units.count)
    if group > 1:
        order = jax.random.permutation(draws.independent_key(key, 0), order)
    position = jnp.arange(units.count - group)[None]

    def without(numbers: jax.Array) -> jax.Array:
        return evaluate(order[position + group * (position >= group * numbers[:, None])])

    change = estimate[None] - map_chunks(without, units.count // group, chunk_size)
    change = jnp.where(jnp.isnan(change), 0, change)
    if group > 1 or units.stratum is None or units.stratum_size is None:
        return change - change.mean(0, keepdims=True)
    totals = jax.ops.segment_sum(change, units.stratum, units.strata)
    return change - totals[units.stratum] / units.stratum_size[:, None]
