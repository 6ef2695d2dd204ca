"""Exact intervals and tests for successes and failures.

Each has one definition that runs on either array library. JAX arrays give JAX arrays and can be
traced. Anything else runs in SciPy's float64, with no compilation.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from wamprobe_jax.stats import inputs
from wamprobe_jax.stats.inputs import Alternative
from wamprobe_jax.stats.intervals import normal_quantile


class Proportion(NamedTuple):
    """A success rate with its interval."""

    mean: Any
    low: Any
    high: Any


class McNemarResult(NamedTuple):
    """How far b's success rate lies above a's. Scalars, or one entry per column."""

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
    if xp is np and np.any(
        (successes < 0) | (successes > trials) | (successes % 1 + trials % 1 > 0)
    ):
        raise ValueError("`successes` and `trials` must be counts, with successes at most trials.")
    failures = trials - successes
    low = _beta_quantile(xp.maximum(successes, 1), failures + 1, tail)
    high = _beta_quantile(successes + 1, xp.maximum(failures, 1), 1 - tail)
    rate = successes / xp.where(trials > 0, trials, xp.nan)
    ends = xp.where(successes > 0, low, 0), xp.where(failures > 0, high, 1)
    return Proportion(rate[()], *(xp.where(trials > 0, end, xp.nan)[()] for end in ends))


def mcnemar(
    a: Any, b: Any, *, alternative: Alternative = "two-sided", confidence: float = 0.95
) -> McNemarResult:
    """The exact McNemar test of paired successes, each `[N]` or `[N, M]` of true/false or 1/0.

    "greater" asks whether b succeeds more often. A pair with NaN on either side is left out. The
    interval is Bonett and Price's: Wald's, after adding one disagreement each way.

    >>> result = mcnemar([0, 0, 0, 0, 0, 1], [1, 1, 1, 1, 1, 1])
    >>> int(result.only_b), round(float(result.p_value), 4)
    (5, 0.0625)
    """
    inputs.check_choice(alternative, Alternative, "alternative")
    z = normal_quantile(inputs.check_probability(confidence))
    xp, (a, b) = _library(*inputs.as_pair(a, b))
    if xp is np and not all(np.all((side == 0) | (side == 1) | np.isnan(side)) for side in (a, b)):
        raise ValueError("McNemar's test needs true/false or 1/0. For scores, use paired_test.")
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
        *(xp.where(pairs > 0, field, xp.nan)[()] for field in fields),
        *(count.astype(np.int32) for count in (pairs, only_a, only_b)),
    )


def _library(*arrays: Any) -> tuple[Any, Any]:
    if any(isinstance(array, jax.Array) for array in arrays):
        return jnp, jnp.broadcast_arrays(*map(inputs.as_float, arrays))
    return np, np.broadcast_arrays(*(np.asarray(array, float) for array in arrays))


def _fair_coin_tail(heads: Any, tails: Any) -> Any:
    """The chance of at least `heads` heads in `heads + tails` tosses."""
    if isinstance(heads, jax.Array):
        chance = jax.scipy.special.betainc(jnp.maximum(heads, 1), tails + 1, 0.5)
        return jnp.where(heads > 0, chance, 1)
    from scipy import special

    return np.where(heads > 0, special.betainc(np.maximum(heads, 1), tails + 1, 0.5), 1)


def _beta_quantile(a: Any, b: Any, level: float) -> Any:
    if isinstance(a, jax.Array):
        return _bisect_beta(a, b, level)
    from scipy import special

    return special.betaincinv(a, b, level)


@jax.jit
def _bisect_beta(a: jax.Array, b: jax.Array, level: float) -> jax.Array:
    def halve(_: int, bracket: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        middle = (bracket[0] + bracket[1]) / 2
        short = jax.scipy.special.betainc(a, b, middle) < level
        return jnp.where(short, middle, bracket[0]), jnp.where(short, bracket[1], middle)

    return lax.fori_loop(0, 60, halve, (jnp.zeros_like(a), jnp.ones_like(a)))[1]
