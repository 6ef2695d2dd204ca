"""Predicted and true futures, as states, features and frames."""

import functools
import itertools
from collections.abc import Iterable

import jax.numpy as jnp
import numpy as np

from wamprobe_jax import metrics
from wamprobe_jax.core.layout import Field, Layout
from wamprobe_jax.core.suite import NO_OP, Array
from wamprobe_jax.evaluation.signals.lookup import Signals, signal
from wamprobe_jax.metrics import outlines, pairs
from wamprobe_jax.metrics.geometry import Rotations

MAX_PAIRED_BRANCHES = 256
_TOLERANCES = {"pixels": 1e-4, "latents": 1e-6}


def _turns(field: Field) -> bool:
    return field.kind in ("angle", "quaternion")


def scored(layout: Layout, states: Array, part: str | None = None) -> Array:
    """The columns that count, scaled. Rotations keep their size: the kernels scale their angles."""
    pieces = []
    for is_plain, run in itertools.groupby(layout.scored(part), _needs_no_scaling):
        if is_plain:
            # A slice for each of a game's many fields would be slow to compile.
            pieces += [states[..., span] for span in _joined(layout.columns(f.name) for f in run)]
        else:
            pieces += [scaled(layout, states, field) for field in run]
    return jnp.concatenate(pieces, axis=-1)


def _needs_no_scaling(field: Field) -> bool:
    return _turns(field) or (field.weight == 1 and not field.spread)


def _joined(spans: Iterable[slice]) -> list[slice]:
    """The same columns, with adjacent slices joined.

    >>> _joined([slice(0, 2), slice(2, 3), slice(5, 6)])
    [slice(0, 3, None), slice(5, 6, None)]
    """
    joined: list[slice] = []
    for span in spans:
        follows = bool(joined) and joined[-1].stop == span.start
        joined.append(slice(joined.pop().start, span.stop) if follows else span)
    return joined


def scaled(layout: Layout, states: Array, field: Field) -> Array:
    """One field's columns, in the unit of distances."""
    weights = field.weights.astype(np.float32).reshape(*[1] * (states.ndim - 1), -1)
    return states[..., layout.columns(field.name)] * (weights if field.spread else field.weight)


def unit_range(frames: Array) -> Array:
    """Frames as floats in [0, 1]."""
    return frames / np.float32(255) if frames.dtype == np.uint8 else frames.clip(0, 1)


def in_feature_space(s: Signals, name: str) -> Array:
    """[N, K, F, E]: an output that holds futures, in the space of the model's causal metrics."""
    if s.scoring.future == "states":
        return scored(s.layout, s.output(name))
    if s.scoring.future == "latents":
        return s.output(name)
    if f"features/{name}" in s.outputs:
        return s.output(f"features/{name}")
    return metrics.pooled_change(unit_range(s.output(name)), s["last_frame"], data_range=1.0)


def _in_states(s: Signals) -> bool:
    return s.scoring.future == "states" or s.part is not None


@signal("truth")
def valid(s: Signals) -> Array:
    """[N, K, F]: which predicted frames have a true step."""
    return s.at_frames(s.suite.valid)


@signal("truth")
def branches(s: Signals) -> Array:
    """[N, K]: which branches are there."""
    return s["valid"][:, :, 0]


@signal("truth")
def no_op(s: Signals) -> Array:
    """[N, K]: which branches hold still."""
    return s.suite.marks(NO_OP)


@signal("truth")
def no_op_valid(s: Signals) -> Array:
    return s["valid"] & s["no_op"][:, :, None]


@signal("sample")
def whole_states(s: Signals) -> Array:
    """The predicted [N, K, F, D] states, with every column of the layout, unscaled."""
    names = {"model": "future", "tracker": "tracker/future", "probe": "decoded"}
    return s.output(names[str(s.scoring.states_from)])


@signal("truth")
def true_whole_states(s: Signals) -> Array:
    return s.at_frames(s.suite.futures)


@signal("model")
def read_whole_states(s: Signals) -> Array:
    """What the tracker or the probe reads from the true frames."""
    return s.output("tracker/true_future" if s.scoring.states_from == "tracker" else "true_decoded")


@signal("sample", by_part=True)
def predicted_states(s: Signals) -> Array:
    """[N, K, F, E]: the scored columns of the predicted states."""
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
def state_rotations(s: Signals) -> Rotations:
    return scored_rotations(s.layout, s.part)


def scored_rotations(layout: Layout, part: str | None = None) -> Rotations:
    """Where the `scored` columns hold rotations, as the kernels take them."""
    fields = layout.scored(part)
    starts = np.cumsum([0, *(field.size for field in fields)]).tolist()
    rotations = []
    for field, start in zip(fields, starts, strict=False):
        if field.kind == "quaternion":
            rotations.append((start, 4, field.weight))
        elif field.kind == "angle":
            rotations += [(start + axis, 1, w) for axis, w in enumerate(field.weights.tolist())]
    return tuple(rotations)


@signal("truth")
def state_tolerance(s: Signals) -> float:
    return s.suite.task.tolerance


@signal("sample", by_part=True)
def predicted(s: Signals) -> Array:
    """[N, K, F, E] in the model's own space. A part of the state is always in states."""
    return s["predicted_states"] if _in_states(s) else in_feature_space(s, "future")


@signal("model", by_part=True)
def truth(s: Signals) -> Array:
    return s["true_states"] if _in_states(s) else in_feature_space(s, "true_future")


@signal("model", by_part=True)
def rotations(s: Signals) -> Rotations:
    return s["state_rotations"] if _in_states(s) else ()


@signal("model", by_part=True)
def tolerance(s: Signals) -> float:
    return s["state_tolerance"] if _in_states(s) else _TOLERANCES[s.scoring.future]


for _name in ("short", "crossed", "masked", "shuffled"):
    signal("sample", name=_name)(functools.partial(in_feature_space, name=_name))


@signal("sample")
def prefix(s: Signals) -> Array:
    """The first half of the predicted frames."""
    return s["predicted"][:, :, : len(s.scoring.steps) // 2]


@signal("truth")
def prefix_valid(s: Signals) -> Array:
    return s["valid"][:, :, : len(s.scoring.steps) // 2]


def uses_outlines(s: Signals) -> bool:
    """Whether the model predicts frames, and the user gave no feature map for them."""
    return s.scoring.future == "pixels" and "features/future" not in s.outputs


@signal("model")
def frame_shift(s: Signals) -> Array:
    """[N, 2] pixels by which the model's whole picture is displaced, from its first frames."""
    predicted, truth = (unit_range(s.output(name)[:, :, 0]) for name in ("future", "true_future"))
    return outlines.frame_shift(predicted, truth, where=s["branches"])


@signal("model")
def latent_size(s: Signals) -> Array:
    """[N, 1, 1, 1]: the largest true latent, by which a tolerance is free of their scale."""
    largest = jnp.abs(s["truth"]).max(
        (1, 2, 3), initial=0, where=s["valid"][..., None], keepdims=True
    )
    return jnp.where(largest > 0, largest, 1)


def _comparable(s: Signals, name: str, output: str, shift: Array) -> Array:
    if _in_states(s):
        return s[name]
    if s.scoring.future == "latents":
        return s[name] / s["latent_size"]
    if uses_outlines(s):
        return outlines.outline_features(unit_range(s.output(output)), shift)
    return s[name]


@signal("sample", by_part=True)
def compared(s: Signals) -> Array:
    """`predicted` as branches are compared: free of the frames' look and of the latents' scale."""
    shift = s["frame_shift"][:, None, None] if uses_outlines(s) else None
    return _comparable(s, "predicted", "future", shift)


@signal("model", by_part=True)
def true_compared(s: Signals) -> Array:
    return _comparable(s, "truth", "true_future", np.zeros(2, np.int32))


def _paired(array: Array) -> Array:
    return array[:, :MAX_PAIRED_BRANCHES]


signal("truth", name="paired_branches")(lambda s: _paired(s["branches"]))


def _pair_sums(s: Signals, of_model: str, of_truth: str, of_rotations: str) -> pairs.PairSums:
    predicted, truth, where = (_paired(s[name]) for name in (of_model, of_truth, "valid"))
    return pairs.pair_sums(predicted, truth, where=where, rotations=s[of_rotations])


@signal("sample", by_part=True)
def pair_sums(s: Signals) -> pairs.PairSums:
    """The sums over each pair of branches that the causal metrics are made from."""
    return _pair_sums(s, "compared", "true_compared", "rotations")


@signal("sample")
def state_pair_sums(s: Signals) -> pairs.PairSums:
    return _pair_sums(s, "predicted_states", "true_states", "state_rotations")


@signal("truth", by_part=True)
def true_state_pair_sums(s: Signals) -> pairs.PairSums:
    return _pair_sums(s, "true_states", "true_states", "state_rotations")


@signal("model", by_part=True)
def true_pair_sums(s: Signals) -> pairs.PairSums:
    if _in_states(s):
        return s["true_state_pair_sums"]
    return _pair_sums(s, "true_compared", "true_compared", "rotations")


@signal("truth")
def actions(s: Signals) -> Array:
    """[N, K, H, A], with each axis over half its usual range, or a column for each choice."""
    assert s.suite.actions is not None
    return s.layout.action.features(s.suite.actions)


@signal("truth")
def action_pair_sums(s: Signals) -> pairs.PairSums:
    where = _paired(s.suite.valid & s["branches"][:, :, None])
    moves = jnp.zeros((*where.shape, 1)) if s.suite.actions is None else _paired(s["actions"])
    return pairs.pair_sums(moves, moves, where=where)


@signal("sample")
def frames(s: Signals) -> Array:
    """The predicted frames, in [0, 1]."""
    return unit_range(s.output("future"))


@signal("model")
def true_frames(s: Signals) -> Array:
    return unit_range(s.output("true_future"))


@signal("model")
def last_frame(s: Signals) -> Array:
    """The start as [N, 1, 1, height, width, 3]. Black if unknown, which no distance can tell."""
    if "last_frame" not in s.outputs:
        return np.zeros((1, 1, 1, *s.output("true_future").shape[3:]), np.float32)
    return unit_range(s.output("last_frame"))[:, None, None]


signal("truth", name="data_range")(lambda s: 1.0)
signal("truth", name="psnr_cap")(lambda s: 100.0)
signal("sample", name="embeddings")(lambda s: s.output("extractor/future"))
signal("model", name="true_embeddings")(lambda s: s.output("extractor/true_future"))
signal("sample", name="dinov2_embeddings")(lambda s: s.output("dinov2/future"))
signal("model", name="true_dinov2_embeddings")(lambda s: s.output("dinov2/true_future"))


def at_reference(s: Signals, array: Array) -> Array:
    """[N, 1, ...] from [N, K, ...]: each context's reference branch."""
    branch = s.suite.reference_branch().reshape(-1, *[1] * (array.ndim - 1))
    return jnp.take_along_axis(array, branch, axis=1)


def at_last_frame(s: Signals, array: Array) -> Array:
    """[N, K, E] from [N, K, F, E], at each branch's last valid frame."""
    last = jnp.maximum(s["valid"].sum(2) - 1, 0)
    return jnp.take_along_axis(array, last[:, :, None, None], axis=2)[:, :, 0]


@signal("model")
def last_embeddings(s: Signals) -> Array:
    return at_last_frame(s, s["embeddings"])


@signal("model")
def true_last_embeddings(s: Signals) -> Array:
    return at_last_frame(s, s["true_embeddings"])
