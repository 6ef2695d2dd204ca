"""The types of `rescore.json`, which are also those of `Rescored.document`.

An undefined `Number` is NaN while a rescoring is computed, and None once it is finished. The ends
of a `ci` are undefined exactly where its estimate is.
"""

from typing import Literal, NotRequired, TypedDict

from wamprobe_jax.storage.summary_types import Interval, Number


class Proportion(TypedDict):
    mean: Number
    ci: Interval
    n: int


class Rate(Proportion):
    """A success rate over `n` episodes, with its exact interval."""

    successes: int


class MeanOfRates(Proportion):
    """The mean of the rates of `n` tasks."""

    weighted_by: Literal["task"]


class JudgedRate(Rate):
    """A rate, with the episodes that could not be judged in full."""

    unstable: int
    lacks_field: int
    cut_short: int


class ClauseFailures(TypedDict):
    name: str
    failed: int
    alone: int
    """Episodes in which no other clause failed."""


class TaskRate(JudgedRate):
    criterion: str
    clauses: list[ClauseFailures]
    never_together: int
    """Failures in which every clause was met, but not at one time."""


class Effect(TypedDict):
    """A difference between rates."""

    difference: Number
    ci: Interval
    p: Number


# Written as a call, since `from` is a keyword.
_From = TypedDict("_From", {"from": str})


class Flips(_From, Effect):
    """The successes that were gained and lost `from` the first criterion."""

    gained: int
    lost: int
    n: int
    q: NotRequired[Number]
    """Added last, since it depends on the other models. A finished rescoring always has it."""


class NearMisses(TypedDict):
    count: int
    share: Number
    """Of the failures."""


class ToleranceCurve(TypedDict):
    """The success rate, and its interval, with the tolerances at each scale."""

    scale: list[float]
    mean: list[Number]
    low: list[Number]
    high: list[Number]


class PooledRate(JudgedRate):
    """One model under one criterion, over all tasks."""

    weighted_by: Literal["episode"]
    worst_case_mean: NotRequired[float]
    """With unstable episodes counted as failures."""
    tasks_equally: NotRequired[MeanOfRates]
    flips: NotRequired[Flips]
    near: NotRequired[NearMisses]
    curve: NotRequired[ToleranceCurve]


class CriterionResult(PooledRate):
    by_task: dict[str, TaskRate]


class RescoredModel(TypedDict):
    labels: dict[str, str]
    """The conditions that a table gives for it."""
    episodes: int
    stopped_early: int
    criteria: dict[str, CriterionResult]


class Reversal(TypedDict):
    """The model a leads b under the first criterion, and trails it under this one.

    Only the widest reversals are tested, and have the other keys.
    """

    criterion: str
    a: str
    b: str
    before: NotRequired[Effect]
    after: NotRequired[Effect]
    clear: NotRequired[bool]


class Ranking(_From):
    labels: dict[str, str]
    ranks: dict[str, dict[str, int | None]]
    """By criterion, then by model."""
    reversals: list[Reversal]


class LevelChange(_From):
    factor: str
    to: str


class FactorEffect(LevelChange, Effect):
    kind: Literal["simple", "main", "interaction"]
    at: str | None
    """The level of the other factor."""


class Analysis(TypedDict, total=False):
    """The rates and effects of a two-factor design, or only why it was `skipped`."""

    levels: list[list[str]]
    rates: list[list[Rate]]
    effects: list[FactorEffect]
    p: dict[str, Number]
    """Of the `first` factor, the `second` and their `interaction`."""
    skipped: str


class Factorial(Analysis):
    factors: list[str]
    within: dict[str, str]
    """The levels of whatever else varies."""


class RuleRecord(TypedDict):
    """A criterion as it applies to one task."""

    name: str
    condition: str
    when: Literal["end", "any", "held"]
    steps: int
    hash: str
    clauses: list[dict[str, str]]


class SharedTolerance(TypedDict):
    value: float
    unit: str


class CriterionRecord(TypedDict):
    tasks: dict[str, RuleRecord]
    tolerance: SharedTolerance | None
    """The one value that all its tolerances have, if there is one."""
    is_recorded: bool
    """Whether it is a table's own column of successes."""


class Reproduction(TypedDict):
    """How many stored successes differ from the verdict of the criterion that they were run by."""

    episodes: int
    differing: int


class BenchmarkScores(TypedDict):
    reproduced: Reproduction | None
    models: dict[str, RescoredModel]
    rankings: list[Ranking]
    factorial: list[Factorial]


class RescoredBenchmark(BenchmarkScores):
    tasks: list[str]
    criteria: dict[str, CriterionRecord]


class RescoreSettings(TypedDict):
    sources: list[str]
    criteria: list[str]
    near: float
    confidence: float


class RescoreDocument(TypedDict):
    """rescore.json"""

    schema_version: Literal[1]
    settings: RescoreSettings
    warnings: list[str]
    notes: list[str]
    results: dict[str, RescoredBenchmark]
