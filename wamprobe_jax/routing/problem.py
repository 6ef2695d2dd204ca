"""A routing problem: a simulator, with its phases, limits and reward."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, astuple, dataclass
from typing import Any

import numpy as np

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.layout import Field, Layout
from wamprobe_jax.core.limits import MAX_HORIZON, check_range
from wamprobe_jax.core.task import Criterion
from wamprobe_jax.routing.families import PHASES, phase_indices

MAX_CALLS = 256
Fields = Mapping[str, Any]


@dataclass(frozen=True)
class Weights:
    """Each is paid once, when first earned, and nothing is discounted. So a return is at most 1."""

    perception: float = 0.1
    manipulation: float = 0.2
    success: float = 0.7

    def __post_init__(self) -> None:
        if min(shares := astuple(self)) < 0 or not math.isclose(sum(shares), 1, abs_tol=1e-6):
            raise InputError(f"The reward's weights must be from 0 up and sum to 1, not {shares}.")


@dataclass(frozen=True, eq=False)
class Problem:
    """An episode begins in the first of `phases`, and ends at success, at `failure`, or at a limit.

    `perceived`, `manipulated` and `failure` are formulas over the true state and the `notes`, which
    are the fields that families share. `features(observation, notes)` is JAX for one episode, and
    gives the coordinator's inputs from what a family would see. By default they are those fields.
    """

    simulator: Any
    perceived: str
    manipulated: str
    _: KW_ONLY
    failure: str = "0 > 1"
    notes: tuple[Field, ...] = ()
    weights: Weights = Weights()
    phases: Sequence[str] = PHASES
    max_steps: int = 100
    max_calls: int = 12
    features: Callable[[Fields, Fields], Any] | None = None

    def __post_init__(self) -> None:
        task = self.simulator.task
        if not getattr(self.simulator, "traceable", False):
            raise InputError(
                f"Routing needs a simulator that runs inside jax.jit, and that of {task.name!r} "
                "does not. Use WorldSimulator(world)."
            )
        if task.success is None or task.success.when != "any":
            raise InputError(
                f"An episode ends when it first succeeds, so {task.name!r} needs a success "
                "criterion with when='any'."
            )
        if not phase_indices(self.phases):
            raise InputError("A routing problem needs at least one phase.")
        check_range("max_steps", self.max_steps, 1, MAX_HORIZON)
        check_range("max_calls", self.max_calls, 1, MAX_CALLS)
        with np.errstate(all="ignore"):
            self.judge(np.ones(self._with_notes.size), np)

    @property
    def layout(self) -> Layout:
        return self.simulator.task.layout

    @property
    def criterion(self) -> Criterion:
        return self.simulator.task.success

    @functools.cached_property
    def _with_notes(self) -> Layout:
        return Layout((*self.layout.fields, *self.notes), self.layout.action, self.layout.unit)

    @property
    def notes_size(self) -> int:
        return self._with_notes.size - self.layout.size

    def named(self, observation: Any, notes: Any) -> tuple[Fields, Fields]:
        """`[D]` and `[M]` arrays as their fields."""
        return _named(self.layout.fields, observation), _named(self.notes, notes)

    def judge(self, truth: Any, xp: Any) -> Any:
        """`[..., 4]` perceived, manipulated, succeeded and failed, from states with their notes."""
        texts = (self.perceived, self.manipulated, self.criterion.condition, self.failure)
        return xp.stack([self._with_notes.evaluate(t, truth, xp).astype(bool) for t in texts], -1)


def _named(fields: Sequence[Field], values: Any) -> Fields:
    named, start = {}, 0
    for field in fields:
        named[field.name] = values[start : (start := start + field.size)]
    return named
