"""What every outside environment shares, whether it steps on the host or on the device."""

import copy
import dataclasses
import functools
import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from wamprobe_jax.bridges.environments.description import Fields, action_spec, environment_layout
from wamprobe_jax.catalog.models import POLICIES
from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.limits import MAX_HORIZON, check_range
from wamprobe_jax.core.registry import import_object
from wamprobe_jax.core.suite import Resolution
from wamprobe_jax.core.task import Task
from wamprobe_jax.core.user_code import load_user_object, source_digest
from wamprobe_jax.simulation.around import DEFAULT_SPREAD
from wamprobe_jax.simulation.simulator import BranchRule


def _named_policy(reference: str) -> Any:
    """The user's `file.py:object`, or published weights, as in `lander-actor:actor_mf.pt`."""
    kind, _, path = reference.partition(":")
    if kind in POLICIES:
        return import_object(POLICIES[kind].factory)(path)
    if reference.endswith((".pt", ".pth")):
        known = ", ".join(entry.name for entry in POLICIES.values())
        raise InputError(
            f"{reference} holds weights, which do not say what network they are of. Give "
            f"file.py:object, or for a published policy {known}."
        )
    return load_user_object(reference)


@dataclasses.dataclass(frozen=True)
class Options:
    """The keywords of every adapter. docs/reference/environments.md describes them."""

    name: str | None = None
    policy: Callable[..., Any] | None = None
    history: int = 4
    spread: float | None = None
    branch_actions: Callable[..., Any] | None = None
    fields: Fields | None = None
    unit: str | None = None
    no_op: Any = None

    def __post_init__(self) -> None:
        check_range("history", self.history, 1, MAX_HORIZON)
        if self.spread is not None and not 0 < self.spread <= 2:
            raise InputError(f"spread must be above 0 and at most 2, not {self.spread!r}.")
        if self.spread and self.branch_actions:
            raise InputError("Give spread or branch_actions, not both.")

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        """The options from a call or a config, where a function is named as `file.py:object`."""
        known, given = [field.name for field in dataclasses.fields(cls)], dict(keywords)
        for key in given.keys() - known:
            raise unknown_name("option of the environment", key, known)
        if isinstance(given.get("policy"), str | Path):
            given["policy"] = _named_policy(str(given["policy"]))
        if isinstance(given.get("branch_actions"), str):
            given["branch_actions"] = load_user_object(given["branch_actions"])
        return cls(**given)


class Survey(NamedTuple):
    """An environment's spaces, and M steps of its training episodes under a fixed seed."""

    parts: Mapping[str, int]
    """The sizes of the observation's parts, apart from images, in the order of the state."""
    action: Mapping[str, Any]
    """`low` and `high`, or `choices`."""
    observations: np.ndarray
    """[M, D]"""
    actions: np.ndarray
    rewards: np.ndarray
    has_success: bool = False
    control_rate: float | None = None


class Environment:
    """The base of the adapters' Simulators. A subclass adds `survey` and the physics."""

    splits: tuple[str, ...] = ("train", "test")
    phases: tuple[str, ...] = ("episode",)
    tracker: str | None = None

    def __init__(self, name: str, options: Options) -> None:
        self.name, self.options = options.name or name, options
        self.history, self._original_name = options.history, name

    @property
    def survey(self) -> Survey:
        """The spaces and a sample of steps, which depend on neither the history nor a seed."""
        raise NotImplementedError

    @property
    def cameras(self) -> Mapping[str, Resolution]:
        return {}

    @property
    def has_behaviour(self) -> bool:
        """Whether a policy plays its episodes, and not random actions."""
        return self.options.policy is not None

    @functools.cached_property
    def task(self) -> Task:
        survey, options = self.survey, self.options
        action = action_spec(self.name, **survey.action, no_op=options.no_op)
        layout = environment_layout(
            survey.parts, action, survey.observations, fields=options.fields, unit=options.unit
        )
        return Task(self.name, layout, control_rate=survey.control_rate or Task.control_rate)

    @property
    def gives(self) -> tuple[str, ...]:
        """What each step gives beside the observation."""
        return ("rewards", "terminated", *(["successes"] if self.survey.has_success else []))

    @property
    def branch_rule(self) -> BranchRule:
        default = DEFAULT_SPREAD if self.has_behaviour else None
        return BranchRule(self.options.spread or default, self.options.branch_actions)

    @property
    def recipe(self) -> Mapping[str, Any]:
        """What identifies it, with a hash of the survey. A subclass adds the code."""
        # The survey alone may miss a change that shows only in rare states.
        survey, played = self.survey, hashlib.sha256()
        for array in (survey.observations, survey.actions, survey.rewards):
            played.update(np.asarray(array).tobytes())
        recipe: dict[str, Any] = {
            "environment": self.name,
            "history": self.history,
            "actions": "given" if self.has_behaviour else "random",
            "played": played.hexdigest(),
        }
        if self._original_name != self.name:  # A model may be `trained_on` either.
            recipe["renamed_from"] = self._original_name
        if function := self.options.branch_actions:
            name = getattr(function, "__qualname__", type(function).__qualname__)
            recipe["branch_actions"] = [name, source_digest([function])]
        return recipe | ({"repeatable": False} if self.doubts else {})

    @property
    def doubts(self) -> tuple[str, ...]:
        """A note for each reason that an earlier result cannot stand in for a new one."""
        if self.options.branch_actions:
            return (self._unhashed("branch_actions function", "it may draw from anything"),)
        return ()

    def _unhashed(self, what: str, why: str) -> str:
        return f"The {what} of {self.name} cannot be hashed ({why}), so a change may go unseen."

    def with_history(self, steps: int) -> Self:
        """This environment with a history of at least `steps`."""
        if steps <= self.history:
            return self
        self.task  # noqa: B018 (so that the copy shares the survey)
        longer = copy.copy(self)
        longer.history = steps
        return longer
