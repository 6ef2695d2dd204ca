"""The bootstrap of column means, as a product of resample counts with the values."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.programs import storable
from wamprobe_jax.stats import draws, inputs, intervals
from wamprobe_jax.stats.blocks import Budget, budgeted, in_column_blocks, weighted_sums
from wamprobe_jax.stats.columns import Frame, column_frame
from wamprobe_jax.stats.inputs import Array, Key
from wamprobe_jax.stats.intervals import Method
from wamprobe_jax.stats.units import Units, sampling_units


@storable
class BootstrapResult(NamedTuple):
    """Scalars for `[N]` values, or one entry per column for `[N, M]`."""

    mean: jax.Array
    low: jax.Array
    high: jax.Array
    degenerate: jax.Array
    """The interval is a point, because nothing varied. It is no claim of certainty."""
    n: jax.Array
    """Values that are not NaN."""


@storable
class Margins(NamedTuple):
    """Per column, the ends of an interval less its mean, which keeps their last digits."""

    below: jax.Array
    above: jax.Array
    degenerate: jax.Array


class Layout(NamedTuple):
    """What is known of M columns beforehand, so that they cost less. D differences may follow."""

    counted: Array
    """`[P]` the columns whose present values are counted."""
    slot: Array
    """`[M + D]` which of those counts each column uses. Those with the same gaps share one."""
    pairs: Array | None = None
    """`[2, D]` columns a and b with the same gaps. The means of `b - a` follow from theirs."""


class Sample(NamedTuple):
    """`[N, M]` values, with all that resampling needs to know of them."""

    values: jax.Array
    frame: Frame
    layout: Layout
    units: Units

    @property
    def scale(self) -> jax.Array:
        """`[M + D]` the unit of each standardised column. A difference takes the larger one."""
        scale, pairs = self.frame.scale, self.layout.pairs
        return scale if pairs is None else jnp.hstack([scale, scale[pairs].max(0)])

    def with_differences(self, table: jax.Array) -> jax.Array:
        """`[R, M + D]` from `[R, M]` standardised values, or from sums of them."""
        if self.layout.pairs is None:
            return table
        scales = self.frame.scale[self.layout.pairs]
        shares = scales / scales.max(0, keepdims=True)
        a, b = (_columns(table, self.layout.pairs[side]) * shares[side, None] for side in (0, 1))
        return jnp.hstack([table, b - a])


class _Replicates(NamedTuple):
    """`[B + 1, M]` in standardised units. Row 0 is the sample itself."""

    mean: jax.Array
    variance: jax.Array
    """Of the mean. Only the bootstrap-t computes it."""
    rows: jax.Array
    units: jax.Array
    """Units with at least one value."""


def bootstrap(
    key: Key,
    values: Any,
    *,
    resamples: int = 2000,
    confidence: float = 0.95,
    method: Method = "t",
    clusters: Any = None,
    strata: Any = None,
    bounds: Any = None,
    chunk_size: int | None = None,
) -> BootstrapResult:
    """The mean of `[N]` values, or of each column of `[N, M]`, with a confidence interval.

    All columns share one set of resamples. NaN is missing, per column. A column with no values
    gives NaN, identical values give a degenerate point, and one cluster alone gives NaN ends.

    Args:
        key: A JAX key, or an integer seed.
        method: "t" is the bootstrap-t with `t* = (mean* - mean) / sqrt(se*² + se²/n)`, widened
            where needed to Student's interval. The others are "percentile" and "bca".
        clusters: `[N]` labels of any kind. Rows with one label are resampled together, and the
            mean is still over rows.
        strata: `[N]` labels. Each stratum is resampled by itself and keeps its size.
        bounds: `(low, high)`, each a number, None or one per column, to cut the interval to.
        chunk_size: Resamples computed at once. It changes memory, not the draws.

    >>> result = bootstrap(jax.random.key(0), [1.0, 2.0, 3.0, float("nan"), 6.0])
    >>> float(result.mean), int(result.n), bool(result.low < 3 < result.high)
    (3.0, 4, True)
    """
    values = inputs.as_array(values, "values")
    inputs.check_choice(method, Method, "method")
    compute = functools.partial(
        _bootstrap,
        inputs.as_key(key),
        sampling_units(len(values), clusters, strata),
        resamples=inputs.check_count(resamples),
        confidence=inputs.check_probability(confidence),
        method=method,
        chunk_size=inputs.check_chunk_size(chunk_size),
    )

    def block(own: Array, limits: tuple[Array, Array] | None) -> BootstrapResult:
        return compute(own, _find_gaps(own), limits)

    given = values, intervals.as_bounds(bounds, values.shape[1:])
    return in_column_blocks(block, resamples, *given) if values.ndim > 1 else block(*given)


def _find_gaps(values: Array) -> Layout:
    columns = np.arange(values.size // len(values), dtype=np.int32)
    if not isinstance(values, np.ndarray):  # looking would make the host wait for the device
        return Layout(columns, columns)
    with np.errstate(invalid="ignore"):
        incomplete = np.isnan(values.reshape(len(values), -1).max(axis=0))
    representative = np.where(incomplete, columns, np.argmin(incomplete))
    counted, slot = np.unique(representative, return_inverse=True)
    # A power of two, so that slightly different gaps reuse the compiled program.
    padded = min(len(columns), 1 << (len(counted) - 1).bit_length())
    return Layout(np.resize(counted, padded).astype(np.int32), slot.astype(np.int32))


@budgeted
def _bootstrap(
    key: jax.Array,
    units: Units,
    values: jax.Array,
    layout: Layout,
    bounds: tuple[Array, Array] | None,
    *,
    resamples: int,
    confidence: float,
    method: Method,
    chunk_size: int | None,
    budget: Budget,
) -> BootstrapResult:
    shape, values = values.shape[1:], inputs.as_columns(values)
    frame = column_frame(values, budget)
    sample = Sample(values, frame, layout, units)
    margins, offset, rows = _margins(key, sample, resamples, confidence, method, budget, chunk_size)
    mean = jnp.where(jnp.isfinite(frame.centre), frame.centre + offset, frame.centre)
    constant = frame.span == 0
    low, high = (jnp.where(constant, mean, frame.centre + (offset + own)) for own in margins[:2])
    low, high = intervals.cut_to_bounds((low, high), mean, bounds)
    fields = (mean, low, high, constant | margins.degenerate, rows.astype(jnp.int32))
    return BootstrapResult(*(field.reshape(shape) for field in fields))


@budgeted
def mean_margins(
    key: jax.Array,
    sample: Sample,
    *,
    resamples: int,
    confidence: float,
    method: Method,
    budget: Budget,
) -> Margins:
    """The intervals of `bootstrap` for M varying columns, then for their D differences."""
    return _margins(key, sample, resamples, confidence, method, budget)[0]


def _margins(
    key: jax.Array,
    sample: Sample,
    resamples: int,
    confidence: float,
    method: Method,
    budget: Budget,
    chunk_size: int | None = None,
) -> tuple[Margins, jax.Array, jax.Array]:
    """The margins, how far each mean lies from its frame's centre, and the numbers of values."""
    layout, units = sample.layout, sample.units
    resample = functools.partial(
        weighted_sums,
        lambda numbers: draws.bootstrap_counts(key, numbers, units, budget),
        count=resamples + 1,
        budget=budget,
        chunk_size=chunk_size,
    )
    if units.of_row is None:
        replicates = _resample_rows(resample, sample, method)
    else:
        sums, sizes = _unit_totals(sample, method)
        replicates = _resample_units(resample, sums, sizes, layout, units, method)

    centre, rows, occupied = replicates.mean[0], replicates.rows[0], replicates.units[0]
    if method == "percentile":
        ends = intervals.percentile_ends(replicates.mean[1:], confidence)
    elif method == "t":
        strata = 1 if units.stratum is None else _occupied_strata(sizes, layout, units)
        ends = intervals.studentised_ends(
            replicates.mean, replicates.variance, occupied, occupied - strata, confidence
        )
    else:
        if units.of_row is None:
            sums, sizes = _unit_totals(sample, method)
        influence = _jackknife(sums, _columns(sizes, layout.slot), centre)
        ends = intervals.bca_ends(replicates.mean[1:], centre, influence, confidence)

    scale = sample.scale
    below, above = (jnp.where(occupied > 1, scale * (end - centre), jnp.nan) for end in ends)
    return Margins(below, above, (occupied > 1) & (ends[0] == ends[1])), scale * centre, rows


def _columns(table: jax.Array, indices: Array) -> jax.Array:
    return table.at[:, indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _present(values: jax.Array, layout: Layout) -> jax.Array:
    return (~jnp.isnan(_columns(values, layout.counted))).astype(values.dtype)


def _resample_rows(resample: Any, sample: Sample, method: Method) -> _Replicates:
    width, layout = sample.values.shape[1], sample.layout

    def features(tile: jax.Array) -> jax.Array:
        scaled = sample.frame.standardise(tile)
        # A difference has squares of its own, since those of its two columns would cancel.
        squares = [sample.with_differences(scaled) ** 2] if method == "t" else []
        return jnp.hstack([scaled, *squares, _present(tile, layout)])

    totals = resample(features, (sample.values,))
    sums, squares, counts = jnp.split(totals, [width, totals.shape[1] - len(layout.counted)], 1)
    rows = _columns(counts, layout.slot)
    mean = sample.with_differences(sums) / rows
    if method != "t":
        return _Replicates(mean, mean, rows, rows)
    spread = jnp.maximum(squares / rows - mean**2, 0)
    return _Replicates(mean, spread / jnp.maximum(rows - 1, 1), rows, rows)


def _unit_totals(sample: Sample, method: Method) -> tuple[jax.Array, jax.Array]:
    """Each unit's sum `[G, M + D]` and number of values `[G, P]`."""
    values, frame, layout, units = sample
    sums = sample.with_differences(units.totals(frame.standardise(values)))
    sizes = units.totals(_present(values, layout))
    if units.stratum is None or units.stratum_size is None:
        return sums, sizes
    # Differences between strata cancel in every resample, so they must leave the standard error.
    weights = _columns(sizes, layout.slot)
    fitted = weights * (sums.sum(0) / weights.sum(0))[None]
    peers = units.stratum_size.astype(sums.dtype)[:, None]
    stratum_totals = jax.ops.segment_sum(sums - fitted, units.stratum, units.strata)
    residuals = sums - fitted - stratum_totals[units.stratum] / peers
    if method == "t":  # resampling n units understates their variance by (n - 1) / n
        residuals *= jnp.sqrt(peers / jnp.maximum(peers - 1, 1))
    return fitted + residuals, sizes


def _resample_units(
    resample: Any, sums: jax.Array, sizes: jax.Array, layout: Layout, units: Units, method: Method
) -> _Replicates:
    def features(total: jax.Array, size: jax.Array) -> list[jax.Array]:
        first = [total, size, jnp.minimum(size, 1)]
        if method != "t":
            return first
        return [*first, total**2, total * _columns(size, layout.slot), size**2]

    totals = resample(lambda *tiles: jnp.concatenate(features(*tiles), axis=1), (sums, sizes))
    widths = [part.shape[1] for part in jax.eval_shape(features, sums, sizes)]
    parts = jnp.split(totals, np.cumsum(widths[:-1]), axis=1)
    rows, occupied = _columns(parts[1], layout.slot), _columns(parts[2], layout.slot)
    mean = parts[0] / rows
    if method != "t":
        return _Replicates(mean, mean, rows, occupied)
    variance = ratio_variance(mean, rows, parts[3], parts[4], _columns(parts[5], layout.slot))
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


def _occupied_strata(sizes: jax.Array, layout: Layout, units: Units) -> jax.Array:
    totals = jax.ops.segment_sum(sizes, jnp.asarray(units.stratum), units.strata)
    return jnp.minimum(totals, 1).sum(0)[layout.slot]


def _jackknife(sums: jax.Array, sizes: jax.Array, mean: jax.Array) -> jax.Array:
    """`[G, M]` centred changes of the mean when each unit is left out."""
    others = jnp.maximum(sizes.sum(0, keepdims=True) - sizes, 1)
    change = (sums - mean[None] * sizes) / others
    return jnp.where(sizes > 0, change - jnp.mean(change, 0, where=sizes > 0, keepdims=True), 0)
