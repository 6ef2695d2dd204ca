"""WAMProbe's three benchmarks as tasks and dynamics, since its exports hold no futures.

Its score looks at the last state alone, whereas a return here sums a reward over the steps. So the
state counts its steps, and the reward is zero between the start and the last step.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from wamprobe_jax.core.layout import ActionSpec, Field, Layout
from wamprobe_jax.core.task import Task

ACTION_SPACE = "wamprobe-2d"
EFFECTOR, OBJECT, CLOSED, ATTACHED, TOUCHING = slice(0, 2), slice(2, 4), 4, 5, 6
GOAL, STEP = slice(-3, -1), -1
PUSH_SIZE = 0.06

_EFFECTOR = Field("effector", 2, "effector")
_LAST = (Field("goal", 2, "setting"), Field("step", 1, "other", "flag", "steps"))
# WAMProbe counts each wrong flag as one unit of distance, and so do these.
_MANIPULATION = (
    _EFFECTOR,
    Field("object", 2, "object"),
    Field("gripper_closed", 1, "gripper", "scalar", "flag", scale=1.0),
    Field("object_attached", 1, "other", "scalar", "flag", scale=1.0),
    Field("in_contact", 1, "other", "scalar", "flag", scale=1.0),
    *_LAST,
)


def _move(states: np.ndarray, actions: np.ndarray, push_size: float) -> np.ndarray:
    after = states.copy()
    after[..., EFFECTOR] += actions[..., :2]
    after[..., STEP] += 1
    return after


def _push(states: np.ndarray, actions: np.ndarray, push_size: float) -> np.ndarray:
    """The block moves with a pusher that heads for it from within 2.2 pushes."""
    after, motion = _move(states, actions, push_size), actions[..., :2]
    offset = states[..., OBJECT] - states[..., EFFECTOR]
    is_near = np.hypot(offset[..., 0], offset[..., 1]) <= 2.2 * push_size
    touching = is_near & ((motion * offset).sum(-1) > 1e-15)
    after[..., OBJECT] += motion * touching[..., None]
    after[..., [CLOSED, ATTACHED]], after[..., TOUCHING] = 0, touching
    return after


def _catch(states: np.ndarray, actions: np.ndarray, push_size: float) -> np.ndarray:
    """The object falls 0.06 a step to the floor, and sticks to a closed gripper within 0.075."""
    after, closed = _move(states, actions, push_size), actions[..., 2] > 0
    fallen = states[..., OBJECT].copy()
    fallen[..., 1] = np.maximum(fallen[..., 1] - 0.06, 0)
    offset = fallen - after[..., EFFECTOR]
    is_near = np.hypot(offset[..., 0], offset[..., 1]) <= 0.075
    held = closed & (is_near | (states[..., ATTACHED] > 0))
    after[..., OBJECT] = np.where(held[..., None], after[..., EFFECTOR], fallen)
    after[..., CLOSED], after[..., ATTACHED], after[..., TOUCHING] = closed, held, held
    return after


@dataclass(frozen=True)
class World:
    """One of WAMProbe's benchmarks: its state, its score and its dynamics."""

    name: str
    state_kind: str
    horizon: int
    """What `wamprobe dataset-export` builds its goals for."""
    fields: tuple[Field, ...]
    score: str
    step: Callable[[np.ndarray, np.ndarray, float], np.ndarray]
    action_names: dict[tuple[int, ...], str]
    """WAMProbe's name for an action with these signs."""

    @property
    def has_gripper(self) -> bool:
        return self.state_kind == "manipulation-2d"

    def task(self, horizon: int, largest_move: float) -> Task:
        """The task for this horizon. An export states no bounds, so they are its largest move."""
        size, bound = 3 if self.has_gripper else 2, largest_move or 1.0
        action = ActionSpec(
            ACTION_SPACE,
            axes=("x", "y", "close_gripper")[:size],
            low=(-bound, -bound, 0.0)[:size],
            high=(bound, bound, 1.0)[:size],
            gripper_axes=(2,) if self.has_gripper else (),
            unit="m",
        )
        reward = f"where(step > 0.5 and step < {horizon - 0.5}, 0, {self.score})"
        return Task(self.name, Layout(self.fields, action), reward)

    def rollout(
        self, initial: np.ndarray, actions: np.ndarray, horizon: int, push_size: float = PUSH_SIZE
    ) -> np.ndarray:
        """[N, K, H, D] states from [N, D] starts, with each of [N, K, A] actions repeated."""
        states = [np.repeat(initial[:, None], actions.shape[1], axis=1)]
        for _ in range(horizon):
            states.append(self.step(states[-1], actions, push_size))
        return np.stack(states[1:], axis=2)


_COMPASS = {"right": (1, 0), "left": (-1, 0), "up": (0, 1), "down": (0, -1)}
WORLDS = {
    world.name: world
    for world in (
        World(
            "pointmass-2d-v0.1",
            "pointmass-2d",
            4,
            (_EFFECTOR, *_LAST),
            "-distance(effector, goal)",
            _move,
            {(0, 0): "noop", **{signs: name for name, signs in _COMPASS.items()}},
        ),
        World(
            "blockpush-2d-v0.1",
            "manipulation-2d",
            6,
            _MANIPULATION,
            "-distance(object, goal)",
            _push,
            {(0, 0, 0): "noop", **{(*way, 0): f"push-{name}" for name, way in _COMPASS.items()}},
        ),
        World(
            "gripper-catch-v0.1",
            "manipulation-2d",
            5,
            _MANIPULATION,
            "where(object_attached > 0.5, 1, 0) - distance(object, goal)",
            _catch,
            {
                (0, 0, 0): "noop",
                (-1, 0, 1): "catch-left",
                (0, 0, 1): "catch-stay",
                (1, 0, 1): "catch-right",
            },
        ),
    )
}
