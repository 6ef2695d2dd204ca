"""The types of `summary.json`, which are also those of `Result.summary`.

They are typed dictionaries, so a summary is plain data in memory as on disk. The JSON Schema of
the file is generated from them, with their names and docstrings.
"""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import ConfigDict, Field, GetPydanticSchema, with_config

# Before Python 3.12, pydantic refuses the standard library's.
from typing_extensions import TypedDict

from wamprobe_jax.core.model import Future

_closed = with_config(ConfigDict(extra="forbid", use_attribute_docstrings=True))


def _in_schema_as(kind: Any) -> GetPydanticSchema:
    """Marks a type that the JSON Schema describes as another."""
    return GetPydanticSchema(lambda _, describe: describe(kind))


# Version 1 of the schema leaves the keys of these objects open.
_OPEN = _in_schema_as(dict[str, Any])

Number = float | None
Interval = Annotated[list[Number], _in_schema_as(tuple[Number, Number])]
"""The low and the high end."""
Status = Literal["passed", "failed", "unclear", "not_run"]
StatesFrom = Literal["model", "tracker", "probe"]
ScoresFrom = Literal["model", "reward", "predicted_rewards", "states", "goal"]
CurveName = Literal["error", "risk_coverage"]


@_closed
class Seeds(TypedDict):
    means: list[Number]
    """The suite's mean for each seed."""
    sd: Number
    """Between those means."""
    sd_within_context: Number


@_closed
class Estimate(TypedDict):
    mean: Number
    """The mean over contexts, or for a statistic of the whole suite, that statistic."""
    ci: Interval
    n: int
    failed: int
    unit: str
    better: Literal["higher", "lower"] | None
    version: int
    degenerate: NotRequired[Annotated[bool, Field(default=False)]]
    """All values are the same, so the interval is a point."""
    undefined: NotRequired[Annotated[int, Field(default=0)]]
    """Contexts whose data cannot pose the question."""
    median: NotRequired[Annotated[Number, Field(default=None)]]
    sd: NotRequired[Annotated[Number, Field(default=None)]]
    """Between contexts."""
    quantiles: NotRequired[
        Annotated[dict[Literal["5", "25", "75", "95"], Number], Field(default={})]
    ]
    worst_case_mean: NotRequired[Annotated[Number, Field(default=None)]]
    """The mean with failed contexts at the worst possible value."""
    seeds: NotRequired[Annotated[Seeds | None, Field(default=None)]]
    withheld: NotRequired[Annotated[str, Field(default="")]]
    """Why there is no mean: it would describe a blind readout, and not the model."""


Estimates = dict[str, Estimate]
"""By metric."""


@_closed
class VerdictTest(TypedDict):
    name: str
    status: Status
    detail: str
    value: Number
    ci: Interval | None


@_closed
class Verdict(TypedDict):
    code: str
    sentence: str
    test: str
    basis: NotRequired[Annotated[str, Field(default="")]]
    """What the tests compare with the truth."""
    tests: NotRequired[Annotated[list[VerdictTest], Field(default=[])]]
    elsewhere: NotRequired[Annotated[str, Field(default="")]]
    """Where the model was trained and where it is scored, if those differ."""


@_closed
class Failure(TypedDict):
    context_id: str
    kind: str
    message: str


@_closed
class ActionNull(TypedDict):
    statistic: float
    effect: float
    p_value: float
    n: int
    permutations: int


class Curve(TypedDict, total=False):
    """The `mean` error at each of `steps`, or the `risk` at each `coverage`."""

    metric: str
    unit: str
    steps: list[int]
    mean: list[Number]
    coverage: list[float]
    risk: list[Number]


class Efficiency(TypedDict, total=False):
    """What one call of a model costs, or only the `error` that stopped the measurement."""

    first_call_seconds: float
    steady_seconds: float
    branches_per_second: float
    contexts_per_call: int
    samples: int
    sampling_steps: int | None
    peak_memory_bytes: int | None
    peak_memory_of: str
    device: str
    error: str


@_closed
class ModelResult(TypedDict):
    verdict: Verdict
    future: Future
    privileged: bool
    samples: int
    states_from: StatesFrom | None
    scores_from: ScoresFrom | None
    metrics: Estimates
    by_task: dict[str, Estimates]
    by_split: dict[str, Estimates]
    by_phase: dict[str, Estimates]
    action_null: ActionNull | None
    curves: dict[CurveName, Annotated[Curve, _OPEN]]
    efficiency: Annotated[Efficiency, _OPEN] | None
    skipped: dict[str, str]
    failures: list[Failure]
    """The first 1,000. The per-context table marks every failed context."""
    failure_count: int
    pending: int
    """Contexts that a partial run has yet to score."""


@_closed
class Stopping(TypedDict):
    rule: str
    reached: bool
    planned_contexts: int
    saved_contexts: int


class TaskRecord(TypedDict):
    """A task, as far as a report needs it."""

    hash: str
    reward: str | None
    success: dict[str, str | int] | None
    has_arm: bool
    own: list[str]
    """Which of "reward" and "success" come from the simulator or the data, and not a formula."""


@_closed
class BenchmarkRecord(TypedDict):
    identity: str
    contexts: int
    branches: int
    horizon: int
    splits: list[str]
    tasks: dict[str, Annotated[TaskRecord, _OPEN]]
    resampled_by: Literal["context", "episode"]
    weighted_by: Literal["context"]
    recipe: dict[str, Any]
    notes: list[str]
    stopping: NotRequired[Annotated[Stopping | None, Field(default=None)]]
    """Of a run with `stop_when`, whose `contexts` are those that were scored."""


@_closed
class Summary(TypedDict):
    """summary.json"""

    schema_version: Literal[1]
    partial: bool
    notes: list[str]
    settings: dict[str, Any]
    benchmarks: dict[str, BenchmarkRecord]
    results: dict[str, dict[str, ModelResult]]
    """By benchmark, then by model."""
