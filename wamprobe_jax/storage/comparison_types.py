"""The types of `comparison.json`, which are also those of `RunComparison.document`.

An undefined `Number` is NaN while a comparison is computed, and None once it is finished.
"""

from typing import TYPE_CHECKING, Literal, NotRequired, TypedDict

from wamprobe_jax.core.corrections import Correction
from wamprobe_jax.storage.summary_types import Interval, Number, TaskRecord

if TYPE_CHECKING:  # Reports use these types, and must not load JAX.
    from wamprobe_jax.stats.intervals import Method

Side = Literal["a", "b"]
SIDES: tuple[Side, Side] = ("a", "b")
Outcome = Literal["better", "worse", "same", "unclear", "untested", "unranked"]


class ComparedRun(TypedDict):
    run: str
    identity: str | None
    started: str | None
    version: str | None
    commit: str | None


class ComparisonSettings(TypedDict):
    seed: int
    bootstrap: int
    confidence: float
    interval: "Method"
    metrics: list[str]
    primary: list[str]
    margins: dict[str, float]
    """By the name or pattern of a metric. The last that matches applies."""
    correction: Correction


class ChangedContext(TypedDict):
    context_id: str
    a: Number
    b: Number
    difference: Number


class Levels(TypedDict):
    """Each side's mean over the paired contexts, and the contexts that changed most."""

    mean_a: Number
    mean_b: Number
    changed_most: list[ChangedContext]


class PairNames(TypedDict):
    benchmark: str
    a: str
    b: str


class MetricComparison(PairNames, Levels):
    """The model b less the model a, in one metric."""

    metric: str
    unit: str
    better: Literal["higher", "lower"] | None
    difference: Number
    ci: Interval
    effect_size: Number
    n: int
    p: Number
    exploratory: bool
    margin: float
    outcome: Outcome
    q: NotRequired[Number]
    """Added last, since it depends on the other rows. A finished comparison always has it."""


class Stretch(TypedDict):
    """Consecutive steps at which the errors differ in one direction."""

    first: int
    last: int
    difference: float
    mass: Number
    p: float
    significant: bool


class HorizonComparison(TypedDict):
    """A cluster-mass test of the errors at each of `steps`."""

    metric: str
    unit: str
    permuted: Literal["signs", "training seeds"]
    n: int
    steps: list[int]
    mean_a: list[Number]
    mean_b: list[Number]
    t: list[Number]
    stretches: list[Stretch]


class PairComparison(PairNames):
    """Two models on one benchmark."""

    identity: str
    tasks: dict[str, TaskRecord]
    contexts: int
    resampled_by: Literal["context", "episode"]
    failed: dict[Side, list[int]]
    """How many contexts failed in each run."""
    missing: list[str]
    """Metrics that side a has and side b lacks."""
    incomparable: list[str]
    """Metrics in a model's own latent space."""
    comparisons: list[MetricComparison]
    horizon: HorizonComparison | None


class Regression(TypedDict):
    """One reason for the gate to fail."""

    kind: str
    benchmark: str
    metric: str | None
    message: str


class ComparisonDocument(TypedDict):
    """comparison.json"""

    schema_version: Literal[1]
    version: str
    kind: Literal["run", "mpc"]
    a: list[ComparedRun]
    b: list[ComparedRun]
    settings: ComparisonSettings
    test: Literal["sign-flip", "crossed bootstrap"]
    pairs: list[PairComparison]
    regressions: list[Regression]
    notes: list[str]
