"""Measures the scales that a `Coder` needs, on training data."""

import jax
import numpy as np

from wamprobe_jax.core.entities import is_game
from wamprobe_jax.core.layout import ActionSpec, Layout
from wamprobe_jax.core.suite import Array
from wamprobe_jax.models.learned.coding import (
    Belief,
    Branch,
    Coder,
    Scales,
    is_flag,
    one_hot_actions,
)
from wamprobe_jax.models.learned.game_scales import game_scales

_MEASURED_BRANCHES = 8192
_LEAST_STEP = 0.1
"""As a share of the busiest field's step, so that a still object's jitter is not magnified."""
_LEAST_SPREAD = 0.15
"""As a share of the range of a game's feature."""


def action_scales(spec: ActionSpec, actions: np.ndarray, *, hide_action: bool) -> Scales:
    """The centre and gain of [M, A] actions.

    An axis that never varies gets no gain, as nothing is known of it.
    """
    actions = one_hot_actions(spec, actions)
    spread = actions.std(0, dtype=np.float64)
    gain = (spread > 1e-6) * (not hide_action) / np.maximum(spread, 1e-6)
    return _float32(action_centre=actions.mean(0, dtype=np.float64), action_gain=gain)


def usual_state(layout: Layout, states: np.ndarray, visible: np.ndarray) -> np.ndarray:
    """[D] from [M, D]: the mean of what was seen. It also fixes the quaternions' signs."""
    states = np.where(visible, states, 0).astype(np.float64)
    usual = states.sum(0) / np.maximum(visible.sum(0), 1)
    for columns in Coder(layout, {}).quaternions:
        usual[columns] = np.linalg.eigh(states[:, columns].T @ states[:, columns])[1][:, -1]
    return usual.astype(np.float32)


def _steps(layout: Layout, changes: np.ndarray) -> np.ndarray:
    """[D]: the root mean square of each field's [M, D] changes.

    A field with a spread for each column mixes units, so each of its columns gets its own.
    """
    sizes = {}
    for field in layout.fields:
        squares = np.square(changes[:, layout.columns(field.name)])
        sizes[field] = np.sqrt(squares.mean(0 if field.spread else None))
    busiest = max(((sizes[f] * f.weights).max() for f in layout.scored()), default=0.0)
    steps = []
    for field, size in sizes.items():
        least = _LEAST_STEP * busiest / field.weights if field.weight else np.zeros(field.size)
        steps.append(np.ones(field.size) if is_flag(field) else np.maximum(size, least))
    return np.maximum(np.concatenate(steps), _resolutions(layout))


def _resolutions(layout: Layout) -> np.ndarray:
    """[D]: a column that varies by less than this counts as constant."""
    return 1e-6 * np.concatenate([field.spread or np.ones(field.size) for field in layout.fields])


def _limits(layout: Layout, states: np.ndarray) -> Scales:
    """The layout's limits, and for a flag the range of its [M, D] values."""
    low, high = np.full(layout.size, -np.inf), np.full(layout.size, np.inf)
    binary = np.zeros(layout.size)
    for field in (field for field in layout.fields if field.role != "setting"):
        columns = layout.columns(field.name)
        if is_flag(field):
            values = states[:, columns]
            low[columns], high[columns] = least, most = values.min(0), values.max(0)
            binary[columns] = ((values == least) | (values == most)).all(0)
        else:
            low[columns], high[columns] = field.low or -np.inf, field.high or np.inf
    return _float32(low=low, high=high, binary=binary)


def state_scales(layout: Layout, branches: Branch) -> Scales:
    """Measure all scales but the action's and `usual_state`, on M branches of NumPy arrays.

    `step` [P] is the unit of a change, and `reach` [P] bounds nearly all changes in that unit.
    `centre` and `spread` standardise the features. `low`, `high` and `binary` are [D].
    """
    coder, valid, horizon = Coder(layout, {}), branches.valid, branches.valid.shape[1]
    after = np.asarray(branches.beliefs.state[:, -horizon:][valid])
    limits = _limits(layout, after)
    rows = np.random.default_rng(0).permutation(len(valid))[:_MEASURED_BRANCHES]
    before = Belief(*(part[rows, -horizon - 1 : -1][valid[rows]] for part in branches.beliefs))
    if is_game(layout):
        earlier = np.asarray(branches.beliefs.state[:, -horizon - 1 : -1][valid])
        return _with_features(layout, game_scales(layout, earlier, after), limits["binary"], before)
    changes = np.asarray(branches.beliefs.state[rows, -horizon:][valid[rows]] - before.state)
    steps = _steps(layout, changes)
    step = steps[coder.moving]
    reach = np.quantile(np.abs(changes[:, coder.moving]) / step, 0.999, axis=0)

    features = np.asarray(jax.jit(jax.vmap(coder.raw_features))(before), np.float64)
    spread = features.std(0)
    others, resolutions = (0, len(spread) - len(steps) - len(step)), _resolutions(layout)
    least = np.pad(np.concatenate([steps, step]), others)
    finest = np.concatenate([resolutions, resolutions[coder.moving]])
    is_constant = spread < np.pad(finest, others, constant_values=1e-6)
    spread = np.where(is_constant, 1, np.maximum(spread, least))
    return limits | _float32(
        step=step, reach=np.maximum(reach, 1), centre=features.mean(0), spread=spread
    )


def _with_features(layout: Layout, scales: Scales, binary: Array, beliefs: Belief) -> Scales:
    """A game's scales, with those of its features. A rare flag must not be magnified."""
    features = np.asarray(jax.jit(jax.vmap(Coder(layout, scales).raw_features))(beliefs))
    spread = np.maximum(features.std(0), _LEAST_SPREAD * np.ptp(features, axis=0))
    spread = np.where(spread > 1e-6, spread, 1)
    binary = binary * np.isfinite(scales["low"])
    return scales | _float32(binary=binary, centre=features.mean(0), spread=spread)


def _float32(**arrays: Array) -> Scales:
    return {name: np.asarray(array, np.float32) for name, array in arrays.items()}
