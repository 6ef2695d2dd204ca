"""A task: a layout, and all that is needed to judge a predicted future with no simulator."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.formulas import formula
from wamprobe_jax.core.hashing import digest
from wamprobe_jax.core.layout import Layout


@dataclass(frozen=True)
class Criterion:
    """Success: a condition that is true at the `end`, at `any` step, or `held` for `steps`."""

    name: str
    condition: str
    when: Literal["end", "any", "held"] = "end"
    steps: int = 1

    def __post_init__(self) -> None:
        if self.steps < 1 or (self.steps != 1 and self.when != "held"):
            raise InputError(f"The criterion {self.name!r}: steps is for 'held', and at least 1.")

    @property
    def hash(self) -> str:
        """A hash of its meaning alone, and not of its name or its spacing."""
        return digest([formula.parse(self.condition), self.when, self.steps])

    def over_time(self, met: Any, valid: Any | None, spans: np.ndarray, xp: Any) -> Any:
        """[...] verdicts from [..., F] frames, of which each stands for its `spans` steps.

        `met` is whether the condition is true. It may also say how well, as a number from 0 up.

        >>> Criterion("c", "x", "held", 2).over_time(np.array([9, 1, 4, 3]), None, np.ones(4), np)
        np.int64(3)
        """
        unmet, frames = xp.zeros((), met.dtype), np.arange(len(spans))
        if valid is not None:
            if self.when == "end":
                places = frames.reshape((1,) * (met.ndim - 1) + (-1,))
                valid = valid & (places == valid.sum(-1, keepdims=True) - 1)
            met = xp.where(valid, met, unmet)
        elif self.when == "end":
            return met[..., -1]
        if self.steps == 1:
            return met.max(-1)
        elapsed = np.cumsum(spans)
        # How many frames a hold takes from each frame on.
        needs = np.searchsorted(elapsed, elapsed - spans + self.steps) - frames + 1
        best = xp.broadcast_to(unmet, met.shape[:-1])
        worst, width = met, 1
        for need in np.unique(needs[frames + needs <= len(spans)]).tolist():
            while width < need:
                shift = min(width, need - width)
                worst, width = xp.minimum(worst[..., :-shift], worst[..., shift:]), width + shift
            is_enough = needs[: worst.shape[-1]] <= need
            holds = worst if is_enough.all() else worst[..., np.flatnonzero(is_enough)]
            best = xp.maximum(best, holds.max(-1))
        return best


@dataclass(frozen=True)
class Kinematics:
    """In free space, each step moves the position `field` by `gain` times the action's `axes`.

    The limits are in the layout's unit, per step and per step squared.
    """

    field: str
    axes: tuple[int, ...]
    gain: float
    max_speed: float
    max_acceleration: float


@dataclass(frozen=True)
class Contact:
    """How to tell from geometry alone that the robot touches or holds an object.

    `gap` is a formula for the signed clearance, negative in penetration. A gap up to `margin`
    is a touch. A touch while the formula `grip` is true is a grasp.
    """

    object: str
    effector: str
    gap: str
    margin: float
    grip: str | None = None


@dataclass(frozen=True)
class Task:
    """A layout with its reward and success criterion, where the data has them.

    `reward` is a formula of one state, and a return is its sum over a branch. Futures or returns
    within `tolerance` of each other count as equal, so that rounding invents no ranking.
    """

    name: str
    layout: Layout
    reward: str | None = None
    success: Criterion | None = None
    instruction: str = ""
    tolerance: float = 1e-4
    control_rate: float = 10.0
    kinematics: Kinematics | None = None
    contacts: tuple[Contact, ...] = ()

    def __post_init__(self) -> None:
        formulas = [self.reward, self.success.condition if self.success else None]
        for contact in self.contacts:
            formulas += [
                contact.gap,
                contact.grip,
                f"distance({contact.object},{contact.effector})",
            ]
        for text in formulas:
            if text is not None:
                with np.errstate(all="ignore"):
                    self.layout.evaluate(text, np.ones(self.layout.size), np)
        if self.kinematics is not None:
            columns, axes = self.layout.columns(self.kinematics.field), self.kinematics.axes
            if columns.stop - columns.start != len(axes) or max(axes) >= self.layout.action.size:
                raise InputError(f"Task {self.name!r}: the kinematics' axes do not fit its field.")

    @property
    def hash(self) -> str:
        return digest(self)
