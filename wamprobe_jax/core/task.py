"""A task: a layout, and all that is needed to judge a predicted future with no simulator."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from wamprobe_jax.core import formula
from wamprobe_jax.core.errors import InputError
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
        """Depends on the meaning alone, not on the name or the spacing."""
        return digest([formula.parse(self.condition), self.when, self.steps])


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
