"""A layout for a dataset that declares none, from the names of its features."""

import re
from typing import Any

import numpy as np

from wamprobe_jax.bridges.lerobot import names
from wamprobe_jax.bridges.lerobot.reader import Feature, LeRobotFolder
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.layout import ActionSpec, Field, Layout, Role
from wamprobe_jax.storage.documents import parse_json

# The features that make up the state, in order.
STATE_ROLES: dict[str, Role] = {names.STATE: "joint", "observation.environment_state": "object"}
UNIT = "stored units"


def column_names(feature: Feature) -> list[str] | None:
    """A name for each column, from any of the forms that datasets use.

    >>> column_names(Feature(dtype="float32", shape=(2,), names={"motors": ["hip", "knee"]}))
    ['hip', 'knee']
    >>> column_names(Feature(dtype="float32", shape=(2,), names={"y": 1, "x": 0}))
    ['x', 'y']
    """
    found: Any = feature.names
    if isinstance(found, dict) and all(isinstance(index, int) for index in found.values()):
        found = sorted(found, key=found.__getitem__)
    elif isinstance(found, dict):
        found = list(found.values())
    if not isinstance(found, list):
        return None
    flat = [name for item in found for name in (item if isinstance(item, list) else [item])]
    return [str(name) for name in flat] if len(flat) == feature.width else None


def _fields(features: dict[str, Feature]) -> tuple[Field, ...]:
    fields: dict[str, Field] = {}
    for key, role in STATE_ROLES.items():
        if key in features:
            columns = column_names(features[key])
            for text in columns or [key.rpartition(".")[2]]:
                name = re.sub(r"\W+", "_", text, flags=re.ASCII).strip("_")
                name = name if name.isidentifier() else f"column_{name}"
                name = f"{name}_{len(fields)}" if name in fields else name
                own = "gripper" if role == "joint" and "gripper" in name.lower() else role
                fields[name] = Field(
                    name, 1 if columns else features[key].width, own, "scalar", UNIT
                )
    return tuple(fields.values())


def _action_range(data: LeRobotFolder, width: int) -> tuple[np.ndarray, np.ndarray]:
    """From stats.json, or else from the data."""
    path = data.folder / names.STATS
    if path.exists():
        entry = parse_json(path).get(names.ACTION, {})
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
        actions = data.vectors(names.ACTION, episodes, frames)
        low, high = np.fmin(low, np.fmin.reduce(actions)), np.fmax(high, np.fmax.reduce(actions))
    return low, high


def inferred_layout(data: LeRobotFolder) -> Layout:
    """Every state column counts alike in distances. The action's bounds are its recorded range."""
    features = data.info.features
    for key in STATE_ROLES.keys() & features.keys():
        data.width(key)
    axes, low, high = [], np.zeros(0), np.zeros(0)
    if names.ACTION in features:
        width = data.width(names.ACTION)
        axes = column_names(features[names.ACTION]) or [f"axis_{i}" for i in range(width)]
        low, high = _action_range(data, width)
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
    return Layout(_fields(features), action, UNIT)
