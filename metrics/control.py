"""Do a model's scores rank a context's K branches as the true returns do?

Every kernel takes [K] scores and returns, and a [K] mask. Returns within `tolerance` are tied,
and so are scores within `score_tolerance`, which defaults to `tolerance`. Constant scores get
chance, tied returns give NaN (but a regret of 0), and so does a non-finite value. Memory is
linear in K.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.metrics.batching import kernel
from wamprobe_jax.metrics.geometry import masked_mean, nan_unless_finite, ratio

_UNROLLED = 16


class _Counts(NamedTuple):
    """For each branch, how many others are above or below it. `agree` is by both orders."""

    scores_above: jax.Array
    scores_below: jax.Array
    returns_above: jax.Array
    returns_below: jax.Array
    agree: jax.Array


class _Ranking(NamedTuple):
    scores: jax.Array
    returns: jax.Array
    where: jax.Array
    tolerance: float
    score_tolerance: float

    def counts(self) -> _Counts:
        dtype = self.scores.dtype

        def add(total: _Counts, other: tuple[jax.Array, ...]) -> tuple[_Counts, None]:
            score, value, present = other
            both = self.where & present
            s_above, s_below, r_above, r_below = (
                (both & (gap > tolerance)).astype(dtype)
                for gap, tolerance in (
                    (score - self.scores, self.score_tolerance),
                    (self.scores - score, self.score_tolerance),
                    (value - self.returns, self.tolerance),
                    (self.returns - value, self.tolerance),
                )
            )
            agree = (s_above - s_below) * (r_above - r_below)
            counts = _Counts(s_above, s_below, r_above, r_below, agree)
            return jax.tree.map(jnp.add, total, counts), None

        zeros = _Counts(*[jnp.zeros_like(self.scores)] * 5)
        others = (self.scores, self.returns, self.where)
        return jax.lax.scan(add, zeros, others, unroll=len(self.scores) <= _UNROLLED)[0]

    @property
    def best(self) -> jax.Array:
        return self.returns.max(where=self.where, initial=-jnp.inf)

    @property
    def worst(self) -> jax.Array:
        return self.returns.min(where=self.where, initial=jnp.inf)

    @property
    def posed(self) -> jax.Array:
        return self.best - self.worst > self.tolerance


def _ranking_kernel(measure: Callable[[_Ranking], jax.Array]) -> Callable[..., jax.Array]:
    def ranking(
        scores: jax.Array,
        returns: jax.Array,
        *,
        where: jax.Array | None = None,
        tolerance: float = 0.0,
        score_tolerance: float | None = None,
    ) -> jax.Array:
        return _measure(measure, scores, returns, where, tolerance, score_tolerance)

    ranking.__name__ = ranking.__qualname__ = measure.__name__
    ranking.__doc__ = measure.__doc__
    return kernel(scores="K", returns="K", where="K")(ranking)


def _measure(
    measure: Callable[[_Ranking], jax.Array],
    scores: jax.Array,
    returns: jax.Array,
    where: jax.Array | None,
    tolerance: float,
    score_tolerance: float | None,
) -> jax.Array:
    assert where is not None
    scores, returns = jnp.where(where, scores, 0), jnp.where(where, returns, 0)
    for_scores = tolerance if score_tolerance is None else score_tolerance
    value = measure(_Ranking(scores, returns, where, tolerance, for_scores))
    return nan_unless_finite(value, scores, returns)


def _cosine(product: jax.Array, said: jax.Array, true: jax.Array) -> jax.Array:
    """`product / sqrt(said * true)`: 0 without `said`, NaN without `true`, exactly 1 if equal."""
    length = jnp.where(said == true, true, jnp.sqrt(said) * jnp.sqrt(true))
    value = jnp.where(product == length, jnp.sign(length), ratio(product, length, otherwise=0.0))
    return jnp.where(true == 0, jnp.nan, jnp.clip(value, -1, 1))


@_ranking_kernel
def spearman(ranking: _Ranking) -> jax.Array:
    """Spearman's correlation of [K] scores with [K] returns, on average ranks.

    >>> round(float(spearman([1.0, 2.0, 3.0], [1.0, 3.0, 2.0])), 4)
    0.5
    """
    counts = ranking.counts()
    # Twice the average rank, less its mean.
    said = counts.scores_below - counts.scores_above
    true = counts.returns_below - counts.returns_above
    return _cosine((said * true).sum(), (said**2).sum(), (true**2).sum())


@_ranking_kernel
def kendall_tau(ranking: _Ranking) -> jax.Array:
    """Kendall's tau-b of [K] scores with [K] returns.

    >>> round(float(kendall_tau([1.0, 2.0, 3.0], [1.0, 3.0, 2.0])), 4)
    0.3333
    """
    counts = ranking.counts()
    return _cosine(counts.agree.sum() / 2, counts.scores_above.sum(), counts.returns_above.sum())


@_ranking_kernel
def pairwise_accuracy(ranking: _Ranking) -> jax.Array:
    """The share of truly unequal pairs that [K] scores order rightly. A tie counts half.

    >>> round(float(pairwise_accuracy([1.0, 2.0, 2.0], [1.0, 3.0, 2.0])), 4)
    0.8333
    """
    counts = ranking.counts()
    return 0.5 + ratio(counts.agree.sum(), 4 * counts.returns_above.sum())


def _regret(ranking: _Ranking) -> jax.Array:
    top = ranking.scores.max(where=ranking.where, initial=-jnp.inf)
    chosen = ranking.where & (top - ranking.scores <= ranking.score_tolerance)
    lost = ranking.best - ranking.returns
    return masked_mean(jnp.where(lost <= ranking.tolerance, 0, lost), chosen)


@_ranking_kernel
def top1_regret(ranking: _Ranking) -> jax.Array:
    """Return lost by taking the top-scored of [K] branches. Ties share the choice.

    >>> float(top1_regret([1.0, 2.0, 2.0], [4.0, 3.0, 2.0]))
    1.5
    """
    return _regret(ranking)


@_ranking_kernel
def normalized_regret(ranking: _Ranking) -> jax.Array:
    """`top1_regret` over the range of the [K] returns: 0 is the best branch, 1 the worst.

    >>> float(normalized_regret([1.0, 2.0, 2.0], [4.0, 3.0, 2.0]))
    0.75
    """
    span = jnp.where(ranking.posed, ranking.best - ranking.worst, 0)
    return jnp.minimum(ratio(_regret(ranking), span), 1)


@kernel(scores="K", returns="K", where="K")
def ndcg(
    scores: jax.Array,
    returns: jax.Array,
    *,
    where: jax.Array | None = None,
    tolerance: float = 0.0,
    score_tolerance: float | None = None,
    cutoff: int | None = None,
) -> jax.Array:
    """Normalised discounted gain `r - min r` of the first `cutoff` of [K] ranked branches.

    Tied scores share their positions' discounts.

    >>> round(float(ndcg([2.0, 1.0], [0.0, 1.0])), 4)
    0.6309
    """
    if cutoff is not None and cutoff < 1:
        raise ValueError(f"cutoff must be at least 1, not {cutoff}.")
    positions = np.arange(len(scores))
    discounts = (positions < (cutoff or len(scores))) / np.log2(positions + 2)
    cumulative = jnp.asarray(np.append(0, np.cumsum(discounts)), scores.dtype)

    def measure(ranking: _Ranking) -> jax.Array:
        counts = ranking.counts()
        gains = jnp.where(ranking.where, ranking.returns - ranking.worst, 0)
        start = jnp.stack([counts.scores_above, counts.returns_above]).astype(jnp.int32)
        below = jnp.stack([counts.scores_below, counts.returns_below]).astype(jnp.int32)
        stop = ranking.where.sum(dtype=jnp.int32) - below
        shares = (cumulative[stop] - cumulative[start]) / jnp.maximum(stop - start, 1)
        got, ideal = (shares * gains[None]).sum(1)
        return jnp.where(ranking.posed, jnp.where(got >= ideal, 1, ratio(got, ideal)), jnp.nan)

    return _measure(measure, scores, returns, where, tolerance, score_tolerance)


@kernel(predicted="?K", truth="?K", where="K")
def optimism_bias(
    predicted: jax.Array, truth: jax.Array, *, where: jax.Array | None = None
) -> jax.Array:
    """The share of truly failing branches that are predicted to succeed. NaN if none fails.

    >>> float(optimism_bias([True, True, False], [True, False, False]))
    0.5
    """
    assert where is not None
    return masked_mean(predicted, where & ~truth)


@kernel(predicted="?K", truth="?K", where="K")
def outcome_accuracy(
    predicted: jax.Array, truth: jax.Array, *, where: jax.Array | None = None
) -> jax.Array:
    """The mean of the shares of successes and of failures that are predicted rightly.

    So a constant answer scores 0.5. NaN unless the [K] branches have both outcomes.

    >>> float(outcome_accuracy([True, True, False], [True, False, False]))
    0.75
    """
    assert where is not None
    return (masked_mean(predicted, where & truth) + masked_mean(~predicted, where & ~truth)) / 2
