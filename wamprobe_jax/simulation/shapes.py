"""Names the array that a simulator got wrong, before it could broadcast into a wrong number."""

import numpy as np

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.shapes import fits, shape_text
from wamprobe_jax.core.suite import Array
from wamprobe_jax.core.task import Task
from wamprobe_jax.simulation.simulator import (
    Advanced,
    EpisodeAdvanced,
    EpisodeRollout,
    Rollout,
    Simulator,
    Starts,
)


def _check(task: Task, what: str, array: Array, **sizes: int | None) -> None:
    """Refuse an array without these axes. None stands for any size, and a pose may have more."""
    shape = np.shape(array)[: len(sizes) if "pose" in sizes else None]
    if not fits(shape, sizes.values()):
        wanted = shape_text(sizes.values())
        raise InputError(
            f"The simulator of {task.name} must give {what} as [{', '.join(sizes)}] = {wanted}, "
            f"not {shape}. Mend that array, or the task's layout."
        )


def check_starts(task: Task, starts: Starts, count: int, horizon: int) -> None:
    """Refuse Starts whose arrays do not fit the task, `count` contexts and the horizon."""
    state, action = task.layout.size, task.layout.action.size
    _check(task, "Starts.history", starts.history, contexts=count, steps=None, state=state)
    steps = starts.history.shape[1]
    _check(task, "Starts.visible", starts.visible, contexts=count, steps=steps, state=state)
    past, expert = starts.past_actions, starts.expert_actions
    _check(task, "Starts.past_actions", past, contexts=count, steps=steps - 1, action=action)
    _check(task, "Starts.expert_actions", expert, contexts=count, horizon=horizon, action=action)
    _check(task, "Starts.poses", starts.poses, contexts=count, steps=steps, pose=None)
    _check(task, "Starts.phases", starts.phases, contexts=count)


def check_rollout(
    simulator: Simulator, rolled: Rollout | EpisodeRollout, shape: tuple[int, ...]
) -> None:
    """Refuse a Rollout that does not fit the task and the `shape` [N, K, H]."""
    task, sizes = simulator.task, dict(zip(("contexts", "branches", "horizon"), shape, strict=True))
    _check(task, "Rollout.states", rolled[0], **sizes, state=task.layout.size)
    _check(task, "Rollout.poses", rolled[1], **sizes, pose=None)
    _check(task, "Rollout.unstable", rolled[2], contexts=shape[0], branches=shape[1])
    _check_episode(simulator, rolled, EpisodeRollout, sizes)


def check_advanced(
    simulator: Simulator, moved: Advanced | EpisodeAdvanced, shape: tuple[int, ...]
) -> None:
    """Refuse an Advanced that does not fit the task and the `shape` [N, H]."""
    task, sizes = simulator.task, dict(zip(("episodes", "steps"), shape, strict=True))
    _check(task, "Advanced.states", moved.states, **sizes, state=task.layout.size)
    _check(task, "Advanced.visible", moved.visible, **sizes, state=task.layout.size)
    _check(task, "Advanced.poses", moved.poses, **sizes, pose=None)
    _check_episode(simulator, moved, EpisodeAdvanced, sizes)


def _check_episode(simulator: Simulator, result: object, kind: type, sizes: dict[str, int]) -> None:
    task, gives = simulator.task, getattr(simulator, "gives", ())
    if isinstance(result, kind) != bool(gives):
        raise InputError(
            f"The simulator of {task.name} must give an {kind.__name__} if, and only if, it "
            "declares gives = ('rewards', 'terminated')."
        )
    if not gives:
        return
    for name in EpisodeRollout._fields[3:]:
        if (array := getattr(result, name)) is not None or name in gives:
            _check(task, f"{kind.__name__}.{name}", array, **sizes)
