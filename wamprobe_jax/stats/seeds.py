"""Comparing two methods that were each trained with several seeds, on the same contexts."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from wamprobe_jax.placement import over_devices
from wamprobe_jax.stats import draws, inputs
from wamprobe_jax.stats.blocks import Budget, in_column_blocks, weighted_sums
from wamprobe_jax.stats.columns import as_one_axis, column_frame
from wamprobe_jax.stats.digits import keeping_digits
from wamprobe_jax.stats.effect_sizes import standardised_mean
from wamprobe_jax.stats.inputs import Alternative, Key, Labels
from wamprobe_jax.stats.intervals import percentile_ends
from wamprobe_jax.stats.p_values import tail_share
from wamprobe_jax.stats.paired import Comparison
from wamprobe_jax.stats.two_sample import welch_freedom
from wamprobe_jax.stats.units import Units, sampling_units


class _SeedLevel(NamedTuple):
    """One method's seeds. The variances are `[M]`, and those of its overall mean."""

    deviations: jax.Array
    """`[B, M]` the change of the mean in each resample of the seeds."""
    variance: jax.Array
    interaction: jax.Array
    """The part that comes from seeds disagreeing context by context."""
    freedom: int


def crossed_test(
    key: Key,
    a: ArrayLike,
    b: ArrayLike,
    *,
    resamples: int = 2000,
    alternative: Alternative = "two-sided",
    confidence: float = 0.95,
    clusters: Labels | None = None,
) -> Comparison:
    """Compare `a[seeds_a, N]` with `b[seeds_b, N]`, on N contexts, and so for any further axes.

    Each resample draws contexts (or clusters), shared by both methods, and each method's seeds, so
    the result speaks for new contexts and new training runs. Plain resampling of a few seeds is
    far too confident. So each level's deviation is stretched by `sqrt(df / chi²)`, which turns a
    normal into Student's t, and the seed-by-context noise that both levels see is counted once.

    A method with one seed is taken as fixed. A context with NaN for any seed is left out, per
    column. The effect size is Cohen's d_z of the contexts' seed-averaged differences.

    >>> a = [[1.0, 2.0, 3.0], [1.5, 2.5, 3.0], [0.5, 2.0, 2.5]]
    >>> result = crossed_test(0, a, [[value + 10 for value in seed] for seed in a])
    >>> round(float(result.difference), 3), bool(result.low > 8), bool(result.p_value < 0.01)
    (10.0, True, True)
    """
    a, b = inputs.as_array(a, "a", ranks=None), inputs.as_array(b, "b", ranks=None)
    if min(a.ndim, b.ndim) < 2:
        raise ValueError(f"Each method needs axes of seeds and contexts, not {a.shape}, {b.shape}.")
    if a.shape[1:] != b.shape[1:]:
        raise ValueError(
            f"Both methods need the same contexts and columns after their axis of seeds, but have "
            f"shapes {a.shape} and {b.shape}."
        )
    inputs.check_choice(alternative, Alternative, "alternative")
    test = functools.partial(
        _crossed_test,
        inputs.as_key(key),
        sampling_units(a.shape[1], clusters),
        resamples=inputs.check_count(resamples),
        alternative=alternative,
        confidence=inputs.check_probability(confidence),
    )
    blocked = functools.partial(in_column_blocks, test, resamples, axis=2)
    return keeping_digits(functools.partial(as_one_axis, blocked, axis=2), a, b, axis=(0, 1))


@over_devices
@jax.jit(static_argnames=("resamples", "alternative", "confidence"))
def _crossed_test(
    key: jax.Array,
    units: Units,
    a: jax.Array,
    b: jax.Array,
    *,
    resamples: int,
    alternative: Alternative,
    confidence: float,
) -> Comparison:
    shape = a.shape[2:]
    a, b = (inputs.as_float(side).reshape(*side.shape[:2], -1) for side in (a, b))
    present = ~(jnp.isnan(a).any(0) | jnp.isnan(b).any(0))
    # What a context adds to every score cancels. Removing it first keeps float32 accurate.
    a, b = (jnp.where(present[None], side - a[:1], 0) for side in (a, b))
    differences = jnp.where(present, b.mean(0) - a.mean(0), jnp.nan)
    frame = column_frame(differences)
    sizes = units.totals(present.astype(a.dtype))
    sums = units.totals(frame.standardise(differences))
    rows, occupied = sizes.sum(0), jnp.minimum(sizes, 1).sum(0)
    offset = sums.sum(0) / rows
    sums -= sizes * offset[None]

    first, second = (
        _seed_level(
            draws.independent_key(key, stream),
            side / frame.scale[None, None],
            sizes,
            units,
            resamples,
        )
        for stream, side in enumerate((a, b))
    )
    # Welch's degrees of freedom, rounded down because with few seeds they run high.
    welch = welch_freedom(first.variance, first.freedom, second.variance, second.freedom)
    seed_stretch = _stretch(key, 2, jnp.fmax(jnp.floor(welch + 1e-3), 1), resamples)

    totals = weighted_sums(
        lambda numbers: draws.bootstrap_counts(key, numbers + 1, units),
        lambda *tiles: jnp.hstack(tiles),
        (sums, sizes),
        resamples,
        Budget.current(),
    )
    by_context = jnp.divide(*jnp.split(totals, 2, axis=1))
    shared = (first.interaction + second.interaction) / (jnp.sum(sums**2, 0) / rows**2)
    context_scale = jnp.sqrt(jnp.fmax(1 - shared, 0) * occupied / (occupied - 1))
    context_stretch = context_scale[None] * _stretch(
        key, 3, jnp.maximum(occupied - 1, 1), resamples
    )
    # A resample that missed every value of a sparse column says nothing about contexts.
    by_context = jnp.where(jnp.isnan(by_context), 0, by_context)
    deviations = (
        second.deviations - first.deviations
    ) * seed_stretch + by_context * context_stretch

    difference = frame.centre + frame.scale * offset
    replicates = difference[None] + frame.scale[None] * deviations
    # The share of replicates that fall on the far side of zero, so that p agrees with the interval.
    beyond = jnp.concatenate([jnp.zeros_like(replicates[:1]), -replicates])
    p_value = tail_share(beyond, jnp.zeros_like(difference), alternative)
    inferred = (*percentile_ends(replicates, confidence), p_value)
    fields = (
        difference,
        *(jnp.where((occupied > 1) & jnp.isfinite(difference), x, jnp.nan) for x in inferred),
        standardised_mean(differences),
        rows.astype(jnp.int32),
    )
    return Comparison(*(field.reshape(shape) for field in fields))


def _seed_level(
    key: jax.Array, scores: jax.Array, sizes: jax.Array, units: Units, resamples: int
) -> _SeedLevel:
    """Resample one method's seeds.

    `scores[S, N, M]` is 0 where missing, and `sizes[G, M]` counts each unit's contexts.
    """
    seeds, rows = len(scores), sizes.sum(0)
    freedom = max(seeds - 1, 1)
    totals = jax.vmap(units.totals)(scores - scores.mean(0, keepdims=True))
    effects = totals.sum(1) / rows[None]
    residuals = totals - effects[:, None] * sizes[None]
    drawn = draws.bootstrap_counts(key, jnp.arange(1, resamples + 1), Units(seeds))
    deviations = jnp.matmul(drawn.astype(effects.dtype), effects, precision="highest")
    return _SeedLevel(
        deviations / (seeds * freedom) ** 0.5,
        jnp.sum(effects**2, 0) / (seeds * freedom),
        jnp.sum(residuals**2, (0, 1)) / (seeds * freedom * rows**2),
        freedom,
    )


def _stretch(key: jax.Array, stream: int, freedom: jax.Array, resamples: int) -> jax.Array:
    """`[B, M]` draws of `sqrt(df / chi²)`. Columns share a key, so none affects another."""
    key = draws.independent_key(key, stream)
    freedom = jax.lax.stop_gradient(freedom)

    # Drawing is slow, and many columns have few different degrees of freedom.
    def draw_next(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        stretches, is_left = state
        df = freedom[jnp.argmax(is_left)]
        # Drawn in float32 always, so that float64 input gets the same resamples.
        chi_square = jax.random.chisquare(key, df.astype(jnp.float32), (resamples,), jnp.float32)
        drawn, is_alike = jnp.sqrt(df / jnp.maximum(chi_square, 1e-20)), freedom == df
        return jnp.where(is_alike[None], drawn[:, None], stretches), is_left & ~is_alike

    undrawn = jnp.full((resamples, len(freedom)), jnp.nan, freedom.dtype), ~jnp.isnan(freedom)
    return jax.lax.while_loop(lambda state: state[1].any(), draw_next, undrawn)[0]
