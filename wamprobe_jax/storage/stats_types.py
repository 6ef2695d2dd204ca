"""The types of what `stats` gives as JSON.

An undefined `Number` is NaN while a table is analysed, and None in the finished document.
"""

from typing import TYPE_CHECKING, Literal, NotRequired, TypedDict

from wamprobe_jax.core.corrections import Correction
from wamprobe_jax.storage.summary_types import Interval, Number

if TYPE_CHECKING:  # Reports use these types, and must not load JAX.
    from wamprobe_jax.stats.intervals import Method

Aggregate = Literal["iqm", "median", "mean", "optimality_gap"]


class GroupSummary(TypedDict):
    mean: Number
    ci: Interval
    n: int
    missing: int
    median: Number
    sd: Number
    interval: str
    """The method that gave `ci`."""
    degenerate: bool


class SampleSize(TypedDict, total=False):
    n_needed: int | None
    """Rows per group that would detect the difference given by `--detect`."""


class GroupDifference(SampleSize):
    difference: Number
    ci: Interval
    p: Number
    q: Number
    n: int
    test: str | None
    effect_size: Number
    unmatched: NotRequired[list[str]]
    """In a paired comparison, the ids that only one group has."""


class GroupComparison(GroupDifference):
    """The group b less the group a."""

    a: str
    b: str


class GroupsDocument(TypedDict):
    """`stats`, without `--task`."""

    schema_version: Literal[1]
    groups: dict[str, GroupSummary]
    comparisons: list[GroupComparison]
    correction: NotRequired[Correction]
    """Left out where it is the default."""


class TaskEstimate(TypedDict):
    """A statistic over all tasks."""

    estimate: Number
    ci: Interval
    degenerate: bool


class Profile(TypedDict):
    """The share of runs above each threshold."""

    estimate: list[Number]
    ci: list[list[Number]]
    """The low ends, and the high ends."""
    degenerate: list[bool]


class AlgorithmSummary(TypedDict):
    runs: list[int]
    """For each task."""
    iqm: TaskEstimate
    median: TaskEstimate
    mean: TaskEstimate
    optimality_gap: TaskEstimate
    profile: Profile


class Improvement(TypedDict):
    a: str
    b: str
    probability_of_improvement: TaskEstimate
    """That a run of b beats a run of a."""


class TasksDocument(TypedDict):
    """stats.json, of `stats --task`"""

    schema_version: Literal[1]
    tasks: list[str]
    left_out: dict[str, list[str]]
    normalise: str | None
    target: float
    confidence: float
    resamples: int
    interval: "Method"
    seed: int
    thresholds: list[float]
    algorithms: dict[str, AlgorithmSummary]
    comparisons: list[Improvement]
    notes: list[str]
