"""The shapes of the stored formats, from which their JSON Schemas are generated."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from wamprobe_jax.core.errors import unknown_name
from wamprobe_jax.core.model import Capabilities, Future

Number = float | None
Interval = tuple[Number, Number]


class _Closed(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class CapabilitiesFile(_Closed):
    """capabilities.json: each model's manifest, by name."""

    schema_version: Literal[1]
    models: dict[str, Capabilities]


class Intervention(_Closed):
    """One row of a dataset's interventions.parquet: one branch of one context."""

    context_id: str
    branch_id: int = Field(ge=0)
    episode_index: int | None
    """The LeRobot episode that holds the branch. Null for a missing or unstable branch."""
    start_frame: int = Field(ge=0)
    horizon: int = Field(ge=0)
    action_family: str
    action_spec_id: str
    return_: Number = Field(alias="return")
    success: bool | None
    termination_reason: Literal["horizon", "early", "missing", "unstable"]
    state_snapshot_hash: str | None


class Seeds(_Closed):
    means: list[Number]
    """The suite's mean for each seed."""
    sd: Number
    """Between those means."""
    sd_within_context: Number


class Estimate(_Closed):
    mean: Number
    """The mean over contexts, or for a statistic of the whole suite, that statistic."""
    ci: Interval
    n: int
    failed: int
    unit: str
    better: Literal["higher", "lower"] | None
    version: int
    degenerate: bool = False
    """All values are the same, so the interval is a point."""
    undefined: int = 0
    """Contexts whose data cannot pose the question."""
    median: Number = None
    sd: Number = None
    """Between contexts."""
    quantiles: dict[Literal["5", "25", "75", "95"], Number] = {}
    worst_case_mean: Number = None
    """The mean with failed contexts at the worst possible value."""
    seeds: Seeds | None = None
    withheld: str = ""
    """Why there is no mean: it would describe a blind readout, and not the model."""


class VerdictTest(_Closed):
    name: str
    status: Literal["passed", "failed", "unclear", "not_run"]
    detail: str
    value: Number
    ci: Interval | None


class Verdict(_Closed):
    code: str
    sentence: str
    test: str
    basis: str = ""
    """What the tests compare with the truth."""
    tests: list[VerdictTest] = []
    elsewhere: str = ""
    """Where the model was trained and where it is scored, if those differ."""


class Failure(_Closed):
    context_id: str
    kind: str
    message: str


class ActionNull(_Closed):
    statistic: float
    effect: float
    p_value: float
    n: int
    permutations: int


class ModelResult(_Closed):
    verdict: Verdict
    future: Future
    privileged: bool
    samples: int
    states_from: Literal["model", "tracker", "probe"] | None
    scores_from: Literal["model", "reward", "predicted_rewards", "states", "goal"] | None
    metrics: dict[str, Estimate]
    by_task: dict[str, dict[str, Estimate]]
    by_split: dict[str, dict[str, Estimate]]
    by_phase: dict[str, dict[str, Estimate]]
    action_null: ActionNull | None
    curves: dict[Literal["error", "risk_coverage"], dict[str, Any]]
    efficiency: dict[str, Any] | None
    skipped: dict[str, str]
    failures: list[Failure]
    """The first 1,000. The per-context table marks every failed context."""
    failure_count: int
    pending: int
    """Contexts that a partial run has yet to score."""


class Stopping(_Closed):
    rule: str
    reached: bool
    planned_contexts: int
    saved_contexts: int


class BenchmarkRecord(_Closed):
    identity: str
    contexts: int
    branches: int
    horizon: int
    splits: list[str]
    tasks: dict[str, dict[str, Any]]
    resampled_by: Literal["context", "episode"]
    weighted_by: Literal["context"]
    recipe: dict[str, Any]
    notes: list[str]
    stopping: Stopping | None = None
    """Of a run with `stop_when`, whose `contexts` are those that were scored."""


class Summary(_Closed):
    """summary.json"""

    schema_version: Literal[1]
    partial: bool
    notes: list[str]
    settings: dict[str, Any]
    benchmarks: dict[str, BenchmarkRecord]
    results: dict[str, dict[str, ModelResult]]
    """By benchmark, then by model."""


SCHEMAS: dict[str, type[BaseModel]] = {
    "capabilities": CapabilitiesFile,
    "interventions": Intervention,
    "results": Summary,
}


def json_schema(name: str) -> dict[str, Any]:
    if name not in SCHEMAS:
        raise unknown_name("schema", name, SCHEMAS)
    header = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$id": f"urn:wamprobe-jax:{name}:1",
    }
    return header | SCHEMAS[name].model_json_schema()
