"""Predicted and true futures, as states, features and frames."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax import metrics
from wamprobe_jax.core.layout import Field, Layout
from wamprobe_jax.core.registry import import_object
from wamprobe_jax.core.suite import NO_OP, Array
from wamprobe_jax.core.task import Task
from wamprobe_jax.evaluation.predict.outputs import Failure
from wamprobe_jax.evaluation.signals.lookup import Signals, signal
from wamprobe_jax.features.readouts import Readout
from wamprobe_jax.metrics import pairs
from wamprobe_jax.placement import gathered, is_spread, sliceable, spread

MAX_PAIRED_BRANCHES = 256
_TOLERANCES = {"pixels": 1e-4, "latents": 1e-6}


def _turns(field: Field) -> bool:
    return field.kind in ("angle", "quaternion")


@functools.partial(jax.jit, static_argnums=1)
def _weighted(states: jax.Array, spans: tuple[tuple[int, int, float], ...]) -> jax.Array:
    return jnp.concatenate([states[..., a:b] * weight for a, b, weight in spans], axis=-1)


def scored(layout: Layout, states: Array, part: str | None = None) -> Array:
    """The columns that count, scaled. Rotations keep their size: the kernels scale their angles."""
    spans = []
    for field in layout.scored(part):
        columns = layout.columns(field.name)
        spans.append((columns.start, columns.stop, 1.0 if _turns(field) else field.weight))
    return _weighted(states, tuple(spans))


def unit_range(frames: Array) -> Array:
    """Frames as floats in [0, 1]."""
    return frames / np.float32(255) if frames.dtype == np.uint8 else frames.clip(0, 1)


def _like(given: Array, answer: Array) -> Array:
    """A readout's answer, spread over the devices again if what it was given had been."""
    return spread(answer) if is_spread(given) else sliceable(answer)


def read(s: Signals, readout: Readout, futures: Array, tail: tuple[int, ...]) -> Array:
    """A tracker or a reward on [N, K, F, ...] futures. A non-finite answer fails its context."""
    futures = unit_range(futures) if s.situation.future == "pixels" else futures
    inputs = gathered((futures, s.suite.initial))
    values = _like(futures, readout(*inputs, shape=(*futures.shape[:3], *tail)))
    finite = s.xp.isfinite(values).reshape(*futures.shape[:3], -1).all(3)
    s.fail((s["valid"] & ~finite).any((1, 2)), Failure("readout", f"{readout.identity} gave NaN."))
    return values.astype(np.float32)


@functools.cache
def _own_tracker(path: str, task: Task) -> Readout:
    return Readout(import_object(path)(task), path)


def _tracked(s: Signals, futures: Array) -> Array:
    situation = s.situation
    tracker = situation.readouts.tracker or _own_tracker(situation.info.tracker, situation.task)
    return read(s, tracker, futures, (s.layout.size,))


def _embedded(extractor: Readout | None, frames: Array) -> Array:
    assert extractor is not None
    flat = gathered(unit_range(frames)).reshape(-1, *frames.shape[-3:])
    values = sliceable(extractor(flat, shape=(len(flat), None)))
    return _like(frames, values.reshape(*frames.shape[:-3], -1))


def in_feature_space(s: Signals, futures: Array) -> Array:
    """[N, K, F, ...] futures, as the model gives them, in the space of its causal metrics."""
    if s.situation.future == "states":
        return scored(s.layout, futures)
    if s.situation.future == "latents":
        return futures
    if s.situation.readouts.features:
        return _embedded(s.situation.readouts.features, futures)
    return metrics.pooled_change(unit_range(futures), s["last_frame"], data_range=1.0)


def _in_states(s: Signals) -> bool:
    return s.situation.future == "states" or s.part is not None


@signal("truth")
def valid(s: Signals) -> Array:
    """[N, K, F]"""
    return s.at_frames(s.suite.valid)


@signal("truth")
def branches(s: Signals) -> Array:
    """[N, K]"""
    return s["valid"][:, :, 0]


@signal("truth")
def no_op(s: Signals) -> Array:
    return s.suite.marks(NO_OP)


@signal("truth")
def no_op_valid(s: Signals) -> Array:
    return s["valid"] & s["no_op"][:, :, None]


@signal("sample")
def whole_states(s: Signals) -> Array:
    """[N, K, F, D] in the layout, unscaled."""
    if s.situation.states_from == "tracker":
        return _tracked(s, s.output("future"))
    return s.output("decoded" if s.situation.states_from == "probe" else "future")


@signal("truth")
def true_whole_states(s: Signals) -> Array:
    return s.at_frames(s.suite.futures)


@signal("model")
def read_whole_states(s: Signals) -> Array:
    """What the tracker or the probe reads from the true frames."""
    if s.situation.states_from == "tracker":
        return _tracked(s, s.batch.outputs["true_future"])
    return s.batch.outputs["true_decoded"]


@signal("sample", by_part=True)
def predicted_states(s: Signals) -> Array:
    return scored(s.layout, s["whole_states"], s.part)


@signal("truth", by_part=True)
def true_states(s: Signals) -> Array:
    return scored(s.layout, s["true_whole_states"], s.part)


@signal("model", by_part=True)
def read_true_states(s: Signals) -> Array:
    return scored(s.layout, s["read_whole_states"], s.part)


@signal("truth", by_part=True)
def initial_states(s: Signals) -> Array:
    """[N, 1, E], for every branch."""
    assert s.suite.initial is not None
    return scored(s.layout, s.suite.initial[:, None], s.part)


@signal("truth", by_part=True)
def state_rotations(s: Signals) -> Any:
    fields = s.layout.scored(s.part)
    starts = np.cumsum([0, *(field.size for field in fields)]).tolist()
    found = []
    for field, start in zip(fields, starts, strict=False):
        if field.kind == "quaternion":
            found.append((start, 4, field.weight))
        elif field.kind == "angle":
            found += [(start + axis, 1, field.weight) for axis in range(field.size)]
    return tuple(found)


@signal("truth")
def state_tolerance(s: Signals) -> float:
    return s.suite.task.tolerance


@signal("sample", by_part=True)
def predicted(s: Signals) -> Array:
    """[N, K, F, E] in the model's own space. A part of the state is always in states."""
    return s["predicted_states"] if _in_states(s) else in_feature_space(s, s.output("future"))


@signal("model", by_part=True)
def truth(s: Signals) -> Array:
    if _in_states(s):
        return s["true_states"]
    return in_feature_space(s, s.batch.outputs["true_future"])


@signal("model", by_part=True)
def rotations(s: Signals) -> Any:
    return s["state_rotations"] if _in_states(s) else ()


@signal("model", by_part=True)
def tolerance(s: Signals) -> float:
    return s["state_tolerance"] if _in_states(s) else _TOLERANCES[s.situation.future]


for _name in ("short", "crossed", "masked", "shuffled"):
    signal("sample", name=_name)(lambda s, name=_name: in_feature_space(s, s.output(name)))  # type: ignore[misc]


@signal("sample")
def prefix(s: Signals) -> Array:
    return s.host("predicted")[:, :, : len(s.situation.steps) // 2]


@signal("truth")
def prefix_valid(s: Signals) -> Array:
    return s["valid"][:, :, : len(s.situation.steps) // 2]


def _paired(array: Array) -> Array:
    is_small = array.shape[1] <= MAX_PAIRED_BRANCHES
    return array if is_small else sliceable(array)[:, :MAX_PAIRED_BRANCHES]


def _pair_sums(s: Signals, said: str, true: str, turning: str) -> Array:
    predicted, truth, where = (_paired(s[name]) for name in (said, true, "valid"))
    return pairs.pair_sums(predicted, truth, where=where, rotations=s[turning])


@signal("sample", by_part=True)
def pair_sums(s: Signals) -> Array:
    return _pair_sums(s, "predicted", "truth", "rotations")


@signal("truth", by_part=True)
def true_state_pair_sums(s: Signals) -> Array:
    return _pair_sums(s, "true_states", "true_states", "state_rotations")


@signal("model", by_part=True)
def true_pair_sums(s: Signals) -> Array:
    if _in_states(s):
        return s["true_state_pair_sums"]
    return _pair_sums(s, "truth", "truth", "rotations")


@signal("truth")
def actions(s: Signals) -> Array:
    """[N, K, H, A], with each axis over half its usual range."""
    return s.suite.actions / s.layout.action.usual_size[None, None, None]


@signal("truth")
def action_pair_sums(s: Signals) -> Array:
    where = _paired(s.suite.valid & s["branches"][:, :, None])
    if s.suite.actions is None:
        return np.zeros((len(where), 4, where.shape[1], where.shape[1]), np.float32)
    moves = _paired(s["actions"])
    return pairs.pair_sums(moves, moves, where=where)


@signal("sample")
def frames(s: Signals) -> Array:
    return unit_range(s.output("future"))


@signal("model")
def true_frames(s: Signals) -> Array:
    return unit_range(s.batch.outputs["true_future"])


@signal("model")
def last_frame(s: Signals) -> Array:
    """[N, 1, 1, height, width, 3]. Black where the data has none, which no distance can tell."""
    outputs = s.batch.outputs
    if "last_frame" not in outputs:
        return np.zeros((1, 1, 1, *outputs["true_future"].shape[3:]), np.float32)
    return unit_range(outputs["last_frame"])[:, None, None]


signal("truth", name="data_range")(lambda s: 1.0)
signal("truth", name="psnr_cap")(lambda s: 100.0)


def _embedding_signals(name: str, readout: str) -> None:
    def embed(s: Signals, frames: Array) -> Array:
        return _embedded(getattr(s.situation.readouts, readout), frames)

    signal("sample", name=name)(lambda s: embed(s, s.output("future")))
    signal("model", name=f"true_{name}")(lambda s: embed(s, s.batch.outputs["true_future"]))


_embedding_signals("embeddings", "extractor")
_embedding_signals("dinov2_embeddings", "dinov2")


def at_last_frame(s: Signals, array: Array) -> Array:
    """[N, K, E] from [N, K, F, E], at each branch's last valid frame."""
    last = s.xp.maximum(s["valid"].sum(2) - 1, 0)
    return s.xp.take_along_axis(sliceable(array), last[:, :, None, None], axis=2)[:, :, 0]


@signal("model")
def last_embeddings(s: Signals) -> Array:
    return at_last_frame(s, s["embeddings"])


@signal("model")
def true_last_embeddings(s: Signals) -> Array:
    return at_last_frame(s, s["true_embeddings"])
