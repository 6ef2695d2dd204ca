"""The corrections that `compare` and `stats` offer, and their note on too few resamples."""

import contextlib
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from wamprobe_jax import stats
from wamprobe_jax.core.corrections import DEFAULT as DEFAULT
from wamprobe_jax.core.corrections import Correction as Correction
from wamprobe_jax.stats import corrections

TOO_FEW = "Too few resamples"
"""How a note on them begins."""


def level(confidence: float) -> float:
    """The level of significance that goes with intervals of this confidence."""
    return round(1 - confidence, 12)


@contextlib.contextmanager
def noting_shortage(notes: list[str], subject: str) -> Iterator[None]:
    """Turn a test's warning that it cannot reach its level into a note."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", stats.TooFewResamplesWarning)
        yield
    notes += [
        f"{TOO_FEW} for {subject}. {warning.message}"
        for warning in caught
        if warning.category is stats.TooFewResamplesWarning
    ]


def max_t_adjusted(
    p: Sequence[float | None],
    differences: np.ndarray,
    notes: list[str],
    *,
    seed: int,
    **options: Any,
) -> np.ndarray:
    """Step-down max-T of `[N, M]` differences, and never below their own tests' `p`."""
    with noting_shortage(notes, "max-T"):
        adjusted = stats.max_t(seed, differences, step_down=True, **options).p_value
    values = np.array(p, float)
    return np.where(np.isnan(values), np.nan, np.fmax(values, np.asarray(adjusted, float)))


def corrected(
    p: Sequence[float | None],
    correction: corrections.Correction,
    notes: list[str],
    *,
    alpha: float,
    resamples: int,
    tails: int | None,
) -> np.ndarray:
    """Adjust one family. Its p-values are at least `tails / (resamples + 1)`, or None if exact."""
    values = np.array(p, float)
    q = corrections.adjusted(values, correction)
    floor = tails / (resamples + 1) if tails else None
    if floor and (short := corrections.shortage(values, q, correction, alpha, floor)):
        needed = math.ceil(round(short.factor * (resamples + 1), 6))
        notes.append(
            f"{TOO_FEW} for {short.tests:,} comparisons: with {resamples:,}, no single difference, "
            f"however large, can reach q = {alpha:g} after {correction.title()}. Use --bootstrap "
            f"{needed} or more, or for paired scores --correction max-t."
        )
    return q
