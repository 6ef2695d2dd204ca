"""Sums and differences of several success rates: two-factor designs, and a mean over tasks.

Intervals are Wald's, with a little variance added for each rate, as if one more episode had gone
the other way. So no successes, or two criteria that never disagree, still leave some doubt.
These run in NumPy, and cannot be traced.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wamprobe_jax.stats import inputs
from wamprobe_jax.stats.intervals import normal_quantile
from wamprobe_jax.stats.proportions import Proportion, clopper_pearson, mcnemar

MAX_CELLS = 1024
_UNITS_AT_ONCE = 2**14


class Effects(NamedTuple):
    """Differences from a factor's first level, as arrays of one shape."""

    difference: np.ndarray
    low: np.ndarray
    high: np.ndarray
    p_value: np.ndarray


class FactorialResult(NamedTuple):
    """The rates and effects of a two-factor design, with A levels of a and B levels of b."""

    rates: Proportion
    """[A, B]"""
    n: np.ndarray
    a_within_b: Effects
    """[A - 1, B]: the effect of a at each level of b."""
    b_within_a: Effects
    """[B - 1, A]"""
    main_a: Effects
    """[A - 1]: the mean of those effects, weighting the levels of b equally."""
    main_b: Effects
    """[B - 1]"""
    interaction: Effects
    """[A - 1, B - 1]: how much larger a's effect is than at b's first level."""
    p_values: tuple[float, float, float]
    """Of no main effect of a, none of b, and no interaction, each over all levels at once."""


def _covariance(cells: np.ndarray, rates: np.ndarray, n: np.ndarray) -> np.ndarray:
    """The covariance of the rates of [C, N] cells, which depend on each other by shared units."""
    products = np.zeros((len(cells), len(cells)))
    for start in range(0, cells.shape[1], _UNITS_AT_ONCE):
        residuals = np.nan_to_num(cells[:, start : start + _UNITS_AT_ONCE] - rates[:, None])
        products += residuals @ residuals.T
    sizes = np.sqrt(n * (n - 1.0))
    return products / np.outer(sizes, sizes) + np.diag(1.0 / n**2)


def _exact_p(a: np.ndarray, b: np.ndarray) -> float | None:
    """McNemar's p if two cells share all units, Fisher's if they share none, and else None."""
    in_a, in_b = ~np.isnan(a), ~np.isnan(b)
    if np.array_equal(in_a, in_b):
        return float(mcnemar(a, b).p_value)
    if (in_a & in_b).any():
        return None
    from scipy import stats

    counts = [[np.count_nonzero(side == value) for value in (1, 0)] for side in (a, b)]
    return float(stats.fisher_exact(counts).pvalue)


def factorial(successes: ArrayLike, *, confidence: float = 0.95) -> FactorialResult:
    """Main effects and interaction of two factors, on the scale of rates.

    `successes` is `[A, B, N]` of true/false or 1/0. The last axis is the unit, such as a starting
    state, with NaN in the cells that it was not run in. So cells may be paired, independent, or
    partly each. Every cell needs two units.

    >>> counts = np.array([[4, 34], [19, 47]])
    >>> result = factorial(np.arange(100) < counts[:, :, None])
    >>> result.a_within_b.difference.round(2), result.interaction.difference.round(2)
    (array([[0.15, 0.13]]), array([[-0.02]]))
    """
    from scipy import special

    level = (1 + inputs.check_probability(confidence)) / 2
    values = np.asarray(successes)
    if values.ndim != 3 or min(values.shape[:2]) < 2 or values.dtype.kind not in "biuf":
        raise ValueError(f"`successes` must be [A, B, N] with two levels each, not {values.shape}.")
    count_a, count_b, _ = values.shape
    if count_a * count_b > MAX_CELLS:
        raise ValueError(f"The design has {count_a * count_b:,} cells. The limit is {MAX_CELLS:,}.")
    cells = values.reshape(count_a * count_b, -1)
    wins = np.count_nonzero(cells == 1, axis=1)
    n = wins + np.count_nonzero(cells == 0, axis=1)
    if n.sum() + np.count_nonzero(np.isnan(cells)) != cells.size:
        raise ValueError("`successes` must be true/false or 1/0, with NaN where it is missing.")
    if n.min() < 2:
        empty = divmod(int(n.argmin()), count_b)
        raise ValueError(f"Every cell needs two units, and cell {empty} has {n.min()}.")
    rates, freedom = wins / n, n.min() - 1
    covariance = _covariance(cells, rates, n)

    def effects(weights: np.ndarray, *shape: int) -> Effects:
        difference = weights @ rates
        error = np.sqrt(((weights @ covariance) * weights).sum(-1))
        margin, reach = special.stdtrit(freedom, level) * error, np.abs(weights).sum(-1) / 2
        ends = np.maximum(difference - margin, -reach), np.minimum(difference + margin, reach)
        p = 2 * special.stdtr(freedom, -np.abs(difference) / error)
        return Effects(*(field.reshape(shape) for field in (difference, *ends, p)))

    def between_cells(weights: np.ndarray, *shape: int) -> Effects:
        """`effects` of one cell against another, with exact p-values where there are any."""
        contrasts = effects(weights, *shape)
        for place, row in enumerate(weights):
            if (p := _exact_p(cells[row.argmin()], cells[row.argmax()])) is not None:
                contrasts.p_value.flat[place] = p
        return contrasts

    def joint_p(weights: np.ndarray) -> float:
        """Hotelling's test that all these contrasts are zero."""
        difference, count = weights @ rates, len(weights)
        if (spare := freedom - count + 1) < 1:
            return float("nan")
        squared = difference @ np.linalg.solve(weights @ covariance @ weights.T, difference)
        return float(special.fdtrc(count, spare, squared * spare / (count * freedom)))

    each_a, each_b = np.eye(count_a), np.eye(count_b)
    step_a, step_b = each_a[1:] - each_a[:1], each_b[1:] - each_b[:1]
    main_a = np.kron(step_a, np.full((1, count_b), 1 / count_b))
    main_b = np.kron(np.full((1, count_a), 1 / count_a), step_b)
    both = np.kron(step_a, step_b)
    b_within_a = between_cells(np.kron(each_a, step_b), count_a, count_b - 1)
    shaped = wins.reshape(count_a, count_b), n.reshape(count_a, count_b)
    return FactorialResult(
        clopper_pearson(*shaped, confidence=confidence),
        shaped[1],
        between_cells(np.kron(step_a, each_b), count_a - 1, count_b),
        Effects(*(field.T for field in b_within_a)),
        effects(main_a, count_a - 1),
        effects(main_b, count_b - 1),
        effects(both, count_a - 1, count_b - 1),
        (joint_p(main_a), joint_p(main_b), joint_p(both)),
    )


def mean_of_rates(
    successes: ArrayLike, trials: ArrayLike, *, confidence: float = 0.95
) -> Proportion:
    """The mean of `[K]` independent rates, each weighted equally. It speaks for these K alone.

    >>> round(float(mean_of_rates([9, 10], [10, 100]).mean), 2)
    0.5
    """
    rates, n = clopper_pearson(successes, trials).mean, np.asarray(trials, float)
    if np.ndim(rates) != 1 or not len(rates) or n.min() < 1:
        raise ValueError("`successes` and `trials` must be lists of counts, with a trial in each.")
    variances = np.where(n > 1, rates * (1 - rates) / np.maximum(n - 1, 1), 0.25)
    error = np.sqrt(np.sum(variances + 4 / (len(rates) * n**2))) / len(rates)
    margin = normal_quantile(inputs.check_probability(confidence)) * error
    mean = rates.mean()
    return Proportion(mean, max(mean - margin, 0.0), min(mean + margin, 1.0))
