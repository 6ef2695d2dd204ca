"""What the noise of an outcome leaves to be predicted, and what picking one model by a score earns.

`outcomes` are [N, E]: each model's episodes, with NaN where it has none. Models may share the
luck of a column, as when each plays the same seeds, and columns are independent.
"""

from collections.abc import Iterator

import numpy as np
from scipy import stats

from wamprobe_jax.studies.base import Estimate

_SPLITS = 200


def has_repeats(outcomes: np.ndarray) -> bool:
    """Whether every model has the two episodes that it takes to see their noise."""
    return bool((np.isfinite(outcomes).sum(1) >= 2).all())


def _halves(outcomes: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """[2, N] means over the two halves of each model's episodes, for many random splits."""
    random, is_known = np.random.default_rng(seed), np.isfinite(outcomes)
    values, half = np.where(is_known, outcomes, 0), is_known.sum(1, keepdims=True) // 2
    for _ in range(_SPLITS):
        order = random.permutation(outcomes.shape[1])
        shuffled, known = values[:, order], is_known[:, order]
        is_first = known.cumsum(1) <= half
        yield np.stack([shuffled.mean(1, where=known & side) for side in (is_first, ~is_first)])


def ceiling(outcomes: np.ndarray, seed: int) -> float | None:
    """About the rank correlation that the models' true means would have with the measured ones.

    Two halves of the episodes correlate r. By Spearman and Brown's formula, two whole sets would
    correlate 2r / (1 + r), and each would with the truth by the root of that.
    """
    if not has_repeats(outcomes):
        return None
    varied = (halves for halves in _halves(outcomes, seed) if np.ptp(halves, axis=1).all())
    alike = [np.corrcoef(stats.rankdata(halves, axis=1))[0, 1] for halves in varied]
    if not alike:
        return None
    r = max(0.0, float(np.mean(alike)))
    return (2 * r / (1 + r)) ** 0.5


def top(scores: np.ndarray, count: int = 1) -> np.ndarray:
    """[N] chances of a uniform pick among the `count` highest scores. Ties share their places.

    >>> top(np.array([3.0, np.nan, 1.0, 1.0]), 2).tolist()
    [0.5, 0.0, 0.25, 0.25]
    """
    scores = np.where(np.isnan(scores), -np.inf, scores)
    least = np.sort(scores)[-count]
    is_above, is_tied = scores > least, scores == least
    return (is_above + is_tied * (count - is_above.sum()) / is_tied.sum()) / count


def earned(outcomes: np.ndarray, weights: np.ndarray, confidence: float) -> Estimate:
    """The sum of the models' means by [N] weights, with a t interval over episodes.

    The weights are a pick's chances, or a difference of two picks', and must not depend on these
    outcomes. Luck that models share cancels in a difference.
    """
    picked, weights = outcomes[weights != 0], weights[weights != 0]
    counts, means = np.isfinite(picked).sum(1), np.nanmean(picked, axis=1)
    mean = float(weights @ means)
    if not len(picked) or not has_repeats(picked):
        return {"mean": mean, "ci": [None, None]}
    by_episode = (weights / np.sqrt(counts * (counts - 1))) @ np.nan_to_num(picked - means[:, None])
    width = float(stats.t.ppf((1 + confidence) / 2, counts.min() - 1) * np.linalg.norm(by_episode))
    return {"mean": mean, "ci": [mean - width, mean + width] if width else [None, None]}


def best_held_out(outcomes: np.ndarray, seed: int) -> float | None:
    """What the model with the highest mean in half of the episodes earns in the other half.

    The highest mean of all is partly luck, which this leaves out. It understates a pick that
    could use every episode.
    """
    if not has_repeats(outcomes):
        return None
    return float(np.mean([(top(a) @ b + top(b) @ a) / 2 for a, b in _halves(outcomes, seed)]))
