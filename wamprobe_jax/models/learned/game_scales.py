"""What a `Coder` measures of a game, whose table is wide, mostly at rest, and changes by jumps.

A position drifts at its entity's velocity, and a network predicts only what that leaves
unexplained, in the columns where the training data has any such change.
"""

import numpy as np

from wamprobe_jax.core.entities import ABSENT, entity_table
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.layout import Layout
from wamprobe_jax.models.learned.coding import Scales, slots_of

_RESOLUTION = 1e-5
_LEAST_COUNT = 1e-3


def _usual_size(values: np.ndarray) -> float:
    """The median size of those that are not zero. Rare jumps would swamp a root mean square."""
    sizes = np.abs(values)
    return float(np.median(sizes[sizes > _RESOLUTION])) if (sizes > _RESOLUTION).any() else np.inf


def game_scales(layout: Layout, before: np.ndarray, after: np.ndarray) -> Scales:
    """Measure a game's scales on the [M, D] states before and after M steps.

    A column drifts by `drift_gain` times the column `drift_source`. `moving` lists the P columns
    that a network predicts, and `step` has their units. `low` and `high` are the range seen.
    """
    changes, columns = after - before, entity_table(layout).columns
    sources, gains = np.arange(layout.size, dtype=np.int32), np.zeros(layout.size, np.float32)
    has_velocity = columns.velocities != ABSENT
    sources[columns.positions[has_velocity]] = columns.velocities[has_velocity]
    for column in columns.positions[has_velocity]:
        velocity = before[:, sources[column]]
        if (is_moving := np.abs(velocity) > _RESOLUTION).any():
            # Measured, since recorded velocities have a unit of their own.
            gains[column] = np.median(changes[is_moving, column] / velocity[is_moving])
    unexplained = changes - gains * before[:, sources]
    is_setting = layout.column_mask("setting")
    moving = np.flatnonzero((np.abs(unexplained) > _RESOLUTION).any(0) & ~is_setting)
    if not len(moving):
        raise InputError("Nothing but steady motion happens in the training data. Give it more.")
    steps = [
        min(_usual_size(values[:, column]) for values in (changes, unexplained))
        for column in moving
    ]
    is_free = np.isin(np.arange(layout.size), moving) | (gains != 0)
    low, high = np.minimum(before.min(0), after.min(0)), np.maximum(before.max(0), after.max(0))
    return {
        "drift_source": sources,
        "drift_gain": gains,
        "moving": moving.astype(np.int32),
        "slots": slots_of(moving, layout.size),
        "step": np.array(steps, np.float32),
        "low": np.where(is_free, low, -np.inf).astype(np.float32),
        "high": np.where(is_free, high, np.inf).astype(np.float32),
    }


def _levels(changes: np.ndarray, bins: int) -> np.ndarray:
    """Up to `bins` values that stand for [M] changes, with 0 among them."""
    values, counts = np.unique(np.append(changes.round(3), 0), return_counts=True)
    while len(values) > bins:
        # Merging the neighbours that cost the least error keeps frequent values exact.
        costs = np.diff(values) * np.minimum(counts[:-1], counts[1:])
        if len(values) > 8 * bins:
            pairs = np.argsort(costs[::2])[: len(values) // 8] * 2
        else:
            pairs = costs.argmin(0, keepdims=True)
        keeps_left = (values[pairs] == 0) | (
            (counts[pairs] >= counts[pairs + 1]) & (values[pairs + 1] != 0)
        )
        kept, dropped = pairs + ~keeps_left, pairs + keeps_left
        counts[kept] += counts[dropped]
        values, counts = np.delete(values, dropped), np.delete(counts, dropped)
    return values


def codebook(changes: np.ndarray, bins: int) -> Scales:
    """The change that each token stands for, and its log frequency, as [P, bins] from [M, P].

    A game's changes take few values, from one pixel to a whole screen, which no grid resolves.

    >>> codebook(np.array([[0.0], [1], [1], [1], [1.1], [-50]]), 3)["levels"].tolist()
    [[-50.0, 0.0, 1.0]]
    """
    levels, shares = np.zeros((2, changes.shape[1], bins), np.float32)
    for column, column_changes in enumerate(changes.T):
        values = _levels(column_changes, bins)
        tokens = np.searchsorted((values[:-1] + values[1:]) / 2, column_changes)
        levels[column, : len(values)] = values
        shares[column] = (np.bincount(tokens, minlength=bins) + _LEAST_COUNT) / len(column_changes)
    return {"levels": levels, "level_logits": np.log(shares)}
