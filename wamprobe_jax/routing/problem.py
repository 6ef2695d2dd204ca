"""A routing problem: a simulator, with its phases, limits and reward."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, astuple, dataclass, field
from typing import Any

import numpy as np

from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.layout import Field, Layout
from wamprobe_jax.core.limits import MAX_HORIZON, check_range
from wamprobe_jax.core.task import Criterion
from wamprobe_jax.routing.camera import WristCamera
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

    `success` is such a formula too. By default it is the simulator's own flag, or else the task's
    criterion. `phase_ends` says, by formulas over what families see, when some of the phases are
    complete, for families that do not hand over themselves. A `camera` misreads positions.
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
    success: str | Criterion | None = None
    phase_ends: Mapping[str, str] = field(default_factory=dict)
    camera: WristCamera | None = None

    def __post_init__(self) -> None:
        for name in ("task", "advance", "snapshot", "restore"):
            if not hasattr(self.simulator, name):
                raise InputError(
                    f"Routing needs a simulator that steps and restores, and this one has no "
                    f"`{name}`. Use WorldSimulator(world), wp.from_gymnasium or an MJCF scene."
                )
        if not phase_indices(self.phases):
            raise InputError("A routing problem needs at least one phase.")
        check_range("max_steps", self.max_steps, 1, MAX_HORIZON)
        check_range("max_calls", self.max_calls, 1, MAX_CALLS)
        for phase in self.phase_ends.keys() - set(self.phases):
            raise unknown_name("phase in phase_ends", phase, self.phases)
        if self.camera is not None:
            self.camera.check(self.layout)
        with np.errstate(all="ignore"):
            self.judge(np.ones(self._with_notes.size), np)
            self.completed_phases(np.ones((1, self.layout.size)), np.ones((1, self.notes_size)))

    @property
    def layout(self) -> Layout:
        return self.simulator.task.layout

    @property
    def is_traceable(self) -> bool:
        """Whether its simulator runs inside `jax.jit`."""
        return getattr(self.simulator, "traceable", False)

    @property
    def uses_success_flag(self) -> bool:
        return self.success is None and "successes" in getattr(self.simulator, "gives", ())

    @property
    def criterion(self) -> Criterion:
        """Success as a formula. Where the simulator's flag decides, one that never holds."""
        task = self.simulator.task
        if self.uses_success_flag:
            return Criterion("own-flag", "0 > 1", "any")
        if isinstance(self.success, str):
            return Criterion("formula", self.success, "any")
        criterion = self.success or task.success
        if criterion is None or criterion.when != "any":
            raise InputError(
                f"An episode ends when it first succeeds, so {task.name!r} needs a success "
                "criterion with when='any'. Give the problem a formula, as success=."
            )
        return criterion

    @functools.cached_property
    def _with_notes(self) -> Layout:
        return Layout((*self.layout.fields, *self.notes), self.layout.action, self.layout.unit)

    @functools.cached_property
    def columns(self) -> Mapping[str, slice]:
        """Where each field lies in an observation."""
        return {part.name: self.layout.columns(part.name) for part in self.layout.fields}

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

    def completed_phases(self, observation: np.ndarray, notes: np.ndarray) -> np.ndarray:
        """`[N, len(PHASES)]`: where the formula of `phase_ends` holds, on what families see."""
        seen = np.concatenate([observation, notes], 1)
        completed = np.zeros((len(seen), len(PHASES)), bool)
        for phase, text in self.phase_ends.items():
            completed[:, PHASES.index(phase)] = self._with_notes.evaluate(text, seen, np)
        return completed


def _named(fields: Sequence[Field], values: Any) -> Fields:
    named, start = {}, 0
    for part in fields:
        named[part.name] = values[start : start + part.size]
        start += part.size
    return named
