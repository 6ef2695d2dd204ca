"""Corrections of p-values for many tests, and the warning that resamples were too few for them."""

import math
import warnings
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.stats import inputs

Correction = Literal["benjamini-hochberg", "benjamini-yekutieli", "holm"]

# Resampled p-values are multiples of their floor. Past this multiple, float32 cannot show it.
_MOST_MULTIPLE, _MULTIPLE_TOLERANCE = 2**14, 4e-7
_FEWEST_MULTIPLES = 5


class TooFewResamplesWarning(UserWarning):
    """Too few resamples were drawn, or exist, for an adjusted p-value to be significant."""


def benjamini_hochberg(
    p: Any, *, axis: int | None = -1, resamples: int | None = None, alpha: float = 0.05
) -> Any:
    """Adjusted p-values (q) that control the false discovery rate of independent or alike tests.

    NaN passes through and is not counted as a test. A JAX array gives a JAX array. Anything else
    is adjusted in NumPy's float64, with no compilation. A value outside 0 to 1 is refused, or
    under `jit`, where nothing can be raised, makes its whole family NaN.

    Args:
        axis: The axis that holds a family of tests. None takes the whole array as one family.
        resamples: How many resamples gave the p-values. By default, it is read from their spacing.
        alpha: The level that you will judge at. It decides only the warning.

    Warns:
        TooFewResamplesWarning: If nothing is significant, and the resamples are too few for even
            the strongest single effect to be.

    >>> benjamini_hochberg([0.01, float("nan"), 0.04, 0.03]).round(3)
    array([0.03,  nan, 0.04, 0.04])
    """
    return _corrected(p, "benjamini-hochberg", axis, resamples, alpha)


def benjamini_yekutieli(
    p: Any, *, axis: int | None = -1, resamples: int | None = None, alpha: float = 0.05
) -> Any:
    """Adjusted p-values that control the false discovery rate however the tests depend.

    They are those of `benjamini_hochberg`, whose arguments these are, times `1 + 1/2 + ... + 1/m`.

    >>> benjamini_yekutieli([0.01, 0.04]).round(3)
    array([0.03, 0.06])
    """
    return _corrected(p, "benjamini-yekutieli", axis, resamples, alpha)


def holm(
    p: Any, *, axis: int | None = -1, resamples: int | None = None, alpha: float = 0.05
) -> Any:
    """Holm's adjusted p-values, which control the family-wise error however the tests depend.

    The arguments are those of `benjamini_hochberg`.

    >>> holm([0.01, float("nan"), 0.04, 0.03]).round(3)
    array([0.03,  nan, 0.06, 0.06])
    """
    return _corrected(p, "holm", axis, resamples, alpha)


def adjusted(p: Any, correction: Correction) -> Any:
    """Correct p-values along their last axis, in their own library, with no check or warning."""
    xp: Any = jnp if isinstance(p, jax.Array) else np
    p = xp.asarray(p)
    tests = xp.sum(~xp.isnan(p), axis=-1, keepdims=True, dtype=p.dtype)
    order = xp.argsort(xp.where(xp.isnan(p), xp.inf, p), axis=-1)
    rank = xp.broadcast_to(xp.arange(1, p.shape[-1] + 1, dtype=p.dtype), p.shape)
    ordered = xp.take_along_axis(p, order, axis=-1)
    if correction == "holm":
        stepped = _running(xp, "max", xp.fmin(ordered * (tests - rank + 1), 1))
    else:
        factor = tests / rank
        if correction == "benjamini-yekutieli":
            factor *= xp.sum(xp.where(rank <= tests, 1 / rank, 0), axis=-1, keepdims=True)
        stepped = _running(xp, "min", xp.fmin(ordered * factor, 1)[..., ::-1])[..., ::-1]
    q = xp.take_along_axis(stepped, xp.argsort(order, axis=-1), axis=-1)
    is_invalid = xp.any((p < 0) | (p > 1), axis=-1, keepdims=True)
    return xp.where(xp.isnan(p) | is_invalid, xp.nan, q)


def _running(xp: Any, extreme: Literal["min", "max"], values: Any) -> Any:
    """The running minimum or maximum along the last axis."""
    if xp is np:
        return {"min": np.minimum, "max": np.maximum}[extreme].accumulate(values, axis=-1)
    return {"min": jax.lax.cummin, "max": jax.lax.cummax}[extreme](values, axis=values.ndim - 1)


_adjusted_on_device = jax.jit(adjusted, static_argnames="correction")


def _corrected(
    p: Any, correction: Correction, axis: int | None, resamples: int | None, alpha: float
) -> Any:
    """Check the arguments of a public correction, apply it, and warn of too few resamples."""
    alpha = inputs.check_probability(alpha, "alpha")
    floor = None if resamples is None else 1 / (inputs.check_count(resamples) + 1)
    try:
        p = inputs.as_float(p) if isinstance(p, jax.Array) else _as_floats(p)
    except jax.errors.TracerArrayConversionError:
        p = inputs.as_float(p)
    if p.ndim == 0:
        raise ValueError("`p` must hold a family of p-values, not one number.")
    families = p.ravel() if axis is None else p.swapaxes(axis, -1)
    if p.size == 0:
        return p
    q = (_adjusted_on_device if isinstance(p, jax.Array) else adjusted)(families, correction)
    if not isinstance(q, jax.core.Tracer):
        on_host = np.asarray(families, float)
        if np.any((on_host < 0) | (on_host > 1)):
            raise ValueError("P-values must lie between 0 and 1, or be NaN.")
        if short := shortage(on_host, np.asarray(q), correction, alpha, floor):
            message = (
                f"{short.describe(correction, alpha)} Use at least "
                f"{math.ceil(round(10 * short.factor, 3)) / 10:,g} times as many resamples (or "
                "more rows, if the tests were exact), or `max_t`, which needs far fewer."
            )
            warnings.warn(message, TooFewResamplesWarning, stacklevel=3)
    return q.reshape(p.shape) if axis is None else q.swapaxes(axis, -1)


def _as_floats(p: Any) -> np.ndarray:
    return np.ma.filled(p.astype(float), np.nan) if np.ma.isMaskedArray(p) else np.asarray(p, float)


class Shortage(NamedTuple):
    """A family's p-values cannot get small enough for its correction."""

    tests: int
    floor: float
    factor: float
    """How many times as many resamples would let one test alone be significant."""

    def describe(self, correction: Correction, alpha: float) -> str:
        return (
            f"Too few resamples for {self.tests:,} tests: with p-values that stop at "
            f"{self.floor:.3g}, no single effect, however large, can reach {alpha:g} after "
            f"{correction.title()}."
        )


def shortage(
    p: np.ndarray, q: np.ndarray, correction: Correction, alpha: float, floor: float | None = None
) -> Shortage | None:
    """Whether no q is significant, and one test at the `floor` of p could not have been.

    >>> shortage(np.ones(8), np.ones(8), "holm", 0.125, floor=1 / 16)
    Shortage(tests=8, floor=0.0625, factor=4.0)
    """
    if np.any(q <= alpha) or (floor := floor or _evident_floor(p)) is None:
        return None
    tests = int(np.sum(~np.isnan(p), axis=-1).max())
    least = floor * tests
    if correction == "benjamini-yekutieli":
        least *= float(np.sum(1 / np.arange(1, tests + 1)))
    return Shortage(tests, floor, least / alpha) if least > alpha else None


def _evident_floor(p: np.ndarray) -> float | None:
    """The smallest p-value, if the others are its multiples, as counts of resamples are.

    A quarter of them will do, since the two-sample test raises some to those of Welch's t-test.
    """
    distinct = np.unique(p[p < 1])
    if not len(distinct) or distinct[0] == 0:
        return None
    multiples = distinct[1:][distinct[1:] < _MOST_MULTIPLE * distinct[0]] / distinct[0]
    whole = np.sum(np.abs(multiples - multiples.round()) <= _MULTIPLE_TOLERANCE * multiples)
    return float(distinct[0]) if whole >= max(_FEWEST_MULTIPLES, len(multiples) / 4) else None
