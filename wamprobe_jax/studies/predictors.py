"""Cheap measures of each model that might predict its control, and their cost in model steps."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from pydantic import Field

from wamprobe_jax.catalog.metrics import entry_for
from wamprobe_jax.core import limits
from wamprobe_jax.evaluation.benchmarks import load_benchmark
from wamprobe_jax.runtime.config import BenchmarkConfig, Names, Section, Whole
from wamprobe_jax.runtime.result import Result
from wamprobe_jax.storage.mpc_types import MpcSummary
from wamprobe_jax.storage.summary_types import ModelResult
from wamprobe_jax.studies.base import Estimate, Progress, estimate
from wamprobe_jax.studies.subjects import (
    ClosedLoopSettings,
    EpisodeSettings,
    Subject,
    SuiteSettings,
    by_model,
    closed_loop,
    derived_seed,
    offline,
)

# A run compares every pair of its models, which this study has no use for.
_MODELS_PER_RUN = 64
# The catalog gives optimism no direction. It is expected to harm, since a planner exploits it.
_BETTER = {"decision_optimism": "lower"}


class Decisions(Section):
    """The decision suite, where a metric needs one. None leaves a run's own default."""

    branches: Whole | None = Field(default=None, ge=2, le=limits.MAX_BRANCHES)
    continuation: Literal["auto", "oracle", "policy", "search"] | None = None


class MetricSettings(SuiteSettings):
    metrics: Names = Field(min_length=1)
    decisions: Decisions = Decisions()

    def check(self) -> None:
        super().check()
        if self.decision_metrics:
            load_benchmark(self.decision_suite())

    @property
    def decision_metrics(self) -> list[str]:
        names = dict.fromkeys(self.metrics)
        return [name for name in names if "values" in entry_for(name).needs.split()]

    @property
    def usual_metrics(self) -> list[str]:
        return [name for name in dict.fromkeys(self.metrics) if name not in self.decision_metrics]

    def decision_suite(self) -> BenchmarkConfig:
        """The benchmark without its own way of drawing branches, which is for the other metrics."""
        config = self.benchmark_config()
        options = {key: value for key, value in config.options.items() if key != "branch_actions"}
        changes = {"branching": "decisions", "families": None, "spread": None, "options": options}
        return config.model_copy(update=changes | self.decisions.model_dump())


class Settings(MetricSettings, ClosedLoopSettings):
    """Of `offline-vs-closed-loop`."""


class Predictor(NamedTuple):
    """One cheap measure, with every model's score."""

    name: str
    better: str | None
    unit: str
    model_steps: int
    """The steps that it asks one model to predict, with one sample."""
    scores: dict[str, Estimate | None]
    """By model."""


class Measured(NamedTuple):
    predictors: list[Predictor]
    notes: list[str]


def episode_cost(played: Result[MpcSummary]) -> int:
    """The model steps of one closed-loop episode that lasts to the time limit."""
    planner = played.summary["settings"]["planner"]
    environment = next(iter(played.summary["benchmarks"].values()))
    decisions = math.ceil(environment["steps"] / planner["execute"])
    return decisions * planner["iterations"] * planner["candidates"] * planner["horizon"]


def on_suite(
    settings: SuiteSettings,
    chosen: Sequence[Subject],
    progress: Progress,
    metrics: Sequence[str],
    **options: Any,
) -> Measured:
    """Every model's metrics on one suite. The notes also say why any was skipped."""
    scored: dict[str, ModelResult] = {}
    for first in range(0, len(chosen), _MODELS_PER_RUN):
        some = chosen[first : first + _MODELS_PER_RUN]
        result = offline(settings, some, progress, metrics=metrics, **options)
        scored |= by_model(result)
    suite = next(iter(result.summary["benchmarks"].values()))
    steps = suite["contexts"] * suite["branches"] * suite["horizon"]

    def predictors() -> Iterator[Predictor]:
        for name in metrics:
            entries = {model: results["metrics"].get(name) for model, results in scored.items()}
            unit = next((entry["unit"] for entry in entries.values() if entry), "")
            scores = {model: estimate(entry) for model, entry in entries.items()}
            yield Predictor(name, _BETTER.get(name, entry_for(name).better), unit, steps, scores)

    skipped = dict.fromkeys(
        f"`{name}` was skipped: {results['skipped'][name]}"
        for results in scored.values()
        for name in metrics
        if name in results["skipped"]
    )
    return Measured(list(predictors()), [*suite.get("notes", ()), *skipped])


def few_episodes(
    settings: EpisodeSettings,
    chosen: Sequence[Subject],
    progress: Progress,
    episodes: int,
    seed: int,
) -> Measured:
    """Every model's gain over random choice in closed loop, as one predictor."""
    played = closed_loop(settings, chosen, progress, episodes=episodes, seed=seed)
    gains = {
        name: estimate(results["metrics"]["utility_gain"])
        for name, results in by_model(played).items()
    }
    name = f"{episodes}_episodes" if episodes > 1 else "1_episode"
    note = (
        f"`{name}` is the gain over random choice in that many other closed-loop episodes, which "
        "need the simulator. Their model steps are counted to the time limit."
    )
    steps = episodes * episode_cost(played)
    return Measured([Predictor(name, "higher", "return", steps, gains)], [note])


def measure(
    settings: Settings, chosen: Sequence[Subject], played: Result[MpcSummary], progress: Progress
) -> Measured:
    """The metrics, and beside a decision suite the closed-loop episodes that cost as much.

    Those two have a seed of their own, so they see none of the episodes that were `played`.
    """
    metrics, of_decisions = list(dict.fromkeys(settings.metrics)), settings.decision_metrics
    usual = Measured([], [])
    if settings.usual_metrics:
        usual = on_suite(settings, chosen, progress, settings.usual_metrics)
    if not of_decisions:
        return usual
    seed, planner = derived_seed(settings.seed, "predictors"), played.summary["settings"]["planner"]
    options = {
        "benchmark": [settings.decision_suite()],
        "horizon": planner["horizon"],
        "seed": seed,
    }
    decided = on_suite(settings, chosen, progress, of_decisions, **options)
    # Rounded up, so that the episodes never get less than the suite.
    episodes = math.ceil(decided.predictors[0].model_steps / episode_cost(played))
    few = few_episodes(settings, chosen, progress, episodes, seed)
    notes = [*usual.notes, *decided.notes, *few.notes]
    notes.append(
        "Those episodes are the fewest that cost a model as many steps as the decision suite."
    )
    ordered = sorted(
        [*usual.predictors, *decided.predictors],
        key=lambda predictor: metrics.index(predictor.name),
    )
    return Measured([*ordered, *few.predictors], list(dict.fromkeys(notes)))
