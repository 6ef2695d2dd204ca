"""Many columns' t statistics under sign flips, or under new splits of two samples.

Both are functions of one matrix product, of the columns with the resamples. `fold_columns` takes
it a block at a time, so that resamples by columns are never held.
"""

import dataclasses
import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from wamprobe_jax.stats import draws, inputs
from wamprobe_jax.stats.arrangements import Splits, less_stratum_means, pooled_strata
from wamprobe_jax.stats.blocks import ALIGNMENT, Budget
from wamprobe_jax.stats.columns import column_frame
from wamprobe_jax.stats.corrections import TooFewResamplesWarning
from wamprobe_jax.stats.effect_sizes import in_deviations, mean_gap, moments
from wamprobe_jax.stats.inputs import Alternative, Array, Labels
from wamprobe_jax.stats.units import Units, constant_units

_CPU_RESAMPLES, _CPU_BLOCK_CELLS, _CPU_WEIGHTS = 640, 2**19, 2**24
_DEVICE_RESAMPLES = 2**14


class Null(NamedTuple):
    """The observed scores of M columns, and what it takes to score them in any resample.

    A column's score rises with the evidence against the null, and is -inf if it has no t.

    Resampled scores are rounded up, and observed ones down, so that ties count as extreme.
    """

    statistic: jax.Array
    """`[M]` the observed t."""
    freedom: jax.Array
    """`[M]` degrees of freedom, which are the same in every resample."""
    observed: jax.Array
    """`[M]` the observed scores."""
    table: jax.Array
    """`[M, F, G]`: F features of each of G units."""
    constants: Any
    """`[M, ...]` arrays that `score` needs."""
    weights: Callable[[jax.Array], jax.Array]
    """`[C, G]` for the resamples with these numbers."""
    score: Callable[[jax.Array, Any], tuple[jax.Array, jax.Array]]
    """From `[K, F, C]` weighted sums of K columns: `[K, C]` scores, and whether t is positive."""


def _rounding(table: jax.Array) -> float:
    """A bound, in practice, on the error of a sum over units whose sizes add up to 1.

    It is float32's for every type, so that the same values tie in all of them.
    """
    return float(np.finfo(np.float32).eps) * min(max(math.sqrt(table.shape[-1]), 4), 32) / 2


def toward(alternative: Alternative, values: jax.Array) -> jax.Array:
    """Signed values, turned so that larger is more extreme."""
    if alternative == "two-sided":
        return jnp.abs(values)
    return values if alternative == "greater" else -values


def _unit_length(columns: jax.Array) -> jax.Array:
    """`[G, M]` columns with sums of squares of 1. Zeros stay zero."""
    largest = jnp.max(jnp.abs(columns), axis=0, keepdims=True)
    columns = columns / jnp.where(largest > 0, largest, 1)  # so that no square overflows
    return columns * lax.rsqrt(jnp.maximum(jnp.sum(columns**2, axis=0, keepdims=True), 0.5))


def _one_sample_t(values: jax.Array, *, is_complete: bool) -> tuple[jax.Array, ...]:
    """Student's t of `[G, M]` values, their count n, and the columns at length `n ** -0.5`.

    Those columns have no NaN. For a wide table, these few plain sums are much quicker than
    `moments`.
    """
    present, origin = jnp.ones((len(values), 1), bool), values[:1]
    if not is_complete:
        present, origin = ~jnp.isnan(values), jnp.nanmax(values, axis=0, keepdims=True)
    n = jnp.broadcast_to(present.sum(0, values.dtype, keepdims=True), origin.shape)
    largest = jnp.where(present, jnp.abs(values), 0).max(0, keepdims=True)
    scale = jnp.where(largest > 0, largest, 1)  # so that no square overflows
    # Measuring from one of the values loses no digits to an offset, and keeps a constant exact.
    shifted = jnp.where(present, (values - origin) / scale, 0)
    offset = shifted.sum(0, keepdims=True) / n
    squares = jnp.sum(jnp.where(present, shifted - offset, 0) ** 2, axis=0, keepdims=True)
    mean = origin / scale + offset
    t = in_deviations(mean, jnp.sqrt(squares / (n * (n - 1))))
    factor = lax.rsqrt(n * jnp.maximum(squares + n * mean**2, 0.5))
    return t[0], n[0], jnp.where(present & ~jnp.isnan(t), values / scale * factor, 0)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SignFlips:
    """One sample of differences, whose units each keep or change their sign."""

    units: Units
    count: int = dataclasses.field(metadata={"static": True})
    """How many patterns are computed, the observed one included."""
    is_exact: bool = dataclasses.field(metadata={"static": True})
    is_complete: bool = dataclasses.field(metadata={"static": True})
    """Every value is known to be finite."""

    @classmethod
    def of(
        cls, values: Array, clusters: Labels | None, resamples: int, alternative: str
    ) -> "SignFlips":
        units = constant_units(len(values), clusters)
        # A pattern and its opposite are as extreme in a two-sided test, so one sign stays.
        free = units.count - (alternative == "two-sided")
        is_exact = free < resamples.bit_length()
        return cls(units, 2**free if is_exact else resamples + 1, is_exact, _are_finite(values))

    def least_p(self, alternative: Alternative) -> float:
        """The smallest p-value that any data could give."""
        return 1 / self.count

    def null(
        self, key: jax.Array, values: jax.Array, *, alternative: Alternative, needs_t: bool
    ) -> Null:
        """The null distribution of the columns' t under sign flips.

        Scores are t, or unless `needs_t` anything that orders all columns as t does.
        """
        values = inputs.as_columns(values)
        if self.units.of_row is not None:
            present = self.units.totals((~jnp.isnan(values)).astype(jnp.int32)) > 0
            totals = self.units.totals(jnp.where(jnp.isnan(values), 0, values))
            values = jnp.where(present, totals, jnp.nan)
        statistic, n, columns = _one_sample_t(values, is_complete=self.is_complete)
        # Signs leave a column's length as it is, so t follows from its cosine with them.
        table, usable = columns.T[:, None], ~jnp.isnan(statistic)
        rounding = _rounding(table)
        by_cosine = self.is_complete and not needs_t

        def score(sums: jax.Array, constants: Any, side: int = 1) -> tuple[jax.Array, jax.Array]:
            cosine, is_positive = toward(alternative, sums[:, 0]), sums[:, 0] > 0
            if by_cosine:  # all the allowance is on the observed side, which saves a pass
                return (cosine if side > 0 else cosine - 2 * rounding), is_positive
            freedom, is_usable = (constant[:, None] for constant in constants)
            cosine += side * rounding
            t = cosine * jnp.sqrt(freedom / jnp.maximum((1 - cosine) * (1 + cosine), 0))
            return jnp.where(is_usable, t, -jnp.inf), is_positive

        def signs(numbers: jax.Array) -> jax.Array:
            return draws.signs(key, numbers, self.units.count, exact=self.is_exact)

        constants = n - 1, usable
        observed = score(table.sum(-1, keepdims=True), constants, -1)[0][:, 0]
        return Null(statistic, n - 1, observed, table, constants, signs, score)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Relabellings:
    """Two independent samples, whose pooled rows are dealt anew, and compared by Welch's t."""

    splits: Splits
    stratum: Array | None
    """`[G]` if there are strata."""
    is_complete: bool = dataclasses.field(metadata={"static": True})
    is_balanced: bool = dataclasses.field(metadata={"static": True})
    """The samples could change places."""

    @classmethod
    def of(cls, a: Array, b: Array, strata: tuple[Any, Any], resamples: int) -> "Relabellings":
        stratum = pooled_strata((Units(len(a)), Units(len(b))), (len(a), len(b)), *strata)
        return cls(
            Splits.of(len(a), stratum, resamples),
            stratum if stratum.any() else None,
            _are_finite(a) and _are_finite(b),
            np.array_equal(np.sort(stratum[: len(a)]), np.sort(stratum[len(a) :])),
        )

    @property
    def count(self) -> int:
        return self.splits.count

    @property
    def is_exact(self) -> bool:
        return self.splits.listed is not None

    def least_p(self, alternative: Alternative) -> float:
        """The smallest p-value that any data could give."""
        has_mirror = self.is_exact and self.is_balanced and alternative == "two-sided"
        return (1 + has_mirror) / self.count

    def null(
        self, key: jax.Array, a: jax.Array, b: jax.Array, *, alternative: Alternative, needs_t: bool
    ) -> Null:
        """The null distribution of the columns' t under new splits.

        Scores are Welch's t. A split that leaves a sample under two values scores -inf.
        """
        pooled = jnp.concatenate([inputs.as_columns(a), inputs.as_columns(b)])
        is_finite = ~jnp.isinf(pooled).any(0)
        if self.stratum is not None:
            pooled = less_stratum_means(pooled, jnp.asarray(self.stratum))
        first, second = moments(pooled[: len(a)]), moments(pooled[len(a) :])
        error = jnp.hypot(first.sd * lax.rsqrt(first.n), second.sd * lax.rsqrt(second.n))
        statistic = jnp.where(is_finite, in_deviations(mean_gap(first, second), error), jnp.nan)
        usable = ~jnp.isnan(statistic)
        columns = _unit_length(jnp.where(usable[None], column_frame(pooled).standardise(pooled), 0))
        present = [] if self.is_complete else [(~jnp.isnan(pooled)).astype(pooled.dtype)]
        table = jnp.stack([columns, columns**2, *present]).transpose(2, 0, 1)
        rounding, size = _rounding(table), first.n + second.n
        # The smaller sample is summed, and the larger is the rest, which loses the fewest digits.
        sums_b = len(b) < len(a)

        def score(sums: jax.Array, constants: Any, side: int = 1) -> tuple[jax.Array, jax.Array]:
            total, squares, rows, is_usable = (constant[:, None] for constant in constants)
            n = sums[:, 2] if present else jnp.asarray(min(len(a), len(b)), sums.dtype)
            m, summed_total, summed_squares = rows - n, sums[:, 0], sums[:, 1]
            gap = (summed_total / n - (total - summed_total) / m) * (1 if sums_b else -1)
            slack = side * rounding * (jnp.sqrt(n * summed_squares) * (1 / n + 1 / m) + m**-0.5)
            evidence = toward(alternative, gap) + slack
            # A smaller variance moves t away from zero, whichever its sign.
            shrink = 2 * side * rounding * jnp.sign(evidence)
            spread = summed_squares * (1 - shrink) - summed_total**2 / n
            rest = squares * (1 - shrink) - summed_squares - (total - summed_total) ** 2 / m
            variance = jnp.maximum(spread, 0) / (n * (n - 1)) + jnp.maximum(rest, 0) / (m * (m - 1))
            t = jnp.where(squares > 0, evidence * lax.rsqrt(variance), 0)
            return jnp.where(is_usable & (n > 1) & (m > 1), t, -jnp.inf), gap > 0

        def masks(numbers: jax.Array) -> jax.Array:
            return self.splits.masks(key, numbers) != sums_b

        constants = table[:, 0].sum(-1), table[:, 1].sum(-1), size, usable
        summed = table[..., len(a) :] if sums_b else table[..., : len(a)]
        observed = score(summed.sum(-1, keepdims=True), constants, -1)[0][:, 0]
        return Null(statistic, size - 2, observed, table, constants, masks, score)


Design = SignFlips | Relabellings


def _are_finite(values: Array) -> bool:
    return not isinstance(values, jax.core.Tracer) and bool(np.isfinite(np.asarray(values)).all())


def warn_if_unreachable(design: Design, alternative: Alternative, alpha: float) -> None:
    """Warn the caller of a public test if no data could give it a p-value of `alpha`."""
    least = design.least_p(alternative)
    if least > inputs.check_probability(alpha, "alpha"):
        cause = (
            "The rows have too few arrangements, and all were enumerated, so only more rows help."
            if design.is_exact
            else f"Use at least {math.ceil(1 / alpha) - 1:,} resamples, and better many more."
        )
        message = f"No p-value can be below {least:.3g}, so none can reach {alpha:g}. {cause}"
        warnings.warn(message, TooFewResamplesWarning, stacklevel=4)  # past the test's `_test`


def chunk_size(null: Null, count: int, budget: Budget) -> int:
    """How many resamples to take through the columns together."""
    fitting = max(budget.elements, _CPU_WEIGHTS) // null.table.shape[-1]
    wanted = _DEVICE_RESAMPLES if budget.elements else _CPU_RESAMPLES
    return min(count, wanted, max(fitting, ALIGNMENT))


def fold_columns(
    null: Null,
    numbers: jax.Array,
    step: Callable[[Any, jax.Array, jax.Array, Any], tuple[Any, Any]],
    initial: Any,
    extras: Any,
    budget: Budget,
) -> tuple[Any, Any]:
    """Scan `step(carry, scores, is_positive, extras)` over `[K, C]` blocks of columns, in order.

    `extras` holds `[M]` arrays, of which `step` gets its K, and its `[K]` outputs are joined. The
    last block is filled with copies of the last column, whose `extras` are zero.
    """
    columns, features, units = null.table.shape
    weights = null.weights(numbers).astype(null.table.dtype).T
    fitting = max(1, (budget.elements or _CPU_BLOCK_CELLS) // (features * len(numbers)))
    blocks = math.ceil(columns / fitting)
    width = math.ceil(columns / blocks)

    def in_blocks(array: jax.Array, mode: str) -> jax.Array:
        padding = [(0, blocks * width - columns)] + [(0, 0)] * (array.ndim - 1)
        return jnp.pad(array, padding, mode).reshape(blocks, width, *array.shape[1:])

    def advance(carry: Any, block: tuple) -> tuple[Any, Any]:
        (table, constants), block_extras = block
        # Without "highest", an accelerator would round the factors to TF32 or bfloat16.
        sums = jnp.matmul(table.reshape(-1, units), weights, precision="highest")
        return step(carry, *null.score(sums.reshape(width, features, -1), constants), block_extras)

    inputs_by_block = (
        jax.tree.map(lambda array: in_blocks(array, "edge"), (null.table, null.constants)),
        jax.tree.map(lambda array: in_blocks(array, "constant"), extras),
    )
    carry, outputs = lax.scan(advance, initial, inputs_by_block)
    return carry, jax.tree.map(lambda output: output.ravel()[:columns], outputs)


def share_reaching(maxima: jax.Array, observed: jax.Array) -> jax.Array:
    """For each observed value, the share of `[B]` maxima that reach it. The first always does."""
    ordered = jnp.sort(maxima.at[0].set(jnp.inf))
    reached = len(maxima) - jnp.searchsorted(ordered, observed)
    return as_share(reached, len(maxima), observed.dtype)


def as_share(reached: jax.Array, count: int, dtype: Any) -> jax.Array:
    """`reached / count`, which is exactly 1 when all reach."""
    # XLA divides by multiplying with the reciprocal, which can leave all of them short of 1.
    return jnp.where(reached >= count, 1, reached.astype(dtype) / count)
