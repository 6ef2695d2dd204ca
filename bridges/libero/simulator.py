"""LIBERO tasks as Simulators, with contexts taken along scripted-expert episodes."""

import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from wamprobe_jax.bridges.libero.experts import PHASES
from wamprobe_jax.bridges.libero.processes import Workers
from wamprobe_jax.bridges.libero.tasks import COLOURS, TASKS, check_colours
from wamprobe_jax.core import limits
from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.hashing import digest
from wamprobe_jax.core.suite import Array, Resolution
from wamprobe_jax.simulation.simulator import Advanced, Rollout, Starts

__all__ = ["simulators"]

# Raise this with any change to the experts, or to how episodes and contexts are drawn.
VERSION = 1
EXPORT_VERSION = 1
CONTEXTS_PER_EPISODE = 4
FIXED_INITIAL_STATES = 50
SETTLING_STEPS = 15
CAMERAS = {"agentview": "agentview", "wrist": "robot0_eye_in_hand"}
MAX_IMAGE_SIZE = 1024
# Contexts from this many steps before the first touch see the contact being made.
_APPROACH = 4
_FRAMES_PER_CALL = 16


def context_step(slot: int, draw: float, first: int, touch: int, end: int) -> int:
    """The step of an episode at which a context starts, for a `draw` in [0, 1).

    Slot 0 lies in the free approach. The others share the steps from just before the first
    `touch` to the `end` evenly, so that most contexts involve contact.

    >>> [context_step(slot, 0.0, first=2, touch=44, end=100) for slot in range(4)]
    [2, 40, 60, 80]
    """
    edges = [first, *np.linspace(max(first, touch - _APPROACH), end, CONTEXTS_PER_EPISODE)]
    low, high = int(edges[slot]), int(edges[slot + 1])
    return max(first, low + int(draw * (high - low)))


class LiberoSimulator:
    """One task. A batch of states is an [N, size] float64 array of snapshots."""

    splits = ("train", "test", "ood_language")
    history = 3
    phases = PHASES
    tracker = None
    contexts_per_episode = CONTEXTS_PER_EPISODE
    episode_steps = 200

    def __init__(
        self, name: str, workers: Workers, image_size: int | None = None, colours: str | None = None
    ) -> None:
        check_colours(colours)
        if name not in TASKS:
            raise unknown_name("LIBERO task", name, TASKS)
        self._entry, self.workers = TASKS[name], workers
        self.task, self._image_size, self._colours = self._entry.task, image_size, colours
        self.scene = dataclasses.replace(self._entry.scene, colours=colours or COLOURS[0])
        self.cameras = dict.fromkeys(CAMERAS, (image_size, image_size)) if image_size else {}

    @functools.cached_property
    def recipe(self) -> Mapping[str, Any]:
        return {
            "world": f"{self.scene.suite}/{self.scene.problem}",
            "version": VERSION,
            "backend": "libero",
            **self.workers.call(self.scene, "describe"),
            # Only where they differ, so that released suites keep their identity.
            **({} if self.scene.colours == COLOURS[0] else {"colours": self.scene.colours}),
        }

    def with_colours(self, colours: str) -> "LiberoSimulator":
        """In the colours that a model asks for, unless the user has chosen."""
        chosen = self._colours or colours
        return LiberoSimulator(self.task.name, self.workers, self._image_size, chosen)

    def batch_size(self, branches: int, horizon: int) -> int:
        """Whole episodes. It is fixed, so that a build can resume with other `processes`."""
        return 2 * CONTEXTS_PER_EPISODE

    def episodes(self, split: str, numbers: Sequence[int], tail: int) -> list[dict[str, Any]]:
        """The expert's runs, which follow from the task, the split and their number alone.

        Test episodes start from LIBERO's fixed initial states while those last. All others start
        from fresh draws of its sampler.
        """
        if split not in self.splits:
            raise unknown_name("split", split, self.splits)
        calls = (
            {
                "task": self.task.name,
                "seed": int(digest([self.task.name, split, n])[:8], 16),
                "initial_state": n if split == "test" and n < FIXED_INITIAL_STATES else None,
                "settle": SETTLING_STEPS,
                "tail": tail,
            }
            for n in numbers
        )
        return self.workers.map(self.scene, "episode", calls)

    def starts(self, keys: np.ndarray, split: str, indices: np.ndarray, horizon: int) -> Starts:
        numbers, slots = np.divmod(indices, CONTEXTS_PER_EPISODE)
        needed = np.unique(numbers).tolist()
        runs = dict(zip(needed, self.episodes(split, needed, horizon + 1), strict=True))
        contexts = [
            self._context(runs[number], slot, draw, horizon)
            for number, slot, draw in zip(numbers, slots, keys[:, 0] / 2**32, strict=True)
        ]
        arrays = {name: np.stack([context[name] for context in contexts]) for name in contexts[0]}
        rewordings = np.array(self._entry.rewordings)[numbers % len(self._entry.rewordings)]
        return Starts(
            **arrays,
            visible=np.ones(arrays["history"].shape, bool),
            episodes=numbers,
            instructions=rewordings if split == "ood_language" else None,
        )

    def reset_starts(
        self, keys: np.ndarray, split: str, indices: np.ndarray, horizon: int
    ) -> Starts:
        """Episodes at their first step, with no run of the expert: its actions are zeros.

        The keys seed LIBERO's sampler. The first test scenes take its fixed initial states.
        """
        calls = (
            {
                "seed": seed,
                "initial_state": n if split == "test" and n < FIXED_INITIAL_STATES else None,
                "settle": SETTLING_STEPS,
            }
            for seed, n in zip(keys[:, 0].tolist(), indices.tolist(), strict=True)
        )
        state = np.stack(self.workers.map(self.scene, "start", calls))
        actions = np.zeros((len(state), horizon, self.task.layout.action.size), np.float32)
        runs = self._run(state, actions[:, None, :0])
        history = np.stack([self.states(run) for run in runs])
        poses, phases = np.stack([run["pose"] for run in runs]), np.zeros(len(state), np.int32)
        visible = np.ones(history.shape, bool)
        return Starts(state, history, visible, actions[:, :0], poses, actions, phases, indices)

    def _context(self, run: Mapping[str, Any], slot: int, draw: float, horizon: int) -> dict:
        touches = np.flatnonzero(run["touching"][: run["end"]])
        touch = touches[0] if len(touches) else run["end"] // CONTEXTS_PER_EPISODE
        step = context_step(slot, draw, self.history - 1, touch, run["end"])
        seen = slice(step + 1 - self.history, step + 1)
        return {
            "state": run["snapshot"][step],
            "history": self.states(run)[seen],
            "past_actions": run["action"][seen][:-1],
            "poses": run["pose"][seen],
            "expert_actions": run["action"][step : step + horizon],
            "phases": run["phase"][step],
        }

    def states(self, run: Mapping[str, Any]) -> np.ndarray:
        """A worker's record of T steps as [T, D] float32 in the task's layout."""
        columns = [run[field.name] for field in self.task.layout.fields]
        return np.concatenate(columns, axis=1, dtype=np.float32)

    def _run(self, state: np.ndarray, actions: Array) -> list[dict[str, Any]]:
        actions, size = np.asarray(actions), self.task.layout.action.size
        if actions.ndim != 4 or len(actions) != len(state) or actions.shape[-1] != size:
            raise InputError(f"Actions must be [{len(state)}, K, H, {size}], not {actions.shape}.")
        if not np.isfinite(actions).all():
            raise InputError("LIBERO was given actions that are not finite.")
        calls = (
            {"snapshot": snapshot, "actions": branch}
            for snapshot, branches in zip(state, actions, strict=True)
            for branch in branches
        )
        return self.workers.map(self.scene, "rollout", calls)

    def rollout(self, state: np.ndarray, actions: Array) -> Rollout:
        runs = self._run(state, actions)
        parts = zip(
            *((self.states(run)[1:], run["pose"][1:], run["unstable"]) for run in runs), strict=True
        )
        arrays = map(np.array, parts)
        return Rollout(*(array.reshape(actions.shape[:2] + array.shape[1:]) for array in arrays))

    def advance(self, state: np.ndarray, actions: Array) -> Advanced:
        """Run [N, H, A] actions, for closed-loop runs."""
        runs = self._run(state, actions[:, None])
        parts = ((run["snapshot"], self.states(run)[1:], run["pose"][1:]) for run in runs)
        after, states, poses = map(np.array, zip(*parts, strict=True))
        states[[bool(run["unstable"]) for run in runs]] = np.nan
        return Advanced(after, states, np.ones(states.shape, bool), poses)

    def snapshot(self, state: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(state, "<f8").view(np.uint8)

    def restore(self, snapshots: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(snapshots).view("<f8")

    def render(self, poses: Array, camera: str, size: Resolution) -> np.ndarray:
        if camera not in CAMERAS:
            raise unknown_name("camera", camera, CAMERAS)
        flat = np.asarray(poses).reshape(-1, poses.shape[-1])
        calls = (
            {"poses": flat[i : i + _FRAMES_PER_CALL], "camera": CAMERAS[camera], "size": size}
            for i in range(0, len(flat), _FRAMES_PER_CALL)
        )
        frames = np.concatenate(self.workers.map(self.scene, "render", calls))
        return frames.reshape(*poses.shape[:-1], *size, 3)

    def export(self, snapshot: np.ndarray, path: str | Path) -> None:
        """Save the scene at one state as an `.npz` for `wamprobe_jax.mjx_branches.libero`."""
        scene = self.workers.call(self.scene, "export", snapshot=snapshot)
        with Path(path).open("wb") as file:
            np.savez_compressed(file, version=EXPORT_VERSION, **scene)


def simulators(
    *,
    tasks: Sequence[str] | str = tuple(TASKS),
    python_path: str | Path | None = None,
    assets_path: str | Path | None = None,
    processes: int | None = None,
    render: bool = True,
    image_size: int = 128,
    colours: str | None = None,
) -> tuple[LiberoSimulator, ...]:
    """One Simulator for each task, sharing a pool of `processes` (by default up to 2 workers)."""
    names = [tasks] if isinstance(tasks, str) else list(tasks)
    if not names or len(set(names)) < len(names):
        raise InputError(f"The option tasks must name each task once, from: {', '.join(TASKS)}.")
    limits.check_range("image_size", image_size, 16, MAX_IMAGE_SIZE)
    count = min(os.cpu_count() or 1, 2) if processes is None else processes
    workers = Workers(python_path, assets_path, count)
    size = image_size if render else None
    return tuple(LiberoSimulator(name, workers, size, colours) for name in names)
