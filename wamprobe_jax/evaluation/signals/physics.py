"""Motion, contact and recovered actions, read from predicted and true states alike.

Signals about objects are [N, K, C, F, ...] for the task's C contacts.
"""

import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.layout import Field, Layout
from wamprobe_jax.core.suite import OTHER, Array
from wamprobe_jax.core.task import Kinematics
from wamprobe_jax.evaluation.signals.lookup import Signals, of_both, signal
from wamprobe_jax.features import probes
from wamprobe_jax.simulation.outcomes import with_true_settings

_FREE_MOTION = 0.25
_LIMIT_SLACK = 0.01


def _kinematics(s: Signals) -> Kinematics:
    assert s.suite.task.kinematics is not None
    return s.suite.task.kinematics


def _moves(s: Signals, prefix: str, field: str) -> Array:
    return jnp.diff(s[f"{prefix}path"][..., s.layout.columns(field)], axis=2)


def _each_contact(s: Signals, prefix: str, formula: str) -> Array:
    """[N, K, C, F + 1] values of one of each contact's formulas, from the start on."""
    texts = [getattr(contact, formula) or "0" for contact in s.suite.task.contacts]
    return jnp.stack([s.layout.evaluate(text, s[f"{prefix}path"], jnp) for text in texts], 2)


@of_both
def path(s: Signals, prefix: str) -> Array:
    """[N, K, F + 1, D] states with the start first."""
    states = with_true_settings(s.layout, s[f"{prefix}whole_states"], s.suite.initial)
    return probes.with_start(states, s.suite.initial)


@of_both
def effector_moves(s: Signals, prefix: str) -> Array:
    return _moves(s, prefix, _kinematics(s).field)


@of_both
def accelerations(s: Signals, prefix: str) -> Array:
    return jnp.diff(s[f"{prefix}effector_moves"], axis=2)


signal("truth", name="valid_accelerations")(lambda s: s["valid"][:, :, 1:])
signal("truth", name="max_speed")(lambda s: _kinematics(s).max_speed)
signal("truth", name="max_acceleration")(lambda s: _kinematics(s).max_acceleration)


@signal("truth")
def commands(s: Signals) -> Array:
    """[N, K, F, P] displacements that the actions ask for."""
    kinematics = _kinematics(s)
    commanded = s.at_frames(s.suite.actions)[..., np.array(kinematics.axes)]
    if s.layout.action.control == "absolute":
        commanded = commanded - s["true_path"][:, :, :-1, s.layout.columns(kinematics.field)]
    return kinematics.gain * commanded


@signal("truth")
def free_steps(s: Signals) -> Array:
    """[N, K, F]: the steps in which the effector moved as commanded, and pushed nothing."""
    length, commanded = jnp.linalg.norm, s["commands"]
    missed = length(s["true_effector_moves"] - commanded, axis=3)
    free = s["valid"] & (missed <= _FREE_MOTION * length(commanded, axis=3) + s["state_tolerance"])
    if s.suite.task.contacts:
        free = free & ~(s["true_touching"] & ~s["true_grasped"]).any(2)
    return free


def _limited_fields(s: Signals) -> list[Field]:
    return [field for field in s.layout.scored("robot") if field.low or field.high]


@of_both
def limited(s: Signals, prefix: str) -> Array:
    """The columns of the robot that have declared limits."""
    states = s[f"{prefix}whole_states"]
    return jnp.concatenate([states[..., s.layout.columns(f.name)] for f in _limited_fields(s)], 3)


@signal("truth")
def limits(s: Signals) -> Array:
    """The robot's [2, P] limits, widened a little, so that resting on one is no violation."""
    fields = _limited_fields(s)
    low = np.concatenate([field.low or [-np.inf] * field.size for field in fields])
    high = np.concatenate([field.high or [np.inf] * field.size for field in fields])
    slack = _LIMIT_SLACK * np.nan_to_num(high - low, posinf=0) + s["state_tolerance"]
    return np.array([low - slack, high + slack], np.float32)


signal("truth", name="low_limits")(lambda s: s["limits"][0])
signal("truth", name="high_limits")(lambda s: s["limits"][1])


@signal("truth")
def object_valid(s: Signals) -> Array:
    return jnp.repeat(s["valid"][:, :, None], len(s.suite.task.contacts), axis=2)


@signal("truth")
def grasp_valid(s: Signals) -> Array:
    can_grasp = np.array([contact.grip is not None for contact in s.suite.task.contacts])
    return s["object_valid"] & can_grasp[None, None, :, None]


@of_both
def path_gaps(s: Signals, prefix: str) -> Array:
    """[N, K, C, F + 1]: each contact's clearance, from the start on."""
    return _each_contact(s, prefix, "gap")


@of_both
def path_touches(s: Signals, prefix: str) -> Array:
    margins = np.array([contact.margin for contact in s.suite.task.contacts], np.float32)
    return s[f"{prefix}path_gaps"] <= margins[None, None, :, None]


@of_both
def gaps(s: Signals, prefix: str) -> Array:
    return s[f"{prefix}path_gaps"][..., 1:]


@of_both
def touching(s: Signals, prefix: str) -> Array:
    return s[f"{prefix}path_touches"][..., 1:]


@of_both
def untouched(s: Signals, prefix: str) -> Array:
    """Steps that neither begin nor end in a touch."""
    touches = s[f"{prefix}path_touches"]
    return ~(touches[..., :-1] | touches[..., 1:])


@of_both
def grasped(s: Signals, prefix: str) -> Array:
    """Steps that begin in a grasp, and keep the grip."""
    grips = _each_contact(s, prefix, "grip").astype(bool)
    return s[f"{prefix}path_touches"][..., :-1] & grips[..., :-1] & grips[..., 1:]


@of_both
def object_moves(s: Signals, prefix: str) -> Array:
    return jnp.stack([_moves(s, prefix, c.object) for c in s.suite.task.contacts], 2)


@of_both
def relative_moves(s: Signals, prefix: str) -> Array:
    """Each object's moves, less those of the effector that may hold it."""
    arms = jnp.stack([_moves(s, prefix, c.effector) for c in s.suite.task.contacts], 2)
    return s[f"{prefix}object_moves"] - arms


@signal("truth")
def teleport_limit(s: Signals) -> Array:
    """[N, 1, 1]: twice the longest true step of an object or of the robot."""
    objects = s["true_object_moves"]
    moves = jnp.linalg.norm(jnp.stack([objects, objects - s["true_relative_moves"]]), axis=5)
    longest = jnp.where(s["object_valid"][None], moves, 0).max((0, 2, 3, 4))
    return 2 * longest[:, None, None] + s["state_tolerance"]


def probe_inputs(layout: Layout, states: Array, initial: Array) -> Array:
    """The inverse probe's inputs, from the scored fields alone, as every other metric reads."""
    columns = np.flatnonzero([f.weight for f in layout.fields for _ in range(f.size)])
    return probes.transitions(states[..., columns], initial[:, columns])


@of_both
def recovered_actions(s: Signals, prefix: str) -> Array:
    """The actions that the inverse probe reads back from the states."""
    assert s.inverse_probe is not None
    return s.inverse_probe(probe_inputs(s.layout, s[f"{prefix}whole_states"], s.suite.initial))


@signal("truth")
def frame_actions(s: Signals) -> Array:
    return probes.frame_actions(s["actions"], s.scoring.steps)


@signal("truth")
def families(s: Signals) -> Array:
    """[N, K]: each branch's family. A branch of no known family is a family of its own."""
    assert s.suite.families is not None
    unique = OTHER + np.arange(s.suite.valid.shape[1])[None]
    return jnp.where(s.suite.families == OTHER, unique, s.suite.families).astype(np.float32)
