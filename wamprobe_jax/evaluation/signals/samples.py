"""All of a stochastic model's samples at once."""

import jax.numpy as jnp
import numpy as np

from wamprobe_jax import metrics
from wamprobe_jax.core.suite import Array
from wamprobe_jax.evaluation.signals.futures import scored
from wamprobe_jax.evaluation.signals.lookup import Signals, signal
from wamprobe_jax.metrics import geometry

_SMALLEST_VARIANCE = 1e-12


def _by_branch(s: Signals, name: str) -> Array:
    """A signal of every sample, as [N, K, S, F, E]."""
    return jnp.moveaxis(s.each_sample(lambda one: one[name]), 1, 2)


@signal("sample")
def residual(s: Signals) -> Array:
    """Predicted less true. Rotations become turns, which can be averaged and ranked."""
    predicted, true = (jnp.moveaxis(s[name], 3, 0) for name in ("predicted", "truth"))
    return jnp.moveaxis(geometry.difference(predicted, true, s["rotations"]), 0, 3)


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
    """The variance that the model predicts, in the units of `residual`."""
    given = s.output("variance")
    if s.scoring.future == "states":
        given = scored(s.layout, jnp.sqrt(given)) ** 2
        factors = np.ones(given.shape[3], np.float32)
        for start, size, scale in s["rotations"]:
            # A small change in a quaternion's component turns it by twice as much.
            factors[start : start + size] = (scale * (2 if size == 4 else 1)) ** 2
        given = given * factors[None, None, None]
    return jnp.maximum(given, _SMALLEST_VARIANCE)


@signal("model")
def coverage(s: Signals) -> Array:
    """[N, levels]: how often the samples' interval at each level holds the truth."""
    covered = metrics.interval_coverage(s["residuals"], s["no_residual"], where=s["valid"])
    return jnp.nanmean(covered, 1)


@signal("model")
def context_spread(s: Signals) -> Array:
    return jnp.nanmean(metrics.sample_spread(s["residuals"], where=s["valid"]), 1)


@signal("model")
def context_error(s: Signals) -> Array:
    """The error of the mean sample. That of one sample would include the spread itself."""
    errors = metrics.error_of_mean(s["residuals"], s["no_residual"], where=s["valid"])
    return jnp.nanmean(errors, 1)


@signal("model")
def context_regret(s: Signals) -> Array:
    """[N]: the return that is lost by taking the branch that the model rates best."""
    return metrics.ranking(
        s["scores"],
        s["returns"],
        where=s["branches"],
        tolerance=s["state_tolerance"],
        score_tolerance=s["score_tolerance"],
    ).top1_regret
