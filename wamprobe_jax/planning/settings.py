"""The settings of a planner."""

from typing import Literal

from pydantic import Field, model_validator

from wamprobe_jax.core import limits
from wamprobe_jax.runtime.config import Section, Whole

MAX_ITERATIONS = 1000


class Planner(Section):
    """docs/closed-loop.md describes each key. Sizes of actions are in usual ranges."""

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

    @model_validator(mode="after")
    def _coherent(self) -> "Planner":
        if self.execute > self.horizon:
            raise ValueError(f"execute ({self.execute}) cannot pass the horizon ({self.horizon})")
        if self.kind == "shooting" and self.iterations > 1:
            raise ValueError("shooting draws once: raise candidates, or use cem")
        if self.candidates * self.horizon > limits.MAX_STEPS_PER_CONTEXT:
            raise ValueError(f"candidates times horizon may be {limits.MAX_STEPS_PER_CONTEXT:,}")
        return self
