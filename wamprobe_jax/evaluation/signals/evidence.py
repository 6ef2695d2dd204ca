"""What a verdict's tests need of each context, beside the metrics.

There are up to three comparisons with the truth: of the model's "states", of the "readout" on
true frames, and in the model's "own" frames or latents.
"""

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax import metrics
from wamprobe_jax.core.layout import PARTS, Field, Layout
from wamprobe_jax.core.suite import Array
from wamprobe_jax.evaluation.signals.futures import scored, uses_outlines
from wamprobe_jax.evaluation.signals.lookup import Signals
from wamprobe_jax.metrics import geometry
from wamprobe_jax.metrics.motion import motion_sums

EVIDENCE = "verdict evidence"
"""Its name among the rows that are kept for statistics of the whole suite."""
REST, OBJECTS = 0, 1
"""The groups of columns. Objects include the background, and the rest includes the robot."""
_PASSIVE = (*PARTS["objects"], *PARTS["background"])
_WIDEST_VECTOR = 256


def _columns(layout: Layout) -> list[Field]:
    """The field of each scored column."""
    return [field for field in layout.scored() for _ in range(field.size)]


def groups_of(layout: Layout) -> np.ndarray:
    """[D, 2]: 1 where a scored column belongs to `REST`, or to `OBJECTS`."""
    is_object = np.array([field.role in _PASSIVE for field in _columns(layout)], bool)
    return np.stack([~is_object, is_object], axis=1).astype(np.float32)


def _objects_of(layout: Layout) -> np.ndarray:
    """[D, objects]: 1 where a column describes an object, as those of `cup` and `cup_quat` do."""
    fields = layout.scored()
    names = [field.name for field in fields if field.role in _PASSIVE]

    def owner(field: Field) -> int:
        owners = [name for name in names if f"{field.name}_".startswith(f"{name}_")]
        return names.index(min(owners, key=len)) if field.role in _PASSIVE else -1

    owners = np.repeat([owner(field) for field in fields], [field.size for field in fields])
    return (owners[:, None] == np.arange(len(names))[None]).astype(np.float32)


def _difference(a: Array, b: Array, rotations: geometry.Rotations = ()) -> Array:
    a, b = (jnp.moveaxis(x, -1, 0) for x in jnp.broadcast_arrays(a, b))
    return jnp.moveaxis(geometry.difference(a, b, rotations), 0, -1)


def _first_shared(s: Signals, array: Array) -> Array:
    """[N, ..., 1, 1, D]: the mean over branches of the first frame of [N, ..., K, F, D]."""
    present = s["branches"].reshape(len(array), *[1] * (array.ndim - 4), -1, 1, 1)
    return jnp.mean(array[..., :1, :], -3, keepdims=True, where=present)


def _untouched(s: Signals, start: Array) -> Array:
    """[N, K, F, D]: objects that so far are where the no-op leaves them, or else at their start."""
    truth, objects = s["true_states"], _objects_of(s.layout)
    if not objects.any():
        return np.zeros(truth.shape[1:], bool)
    no_op = jnp.take_along_axis(truth, s["no_op"].argmax(1)[:, None, None, None], axis=1)
    alone = jnp.where(s["no_op"].any(1)[:, None, None, None], no_op, start)
    squares = _difference(truth, alone, s["state_rotations"]) ** 2
    apart = jnp.matmul(squares, objects, precision="highest")
    is_touched = jax.lax.cummax((apart > s["state_tolerance"] ** 2).astype(np.int8), axis=2)
    return (is_touched[..., objects.argmax(1)] == 0) & objects.any(1).reshape(1, 1, 1, -1)


def _due_to_shift(layout: Layout, displaced: Array) -> Array:
    """The part of [..., D] displacements that a shift of the whole picture explains.

    A shift displaces all things alike, so on each axis it is the least of their displacements.
    One of exactly 0 is of something that the tracker does not see.
    """
    fields = layout.scored()
    starts = np.cumsum([0, *(field.size for field in fields)])
    things = [
        (start, field)
        for start, field in zip(starts, fields, strict=False)
        if field.kind == "position" and field.role in ("effector", "object") and field.size > 1
    ]
    if len({tuple(field.weights) for _, field in things}) != 1:
        return displaced
    columns = np.array([start + np.arange(field.size) for start, field in things])
    each = displaced[..., columns]
    nearest = jnp.where(each == 0, np.inf, jnp.abs(each)).argmin(-2, keepdims=True)
    least = jnp.take_along_axis(each, nearest, axis=-2)
    return displaced.at[..., columns].set(jnp.where(each == 0, 0, least))


def _compared(
    s: Signals,
    errors: Array,
    moves: Array,
    untouched: Array,
    groups: Array,
    *,
    in_states: bool = True,
) -> dict[str, Array]:
    """The `motion_sums` of [N, S, K, F, D] errors, with their mean size beside copy-last's."""
    valid = s["valid"]
    sums = motion_sums(errors, moves, untouched, groups, where=valid)._asdict()
    vectors = {name: sums.pop(name) for name in ("offset_vector", "drift_vector")}
    if in_states and s.scoring.is_noisy and s.scoring.widest_state <= _WIDEST_VECTOR:
        # The rows of all tasks are kept in one array, so they need one width.
        padding = [(0, 0), (0, 0), (0, s.scoring.widest_state - moves.shape[-1])]
        sums |= {name: jnp.pad(vector, padding) for name, vector in vectors.items()}
    # As distances, and not squares, a rare misjudged touch cannot outweigh all other contexts.
    untouched = sums.pop("untouched") * sums["untouched_frames"]
    sums["untouched_distance"] = jnp.sign(untouched) * jnp.sqrt(jnp.abs(untouched))
    sums["effect_distance"] = jnp.sqrt(sums["true_effect"].sum(1) * sums["frames"][:, 0])
    zeros, samples = jnp.zeros(moves.shape[2:], np.float32), errors.swapaxes(1, 2)
    if s.scoring.is_noisy:
        error = metrics.energy_score(samples, zeros, where=valid)
    else:
        error = metrics.ade(samples, zeros, where=valid[:, :, None]).mean(2)
    still_error = metrics.ade(jnp.cumsum(moves, axis=2), zeros, where=valid)
    return sums | {"error": jnp.nanmean(error, 1), "still_error": jnp.nanmean(still_error, 1)}


def _in_states(s: Signals) -> dict[str, dict[str, Array]]:
    """Compare the model's states with the truth, and any readout's view of the truth too."""
    truth, rotations, groups = s["true_states"], s["state_rotations"], groups_of(s.layout)
    if s.suite.initial is None:
        # Rotations have no plain mean, so one branch stands in for the start.
        branch = s["branches"].argmax(1)[:, None, None, None]
        start = jnp.take_along_axis(truth[:, :, :1], branch, axis=1)
    else:
        start = s["initial_states"][:, None]
    before = jnp.concatenate([jnp.broadcast_to(start, truth[:, :, :1].shape), truth[:, :, :-1]], 2)
    moves, untouched = _difference(truth, before, rotations), _untouched(s, start)
    errors = _difference(
        s.each_sample(lambda one: one["predicted_states"]), truth[:, None], rotations
    )
    if s.scoring.states_from == "model":
        return {"states": _compared(s, errors, moves, untouched, groups)}
    misread = _difference(s["read_true_states"], truth, rotations)[:, None]
    if s.scoring.future == "pixels":
        # A picture that is shifted as a whole has moved nothing in the scene.
        is_shifted = (s["frame_shift"] != 0).any(1)[:, None, None, None, None]
        shift = _due_to_shift(s.layout, _first_shared(s, errors - misread))
        errors = errors - jnp.where(is_shifted, shift, 0)
    spaces = {
        "states": _compared(s, errors, moves, untouched, groups),
        "readout": _compared(s, misread, moves, untouched, groups),
    }
    if s.scoring.states_from == "tracker":
        # A tracker that sees nothing can only hand back the start that it was given.
        for name, states in (("states", "whole_states"), ("readout", "read_whole_states")):
            is_copy = (scored(s.layout, s[states]) == start) & s["valid"][..., None]
            spaces[name]["copied"] = jnp.matmul(
                is_copy.sum((1, 2), np.float32),
                groups / np.maximum(groups.sum(0, keepdims=True), 1),
                precision="highest",
            )
    return spaces


def _in_own_space(s: Signals) -> dict[str, Array]:
    """Compare the model's frames or latents with the true ones.

    The start is not encoded, so the mean first frame stands in for it.
    """
    predicted, truth = s.each_sample(lambda one: one["compared"]), s["true_compared"]
    start = _first_shared(s, truth)
    moves = jnp.diff(truth - start, axis=2, prepend=0.0)
    errors = predicted - truth[:, None]
    if uses_outlines(s):
        # What differs in every branch from the first frame on is how the scene looks.
        errors = errors - _first_shared(s, errors)
    one_group = np.ones((truth.shape[-1], 1), np.float32)
    return _compared(s, errors, moves, np.zeros(truth.shape[1:], bool), one_group, in_states=False)


def evidence(s: Signals) -> dict[str, Array]:
    """The [N, ...] sums behind a verdict's tests, named as in `states/true_motion`."""
    spaces = _in_states(s) if s.scoring.states_from else {}
    if s.scoring.future != "states":
        spaces["own"] = _in_own_space(s)
    return {f"{space}/{name}": x for space, sums in spaces.items() for name, x in sums.items()}
