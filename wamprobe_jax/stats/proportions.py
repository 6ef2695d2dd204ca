"""Exact intervals and tests for successes and failures.

Each has one definition that runs on either array library. JAX arrays give JAX arrays and can be
traced. Anything else runs in SciPy's float64, with no compilation. Values that are not counts
are refused, or under `jit`, where nothing can be raised, give NaN.
"""

from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.stats import inputs
from wamprobe_jax.stats.beta import beta_interval_end, beta_tail
from wamprobe_jax.stats.inputs import Alternative
from wamprobe_jax.stats.intervals import normal_quantile


class Proportion(NamedTuple):
    """A success rate with its interval."""

    mean: Any
    low: Any
    high: Any


class McNemarResult(NamedTuple):
    """How far b's success rate lies above a's. Each field has the shape of one row."""

    difference: Any
    low: Any
    high: Any
    p_value: Any
    effect_size: Any
    """Cohen's g: the share of disagreements that b wins, minus a half."""
    n: Any
    only_a: Any
    """Pairs where a succeeded and b failed."""
    only_b: Any


def clopper_pearson(successes: Any, trials: Any, *, confidence: float = 0.95) -> Proportion:
    """The exact interval for `successes` in `trials`, elementwise. No trials give NaN.

    >>> [round(float(end), 4) for end in clopper_pearson(0, 10)]
    [0.0, 0.0, 0.3085]
    """
    tail = (1 - inputs.check_probability(confidence)) / 2
    xp, (successes, trials) = _library(successes, trials)
    are_counts = (successes >= 0) & (successes <= trials) & (successes % 1 + trials % 1 == 0)
    is_missing = xp.isnan(successes + trials)
    _require(
        are_counts | is_missing,
        "`successes` and `trials` must be counts, with successes at most trials.",
    )
    failures, is_defined = trials - successes, are_counts & (trials > 0)
    low, high = _exact_ends(successes, failures, tail)
    rate = successes / xp.where(is_defined, trials, xp.nan)
    ends = xp.where(successes > 0, low, 0), xp.where(failures > 0, high, 1)
    return Proportion(rate[()], *(xp.where(is_defined, end, xp.nan)[()] for end in ends))


def mcnemar(
    a: Any, b: Any, *, alternative: Alternative = "two-sided", confidence: float = 0.95
) -> McNemarResult:
    """The exact McNemar test of paired successes, each `[N, ...]` of true/false or 1/0.

    "greater" asks whether b succeeds more often. A pair with NaN on either side is left out. The
    interval is Bonett and Price's: Wald's, after adding one disagreement each way.

    >>> result = mcnemar([0, 0, 0, 0, 0, 1], [1, 1, 1, 1, 1, 1])
    >>> int(result.only_b), round(float(result.p_value), 4)
    (5, 0.0625)
    """
    inputs.check_choice(alternative, Alternative, "alternative")
    z = normal_quantile(inputs.check_probability(confidence))
    xp, (a, b) = _library(*inputs.as_pair(a, b, ranks=None))
    is_a, is_b = (xp.all((side == 0) | (side == 1) | xp.isnan(side), axis=0) for side in (a, b))
    are_outcomes = is_a & is_b
    _require(are_outcomes, "McNemar's test needs true/false or 1/0. For scores, use paired_test.")
    pairs, only_a, only_b = (
        xp.sum(cases, axis=0, dtype=a.dtype) for cases in (~xp.isnan(a + b), a > b, b > a)
    )
    greater, less = _fair_coin_tail(only_b, only_a), _fair_coin_tail(only_a, only_b)
    tails = {"greater": greater, "less": less, "two-sided": 2 * xp.minimum(greater, less)}

    lost, won = (only_a + 1) / (pairs + 2), (only_b + 1) / (pairs + 2)
    margin = z * xp.sqrt((won + lost - (won - lost) ** 2) / (pairs + 2))
    fields = (
        (only_b - only_a) / xp.maximum(pairs, 1),
        xp.maximum(won - lost - margin, -1),
        xp.minimum(won - lost + margin, 1),
        xp.minimum(tails[alternative], 1),
        (only_b - only_a) / xp.maximum(only_a + only_b, 1) / 2,
    )
    return McNemarResult(
        *(xp.where((pairs > 0) & are_outcomes, field, xp.nan)[()] for field in fields),
        *(count.astype(np.int32) for count in (pairs, only_a, only_b)),
    )


def _library(*arrays: Any) -> tuple[ModuleType, Any]:
    """The array library to compute in, and the arrays as its floats of one shape."""
    if any(isinstance(array, jax.Array) for array in arrays):
        return jnp, jnp.broadcast_arrays(*map(inputs.as_float, arrays))
    return np, np.broadcast_arrays(*(np.asarray(array, float) for array in arrays))


def _require(condition: Any, message: str) -> None:
    """Raise ValueError unless the condition holds everywhere, or is traced."""
    if not isinstance(condition, jax.core.Tracer) and not np.all(np.asarray(condition)):
        raise ValueError(message)


def _fair_coin_tail(heads: Any, tails: Any) -> Any:
    """The chance of at least `heads` heads in `heads + tails` tosses."""
    if isinstance(heads, jax.Array):
        a, b = jnp.maximum(heads, 1), tails + 1
        # This is log(b / a), with all its digits when they are almost equal.
        shift = jnp.sign(b - a) * jnp.log1p(jnp.abs(b - a) / jnp.minimum(a, b))
        return jnp.where(heads > 0, beta_tail(a, b, shift), 1)
    from scipy import special

    return np.where(heads > 0, special.betainc(np.maximum(heads, 1), tails + 1, 0.5), 1)


def _exact_ends(successes: Any, failures: Any, tail: float) -> tuple[Any, Any]:
    """Clopper and Pearson's ends, of which one means nothing where a count is 0."""
    if isinstance(successes, jax.Array):
        low, _ = beta_interval_end(jnp.maximum(successes, 1), failures + 1, tail)
        _, high = beta_interval_end(jnp.maximum(failures, 1), successes + 1, tail)
        return low, high
    from scipy import special

    low = special.betaincinv(np.maximum(successes, 1), failures + 1, tail)
    return low, special.betaincinv(successes + 1, np.maximum(failures, 1), 1 - tail)
