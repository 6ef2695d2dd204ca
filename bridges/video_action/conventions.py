"""Between our LIBERO data and the form in which both upstream projects train on it."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from wamprobe_jax.bridges.libero.tasks import ACTION
from wamprobe_jax.core.action_space import ActionSpace, Conversion
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.layout import Layout

CAMERAS = ("agentview", "wrist")
ACTION_SIZE, PROPRIO_SIZE = 7, 8
_PROPRIO_LIMIT = 5.0


def suites_in(folders: Any) -> tuple[str, ...]:
    """LIBERO's suites that a config's dataset folders are named for, or else all of LIBERO.

    >>> suites_in(["libero_mujoco3.3.2/libero_goal_lerobot"]), suites_in(["libero_goal", "mine"])
    (('libero_goal',), ('libero',))
    """
    names = folders if isinstance(folders, list) else [folders]
    matches = [re.findall(r"libero_(?:spatial|object|goal|10|90)(?![^\W_])", str(n)) for n in names]
    return tuple(suites[-1] for suites in matches) if matches and all(matches) else ("libero",)


def side_by_side(frames: Mapping[str, Any]) -> np.ndarray:
    """Each camera's last of [N, T, height, width, 3] frames, as [N, 3, height, 2 width] in [-1, 1].

    Upstream turns robosuite's images by half a turn, and ours are flipped top to bottom, so each
    camera is mirrored, and stays on its own side.

    >>> ramp = np.uint8([0, 255]).reshape(1, 1, 1, 2, 1).repeat(3, axis=4)
    >>> side_by_side({"agentview": ramp, "wrist": 0 * ramp})[0, 0, 0].tolist()
    [1.0, -1.0, -1.0, -1.0]
    """
    joined = np.concatenate([np.asarray(frames[name])[:, -1, :, ::-1] for name in CAMERAS], axis=2)
    return np.moveaxis(joined, 3, 1) / np.float32(127.5) - 1


def first_camera(video: np.ndarray) -> np.ndarray:
    """Our `agentview` from [..., height, 2 width, 3] frames laid out as `side_by_side` does."""
    return video[..., : video.shape[-2] // 2, :][..., ::-1, :]


def proprioception(layout: Layout, states: np.ndarray) -> np.ndarray:
    """[N, 8] from [N, D] states: the grip point, the hand's rotation vector, and both fingers.

    The quaternion keeps its sign, as in robosuite. A hand that points down is near half a turn,
    where taking the shorter way round would flip the vector back and forth.
    """
    position, rotation, fingers = (
        np.asarray(states, np.float64)[:, layout.columns(name)]
        for name in ("effector", "effector_rotation", "fingers")
    )
    sine = np.linalg.norm(rotation[:, 1:], axis=1, keepdims=True)
    turn = rotation[:, 1:] * 2 * np.arctan2(sine, rotation[:, :1]) / np.where(sine, sine, 1)
    return np.concatenate([position, turn, fingers], axis=1).astype(np.float32)


class Scaling(NamedTuple):
    """A raw value is `centre + reach * normalised`."""

    centre: np.ndarray
    reach: np.ndarray


def extremes(stats: Any, keys: tuple[str, str], size: int, where: str) -> np.ndarray:
    """The [2, size] minimum and maximum that `stats` holds under `keys`."""
    try:
        bounds = np.array([stats[key] for key in keys], np.float64)
    except (KeyError, TypeError, ValueError):
        bounds = np.empty(0)
    if bounds.shape != (2, size) or not np.isfinite(bounds).all() or (bounds[0] > bounds[1]).any():
        raise InputError(
            f"{where} needs {keys[0]} and {keys[1]}: {size} finite numbers each, in that order of "
            "size. Use the statistics that came with the checkpoint."
        )
    return bounds


def normalised_proprio(proprio: np.ndarray, scaling: Scaling) -> np.ndarray:
    """Proprioception, scaled and clipped as upstream does."""
    scaled = (proprio - scaling.centre) / scaling.reach
    return scaled.clip(-_PROPRIO_LIMIT, _PROPRIO_LIMIT).astype(np.float32)


def action_space(scaling: Scaling) -> ActionSpace:
    """Upstream's actions. Its gripper is 1 to open and 0 to close, where LIBERO's is -1 and 1."""
    gripper = Conversion(
        ACTION.unit, ACTION.frame, scale=(1,) * 6 + (-0.5,), offset=(0,) * 6 + (0.5,)
    )
    low, high = (tuple((scaling.centre + side * scaling.reach).tolist()) for side in (-1, 1))
    return ActionSpace(
        ACTION.axes, ACTION.unit, ACTION.frame, low=low, high=high, conversion=gripper
    )


def libero_actions(normalised: np.ndarray, space: ActionSpace, *, clip: bool) -> np.ndarray:
    """LIBERO's [..., 7] actions, with the gripper fully open or closed.

    >>> space = action_space(Scaling(np.array([0] * 6 + [0.5]), np.array([2] * 6 + [0.5])))
    >>> libero_actions(np.float32([3, 0.5, 0, 0, 0, 0, 0.2]), space, clip=True).tolist()
    [2.0, 1.0, 0.0, 0.0, 0.0, 0.0, -1.0]
    """
    back = space.converter(ACTION).inverse()
    assert back is not None
    actions = back(normalised.clip(-1, 1) if clip else normalised)
    actions[..., -1] = np.where(actions[..., -1] < 0, -1, 1)
    # Neither the clip nor the threshold may turn a broken output into a valid action.
    return np.where(np.isfinite(normalised), actions, np.nan).astype(np.float32)
