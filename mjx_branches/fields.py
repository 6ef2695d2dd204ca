"""Ties a description's state fields to MuJoCo's arrays, and builds its Task."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import mujoco
import numpy as np

from wamprobe_jax.core.criteria.compiler import compile_criterion, located
from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.layout import ActionSpec, Field, Layout
from wamprobe_jax.core.task import Contact, Kinematics, Task
from wamprobe_jax.mjx_branches.description import ADDED_VELOCITIES, Description, FieldSource
from wamprobe_jax.mjx_branches.models import find
from wamprobe_jax.mjx_branches.terms import Terms

_JOINT_UNITS = {
    int(mujoco.mjtJoint.mjJNT_SLIDE): ("position", "m"),
    int(mujoco.mjtJoint.mjJNT_HINGE): ("angle", "rad"),
    int(mujoco.mjtJoint.mjJNT_BALL): ("quaternion", "1"),
}
_VELOCITY: dict[str, Any] = {"kind": "velocity", "unit": "m/s or rad/s", "scale": 0.0}


class Reading(NamedTuple):
    """A field's entries in one flattened array of MjData, or in the `drawn` values."""

    array: str
    indices: np.ndarray
    field: Field


def joint_entries(model: mujoco.MjModel, joint: str | int, array: str) -> np.ndarray:
    """A joint's indices in "qpos" or "qvel"."""
    layouts = {"qpos": (model.jnt_qposadr, model.nq), "qvel": (model.jnt_dofadr, model.nv)}
    addresses, end = layouts[array]
    index = find(model, "joint", joint).id if isinstance(joint, str) else joint
    return np.arange(*np.append(addresses, end)[index : index + 2])


def _joint_defaults(model: mujoco.MjModel, names: Sequence[str]) -> dict[str, Any]:
    types = {int(find(model, "joint", name).type[0]) for name in names}
    if len(types) > 1 or not types <= _JOINT_UNITS.keys():
        raise InputError(
            f"The joints {', '.join(names)} mix units. Give slide, hinge and ball joints fields of "
            "their own, and read a free body with `body` and `orientation`."
        )
    kind, unit = _JOINT_UNITS[types.pop()]
    return {"role": "joint", "kind": kind, "unit": unit}


def _activation(model: mujoco.MjModel, name: str) -> int:
    actuator = find(model, "actuator", name)
    if actuator.actadr[0] < 0:
        raise InputError(f"The actuator {name!r} has no activation. Give it a dyntype in the MJCF.")
    return int(actuator.actadr[0] + actuator.actnum[0] - 1)


def _read_field(
    model: mujoco.MjModel, name: str, source: FieldSource, drawn: Mapping[str, Sequence[int]]
) -> Reading:
    """Find a field in MuJoCo's arrays. `drawn` gives the columns of each drawn value."""
    axes = np.array(["xyz".index(axis) for axis in source.axes])
    defaults: dict[str, Any] = {}
    if source.body is not None:
        array, indices = "xpos", 3 * find(model, "body", source.body).id + axes
    elif source.site is not None:
        array, indices = "site_xpos", 3 * find(model, "site", source.site).id + axes
    elif source.orientation is not None:
        array, indices = "xquat", 4 * find(model, "body", source.orientation).id + np.arange(4)
        defaults = {"kind": "quaternion", "unit": "1"}
    elif source.joints:
        array, defaults = "qpos", _joint_defaults(model, source.joints)
        indices = np.concatenate([joint_entries(model, joint, array) for joint in source.joints])
    elif source.velocities:
        array, defaults = "qvel", _VELOCITY
        indices = np.concatenate([joint_entries(model, j, array) for j in source.velocities])
    elif source.activations:
        array, defaults = "act", {"kind": "scalar", "unit": "1"}
        indices = np.array([_activation(model, actuator) for actuator in source.activations])
    else:
        assert source.values is not None
        for value in set(source.values) - drawn.keys():
            raise unknown_name("drawn value", value, drawn)
        array, defaults = "drawn", {"role": "setting", "kind": "scalar"}
        indices = np.concatenate([drawn[value] for value in source.values])
    given = {key: getattr(source, key) for key in ("role", "kind", "unit", "scale", "low", "high")}
    settings = defaults | {key: value for key, value in given.items() if value is not None}
    return Reading(array, indices, Field(name, len(indices), inert=source.inert, **settings))


def _dof_lengths(model: mujoco.MjModel, readings: Sequence[Reading]) -> np.ndarray:
    """[nv] metres for each unit that a joint moves: its field's scale, or MuJoCo's estimate."""
    lengths = model.dof_length.copy()
    for array, indices, field in (reading for reading in readings if reading.field.weight):
        if array == "qpos":
            lengths[np.isin(model.jnt_qposadr[model.dof_jntid], indices)] = field.weight
        elif array == "xquat":
            joint = model.body_jntadr[indices[0] // 4]
            if joint >= 0 and model.jnt_type[joint] == int(mujoco.mjtJoint.mjJNT_FREE):
                lengths[model.jnt_dofadr[joint] + np.arange(3, 6)] = field.weight
    return lengths


def read_fields(
    model: mujoco.MjModel, description: Description, drawn: Mapping[str, Sequence[int]]
) -> list[Reading]:
    """The state's fields. A scored velocity counts as the distance that it covers in one step."""
    sources = description.fields
    readings = [_read_field(model, *item, drawn) for item in sources.items()]
    if not description.score_velocities:
        return readings
    if description.adds_velocities:
        every = Field(ADDED_VELOCITIES, model.nv, **_VELOCITY)
        readings.append(Reading("qvel", np.arange(model.nv), every))
    lengths = _dof_lengths(model, readings)

    def scored(reading: Reading) -> Reading:
        source = sources.get(reading.field.name)
        if reading.array != "qvel" or (source and source.scale is not None):
            return reading
        # Rounded, so that the task's identity does not rest on a length's last bits.
        spread = tuple(float(f"{1 / length:.6g}") for length in lengths[reading.indices])
        scale = 1 / description.control_rate
        return reading._replace(
            field=dataclasses.replace(reading.field, scale=scale, spread=spread)
        )

    return [scored(reading) for reading in readings]


def make_task(description: Description, fields: Sequence[Field], terms: Terms) -> Task:
    """The task, with every term written out so that it stands without the description."""
    name = description.task or description.scene_path.stem
    action, axes = description.action, description.action.axes
    no_op = tuple(terms.inline(axis.no_op) for axis in axes.values() if axis.no_op is not None)
    spec = ActionSpec(
        action.name or name,
        tuple(axes),
        low=tuple(axis.range[0] for axis in axes.values()),
        high=tuple(axis.range[1] for axis in axes.values()),
        gripper_axes=tuple(index for index, axis in enumerate(axes.values()) if axis.gripper),
        no_op=no_op if len(no_op) == len(axes) else None,
        control=action.control,
        frame=action.frame,
        unit=action.unit,
        usual_range=action.usual_range,
    )
    kinematics = None
    if motion := description.kinematics:
        for axis in set(motion.axes) - axes.keys():
            raise unknown_name("action axis", axis, axes)
        moved_by = tuple(map(spec.axes.index, motion.axes))
        kinematics = Kinematics(**{**motion.model_dump(), "axes": moved_by})
    task = Task(
        name=name,
        layout=Layout(tuple(fields), spec),
        reward=description.reward and terms.inline(description.reward),
        instruction=description.instruction,
        tolerance=description.tolerance,
        control_rate=description.control_rate,
        kinematics=kinematics,
        contacts=tuple(
            Contact(
                touch.object,
                touch.effector,
                terms.inline(touch.gap),
                touch.margin,
                touch.grip and terms.inline(touch.grip),
            )
            for touch in description.contacts
        ),
    )
    if description.success is None:
        return task
    with located("options.success"):
        rule = compile_criterion(description.success, task, terms.inline)
    return dataclasses.replace(task, success=rule.criterion)
