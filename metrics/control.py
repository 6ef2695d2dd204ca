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
from wamprobe_jax.metrics.geometry import cosine_of_sums, masked_mean, ratio, sums

_AT_ONCE = 64


class Ranking(NamedTuple):
    """One context's ranking metrics. docs/reference/metrics.md has a card for each."""

    spearman: jax.Array
    kendall_tau: jax.Array
    ndcg: jax.Array
    pairwise_accuracy: jax.Array
    top1_regret: jax.Array
    normalized_regret: jax.Array


def _compare(
    scores: jax.Array, returns: jax.Array, where: jax.Array, tolerances: tuple[float, float]
) -> dict[str, jax.Array]:
    """For each branch: how many are above and below it, and the balance of agreeing orders."""

    def against_all(branch: tuple[jax.Array, ...]) -> dict[str, jax.Array]:
        score, value, present = (array[None] for array in branch)
        gaps = (scores - score, score - scores, returns - value, value - returns)
        s_above, s_below, r_above, r_below = (
            (where & present & (gap > tolerances[index // 2])).astype(scores.dtype)
            for index, gap in enumerate(gaps)
        )
        agree = (s_above - s_below) * (r_above - r_below)
        return sums(
            (0,), s_above=s_above, s_below=s_below, r_above=r_above, r_below=r_below, agree=agree
        )

    branches = (scores, returns, where)
    if len(scores) <= _AT_ONCE:
        return jax.vmap(against_all)(branches)
    return jax.lax.map(against_all, branches)


@kernel(scores="K", returns="K", where="K", batch_last=True)
def ranking(
    scores: jax.Array,
    returns: jax.Array,
    *,
    where: jax.Array | None = None,
    tolerance: float = 0.0,
    score_tolerance: float | None = None,
    cutoff: int | None = None,
) -> Ranking:
    """Every ranking metric of [K] scores and returns at once. `cutoff` is NDCG's.

    >>> float(ranking([1.0, 2.0], [3.0, 1.0]).top1_regret)
    2.0
    """
    assert where is not None
    if cutoff is not None and cutoff < 1:
        raise ValueError(f"cutoff must be at least 1, not {cutoff}.")
    scores, returns = jnp.where(where, scores, 0), jnp.where(where, returns, 0)
    for_scores = tolerance if score_tolerance is None else score_tolerance
    count = _compare(scores, returns, where, (for_scores, tolerance))
    best = returns.max(0, where=where, initial=-jnp.inf)
    worst = returns.min(0, where=where, initial=jnp.inf)

    positions = np.arange(len(scores))
    discounts = (positions < (cutoff or len(scores))) / np.log2(positions + 2)
    cumulative = jnp.asarray(np.append(0, np.cumsum(discounts)), scores.dtype)

    def gain(above: jax.Array, below: jax.Array) -> jax.Array:
        """Each branch's discounted gain. Tied branches share the discounts of their places."""
        start = above.astype(jnp.int32)
        stop = where.sum(0, jnp.int32, keepdims=True) - below.astype(jnp.int32)
        discount = (cumulative[stop] - cumulative[start]) / jnp.maximum(stop - start, 1)
        return jnp.where(where, returns - worst[None], 0) * discount

    # Twice the average rank, less its mean.
    score_ranks, return_ranks = (
        count["s_below"] - count["s_above"],
        count["r_below"] - count["r_above"],
    )
    chosen = where & (count["s_above"] == 0)
    total = sums(
        (0,),
        product=score_ranks * return_ranks,
        score_squares=score_ranks**2,
        return_squares=return_ranks**2,
        agree=count["agree"] / 2,
        unequal_scores=count["s_above"],
        unequal_returns=count["r_above"],
        gain=gain(count["s_above"], count["s_below"]),
        ideal=gain(count["r_above"], count["r_below"]),
        chosen=chosen,
        lost=jnp.where(chosen & (count["r_above"] > 0), best[None] - returns, 0),
        broken=~(jnp.isfinite(scores) & jnp.isfinite(returns)),
    )
    unequal, regret = total["unequal_returns"], ratio(total["lost"], total["chosen"])
    ndcg = jnp.where(total["gain"] >= total["ideal"], 1, ratio(total["gain"], total["ideal"]))
    values = Ranking(
        spearman=cosine_of_sums(total["product"], total["score_squares"], total["return_squares"]),
        kendall_tau=cosine_of_sums(total["agree"], total["unequal_scores"], unequal),
        ndcg=jnp.where(unequal > 0, ndcg, jnp.nan),
        pairwise_accuracy=(1 + cosine_of_sums(total["agree"], unequal, unequal)) / 2,
        top1_regret=regret,
        normalized_regret=jnp.minimum(ratio(regret, jnp.where(unequal > 0, best - worst, 0)), 1),
    )
    return Ranking(*(jnp.where(total["broken"] > 0, jnp.nan, value) for value in values))


def _one_of_ranking(
    name: str, summary: str, example: str, value: float
) -> Callable[..., jax.Array]:
    """Make the public kernel for one field of `Ranking`, with a doctest that gives `value`."""

    def measure(
        scores: jax.Array,
        returns: jax.Array,
        *,
        where: jax.Array | None = None,
        tolerance: float = 0.0,
        score_tolerance: float | None = None,
        cutoff: int | None = None,
    ) -> jax.Array:
        values = ranking(
            scores,
            returns,
            where=where,
            tolerance=tolerance,
            score_tolerance=score_tolerance,
            cutoff=cutoff,
        )
        return getattr(values, name)

    measure.__name__ = measure.__qualname__ = name
    measure.__doc__ = f"{summary}\n\n>>> round(float({name}({example})), 4)\n{value}\n"
    return kernel(scores="K", returns="K", where="K")(measure)


spearman = _one_of_ranking(
    "spearman",
    "Spearman's correlation of [K] scores with [K] returns, on average ranks.",
    "[1, 2, 3], [1, 3, 2]",
    0.5,
)
kendall_tau = _one_of_ranking(
    "kendall_tau", "Kendall's tau-b of [K] scores with [K] returns.", "[1, 2, 3], [1, 3, 2]", 0.3333
)
ndcg = _one_of_ranking(
    "ndcg",
    "Normalised discounted gain `r - min r` of the first `cutoff` of [K] ranked branches.",
    "[2, 1], [0, 1]",
    0.6309,
)
pairwise_accuracy = _one_of_ranking(
    "pairwise_accuracy",
    "The share of truly unequal pairs that [K] scores order rightly. A tie counts half.",
    "[1, 2, 2], [1, 3, 2]",
    0.8333,
)
top1_regret = _one_of_ranking(
    "top1_regret",
    "Return lost by taking the top-scored of [K] branches. Ties share the choice.",
    "[1, 2, 2], [4, 3, 2]",
    1.5,
)
normalized_regret = _one_of_ranking(
    "normalized_regret",
    "`top1_regret` over the range of the [K] returns: 0 is the best branch, 1 the worst.",
    "[1, 2, 2], [4, 3, 2]",
    0.75,
)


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


@kernel(predicted="?K", truth="?K", where="K")
def outcome_agreement(
    predicted: jax.Array, truth: jax.Array, *, where: jax.Array | None = None
) -> jax.Array:
    """The share of [K] branches whose outcome is predicted rightly.

    >>> float(outcome_agreement([True, False], [True, True]))
    0.5
    """
    assert where is not None
    return masked_mean(predicted == truth, where)
