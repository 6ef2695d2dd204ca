"""How well metrics order a set of models as an outcome does."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax import stats
from wamprobe_jax.catalog.metrics import entry_for
from wamprobe_jax.core.hashing import plain
from wamprobe_jax.stats.correlations import weighted_spearman
from wamprobe_jax.studies.base import Estimate, Settings, estimate, format_estimate

LEAST_FAMILIES = 3
"""Fewer have too few different resamples for an interval."""
_TESTED, _RIVAL = "decision_regret", "ade"
"""The comparison that is chosen before any run."""


class Agreement(NamedTuple):
    """Each metric's rank correlation with an outcome, and the differences between those."""

    correlations: dict[str, Estimate | None]
    differences: dict[tuple[str, str], Estimate | None]
    """The first metric's correlation less the second's, on the same resamples."""

    def lead(self, a: str, b: str) -> Estimate | None:
        """The correlation of a, less that of b."""
        if (a, b) in self.differences:
            return self.differences[a, b]
        other = self.differences.get((b, a))
        if other is None:
            return None
        ends = [end and -end for end in reversed(other["ci"])]  # None stays None
        return {"mean": -other["mean"], "ci": ends}


def stretches(count: int, blocks: int | None = None) -> list[int]:
    """Families for models in a series, whose neighbours are alike: blocks of consecutive ones.

    By default there are about as many blocks as each has models.

    >>> stretches(10)
    [0, 0, 0, 0, 1, 1, 1, 2, 2, 2]
    """
    blocks = min(count, blocks or round(count**0.5))
    return [place * blocks // count for place in range(count)]


@functools.cache
def _pairs(count: int) -> np.ndarray:
    return np.array(list(itertools.combinations(range(count), 2)), int).reshape(-1, 2)


def _statistic(values: jax.Array, outcome: jax.Array, weights: jax.Array) -> jax.Array:
    """Every metric's correlation with the outcome, and then the difference of each pair."""

    def correlation(column: jax.Array) -> jax.Array:
        missing = jnp.isnan(column + outcome)
        x, y = (jnp.where(missing, jnp.nan, side) for side in (column, outcome))
        return weighted_spearman(x, y, weights)

    each, pairs = jax.vmap(correlation, in_axes=1)(values), _pairs(values.shape[1])
    return jnp.concatenate([each, each[pairs[:, 0]] - each[pairs[:, 1]]])


def agreement(
    values: Mapping[str, Sequence[float | None]],
    outcome: Sequence[float | None],
    settings: Settings,
    families: Sequence[str] | Sequence[int] | None = None,
    better: Mapping[str, str | None] | None = None,
) -> Agreement:
    """Spearman's correlation over models, resampling them or their `families`.

    A metric for which lower is better is negated, so that 1 is always perfect agreement.
    `better` says which those are, and by default the catalog does.
    """
    names = list(values)
    better = better or {name: entry_for(name).better for name in names}
    signs = np.array([-1 if better[name] == "lower" else 1 for name in names])
    table = np.array(list(values.values()), float).T * signs[None]
    pairs = [(names[a], names[b]) for a, b in _pairs(len(names))]
    reach = np.array([1.0] * len(names) + [2.0] * len(pairs), np.float32)
    intervals = stats.bootstrap_statistic(
        settings.seed,
        _statistic,
        table.astype(np.float32),
        np.array(outcome, np.float32),
        resamples=settings.bootstrap,
        confidence=settings.confidence,
        clusters=None if families is None else np.unique(families, return_inverse=True)[1],
        bounds=(-reach, reach),
        weighted=True,
    )
    rows = plain(np.asarray(intervals[:3], float).T)
    if families is not None and len(set(families)) < LEAST_FAMILIES:
        rows = [[mean, None, None] for mean, *_ in rows]
    estimates = [estimate({"mean": mean, "ci": ends}) for mean, *ends in rows]
    return Agreement(
        dict(zip(names, estimates, strict=False)),
        dict(zip(pairs, estimates[len(names) :], strict=True)),
    )


def excludes_zero(value: Estimate | None) -> bool:
    """Whether an estimate has an interval that lies on one side of 0."""
    return (
        value is not None and None not in value["ci"] and (value["ci"][0] > 0 or value["ci"][1] < 0)
    )


def tested_finding(among: str, ranking: Agreement, outcome: str) -> Iterator[tuple[str, str]]:
    """The finding on `decision_regret` against `ade`, if both have a correlation."""
    if lead := ranking.lead(_TESTED, _RIVAL):
        claim = f"predicts {outcome} {'better' if lead['mean'] > 0 else 'worse'} than"
        claim = claim if excludes_zero(lead) else "cannot be told from"
        tested, rival = (format_estimate(ranking.correlations[name]) for name in (_TESTED, _RIVAL))
        yield (
            f"Among {among}, `{_TESTED}` {claim} `{_RIVAL}`.",
            f"Their correlations are {tested} and {rival}, a lead of {format_estimate(lead)}.",
        )


def leader_finding(among: str, ranking: Agreement, outcome: str) -> tuple[str, str]:
    """The metric with the highest correlation, and those that it clearly leads."""
    known = {name: value for name, value in ranking.correlations.items() if value}
    if not known:
        cause = f"Their {outcome} or their scores do not vary."
        return f"Among {among}, no correlation is defined.", cause
    best = max(known, key=lambda name: known[name]["mean"])
    correlation = format_estimate(known[best])
    claim = f"Among {among}, `{best}` has the highest correlation with {outcome}, {correlation}."
    if None in known[best]["ci"]:
        return claim, "It has no interval, so its lead may be chance."
    beaten = [name for name in known if excludes_zero(ranking.lead(best, name))]
    apart = ", ".join(f"`{name}`" for name in beaten) or "no other metric"
    return claim, f"The interval of its lead excludes 0 against {apart}."
