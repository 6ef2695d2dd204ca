"""Who plays a decision suite's episodes, and continues after each candidate's executed steps."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict, TypeVar

import numpy as np

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.suite import Array
from wamprobe_jax.placement import fetched, sliceable
from wamprobe_jax.planning import planners
from wamprobe_jax.planning.returns import DEFAULT_STEPS
from wamprobe_jax.planning.settings import Planner
from wamprobe_jax.programs import Program
from wamprobe_jax.simulation.generated import is_one_program
from wamprobe_jax.simulation.rollout import WorldSimulator
from wamprobe_jax.simulation.simulator import Simulator, State

Output = TypeVar("Output")
EXECUTED = 2
"""The steps of a candidate that are taken before the next decision."""


class GuideRecipe(TypedDict):
    """What a guide adds to its suite's recipe."""

    continuation: str
    episode_steps: int
    cem: NotRequired[dict[str, float]]


_CEM: dict[str, dict[str, float]] = {
    "oracle": {"candidates": 64, "iterations": 3},
    "search": {"candidates": 8, "iterations": 2, "elite_share": 0.25},
}
_SEARCHED_STEPS, _STEPS_PER_KNOT, _DISCRETE_SPREAD = 200, 4, 0.4


def _has_policy(simulator: Simulator) -> bool:
    """Whether an expert or the user's policy acts in it."""
    return getattr(simulator, "has_behaviour", True) and getattr(simulator, "has_expert", True)


def shifted(plans: np.ndarray, steps: int) -> np.ndarray:
    """[N, H, A] plans after their first steps. The last action fills the end.

    >>> shifted(np.arange(4).reshape(1, 4, 1), 2).ravel().tolist()
    [2, 3, 3, 3]
    """
    horizon = plans.shape[1]
    return plans[:, np.minimum(np.arange(horizon) + steps, horizon - 1)]


@dataclass(frozen=True)
class Guide:
    """The planner or policy that plays one simulator's episodes.

    `kind` is "oracle", "search" or "policy". docs/concepts/decisions.md describes them.
    """

    simulator: Any
    kind: str
    horizon: int

    @classmethod
    def of(cls, simulator: Simulator, kind: str | None, horizon: int) -> "Guide":
        """The guide of this `kind`, or with None or "auto" the default one.

        By default, only a World is taken to be cheap enough for the oracle's planning.
        """
        has_policy, name = _has_policy(simulator), simulator.task.name
        if kind == "policy" and not has_policy:
            raise InputError(
                f"{name} has no expert or policy to continue with. Give --policy, or another "
                "--continuation: oracle or search."
            )
        cheaper = "policy" if has_policy else "search"
        default = "oracle" if isinstance(simulator, WorldSimulator) else cheaper
        return cls(simulator, default if kind in (None, "auto") else str(kind), horizon)

    @property
    def executed(self) -> int:
        return min(EXECUTED, self.horizon)

    @property
    def reacts(self) -> bool:
        """Whether it has a policy that can be asked in any state."""
        return _has_policy(self.simulator) and hasattr(self.simulator, "expert_actions")

    @property
    def is_recorded(self) -> bool:
        """Whether it replays the actions of the expert's own episode."""
        return self.kind == "policy" and not self.reacts

    @property
    def episode_steps(self) -> int:
        steps = getattr(self.simulator, "episode_steps", DEFAULT_STEPS)
        return min(steps, _SEARCHED_STEPS) if self.kind == "search" else steps

    @property
    def planner(self) -> Planner:
        """The CEM that gives a whole plan at once. A policy uses only the shape of its noise."""
        sizes: dict[str, Any] = {"knots": max(2, self.horizon // _STEPS_PER_KNOT)}
        if self.simulator.task.layout.action.choices:
            sizes = {"knots": self.horizon, "spread": _DISCRETE_SPREAD}
        sizes |= _CEM.get(self.kind, {"candidates": 1})
        return Planner(kind="cem", horizon=self.horizon, execute=self.horizon, **sizes)

    @property
    def recipe(self) -> GuideRecipe:
        recipe: GuideRecipe = {"continuation": self.kind, "episode_steps": self.episode_steps}
        return recipe if self.kind == "policy" else {**recipe, "cem": _CEM[self.kind]}

    @property
    def note(self) -> str:
        """Says in the results what the values rest on."""
        if self.kind == "policy":
            who = "the expert's recorded actions" if self.is_recorded else "its expert or policy"
            how = f"follow {who}, in place of the oracle's planning"
        else:
            sizes = "{iterations} rounds of {candidates} plans".format(**_CEM[self.kind])
            how = f"are planned by the oracle's CEM, with {sizes}"
            if self.kind == "search":
                how = f"come from a small search ({sizes}), in place of the oracle's planning"
        return (
            f"The episodes of {self.simulator.task.name} (up to {self.episode_steps} steps) and "
            f"the {self.horizon} steps after each candidate's first {self.executed} {how}."
        )

    def run(self, stage: Program[..., Output], *arrays: Any, **static: Any) -> Output:
        """`stage(*arrays, guide=self)`: as one program, unless the simulator works on the host."""
        runner = stage if is_one_program(self.simulator) else stage.function
        return sliceable(runner(*arrays, guide=self, **static))

    def policy_actions(self, state: State, steps: int) -> Array:
        """The policy's next [N, steps, A] actions. They are finite even in an unstable run."""
        spec = self.simulator.task.layout.action
        actions = sliceable(self.simulator.expert_actions(state, steps))
        xp = actions.__array_namespace__()
        return xp.where(xp.isfinite(actions), actions, spec.centre[None, None]).astype(spec.dtype)

    def planned_by_policy(self, state: State, steps: int) -> np.ndarray:
        """`policy_actions` as a stage of its own."""
        return fetched(self.run(_policy_actions, state, steps=steps))

    def improved(
        self,
        returns: Callable[[Array], Array],
        now: Array,
        plans: Array,
        keys: Array,
        decision: Array,
    ) -> Array:
        """The best [N, H, A] plans that CEM finds from these, or at decision 0 from rest.

        `returns` scores [N, K, H, A] actions from the [N, D] states `now`.
        """
        planner, task = self.planner, self.simulator.task
        choice = planners.plan(
            planner,
            task.layout,
            lambda actions, _: returns(actions),
            now=now,
            mean=sliceable(planners.as_units(planner, task.layout, now, plans)) * (decision > 0),
            keys=keys,
            decision=decision,
            tolerance=task.tolerance,
        )
        return choice.actions


@Program
def _policy_actions(state: State, *, guide: Guide, steps: int) -> Array:
    return guide.policy_actions(state, steps)
