"""The five calls that a block of code can make, for an arm that moves an item to a target.

Each docstring is shown to whoever writes the blocks.
"""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.layout import Field
from wamprobe_jax.routing.problem import Problem
from wamprobe_jax.routing.scripts import Episode, Script, follow_model

MODULAR, END_TO_END = "modular", "end-to-end"
CALLS = {MODULAR: ("perceive", "propose", "plan", "gripper"), END_TO_END: ("policy",)}
NOTES = (Field("estimate", 4), Field("proposal", 4))
"""The poses from the latest `perceive` and `propose`, which outlast their block."""
_FARTHEST = 100.0
_STALLED_STEPS = 3


@dataclasses.dataclass(frozen=True)
class Arm:
    """How actions drive the field `effector`: x, y and z come first, and the gripper last."""

    metres: float
    """The offset that an action of 1 aims at."""
    pace: float
    """The largest action that a plan takes."""
    tolerance: float
    """A plan has arrived within so many metres."""
    plan_steps: int
    grip_steps: int
    turn: Callable[[np.ndarray, float], np.ndarray] | None = None
    """The axes in between, from `effector_rotation` and a wanted yaw. None if there are none."""


class Demonstrations(NamedTuple):
    """N episodes of an expert: `[N, T, D]` true states, its actions, and which steps count."""

    states: np.ndarray
    actions: np.ndarray
    valid: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Manipulation:
    """A routing problem in which an arm puts the field `item` on or into the field `target`."""

    problem: Problem
    arm: Arm
    item: str
    target: str
    grasp: tuple[float, float, float]
    """Where the effector holds the item, from the item's origin."""
    heights: dict[str, float]
    """Metres above that point, for each purpose of `propose`."""
    policy_steps: int
    demonstrate: Callable[[Problem, int], Demonstrations] | None = None
    """Plays so many training episodes, for `cloned_policy`."""

    def __post_init__(self) -> None:
        if not set(NOTES) <= set(self.problem.notes):
            raise InputError("A Manipulation's problem needs notes=routing.skills.NOTES.")
        self.problem.layout.columns("effector")
        for name in {self.item, self.target} - set(self.objects):
            raise unknown_name("object", name, self.objects)

    @property
    def name(self) -> str:
        return self.problem.simulator.task.name

    @property
    def objects(self) -> list[str]:
        """The fields that `perceive` can look for."""
        return [
            field.name
            for field in self.problem.layout.fields
            if field.role in ("object", "setting", "background")
            and field.kind == "position"
            and field.size in (2, 3)
        ]


def _pose(value: Any) -> np.ndarray:
    """A block's position or pose as [x, y, z, yaw]."""
    pose = np.asarray(value)
    is_numbers = pose.dtype.kind in "iuf" and pose.shape in ((3,), (4,))
    if not is_numbers or not (abs(pose) < _FARTHEST).all():
        raise InputError(
            f"A pose is [x, y, z] or [x, y, z, yaw], each under {_FARTHEST:g} in size, "
            f"not {value!r}."
        )
    return np.append(pose, 0.0)[:4]


def _yaw(quaternion: np.ndarray) -> float:
    w, x, y, z = quaternion
    return np.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))


class Skills:
    """The calls in one episode. Each is a script, and what it returns goes back to the block."""

    def __init__(self, task: Manipulation, episode: Episode) -> None:
        self._task, self._arm, self._episode = task, task.arm, episode
        spec = task.problem.layout.action
        self._grips = {"open": spec.low[-1], "close": spec.high[-1]}
        is_closed = episode.no_op[-1] > (spec.low[-1] + spec.high[-1]) / 2
        self._grip = "close" if is_closed else "open"
        self._yaw = 0.0

    def _toward(self, position: np.ndarray) -> np.ndarray:
        arm, episode = self._arm, self._episode
        move = (position - episode.read("effector")) / arm.metres
        move /= max(1.0, abs(move).max() / arm.pace)
        turn = arm.turn(episode.read("effector_rotation"), self._yaw) if arm.turn else np.zeros(0)
        return np.array([*move, *turn, self._grips[self._grip]])

    def perceive(self, name: str) -> Script[np.ndarray]:
        """Hold still for a step, and return the named object's pose as [x, y, z, yaw].

        The camera is on the wrist, so it is more accurate from close by. The pose is also the
        variable `estimate` of later blocks.
        """
        episode = self._episode
        if name not in self._task.objects:
            raise unknown_name("object", name, self._task.objects)
        yield self._toward(episode.read("effector"))
        position, pose = episode.read(name), np.zeros(4)
        pose[: len(position)] = position
        for rotation in {f"{name}_quat", f"{name}_rotation"} & episode.problem.columns.keys():
            pose[3] = _yaw(episode.read(rotation))
        episode.notes["estimate"][:] = pose
        return pose

    def propose(self, pose: Any, purpose: str) -> Script[np.ndarray]:
        """Return a pose for the effector, from an object's pose. Nothing moves.

        With the item's pose, the purpose is "pregrasp" (above it), "grasp" or "lift". With the
        target's, it is "carry" (above it, with the item in hand) or "place". The result is also
        the variable `proposal` of later blocks.
        """
        heights = self._task.heights
        if purpose not in heights:
            raise unknown_name("purpose", purpose, heights)
        position = _pose(pose)[:3] + self._task.grasp + [0, 0, heights[purpose]]
        self._episode.notes["proposal"][:] = proposal = np.append(position, 0.0)
        yield from ()
        return proposal

    def plan(self, pose: Any) -> Script[bool]:
        """Move the effector to a pose, and return whether it arrived.

        It rises before it travels, and comes down only when it is over the pose. It avoids nothing
        else, and gives up when it is blocked. A hand that cannot turn ignores the yaw.
        """
        goal, arm, stalled = _pose(pose), self._arm, 0
        self._yaw, hand = goal[3], self._episode.read("effector")
        for _ in range(arm.plan_steps):
            offset = goal[:3] - hand
            if np.linalg.norm(offset) < arm.tolerance or stalled == _STALLED_STEPS:
                break
            if offset[2] > 4 * arm.tolerance:
                offset[:2] = 0
            elif offset[2] < 0:
                offset[2] = min(offset[2] + 2 * max(np.hypot(*offset[:2]) - arm.tolerance, 0), 0)
            yield self._toward(hand + offset)
            before, hand = hand, self._episode.read("effector")
            stalled = stalled + 1 if np.linalg.norm(hand - before) < arm.tolerance / 10 else 0
        return bool(np.linalg.norm(goal[:3] - hand) < arm.tolerance)

    def gripper(self, command: str) -> Script[None]:
        """Take the command "open" or "close", and wait for the fingers if it is a change."""
        if command not in self._grips:
            raise unknown_name("gripper command", command, self._grips)
        if command != self._grip:
            self._grip, here = command, self._episode.read("effector")
            for _ in range(self._arm.grip_steps):
                yield self._toward(here)

    def policy(self, instruction: str | None = None) -> Script[bool]:
        """Let the end-to-end policy act until this phase is complete, and return whether it is.

        From `perceive`, it goes on through `pre-manipulate`. It gives up after a set number of
        steps. A policy that reads language gets the instruction, by default the task's.
        """
        if not isinstance(instruction, str | None):
            raise InputError(f"The instruction must be text, not {instruction!r}.")
        return (yield from follow_model(self._episode, self._task.policy_steps, instruction))


def describe_calls(family: str) -> list[dict[str, str]]:
    """The name, signature and description of each call of a family."""
    calls = []
    for name in CALLS[family]:
        method = getattr(Skills, name)
        parameters = list(inspect.signature(method).parameters.values())[1:]
        shown = ", ".join(str(one.replace(annotation=one.empty)) for one in parameters)
        description = " ".join(method.__doc__.split())
        calls.append({"name": name, "signature": f"{name}({shown})", "description": description})
    return calls
