"""The bootstrap of column means, as a product of resample counts with the values."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from wamprobe_jax.programs import storable
from wamprobe_jax.stats import draws, fused_sums, inputs, intervals
from wamprobe_jax.stats.blocks import Budget, budgeted, in_column_blocks, weighted_sums
from wamprobe_jax.stats.columns import Frame, column_frame
from wamprobe_jax.stats.digits import is_beyond_float32, precisely
from wamprobe_jax.stats.inputs import Alternative, Array, Key, Labels
from wamprobe_jax.stats.intervals import Method
from wamprobe_jax.stats.replicates import WithReplicates
from wamprobe_jax.stats.units import Units, sampling_units, segment_totals


@storable
class BootstrapResult(NamedTuple):
    """A mean with its bootstrap interval. Each field has the shape of one row of the values."""

    mean: jax.Array
    low: jax.Array
    high: jax.Array
    degenerate: jax.Array
    """The interval is a point, because nothing varied. It is no claim of certainty."""
    n: jax.Array
    """Values that are not NaN."""

    @property
    def replicates(self) -> jax.Array | None:
        """`[resamples, ...]` resampled means, if they were asked for."""
        return None


class _BootstrapWithReplicates(WithReplicates, BootstrapResult):
    pass


class Gaps(NamedTuple):
    """Which columns may have missing values.

    Complete columns share one count of present values, so that they cost less.
    """

    counted: Array
    """`[P]` the columns whose present values are counted."""
    slot: Array
    """`[M]` which of those counts each column uses."""

    @classmethod
    def of(cls, incomplete: np.ndarray) -> "Gaps":
        """From `[M]` marks of the columns that may hold NaN."""
        representative = np.where(incomplete, np.arange(len(incomplete)), np.argmin(incomplete))
        counted, slot = np.unique(representative, return_inverse=True)
        # A power of two, so that slightly different gaps reuse the compiled program.
        padded = min(len(incomplete), 1 << (len(counted) - 1).bit_length())
        return cls(np.resize(counted, padded).astype(np.int32), slot.astype(np.int32))


class _Replicates(NamedTuple):
    """`[B + 1, M]` statistics of the resamples, in standardised units. Row 0 is the sample."""

    mean: jax.Array
    variance: jax.Array
    """Of the mean. Only the bootstrap-t computes it."""
    rows: jax.Array
    units: jax.Array
    """Units with at least one value."""


def bootstrap(
    key: Key,
    values: ArrayLike,
    *,
    resamples: int = 2000,
    confidence: float = 0.95,
    method: Method = "t",
    clusters: Labels | None = None,
    strata: Labels | None = None,
    bounds: Any = None,
    chunk_size: int | None = None,
    alternative: Alternative = "two-sided",
    replicates: bool = False,
) -> BootstrapResult:
    """The mean of `[N, ...]` values over their rows, with a confidence interval.

    All columns share one set of resamples. NaN is missing, per column. A column with no values
    gives NaN, identical values give a degenerate point, and one cluster alone gives NaN ends.

    Args:
        key: A JAX key, or an integer seed.
        method: "t" is the bootstrap-t with `t* = (mean* - mean) / sqrt(se*² + se²/n)`, widened
            where needed to Student's interval. The others are "percentile", "basic" and "bca".
        clusters: `[N]` labels of any kind. Rows with one label are resampled together, and the
            mean is still over rows.
        strata: `[N]` labels. Each stratum is resampled by itself and keeps its size.
        bounds: `(low, high)`, each a number, None or one per column, to cut the interval to.
        chunk_size: Resamples computed at once. It changes memory, not the draws.
        alternative: "greater" gives a lower bound, with `high` infinite, and "less" an upper one.
        replicates: Keep every resample's mean as `.replicates`, which is not unpacked.

    >>> result = bootstrap(jax.random.key(0), [1.0, 2.0, 3.0, float("nan"), 6.0])
    >>> float(result.mean), int(result.n), bool(result.low < 3 < result.high)
    (3.0, 4, True)
    """
    values = inputs.as_array(values, "values", ranks=None)
    inputs.check_choice(method, Method, "method")
    shape, units = values.shape[1:], sampling_units(len(values), clusters, strata)
    limits = intervals.as_bounds(bounds, shape)
    if len(shape) > 1:
        values = values.reshape(len(values), math.prod(shape))
        limits = jax.tree.map(lambda side: side.ravel() if side.ndim else side, limits)
    compute = functools.partial(
        _mean_intervals,
        inputs.as_key(key),
        units,
        resamples=inputs.check_count(resamples),
        confidence=intervals.central_level(confidence, alternative),
        method=method,
        chunk_size=inputs.check_chunk_size(chunk_size),
        alternative=alternative,
        keep=bool(replicates),
        threaded=draws.are_long(units),
    )

    def whole(values: Array) -> tuple[BootstrapResult, jax.Array | None]:
        results = in_column_blocks(
            lambda block, block_limits: compute(block, _find_gaps(block), block_limits),
            resamples,
            values,
            limits,
        )
        if len(shape) > 1:
            return jax.tree.map(lambda field: field.reshape(*field.shape[:-1], *shape), results)
        return results

    # Narrower types lose nothing more, since the columns are centred before they are summed.
    is_wide = isinstance(values, np.ndarray) and values.dtype.itemsize > 4
    result, kept = precisely(whole, [values], is_wide and is_beyond_float32(values, units))
    return _BootstrapWithReplicates.of(result, kept) if replicates else result


def _find_gaps(values: Array) -> Gaps | None:
    """The columns' gaps, or None for long columns with no NaN.

    Short ones share a program with those that have some.
    """
    if not isinstance(values, np.ndarray):  # looking would make the host wait for the device
        return Gaps.of(np.ones(values.size // len(values), bool))
    with np.errstate(invalid="ignore"):
        if len(values) >= draws.POISSON_FROM and not np.isnan(values.max()):
            return None
        return Gaps.of(np.isnan(values.reshape(len(values), -1).max(axis=0)))


def mean_intervals(*arrays: Any, **options: Any) -> BootstrapResult:
    """`bootstrap` without its checks. The arguments are those of `_mean_intervals`."""
    return _mean_intervals(*arrays, **options)[0]


@budgeted
def _mean_intervals(
    key: jax.Array,
    units: Units,
    values: jax.Array,
    known_gaps: Gaps | None,
    bounds: tuple[Array, Array] | None = None,
    pairs: Array | None = None,
    *,
    resamples: int,
    confidence: float,
    method: Method,
    chunk_size: int | None = None,
    alternative: Alternative = "two-sided",
    keep: bool = False,
    budget: Budget,
) -> tuple[BootstrapResult, jax.Array | None]:
    """The intervals, and with `keep` the replicates. `confidence` is that of both ends together.

    `pairs[2, D]` says that each of the last D columns is b - a, for earlier columns a and b with
    its gaps. Its resampled means then follow from theirs, which halves its cost.
    """
    shape, values = values.shape[1:], inputs.as_columns(values)
    frame = column_frame(values, budget)
    gaps = known_gaps or Gaps.of(np.zeros(values.shape[1], bool))
    resample = functools.partial(_resampled_sums, key, units, resamples + 1, budget, chunk_size)
    if units.of_row is None:
        replicates = _resample_rows(resample, values, frame, known_gaps, pairs, method)
    else:
        sums, sizes = _unit_totals(values, frame, gaps, units, method)
        replicates = _resample_units(resample, sums, sizes, gaps, units, method)

    centre, rows, occupied = replicates.mean[0], replicates.rows[0], replicates.units[0]
    if method == "percentile":
        ends = intervals.percentile_ends(replicates.mean[1:], confidence)
    elif method == "basic":
        ends = intervals.basic_ends(replicates.mean[1:], centre, confidence)
    elif method == "t":
        strata = 1 if units.stratum is None else _occupied_strata(sizes, gaps, units)
        ends = intervals.studentised_ends(
            replicates.mean, replicates.variance, occupied, occupied - strata, confidence
        )
    else:
        if units.of_row is None:
            sums, sizes = _unit_totals(values, frame, gaps, units, method)
        influence = _jackknife(sums, _columns(sizes, gaps.slot), centre)
        ends = intervals.bca_ends(replicates.mean[1:], centre, influence, confidence)

    mean = jnp.where(jnp.isfinite(frame.centre), frame.centre + frame.scale * centre, frame.centre)
    constant = frame.span == 0
    if units.of_row is not None:
        constant |= (occupied > 1) & _are_alike(sums, _columns(sizes, gaps.slot), centre)
    low, high = (
        jnp.where(
            constant, mean, jnp.where(occupied > 1, frame.centre + frame.scale * end, jnp.nan)
        )
        for end in ends
    )
    degenerate = constant | ((occupied > 1) & (ends[0] == ends[1]))
    low, high = intervals.cut_to_bounds(
        intervals.open_ended((low, high), alternative), mean, bounds
    )
    fields = (mean, low, high, degenerate, rows.astype(jnp.int32))
    result = BootstrapResult(*(field.reshape(shape) for field in fields))
    if not keep:
        return result, None
    if method == "t" and units.stratum is not None:  # its units are stretched
        sums, sizes = _unit_totals(values, frame, gaps, units, "percentile")
        replicates = _resample_units(resample, sums, sizes, gaps, units, "percentile")
    kept = frame.centre[None] + frame.scale[None] * replicates.mean[1:]
    return result, kept.reshape(resamples, *shape)


def _resampled_sums(
    key: jax.Array,
    units: Units,
    count: int,
    budget: Budget,
    chunk_size: int | None,
    features: Callable[..., jax.Array],
    arrays: tuple[jax.Array, ...],
) -> jax.Array:
    """`[count, F]` sums of `features(*arrays)` over the units of each resample."""
    width = jax.eval_shape(features, *arrays).shape[1]
    if draws.are_long(units) and width <= fused_sums.MOST_COLUMNS:
        return fused_sums.fused_sums(key, features(*arrays), count, budget, chunk_size)
    counts = functools.partial(draws.bootstrap_counts, key, units=units, budget=budget)
    return weighted_sums(counts, features, arrays, count, budget, chunk_size)


def _are_alike(sums: jax.Array, sizes: jax.Array, mean: jax.Array) -> jax.Array:
    """Whether all units have the mean, up to rounding, so that no resample can have another."""
    return jnp.all(jnp.abs(sums - sizes * mean[None]) <= 2 * jnp.finfo(sums.dtype).eps * sizes, 0)


def _columns(table: jax.Array, indices: Array) -> jax.Array:
    return table.at[:, indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _present(values: jax.Array, gaps: Gaps) -> jax.Array:
    return (~jnp.isnan(_columns(values, gaps.counted))).astype(values.dtype)


def _resample_rows(
    resample: Callable[..., jax.Array],
    values: jax.Array,
    frame: Frame,
    gaps: Gaps | None,
    pairs: Array | None,
    method: Method,
) -> _Replicates:
    """The replicates when every row is its own unit."""
    columns = values.shape[1]
    summed = columns - (0 if pairs is None else pairs.shape[1])

    def features(tile: jax.Array) -> jax.Array:
        scaled = frame.standardise(tile)
        squares = [scaled**2] if method == "t" else []
        counts = [_present(tile, gaps)] if gaps else []
        return jnp.hstack([scaled[:, :summed], *squares, *counts])

    totals = resample(features, (values,))
    squared = columns if method == "t" else 0
    sums, squares, counts = jnp.split(totals, [summed, summed + squared], 1)
    if gaps:
        rows = _columns(counts, gaps.slot)
    else:
        rows = jnp.full((len(totals), columns), len(values), values.dtype)
    mean = sums / rows[:, :summed]
    if pairs is not None:
        a, b = (_columns((mean - mean[:1]) * frame.scale[None, :summed], side) for side in pairs)
        mean = jnp.hstack([mean, (b - a) / frame.scale[None, summed:]])
    if method != "t":
        return _Replicates(mean, mean, rows, rows)
    spread = jnp.maximum(squares / rows - mean**2, 0)
    return _Replicates(mean, spread / jnp.maximum(rows - 1, 1), rows, rows)


def _unit_totals(
    values: jax.Array, frame: Frame, gaps: Gaps, units: Units, method: Method
) -> tuple[jax.Array, jax.Array]:
    """Each unit's sum `[G, M]` and number of values `[G, P]`."""
    sums, sizes = units.totals(frame.standardise(values)), units.totals(_present(values, gaps))
    if units.stratum is None or units.stratum_size is None:
        return sums, sizes
    # Differences between strata cancel in every resample, so they must leave the standard error.
    weights = _columns(sizes, gaps.slot)
    fitted = weights * (sums.sum(0) / weights.sum(0))[None]
    peers = units.stratum_size.astype(values.dtype)[:, None]
    # Less its first unit, a stratum's sum is small, and is exactly 0 if its units are identical.
    residuals = (sums - fitted) - (sums - fitted)[units.stratum_start]
    residuals -= segment_totals(residuals, units.stratum, units.strata)[units.stratum] / peers
    if method == "t":  # resampling n units understates their variance by (n - 1) / n
        residuals *= jnp.sqrt(peers / jnp.maximum(peers - 1, 1))
    return fitted + residuals, sizes


def _resample_units(
    resample: Callable[..., jax.Array],
    sums: jax.Array,
    sizes: jax.Array,
    gaps: Gaps,
    units: Units,
    method: Method,
) -> _Replicates:
    """The replicates of clusters or strata, from each unit's sum and size."""

    def features(total: jax.Array, size: jax.Array) -> list[jax.Array]:
        first = [total, size, jnp.minimum(size, 1)]
        if method != "t":
            return first
        return [*first, total**2, total * _columns(size, gaps.slot), size**2]

    totals = resample(lambda *tiles: jnp.concatenate(features(*tiles), axis=1), (sums, sizes))
    widths = [part.shape[1] for part in jax.eval_shape(features, sums, sizes)]
    parts = jnp.split(totals, np.cumsum(widths[:-1]), axis=1)
    rows, occupied = _columns(parts[1], gaps.slot), _columns(parts[2], gaps.slot)
    mean = parts[0] / rows
    if method != "t":
        return _Replicates(mean, mean, rows, occupied)
    variance = ratio_variance(mean, rows, parts[3], parts[4], _columns(parts[5], gaps.slot))
    if units.stratum is None:
        variance *= occupied / jnp.maximum(occupied - 1, 1)
    return _Replicates(mean, variance, rows, occupied)


def ratio_variance(
    mean: jax.Array,
    rows: jax.Array,
    squares: jax.Array,
    products: jax.Array,
    size_squares: jax.Array,
) -> jax.Array:
    """The linearised variance of `sum(total) / sum(size)` over units.

    The last three arguments are the sums of `total²`, `total * size` and `size²`.
    """
    return jnp.maximum(squares - 2 * mean * products + mean**2 * size_squares, 0) / rows**2


def _occupied_strata(sizes: jax.Array, gaps: Gaps, units: Units) -> jax.Array:
    """`[M]` how many strata have a value in each column."""
    totals = jax.ops.segment_sum(sizes, jnp.asarray(units.stratum), units.strata)
    return jnp.minimum(totals, 1).sum(0)[gaps.slot]


def _jackknife(sums: jax.Array, sizes: jax.Array, mean: jax.Array) -> jax.Array:
    """`[G, M]` centred changes of the mean when each unit is left out."""
    others = jnp.maximum(sizes.sum(0, keepdims=True) - sizes, 1)
    change = (sums - mean[None] * sizes) / others
    return jnp.where(sizes > 0, change - jnp.mean(change, 0, where=sizes > 0, keepdims=True), 0)
