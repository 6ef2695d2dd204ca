"""What upstream's scripts fix for each environment: its data, its behaviour and its goals."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from wamprobe_jax.core.errors import unknown_name
from wamprobe_jax.core.goals import GoalCriterion

FRAME_SKIP = 5


class Setting(NamedTuple):
    """What upstream's scripts fix for one environment."""

    id: str
    """Upstream's, without `swm/`."""
    world: str
    """Its class in `worlds.py`."""
    episode_steps: int
    fields: Mapping[str, Mapping[str, Any]]
    columns: Mapping[str, Any]
    """Those of upstream's dataset files."""
    goal: GoalCriterion
    policy: Callable[[Any], np.ndarray] | None = None


def _through_the_door(observation: np.ndarray) -> np.ndarray:
    """Head for the target, by way of the door, with the noise of upstream's data."""
    agent, target, door = observation[:6].reshape(3, 2)
    is_apart = (agent[0] > door[0]) != (target[0] > door[0])
    way = (door if is_apart and np.linalg.norm(door - agent) > 10.5 else target) - agent
    # The global generator is seeded for each call of a policy.
    return way / max(float(np.linalg.norm(way)), 1e-8) + np.random.normal(0, 2, 2)  # noqa: NPY002


def _near_the_block(observation: Mapping[str, np.ndarray]) -> np.ndarray:
    """Move at random, within one action's reach of the block. An action of 1 is 100 px."""
    agent, block = observation["state"][:4].reshape(2, 2) / 100
    return (agent + np.random.uniform(-1, 1, 2)).clip(block - 1, block + 1) - agent  # noqa: NPY002


def _length(vectors: Any, xp: Any) -> Any:
    return xp.linalg.norm(vectors, axis=-1)


def _agent_gap(offset: Any, xp: Any) -> Any:
    return _length(offset[..., :2], xp) / 16


def _pose_gap(offset: Any, xp: Any) -> Any:
    turn = xp.abs((offset[..., 8] + np.pi) % (2 * np.pi) - np.pi)
    return xp.maximum(_length(offset[..., 4:8], xp) / 20, turn / (np.pi / 9))


def _joint_gap(offset: Any, xp: Any) -> Any:
    return xp.abs(offset[..., :2]).max(-1) / 0.05


def _cube_gap(offset: Any, xp: Any) -> Any:
    return _length(offset[..., 19:22], xp) / 0.4  # Positions are observed in tenths of a metre.


def _field(size: int, role: str, kind: str = "position", **more: Any) -> dict[str, Any]:
    return {"size": size, "role": role, "kind": kind, **more}


_UNSEEDED = {"seed": None}
_JOINTS = {"qpos": "qpos", "qvel": "qvel"}
SETTINGS = {
    "tworoom": Setting(
        "TwoRoom-v1",
        "TwoRoom",
        100,
        {
            "agent": _field(2, "effector"),
            "target": _field(2, "setting"),
            "doors": _field(6, "setting", "scalar"),
        },
        {"state": "observation", "observations": "observation", **_UNSEEDED},
        GoalCriterion("agent-within-16px", _agent_gap),
        _through_the_door,
    ),
    "pusht": Setting(
        "PushT-v1",
        "PushT",
        100,
        {
            "proprio": _field(4, "other", "scalar", scale=0),  # It repeats the agent's columns.
            "agent": _field(2, "effector"),
            "block": _field(2, "object"),
            "block_angle": _field(1, "object", "angle"),
            "agent_velocity": _field(2, "effector", "velocity"),
        },
        {"state": "state", "observations": {"state": "state"}, **_UNSEEDED},
        GoalCriterion("pose-within-20px-and-20deg", _pose_gap),
        _near_the_block,
    ),
    "reacher": Setting(
        "ReacherDMControl-v0",
        "Reacher",
        200,
        {
            "joints": _field(2, "joint", "angle"),
            "to_target": _field(2, "other"),
            "joint_velocities": _field(2, "joint", "velocity"),
        },
        {
            "states": {**_JOINTS, "observation": "observation"},
            "observations": "observation",
            **_UNSEEDED,
        },
        GoalCriterion("joints-within-0.05rad", _joint_gap),
    ),
    "cube": Setting(
        "OGBCube-v0",
        "Cube",
        200,
        {
            "joints": _field(6, "joint", "angle"),
            "joint_velocities": _field(6, "joint", "velocity"),
            "effector": _field(3, "effector"),
            "effector_yaw": _field(2, "effector", "scalar"),
            "gripper": _field(2, "gripper", "scalar"),
            "cube": _field(3, "object"),
            "cube_rotation": _field(4, "object", "quaternion"),
            "cube_yaw": _field(2, "object", "scalar", scale=0),
        },
        # It observes a contact force, which no stored state holds.
        {"states": _JOINTS, "observations": None, **_UNSEEDED},
        GoalCriterion("cube-within-4cm", _cube_gap),
    ),
}


def setting_of(name: str) -> Setting:
    """The setting of an environment, by its short name or upstream's id.

    >>> setting_of("pusht") is setting_of("swm/PushT-v1")
    True
    """
    for short, setting in SETTINGS.items():
        if name.lower().removeprefix("swm/") in (short, setting.id.lower()):
            return setting
    raise unknown_name("environment of stable-worldmodel", name, SETTINGS)
