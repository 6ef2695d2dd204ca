"""A policy family: what it sees, what it answers, and where it may be called."""

import abc
import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.limits import MAX_HORIZON, check_range

if TYPE_CHECKING:
    from wamprobe_jax.routing.answers import Answers
    from wamprobe_jax.routing.problem import Problem
    from wamprobe_jax.routing.states import Past

MAX_MEMORY = 65_536
KEEP = -1
"""The `hand_over` of a family that goes on acting."""


class Phase(enum.IntEnum):
    PERCEIVE = 0
    PROPOSE = 1
    PRE_MANIPULATE = 2
    PERFORM = 3
    POST_MANIPULATE = 4


PHASES = tuple(phase.name.lower().replace("_", "-") for phase in Phase)


def phase_indices(names: Sequence[str]) -> list[int]:
    """The number of each named phase.

    >>> phase_indices(["perceive", "pre-manipulate"])
    [0, 2]
    """
    for name in names:
        if name not in PHASES:
            raise unknown_name("phase", name, PHASES)
    return [PHASES.index(name) for name in names]


class View(NamedTuple):
    """All that a family knows at one step of one episode."""

    observation: Mapping[str, Any]
    """Each of the layout's fields as `[size]`, with zeros where the world hides it."""
    notes: Mapping[str, Any]
    """What earlier calls, of any family, wrote down. Zeros at first."""
    memory: Any
    """`[memory]`, the family's own. Zeros when a call begins."""
    phase: Any
    """The phase in which this call began."""
    step: Any
    """Actions taken in this call."""
    key: Any
    """`[2]` uint32 for a policy that samples: new at each step, and the same after a restore."""


class Step(NamedTuple):
    """With a `hand_over` phase the call ends, and the action is not taken. None changes nothing."""

    action: Any = None
    """`[A]`. None holds still."""
    hand_over: Any = KEEP
    notes: Mapping[str, Any] | None = None
    memory: Any = None


class Window(NamedTuple):
    """How many of the latest steps a family reads, and whether it reads their frames."""

    steps: int
    has_frames: bool


BatchStep = Callable[[View, np.ndarray, "Past | None", dict[str, str]], "Answers"]
"""Answers for the given rows of a View of arrays, and describes each phase's first failure."""


class BatchPolicy(abc.ABC):
    """What a family acts by if it follows a whole batch of calls, as a model or a block does."""

    @abc.abstractmethod
    def window(self, problem: "Problem") -> Window | None:
        """What it reads besides a View. A problem that it cannot play is refused."""

    @abc.abstractmethod
    def begin(self, problem: "Problem") -> BatchStep:
        """Start one batch of calls."""


@dataclass(frozen=True, eq=False)
class Family:
    """A closed-loop policy that may be called in `phases`, for up to `max_steps` actions a call.

    It may hand over to any phase, so one call can span several. A `traceable` one is pure JAX,
    and is compiled and batched. Any other gets NumPy arrays, one episode at a time.

    >>> Family("idle", lambda view: Step(hand_over=Phase.PROPOSE), ["perceive"]).phases
    ('perceive',)
    """

    name: str
    act: Callable[[View], Step] | BatchPolicy
    phases: Sequence[str] = PHASES
    _: KW_ONLY
    max_steps: int = 30
    memory: int = 0
    traceable: bool = False

    def __post_init__(self) -> None:
        can_act = callable(self.act) or isinstance(self.act, BatchPolicy)
        if not isinstance(self.name, str) or not self.name.strip() or not can_act:
            raise InputError("A family takes a name and a function: Family('mine', act).")
        phases = (self.phases,) if isinstance(self.phases, str) else tuple(self.phases)
        if not phase_indices(phases):
            raise InputError(f"The family {self.name!r} needs a phase, such as 'perform'.")
        check_range("max_steps", self.max_steps, 1, MAX_HORIZON)
        check_range("memory", self.memory, 0, MAX_MEMORY)
        object.__setattr__(self, "phases", phases)

    @classmethod
    def from_actions(
        cls, name: str, actions: Any, *, hand_over: Phase, phases: Sequence[str] = PHASES
    ) -> "Family":
        """The open-loop case: play `[H, A]` actions, then hand over.

        >>> Family.from_actions("left", [[-1, 0]] * 3, hand_over=Phase.PERFORM).max_steps
        3
        """
        actions = np.array(actions, np.float32)
        if actions.ndim != 2:
            raise InputError(f"The actions of {name!r} must be [H, A], not {list(actions.shape)}.")

        def act(view: View) -> Step:
            action = jnp.take(actions, view.step, axis=0, mode="clip")
            return Step(action, jnp.where(view.step < len(actions), KEEP, hand_over))

        return cls(name, act, phases, max_steps=len(actions), traceable=True)
