"""The types of a closed-loop run's `summary.json`, which are also those of its `Result.summary`."""

from typing import Any, Literal, NotRequired, TypedDict

from wamprobe_jax.storage.summary_types import Failure, Interval, Number, TaskRecord, Verdict


class Statistics(TypedDict):
    """A column's statistics over episodes."""

    mean: Number
    ci: Interval
    degenerate: bool
    n: int
    median: Number
    sd: Number
    quantiles: dict[str, Number]


class EpisodeEstimate(Statistics):
    failed: int
    """Episodes that went unstable."""
    unit: str
    better: Literal["higher", "lower"] | None
    terminated: NotRequired[int]
    """Of `length`: the episodes that the environment ended."""
    criterion: NotRequired[str]
    """Of a success rate: what decides success."""
    worst_case_mean: NotRequired[float]
    """Of a success rate: with unstable episodes counted as failures."""


EpisodeEstimates = dict[str, EpisodeEstimate]
"""By metric."""


class ExploitabilityCurve(TypedDict):
    candidates: list[int]
    mean: list[Number]
    ci: list[Interval]


class PlanningCost(TypedDict):
    """What planning with a scorer costs."""

    first_call_seconds: float
    steady_seconds: float
    episodes_per_call: int
    seconds_per_decision: float
    seconds_per_success: Number
    branches_per_second: float
    candidate_steps_per_second: float
    samples: int
    sampling_steps: int | None
    peak_memory_bytes: int | None
    peak_memory_of: str
    device: str
    compiled: bool


class ScorerEfficiency(PlanningCost):
    pareto: bool
    """Whether it is on the Pareto front of gain against time for a decision."""


class ScorerFlags(TypedDict, total=False):
    """Keys that are stored only where they are true."""

    ignores_ends: bool


class ScorerResult(ScorerFlags):
    verdict: Verdict
    reference: bool
    privileged: bool
    scores_from: str
    metrics: EpisodeEstimates
    by_task: dict[str, EpisodeEstimates]
    by_split: dict[str, EpisodeEstimates]
    nan_scores: int
    blind_decisions: int
    """Decisions at which no score was usable."""
    curves: dict[Literal["exploitability"], ExploitabilityCurve]
    efficiency: ScorerEfficiency
    skipped: dict[str, str]
    failures: list[Failure]
    failure_count: int


class Share(TypedDict):
    """A share of `n` episodes, with its exact interval."""

    mean: float
    ci: list[float]
    n: int


class GoalsRecord(TypedDict):
    """Goals from data, and the shares of them that are reached with no model."""

    steps: int
    criterion: str | None
    starts_solved: Share
    random_actions: Share


class EnvironmentRecord(TypedDict):
    identity: str
    episodes: int
    steps: int
    splits: list[str]
    tasks: dict[str, TaskRecord]
    weighted_by: Literal["episode"]
    recipe: dict[str, Any]
    goals: NotRequired[GoalsRecord]
    notes: NotRequired[list[str]]


class MpcSummary(TypedDict):
    """summary.json of `mpc`"""

    schema_version: Literal[1]
    kind: Literal["mpc"]
    partial: bool
    settings: dict[str, Any]
    benchmarks: dict[str, EnvironmentRecord]
    results: dict[str, dict[str, ScorerResult]]
    """By environment, then by scorer."""
