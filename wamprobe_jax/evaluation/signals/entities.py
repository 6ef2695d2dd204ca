"""Each context's sums for `long_horizon_score` and its parts, which the summary pools."""

import functools

import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.entities import ABSENT, entity_table
from wamprobe_jax.core.pinning import mutable_flags
from wamprobe_jax.core.suite import Array
from wamprobe_jax.evaluation.signals.lookup import Signals, signal
from wamprobe_jax.metrics.long_horizon import HORIZONS, entity_sums


def _flags(states: Array, columns: np.ndarray) -> Array:
    """[..., E], true for an entity that has no such flag."""
    return (states[..., columns] > 0.5) | (columns == ABSENT)[(None,) * (states.ndim - 1)]


def _sums(
    s: Signals, states: tuple[Array, Array], ends: tuple[Array, Array], known: Array
) -> Array:
    """[N, 6] over predicted and true [N, K, F, D] states. [N, K, F, E] `known` masks the truth."""
    table, (predicted, truth) = entity_table(s.layout), states
    weights = np.array([field.weights for field in table.fields], np.float32)
    errors = (predicted - truth)[..., table.columns.positions] * weights[None, None, None]
    alive = _flags(predicted, table.columns.alive), _flags(truth, table.columns.alive)
    said_ends = None if any(flags is None for flags in ends) else (ends[0] > 0.5, ends[1])
    counted = known & table.mutable[None, None, None] & _flags(truth, mutable_flags(s.layout))
    return entity_sums(errors, alive, counted, said_ends).sum((1, 2))


def _output(s: Signals, name: str) -> Array:
    return s.output(name) if name in s.outputs else None


@signal("sample")
def forced_sums(s: Signals) -> Array:
    """The entity sums of teacher-forced steps: those within the history, then the branch's."""
    suite, branches = s.suite, s.suite.valid.shape[1]
    assert suite.history is not None

    def whole(past: Array, future: Array) -> Array:
        return jnp.concatenate([jnp.repeat(past[:, None], branches, 1), future], 2)

    visible = jnp.ones(suite.history.shape, bool) if suite.visible is None else suite.visible
    positions = entity_table(s.layout).columns.positions
    seen = visible[:, 1:, positions].all(3) & visible[:, :-1].any(2)[..., None]
    known = whole(seen, jnp.repeat(suite.valid[..., None], seen.shape[2], 3))
    true_ends = None
    if suite.terminated is not None:
        true_ends = whole(jnp.zeros(seen.shape[:2], bool), suite.terminated)
    states = s.output("forced"), whole(suite.history[:, 1:], suite.futures)
    ends = _output(s, "forced_terminated"), true_ends
    return _sums(s, states, ends, known & s["branches"][:, :, None, None])


def _sums_at(step: int, s: Signals) -> Array:
    """The entity sums of an open-loop rollout at one step."""

    def frame(array: Array) -> Array:
        return None if array is None else array[:, :, step - 1 : step]

    predicted, ends = s["whole_states"], _output(s, "terminated")
    if "pinned" in s.outputs:
        predicted, ends = s.output("pinned"), _output(s, "pinned_terminated")
    states = frame(predicted), frame(s.suite.futures)
    return _sums(s, states, (frame(ends), frame(s.suite.terminated)), frame(s["valid"])[..., None])


for _step in HORIZONS[1:]:
    signal("sample", name=f"sums_at_{_step}")(functools.partial(_sums_at, _step))
