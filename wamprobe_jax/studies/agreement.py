"""How well metrics order a set of models as an outcome does."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax import stats
from wamprobe_jax.catalog.metrics import entry_for
from wamprobe_jax.core.hashing import plain
from wamprobe_jax.stats.correlations import weighted_spearman
from wamprobe_jax.studies.base import Estimate, Settings, estimate

LEAST_FAMILIES = 3
"""Fewer have too few different resamples for an interval."""


class Agreement(NamedTuple):
    correlations: dict[str, Estimate | None]
    differences: dict[tuple[str, str], Estimate | None]
    """The first metric's correlation less the second's, on the same resamples."""


@functools.cache
def _pairs(count: int) -> np.ndarray:
    return np.array(list(itertools.combinations(range(count), 2)), int).reshape(-1, 2)


def _statistic(values: jax.Array, outcome: jax.Array, weights: jax.Array) -> jax.Array:
    def correlation(column: jax.Array) -> jax.Array:
        missing = jnp.isnan(column + outcome)
        x, y = (jnp.where(missing, jnp.nan, own) for own in (column, outcome))
        return weighted_spearman(x, y, weights)

    each, pairs = jax.vmap(correlation, in_axes=1)(values), _pairs(values.shape[1])
    return jnp.concatenate([each, each[pairs[:, 0]] - each[pairs[:, 1]]])


def agreement(
    values: Mapping[str, Sequence[float | None]],
    outcome: Sequence[float | None],
    settings: Settings,
    families: Sequence[str] | None = None,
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
    found = stats.bootstrap_statistic(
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
    rows = plain(np.asarray(found[:3], float).T)
    if families is not None and len(set(families)) < LEAST_FAMILIES:
        rows = [[mean, None, None] for mean, *_ in rows]
    estimates = [estimate({"mean": mean, "ci": ends}) for mean, *ends in rows]
    return Agreement(
        dict(zip(names, estimates, strict=False)),
        dict(zip(pairs, estimates[len(names) :], strict=True)),
    )
