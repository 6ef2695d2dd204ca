"""Does a stochastic model know what it does not know? Kernels of S samples of one trajectory."""

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.metrics.accuracy import ade
from wamprobe_jax.metrics.batching import kernel
from wamprobe_jax.metrics.geometry import (
    Rotations,
    cosine_of_sums,
    features_first,
    masked_mean,
    nan_unless_finite,
)

LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


def _mean_distance(
    a: jax.Array, b: jax.Array, where: jax.Array | None, rotations: Rotations
) -> jax.Array:
    """Mean ADE over all pairs of samples, one row at a time so that memory is linear in S."""
    assert where is not None
    return jax.lax.map(
        lambda one: ade(b, one, where=where[None], rotations=rotations).mean(), a
    ).mean()


@kernel(samples="S H D", where="H")
def sample_spread(
    samples: jax.Array, *, where: jax.Array | None = None, rotations: Rotations = ()
) -> jax.Array:
    """Mean ADE between two different ones of [S, H, D] samples. Needs S >= 2.

    >>> float(sample_spread(jnp.array([0.0, 2.0]).reshape(2, 1, 1)))
    2.0
    """
    count = len(samples)
    if count < 2:
        raise ValueError("A spread needs at least 2 samples.")
    return _mean_distance(samples, samples, where, rotations) * count / (count - 1)


@kernel(samples="S H D", truth="H D", where="H")
def energy_score(
    samples: jax.Array,
    truth: jax.Array,
    *,
    where: jax.Array | None = None,
    rotations: Rotations = (),
) -> jax.Array:
    """The fair energy score of [S, H, D] samples, averaged over steps: ADE less half the spread.

    It is proper, and its expectation does not depend on S. One sample stands for a deterministic
    prediction, which has no spread.

    >>> float(energy_score(jnp.array([1.0, 3.0]).reshape(2, 1, 1), [[0.0]]))
    1.0
    """
    assert where is not None
    error = ade(samples, truth, where=where[None], rotations=rotations).mean()
    if len(samples) == 1:
        return error
    return error - sample_spread(samples, where=where, rotations=rotations) / 2


@kernel(a="S H D", b="R H D", where="H")
def energy_distance(
    a: jax.Array, b: jax.Array, *, where: jax.Array | None = None, rotations: Rotations = ()
) -> jax.Array:
    """Unbiased energy distance between two independent sets of [., H, D] samples.

    Its expectation is 0 when they share a distribution, so one value may be negative.

    >>> float(energy_distance(jnp.zeros((2, 1, 1)), jnp.ones((3, 1, 1))))
    2.0
    """
    spreads = [sample_spread(samples, where=where, rotations=rotations) for samples in (a, b)]
    return 2 * _mean_distance(a, b, where, rotations) - spreads[0] - spreads[1]


@kernel(samples="S H D", truth="H D", where="H")
def best_of_samples(
    samples: jax.Array, truth: jax.Array, *, where: jax.Array | None = None
) -> jax.Array:
    """The lowest ADE among [S, H, D] samples. It falls as S grows, and rewards mere variety.

    >>> float(best_of_samples(jnp.array([1.0, 3.0]).reshape(2, 1, 1), [[0.0]]))
    1.0
    """
    assert where is not None
    errors = ade(samples, truth, where=where[None])
    return nan_unless_finite(errors.min(), errors)


@kernel(samples="S H D", truth="H D", where="H")
def error_of_mean(
    samples: jax.Array, truth: jax.Array, *, where: jax.Array | None = None
) -> jax.Array:
    """ADE of the mean of [S, H, D] samples.

    >>> float(error_of_mean(jnp.array([-1.0, 3.0]).reshape(2, 1, 1), [[0.0]]))
    1.0
    """
    return ade(samples.mean(0), truth, where=where)


@kernel(samples="S H D", truth="H D", where="H")
def interval_coverage(
    samples: jax.Array,
    truth: jax.Array,
    *,
    where: jax.Array | None = None,
    levels: tuple[float, ...] = LEVELS,
) -> jax.Array:
    """How often the truth lies in each central interval of [S, H, D] samples, as [levels].

    The truth's rank among the samples is spread evenly over its slot of width 1 / (S + 1), so a
    calibrated model has the nominal coverage in expectation for any S. Coordinates on which all
    samples equal the truth say nothing, and are left out.

    >>> interval_coverage(jnp.array([-1.0, 1.0]).reshape(2, 1, 1), [[0.0]], levels=(0.5,)).tolist()
    [1.0]
    """
    assert where is not None
    count, dtype = len(samples), samples.dtype
    below, above = (samples < truth[None]).sum(0, dtype), (samples > truth[None]).sum(0, dtype)
    start, stop = below / (count + 1), 1 - above / (count + 1)
    half = jnp.asarray(levels, dtype)[:, None, None] / 2
    overlap = jnp.minimum(stop[None], 0.5 + half) - jnp.maximum(start[None], 0.5 - half)
    covered = jnp.clip(overlap / (stop - start)[None], 0, 1).reshape(len(levels), -1)
    counted = (where[:, None] & (below + above > 0)).ravel()
    coverage = masked_mean(covered, jnp.broadcast_to(counted, covered.shape), axis=1)
    return nan_unless_finite(coverage, jnp.where(where[None, :, None], samples, 0))


@kernel(mean="H D", variance="H D", truth="H D", where="H")
def gaussian_nll(
    mean: jax.Array, variance: jax.Array, truth: jax.Array, *, where: jax.Array | None = None
) -> jax.Array:
    """Negative log density of [H, D] truth under independent Gaussians, per coordinate.

    >>> round(float(gaussian_nll([[0.0]], [[1.0]], [[1.0]])), 4)
    1.4189
    """
    assert where is not None
    errors = features_first(mean, where) - features_first(truth, where)
    variance = jnp.where(where[:, None], variance, 1).T
    nll = (jnp.log(2 * jnp.pi * variance) + errors**2 / variance).mean(0) / 2
    return nan_unless_finite(masked_mean(nll, where), nll)


@kernel(coverage="N L")
def calibration_error(coverage: jax.Array, *, levels: tuple[float, ...] = LEVELS) -> jax.Array:
    """ECE: how far the mean of N contexts' [N, levels] coverages is from nominal, on average.

    >>> float(calibration_error([[0.0], [0.5]], levels=(0.5,)))
    0.25
    """
    return jnp.abs(coverage.mean(0) - jnp.asarray(levels, coverage.dtype)).mean()


def _tie_runs(values: jax.Array) -> tuple[jax.Array, jax.Array]:
    """For each value, how many are smaller, and how many are not larger."""
    ordered = jnp.sort(values)
    return jnp.searchsorted(ordered, values), jnp.searchsorted(ordered, values, side="right")


@kernel(spread="N", errors="N")
def risk_coverage(spread: jax.Array, errors: jax.Array) -> jax.Array:
    """[N] mean errors of the 1, 2, ..., N cases with the least spread. Ties share their errors.

    >>> risk_coverage([0.3, 0.1], [4.0, 2.0]).tolist()
    [2.0, 3.0]
    """
    start, stop = _tie_runs(spread)
    shared = jnp.zeros_like(errors).at[start].add(errors / (stop - start))
    risks = jnp.cumsum(shared[jnp.sort(start)]) / np.arange(1, len(errors) + 1, dtype=np.float32)
    return nan_unless_finite(risks, spread, errors)


@kernel(spread="N", errors="N")
def risk_coverage_area(spread: jax.Array, errors: jax.Array) -> jax.Array:
    """The mean of `risk_coverage`. A spread that says nothing gives the mean error.

    >>> float(risk_coverage_area([0.3, 0.1], [4.0, 2.0]))
    2.5
    """
    return risk_coverage(spread, errors).mean()


@kernel(spread="N", errors="N")
def spread_correlation(spread: jax.Array, errors: jax.Array) -> jax.Array:
    """Spearman's correlation of [N] spreads with errors. Constant: spread 0, errors NaN.

    >>> round(float(spread_correlation([1.0, 2.0, 3.0], [1.0, 3.0, 2.0])), 4)
    0.5
    """
    # Twice the average rank, less its mean, which is N.
    spread_ranks, error_ranks = (
        (jnp.add(*_tie_runs(v)) - len(v)).astype(v.dtype) for v in (spread, errors)
    )
    value = cosine_of_sums(
        (spread_ranks * error_ranks).sum(), (spread_ranks**2).sum(), (error_ranks**2).sum()
    )
    return nan_unless_finite(value, spread, errors)
