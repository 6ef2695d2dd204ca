"""The cluster-mass test of Maris and Oostenveld, along one axis such as the horizon.

A cluster of steps is called a stretch here, since `clusters` are rows that belong together.
"""

import functools
import math
import numbers
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import ArrayLike

from wamprobe_jax.programs import storable
from wamprobe_jax.stats import inputs, t_nulls
from wamprobe_jax.stats.blocks import Budget, budgeted, map_chunks
from wamprobe_jax.stats.digits import keeping_digits
from wamprobe_jax.stats.inputs import Alternative, Array, Key, Labels
from wamprobe_jax.stats.intervals import student_quantile
from wamprobe_jax.stats.t_nulls import Design, Relabellings, SignFlips


class Stretch(NamedTuple):
    """Adjacent steps whose t is beyond the threshold, with one sign."""

    where: tuple[int | slice, ...]
    """Indexes it in one row. The entry for the axis of steps is a slice."""
    start: int
    stop: int
    """One past its last step."""
    mass: float
    p_value: float


@storable
class ClusterMassResult(NamedTuple):
    """The outcome of a cluster-mass test, step by step.

    Each field has the shape of one row. `stretches()` lists what was found.
    """

    statistic: jax.Array
    """Each step's t."""
    p_value: jax.Array
    """That of the step's whole stretch, or 1 outside any. It is no test of the single step."""
    mass: jax.Array
    """The sum of t over the step's stretch, or 0 outside any."""
    label: jax.Array
    """Numbers the stretches from 0. It is -1 outside any."""
    step: jax.Array
    """The position along the axis of steps."""

    def stretches(self) -> list[Stretch]:
        """Every stretch, significant or not, in order. This cannot be traced."""
        label, step, mass, p_value = map(
            np.asarray, (self.label, self.step, self.mass, self.p_value)
        )
        axis = next((n for n in range(step.ndim) if np.diff(step, axis=n).any()), None)
        axis = step.shape.index(1) if axis is None else axis
        stretches = []
        for name, first, size in zip(
            *np.unique(label, return_index=True, return_counts=True), strict=True
        ):
            if name >= 0:
                at = tuple(map(int, np.unravel_index(first, label.shape)))
                start, stop = at[axis], at[axis] + int(size)
                where: Any = (*at[:axis], slice(start, stop), *at[axis + 1 :])
                stretches.append(Stretch(where, start, stop, float(mass[at]), float(p_value[at])))
        return stretches


def cluster_mass_test(
    key: Key,
    differences: ArrayLike,
    *,
    resamples: int = 2000,
    alternative: Alternative = "two-sided",
    threshold: float | None = None,
    axis: int = 1,
    clusters: Labels | None = None,
    alpha: float = 0.05,
) -> ClusterMassResult:
    """Find the stretches of steps over which `[N, H, ...]` paired differences are not zero.

    Adjacent steps whose t is beyond `threshold`, with one sign, form a stretch, and their sum of t
    is its mass. Each mass is set against the largest under sign flips of whole rows. A small
    p-value shows that the curves differ. It does not show that they differ at any one step, or
    where the difference begins or ends. A step with no t ends a stretch.

    Args:
        threshold: A positive t, whatever the `alternative`. Choose it before seeing the data. The
            default is where a t-test of the step alone has p = 0.05.
        axis: The axis of steps. Any others after the first hold more curves of the same family.
        clusters, alpha: As in `max_t`, which also says how NaN and constants are treated.

    >>> late = np.array([[1, 2, 3], [-1, 3, 3], [2, 2, 4], [-2, 3, 5], [1, 2, 4], [-1, 4, 3]])
    >>> [(s.start, s.stop, s.p_value) for s in cluster_mass_test(0, late).stretches()]
    [(1, 3, 0.03125)]
    """
    differences = inputs.as_array(differences, "differences", ranks=None)
    design = SignFlips.of(differences, clusters, inputs.check_count(resamples), alternative)
    return _test(key, design, alternative, alpha, threshold, axis, differences)


def two_sample_cluster_mass_test(
    key: Key,
    a: ArrayLike,
    b: ArrayLike,
    *,
    resamples: int = 2000,
    alternative: Alternative = "two-sided",
    threshold: float | None = None,
    axis: int = 1,
    strata_a: Labels | None = None,
    strata_b: Labels | None = None,
    alpha: float = 0.05,
) -> ClusterMassResult:
    """`cluster_mass_test` for independent samples of curves, as `two_sample_max_t` compares them.

    >>> a = np.arange(8).reshape(4, 2)
    >>> round(two_sample_cluster_mass_test(0, a, a + 20).stretches()[0].p_value * 70)
    2
    """
    a, b = inputs.as_samples(a, b, ranks=None)
    design = Relabellings.of(a, b, (strata_a, strata_b), inputs.check_count(resamples))
    return _test(key, design, alternative, alpha, threshold, axis, a, b)


def _test(
    key: Key,
    design: Design,
    alternative: Alternative,
    alpha: float,
    threshold: float | None,
    axis: int,
    *samples: Array,
) -> ClusterMassResult:
    """Check the options that both designs share, and run the test."""
    t_nulls.warn_if_unreachable(design, alternative, alpha)
    inputs.check_choice(alternative, Alternative, "alternative")
    shape = samples[0].shape
    if not isinstance(axis, numbers.Integral) or not 0 < abs(axis) < len(shape):
        raise ValueError(
            f"`axis` must name an axis of steps after the rows, but is {axis!r} for shape {shape}."
        )
    if threshold is not None and not (
        isinstance(threshold, numbers.Real) and 0 < threshold < math.inf
    ):
        raise ValueError(f"`threshold` must be a positive t, not {threshold!r}.")
    test = functools.partial(
        _cluster_mass,
        inputs.as_key(key),
        design,
        alternative=alternative,
        threshold=None if threshold is None else float(threshold),
        axis=int(axis) % len(shape),
    )
    return keeping_digits(test, *samples)


def _masses_so_far(terms: jax.Array, continues: jax.Array, before: jax.Array) -> jax.Array:
    """Running sums along the first axis, from `before`, that restart unless a term `continues`."""

    def join(left: tuple, right: tuple) -> tuple:
        return jnp.where(right[1], left[0] + right[0], right[0]), left[1] & right[1]

    sums, unbroken = lax.associative_scan(join, (terms, continues))
    return jnp.where(unbroken, sums + before[None], sums)


def _sides(is_beyond: jax.Array, is_positive: jax.Array) -> jax.Array:
    """1 or -1 within a stretch, and 0 outside."""
    return jnp.where(is_beyond, jnp.where(is_positive, 1, -1), 0).astype(jnp.int8)


@budgeted
def _cluster_mass(
    key: jax.Array,
    design: Design,
    *samples: jax.Array,
    alternative: Alternative,
    threshold: float | None,
    axis: int,
    budget: Budget,
) -> ClusterMassResult:
    # With the steps last, the columns are the curves laid end to end.
    samples = tuple(jnp.moveaxis(sample, axis, -1) for sample in samples)
    shape = samples[0].shape[1:]
    null = design.null(key, *samples, alternative=alternative, needs_t=True)
    step = lax.iota(jnp.int32, len(null.statistic)) % shape[-1]
    limit = student_quantile(0.95 if alternative == "two-sided" else 0.9, null.freedom)
    limit = limit if threshold is None else jnp.full_like(limit, threshold)

    def advance(carry: tuple, scores: jax.Array, is_positive: jax.Array, per_step: tuple) -> tuple:
        (mass, side, largest), (limit, step) = carry, per_step
        # The padding after the last column has no limit.
        sides = _sides((scores >= limit[:, None]) & (limit[:, None] > 0), is_positive)
        continues = (sides == jnp.concatenate([side[None], sides[:-1]])) & (step[:, None] > 0)
        masses = _masses_so_far(jnp.where(sides != 0, scores, 0), continues, mass)
        return (masses[-1], sides[-1], jnp.maximum(largest, masses.max(0))), None

    def largest_masses(numbers: jax.Array) -> jax.Array:
        zeros = jnp.zeros(len(numbers), limit.dtype)
        start = zeros, zeros.astype(jnp.int8), zeros
        return t_nulls.fold_columns(null, numbers, advance, start, (limit, step), budget)[0][2]

    chunk_size = t_nulls.chunk_size(null, design.count, budget)
    largest = map_chunks(largest_masses, design.count, chunk_size)

    t = null.statistic
    sides = _sides(t_nulls.toward(alternative, t) > limit, t > 0)
    begins = (sides != 0) & ((sides != jnp.roll(sides, 1)) | (step == 0))
    label = jnp.where(sides != 0, jnp.cumsum(begins, dtype=jnp.int32) - 1, -1)

    def over_stretch(terms: jax.Array) -> jax.Array:
        return jnp.where(label >= 0, jax.ops.segment_sum(terms, label, len(label))[label], 0)

    p_value = t_nulls.share_reaching(largest, over_stretch(null.observed))
    fields = t, jnp.where(jnp.isnan(t), jnp.nan, p_value), over_stretch(t), label, step
    return ClusterMassResult(
        *(jnp.moveaxis(field.reshape(shape), -1, axis - 1) for field in fields)
    )
