"""A layout for a dataset that declares none, from the names of its features."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from wamprobe_jax.bridges.lerobot import names
from wamprobe_jax.bridges.lerobot.reader import Feature, LeRobotFolder
from wamprobe_jax.bridges.lerobot.roles import Roles
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.layout import ActionSpec, Field, Layout, Role
from wamprobe_jax.storage.documents import parse_json

UNIT = "stored units"


def column_names(feature: Feature) -> list[str] | None:
    """A name for each column, from any of the forms that datasets use.

    >>> column_names(Feature(dtype="float32", shape=(2,), names={"motors": ["hip", "knee"]}))
    ['hip', 'knee']
    >>> column_names(Feature(dtype="float32", shape=(2,), names={"y": 1, "x": 0}))
    ['x', 'y']
    """
    listed: Any = feature.names
    if isinstance(listed, dict) and all(isinstance(index, int) for index in listed.values()):
        listed = sorted(listed, key=listed.__getitem__)
    elif isinstance(listed, dict):
        listed = list(listed.values())
    if not isinstance(listed, list):
        return None
    flat = [name for item in listed for name in (item if isinstance(item, list) else [item])]
    return [str(name) for name in flat] if len(flat) == feature.width else None


def state_fields(data: LeRobotFolder, keys: Sequence[str]) -> tuple[Field, ...]:
    """A field for each named column of these features, or for a whole feature that names none."""
    fields: dict[str, Field] = {}
    for key in keys:
        role: Role = "object" if key == names.ENVIRONMENT_STATE else "joint"
        width, columns = data.width(key), column_names(data.info.features[key])
        for text in columns or [key.rpartition(".")[2]]:
            name = re.sub(r"\W+", "_", text, flags=re.ASCII).strip("_")
            name = name if name.isidentifier() else f"column_{name}"
            name = f"{name}_{len(fields)}" if name in fields else name
            column_role = "gripper" if role == "joint" and "gripper" in name.lower() else role
            fields[name] = Field(name, 1 if columns else width, column_role, "scalar", UNIT)
    return tuple(fields.values())


def _action_range(data: LeRobotFolder, key: str, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest value of each axis, from stats.json or else from the data."""
    path = data.folder / names.STATS
    if path.exists():
        entry = parse_json(path).get(key, {})
        try:
            ends = [np.array(entry.get(end, []), np.float64).ravel() for end in ("min", "max")]
        except (ValueError, TypeError, AttributeError, OverflowError) as error:
            raise InputError(f"{path} is cut or damaged: {error!s:.200}.") from None
        if (
            all(end.size == width and np.isfinite(end).all() for end in ends)
            and (ends[0] <= ends[1]).all()
        ):
            return ends[0], ends[1]
    low, high = np.full(width, np.inf), np.full(width, -np.inf)
    for episodes, frames in data.all_frames():
        actions = data.vectors(key, episodes, frames)
        low, high = np.fmin(low, np.fmin.reduce(actions)), np.fmax(high, np.fmax.reduce(actions))
    return low, high


def inferred_layout(data: LeRobotFolder, roles: Roles) -> Layout:
    """The layout of a dataset's state and action features.

    Every state column counts alike in distances. The action's bounds are its recorded range.
    """
    axes: list[str] = []
    low, high = np.zeros(0), np.zeros(0)
    for key in roles.actions:
        width, stem = data.width(key), key if len(roles.actions) > 1 else "axis"
        axes += column_names(data.info.features[key]) or [f"{stem}_{i}" for i in range(width)]
        low, high = map(np.append, (low, high), _action_range(data, key, width))
    # An axis that never moves still needs a range.
    margin = np.where(low < high, 0, 1)
    action = ActionSpec(
        "lerobot",
        tuple(axes),
        tuple((low - margin).tolist()),
        tuple((high + margin).tolist()),
        gripper_axes=tuple(i for i, axis in enumerate(axes) if "gripper" in axis.lower()),
        control="unknown",
        frame="unknown",
        unit=UNIT,
    )
    return Layout(state_fields(data, roles.state), action, UNIT)
