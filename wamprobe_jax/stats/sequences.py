"""Confidence sequences: intervals of a mean that hold at every sample size at once.

Each comes from an e-value, the evidence against a candidate mean. At the true mean, its chance of
ever reaching 1 / alpha is at most alpha (Ville's inequality), so one may look as often as one
likes. Both kinds here depend only on the count, the mean and the variance, and not on the order.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from wamprobe_jax.stats.inputs import Array, as_array, as_float, check_probability

# Bets on values scaled to [0, 1]. Each suits four times as many values as the one before.
_BETS = 0.9 * 0.5 ** np.arange(14)
_LOG_WEIGHTS = np.log(0.3 * 0.7 ** np.arange(len(_BETS)))
_COSTS = -np.log1p(-_BETS) - _BETS
# As if so many values had been seen before. It makes the t mixture tightest near 100 values.
_PRIOR_COUNT = 10
_BISECTIONS = 24


class ConfidenceSequence(NamedTuple):
    """Running means with their intervals, each in the shape of the values.

    Row i is from the rows up to and including i.
    """

    mean: jax.Array
    low: jax.Array
    high: jax.Array


def _bounded_log_evidence(count: jax.Array, variance: jax.Array, distance: jax.Array) -> jax.Array:
    """The log e-value against a mean at `distance` from the sample's, for values in [0, 1].

    It is a mixture of bets on either side, each bounded below by the inequality of Fan, Grama and
    Liu (2015), as in the empirical Bernstein sequence of Waudby-Smith and Ramdas (2024).
    """

    def add_bet(total: jax.Array, terms: Any) -> tuple[jax.Array, None]:
        bet, cost, log_weight = terms
        # A bet's true gain grows with the distance, though this bound on it turns down again.
        capped = jnp.minimum(distance, bet / (2 * cost))
        gain = count * (bet * capped - cost * (variance + capped**2))
        return jnp.logaddexp(total, log_weight + gain), None

    terms = tuple(constants.astype(distance.dtype) for constants in (_BETS, _COSTS, _LOG_WEIGHTS))
    return jax.lax.scan(add_bet, jnp.full_like(distance, -jnp.inf), terms)[0] - math.log(2)


def _bounded_margin(count: jax.Array, variance: jax.Array, alpha: float) -> jax.Array:
    """The distance at which `_bounded_log_evidence` reaches 1 / alpha, by bisection."""

    def halve(_: Any, ends: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        near, far = ends
        middle = (near + far) / 2
        is_rejected = _bounded_log_evidence(count, variance, jnp.exp(middle)) >= -jnp.log(alpha)
        return jnp.where(is_rejected, near, middle), jnp.where(is_rejected, middle, far)

    logs = jnp.full_like(variance, -24), jnp.zeros_like(variance)
    return jnp.exp(jax.lax.fori_loop(0, _BISECTIONS, halve, logs)[1])


def _t_log_evidence(count: jax.Array, variance: jax.Array, distance: jax.Array) -> jax.Array:
    """The log e-value of a Gaussian mixture of t-test martingales (Wang and Ramdas, 2025)."""
    share = jnp.where(distance == 0, 0, distance**2 / (variance + distance**2))
    explained = share * count / (count + _PRIOR_COUNT)
    return -(count * jnp.log1p(-explained) + jnp.log1p(count / _PRIOR_COUNT)) / 2


def _t_margin(count: jax.Array, variance: jax.Array, alpha: float) -> jax.Array:
    """The distance at which `_t_log_evidence` reaches 1 / alpha, if it can."""
    explained = -jnp.expm1((2 * jnp.log(alpha) - jnp.log1p(count / _PRIOR_COUNT)) / count)
    share = explained * (count + _PRIOR_COUNT) / count
    return jnp.where(share < 1, jnp.sqrt(variance * share / (1 - share)), jnp.inf)


@jax.jit
def margins_and_p_values(
    count: jax.Array, mean: jax.Array, variance: jax.Array, width: jax.Array, alpha: float
) -> tuple[jax.Array, jax.Array]:
    """Half widths of confidence sequences, and p-values for a mean of 0 that hold at any stop.

    `variance` divides by `count`. `width` is that of the values' range, and infinite without one.
    """
    is_bounded, scaled = jnp.isfinite(width), variance / width**2
    margin = jnp.where(
        is_bounded, width * _bounded_margin(count, scaled, alpha), _t_margin(count, variance, alpha)
    )
    log_evidence = jnp.where(
        is_bounded,
        _bounded_log_evidence(count, scaled, jnp.abs(mean) / width),
        _t_log_evidence(count, variance, jnp.abs(mean)),
    )
    return margin, jnp.clip(jnp.exp(-log_evidence), jnp.finfo(mean.dtype).tiny, 1)


def _running_moments(values: jax.Array) -> tuple[jax.Array, ...]:
    """The count, mean and variance up to each row. Measured from the first, few digits cancel."""
    is_present = ~jnp.isnan(values)
    first = jnp.take_along_axis(values, is_present.argmax(0)[None], 0)
    apart = jnp.where(is_present, values - first, 0)
    count, total, squares = jnp.cumsum(jnp.stack([is_present, apart, apart**2]), 1)
    return count, first + total / count, jnp.maximum(squares / count - (total / count) ** 2, 0)


@jax.jit
def _sequence(
    values: jax.Array, origin: float | Array, low: float | Array, high: float | Array, alpha: float
) -> ConfidenceSequence:
    """The program behind `confidence_sequence`. All its values are measured from `origin`."""
    count, mean, variance = _running_moments(values)
    margin = margins_and_p_values(count, mean, variance, high - low, alpha)[0]
    ends = (jnp.where(count > 0, mean + sign * margin, sign * jnp.inf) for sign in (-1, 1))
    fields = mean, *(jnp.clip(end, low, high) for end in ends)
    # Under `jit` nothing can be raised, so a value out of bounds voids its column from there on.
    is_void = jnp.cumsum((values < low) | (values > high), axis=0) > 0
    return ConfidenceSequence(*(jnp.where(is_void, jnp.nan, origin + field) for field in fields))


def confidence_sequence(
    values: ArrayLike, *, confidence: float = 0.95, bounds: tuple[float, float] | None = None
) -> ConfidenceSequence:
    """Intervals for the mean after each of `[N, ...]` independent values, which all hold at once.

    You may stop at any row, for any reason that rests on the rows so far. NaN is skipped.

    Args:
        bounds: The least and the greatest possible value. With them, the level holds for any
            distribution. Without, it is exact for normal values and approximate for others, so
            do not stop before some 30 values, or more if they are very skewed.

    >>> successes = np.tile([1.0, 1.0, 1.0, 0.0], 100)
    >>> sequence = confidence_sequence(successes, bounds=(0, 1))
    >>> [round(float(end[-1]), 2) for end in sequence]
    [0.75, 0.67, 0.83]
    """
    values, alpha = as_array(values, "values", ranks=None), 1 - check_probability(confidence)
    low, high = -math.inf, math.inf
    if bounds is not None:
        if np.shape(bounds) != (2,) or not -math.inf < bounds[0] < bounds[1] < math.inf:
            raise ValueError(f"`bounds` must be two finite numbers, the lower first, not {bounds}.")
        low, high = map(float, bounds)
    origin: Any = 0.0
    if not isinstance(values, jax.core.Tracer):
        host = np.asarray(values)
        if (outside := np.isinf(host) | (host < low) | (host > high)).any():
            where = "be finite" if bounds is None else f"lie within the bounds {bounds}"
            raise ValueError(f"`values` must {where}, and one is {host[outside][0]}.")
    if isinstance(values, np.ndarray) and values.dtype == np.float64:
        # A large offset is taken off before float64 is rounded away.
        origin = np.nan_to_num(np.take_along_axis(values, np.isnan(values).argmin(0)[None], 0))
        values = values - origin
    return _sequence(as_float(values), origin, low - origin, high - origin, alpha)
