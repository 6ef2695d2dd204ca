"""From resampled statistics to the ends of an interval."""

import functools
import statistics
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from wamprobe_jax.stats import inputs
from wamprobe_jax.stats.inputs import Alternative, Array

Method = Literal["t", "percentile", "basic", "bca"]
Ends = tuple[jax.Array, jax.Array]

# Statistics closer than this share of the data's scale differ only by float32 rounding.
TIE_TOLERANCE = 1e-5
_TABULATED_FREEDOM = 256


class Interval(NamedTuple):
    """An estimate with its confidence interval."""

    estimate: Any
    low: Any
    high: Any


def normal_quantile(confidence: float) -> float:
    """The z that encloses the central `confidence` of a standard normal."""
    return statistics.NormalDist().inv_cdf((1 + confidence) / 2)


@functools.cache
def _student_table(confidence: float) -> np.ndarray:
    """Student's central quantile for 1, 2, ... degrees of freedom.

    Importing SciPy for this would take longer than compiling and running the bootstrap. With
    t = sqrt(df) tan(angle) the density is proportional to cos(angle)^(df - 1). Its integral is
    concave, so Newton's method rises to the root from 0.
    """
    power = np.arange(_TABULATED_FREEDOM)
    nodes, weights = np.polynomial.legendre.leggauss(48)

    def integral(angle: np.ndarray) -> np.ndarray:
        cosines = np.cos(angle[:, None] * (nodes + 1) / 2)
        return (cosines ** power[:, None] * weights).sum(1) * angle / 2

    target = confidence * integral(np.full(power.shape, np.pi / 2))
    angle = np.zeros(power.shape)
    for _ in range(20):
        angle += (target - integral(angle)) / np.cos(angle) ** power
    return np.sqrt(power + 1) * np.tan(angle)


def student_quantile(confidence: float, freedom: jax.Array) -> jax.Array:
    """The t that encloses the central `confidence`, for whole degrees of freedom held as floats."""
    table = _student_table(confidence).astype(freedom.dtype)
    index = jnp.clip(freedom, 1, _TABULATED_FREEDOM).astype(jnp.int32) - 1
    z = normal_quantile(confidence)
    # Past the table t - z falls as 1/df, to within 1e-4.
    beyond = z + (table[-1] - z) * _TABULATED_FREEDOM / freedom
    tabulated = jnp.asarray(table).at[index].get(mode="promise_in_bounds")
    return jnp.where(freedom > _TABULATED_FREEDOM, beyond, tabulated)


def _interpolate(ordered: jax.Array, position: jax.Array) -> jax.Array:
    """Rows of `[M, K]` read at fractional positions `[M]`."""
    places = jnp.stack([jnp.floor(position), jnp.ceil(position)], axis=1)
    lower, upper = jnp.take_along_axis(ordered, places.astype(jnp.int32), axis=1, mode="clip").T
    # Equal neighbours give exactly their value, which a weighted mean of them would not.
    step = jnp.where(lower == upper, 0, upper - lower)
    return jnp.where(jnp.isinf(lower), lower, lower + (position - places[:, 0]) * step)


def percentile_ends(replicates: jax.Array, confidence: float) -> Ends:
    """The central `confidence` of `[B, M]` replicates, ignoring NaN, as `np.nanquantile` gives."""
    tail = (1 - confidence) / 2
    both = jnp.concatenate([-replicates.T, replicates.T])
    usable = ~jnp.isnan(both)
    count = jnp.sum(usable, axis=1, dtype=both.dtype)
    # Selecting the tails is much faster than sorting.
    keep = min(len(replicates), int(tail * len(replicates)) + 2)
    largest = lax.top_k(jnp.where(usable, both, -jnp.inf), keep)[0]
    ends = _interpolate(largest, tail * (count - 1))
    low, high = jnp.where(count > 0, ends, jnp.nan).reshape(2, -1)
    return -low, high


def basic_ends(replicates: jax.Array, estimate: jax.Array, confidence: float) -> Ends:
    """The percentile ends, mirrored in the estimate."""
    low, high = percentile_ends(replicates, confidence)
    return estimate - (high - estimate), estimate - (low - estimate)


def studentised_ends(
    estimates: jax.Array,
    variances: jax.Array,
    n: jax.Array | int,
    freedom: jax.Array,
    confidence: float,
) -> Ends:
    """The bootstrap-t ends, widened where needed to Student's.

    `estimates` and their `variances` are `[B + 1, M]`, with the sample's own first.
    """
    estimate, variance = estimates[0], variances[0]
    # The second term keeps t* finite when a resample happens to hold identical values.
    noise = variances[1:] + (variance / n)[None]
    lower, upper = percentile_ends((estimates[1:] - estimate[None]) / jnp.sqrt(noise), confidence)
    student, error = student_quantile(confidence, freedom), jnp.sqrt(variance)
    return estimate - error * jnp.fmax(upper, student), estimate + error * jnp.fmax(-lower, student)


def independent_difference(a: Interval, b: Interval) -> Interval:
    """`b - a` for independent estimates, by adding their margins in quadrature (MOVER).

    >>> independent_difference(Interval(0.0, -3.0, 3.0), Interval(10.0, 6.0, 14.0))
    Interval(estimate=10.0, low=5.0, high=15.0)
    """
    difference = b.estimate - a.estimate
    below = ((b.estimate - b.low) ** 2 + (a.high - a.estimate) ** 2) ** 0.5
    above = ((b.high - b.estimate) ** 2 + (a.estimate - a.low) ** 2) ** 0.5
    return Interval(difference, difference - below, difference + above)


def bca_ends(
    replicates: jax.Array, estimate: jax.Array, influence: jax.Array, confidence: float
) -> Ends:
    """Efron's bias-corrected and accelerated ends.

    `influence[G, M]` holds centred jackknife values, and `replicates` is `[B, M]`.
    """
    usable = ~jnp.isnan(replicates)
    count = jnp.sum(usable, axis=0, dtype=replicates.dtype)
    shift = replicates - estimate[None]
    ordered = jnp.sort(jnp.where(usable, replicates, jnp.inf).T, axis=1, stable=False)
    # Not the whole range, or one wild replicate of a ratio would make the others count as ties.
    least, most = (_interpolate(ordered, level * (count - 1)) for level in (0.025, 0.975))
    reach = jnp.nan_to_num(most - least, posinf=0)
    tolerance = jnp.maximum(TIE_TOLERANCE * reach, jnp.finfo(shift.dtype).eps * abs(estimate))[None]
    below = jnp.sum(shift < -tolerance, 0, dtype=count.dtype)
    not_above = jnp.sum(shift <= tolerance, 0, dtype=count.dtype)
    bias = jax.scipy.special.ndtri(jnp.clip((below + not_above) / 2, 0.5, count - 0.5) / count)

    largest = jnp.max(jnp.abs(influence), axis=0, keepdims=True)
    influence = influence / jnp.where(largest > 0, largest, 1)
    # The sum of squares is at least 1 unless all are 0, when there is no acceleration.
    acceleration = jnp.sum(influence**3, 0) / (6 * jnp.maximum(jnp.sum(influence**2, 0), 1) ** 1.5)

    def end(z: float) -> jax.Array:
        stretch = jnp.maximum(1 - acceleration * (bias + z), 1e-6)
        level = jax.scipy.special.ndtr(bias + (bias + z) / stretch)
        return jnp.where(count > 0, _interpolate(ordered, level * (count - 1)), jnp.nan)

    return end(-normal_quantile(confidence)), end(normal_quantile(confidence))


def central_level(confidence: Any, alternative: Alternative) -> float:
    """The level of the two-sided interval that has the wanted end or ends."""
    confidence = inputs.check_probability(confidence)
    inputs.check_choice(alternative, Alternative, "alternative")
    if alternative == "two-sided":
        return confidence
    if confidence <= 0.5:
        raise ValueError(f"A one-sided interval needs a `confidence` above 0.5, not {confidence}.")
    return 2 * confidence - 1


def open_ended(ends: Ends, alternative: Alternative) -> Ends:
    """Keep only the lower end for "greater", and the upper for "less". NaN stays NaN."""
    low, high = ends
    if alternative == "greater":
        return low, jnp.where(jnp.isnan(high), high, jnp.inf)
    if alternative == "less":
        return jnp.where(jnp.isnan(low), low, -jnp.inf), high
    return ends


def as_bounds(bounds: Any, shape: tuple[int, ...] | None = None) -> tuple[Array, Array] | None:
    """`(low, high)` as two arrays that broadcast to `shape`. None stands for no limit."""
    if bounds is None:
        return None
    if not hasattr(bounds, "__len__") or len(bounds) != 2:
        raise ValueError("`bounds` must be a pair (low, high), each a number or one per column.")
    sides = []
    for side, unlimited in zip(bounds, (-np.inf, np.inf), strict=True):
        if not isinstance(side, jax.Array):
            side = np.asarray(side, float)
            side = np.where(np.isnan(side), unlimited, side)
        if shape is not None and side.shape not in ((), shape):
            raise ValueError(f"Each bound must be a number or have shape {shape}: {side.shape}.")
        sides.append(side)
    low, high = sides
    if isinstance(low, np.ndarray) and isinstance(high, np.ndarray) and np.any(low > high):
        raise ValueError("`bounds` must be (low, high), but a low bound is above its high bound.")
    return low, high


def cut_to_bounds(ends: Ends, estimate: jax.Array, bounds: tuple[Array, Array] | None) -> Ends:
    """Cut an interval to a range, but not past an estimate that rounding put outside it."""
    if bounds is None:
        return ends
    least, most = (jnp.asarray(side, estimate.dtype) for side in bounds)
    least, most = jnp.minimum(least, estimate), jnp.maximum(most, estimate)
    return jnp.clip(ends[0], least, most), jnp.clip(ends[1], least, most)
