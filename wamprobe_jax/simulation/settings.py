"""Finds the settings that the physics ignores, such as a goal, and gives them other values."""

import dataclasses
import logging
import re
from typing import Any, NamedTuple

import jax
import numpy as np

from wamprobe_jax.core.hashing import digest, numbered_seeds
from wamprobe_jax.core.layout import ActionSpec, Field
from wamprobe_jax.core.suite import Array, Suite
from wamprobe_jax.core.task import Task
from wamprobe_jax.simulation.generated import RenderedFrames
from wamprobe_jax.simulation.outcomes import EpisodeSteps
from wamprobe_jax.simulation.pytrees import take
from wamprobe_jax.simulation.simulator import EpisodeRollout, Simulator, State

log = logging.getLogger(__name__)
# The trial is the same for every suite, so that what it finds is a property of the world.
_TRIAL_CONTEXTS, _TRIAL_STEPS = 32, 32
_ROUNDING = 1e-6
_HOW_TO_DECLARE = "if the physics ignores one, give its field inert=True"


class InertSettings(NamedTuple):
    """The settings of a task that can be changed with no effect on the rest of its state."""

    names: tuple[str, ...] = ()
    in_poses: tuple[tuple[int, int], ...] | None = None
    """Each entry of a pose that shows one, with its column in the state. None: no redrawing."""
    why_none: str = ""


_TRIED: dict[str, InertSettings] = {}


def goals(task: Task) -> tuple[Field, ...]:
    """The settings that the task's reward or its success criterion reads."""
    texts = f"{task.reward or ''} {task.success.condition if task.success else ''}"
    words = set(re.findall(r"\w+", texts))
    return tuple(f for f in task.layout.fields if f.role == "setting" and f.name in words)


def inert_settings(task: Task, simulator: Simulator | None = None) -> InertSettings:
    """The task's goals and the fields that it declares `inert`, less any that fail a trial.

    A trial cannot rule out a rare effect, such as an obstacle's, so it never adds a setting that
    is neither rewarded nor declared. Where no trial can run, the declaration is trusted.
    """
    settings = [field for field in task.layout.fields if field.role == "setting"]
    if not settings:
        return InertSettings(why_none="the layout has no settings")
    if not getattr(simulator, "has_plain_state", getattr(simulator, "traceable", False)):
        why = f"no simulator can try out the settings: {_HOW_TO_DECLARE}"
        return InertSettings(tuple(field.name for field in settings if field.inert), None, why)
    assert simulator is not None
    if (key := digest([dict(simulator.recipe), task.hash])) not in _TRIED:
        _TRIED[key] = _tried(simulator, settings)
    return _TRIED[key]


def _tried(simulator: Simulator, settings: list[Field]) -> InertSettings:
    """Change each candidate setting in the simulator, and keep those that have no effect."""
    task, has_own_rewards = simulator.task, "rewards" in getattr(simulator, "gives", ())
    candidates = [f for f in settings if f.inert or has_own_rewards or f in goals(task)]
    trial = _Trial(simulator) if candidates else None
    kept: dict[str, _Finding] = {}
    reasons = []
    for field in candidates:
        assert trial is not None
        finding = trial.change(field)
        if finding.effect:
            reasons.append(f"{field.name} {finding.effect}")
            if field.inert:
                log.warning("%s is declared inert, but it %s.", field.name, finding.effect)
        elif field.inert or (finding.was_changed and (finding.is_rewarded or field in goals(task))):
            kept[field.name] = finding
    drawn = [finding.in_poses for finding in kept.values()]
    in_poses = None if None in drawn else tuple(pair for entries in drawn for pair in entries or ())
    why = "; ".join(["the simulator shows no goal that the physics ignores", *reasons])
    return InertSettings(tuple(kept), in_poses, f"{why}. Of other settings, {_HOW_TO_DECLARE}")


class _Finding(NamedTuple):
    """What came of changing one setting."""

    was_changed: bool = False
    effect: str = ""
    is_rewarded: bool = False
    in_poses: tuple[tuple[int, int], ...] | None = None


def _trial_actions(spec: ActionSpec, expert: np.ndarray) -> np.ndarray:
    """[N, 3, H, A]: the expert's, a blend of those and random ones, and one random action held."""
    draws = np.random.default_rng(0).uniform(spec.low, spec.high, expert.shape)
    held = np.broadcast_to(draws[:, :1], draws.shape)
    actions = np.stack([expert, (expert + draws) / 2, held], axis=1)
    return (actions.round() if spec.choices else actions).astype(spec.dtype)


def _copies(array: np.ndarray, values: np.ndarray) -> np.ndarray:
    """[entries, C]: which entries of an [N, ...] array hold which varying column of [N, C]."""
    entries = array.reshape(len(array), -1, 1)
    is_equal = np.isclose(entries, values[:, None], _ROUNDING, _ROUNDING).all(0)
    return is_equal & (values != values[:1]).any(0)


class _Trial:
    """Runs the same actions from some starts, and from those with one setting passed round.

    A simulator's state is opaque, so a setting is looked for by its values.
    """

    def __init__(self, simulator: Simulator) -> None:
        self._simulator, numbers = simulator, np.arange(_TRIAL_CONTEXTS)
        keys = numbered_seeds("", numbers, 0, 2, purpose="settings")
        split = "test" if "test" in simulator.splits else simulator.splits[0]
        self._starts = jax.device_get(simulator.starts(keys, split, numbers, _TRIAL_STEPS))
        self._actions = _trial_actions(simulator.task.layout.action, self._starts.expert_actions)
        self._usual, self._valid = self._run(self._starts.state)

    def _run(self, state: State) -> tuple[Any, np.ndarray]:
        """The rollout, and which of its [N, K, H] steps count."""
        rolled: Any = jax.device_get(self._simulator.rollout(state, self._actions))
        valid = np.broadcast_to(~rolled.unstable[:, :, None], self._actions.shape[:3])
        if isinstance(rolled, EpisodeRollout):
            valid = np.asarray(EpisodeSteps.of(rolled).within(valid)[1])
        return rolled, valid

    def change(self, field: Field) -> _Finding:
        """Give each start another's value of this setting, and see what else changes."""
        task, before = self._simulator.task, self._usual
        if field.name in getattr(self._simulator, "compiled_settings", ()):
            return _Finding(effect="is compiled into the physics")
        columns = task.layout.columns(field.name)
        values = self._starts.history[:, -1, columns]
        others = np.roll(values, 1, axis=0)

        def passed_round(leaf: np.ndarray) -> np.ndarray:
            holds_it = _copies(leaf, values).any(1).reshape(leaf.shape[1:])
            return np.where(holds_it, np.roll(leaf, 1, axis=0), leaf)

        changed, valid = self._run(jax.tree.map(passed_round, self._starts.state))
        valid = valid & self._valid

        def differ(a: np.ndarray, b: np.ndarray) -> bool:
            return not np.isclose(a, b, 0, task.tolerance, equal_nan=True)[valid].all()

        shown = changed.states[..., columns]
        if not valid.any() or (others == values).all() or differ(shown, others[:, None, None]):
            return _Finding()
        for other in task.layout.fields:
            if other == field:
                continue
            if differ(*(x.states[..., task.layout.columns(other.name)] for x in (before, changed))):
                return _Finding(True, effect=f"changes {other.name}")
        entries, places = np.nonzero(_copies(self._starts.poses[:, -1], values))
        redrawn = np.array(before.poses)
        redrawn[..., entries] = others[:, None, None, places]
        in_poses = tuple(zip(entries.tolist(), (columns.start + places).tolist(), strict=True))
        return _Finding(
            True,
            is_rewarded=hasattr(before, "rewards") and differ(before.rewards, changed.rewards),
            in_poses=None if differ(redrawn, changed.poses) else in_poses,
        )


def with_settings(suite: Suite, inert: InertSettings, states: np.ndarray) -> Suite:
    """The suite with the inert settings of these [N, D] states, in its arrays and its frames.

    Its returns, rewards and successes are still those of the old settings.
    """
    layout = suite.task.layout
    columns = np.concatenate([np.arange(layout.size)[layout.columns(n)] for n in inert.names])

    def replaced(array: Array, entries: np.ndarray, columns: np.ndarray) -> np.ndarray:
        array = np.array(array)
        array[..., entries] = np.expand_dims(states[:, columns], tuple(range(1, array.ndim - 1)))
        return array

    arrays = {name: getattr(suite, name) for name in ("initial", "history", "futures")}
    changes: Any = {k: replaced(x, columns, columns) for k, x in arrays.items() if x is not None}
    if suite.history is not None and suite.visible is not None:
        changes["history"] = np.where(suite.visible, changes["history"], 0)
    if inert.in_poses and isinstance(frames := suite.frames, RenderedFrames):
        assert suite.frame_rows is not None
        poses = take((frames.history_poses, frames.future_poses), suite.frame_rows)
        moved = (replaced(array, *np.array(inert.in_poses).T) for array in poses)
        changes["frames"] = RenderedFrames(frames.simulator, *moved)
        changes["frame_rows"] = np.arange(len(suite))
    return dataclasses.replace(suite, **changes)
