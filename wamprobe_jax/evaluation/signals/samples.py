"""All of a stochastic model's samples at once."""

import numpy as np

from wamprobe_jax import metrics
from wamprobe_jax.core.suite import Array
from wamprobe_jax.evaluation.signals.futures import scored
from wamprobe_jax.evaluation.signals.lookup import Signals, signal
from wamprobe_jax.metrics import geometry
from wamprobe_jax.placement import sliceable

_SMALLEST_VARIANCE = 1e-12


def _by_branch(s: Signals, name: str) -> Array:
    """[N, K, S, F, E]"""
    return s.xp.moveaxis(s.each_sample(name), 1, 2)


def _context_mean(s: Signals, values: Array) -> Array:
    """[N, ...] from [N, K, ...], over the branches that have a value."""
    values = sliceable(values)
    counts = (~s.xp.isnan(values)).sum(1)
    return s.xp.nansum(values, axis=1) / s.xp.where(counts == 0, np.nan, counts).astype(np.float32)


@signal("sample")
def residual(s: Signals) -> Array:
    """Predicted less true. Rotations become turns, which can be averaged and ranked."""
    said, true = (s.xp.moveaxis(s.host(name), 3, 0) for name in ("predicted", "truth"))
    return s.xp.moveaxis(sliceable(geometry.difference(said, true, s["rotations"])), 0, 3)


@signal("model")
def no_residual(s: Signals) -> Array:
    return np.zeros(s["truth"].shape[2:], np.float32)


@signal("model")
def residuals(s: Signals) -> Array:
    return _by_branch(s, "residual")


@signal("model")
def short_samples(s: Signals) -> Array:
    return _by_branch(s, "short")


@signal("model")
def prefix_samples(s: Signals) -> Array:
    return _by_branch(s, "prefix")


@signal("sample")
def variance(s: Signals) -> Array:
    """In the units of `residual`."""
    given = s.output("variance")
    if s.situation.future == "states":
        given = sliceable(scored(s.layout, s.xp.sqrt(given))) ** 2
        factors = np.ones(given.shape[3], np.float32)
        for start, size, scale in s["rotations"]:
            # A small change in a quaternion's component turns it by twice as much.
            factors[start : start + size] = (scale * (2 if size == 4 else 1)) ** 2
        given = given * factors[None, None, None]
    return s.xp.maximum(given, _SMALLEST_VARIANCE)


@signal("model")
def coverage(s: Signals) -> Array:
    """[N, levels]"""
    covered = metrics.interval_coverage(s["residuals"], s["no_residual"], where=s["valid"])
    return _context_mean(s, covered)


@signal("model")
def context_spread(s: Signals) -> Array:
    return _context_mean(s, metrics.sample_spread(s["residuals"], where=s["valid"]))


@signal("model")
def context_error(s: Signals) -> Array:
    """The error of the mean sample. That of one sample would include the spread itself."""
    errors = metrics.error_of_mean(s["residuals"], s["no_residual"], where=s["valid"])
    return _context_mean(s, errors)


@signal("model")
def context_regret(s: Signals) -> Array:
    tolerances = {"tolerance": s["state_tolerance"], "score_tolerance": s["score_tolerance"]}
    return metrics.ranking(s["scores"], s["returns"], where=s["branches"], **tolerances).top1_regret
