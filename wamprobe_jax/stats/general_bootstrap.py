"""The bootstrap of any JAX statistic, of paired or of independent samples."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from numpy.typing import ArrayLike

from wamprobe_jax.placement import over_devices, working_elements
from wamprobe_jax.stats import draws, inputs, intervals, ranks
from wamprobe_jax.stats.blocks import gathered_chunk_size, map_chunks
from wamprobe_jax.stats.digits import is_beyond_float32, precisely
from wamprobe_jax.stats.inputs import Alternative, Array, Key
from wamprobe_jax.stats.intervals import Method
from wamprobe_jax.stats.jackknife import influence
from wamprobe_jax.stats.replicates import WithReplicates
from wamprobe_jax.stats.units import Units, constant_units

# Resamples of each resample that estimate its standard error, for the bootstrap-t.
_INNER_RESAMPLES = 25
# Resamples of one independent sample alone, which estimate its share of the variance.
_SHARE_RESAMPLES = 200
# Past this many replicates in all, a statistic's entries are taken in several passes.
_HELD_REPLICATES = 2**23
# The error of a long sum, in units of the last place.
_ROUNDING = 64

Chosen = tuple[jax.Array, ...]
"""For each independent sample, the units that take the places of its own."""


class StatisticResult(NamedTuple):
    """A statistic with its bootstrap interval. Each field has the shape of the statistic."""

    estimate: jax.Array
    low: jax.Array
    high: jax.Array
    standard_error: jax.Array
    degenerate: jax.Array
    """The interval is a point, because the statistic did not vary."""
    undefined: jax.Array
    """Resamples whose statistic was NaN. They are left out."""

    @property
    def replicates(self) -> jax.Array | None:
        """`[resamples, ...]` values of the statistic, if they were asked for."""
        return None


class _StatisticWithReplicates(WithReplicates, StatisticResult):
    pass


def bootstrap_statistic(
    key: Key,
    statistic: Callable[..., jax.Array],
    *samples: ArrayLike,
    resamples: int = 2000,
    confidence: float = 0.95,
    method: Method = "t",
    clusters: Any = None,
    strata: Any = None,
    bounds: Any = None,
    weighted: bool = False,
    chunk_size: int | None = None,
    paired: bool = True,
    alternative: Alternative = "two-sided",
    replicates: bool = False,
) -> StatisticResult:
    """An interval for `statistic(*samples)`, where each sample is `[N, ...]`.

    The options are those of `bootstrap`. "t" takes each resample's standard error from 25 nested
    resamples, so it costs about 25 times as much as the other methods. NaN in the samples is the
    statistic's to handle. Rows keep their places: each is replaced by one of its own stratum. The
    program is compiled once per function object.

    Args:
        statistic: Any JAX function of the samples that returns an array.
        weighted: Call `statistic(*samples, weights=copies)` on the original rows, with the `[N]`
            number of copies of each, instead of gathering rows. Clusters of unequal sizes need
            this. `median` and `interquartile_mean` are always called this way.
        paired: The samples share their rows. If false, each is resampled by itself and may have
            its own length. `clusters`, `strata` and `weights` then have one entry for each sample.

    >>> result = bootstrap_statistic(0, ranks.median, jnp.arange(101.0), method="percentile")
    >>> float(result.estimate), bool(35 < result.low < 45 and 55 < result.high < 65)
    (50.0, True)
    """
    if not callable(statistic) or not samples:
        raise ValueError("Call this as bootstrap_statistic(key, statistic, sample, ...).")
    arrays = tuple(inputs.as_array(sample, "samples", ranks=None) for sample in samples)
    units: Units | tuple[Units, ...]
    if paired:
        if len({len(array) for array in arrays}) > 1:
            raise ValueError(
                f"Paired samples must share their rows, but have {[len(a) for a in arrays]}. "
                "For independent samples, pass paired=False."
            )
        units = constant_units(len(arrays[0]), clusters, strata)
    else:
        labels = _per_sample(clusters, arrays, "clusters"), _per_sample(strata, arrays, "strata")
        units = tuple(map(constant_units, map(len, arrays), *labels))
    if statistic in (ranks.median, ranks.interquartile_mean) and len(arrays) == 1:
        weighted, (units,) = True, _designs(units)
    if not weighted and not all(design.are_equal for design in _designs(units)):
        raise ValueError(
            "Clusters of unequal sizes give resamples of unequal lengths, which JAX cannot batch. "
            "Let the statistic take `weights`, each row's number of copies, and pass weighted=True."
        )
    return resampled_interval(
        key,
        statistic,
        arrays,
        units,
        weighted=weighted,
        resamples=resamples,
        confidence=confidence,
        method=method,
        bounds=bounds,
        chunk_size=chunk_size,
        alternative=alternative,
        replicates=replicates,
    )


def _per_sample(labels: Any, samples: Sequence[Array], name: str) -> Sequence[Any]:
    """The labels of each independent sample, or None for each if there are none."""
    if labels is None:
        return [None] * len(samples)
    if not isinstance(labels, tuple | list) or len(labels) != len(samples):
        raise ValueError(
            f"With paired=False, `{name}` must be a list with the labels of each of the "
            f"{len(samples)} samples, or None for one that has none."
        )
    return labels


def _designs(units: Units | tuple[Units, ...]) -> tuple[Units, ...]:
    """The units of each independent sample. Paired samples count as one."""
    return units if isinstance(units, tuple) else (units,)


def _of_samples(per_design: tuple, samples: Sequence[Any]) -> tuple:
    """One item for each sample. Paired samples share theirs."""
    return per_design * len(samples) if len(per_design) == 1 else per_design


def resampled_interval(
    key: Key,
    statistic: Callable[..., jax.Array],
    samples: tuple[Array, ...],
    units: Units | tuple[Units, ...],
    *,
    weighted: bool,
    resamples: int,
    confidence: float,
    method: Method,
    bounds: Any,
    chunk_size: int | None,
    alternative: Alternative,
    replicates: bool,
    args: tuple = (),
) -> StatisticResult:
    """Check the options, and run `statistic_interval` in the precision that the samples need."""
    inputs.check_choice(method, Method, "method")
    compute = functools.partial(
        statistic_interval,
        statistic=statistic,
        weighted=weighted,
        resamples=inputs.check_count(resamples),
        confidence=intervals.central_level(confidence, alternative),
        method=method,
        chunk_size=inputs.check_chunk_size(chunk_size),
        alternative=alternative,
        keep=bool(replicates),
        width=max(1, working_elements(_HELD_REPLICATES) // resamples),
    )
    key, limits = inputs.as_key(key), intervals.as_bounds(bounds)
    in_float64 = any(map(is_beyond_float32, samples, _of_samples(_designs(units), samples)))
    return precisely(lambda *arrays: compute(key, arrays, units, limits, args), samples, in_float64)


@over_devices
@jax.jit(
    static_argnames=(
        *("statistic", "weighted", "resamples", "confidence", "method", "chunk_size"),
        *("alternative", "keep", "width"),
    )
)
def statistic_interval(
    key: jax.Array,
    samples: tuple[jax.Array, ...],
    units: Units | tuple[Units, ...],
    bounds: tuple[Array, Array] | None,
    args: tuple = (),
    *,
    statistic: Callable[..., jax.Array],
    weighted: bool,
    resamples: int,
    confidence: float,
    method: Method,
    chunk_size: int | None,
    alternative: Alternative = "two-sided",
    keep: bool = False,
    width: int | None = None,
) -> StatisticResult:
    """The program behind `bootstrap_statistic`, which checks no argument.

    A tuple of `units` makes the samples independent. `args` follow the samples in each call of the
    statistic, `confidence` is that of both ends together, and `width` is how many of the
    statistic's entries may have their replicates held at once.
    """
    samples, designs = tuple(map(inputs.as_float, samples)), _designs(units)
    of_units = _on_units(statistic, samples, args, units, weighted)
    shape = jax.eval_shape(of_units, tuple(jnp.arange(design.count) for design in designs)).shape
    size = math.prod(shape)
    width = min(size, width or size)
    chunk_size = chunk_size or gathered_chunk_size(
        max(size, sum(sample.size for sample in samples))
    )
    is_constant = jnp.stack(list(map(_is_constant, samples, _of_samples(designs, samples)))).all()
    is_defined = jnp.stack([_size_and_freedom(design)[1] > 0 for design in designs]).all()

    def block(start: Any) -> list[jax.Array]:
        def entries(chosen: Chosen) -> jax.Array:
            padded = jnp.pad(of_units(chosen).ravel(), (0, -size % width), mode="edge")
            return lax.dynamic_slice_in_dim(padded, start, width)

        estimate, replicates, error, ends = _estimates(
            key, jax.vmap(entries), designs, resamples, confidence, method, chunk_size
        )
        # Weighted sums of identical values differ in their last bits.
        is_fixed = is_constant & (error <= _ROUNDING * jnp.finfo(error.dtype).eps * abs(estimate))
        low, high = (
            jnp.where(
                is_defined & ~jnp.isnan(estimate), jnp.where(is_fixed, estimate, end), jnp.nan
            )
            for end in ends
        )
        error = jnp.where(is_fixed, 0, error)
        columns = [estimate, low, high, error, jnp.isnan(replicates).sum(0)]
        return [*columns, replicates.T] if keep else columns

    if width == size:
        fields = block(0)
    else:
        blocks = lax.map(block, jnp.arange(0, size, width))
        fields = [field.reshape(-1, *field.shape[2:])[:size] for field in blocks]
    estimate, low, high, error, undefined = (field.reshape(shape) for field in fields[:5])
    ends = intervals.cut_to_bounds(intervals.open_ended((low, high), alternative), estimate, bounds)
    result = StatisticResult(estimate, *ends, error, low == high, undefined)
    if not keep:
        return result
    return _StatisticWithReplicates.of(result, fields[5].T.reshape(resamples, *shape))


def _estimates(
    key: jax.Array,
    evaluate: Callable[[Chosen], jax.Array],
    designs: tuple[Units, ...],
    resamples: int,
    confidence: float,
    method: Method,
    chunk_size: int,
) -> tuple[jax.Array, jax.Array, jax.Array, intervals.Ends]:
    """The `[M]` estimates, their `[B, M]` replicates, their standard errors and their ends."""
    keys = [key, *(draws.independent_key(key, stream) for stream in range(1, len(designs)))]

    def draw(numbers: jax.Array) -> Chosen:
        return tuple(map(draws.bootstrap_indices, keys, [numbers] * len(keys), designs))

    def replicate(numbers: jax.Array) -> tuple[jax.Array, jax.Array | None]:
        chosen = draw(numbers)
        if method != "t":
            return evaluate(chosen), None

        def nested(index: jax.Array) -> jax.Array:
            again = draw(resamples + 1 + numbers * _INNER_RESAMPLES + index)
            return evaluate(tuple(map(jnp.take_along_axis, chosen, again, [1] * len(again))))

        return evaluate(chosen), _deviation(lax.map(nested, lax.iota(jnp.int32, _INNER_RESAMPLES)))

    def alone(numbers: jax.Array) -> jax.Array:
        """Resamples in which only one sample is drawn anew, with the samples taking turns."""
        turn = numbers[:, None] % len(designs)
        drawn = enumerate(draw(numbers // len(designs) + 1))
        return evaluate(tuple(jnp.where(turn == n, x, jnp.arange(x.shape[1])) for n, x in drawn))

    estimates, nested_errors = map_chunks(replicate, resamples + 1, chunk_size)
    estimate, replicates = estimates[0], estimates[1:]
    deviations = jnp.ones_like(estimate)[None]
    if len(designs) > 1:
        each = map_chunks(alone, _SHARE_RESAMPLES * len(designs), chunk_size)
        deviations = _deviation(each.reshape(_SHARE_RESAMPLES, len(designs), -1))
    count, freedom, stretch = _pooled_freedom(designs, deviations)
    error = stretch * _deviation(replicates)
    if method == "percentile":
        ends = intervals.percentile_ends(replicates, confidence)
    elif method == "basic":
        ends = intervals.basic_ends(replicates, estimate, confidence)
    elif method == "t":
        # In units of the error, whose square may lie outside float32.
        unit = jnp.where(error > 0, error, 1)
        variances = ((nested_errors * stretch[None]).at[0].set(error) / unit[None]) ** 2
        shifts = (estimates - estimate[None]) / unit[None]
        below, above = intervals.studentised_ends(shifts, variances, count, freedom, confidence)
        ends = estimate + unit * below, estimate + unit * above
    else:
        changes = influence(key, evaluate, estimate, designs, chunk_size)
        ends = intervals.bca_ends(replicates, estimate, changes, confidence)
    return estimate, replicates, error, ends


def _size_and_freedom(units: Units) -> tuple[Any, Any]:
    """How many units can be drawn anew, and that number less their strata."""
    if units.stratum_size is None or units.stratum_start is None:
        return jnp.int32(units.count), jnp.int32(units.count - 1)
    is_first = units.stratum_start == jnp.arange(units.count)
    return jnp.sum(units.stratum_size > 1), jnp.sum(~is_first)


def _pooled_freedom(
    designs: tuple[Units, ...], deviations: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The units, Welch's degrees of freedom, and the factor that the replicates' spread lacks.

    `deviations[S, M]` are those of the statistic when only one of the S samples is resampled.
    """
    sizes = jnp.array([_size_and_freedom(design) for design in designs], deviations.dtype)
    count, freedom = sizes[:, :1], sizes[:, 1:]
    shares = jnp.nan_to_num(deviations / deviations.max(0, keepdims=True), nan=1) ** 2
    # Resampling G units in H strata understates a variance by (G - H) / G.
    unbiased = shares * count / freedom
    welch = 1 / jnp.sum((unbiased / unbiased.sum(0, keepdims=True)) ** 2 / freedom, 0)
    return count.sum(), jnp.round(welch), jnp.sqrt(unbiased.sum(0) / shares.sum(0))


def _rows_of(units: Units, chosen: jax.Array) -> jax.Array:
    """The rows of the chosen units, which are all of one size."""
    if units.of_row is None:
        return chosen
    order = jnp.argsort(units.of_row)
    rows = order.reshape(units.count, -1)[chosen].ravel()
    # A whole resample keeps the sample's layout. The jackknife's shorter ones cannot.
    return rows[jnp.argsort(order)] if len(chosen) == units.count else rows


def _on_units(
    statistic: Callable[..., jax.Array],
    samples: tuple[jax.Array, ...],
    args: tuple,
    units: Units | tuple[Units, ...],
    weighted: bool,
) -> Callable[[Chosen], jax.Array]:
    """The statistic as a function of lists of units, which may repeat."""

    def copies(design: Units, chosen: jax.Array) -> jax.Array:
        counts = jnp.zeros(design.count, samples[0].dtype).at[chosen].add(1)
        return counts if design.of_row is None else counts[design.of_row]

    def by_weights(chosen: Chosen) -> jax.Array:
        each = tuple(map(copies, _designs(units), chosen))
        weights = each if isinstance(units, tuple) else each[0]
        return inputs.as_float(statistic(*samples, *args, weights=weights))

    def by_rows(chosen: Chosen) -> jax.Array:
        rows = _of_samples(tuple(map(_rows_of, _designs(units), chosen)), samples)
        drawn = (sample[chosen_rows] for sample, chosen_rows in zip(samples, rows, strict=True))
        return inputs.as_float(statistic(*drawn, *args))

    return by_weights if weighted else by_rows


def _is_constant(sample: jax.Array, units: Units) -> jax.Array:
    """Whether the rows of each stratum are identical, apart from NaN."""
    if units.stratum_start is None:
        return ~jnp.any(jnp.nanmax(sample, 0) > jnp.nanmin(sample, 0))
    stratum = jnp.asarray(units.stratum_start)[units.of_row]
    most = jax.ops.segment_max(jnp.where(jnp.isnan(sample), -jnp.inf, sample), stratum, units.count)
    return ~jnp.any(sample < most[stratum])


def _deviation(replicates: jax.Array) -> jax.Array:
    """The standard deviation over the first axis, ignoring NaN. Exactly 0 for identical values."""
    above = replicates - jnp.nanmin(replicates, 0, keepdims=True)
    span = jnp.nanmax(above, 0)
    return span * jnp.nanstd(above / jnp.where(span > 0, span, 1)[None], axis=0, ddof=1)
