"""The settings of a planner."""

from typing import Any, Literal

from pydantic import Field, model_validator

from wamprobe_jax.core import limits
from wamprobe_jax.core.formulas import formula
from wamprobe_jax.runtime.config import Section, Whole
from wamprobe_jax.simulation.objective import Objective

MAX_ITERATIONS = 1000


def _optional(**bounds: Any) -> Any:
    """A key that is recorded only if it is given, so that earlier runs keep their identity."""
    return Field(None, exclude_if=lambda value: value is None, **bounds)


class Planner(Section):
    """docs/reference/mpc.md describes each key. Sizes of actions are in usual ranges."""

    schema_version: Literal[1] = 1
    kind: Literal["shooting", "cem", "mppi"]
    candidates: Whole = Field(64, ge=1, le=limits.MAX_BRANCHES)
    horizon: Whole = Field(8, ge=1, le=limits.MAX_HORIZON)
    execute: Whole = Field(1, ge=1)
    iterations: Whole = Field(1, ge=1, le=MAX_ITERATIONS)
    knots: Whole = Field(2, ge=1, le=limits.MAX_HORIZON)
    spread: float = Field(0.7, gt=0)
    least_spread: float = Field(0.05, ge=0)
    reach: float = Field(1.0, gt=0)
    elite_share: float = Field(0.125, gt=0, le=1)
    temperature: float = Field(0.2, gt=0)
    warm_start: bool = True
    smoothing: float | None = _optional(gt=0, le=1)
    discount: float | None = _optional(gt=0, le=1)
    reward_scale: float | None = _optional(gt=0)
    end_penalty: float | None = _optional(ge=0)
    idle_when: str | None = _optional()

    @property
    def objective(self) -> Objective | None:
        """None for the plain return."""
        given = self.model_dump(include={"discount", "reward_scale", "end_penalty"})
        return Objective(**given) if given else None

    @model_validator(mode="after")
    def _coherent(self) -> "Planner":
        if self.execute > self.horizon:
            raise ValueError(f"execute ({self.execute}) cannot pass the horizon ({self.horizon})")
        if self.kind == "shooting" and self.iterations > 1:
            raise ValueError("shooting draws once: raise candidates, or use cem")
        if self.candidates * self.horizon > limits.MAX_STEPS_PER_CONTEXT:
            raise ValueError(f"candidates times horizon may be {limits.MAX_STEPS_PER_CONTEXT:,}")
        if self.smoothing is not None and self.kind != "cem":
            raise ValueError(f"smoothing is for cem, not {self.kind}")
        if self.idle_when is not None:
            formula.parse(self.idle_when)
        return self
